"""Whatever happens, the board's own flash is not lost."""

import signal

import pytest
from intelhex import IntelHex

import microtune
from microtune.errors import DeviceError, FlashError
from microtune.probe.backup import backup_folder
from tests.support.cli import microtune as run_cli
from tests.support.cli import refusal
from tests.support.planted import programs
from tests.support.probes import BenchProbe, board_with

BOARD = board_with("kl46z")
FLASH_BYTES, SECURITY_SECTOR = 256 * 1024, 0x400
MODULE = programs(BOARD.cpu, "output[0] = 1;")


@pytest.fixture
def probe(attach):
    """Its firmware ends in the middle of a sector that is overwritten, and blank ones follow."""
    probe = attach(BOARD)
    probe.install_firmware(0, 2500)
    probe.install_firmware(FLASH_BYTES - 100, 100)
    return probe


def flash_of(probe):
    return probe.chip.flash.read(0, FLASH_BYTES)


def loader(board=BOARD):
    return microtune.Device(board, hardware=True).loader()


def crash(probe):
    """Leave microtune's firmware on the board, and its copy on the disk."""
    with loader() as loading, loading(MODULE):
        BenchProbe.attached.clear()
    BenchProbe.attached.append(probe)


def test_the_flash_is_restored_byte_for_byte(probe, tmp_path, said):
    before = flash_of(probe)
    with loader() as loading, loading(MODULE) as connection:
        assert connection.session.run().ticks > 0
        during = flash_of(probe)
        saved = IntelHex(str(tmp_path / "backups" / f"{probe.unique_id}.hex")).todict()
    changed = [at for at in range(FLASH_BYTES) if during[at] != before[at]]
    assert len(changed) > 2000 and all(saved[at] == before[at] for at in changed)
    assert SECURITY_SECTOR not in saved
    assert flash_of(probe) == before and not probe.chip.is_halted and not probe.is_open
    assert not any((tmp_path / "backups").iterdir())
    assert f"microtune restore --serial-number {probe.unique_id}" in said.text


def test_the_rest_of_a_large_sector_comes_back(attach):
    board = board_with("stm32f412xg")
    probe = attach(board)
    probe.install_firmware(0x0800_0000, 20_000)
    before = probe.chip.flash.read(0x0800_0000, 2**15)
    with loader(board) as loading, loading(programs(board.cpu, "output[0] = 1;")):
        assert probe.chip.flash.bytes_programmed < probe.chip.flash.bytes_erased == 2**14
    assert probe.chip.flash.read(0x0800_0000, 2**15) == before


def test_only_sectors_that_change_are_flashed(probe):
    flash, erased = probe.chip.flash, []
    with loader() as loading:
        for module in (MODULE, MODULE, programs(BOARD.cpu, "output[0] = 2;")):
            before = flash.bytes_erased
            with loading(module):
                erased.append(flash.bytes_erased - before)
    # One sector has the kernel, and one the build's id.
    assert erased[0] > 2048 and erased[1:] == [0, 2048]


def test_ctrl_c_in_the_middle_of_flashing_restores_it(probe):
    before = flash_of(probe)

    def interrupt():
        if probe.chip.flash.bytes_programmed:
            probe.on_write = lambda: None
            raise KeyboardInterrupt

    probe.on_write = interrupt
    with pytest.raises(KeyboardInterrupt), loader() as loading, loading(MODULE):
        pass
    assert probe.chip.flash.bytes_erased and flash_of(probe) == before


@pytest.mark.parametrize(("status", "words"), [(1, "could not be written"), (0, "does not hold")])
def test_a_flash_error_is_named_even_if_it_is_silent(probe, monkeypatch, status, words):
    before, flash = flash_of(probe), probe.chip.flash

    def fail_on_new_data(address, data, program=flash.program):
        return program(address, data) if before.startswith(data, address) else status

    monkeypatch.setattr(flash, "program", fail_on_new_data)
    with pytest.raises(FlashError, match=words), loader() as loading, loading(MODULE):
        pass
    assert flash_of(probe) == before


def test_nothing_is_written_unless_it_can_be_saved(probe, tmp_path):
    (tmp_path / "backups").write_text("a file, where the folder should be")
    with pytest.raises(FlashError, match="cannot be saved"), loader() as loading, loading(MODULE):
        pass
    assert not probe.chip.flash.bytes_erased and not probe.chip.is_halted


def test_after_the_probe_is_unplugged_restore_puts_the_flash_back(probe, said):
    before = flash_of(probe)
    with pytest.raises(DeviceError, match="unplugged"), loader() as loading:
        with loading(MODULE) as connection:
            BenchProbe.attached.clear()
            connection.session.run()
    assert "NOT been put back" in said.text and flash_of(probe) != before
    BenchProbe.attached.append(probe)
    assert "Put back" in run_cli("restore").stdout
    assert flash_of(probe) == before and not probe.chip.is_halted
    assert "No flash is saved" in refusal("restore")


def test_a_run_after_a_crash_keeps_the_first_copy(probe):
    before = flash_of(probe)
    crash(probe)
    with loader() as loading, loading(programs(BOARD.cpu, "output[0] = 2;", "trap")):
        pass
    assert flash_of(probe) == before


@pytest.mark.parametrize("next_step", ["run", "restore"])
def test_an_old_copy_never_replaces_newer_firmware(probe, tmp_path, next_step):
    old = flash_of(probe)
    crash(probe)
    probe.install_firmware(0, 600, seed=1)
    newer = flash_of(probe)
    if next_step == "run":
        with loader() as loading, loading(MODULE):
            pass
    else:
        assert "newer firmware" in refusal("restore", status=1)
    (kept,) = (tmp_path / "backups").iterdir()
    assert flash_of(probe) == newer and IntelHex(str(kept)).gets(0, 1024) == old[:1024]


def test_a_blank_board_on_the_same_probe_does_not_cost_the_only_copy(probe, attach):
    before = flash_of(probe)
    crash(probe)
    BenchProbe.attached.clear()
    attach(BOARD, probe.unique_id)
    with loader() as loading, loading(MODULE):
        pass
    (kept,) = backup_folder().iterdir()
    assert IntelHex(str(kept)).gets(0, 1024) == before[:1024]
    assert kept.name in "".join(refusal("restore").split())


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="Windows has no such signal.")
def test_a_closed_terminal_restores_it_and_no_signal_stops_that(probe):
    before, numbers = flash_of(probe), (signal.SIGHUP, signal.SIGTERM, signal.SIGINT)
    usual, pending = signal.signal(signal.SIGHUP, signal.SIG_DFL), list(numbers)
    with pytest.raises(SystemExit, match="129"), loader() as loading, loading(MODULE):
        assert signal.getsignal(signal.SIGHUP) != signal.SIG_DFL  # Or pytest itself would end.
        probe.on_write = lambda: pending and signal.raise_signal(pending.pop())
        signal.raise_signal(signal.SIGHUP)
    assert signal.signal(signal.SIGHUP, usual) == signal.SIG_DFL
    assert flash_of(probe) == before and not pending


def test_a_project_built_for_the_emulator_is_built_again_for_the_board(probe, tmp_path):
    before, template = flash_of(probe), microtune.get_microtvm_template_projects("probe")
    microtune.generate_project(template, MODULE, tmp_path / "project", {"board": BOARD}).build()
    flashed = run_cli("project", "flash", tmp_path / "project", "--hardware")
    assert "microtune restore" in flashed.stderr and flash_of(probe) != before
    project = microtune.GeneratedProject.from_directory(tmp_path / "project", {"hardware": True})
    with microtune.Session(project.transport()) as session:
        assert session.greeting.wait_states is None  # Only the emulator claims to know them.
    assert flash_of(probe) == before
