"""Each proof that some arithmetic cannot overflow, driven to its limit, against TFLite Micro.

A ladder is a list of layers. The first is just inside a bound, and its family has to take it. The
others are just beyond, and then far enough beyond that the shortcut would give wrong outputs. They
run in the same family where that still takes them, and otherwise in the next one.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from microtune.frontend.load import load_model
from microtune.kernels.registry import schedules_for
from microtune.model.graph import Graph
from microtune.program.call import Call
from microtune.program.library import Library
from microtune.rewrites.intervals import Intervals
from microtune.verify.reference import reference_outputs
from tests.support import layers, needs
from tests.support.compare import assert_same
from tests.support.devices import device_outputs, loader_for
from tests.support.extremes import filters, layer, samples
from tests.support.ladders.between import softmaxes
from tests.support.ladders.catalog import LADDERS
from tests.support.ladders.requantising import few_outputs, large_factors, signed_sums
from tests.support.operator_cases.stateful import lstm
from tests.support.oracle import oracle_outputs

_SLOW = "cortex-m3", "rpi4", "rpi5"


@cache
def _rungs(ladder):
    """Each layer, with its samples and the oracle's outputs for them."""
    graphs = ladder()
    inputs = list(map(samples, graphs))
    # TFLite Micro crashes where more than 512 classes are likely.
    outputs = map(reference_outputs if ladder is softmaxes else oracle_outputs, graphs, inputs)
    return list(zip(graphs, inputs, outputs, strict=True))


def _call(node, target, name, **knobs):
    """With the family of that name, or else with the most specialised one that is left."""
    families = {family.name: family for tier in schedules_for(node, target) for family in tier}
    family = families.get(name) or next(iter(families.values()), None)
    kernel = family and family.build({**next(iter(family.space())), **knobs})
    return Call.of(node, kernel), name in families


@pytest.mark.parametrize(
    "board",
    [pytest.param(board, marks=[pytest.mark.slow] * (board in _SLOW)) for board in LADDERS],
)
def test_kernels_are_exact_on_both_sides_of_their_bounds(board):
    needs.tool("qemu-aarch64") if "rpi" in board else needs.emulator_for(board)
    with loader_for(board) as loader:
        target, calls, inputs, expected = loader.board.target, [], {}, {}
        for family, ladders in LADDERS[board].items():
            for ladder in ladders:
                for number, (graph, given, outputs) in enumerate(_rungs(ladder)):
                    (node,), label = graph.nodes, f"{family}: {ladder.__name__}[{number}]"
                    node = node.substitute({node.output: replace(node.output)})
                    call, is_taken = _call(node, target, family)
                    assert is_taken or number > 0, f"{label} should be inside the bound"
                    calls.append(call)
                    inputs |= zip(graph.inputs, zip(*given, strict=True), strict=True)
                    expected[label] = np.ravel(outputs)
        nodes = tuple(call.node for call in calls)
        graph = Graph(tuple(inputs), tuple(node.output for node in nodes), nodes)
        library = Library("bounds", graph, target, calls)
        actual = device_outputs(loader, library, zip(*inputs.values(), strict=True))
    results = zip(expected.items(), zip(*actual, strict=True), strict=True)
    assert [label for (label, wanted), got in results if any(np.ravel(got) != wanted)] == []


def test_two_rounds_are_counted_above_a_full_field():
    """The long product's first round takes each sum to the end of its 21 bits."""
    graph = layer(np.pad(filters(2**13 - 1, 66), ((0, 0), (0, 66))))
    with loader_for("cortex-m4f") as loader:
        target, inputs = loader.board.target, samples(graph)
        call, _ = _call(*graph.nodes, target, "dsp_long_matrix", unroll=66)
        actual = device_outputs(loader, Library("rounds", graph, target, [call]), inputs)
    assert_same(actual, oracle_outputs(graph, inputs))


@pytest.mark.parametrize("ladder", [signed_sums, large_factors, few_outputs])
def test_the_intervals_by_which_channels_are_dropped_hold_every_output(ladder):
    for graph, _, outputs in _rungs(ladder):
        lowest, highest = Intervals(graph)[graph.outputs[0]]
        assert np.all((lowest <= np.array(outputs)) & (np.array(outputs) <= highest))


def _full_cell(exponent):
    """An LSTM whose gates stay open, and whose cell starts at each end of its range."""
    (node,) = lstm(np.random.default_rng(0), "int8", 1, 1, 1, 4).nodes
    cell, biases, ends = (
        node.inputs[-1],
        node.inputs[9:13],
        np.array([[32767, -32768] * 2], "int16"),
    )
    changes = {bias: replace(bias, data=np.full(4, 2**20, "int32")) for bias in biases}
    changes[biases[2]] = replace(biases[2], data=np.array([1, -1, -1, 1], "int32") << 20)
    changes[cell] = replace(cell, data=ends, quantization=layers.quantization(2.0**exponent))
    node = node.substitute(changes)
    return layers.single(node.kind, node.operands, node.output, **node.options | {"cell_clip": 0.0})


def test_a_full_lstm_cell_is_exact_at_each_end_of_its_scales():
    """Against plain loops, since TFLite Micro's cells start empty."""
    graph = load_model(layers.side_by_side(map(_full_cell, (-15, -4))))
    assert [tensor.data.max() for tensor in graph.state if tensor.dtype == "int16"] == [32767] * 2
    with loader_for("cortex-m4f") as loader:
        target, inputs = loader.board.target, samples(graph)
        calls, taken = zip(
            *(_call(n, target, "integer_lstm_cell") for n in graph.nodes), strict=True
        )
        assert sum(taken) == 2
        actual = device_outputs(loader, Library("cells", graph, target, calls), inputs)
    assert_same(actual, reference_outputs(graph, inputs))
