"""IF and WHILE, gates in time, packed constants and hybrid layers, held to the TFLite runtimes."""

from dataclasses import replace

import numpy as np
import pytest

import microtune
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Graph, Node, Tensor
from microtune.model.limits import MAX_TURNS
from microtune.planning.planner import prepare
from microtune.quantizer.loops import rolled_up
from microtune.quantizer.portable.restating import portable
from microtune.verify.cases import References
from microtune.verify.reference import reference_outputs, run_natively
from tests.support.compare import assert_same
from tests.support.layers import activations, constant, conv, dense, reshaped, single
from tests.support.oracle import oracle_outputs, random_samples


def _copies(tensors):
    return tuple(reshaped(tensor, tensor.shape) for tensor in tensors)


def _layer(rng, data):
    """A dense layer that keeps the shape and the scale."""
    (node,) = dense(rng, data.shape, data.shape[1], dtype=data.dtype, bias=False).nodes
    return replace(node, operands=(data, node.inputs[1]), outputs=_copies([data]))


def _loop(turns=None, dtype="int8"):
    """(a, b) become (layer(a) + b, a), so that neither can simply be overwritten."""
    rng = np.random.default_rng(0)
    data = activations(rng, (1, 16), dtype)
    limit = Tensor("limit", (), "int32") if turns is None else constant(turns)
    given = constant(0), limit, *_copies([data, data])
    count, bound, first, second = inputs = _copies(given)
    layer, (counted, total) = _layer(rng, first), _copies([count, first])
    nodes = (
        Node("ADD", (count, constant(1)), (counted,)),
        layer,
        Node("ADD", (layer.output, second), (total,)),
    )
    body = Graph(inputs, (counted, bound, total, first), nodes)
    tested = _copies(given)
    test = replace(single("LESS", tested[:2], Tensor("more", (), "bool")), inputs=tested)
    main = single("WHILE", given, _copies(given), cond_subgraph_index=1, body_subgraph_index=2)
    return to_tflite(replace(main, outputs=main.outputs[2:]), subgraphs=[test, body])


def _first_guess(graph, board="host"):
    return prepare(graph, microtune.load_board(board)).first_guess


def _assert_right(graph, samples):
    expected = oracle_outputs(graph, samples)
    assert_same(reference_outputs(graph, samples), expected)
    assert_same(run_natively(_first_guess(graph).library, samples), expected)


@pytest.mark.parametrize(
    ("turns", "dtype", "loops"),
    [(0, "int8", 0), (3, "float32", 0), (3, "int8", 1), (300, "int8", 1)],
)
def test_a_counted_loop_is_unrolled_only_if_it_is_short_and_float(turns, dtype, loops):
    graph = microtune.load_model(_loop(turns, dtype))
    assert sum(node.kind == "WHILE" for node in graph.nodes) == loops and not graph.notes
    _assert_right(graph, random_samples(graph))


@pytest.mark.parametrize("turns", [20, 300])
def test_a_counted_loop_has_fast_kernels_and_one_copy_of_its_weights(turns):
    once, often = (
        _first_guess(microtune.load_model(_loop(count)), "nucleo_l4r5zi") for count in (1, turns)
    )
    assert often.library.constant_bytes <= once.library.constant_bytes + 64
    layers = [c for node, c in often.configs.items() if node.kind == "FULLY_CONNECTED"]
    assert layers and all(config.schedule != "plain_loops" for config in layers)


@pytest.mark.parametrize("can_stay", [True, False])
def test_a_loop_is_rolled_up_again_after_quantising_or_else_unrolled(can_stay, monkeypatch):
    if not can_stay:
        monkeypatch.setattr("microtune.quantizer.portable.loops._COUNTING", ())
    graph = microtune.load_model(_loop(200, "float32"))
    written, samples = rolled_up(portable(graph, graph, "int8")), random_samples(graph)
    assert any(node.kind == "WHILE" for node in written.nodes) == can_stay
    assert_same(oracle_outputs(to_tflite(written), samples), oracle_outputs(graph, samples))


def test_a_loop_without_a_count_turns_as_its_input_says():
    graph = microtune.load_model(_loop())
    samples = [[np.int32(n), *rest] for n, (_, *rest) in enumerate(random_samples(graph), -1)]
    _assert_right(graph, [*samples, [np.int32(50), *samples[0][1:]]])


def test_a_loop_that_does_not_end_is_stopped_at_its_bound():
    graph = microtune.load_model(_loop())
    assert f"{MAX_TURNS:,} turns" in graph.notes[0]
    (_, *rest), *_ = random_samples(graph)
    bounded, endless = ([[np.int32(turns), *rest]] for turns in (MAX_TURNS, 2**31 - 1))
    assert_same(reference_outputs(graph, endless), reference_outputs(graph, bounded))
    assert "return model_state0[0];" in _first_guess(graph).library.files()["model.c"]


@pytest.mark.slow
@pytest.mark.parametrize("turns", [300, None])
def test_the_layers_in_a_loop_are_tuned(turns, tmp_path):
    device, search = microtune.Device("nucleo_l4r5zi"), microtune.Search(trials=4)
    report = microtune.run(_loop(turns), device, out=tmp_path, search=search)
    assert report.trials.measured and report.tuned.cycles < report.untuned.cycles


@pytest.mark.parametrize("flag", [Tensor("flag", (), "bool"), constant(False, "bool")])
def test_a_branch(flag):
    rng = np.random.default_rng(0)
    data = activations(rng, (1, 16))
    layer, (same,) = _layer(rng, data), _copies([data])
    sides = [
        Graph((data,), layer.outputs, (layer,)),
        single("MAXIMUM", (same, replace(same, data=np.zeros((1, 16), "int8"))), _copies([data])),
    ]
    given, result = _copies([data, data])
    main = single("IF", (flag, given), result, then_subgraph_index=1, else_subgraph_index=2)
    graph = microtune.load_model(to_tflite(main, subgraphs=sides))
    assert any(node.bodies for node in graph.nodes) != flag.is_constant
    _assert_right(graph, random_samples(graph, 6))


def test_what_follows_a_circular_buffer_runs_once_in_each_stride():
    (layer,) = conv(np.random.default_rng(0), (1, 3, 1, 4), 4, (3, 1), padding="VALID").nodes
    row, rows = reshaped(layer.inputs[0], (1, 1, 1, 4)), reshaped(layer.output, (1, 2, 1, 4))
    nodes = (
        Node("CIRCULAR_BUFFER", (row,), layer.inputs[:1], {"cycles_max": 2}),
        layer,
        Node("CIRCULAR_BUFFER", layer.outputs, (rows,), {"cycles_max": 2}),
        Node("RELU", (rows,), _copies([rows])),
    )
    graph = microtune.load_model(to_tflite(Graph((row,), nodes[-1].outputs, nodes)))
    _assert_right(graph, random_samples(graph, 13))


_HEADERS = {
    "table": ([0, 1, 0, 0, 1, 2, 4], [-100, 3, 50, 127]),
    "huffman": (
        [1, 1, 0, 0, 1, 0x10],
        np.array([0x8807, 0x8807, 0x90F0, 0x9021], "<u2").view("i1"),
    ),
    "pruned": ([2, 1, 0, 0, 1], np.arange(1, 33)),
}


@pytest.mark.parametrize("method", _HEADERS)
def test_packed_weights_are_decoded(method):
    rng, (header, table) = np.random.default_rng(0), _HEADERS[method]
    graph = dense(rng, (1, 8), 4)
    (layer,) = graph.nodes
    weights = replace(layer.inputs[1], data=None)
    tables = np.array([*header, *[0] * (16 - len(header)), *table]).astype("uint8")
    packed = constant(rng.integers(0, 256, 16), "uint8"), constant(tables, "uint8")
    nodes = Node("DECODE", packed, (weights,)), layer.substitute({layer.inputs[1]: weights})
    graph = microtune.load_model(to_tflite(replace(graph, nodes=nodes)))
    samples = random_samples(graph)
    assert_same(reference_outputs(graph, samples), oracle_outputs(graph, samples))


def test_int8_weights_under_float_activations_run_in_float():
    rng = np.random.default_rng(0)
    weights = dense(rng, (1, 8), 4, per_channel=True).nodes[0].inputs[1]
    data, output = (activations(rng, (1, size), "float32") for size in (8, 4))
    graph = microtune.load_model(to_tflite(single("FULLY_CONNECTED", (data, weights), output)))
    assert "quantize" in graph.notes[0]
    real = weights.data * np.array(weights.quantization.scales)[:, None]
    for case in References(graph).cases:
        np.testing.assert_allclose(case.expected[graph.outputs[0]], case.inputs[0] @ real.T, 1e-3)
