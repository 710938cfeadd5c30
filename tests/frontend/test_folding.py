"""Constants are computed when a model is read, in memory that a small file cannot blow up."""

import tracemalloc

import numpy as np
import pytest

from microtune.errors import ModelError
from microtune.frontend.load import load_model
from microtune.model import limits
from tests.support.onnx_models import held_to_onnx_runtime, onnx_model


def on_a_large_constant(nodes, side=200, **weights):
    """The nodes make `c` from `a`, which is a square of ones."""
    text = (
        f"(float[1] x) => (float[1] y) {{ a = Expand(one, shape) {nodes}"
        " t = ReduceSum<keepdims=0>(c) y = Add(x, t) }"
    )
    shape = np.array([1, 1, side, side])
    return onnx_model(text, one=np.ones(1, "float32"), shape=shape, **weights).SerializeToString()


@pytest.mark.parametrize(
    ("node", "is_folded"),
    [
        ("Conv(a, w)", True),
        ("Conv<pads=[9000,9000,9000,9000], strides=[9000,9000]>(a, w)", True),
        ("ConvTranspose(a, w)", False),
        ("AveragePool<kernel_shape=[25,25]>(a)", False),
    ],
)
def test_windows_are_not_copied_out(node, is_folded):
    model = on_a_large_constant(f"c = {node}", w=(1, 1, 25, 25))
    load_model(on_a_large_constant("c = Neg(a)"))  # So that imports are not counted.
    tracemalloc.start()
    try:
        graph = load_model(model)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * 2**20
    assert ([node.kind for node in graph.nodes] == ["ADD"]) == is_folded


def test_a_folded_convolution_is_onnx_runtimes():
    forms = [
        "<group=2, strides=[2,3], dilations=[2,1], pads=[3,0,1,9]>(a, halves, b)",
        '<auto_pad="SAME_LOWER", strides=[2,1]>(a, w)',
        '<auto_pad="SAME_UPPER">(a, w, b)',
        "<pads=[1,0]>(line, taps)",
    ]
    nodes = " ".join(f"c{i} = Conv{form} y{i} = Add(x, c{i})" for i, form in enumerate(forms))
    outputs = ", ".join(f"float[] y{i}" for i in range(len(forms)))
    weights = {"a": (2, 4, 7, 8), "w": (6, 4, 2, 4), "halves": (6, 2, 3, 2), "b": (6,)}
    weights |= {"line": (1, 2, 9), "taps": (3, 2, 4)}
    graph = held_to_onnx_runtime(
        onnx_model(f"(float[1] x) => ({outputs}) {{ {nodes} }}", **weights)
    )
    assert {node.kind for node in graph.nodes} == {"ADD"}


@pytest.mark.parametrize(
    "copy", ["Neg(a)", "Gather<axis=2>(a, rows)", "Slice(a, last, first, across, last)"]
)
def test_every_copy_counts_towards_the_limit(copy, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FOLDED_BYTES", 2**20)
    bounds = {"last": [-1], "first": [-999], "across": [3], "rows": np.arange(200)[::-1]}

    def model(count):
        nodes = " ".join(f"c{i} = {copy}" for i in range(count))
        return on_a_large_constant(f"{nodes} c = Identity(c0)", **bounds)

    load_model(model(4))
    with pytest.raises(ModelError, match="computed constants"):
        load_model(model(7))
