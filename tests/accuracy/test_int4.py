"""`quantize --weights int4`. Results are measured in TFLite Micro, on new samples."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tflite

import microtune as api
from microtune.errors import DoesNotFitError, VerificationError
from microtune.frontend.load import load_model
from microtune.jobs.flash_budget import FlashBudget
from microtune.planning.limits import Limits
from microtune.planning.planner import prepare
from microtune.samples.values import dequantized, quantized
from microtune.verify.reference import reference_outputs
from tests.support import needs
from tests.support.cli import refusal
from tests.support.onnx_models import onnx_model
from tests.support.oracle import oracle_outputs

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    needs.package("tflite_micro")
    monkeypatch.chdir(tmp_path)


def _normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f")


def _quantize(text, samples, weights_of, **options):
    Path("net.onnx").write_bytes(onnx_model(text, **weights_of).SerializeToString())
    np.save("x.npy", samples)
    return api.quantize("net.onnx", "x.npy", "q.tflite", **options)


def _packed_sizes():
    graph = tflite.Model.GetRootAs(Path("q.tflite").read_bytes()).Subgraphs(0)
    tensors = map(graph.Tensors, range(graph.TensorsLength()))
    return sorted(t.ShapeAsNumpy().prod() for t in tensors if t.Type() == tflite.TensorType.INT4)


def _in_tflite_micro(samples):
    result = load_model("q.tflite")
    stored = [[quantized(x.reshape(result.inputs[0].shape), result.inputs[0])[0]] for x in samples]
    return np.array([dequantized(y, result.outputs[0]) for (y,) in oracle_outputs(result, stored)])


def _decibels(found, expected):
    return 10 * np.log10(expected.var(0).mean() / ((found - expected) ** 2).mean())


def test_errors_cancel_far_better_than_with_the_nearest_steps():
    weights = _normal(63, 5, seed=1)
    samples = _normal(400, 6) @ _normal(6, 63, seed=2) + 2 + _normal(400, 63, seed=3) / 20
    text = "(float[1,63] x) => (float[1,5] y) { y = MatMul(x, w) }"
    report = _quantize(text, samples[:300], {"w": weights}, weights="int4")
    assert report.int4_layers == ["0 MatMul"] and _packed_sizes() == [63 * 5]
    new, step = samples[300:], np.abs(weights).max() / 7
    nearest = _decibels(new @ (np.rint(weights / step) * step), new @ weights)
    assert _decibels(_in_tflite_micro(new)[:, 0], new @ weights) > nearest + 10


@slow
def test_each_kind_of_convolution_has_four_bits_unless_it_is_kept():
    text = """(float[1,4,8,8] x) => (float[1,6,2,2] y) {
        a = Conv(x, w)  r = Relu(a)  b = Conv<group=8>(r, d)
        c = Conv<group=2>(b, g)  y = Conv(c, p)
    }"""
    shapes = {"w": (8, 4, 3, 3), "d": (8, 1, 3, 3), "g": (6, 4, 3, 3), "p": (6, 6, 1, 1)}
    samples = _normal(80, 4, 8, 8)
    _quantize(text, samples[:60], shapes, weights="int4", keep={"4": "int8"})
    assert _packed_sizes() == [72, 216, 288]
    expected = reference_outputs(load_model("net.onnx"), [[x[None]] for x in samples[60:]])
    assert _decibels(_in_tflite_micro(samples[60:]), np.array(expected)[:, 0]) > 13


@slow
def test_a_layer_that_four_bits_ruin_is_named_and_not_widened():
    """One scale serves all its channels, and the last has tiny weights that meet large inputs."""
    weights = np.block([[_normal(8, 3), np.zeros((8, 1))], [np.zeros((8, 3)), _normal(8, 1) / 50]])
    samples = _normal(100, 16) * np.repeat([0.1, 5], 8).astype("f")
    text = "(float[1,16] x) => (float[1,4] y) { y = MatMul(x, w) }"
    with pytest.raises(VerificationError, match=r"(?s)layer 0 MatMul.*--keep 0=int8"):
        _quantize(text, samples, {"w": weights.astype("f")}, weights="int4")
    assert not Path("q.tflite").exists()


@slow
def test_a_limit_takes_four_bits_only_where_they_lose_least():
    text = """(float[1,128] x) => (float[1,128] y) {
        a = MatMul(x, w)  r = Relu(a)  b = MatMul(x, faint)  s = Relu(b)  y = Add(r, s)
    }"""
    weights = {"w": _normal(128, 128, seed=1), "faint": _normal(128, 128, seed=2) / 30}
    samples, board = _normal(100, 128), api.load_board("cortex-m4")
    assert not _quantize(text, samples, weights, max_flash=2**20).int4_layers
    limit = prepare(load_model("q.tflite"), board).first_guess.library.flash_bytes - 5000
    assert _quantize(text, samples, weights, max_flash=limit).int4_layers == ["2 MatMul + 3 Relu"]
    prepare(load_model("q.tflite"), board, Limits(max_flash=limit))
    with pytest.raises(DoesNotFitError, match=r"needs [\d,]+ bytes.*Nothing was written"):
        _quantize(text, samples, weights, max_flash=10_000)


@slow
def test_a_limit_leaves_eight_bits_where_four_would_save_nothing():
    text = """(float[1,4,5,5] x) => (float[1,64,1,1] y) {
        a = Conv(x, small)  b = Conv<group=128>(a, depthwise)  y = Conv(b, large)
    }"""
    shapes = {"small": (128, 4, 1, 1), "depthwise": (128, 1, 5, 5), "large": (64, 128, 1, 1)}
    with mock.patch.object(FlashBudget, "holds_fast_kernels", return_value=False):
        _quantize(text, _normal(60, 4, 5, 5), shapes, max_flash=2**20)
    assert _packed_sizes() == [64 * 128]


def test_four_bits_with_int16_are_refused():
    arguments = "quantize net.onnx --inputs x.npy --out q.tflite --weights int4 --activations int16"
    assert "no kernels for int4 weights with int16" in refusal(*arguments.split())
