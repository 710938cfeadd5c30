"""What a report says of a model's layers."""

import dataclasses

import numpy as np
import pytest

import microtune
from microtune.planning.planner import prepare
from microtune.program.harness import model_layers
from microtune.report.advice import advice_for
from microtune.report.cliffs import CLIFF, slowness
from microtune.report.rows import lined_up
from tests.support import classical, layers
from tests.support.cli import microtune as cli
from tests.support.cli import microtune_json
from tests.support.devices import NUCLEO
from tests.support.models import Chain


def profiled(chain, **options):
    return microtune.profile(chain.tflite(), microtune.Device(NUCLEO, hardware=False), **options)


@pytest.fixture(scope="module")
def residual():
    chain = Chain((1, 8, 8, 8)).layer(layers.conv, 8, padding="SAME")
    skipped = chain.last
    chain.layer(layers.conv, 8, padding="SAME").layer(layers.conv, 8, padding="SAME")
    chain.add("ADD", (chain.last, skipped), layers.activations(chain.rng, (1, 8, 8, 8)))
    return chain, profiled(chain)


def test_a_layer_has_its_name_shapes_and_work(residual):
    chain, found = residual
    first, filters = found.operators[0], chain.nodes[0].inputs[1]
    assert first.own_name == microtune.load_model(chain.tflite()).nodes[0].output.name
    assert (first.input_shapes, first.output_shape) == ([[1, 8, 8, 8]], [1, 8, 8, 8])
    assert first.macs == 8 * 8 * filters.size


def test_the_graph_has_its_skipping_edge(residual):
    assert [operator.reads for operator in residual[1].operators] == [[], [0], [1], [0, 2]]


def test_the_layers_flash_adds_up(residual):
    found = residual[1]
    assert found.flash_bytes - sum(each.flash_bytes for each in found.operators) in range(16)
    assert 0 < found.weight_bytes < found.flash_bytes


def test_the_arenas_blocks_reach_its_end(residual):
    found = residual[1]
    assert max(block.offset + block.bytes for block in found.arena_blocks) == found.arena_bytes


def test_only_layers_with_the_same_weights_are_grouped(residual):
    assert len(lined_up([residual[1]])) == 4
    chain = Chain((1, 16)).layer(layers.dense, 16)
    for _ in range(4):
        weights = dataclasses.replace(chain.nodes[0].inputs[1])
        chain.add("FULLY_CONNECTED", (chain.last, weights), layers.activations(chain.rng, (1, 16)))
    found = profiled(chain.layer(layers.dense, 16))
    rows = lined_up([found])
    assert [row.name for row in rows] == ["0 FULLY_CONNECTED (x5)", "5 FULLY_CONNECTED"]
    assert rows[0].total("cycles") == sum(each.cycles for each in found.operators[:5])


def test_advice_gives_the_reason(residual):
    assert residual[1].operators[1].advice is None
    (operator,) = profiled(Chain((1, 6, 6, 4), "float32").layer(layers.conv, 8)).operators
    assert "microtune quantize" in operator.advice


def _advice(model, **limits):
    graph, board = microtune.load_model(model), microtune.load_board(NUCLEO)
    build = prepare(graph, board, microtune.Limits(**limits)).first_guess
    return advice_for(model_layers(build.library), build, None, False)


def test_weights_that_are_in_ram_are_not_said_to_wait_for_flash():
    model = Chain((1, 32)).layer(layers.dense, 8).tflite()
    assert "--max-ram" in _advice(model) and _advice(model, max_ram=2**16) is None


def test_trees_are_not_sent_to_quantize_which_refuses_them():
    trees = classical.trees(np.random.default_rng(0), "target", 2, 2, lambda _: {0: 1}, [0])
    forest = classical.node("TreeEnsembleRegressor", "x", "y", n_targets=1, **trees)
    assert "number of trees" in _advice(classical.model([forest], 3, 1))


@pytest.mark.parametrize(
    ("dtype", "cause"), [("int8", "No kernel that fits"), ("int16", "Try int8")]
)
def test_a_layer_that_is_measured_to_be_a_cliff_gets_advice(dtype, cause):
    graph = microtune.load_model(
        layers.pool(np.random.default_rng(0), "MAX_POOL_2D", (1, 8, 8, 8), dtype=dtype)
    )
    build = prepare(graph, microtune.load_board("cortex-m0plus")).first_guess
    nodes = model_layers(build.library)
    edge = CLIFF / slowness(nodes, 1, build.library.target)
    below, above = (advice_for(nodes, build, int(edge) + by, False) for by in (-1, 1))
    assert "times as long" not in (below or "") and "at least 4 times" in above and cause in above
    assert "external flash" in advice_for(nodes, build, int(edge) + 1, True)


@pytest.mark.slow
def test_slow_memory_shows_as_a_cliff_in_a_profile(tmp_path):
    """RAM misses are not in the estimates, so only the measured time can show this."""
    chain = Chain((1, 16, 16, 8))
    chain.add("ADD", (chain.last, chain.last), layers.activations(chain.rng, (1, 16, 16, 8)))
    (tmp_path / "slow.yaml").write_text(
        "extends: cortex-m7\nmemory: {flash_wait_states: 1, ram_miss_cycles: 100}"
    )
    slow, usual = (
        microtune.profile(chain.tflite(), microtune.Device(board)).operators[0].advice
        for board in (tmp_path / "slow.yaml", "cortex-m7")
    )
    assert usual is None and "at least 4 times" in slow


def test_inspect_tries_every_board(tmp_path):
    path = tmp_path / "wide.tflite"
    path.write_bytes(Chain((1, 1024)).layer(layers.dense, 600).tflite())
    found = microtune_json("inspect", path)
    boards = {fit["board"]: fit for fit in found["boards"]}
    assert found["board"] is None and boards[NUCLEO]["fits"] and boards[NUCLEO]["time_us"] > 0
    assert not boards["nucleo_g0b1re"]["fits"]


def test_a_pipe_gets_whole_lines(model_file):
    lines = cli("profile", model_file, "--board", NUCLEO).stdout.splitlines()
    assert any(line.startswith("That shows") and line.endswith("accurate.") for line in lines)
