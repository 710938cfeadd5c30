"""Tables and per-channel scalings that are fused into the layer before them, against the oracle."""

from dataclasses import replace

import numpy as np
import pytest

from microtune.boards.catalog import load_board
from microtune.frontend.load import load_model
from microtune.kernels.c.channel_tables import table_of
from microtune.kernels.registry import FAMILIES
from microtune.kernels.schedule import INT8
from microtune.model.graph import Graph, Node, constant
from microtune.planning.fused_tables import fused_call
from microtune.planning.limits import Limits
from microtune.planning.planner import Planner, prepare
from microtune.planning.task import LayerTask
from microtune.program.call import Call
from microtune.program.chain import unchained
from microtune.program.library import Library
from microtune.report.layers import operator_label
from tests.kernels import test_spaces as spaces
from tests.support import formats, layers
from tests.support.compare import assert_same
from tests.support.devices import NUCLEO, device_outputs, loader_for
from tests.support.models import Chain
from tests.support.oracle import oracle_outputs, random_samples

_ALL = np.arange(-128, 128, dtype=np.int8)


def _then_leaky(rng, graph):
    between = graph.outputs[0]
    output = layers.activations(rng, between.shape, reach=100 * between.scale)
    leaky = Node("LEAKY_RELU", (between,), (output,), {"alpha": 0.4}, (1,))
    (pool,) = layers.pool(rng, "AVERAGE_POOL_2D", output.shape).nodes
    pooled = layers.reshaped(output, pool.output.shape)
    pool = replace(pool, operands=(output,), outputs=(pooled,), indices=(2,))
    return Graph(graph.inputs, (pooled,), (*graph.nodes, leaky, pool))


def _in_format(values, shape, kernel=1, dilation=1):
    def make(rng, dtype):
        return formats.with_weights(rng, layers.conv(rng, shape, 16, kernel, 1, dilation), values)

    return make


_FOUR_BIT = _in_format(formats.four_bit, (1, 3, 6, 64))
_MAKERS = (
    *(spaces.conv, spaces.depthwise, spaces.dense, spaces.deep, spaces.rectified, spaces.dilated),
    *(spaces.wide_window, spaces.small_window, spaces.unpadded, spaces.one_vector),
    _FOUR_BIT,
    _in_format(formats.four_bit, (1, 1, 20, 64), (1, 3), 4),
    _in_format(formats.pruned, (1, 3, 6, 200)),
)


def _tail(rng, data, by_channel):
    """A random table, after a random offset for each channel if that is wanted."""
    offsets = layers.frozen(rng, layers.reshaped(data, data.shape[-1:]))
    nodes = [Node("ADD", (data, offsets), (replace(data),))] * by_channel
    operands = nodes[-1].output if nodes else data, constant("table", rng.permutation(_ALL))
    return [*nodes, Node("LOOKUP", operands, (replace(data),))]


def _looked_up(table, values):
    channels = np.arange(values.shape[-1])
    return np.broadcast_to(table, (len(channels), 256))[channels, values.astype(int) + 128]


def _check_families(board, seed, makers, by_channel=False):
    """Each layer runs a random point of a family that has been tried least. Returns those."""
    rng, target, tried = np.random.default_rng(seed), load_board(board).target, []
    cases = layers.side_by_side(make(rng, "int8") for make in makers)
    graph, calls, tables, chosen = load_model(cases), [], [], []
    for layer in graph.nodes:
        task, tail = LayerTask(layer, target), _tail(rng, layer.output, by_channel)
        configs = [task.shortlist[n] for n in rng.permutation(len(task.shortlist))]
        configs.sort(key=lambda config: tried.count(config.schedule))
        fusions = ((c, fused_call(task.family_for(c, layer), c, tail)) for c in configs)
        found = ((config, fusion[0]) for config, fusion in fusions if fusion)
        config, call = next(found, (None, None))
        tried += [config.schedule] if config else []
        calls.append(call or Call.of(layer))
        tables.append(table_of(*tail) if call else _ALL)
        chosen.append(f"{task.workload} {config}")
    nodes = tuple(call.node for call in calls)
    graph = replace(graph, nodes=nodes, outputs=tuple(node.output for node in nodes))
    samples = random_samples(graph, 2, seed)
    expected = [
        [_looked_up(table, values) for table, values in zip(tables, outputs, strict=True)]
        for outputs in oracle_outputs(cases, samples)
    ]
    with loader_for(board) as loader:
        found = device_outputs(loader, Library("cases", graph, target, calls), samples)
    assert_same(found, expected, chosen)
    return set(tried)


@pytest.mark.slow
def test_every_family_that_emits_a_table():
    tried = set()
    for board in (NUCLEO, "cortex-m0plus", "rv32imc"):
        tried |= _check_families(board, 0, 2 * _MAKERS + 3 * (_FOUR_BIT,))
    emitting = (each for each in FAMILIES if getattr(each, "emits_table", False))
    assert tried == {each.name for each in emitting if each.types >= INT8}


@pytest.mark.slow
def test_every_family_that_emits_a_table_for_each_channel():
    tried = set()
    for board in ("cortex-m0plus", "rv32imc"):
        tried |= _check_families(board, 0, 2 * _MAKERS + 3 * (_FOUR_BIT,), by_channel=True)
    emitting = (each for each in FAMILIES if getattr(each, "emits_channel_tables", False))
    assert tried == {each.name for each in emitting if each.types >= INT8}


def _normalised(channels=4):
    """As Keras leaves a 1-D convolution with a ReLU, and batch normalisation after it."""
    chain = Chain((1, 1, 256, 3)).layer(layers.conv, channels, kernel=(1, 3), activation="RELU")
    factors, offsets = np.linspace(-1, 1.5, channels), np.linspace(1, -1, channels)
    chain.reshape(1, 256, channels).by_channel("MUL", factors).by_channel("SUB", offsets, True)
    return chain.reshape(1, 1, 256, channels).pool("AVERAGE_POOL_2D", (1, 2)).tflite()


@pytest.mark.parametrize(
    ("board", "rows"),
    [
        ("cortex-m0plus", ["0+2+3 CONV_2D+MUL+SUB"]),
        (NUCLEO, ["0 CONV_2D", "2+3 MUL+SUB"]),
        ("cortex-m55", ["0 CONV_2D", "2 MUL", "3 SUB"]),
    ],
)
def test_scalings_join_their_layer_or_each_other_where_that_is_faster(board, rows):
    model = _normalised()
    library = prepare(load_model(model), load_board(board)).first_guess.library
    assert _labels(library)[:-1] == rows
    samples = random_samples(library.graph, 2, 0)
    with loader_for(board) as loader:
        assert_same(device_outputs(loader, library, samples), oracle_outputs(model, samples))


def test_scalings_stay_apart_where_their_tables_would_not_fit():
    planner = Planner(load_model(_normalised(32)), load_board(NUCLEO), "model")
    fused = planner.plan(Limits()).first_guess.library
    apart = planner.plan(Limits(max_flash=fused.flash_bytes - 4096)).first_guess.library
    assert "2+3 MUL+SUB" in _labels(fused)
    assert "2 MUL" in _labels(apart)
    assert apart.flash_bytes <= fused.flash_bytes - 4096


def _leaky_layer(also_output=False):
    rng = np.random.default_rng(0)
    layer = layers.conv(rng, (1, 16, 16, 8), 16, kernel=1)
    graph = _then_leaky(rng, layer)
    return replace(graph, outputs=graph.outputs + layer.outputs * also_output)


def _labels(library):
    return [operator_label(library.graph, call.node.indices) for call in library.plan.calls]


@pytest.mark.parametrize("board", [NUCLEO, "cortex-m0plus"])
def test_the_first_guess_is_fused_and_exact(board):
    model = _leaky_layer()
    plan = prepare(load_model(model), load_board(board))
    library, samples = plan.first_guess.library, random_samples(model, 2, 0)
    assert _labels(library) == ["0+1 CONV_2D+LEAKY_RELU", "2 AVERAGE_POOL_2D"]
    apart = ["CONV_2D", "LOOKUP", "AVERAGE_POOL_2D"]
    assert [node.kind for node in unchained(library.graph).nodes] == apart
    assert [task.workload["kind"] for task in plan.tasks] == apart
    with loader_for(board) as loader:
        assert_same(device_outputs(loader, library, samples), oracle_outputs(model, samples))


@pytest.mark.parametrize(("board", "also_output"), [("cortex-m55", False), (NUCLEO, True)])
def test_it_stays_apart_on_helium_or_if_its_input_is_needed(board, also_output):
    plan = prepare(load_model(_leaky_layer(also_output)), load_board(board))
    assert "1 LEAKY_RELU" in _labels(plan.first_guess.library)


def test_it_stays_apart_where_copying_the_table_would_cost_more():
    rng = np.random.default_rng(0)
    model = _then_leaky(rng, layers.depthwise(rng, (1, 4, 4, 64)))
    plan = prepare(load_model(model), load_board("cortex-m0plus"))
    assert "1 LEAKY_RELU" in _labels(plan.first_guess.library)


def test_a_limit_with_no_room_for_the_table_is_met():
    planner = Planner(load_model(_leaky_layer()), load_board("cortex-m0plus"), "model")
    apart = planner.attempt(Limits()).first_guess.library.ram_bytes
    assert planner.plan(Limits()).first_guess.library.ram_bytes > apart
    assert planner.plan(Limits(max_ram=apart)).first_guess.library.ram_bytes <= apart
