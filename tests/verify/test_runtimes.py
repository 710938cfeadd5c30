"""Which outside runtime a model is held to, and what the user is told about it."""

from dataclasses import replace

import numpy as np
import pytest

from microtune import export
from microtune.errors import ModelError, VerificationError
from microtune.frontend.load import load_model
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.registry import OPERATORS
from microtune.verify import interpreter
from microtune.verify.cases import References
from microtune.verify.interpreter import MICRO, Interpreter
from tests.support import layers, needs
from tests.support.cli import microtune, refusal
from tests.support.extremes import tensor
from tests.support.layers import constant, quantization, single
from tests.support.models import Chain
from tests.support.mutations import mutated
from tests.support.operator_cases import CASES, pick


@pytest.fixture(autouse=True)
def _runtimes():
    needs.package("tflite_micro")
    needs.package("ai_edge_litert")


def _references(graph, *samples):
    return References(load_model(to_tflite(graph)), samples or None)


def _binary(kind, dtype, result=None, scaling=None, **options):
    left, right = (Tensor("x", (64,), dtype, scaling) for _ in range(2))
    return single(kind, (left, right), Tensor("y", (64,), result or dtype), **options)


def _transposed_with_an_int32_bias():
    rng, options = np.random.default_rng(0), {"padding": "SAME", "stride_h": 1, "stride_w": 2}
    shapes = (1, 1, 8, 4), (3, 1, 3, 4), (1, 1, 16, 3)
    graph = layers.weighted(
        rng, "TRANSPOSE_CONV", *shapes, options, dtype="int16", bias_dtype="int32"
    )
    data, filters, bias = graph.nodes[0].inputs
    operands = constant(shapes[2]), filters, data, bias
    return single("TRANSPOSE_CONV", operands, graph.outputs, **options)


@pytest.mark.parametrize(
    ("graph", "flaw"),
    [
        (_binary("ADD", "int32", fused_activation_function="RELU6"), "leaves out the fused"),
        (_binary("GREATER", "int16", "bool", quantization(0.01)), "scales that it never set"),
        (_transposed_with_an_int32_bias(), "reads an int32 bias as int64"),
        (_binary("LESS", "int16", "bool", quantization(0.01)), "TFLite Micro cannot run the model"),
    ],
)
def test_litert_stands_in_where_tflite_micro_cannot(graph, flaw):
    references = _references(graph)
    assert references.held_to == "LiteRT's reference kernels" and flaw in references.notes[0]


def test_tflite_micro_runs_a_model_of_over_1024_tensors():
    chain = Chain((1, 4), "float32")
    for _ in range(1101):
        chain.unary("NEG")
    graph, x = load_model(chain.tflite()), np.arange(4, dtype="f")
    between = graph.provenance.tensor_indices[graph.nodes[1].output]
    with Interpreter(MICRO) as interpreter:
        ((last, second),) = interpreter.run(graph.flatbuffer, [[x]], [between])
    assert np.array_equal(last[0], -x) and np.array_equal(second[0], x)


def _misread():
    """As if the second operator had been read as another."""
    graph = load_model(Chain((1, 40)).unary("LEAKY_RELU", alpha=0.5).unary("RELU").tflite())
    return replace(graph, nodes=(graph.nodes[0], replace(graph.nodes[1], kind="ABS")))


def test_a_disagreement_names_the_operator_and_stops_an_export(tmp_path):

    with pytest.raises(VerificationError, match="TFLite Micro disagree on operator 1 RELU"):
        export(_misread(), "host", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_file_that_both_refuse_is_refused(tmp_path):
    (node,) = CASES["UNIDIRECTIONAL_SEQUENCE_LSTM"](
        np.random.default_rng(0), "UNIDIRECTIONAL_SEQUENCE_LSTM", "float32"
    ).nodes
    graph = single(node.kind, node.operands[:-1], node.outputs, **node.options)
    (tmp_path / "odd.tflite").write_bytes(to_tflite(graph))
    message = refusal("export", tmp_path / "odd.tflite", "--board", "host", "--out", tmp_path / "o")
    assert "Both TFLite runtimes refuse" in message and "LiteRT cannot run" in message


def test_the_summary_says_what_was_checked_and_what_was_not(model_file, monkeypatch):
    def summary():
        return " ".join(microtune("profile", model_file, "--board", "host").stdout.split())

    assert "against TFLite Micro's reference kernels" in summary()
    monkeypatch.setattr(interpreter.Runtime, "is_installed", lambda runtime: False)
    alone = summary()
    assert "not that the model is accurate" in alone
    assert alone.endswith("The Python package tflite_micro or ai_edge_litert would.")


def _inputs(references):
    return np.concatenate([case.inputs[0].ravel() for case in references.cases])


def test_made_up_inputs_span_their_types():
    wide = _inputs(_references(_binary("MUL", "int32")))
    assert wide.min() < -(2**30) and wide.max() > 2**30 and np.any(np.abs(wide) < 3)
    assert _inputs(_references(Chain((1, 64), "float32").unary("RELU6").graph())).max() > 6
    quantized = Tensor("y", (64,), "int8", quantization(10))
    real = _inputs(_references(single("QUANTIZE", [Tensor("x", (64,), "float32")], quantized)))
    assert np.abs(real).max() > 1270


def _lookup():
    table, indices = constant(np.arange(200), "float32"), Tensor("indices", (64,), "int32")
    output = Tensor("y", (64,), "float32")
    return Graph((indices,), (output,), (Node("GATHER", (table, indices), (output,)),))


def test_indices_are_made_up_within_their_table():
    references = _references(_lookup())
    assert 100 < _inputs(references).max() < 200
    assert references.held_to.startswith("TFLite Micro") and not references.notes


def test_no_runtime_is_asked_about_an_index_that_is_out_of_range():
    references = _references(_lookup(), [np.zeros(64, "int32")], [np.full(64, 200, "int32")])
    assert "On input 1, operator 0 GATHER" in references.notes[0]
    assert references.cases[1].expected[references.graph.outputs[0]][0] == 199


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_changed_operators_are_refused_or_agree_with_a_runtime():
    rng, held = np.random.default_rng(0), 0
    for kind in (kind for kind in CASES if "VARIABLE" not in kind and "SIGNAL" not in kind):
        dtypes = [d for d in ("int8", "float32", "bool") if d in OPERATORS[kind].dtypes][:2]
        graph, change = mutated(rng, CASES[kind](rng, kind, pick(rng, *dtypes)))
        try:
            held += len(_references(graph).names) > 1
        except ModelError:
            pass
        except VerificationError as error:
            pytest.fail(f"{kind}, with its {change} changed: {error}")
    assert held > len(CASES) / 3


@pytest.mark.parametrize(
    ("kind", "output", "classes"),
    [("SOFTMAX", (2**-8, -128), 512), ("LOG_SOFTMAX", (2**-4, 127), 4096)],
)
def test_more_likely_classes_than_the_runtimes_take_are_no_refusal(kind, output, classes):
    shape, options = (1, classes), {"beta": 1.0} if kind == "SOFTMAX" else {}
    graph = layers.single(kind, (tensor(shape, 0.1),), tensor(shape, *output), **options)
    flat = np.full(shape, 100, "int8")
    within = np.where(np.arange(classes) == 0, np.int8(-100), flat)
    references = References(load_model(to_tflite(graph)), [[within], [flat]])
    assert references.held_to.startswith("TFLite Micro")
    assert [note[:10] for note in references.notes] == ["On input 1"]
