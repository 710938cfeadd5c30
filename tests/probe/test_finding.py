"""Choosing a probe, a template and a chip, and refusing where that would be unsafe."""

import os
import sys

import pytest
from pyocd.__main__ import PyOCDTool
from pyocd.board.board_ids import BoardInfo
from pyocd.utility.cmdline import convert_session_options

import microtune
from microtune.hardware.flashers import FLASHERS, direct_command
from microtune.probe.connection import ChipName, ProtectedChipError
from microtune.probe.memory_map import layout_for
from tests.support.cli import microtune as run_cli
from tests.support.cli import refusal
from tests.support.planted import programs
from tests.support.probes import board_with

DOCTOR = ("doctor", "--board", "nrf52840dk", "--template", "probe", "--hardware")
DK = microtune.load_board("nrf52840dk")


def test_no_probe():
    assert "No debug probe is attached" in refusal(*DOCTOR, status=1)
    assert "No debug probe is attached" in refusal("detect", "--out", "a.yaml", status=1)


def test_two_probes_need_a_choice(attach):
    attach(DK, "683123456"), attach(DK, "AAA")
    message = refusal(*DOCTOR, status=1)
    assert all(word in message for word in ("683123456", "AAA", "--serial-number"))
    assert "There is:" in refusal(*DOCTOR, "--serial-number", "68312", status=1)
    assert "number 683123456" in run_cli(*DOCTOR, "--serial-number", "000683123456").stdout
    boards = microtune.Device(DK, "probe", hardware=True).each_board()
    assert [each.options["serial_number"] for each in boards] == ["683123456", "AAA"]


def test_another_kind_of_board_is_not_flashed_unasked(attach):
    attach(DK, "BBB").associated_board_info = BoardInfo("FRDM", "kl46z")
    assert "--serial-number BBB" in refusal(*DOCTOR, status=1)
    assert "Ready" in run_cli(*DOCTOR, "--serial-number", "BBB").stdout


def test_a_core_that_cannot_run_the_code_is_refused(attach):
    attach(board_with("nrf52840", cpu="cortex-m0plus"))
    assert "Cortex-M0+, which cannot run" in refusal(*DOCTOR)


@pytest.mark.parametrize("target", ["kl46z", "nrf52840", "stm32f412xg"])
def test_a_locked_chip_is_an_error_whatever_the_folder_says(attach, tmp_path, monkeypatch, target):
    (tmp_path / "pyocd.yaml").write_text("auto_unlock: true\nlogging: {root: {level: NO_SUCH}}")
    (tmp_path / "pyocd_user.py").write_text("raise SystemExit('the script was run')")
    monkeypatch.chdir(tmp_path)
    board = board_with(target)
    probe = attach(board)
    probe.chip.is_locked = True
    with pytest.raises(ProtectedChipError, match="Nothing was changed"):
        with microtune.Device(board, hardware=True).loader() as loader:
            with loader(programs(board.cpu, "trap")):
                pass
    assert not probe.vendor_port_writes and not probe.chip.flash.bytes_erased
    assert not probe.is_open and not probe.is_reset_asserted()


def test_flash_that_reads_as_zeros_counts_as_protected(attach):
    attach(DK).chip.flash.store(0, bytes(4096))
    assert "read-protected" in refusal(*DOCTOR, status=1)


def test_a_missing_pack_is_named_and_the_emulator_needs_none(attach, tmp_path):
    attach(DK)
    (tmp_path / "a.yaml").write_text("extends: cortex-m4f\nprobe: {pyocd: no_such_chip}")
    doctor = ("doctor", "--board", tmp_path / "a.yaml")
    assert "`pyocd pack install no_such_chip`" in refusal(*doctor, "--hardware")
    assert "not a usable CMSIS pack" in refusal(*doctor, "--hardware", "--pack", __file__)
    assert "with the emulated template" in run_cli(*doctor).stdout
    assert "Ready" in run_cli(*doctor, "--template", "probe").stdout


@pytest.mark.skipif(sys.platform == "win32", reason="The stand-in tools are scripts")
def test_it_is_the_default_until_another_templates_tools_are_there(tmp_path, monkeypatch):
    def default(board, **options):
        folder = microtune.Device(board, hardware=True, options=options).template_folder
        return folder.rpartition(os.sep)[2]

    monkeypatch.delenv("ZEPHYR_BASE", raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shutil.which", lambda name, path=None: name * (name in installed))
    installed = set()
    cortex_m = [
        each for each in microtune.list_boards() if each.zephyr and "cortex" in each.cpu.name
    ]
    assert len(cortex_m) >= 13 and {default(board) for board in cortex_m} == {"probe"}
    assert default("nucleo_l4r5zi", flasher="pyocd") == "baremetal"
    installed = {"openocd", "arduino-cli"}
    assert [*map(default, ("nucleo_l4r5zi", "rpi_pico", "nrf52840dk"))] == [
        "baremetal",
        "arduino",
        "probe",
    ]


@pytest.mark.parametrize(
    ("target", "vectors", "code", "ram"),
    [
        ("kl46z", 0, 0x800, range(0x1FFF_E000, 0x2000_6000)),
        (
            "k64f",
            0x1000,
            None,
            range(0x1FFF_0000, 0x2003_0000),
        ),  # Its first sector has the settings.
        ("nrf52840", 0, None, range(0x2000_0000, 0x2004_0000)),
        ("rp2040", 0x1000_0000, None, range(0x2000_0000, 0x2004_2000)),
        ("stm32l475xg", 0x0800_0000, None, range(0x2000_0000, 0x2001_8000)),
    ],
)
def test_the_layout_follows_pyocds_memory_map(target, vectors, code, ram):
    layout = layout_for(board_with(target, cpu="cortex-m4"), ChipName(target))
    assert (layout.vectors, layout.code_start, layout.ram) == (vectors, code, ram)


def test_another_chip_does_not_inherit_register_writes(tmp_path):
    for target, inherits in (("stm32l4r5vitx", True), ("stm32f412xg", False)):
        (tmp_path / "a.yaml").write_text(f"extends: nucleo_l4r5zi\nprobe: {{pyocd: {target}}}")
        assert bool(microtune.load_board(tmp_path / "a.yaml").probe.setup) == inherits


def test_the_pyocd_flasher_loses_nothing_and_finds_a_j_link():
    flasher = FLASHERS["pyocd"]
    for image in ("firmware.elf", None):
        words = direct_command(flasher, DK.probe, "000683123456", image)[1:]
        parsed = PyOCDTool()._parser.parse_args(words)
        options = convert_session_options(parsed.options)
        assert (parsed.unique_id, parsed.no_wait) == ("683123456", True)
        assert (options["auto_unlock"], options["keep_unwritten"]) == (False, True)
        assert [*options["pack.debug_sequences.disabled_sequences"]] == ["DebugDeviceUnlock"]
    through_west = flasher.west_selection("000683123456", "port", "")
    assert "--tool-opt=-Oauto_unlock=false" in through_west and through_west[-1] == "683123456"
