"""What `quantize` makes of a float graph before it rounds anything is exact in TFLite Micro."""

import numpy as np
import pytest

from microtune.errors import ModelError
from microtune.frontend.checking import checked
from microtune.frontend.load import read_model
from microtune.frontend.tflite.writer import to_tflite
from microtune.quantizer.portable.restating import portable
from microtune.verify.interpreter import LITERT, MICRO
from microtune.verify.reference import reference_outputs
from tests.support.compare import assert_same
from tests.support.layers import side_by_side
from tests.support.onnx_models import onnx_model
from tests.support.operator_cases import CASES
from tests.support.oracle import oracle_outputs, random_samples


def _assert_is_kept(model):
    imported = read_model(model)
    graph = checked(imported)
    restated, samples = portable(graph, imported, "int8"), random_samples(graph, 2)
    expected = [
        [values.astype(tensor.dtype) for values, tensor in zip(run, restated.outputs, strict=True)]
        for run in reference_outputs(graph, samples)
    ]
    for runtime in (MICRO, LITERT):
        assert_same(oracle_outputs(to_tflite(restated), samples, runtime), expected)


def _cases(kind, dtype="float32"):
    rng = np.random.default_rng(0)
    return to_tflite(side_by_side(CASES[kind](rng, kind, dtype) for _ in range(5)))


@pytest.mark.parametrize(
    "kind", "CONV_3D ONE_HOT REDUCE_PROD RELU_0_TO_1 RELU_N1_TO_1 SIGN TILE TRANSPOSE_CONV".split()
)
def test_operators_that_tflite_micro_lacks(kind):
    _assert_is_kept(_cases(kind))


@pytest.mark.parametrize("kind", ["GATHER", "PADV2", "REDUCE_ANY", "SELECT_V2", "TRANSPOSE"])
def test_truth_values(kind):
    _assert_is_kept(_cases(kind, "bool"))


def test_more_axes_than_its_kernels_take():
    text = """(float[2,3,2,3,2,3] x, float[2,1,1,3,2,1] z) => (float[] merged, float[] shuffled,
        float[] part, float[] padded, float[] joined, float[] most, float[] mean, float[] wide) {
        merged = Transpose<perm=[2,3,0,1,4,5]>(x)
        shuffled = Transpose<perm=[1,4,3,0,5,2]>(x)
        part = Slice(x, starts, ends, axes, steps)
        padded = Pad(x, pads, filler)
        larger = Max(x, z)
        joined = Concat<axis=3>(x, larger)
        most = ReduceMax(x, axes)
        mean = ReduceMean<keepdims=0>(x, axes)
        wide = Expand(z, shape)
    }"""
    settings = {
        **{"starts": [2, 0, 1], "ends": [-9, 1, 2], "axes": [1, 2, 5], "steps": [-1, 1, 1]},
        **{"pads": [1, 0, 0, 0, 2, 0, 0, 1, 0, 0, 0, 1], "shape": [2, 3, 2, 3, 2, 3]},
    }
    _assert_is_kept(onnx_model(text, filler=np.float32(0.5), **settings).SerializeToString())


def test_transposed_convolutions_have_sizes_that_litert_accepts():
    text = """(float[1,2,5,5] x) => (float[] cropped, float[] mixed) {
        cropped = ConvTranspose<strides=[2,2], pads=[0,0,1,1]>(x, w)
        mixed = ConvTranspose<strides=[2,2], pads=[1,0,2,2]>(x, w)
    }"""
    _assert_is_kept(onnx_model(text, w=(2, 3, 3, 3)).SerializeToString())


def test_indices_in_int64():
    text = """(float[3,6] x) => (int64[] top, float[] found) {
        top = ArgMax<axis=1, keepdims=0>(x)
        before = Sub(top, one)
        found = Gather(table, before)
    }"""
    _assert_is_kept(onnx_model(text, one=1, table=(6, 4)).SerializeToString())


@pytest.mark.parametrize("kind", ["TOPK_V2", "SIGNAL_OVERLAP_ADD"])
def test_an_operator_with_no_substitute_is_named(kind):
    with pytest.raises(ModelError, match=f"cannot be quantised for TFLite Micro: 0 {kind}"):
        _assert_is_kept(_cases(kind))
