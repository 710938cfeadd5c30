"""Normalisations keep their accuracy on data with an offset: here, air pressure in pascals."""

import numpy as np
import pytest
from tvm import relax

from microtune import Device, profile
from microtune.frontend.load import load_model
from microtune.frontend.pivots import without_pivots
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Graph, Node, Tensor, constant
from microtune.verify.cases import References
from microtune.verify.reference import reference_outputs
from tests.support import needs
from tests.support.onnx_models import onnx_model

SHAPE = (1, 4, 2, 1024)
PRESSURE = np.random.default_rng(0).normal(101325, 1, SHAPE).astype("float32")


def standardized(axes, shape=SHAPE):
    data = PRESSURE.astype("float64").reshape(shape)
    centred = data - data.mean(axes, keepdims=True)
    return (centred / data.std(axes, keepdims=True)).reshape(SHAPE)


def normalising(nodes):
    text = f"(float[1,4,2,1024] x) => (float[1,4,2,1024] y) {{ {nodes} }}"
    sizes = {"channel": 4, "row": 1024}
    weights = {f"{k}_ones": np.ones(n, "float32") for k, n in sizes.items()}
    weights |= {f"{k}_zeros": np.zeros(n, "float32") for k, n in sizes.items()}
    weights |= {"mean": np.full(4, 101325, "float32"), "variance": np.full(4, 0.49, "float32")}
    weights |= {"last": np.array([-1]), "image": np.array([2, 3])}
    return load_model(onnx_model(text, 21, **weights).SerializeToString())


def spelled_out(data, axes):
    return (
        f"m = ReduceMean({data}, {axes}) d = Sub({data}, m) s = Mul(d, d)"
        f" v = ReduceMean(s, {axes}) r = Sqrt(v) y = Div(d, r)"
    )


CASES = {
    "y = MeanVarianceNormalization(x)": standardized((0, 2, 3)),
    "y = LayerNormalization(x, row_ones)": standardized(-1),
    "y = InstanceNormalization(x, channel_ones, channel_zeros)": standardized((2, 3)),
    "y = GroupNormalization<num_groups=2>(x, channel_ones, channel_zeros)": standardized(
        -1, (2, -1)
    ),
    "y = BatchNormalization(x, channel_ones, channel_zeros, mean, variance)": (PRESSURE - 101325)
    / 0.7,
    spelled_out("x", "last"): standardized(-1),
    "p = MaxPool<kernel_shape=[1,1]>(x) " + spelled_out("p", "image"): standardized((2, 3)),
}


@pytest.mark.parametrize("nodes", CASES)
def test_onnx_normalisations_are_accurate(nodes):
    ((result,),) = reference_outputs(normalising(nodes), [[PRESSURE]])
    np.testing.assert_allclose(result, CASES[nodes], atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("nodes", CASES)
def test_onnx_runtime_is_less_accurate_but_refuses_none(nodes):
    needs.package("onnxruntime")
    graph = normalising(nodes)
    assert References(graph, [[PRESSURE]]).held_to == References(graph).held_to == "ONNX Runtime"


def test_so_is_a_relax_one():
    x, ones = relax.Var("x", relax.TensorType(SHAPE, "float32")), relax.const(np.ones(1024, "f4"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.op.nn.layer_norm(x, ones, ones, -1)))
    ((result,),) = reference_outputs(load_model(builder.get()), [[PRESSURE]])
    np.testing.assert_allclose(result, standardized(-1) + 1, atol=2e-4)


@pytest.mark.slow
def test_so_is_one_that_keras_spells_out(tmp_path):
    """The mean is one of the file's tensors, so it is rounded to the data's step of 0.008."""
    data = np.tile(PRESSURE.reshape(1, -1), 4)  # So long that TFLite Micro's mean is far off.
    x, centred, squares, y = (Tensor(name, data.shape, "float32") for name in "xcsy")
    mean, variance, factor = (Tensor(name, (1, 1), "float32") for name in "mvf")
    axes, kept = constant("axes", np.int32([-1])), {"keep_dims": True}
    nodes = (
        Node("MEAN", (x, axes), (mean,), kept),
        Node("SQUARED_DIFFERENCE", (x, mean), (squares,)),
        Node("MEAN", (squares, axes), (variance,), kept),
        Node("RSQRT", (variance,), (factor,)),
        Node("SUB", (x, mean), (centred,)),
        Node("MUL", (centred, factor), (y,)),
    )
    model = to_tflite(Graph((x,), (y,), nodes))
    np.save(tmp_path / "in.npy", data)
    profile(model, Device("host"), inputs=tmp_path / "in.npy", outputs=tmp_path / "out.npy")
    expected = np.tile(standardized(None).ravel(), 4)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy").ravel(), expected, atol=0.005)


def test_pivots_change_only_the_rounding():
    graph = without_pivots(normalising("y = LayerNormalization(x, row_ones)"))
    assert [node.kind for node in graph.nodes].count("SUB") == 1
    (near,), (far,) = reference_outputs(graph, [[PRESSURE - 101325], [PRESSURE]])
    np.testing.assert_allclose(near, standardized(-1), atol=2e-4)
    assert np.abs(far - standardized(-1)).max() > 0.1
