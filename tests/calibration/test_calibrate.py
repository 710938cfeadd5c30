"""Calibration, against stand-in boards whose timing was changed on purpose."""

import json
import shutil
import sys

import pytest

import microtune
from microtune.calibration.probes import probes_for
from microtune.calibration.settings import corrected, value_of
from tests.support import models
from tests.support.cli import microtune as cli
from tests.support.cli import microtune_json, refusal
from tests.support.devices import NUCLEO, locks_boards
from tests.support.standin import StandInBoard, install_flasher

_CHANGED_TEMPLATE = """\
from microtune.calibration.settings import corrected
from microtune.project import emulated


class Changed(emulated.EmulatedTemplate):
    name, measured_on = "changed", "hardware"

    def transport(self):
        self.board = corrected(self.board, {changes!r})
        return super().transport()
"""


def _changed_device(folder, board, changes):
    template = folder / "changed"
    shutil.copytree(microtune.get_microtvm_template_projects("emulated"), template)
    (template / "template.py").write_text(_CHANGED_TEMPLATE.format(changes=changes))
    return microtune.Device(board, str(template), hardware=False)


def _assert_predicts(profile, real):
    """The profile's first guess, on the emulator and on the stand-in."""
    cycles = [
        microtune.profile(models.small_network(), device).cycles
        for device in (microtune.Device(profile, hardware=False), real)
    ]
    assert cycles[0] == pytest.approx(cycles[1], rel=0.02)


def test_the_emulator_agrees_with_itself_and_says_that_this_proves_nothing(tmp_path):
    printed = cli("calibrate", "--board", "cortex-m0plus", "--out", tmp_path).stdout
    assert "proves nothing about the chip" in printed and "Nothing was corrected" in printed
    found = json.loads((tmp_path / "calibration.json").read_text())
    assert (found["measured_on"], found["corrections"]) == ("emulator", [])
    assert all(probe["modelled"] == probe["measured"] > 1 for probe in found["probes"])
    profile = microtune.load_board(tmp_path / "cortex-m0plus_calibrated.yaml")
    assert profile.target == microtune.load_board("cortex-m0plus").target


def test_real_results_are_not_replaced_by_emulated_ones(tmp_path):
    (tmp_path / "calibration.json").write_text('{"measured_on": "hardware"}')
    assert "real board" in refusal("calibrate", "--board", NUCLEO, "--out", tmp_path)


def test_a_computer_has_nothing_to_calibrate(tmp_path):
    assert "no timing model" in refusal("calibrate", "--board", "host", "--out", tmp_path)


@pytest.mark.parametrize(
    "name", [NUCLEO, "nucleo_u575zi_q", "nucleo_h7a3zi_q", "rpi_pico", "cortex-m55", "rv32imc"]
)
def test_every_cost_has_a_probe(name):
    board = microtune.load_board(name)
    probed = {setting for probe in probes_for(board) for setting in probe.settings.split()}
    assert board.cpu.core.costs.keys() <= probed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "changes"),
    [
        ("nucleo_g0b1re", {"multiply_cycles": 32, "flash_wait_states": 4}),
        ("nucleo_u575zi_q", {"load_latency": 3, "extend_latency": 2, "miss_cycles": 6}),
        ("nucleo_h7a3zi_q", {"multiply_latency": 3, "loads_pair": 0, "data_cache": 8192}),
        ("rv32imc", {"load_cycles": 2, "jump_cycles": 2, "branch_cycles": 2, "divide_cycles": 9}),
        ("esp32c3_devkitm", {"multiply_cycles": 2, "high_multiply_cycles": 5}),
    ],
)
def test_each_change_is_found(board, changes, tmp_path):
    found = microtune.calibrate(_changed_device(tmp_path, board, changes), out=tmp_path)
    assert {each.setting: each.found for each in found.corrections} == changes
    profile = tmp_path / f"{board}_calibrated.yaml"
    _assert_predicts(profile, microtune.Device(profile, str(tmp_path / "changed"), hardware=False))


@pytest.mark.slow
@locks_boards
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals")
def test_a_nucleo_behind_a_serial_port(tmp_path, monkeypatch):
    changes = {"extend_to_multiply_stall": 1, "high_multiply_cycles": 2, "code_cache_lines": 27}
    monkeypatch.setenv("PATH", install_flasher(tmp_path))
    with StandInBoard(tmp_path, board=corrected(microtune.load_board(NUCLEO), changes)) as board:
        reach = ("--hardware", "--template", "baremetal", "--port", board.port)
        found = microtune_json("calibrate", "--board", NUCLEO, "--out", tmp_path, *reach)
        profile = tmp_path / f"{NUCLEO}_calibrated.yaml"
        real = microtune.Device(profile, "baremetal", hardware=True, options={"port": board.port})
        _assert_predicts(profile, real)
    assert found["measured_on"] == "hardware"
    assert {name: value_of(microtune.load_board(profile), name) for name in changes} == changes
    assert len(found["corrections"]) == len(changes)
    assert microtune.load_board(profile).target.memory.code_cache_bytes == 27 * 32
