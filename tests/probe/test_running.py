"""Timing, faults and set-up, on a chip behind a probe."""

from contextlib import contextmanager

import pytest

import microtune
from microtune.errors import BoardError, DeviceError, ProgramFaultError, ProgramTimeoutError
from microtune.probe.firmware import Firmware
from tests.support.planted import programs
from tests.support.probes import board_with

DHCSR, CYCCNT, IWDG_KR = 0xE000_EDF0, 0xE000_1004, 0x4000_3000
LONG = "for (int i = 0; i < 4000000; i++) output[0]++;"


@contextmanager
def running(board, *bodies, template="probe", hardware=False, **options):
    with microtune.Device(board, template, hardware, options=options).loader() as loader:
        with loader(programs(board.cpu, *bodies, size=3000)) as connection:
            yield connection


@pytest.mark.parametrize(
    ("target", "toolchain", "bad_access"),
    [("kl46z", "zig", "unaligned address"), ("stm32f412xg", "auto", r"bad address \(0x30000000")],
)
def test_faults_and_hangs_are_named_and_work_goes_on(target, toolchain, bad_access):
    bodies = ("output[0] = 1;", "crash", "trap", "stack", "hang")
    with running(board_with(target), *bodies, toolchain=toolchain) as connection:
        session, data = connection.session, bytes(range(250)) * 12
        for number, words in enumerate((bad_access, "undefined instruction", "its stack"), start=1):
            with pytest.raises(ProgramFaultError, match=words):
                session.run(number)
        with pytest.raises(ProgramFaultError, match=r"in \w*kernel_1|in planted"):
            session.run(1)
        with pytest.raises(ProgramTimeoutError, match=r"halted at pc 0x\w+, in "):
            session.run(4, timeout=0.05)
        session.write(0, 0, data)
        assert session.run(0).ticks > 0 and session.read(0, 0, len(data)) == data


@pytest.mark.parametrize("target", ["lpc55s69", "nrf54l"])
def test_a_chip_whose_debug_port_is_not_modelled_is_emulated_as_a_plain_one(target):
    with running(board_with(target, cpu="cortex-m33"), "output[0] = 1;") as connection:
        assert connection.session.run().ticks > 0
        assert connection.chip_setup.target.startswith("emulated_")


def test_systicks_wraps_are_counted():
    with running(board_with("kl46z"), LONG) as connection:
        counted = connection.session.run().ticks
    with running(board_with("kl46z"), LONG, template="emulated") as connection:
        true = connection.session.run().ticks
    assert true > 2**24 and counted == pytest.approx(true, abs=200)


def test_the_cycle_counters_wraps_are_counted(attach):
    probe = attach(board := board_with("stm32f412xg"))
    with running(board, "for (int i = 0; i < 2000; i++) output[0]++;", hardware=True) as connection:
        usual, run, skips = (
            connection.session.run().ticks,
            probe.chip._run,
            [2**24] * 300 + [0] * 20,
        )

        def slowly(core):  # Time passes in the timed loop, a SysTick period at once.
            if probe.chip._systick.next_wrap and skips:
                core.skip(skips.pop())
            run(core)

        probe.chip.slice_cycles, probe.chip._run = 20, slowly
        assert connection.session.run().ticks == pytest.approx(300 * 2**24 + usual, rel=1e-4)


def test_a_core_without_a_cycle_counter_uses_systick(attach, monkeypatch):
    probe = attach(board := board_with("stm32f412xg"))
    body = "for (int i = 0; i < 2000; i++) output[0]++;"
    with running(board, body, hardware=True) as connection:
        expected = connection.session.run().ticks
    read = probe.chip._read_register
    monkeypatch.setattr(probe.chip, "_read_register", lambda at: 0 if at == CYCCNT else read(at))
    with running(board, body, hardware=True) as connection:
        assert connection.session.run().ticks == pytest.approx(expected, abs=40)


def test_the_probe_stays_off_the_bus_while_the_core_runs(attach, monkeypatch):
    probe, touched = attach(board := board_with("kl46z")), set()
    chip = probe.chip

    def spy_on(method):
        def spy(address, *data):
            if chip.core and chip._systick.next_wrap and address not in range(0x40):  # Vectors.
                touched.add(address)
            return method(address, *data)

        return spy

    monkeypatch.setattr(chip, "read_word", spy_on(chip.read_word))
    monkeypatch.setattr(chip, "write", spy_on(chip.write))
    with running(board, LONG, hardware=True) as connection:
        connection.session.run()
        assert touched == {DHCSR}


def test_a_watchdog_is_fed_or_else_named(attach):
    probe = attach(board := board_with("stm32f412xg"))
    with running(board, "output[0] = 1;", "hang", hardware=True) as connection:
        chip, run = probe.chip, probe.chip._run
        chip._words[IWDG_KR] = 0
        connection.session.run(0)
        assert chip._words[IWDG_KR] == 0xAAAA
        chip._run = lambda core: (delattr(chip, "_run"), run(core), chip.reset())
        with pytest.raises(ProgramFaultError, match="watchdog"):
            connection.session.run(1)
        chip.reset()  # This time, while the core waits for the host.
        with pytest.raises(ProgramFaultError, match="watchdog"):
            connection.session.run(0)
        assert connection.session.run(0).ticks > 0


def test_a_kinetis_watchdog_is_stopped_by_the_firmwares_first_writes(attach):
    probe, writes = attach(board := board_with("k64f", cpu="cortex-m4f")), []
    write = probe.chip._write_register

    def record(address, value):
        writes.extend([(address, value)] * bool(probe.chip.core and not probe.chip.is_halted))
        write(address, value)

    probe.chip._write_register = record
    with running(board, "output[0] = 1;", hardware=True):
        firmwares = [each for each in writes if each[0] != DHCSR]
    assert firmwares[:3] == [(0x4005_200E, 0xC520), (0x4005_200E, 0xD928), (0x4005_2000, 0)]


def test_the_profiles_set_up_is_done_and_reported(attach, tmp_path):
    (tmp_path / "clock.h").write_text("#define PLL (*(volatile int *)0x40023804)")
    (tmp_path / "clock.c").write_text('#include "clock.h"\nvoid mt_board_setup(void) { PLL = 77; }')
    (tmp_path / "a.yaml").write_text(
        """
        name: a
        cpu: cortex-m4f
        clock: 100 MHz
        probe:
          pyocd: stm32f412xg
          setup_file: clock.c
          setup:
            - {address: 0x40023C00, value: 0xF0}
            - {name: FLASH_ACR, address: 0x40023C00, mask: 0x1F, value: 3}
            - {address: 0x40023C00, mask: 0xF, until: 3}
          before_run: [{address: 0x40023C00, mask: 0x800, value: 0x800}]
        """
    )
    probe = attach(board := microtune.load_board(tmp_path / "a.yaml"), hertz=1e6)
    with running(board, "output[0] = 1;", hardware=True) as connection:
        assert [probe.chip.read_word(at) for at in (0x4002_3C00, 0x4002_3804)] == [0xE3, 77]
        timing, chip = connection.session.run(), connection.chip_setup
        assert probe.chip.read_word(0x4002_3C00) == 0x8E3
    assert timing.seconds == timing.ticks / 100e6 and chip.times_are_scaled
    assert 0 < chip.measured_clock_hz <= 1.01e6
    for words in ("FLASH_ACR & 0x1f = 0x3", "clock.c", "scaled to the profile's 100 MHz"):
        assert words in chip.summary
    plain = microtune.Device(board_with("stm32f412xg"), hardware=True).loader().template
    assert connection.conditions.setup != plain.setup_digest


@pytest.mark.slow
def test_a_set_up_that_fails_is_named(attach, tmp_path):
    attach(board_with("stm32f412xg"))
    (tmp_path / "bad.c").write_text("void mt_board_setup(void) { __builtin_trap(); }")
    for settings, error, words in (
        ({"setup": [{"address": 0x0800_0000, "value": 1}]}, BoardError, "refused the set-up"),
        ({"setup_file": str(tmp_path / "bad.c")}, DeviceError, "in mt_board_setup"),
    ):
        with pytest.raises(error, match=words):
            with running(board_with("stm32f412xg", settings), "trap", hardware=True):
                pass


@pytest.mark.slow
@pytest.mark.parametrize("toolchain", ["auto", "zig"])
def test_kernels_are_linked_into_coupled_memory_if_they_fit(tmp_path, toolchain):
    template = microtune.get_microtvm_template_projects("probe")
    for tcm_bytes, code, stack in ((16384, 0, 0x2000_0000), (8, 0x0800_0060, 0x2400_0000)):
        memory = {"flash_wait_states": 6, "code_tcm": tcm_bytes, "data_tcm": tcm_bytes}
        board = board_with("stm32h7b0xx", cpu="cortex-m7", ram="1 MiB", memory=memory)
        options = {"board": board, "hardware": True, "toolchain": toolchain}
        module = programs(board.cpu, "for (int i = 0; i < 9; i++) output[i] = i;")
        project = microtune.generate_project(template, module, tmp_path / str(code), options)
        project.build()
        firmware = Firmware.read(project.template.image)
        assert [*map(firmware.address, ("mt_hot_code_start", "mt_stack_limit"))] == [code, stack]
        assert firmware.address("mt_hot_code_image") in firmware.pieces
        assert all(start >> 24 == 8 for start in firmware.pieces)
