"""Models that other tools have quantised run on the integer kernels, or a note says not."""

import numpy as np
import pytest

from microtune.frontend.load import load_model
from microtune.jobs.device import Device
from microtune.jobs.profile import profile
from microtune.rewrites.pipeline import rewrite
from microtune.verify.reference import reference_outputs
from tests.support import needs
from tests.support.compare import assert_same
from tests.support.devices import NUCLEO
from tests.support.onnx_models import held_to_onnx_runtime, onnx_model
from tests.support.oracle import random_samples

_MOVING = ("RESHAPE", "TRANSPOSE")


class Network:
    """ONNX text, a line at a time, with the quantisers that PyTorch's exporter writes."""

    def __init__(self, *shape, dtype="uint8", top=None):
        self.shape, self.dtype, self.top = shape, np.dtype(dtype), top
        self.lines, self.constants, self.last = [], {}, "x"
        self.rng = np.random.default_rng(0)

    def constant(self, values, dtype="float32"):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(values, dtype)
        return name

    def add(self, operator, *operands, first=None):
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = {operator}({', '.join([first or self.last, *operands])})")
        self.last = name
        return self

    def quantizer(self, low, high):
        limits = np.iinfo(self.dtype)
        scale = (high - low) / ((self.top or limits.max) - limits.min)
        both = self.constant(scale), self.constant(round(limits.min - low / scale), self.dtype)
        self.add("QuantizeLinear", *both)
        if self.top:
            self.add("Clip", '""', self.constant(self.top, self.dtype))
        return self.add("DequantizeLinear", *both)

    def layer(self, operator, weights, bias=None):
        if isinstance(weights, tuple):
            weights = self.rng.uniform(-1, 1, weights) / np.sqrt(np.prod(weights[1:]) / 3)
        data, count = self.last, len(weights)
        scales = np.maximum(np.abs(weights).reshape(count, -1).max(1) / 127, 1e-12)
        both = self.constant(scales), self.constant(np.zeros(count), "int8")
        self.add("QuantizeLinear<axis=0>", *both, first=self.constant(weights))
        self.add("DequantizeLinear<axis=0>", *both)
        bias = self.rng.uniform(-0.2, 0.2, count) if bias is None else bias
        return self.add(operator, self.last, self.constant(bias), first=data)

    def batch_norm(self, factors):
        count = len(factors)
        statistics = factors, *self.rng.uniform(-0.2, 0.2, (2, count)), np.ones(count)
        return self.add("BatchNormalization", *map(self.constant, statistics))

    def trained_batch_norm(self, count, rank):
        """The weights were multiplied by its factors, so the sums are divided by them first."""
        factors, shape = self.rng.uniform(-2, 2, count), (1, count, *[1] * (rank - 2))
        self.add("Div", self.constant(factors.reshape(shape) / np.sqrt(1 + 1e-5)))
        return self.add("Add", self.constant(np.full(shape, 0.1))).batch_norm(factors)

    def model(self):
        text = f"(float{list(self.shape)} x) => (float[] {self.last}) {{ {' '.join(self.lines)} }}"
        return onnx_model(text, 21, **self.constants)


def _work(graph):
    """What is left to do once the rewrites are made, which must change no output."""
    rewritten, samples = rewrite(graph), random_samples(graph, 3)
    assert_same(reference_outputs(rewritten, samples), reference_outputs(graph, samples))
    return [f"{n.kind} {n.output.dtype}" for n in rewritten.nodes if n.kind not in _MOVING]


def _fake_quantised(axes):
    """PyTorch's default for x86 keeps to 0..127, and it puts no quantiser after a pool."""
    rank, window = 2 + axes, (3,) * axes
    net = Network(1, 3, *(12,) * axes, top=127).quantizer(-0.8, 0.7)
    net.layer("Conv", (8, 3, *window)).trained_batch_norm(8, rank).add("Relu").quantizer(0, 1)
    skipped = net.last
    net.layer(f"Conv<group=8, pads={[1, 1] * axes}>", (8, 1, *window))
    net.batch_norm([-1.5, 0, 0.5, 1, 2, -0.1, 1, 1]).quantizer(-0.6, 0.6)
    net.add("Add", skipped).add("Relu").quantizer(0, 1.2)
    net.add(f"AveragePool<kernel_shape={[2] * axes}, strides={[2] * axes}>")
    net.layer("Conv", (8, 8, *window)).quantizer(-1, 0.5).add("Relu")
    net.add("GlobalAveragePool").add("Flatten")
    return net.layer("Gemm<transB=1>", (4, 8)).quantizer(-0.3, 0.3).model()


@pytest.mark.parametrize("axes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_fake_quantisers_leave_only_integer_layers(axes):
    graph = held_to_onnx_runtime(_fake_quantised(axes))
    assert _work(graph) == [
        *("QUANTIZE int8", "LOOKUP int8", "CONV_2D int8", "DEPTHWISE_CONV_2D int8", "ADD int8"),
        *("QUANTIZE int16", "AVERAGE_POOL_2D int16", "CONV_2D int8", "MEAN int16"),
        *("FULLY_CONNECTED int8", "DEQUANTIZE float32"),
    ]
    assert not graph.notes


def _sixteen_bits(dtype):
    net = Network(1, 3, 10, 10, dtype=dtype).quantizer(-0.9, 1)
    skipped = net.layer("Conv<pads=[1,1,1,1]>", (8, 3, 3, 3)).quantizer(0, 1.5).last
    net.layer("Conv<group=8, pads=[1,1,1,1]>", (8, 1, 3, 3)).quantizer(0, 1)
    net.add("Add", skipped).quantizer(0, 2).add("Pad", net.constant([0, 0, 1, 0] * 2, "int64"))
    net.add("MaxPool<kernel_shape=[2,2], strides=[2,2]>")
    net.layer("Conv<pads=[1,1,1,1]>", (8, 8, 3, 3)).quantizer(-2, 1)
    net.add("GlobalAveragePool").quantizer(-1.5, 1).add("Flatten")
    return net.layer("Gemm<transB=1>", (4, 8)).quantizer(-1, 1.3).model()


@pytest.mark.parametrize("dtype", [pytest.param("int16", marks=pytest.mark.slow), "uint16"])
def test_sixteen_bit_activations_with_zero_points(dtype):
    graph = held_to_onnx_runtime(_sixteen_bits(dtype))
    assert all(each.endswith("int16") for each in _work(graph)[:-1])
    assert not graph.notes


@pytest.mark.slow
@pytest.mark.parametrize("board", [NUCLEO, "host", "cortex-m0plus", "cortex-m55"])
def test_kernels_honour_clamps_and_zero_points_that_no_tflite_file_has(board):
    if board == "cortex-m55":
        needs.tool("qemu-system-arm")
    for model in (_fake_quantised(2), _sixteen_bits("uint16")):
        assert profile(model.SerializeToString(), Device(board, hardware=False)).verified


def _real_result(net, x):
    """The output, and the same from exact arithmetic on the rounded input, in output steps."""
    graph = load_model(net.model().SerializeToString())
    first, layer, _ = [node for node in graph.nodes if node.kind not in _MOVING]
    ((result,),) = reference_outputs(graph, [[x]])
    return layer, np.rint(x / first.output.scale) * first.output.scale, result / layer.output.scale


@pytest.mark.parametrize(("depth", "sums"), [(258, "int32"), (259, "int64")])
def test_int16_sums_at_the_limit_of_32_bits(depth, sums):
    """258 * 127 * 65535 is just under 2**31."""
    net = Network(1, depth, dtype="int16").quantizer(0, 1)
    net.layer("Gemm<transB=1>", np.array([[1.0], [-1.0]]).repeat(depth, 1), [0, 0])
    layer, _, steps = _real_result(net.quantizer(-300, 300), np.ones((1, depth), "float32"))
    assert layer.inputs[2].dtype == sums
    assert np.abs(steps - np.array([depth, -depth]) / layer.output.scale).max() <= 1


def test_a_short_multiplier_stays_within_a_step_at_both_ends_of_int16():
    """A depthwise layer's has 15 bits. These scales are those that it holds worst."""
    factors = (2**14 + np.arange(64) + np.tile([0.49, 0.51], 32)) / 2**21 * 127
    net = Network(1, 64, 1, 50, dtype="int16").quantizer(0, 1)
    net.layer("Conv<group=64>", factors.reshape(64, 1, 1, 1), np.zeros(64)).quantizer(0, 1)
    x = np.broadcast_to(np.linspace(0, 1, 50, dtype="float32"), net.shape)
    layer, rounded, steps = _real_result(net, x)
    exact = rounded * factors.reshape(64, 1, 1) / layer.output.scale
    assert layer.kind == "DEPTHWISE_CONV_2D"
    assert np.abs(np.rint(steps) - np.rint(exact)).max() == 1


def test_a_channel_that_training_killed_keeps_its_bias():
    net = Network(1, 4).quantizer(-1, 1)
    net.layer("Gemm<transB=1>", np.array([[0.5] * 4, [1e-11] * 4]), [0, 0.7]).quantizer(-2, 2)
    assert "FULLY_CONNECTED int8" in _work(held_to_onnx_runtime(net.model()))


def test_layers_that_stay_in_float_are_named():
    """Not so one that becomes a table, or one that follows the last quantiser."""
    net = Network(1, 4).quantizer(-1, 1).add("Sigmoid").quantizer(0, 1)
    net.add("LpNormalization").quantizer(0, 1).layer("Gemm<transB=1>", (3, 4)).add("Softmax")
    (note,) = load_model(net.model().SerializeToString()).notes
    assert "run in float, which is slower: LpNormalization 5; Gemm 10." in note
