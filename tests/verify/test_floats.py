"""The float tolerance: right models pass however small their outputs, and wrong ones fail."""

from dataclasses import replace

import numpy as np
import pytest

from microtune import Device, profile
from microtune.errors import VerificationError
from microtune.frontend.load import load_model
from microtune.frontend.onnx.operators import BY_DEFINITION, CONVERTERS
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Graph, Node, Tensor, constant
from microtune.verify.cases import References
from microtune.verify.comparison import agree
from tests.support import needs
from tests.support.onnx_models import onnx_model


@pytest.fixture(autouse=True)
def _runtime():
    needs.package("onnxruntime")


def scalar_of(nodes, size=128, **weights):
    model = onnx_model(f"(float[1,{size}] x) => (float[1,1] y) {{ {nodes} }}", **weights)
    return model.SerializeToString()


def rare_event(bias=-14.0, after="Identity"):
    nodes = f"s = MatMul(x, w) u = Add(s, bias) p = Sigmoid(u) y = {after}(p)"
    weights = np.random.default_rng(0).normal(0, 0.2, (128, 1)).astype("float32")
    return scalar_of(nodes, w=weights, bias=np.float32(bias))


def cancelling_sum(bias=0.0):
    """The second half of the terms takes the first half away again."""
    half = np.random.default_rng(0).normal(size=(1024, 1)).astype("float32")
    nodes = "twice = Concat<axis=1>(x, x) s = MatMul(twice, w) y = Add(s, bias)"
    return scalar_of(nodes, 1024, w=np.concatenate([half, -half]), bias=np.float32(bias))


def tiny(factor=1e-9):
    return scalar_of("s = MatMul(x, w) y = Mul(s, k)", w=(128, 1), k=np.float32(factor))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [rare_event, lambda: rare_event(-20.0, "Log"), cancelling_sum, tiny]
)
def test_a_right_small_output_passes_on_a_device(make):
    assert profile(make(), Device("host")).verification.held_to == "ONNX Runtime"


@pytest.mark.parametrize(
    ("make", "value"), [(rare_event, -14.02), (cancelling_sum, 0.01), (tiny, 1.002e-9)]
)
def test_a_wrong_small_output_fails(make, value, monkeypatch):
    """Every reading of the file gets one constant slightly wrong."""
    right, wrong = References(load_model(make())), References(load_model(make(value)))
    (ours,), (theirs,) = right.graph.outputs, wrong.graph.outputs
    assert not right.accepts(0, ours, wrong.cases[0].expected[theirs])

    def misread(name, data):
        return constant(name, np.float32(value) if data.shape == () else data)

    monkeypatch.setattr("microtune.frontend.onnx.reader.constant", misread)
    with pytest.raises(VerificationError, match="disagree"):
        References(load_model(make()))


def test_a_jump_is_not_taken_for_rounding():
    text = "(float[1,4096] x) => (float[1,4096] y) { s = Mul(x, k) y = Floor(s) }"
    references = References(load_model(onnx_model(text, k=np.float32(50)).SerializeToString()))
    (output,) = references.graph.outputs
    assert not references.accepts(0, output, references.cases[0].expected[output] + 1)


def test_a_mask_does_not_widen_the_tolerance():
    lowest = np.finfo("float32").min
    assert agree(np.float32([-np.inf, 1]), np.float32([lowest, 1]))
    assert not agree(np.float32([lowest, 2]), np.float32([lowest, 1]))
    assert not agree(np.float32([np.nan, 1]), np.float32([1, 1]))


def test_made_up_inputs_find_a_variance_that_cancels(monkeypatch):
    name = "MeanVarianceNormalization"
    monkeypatch.delitem(CONVERTERS, name)
    monkeypatch.setattr("microtune.frontend.onnx.reader.BY_DEFINITION", BY_DEFINITION | {name})
    model = onnx_model(f"(float[1,1,4,8] x) => (float[1,1,4,8] y) {{ y = {name}(x) }}")
    with pytest.raises(VerificationError, match=name):
        References(load_model(model.SerializeToString()))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_sums_are_verified_where_onnx_runtime_is_exact(dtype):
    model = onnx_model(f"({dtype}[6] x) => ({dtype}[1] y) {{ y = ReduceSum(x) }}")
    graph = load_model(model.SerializeToString())
    assert (References(graph).held_to, References(graph).notes) == ("ONNX Runtime", [])
    large = np.array([np.iinfo(dtype).max - 1, 1, 0, 0, 0, 0], dtype)
    assert References(graph, [[large]]).cases[0].expected[graph.outputs[0]] == np.iinfo(dtype).max


def test_tflite_micros_shortcut_for_a_small_logistic_is_allowed():
    """Below -9 it gives exp(x), which is off by 1.2e-4 of itself."""
    needs.package("tflite_micro")
    x = Tensor("x", (1, 1), "float32")
    y = replace(x, name="y")
    graph = load_model(to_tflite(Graph((x,), (y,), (Node("LOGISTIC", (x,), (y,)),))))
    assert References(graph, [[np.float32([[-9.01]])]]).names[1:] == ["TFLite Micro"]
