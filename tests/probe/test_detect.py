"""`microtune detect`."""

import pytest
from pyocd.board.board_ids import BoardInfo

import microtune
from microtune.probe.identify import Core
from tests.support.cli import microtune as run_cli
from tests.support.cli import microtune_json, refusal
from tests.support.packs import acme_pack
from tests.support.planted import programs
from tests.support.probes import board_with


@pytest.mark.parametrize(
    ("target", "flash", "ram"),
    [
        ("kl46z", 256, 32),
        ("stm32f412xg", 1024, 256),
        ("stm32f767zi", 2048, 512),
        ("rp2350", 4096, 520),
    ],
)
def test_it_reads_the_core_and_the_memories_and_changes_nothing(
    attach, tmp_path, target, flash, ram
):
    probe = attach(true := board_with(target))
    probe.chip._halt = lambda: pytest.fail("the core was halted")
    found = microtune_json(
        "detect", "--target", target.upper(), "--out", tmp_path / "my board.yaml"
    )
    board = microtune.load_board(tmp_path / "my board.yaml")
    assert (board.cpu, board.flash_bytes, board.ram_bytes) == (true.cpu, flash * 1024, ram * 1024)
    assert (board.name, board.probe.pyocd, bool(found["fpu"])) == (
        "my_board",
        target,
        target != "kl46z",
    )
    assert "could not know" in (tmp_path / "my board.yaml").read_text() and found["unknown"]
    assert microtune.Device(board, hardware=True).loader().template.name == "probe"
    assert microtune.Device(board).loader().template.name == "emulated"


def test_a_probe_may_know_its_board_and_an_edited_profile_is_never_replaced(attach, tmp_path):
    probe, out = attach(board_with("nrf52840")), tmp_path / "a.yaml"
    assert "--target NAME" in run_cli("detect", "--out", out).stdout
    assert microtune.load_board(out).cpu.name == "cortex-m4f"
    assert "does not name its chip" in refusal(
        "doctor", "--board", out, "--template=probe", "--hardware"
    )
    probe.associated_board_info = BoardInfo("DK", "nrf52840")
    assert microtune.detect(out).target == "nrf52840"
    out.write_text(edited := out.read_text() + "clock: 32 MHz\n")
    assert "already exists" in refusal("detect", "--out", out) and out.read_text() == edited
    assert microtune.load_board(out).probe.setup == microtune.load_board("nrf52840dk").probe.setup


@pytest.mark.slow
def test_a_chip_from_a_pack_is_detected_and_run(attach, tmp_path):
    probe = attach(board_with("acme32_x1", cpu="cortex-m33"))
    probe.install_firmware(0x0800_0000, 5000)
    before = probe.chip.flash.read(0x0800_0000, 2**16)
    found = microtune.detect(tmp_path / "a.yaml", target="ACME32-X1", pack=acme_pack(tmp_path))
    assert (found.flash_bytes, found.ram_bytes) == (2**18, 2**16)
    assert "128 KiB at 0x24000000" in found.unknown[-1]
    with microtune.Device(tmp_path / "a.yaml", hardware=True).loader() as loader:
        with loader(programs(loader.board.cpu, "output[0] = 1;")) as connection:
            assert connection.session.run().ticks > 0
    assert probe.chip.flash.read(0x0800_0000, 2**16) == before


@pytest.mark.parametrize(
    ("name", "traits", "cpu"),
    [
        ("Cortex-M85", "ARMv8M_MAIN DSP FPU MVE MVE_FP", "cortex-m85"),
        ("Cortex-M55", "ARMv8M_MAIN DSP FPU MVE MVE_FP", "cortex-m55"),
        ("Cortex-M55", "ARMv8M_MAIN DSP FPU MVE", "cortex-m33"),
        ("Cortex-M33", "ARMv8M_MAIN DSP", "cortex-m4"),
        ("Cortex-M33", "ARMv8M_MAIN FPU", "cortex-m3"),
        ("Cortex-M7", "ARMv7M DSP", "cortex-m4"),
        ("Cortex-M23", "ARMv8M_BASE", "cortex-m23"),
        ("Cortex-M1", "ARMv6M", "cortex-m0"),
    ],
)
def test_a_core_without_an_option_gets_code_that_it_can_run(name, traits, cpu):
    assert Core(name, frozenset(traits.split())).cpu == cpu
