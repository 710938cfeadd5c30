"""Which format the planner gives each layer's weights, and that no choice changes a result."""

from dataclasses import replace

import numpy as np
import pytest

import microtune
from microtune.errors import DoesNotFitError
from microtune.frontend.tflite.writer import to_tflite
from microtune.kernels.weights.formats import format_in, formats_of
from microtune.model.graph import Node
from microtune.planning.limits import Limits
from microtune.planning.planner import Planner
from tests.planning.test_chains import check_chains
from tests.rewrites.test_hops import hops_and_windows
from tests.support import formats, layers, needs
from tests.support.compare import assert_same
from tests.support.devices import NUCLEO, device_outputs, loader_for
from tests.support.models import Chain
from tests.support.operator_cases import pick
from tests.support.oracle import oracle_outputs


def _dense(values, depth=256, units=64):
    rng = np.random.default_rng(0)
    return formats.with_weights(rng, layers.dense(rng, (1, depth), units), values)


def _pointwise(values):
    rng = np.random.default_rng(0)
    return formats.with_weights(rng, layers.conv(rng, (1, 9, 9, 48), 32, kernel=1), values)


def _tenth(rng, rows):
    return formats.pruned(rng, rows, 0.1)


def _four_values(rng, rows):
    return rng.choice([-100, 3, 50, 127], rows.shape)


def _planner(graph, board=NUCLEO):
    board = microtune.load_board(board) if isinstance(board, str) else board
    return Planner(microtune.load_model(graph), board, "model")


def _formats(plan):
    return [format_in(config.knobs) for config in plan.first_guess.configs.values()]


def _with_zeros(rng, rows):
    return rng.integers(-127, 128, rows.shape) * (rng.random(rows.shape) < 0.7)


def _bell(rng, rows):
    return np.clip(rng.normal(0, 12, rows.shape).round(), -127, 127)


@pytest.mark.parametrize("values", [_with_zeros, _bell])
def test_ordinary_weights_allow_no_format(values):
    assert not formats_of(_dense(values).nodes[0])


@pytest.mark.parametrize(("outlier", "fits"), [(-9, False), (-8, True), (7, True), (8, False)])
def test_one_weight_out_of_range_rules_out_4_bits(outlier, fits):
    (node,) = _dense(lambda rng, rows: rng.integers(-7, 7, rows.shape)).nodes
    node.inputs[1].data[5, 5] = outlier
    assert ("4-bit" in formats_of(node)) == fits


@pytest.mark.parametrize(
    ("make", "values", "expected"),
    [
        (_dense, _tenth, "sparse"),
        (_dense, formats.four_bit, "4-bit"),
        (_pointwise, formats.four_bit, "4-bit"),  # Slower than dense, but by less than a tenth.
        (_dense, _four_values, "dense"),  # A palette would take several times as long.
    ],
)
def test_by_default_a_smaller_format_may_cost_a_tenth_more_time(make, values, expected):
    assert _formats(_planner(make(values)).plan(Limits())) == [expected]


def test_a_limit_on_flash_brings_in_slower_formats_and_the_refusal_counts_them():
    planner = _planner(_dense(_four_values))
    with pytest.raises(DoesNotFitError, match="--weights int4") as refusal:
        planner.plan(Limits(max_flash=1000))
    least = refusal.value.flash_bytes
    assert least < 256 * 64 / 2
    assert _formats(planner.plan(Limits(max_flash=least))) == ["palette"]
    assert _formats(planner.plan(Limits(max_flash=20_000))) == ["dense"]


def test_a_board_holds_a_model_whose_dense_weights_it_could_not():
    board = microtune.load_board(NUCLEO).model_copy(update={"flash_bytes": 14_000})
    assert _formats(_planner(_dense(_four_values), board).plan(Limits())) == ["palette"]


def test_weights_that_the_file_has_compressed_stay_so():
    graph, rng = _dense(_four_values), np.random.default_rng(0)
    (layer,) = graph.nodes
    weights = replace(layer.inputs[1], data=None)
    tables = np.array([0, 1, 0, 0, 1, 2, 4, *[0] * 9, -100, 3, 50, 127]).astype("uint8")
    indices = layers.constant(rng.integers(0, 256, weights.size // 4), "uint8")
    decoding = Node("DECODE", (indices, layers.constant(tables, "uint8")), (weights,))
    nodes = decoding, layer.substitute({layer.inputs[1]: weights})
    model = to_tflite(replace(graph, nodes=nodes))
    found = microtune.profile(model, microtune.Device(NUCLEO, hardware=False))
    assert [each.weight_format for each in found.operators] == ["palette"]
    assert found.flash_bytes < weights.size / 2


def _editing(rng, values):
    def edit(weights, bias):
        weights[:] = values(rng, weights.reshape(len(weights), -1)).reshape(weights.shape)

    return edit


def _network(rng, dtype):
    net = Chain((1, pick(rng, 12, 15), pick(rng, 5, 9), 16), dtype, seed=rng.integers(2**31))
    for values in rng.permutation([_tenth, formats.four_bit, _four_values, formats.half_pruned]):
        edit, gain = _editing(rng, values), 16 if values is formats.four_bit else 2
        net.layer(layers.conv, pick(rng, 16, 18), pick(rng, 3, 3, (1, 5)), edit=edit, gain=gain)
    return net.graph()


@pytest.mark.slow
@pytest.mark.parametrize("board", [NUCLEO, "cortex-m0plus", "cortex-m55"])
def test_formats_run_in_chains(board):
    needs.emulator_for(board)
    check_chains(board, "int8", 0, 1, _network, lambda knobs: "format" in knobs)


@pytest.mark.slow
def test_formats_run_in_streams():
    rng, net = np.random.default_rng(0), Chain((1, 12, 1, 32))
    for values, gain in ((_tenth, 2), (formats.four_bit, 16)):
        net.layer(layers.conv, 32, (3, 1), padding="VALID", edit=_editing(rng, values), gain=gain)
    model, graph = net.graph(), microtune.load_model(net.tflite(), stream=1, stream_axis=1)
    plan = Planner(graph, microtune.load_board(NUCLEO), "net").plan(Limits())
    assert {"sparse", "4-bit"} <= set(_formats(plan))
    hops, windows = hops_and_windows(graph)
    with loader_for(NUCLEO) as loader:
        outputs = device_outputs(loader, plan.first_guess.library, hops)
    assert_same(outputs, oracle_outputs(model, windows))
