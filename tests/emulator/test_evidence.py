"""What reports claim for a board's timing is what benchmarks/published_times.csv shows.

Vendors' images cannot be kept here, so they are not run again. Instead, published_rules.csv has
what each calibration probe took under the rules that those images were timed by.
"""

import csv
from collections import defaultdict

import pytest

from microtune.boards.catalog import load_board
from microtune.calibration.probes import probes_for
from microtune.calibration.timing import probe_module, time_probes
from microtune.emulator.cores.catalog import CHECKED_BOARDS, Evidence
from microtune.project.conditions import Conditions
from tests.support.devices import NUCLEO, loader_for
from tests.support.needs import CHECKOUT


def _rows(name, board):
    with (CHECKOUT / "benchmarks" / name).open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["board"] == board]


@pytest.mark.parametrize("name", [*CHECKED_BOARDS, NUCLEO])
def test_the_emulator_has_the_rules_that_were_held_to_published_times(name):
    """If a change is meant: raise the core's revision, time the images again, and update both."""
    board = load_board(name)
    probes = probes_for(board)
    with (
        loader_for(board, toolchain="zig") as loader,
        loader(probe_module(probes, board.target)) as connection,
    ):
        times = time_probes(connection, probes)
    rows = _rows("published_rules.csv", name)
    assert {int(row["revision"]) for row in rows} == {board.cpu.core.revision}
    found = {probe.name: cycles for probe, cycles in zip(probes, times, strict=True)}
    recorded = {row["probe"]: float(row["cycles"]) for row in rows}
    # The firmware around a probe adds a few mispredictions, which move when its code does.
    assert found == pytest.approx(recorded, rel=0.02, abs=0.05)


def _recorded_evidence(board):
    errors = defaultdict(list)
    for row in _rows("published_times.csv", board):
        ratio = int(row["modelled_cycles"]) / int(row["published_cycles"])
        errors[row["dtype"], row["held_out"] == "yes"].append(abs(ratio - 1))
    return {
        Evidence(dtype, len(each), round(max(each), 3), is_held_out)
        for (dtype, is_held_out), each in errors.items()
    }


def _limits(board, timing):
    cpu = load_board(board).cpu.name
    return Conditions(
        board=board, cpu=cpu, measured_on="emulator", timing=timing, compiler="gcc"
    ).limits


@pytest.mark.parametrize("board", CHECKED_BOARDS)
def test_a_checked_board_reports_its_worst_recorded_errors(board):
    recorded = _recorded_evidence(board)
    assert recorded and set(CHECKED_BOARDS[board]) == recorded
    fitted, held_out = _limits(board, "modelled cycles").split("Held out")
    for each in recorded:
        assert f"{each.worst_error:.1%} on {each.images} {each.dtype} images" in (
            held_out if each.is_held_out else fitted
        )


def test_the_m55_reports_its_recorded_errors():
    with (CHECKOUT / "benchmarks" / "published_kernels.csv").open(newline="") as file:
        errors = defaultdict(list)
        for row in csv.DictReader(file):
            ratio = int(row["modelled_cycles"]) / int(row["published_cycles_96_mhz"])
            errors[int(row["weight_bytes"]) < 2**17].append(abs(ratio - 1))
    small, large, limits = errors[True], errors[False], _limits("cortex-m55", "estimated cycles")
    assert f"On {len(small)} of Ambiq's kernels, it is within {max(small):.0%}" in limits
    assert f"On {len(large)} more" in limits and f"{min(large):.0%} to {max(large):.0%}" in limits
