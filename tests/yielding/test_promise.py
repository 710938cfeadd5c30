"""Libraries keep the promise of --yield-every, as the emulator measures it."""

import dataclasses
import re

import numpy as np
import pytest

import microtune
from microtune.boards.catalog import load_board
from microtune.errors import DoesNotFitError
from microtune.jobs.bench import bench
from microtune.jobs.builds import choose_build
from microtune.kernels import orders
from microtune.kernels.registry import schedules_for
from microtune.planning.problem import Build
from microtune.program.call import Call
from microtune.program.library import Library
from microtune.verify.cases import References
from microtune.yielding.pace import Pace
from tests.replay import families
from tests.support import layers, models, needs
from tests.support.cli import microtune_json, refusal
from tests.support.devices import NUCLEO, loader_for


def _least(message):
    return int(re.search(r"Give --yield-every (\d+) or more", message)[1])


def _bench(build, board, graph):
    with loader_for(board) as loader:
        return bench(build, loader, References(graph), 60, cases=1)


@pytest.mark.slow
def test_the_least_interval_that_an_error_names_is_kept_with_every_other_option(tmp_path):
    (model := tmp_path / "wide.tflite").write_bytes(models.wide_in_the_middle())
    command = "export", model, "--board", NUCLEO, "--out", tmp_path / "out", "--io-in-arena"
    command += "--max-ram", 4000, "--yield-every"
    least = _least(refusal(*command, 50))
    assert not (tmp_path / "out").exists()
    report = microtune_json(*command, least)
    assert report["verified"] and report["ram_bytes"] <= 4000
    assert report["yields"]["calls"] > 20 and 0 < report["yields"]["longest_gap"] <= least
    assert "_chain(" in (tmp_path / "out" / "wide.c").read_text()
    assert "void wide_yield(void);" in (tmp_path / "out" / "wide.h").read_text()


def test_a_library_that_breaks_its_promise_is_made_to_yield_more_often():
    graph, limits = microtune.load_model(models.small_network()), microtune.Limits(yield_every=9000)
    build = choose_build(graph, NUCLEO, limits=limits).build
    careless = build.library.at_pace(dataclasses.replace(build.library.pace, caution=0.02))
    result = _bench(dataclasses.replace(build, library=careless), NUCLEO, graph)
    assert result.build.library.pace.caution > 0.02 and result.report.yields.longest_gap <= 9000


@pytest.mark.slow
def test_the_bound_covers_fetching_the_software_floats_from_serial_flash():
    board = "esp32c3_devkitm"
    graph = microtune.load_model(layers.dense(np.random.default_rng(0), (1, 8), 4, dtype="float32"))
    least = _least(microtune.inspect_model(graph, board, yield_every=10).problem)
    build = choose_build(graph, board, limits=microtune.Limits(yield_every=least)).build
    assert _bench(build, board, graph).build is build


def test_inspect_reports_an_interval_that_is_too_short():
    found = microtune.inspect_model(models.one_layer(), NUCLEO, yield_every=10)
    assert not found.fits
    assert microtune.inspect_model(
        models.one_layer(), NUCLEO, yield_every=_least(found.problem)
    ).fits


@pytest.mark.parametrize("every", [0, -5, 1.5, "9000"])
def test_an_interval_is_a_whole_number(every):
    with pytest.raises(microtune.InputError, match="whole number of cycles"):
        microtune.Limits(yield_every=every)


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-m4f", "cortex-m0plus", "cortex-m55", "rv32imc"])
def test_every_family_stays_exact_and_within_its_bounds_when_all_its_loops_pay(cpu):
    needs.emulator_for(cpu)
    target = load_board(cpu).target
    whole = (point for point in families.POINTS[cpu] if len(point) == 3)
    points = {point[1]: point for point in whole if "lstm" not in point[0]}.values()  # No state.
    graph = layers.side_by_side(
        families.LAYERS[name](np.random.default_rng(0)) for name, _, _ in points
    )
    graph, calls = dataclasses.replace(graph, kinds=tuple(node.kind for node in graph.nodes)), []
    for node, (_, name, knobs) in zip(graph.nodes, points, strict=True):
        (family,) = (f for tier in schedules_for(node, target) for f in tier if f.name == name)
        calls.append(Call.of(node, orders.build(family, knobs)))
    library = Library("all", graph, target, calls)
    with pytest.raises(DoesNotFitError) as error:
        library.at_pace(Pace(1, target))
    build = Build(library.at_pace(Pace(_least(str(error.value)), target)), {})
    result = _bench(build, cpu, graph)
    assert result.build is build, "A bound was too low, so the library had to be paced again."
    assert result.report.flash_bytes <= build.library.flash_bytes
    arguments = 4 * len(library.parameters)  # The caller's, which the firmware's measure includes.
    assert result.report.stack_bytes <= build.library.stack_bytes + arguments
