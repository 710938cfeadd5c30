"""Whole jobs through pyOCD."""

import pytest

import microtune
from tests.support.cli import microtune as run_cli
from tests.support.cli import microtune_json, records, refusal
from tests.support.models import one_layer, small_network
from tests.support.probes import BenchProbe, board_with

pytestmark = pytest.mark.slow

CACHED = {"flash_wait_states": 3, "flash_row_bytes": 16, "code_cache": "1 KiB", "data_cache": 128}


@pytest.mark.parametrize("target", ["kl46z", "stm32f412xg", "rp2350", "stm32f767zi"])
def test_a_tuned_model_takes_the_emulated_templates_cycles(target, tmp_path):
    board = board_with(target, memory=CACHED if target == "stm32f412xg" else None)
    search = microtune.Search(trials=4)
    report = microtune.run(
        small_network(), microtune.Device(board, "probe"), out=tmp_path, search=search
    )
    assert (report.verified, report.trials.failed, report.measured_on) == (True, 0, "emulator")
    assert report.chip_setup.target == target
    plain = microtune.profile(
        small_network(), microtune.Device(board), log=tmp_path / "tuning.jsonl"
    )
    assert report.tuned.cycles == pytest.approx(plain.cycles, rel=0.02)


@pytest.fixture
def run(tmp_path):
    (tmp_path / "layer.tflite").write_bytes(one_layer())
    board = ("--board", "nrf52840dk", "--template", "probe", "--hardware")
    return "run", tmp_path / "layer.tflite", *board, "--out", tmp_path / "out", "--trials", 4


def _two_boards(attach):
    probes = [attach(microtune.load_board("nrf52840dk")) for _ in range(2)]
    for seed, probe in enumerate(probes):
        probe.install_firmware(0, 9000, seed)
    return probes, lambda: [probe.chip.flash.read(0, 2**17) for probe in probes]


def test_two_boards_share_a_run(attach, run):
    probes, flashes = _two_boards(attach)
    before, choice = flashes(), [f"--serial-number={probe.unique_id}" for probe in probes]
    report = microtune_json(*run, *choice)
    assert (report["measured_on"], report["trials"]["measured"]) == ("hardware", 4)
    assert "NVMC_ICACHECNF = 0x1" in report["notes"][0]
    assert all(probe.chip.flash.bytes_programmed for probe in probes) and flashes() == before


def test_a_run_that_is_unplugged_blames_no_candidate_and_resumes(attach, run, tmp_path):
    (probe, other), flashes = _two_boards(attach)
    before, log = flashes(), tmp_path / "out" / "tuning.jsonl"
    BenchProbe.attached.remove(other)
    probe.on_write = lambda: log.exists() and log.stat().st_size and BenchProbe.attached.clear()
    assert "microtune restore" in refusal(*run, status=1)
    assert not any(record["error"] for record in records(tmp_path / "out"))
    probe.on_write = lambda: None
    BenchProbe.attached.append(probe)
    assert "did not put this board's flash back" in run_cli(*run).stderr
    assert flashes() == before
