"""--state moves a model's own state into the library."""

import numpy as np
import pytest

import microtune
from microtune.errors import InputError, VerificationError
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Graph, Node, Quantization, Tensor
from microtune.verify.cases import References
from microtune.verify.reference import reference_outputs
from tests.support.cli import microtune_json, refusal
from tests.support.onnx_models import onnx_model

# a and b swap, so each assignment must see the other's old value.
FIBONACCI = """(float[1,2] x, float[1,2] a, float[2] b)
    => (float[1,2] y, float[2] next_a, float[1,2] next_b) {
    next_a = Identity(b)
    sum = Add(a, b)
    next_b = Add(sum, x)
    y = Neg(next_b)
}"""
PAIRS = ("--state", "next_a=a", "--state", "next_b=b")


@pytest.fixture
def fibonacci(tmp_path):
    path = tmp_path / "fibonacci.onnx"
    path.write_bytes(onnx_model(FIBONACCI).SerializeToString())
    return path


def test_the_library_feeds_its_state_back(fibonacci, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([[1, 2], [0, 0], [0, 0], [0, 0], [0, 0]]))
    data = ("--inputs", tmp_path / "x.npy", "--outputs", tmp_path / "y.npy")
    result = microtune_json("profile", fibonacci, "--board", "nucleo_l4r5zi", *PAIRS, *data)
    assert np.load(tmp_path / "y.npy").reshape(5, 2)[:, 0].tolist() == [-1, -1, -2, -3, -5]
    assert result["verification"]["held_to"] == "ONNX Runtime"


def test_the_original_is_still_held_to_its_runtime(fibonacci):
    graph = microtune.load_model(fibonacci, state={"next_b": "b"})
    other = onnx_model(FIBONACCI.replace("Neg", "Identity")).SerializeToString()
    object.__setattr__(graph.provenance.original, "onnx", other)
    with pytest.raises(VerificationError, match="disagree"):
        References(graph)


def test_a_quantised_state_starts_at_real_zero_and_keeps_its_real_value():
    def scaled(name, scale, zero_point):
        return Tensor(name, (1, 4), "int8", Quantization((scale,), (zero_point,)))

    x, total, next_total = scaled("x", 1, 0), scaled("total", 1, -100), scaled("next", 0.5, 7)
    model = Graph((x, total), (next_total,), (Node("ADD", (x, total), (next_total,)),))
    graph = microtune.load_model(to_tflite(model), state={"output0": "total"})
    outputs = reference_outputs(graph, [[np.full((1, 4), 3, np.int8)]] * 3)
    assert [0.5 * (run[0][0, 0] - 7) for run in outputs] == [3, 6, 9]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (["next_a"], "takes OUTPUT=INPUT"),
        (["a=next_a"], "has no output 'a'. Its outputs are 'y', 'next_a', 'next_b'"),
        (["next_a=a", "next_b=a"], "two next values"),
        (["next_a=a", "next_a=b"], "twice"),
    ],
)
def test_a_bad_pair_is_named(fibonacci, pairs, message):
    options = [word for pair in pairs for word in ("--state", pair)]
    assert message in refusal("inspect", fibonacci, *options)


def test_a_pair_must_have_one_shape():
    model = onnx_model("(float[2,3] h) => (float[3,2] t) { t = Transpose(h) }")
    with pytest.raises(InputError, match=r"float32 \[3, 2\], so it cannot be the next value"):
        microtune.load_model(model.SerializeToString(), state={"t": "h"})
