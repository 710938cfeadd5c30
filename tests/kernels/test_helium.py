"""Helium's families, at random points, against the reference."""

import dataclasses
import itertools

import numpy as np
import pytest

from microtune.kernels.c.softmax import MOST_CLASSES
from microtune.kernels.helium.convolution import HeliumDepthwise
from microtune.kernels.helium.families import HELIUM_FAMILIES
from microtune.kernels.helium.packed import PackedHeliumConvolution
from microtune.kernels.helium.reductions import VectorPool
from microtune.model.convolution import CONVOLUTION_KINDS
from microtune.model.graph import Tensor
from microtune.ops.registry import OPERATORS
from microtune.program.call import Call
from microtune.program.library import Library
from microtune.targets.catalog import TARGETS
from microtune.verify.reference import reference_outputs
from tests.kernels import test_portable as portable
from tests.kernels import test_spaces as spaces
from tests.support import layers, needs
from tests.support.compare import assert_same
from tests.support.devices import device_outputs, loader_for
from tests.support.operator_cases import CASES, fused, pick, random_window, types_of
from tests.support.oracle import random_samples

M55 = "cortex-m55"
_TESTED_ELSEWHERE = HeliumDepthwise, PackedHeliumConvolution
FAMILIES = [family for family in HELIUM_FAMILIES if family not in _TESTED_ELSEWHERE]


def binary(rng, dtype):
    kind = pick(rng, "ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "PRELU", "MAXIMUM", "MINIMUM")
    shape = pick(rng, 1, 2), pick(rng, 1, 3), pick(rng, 6, 9), pick(rng, 3, 4, 9, 37)
    part = np.where(rng.random(4) < pick(rng, 0.5, 1), shape, 1)
    shapes = (shape, part)[:: 1 if kind == "PRELU" else pick(rng, 1, -1)]
    x, y = (layers.activations(rng, each, dtype) for each in shapes)
    output = layers.activations(rng, shape, dtype, pick(rng, 0.01, 2, 8, 30, 1e5))
    if kind in ("MAXIMUM", "MINIMUM"):
        y, output = layers.reshaped(x, y.shape), layers.reshaped(x, shape)
    has_activation = kind in ("ADD", "SUB", "MUL")
    options = {"fused_activation_function": fused(rng)} if has_activation else {}
    return layers.single(kind, (x, y), output, **options)


def unary(rng, dtype):
    kinds = {
        "int8": ("LOOKUP", "QUANTIZE", "DEQUANTIZE"),
        "int16": ("LOGISTIC", "TANH", "RELU", "LEAKY_RELU", "QUANTIZE", "DEQUANTIZE"),
        "float32": ("LOGISTIC", "TANH", "GELU", "RELU6", "LEAKY_RELU", "HARD_SWISH", "QUANTIZE"),
    }
    kind, shape = pick(rng, *kinds[dtype]), (1, pick(rng, 16, 23, 150, 601))
    source = pick(rng, dtype, "uint8") if dtype == "int8" and "QUANTIZE" in kind else dtype
    x = layers.activations(rng, shape, source, pick(rng, None, 8, 16, 20))
    narrow = "int8" if dtype == "float32" else pick(rng, "int8", "uint8", "int16")
    result = {"QUANTIZE": narrow, "DEQUANTIZE": "float32"}.get(kind, dtype)
    output = layers.activations(rng, shape, result, 1 if kind in ("LOGISTIC", "TANH") else None)
    table = [layers.constant(rng.integers(-128, 128, 256), "int8")] * (kind == "LOOKUP")
    options = {"LEAKY_RELU": {"alpha": 0.3}, "GELU": {"approximate": pick(rng, True, False)}}
    return layers.single(kind, (x, *table), output, **options.get(kind, {}))


def softmax(rng, dtype):
    shape = pick(rng, (1, 9), (3, 700), (4, 2), (8, 13), (17, 3), (6, 33))
    data = layers.activations(rng, shape, dtype, pick(rng, 0.5, 4, 40))
    output = layers.activations(rng, shape, dtype, 0.5, zero_point=-128)
    if dtype == "int16":
        output = layers.activations(rng, shape, dtype, 1)
    if dtype == "int8" and rng.random() < 0.3:
        output = layers.activations(rng, shape, "int16", 0.5, zero_point=-32768)
    return layers.single("SOFTMAX", (data,), output, beta=pick(rng, 1.0, 1.0, 70.0))


def reduction(rng, dtype):
    kind, axes = pick(rng, "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), pick(rng, [1], [1, 2], [3])
    shape = pick(rng, 1, 2), pick(rng, 4, 7), pick(rng, 2, 5), pick(rng, 4, 9, 35)
    data, kept = layers.activations(rng, shape, dtype), np.delete(shape, axes)
    output = layers.activations(rng, kept, dtype, 1 if kind == "MEAN" else 30)
    output = layers.reshaped(data, kept) if kind.startswith("REDUCE") else output
    return layers.single(kind, (data, layers.constant(axes)), output, keep_dims=False)


def pool(rng, dtype):
    shape = pick(rng, 1, 2), 7, 11, pick(rng, 4, 7, 10, 16, 35)
    kind, kernel = pick(rng, "MAX_POOL_2D", "AVERAGE_POOL_2D"), pick(rng, 2, 3, (1, 2), (7, 1))
    kernel, padding = pick(rng, *[(kernel, pick(rng, "SAME", "VALID"))] * 3, ((6, 9), "VALID"))
    return layers.pool(rng, kind, shape, kernel, pick(rng, 1, 2), padding, dtype, fused(rng))


def resize(rng, dtype):
    shape, size = (pick(rng, 1, 2), 3, 5, pick(rng, 4, 7, 40)), pick(rng, (6, 10), (2, 3), (7, 4))
    data, style = layers.activations(rng, shape, dtype), rng.integers(3)
    output = layers.reshaped(data, (shape[0], *size, shape[3]))
    options = {"align_corners": style == 1, "half_pixel_centers": style == 2}
    return layers.single("RESIZE_BILINEAR", (data, layers.constant(size)), output, **options)


def moved(rng, dtype):
    data = layers.activations(rng, (pick(rng, 1, 2), 4, 6, pick(rng, 4, 12, 36)), dtype)
    n, high, wide, depth = data.shape
    kind, shape, operands, options = pick(
        rng,
        ("TILE", (n, 2 * high, wide, 3 * depth), [[1, 2, 1, 3]], {}),
        ("DEPTH_TO_SPACE", (n, 2 * high, 2 * wide, depth // 4), [], {"block_size": 2}),
        ("SPACE_TO_DEPTH", (n, high // 2, wide // 2, 4 * depth), [], {"block_size": 2}),
        ("INTERLEAVE", (n, 2 * high, wide, depth // 2), [], {"strides": (2, 1), "offsets": (0, 0)}),
        ("RESIZE_NEAREST_NEIGHBOR", (n, 2 * high, 3 * wide, depth), [[2 * high, 3 * wide]], {}),
    )
    operands = data, *map(layers.constant, operands)
    return layers.single(kind, operands, layers.reshaped(data, shape), **options)


def time_filter(rng, dtype):
    batch, units, rank, memory = (
        pick(rng, 1, 2),
        pick(rng, 4, 11),
        pick(rng, 1, 2),
        pick(rng, 3, 10),
    )
    wide = pick(rng, "int8", "int16") if dtype == "int8" else dtype
    state = layers.activations(rng, (batch, units * rank * memory), wide)
    times = layers.activations(rng, (units * rank, memory), wide, zero_point=0)
    bias = layers.constant(rng.integers(-99, 99, units), dtype.replace("int8", "int32"))
    operands = state, layers.frozen(rng, times), *[bias] * pick(rng, 0, 1)
    output = layers.activations(rng, (batch, units), dtype, 60)
    return layers.single("SVDF_FILTER", operands, output, rank=rank)


def lstm_step(rng, dtype):
    def tensor(size, dtype, scale, is_state=False):
        quantization = None if dtype == "float32" else layers.quantization(scale)
        data = np.zeros((1, size), dtype) if is_state else None
        return Tensor("tensor", (1, size), dtype, quantization, data, is_state=is_state)

    units, wide = pick(rng, 4, 7, 21), "int16" if dtype == "int8" else dtype
    step = 2**-15 if dtype == "int16" else 2**-7
    hidden = tensor(units, dtype, step, True)
    cell = tensor(units, wide, 2.0 ** pick(rng, -15, -12, -11, -4), True)
    gates = [tensor(4 * units, wide, 2**-12) for _ in range(2)]
    options = {"cell_clip": pick(rng, 0.0, 0.7), "time_major": False}
    operands, outputs = (*gates, cell, layers.constant([0])), (tensor(units, dtype, step), hidden)
    graph = layers.single(
        "LSTM_STEP", operands, (*outputs, cell), fused_activation_function="TANH", **options
    )
    return dataclasses.replace(graph, outputs=outputs[:1])


def depthwise(rng, dtype):
    sizes, window = random_window(rng)
    if rng.random() < 0.7:
        sizes = pick(rng, 3, 6, 11), pick(rng, 2, 5, 13)
        window = {"kernel": pick(rng, 3, 3, 5, 7, (9, 1), (1, 4)), "stride": pick(rng, 1, 1, 2)}
    shape = pick(rng, 1, 2), *sizes, pick(rng, 4, 7, 8, 13, 16, 37, 140)
    options = spaces._options(rng, dtype)
    return spaces._with_extremes(
        rng, layers.depthwise(rng, shape, pick(rng, 1, 1, 2, 4), **window, **options)
    )


def thin(rng, dtype):
    """Convolutions with under a vector of inputs or of outputs in each pixel."""
    depth, channels = pick(rng, (1, 5), (2, 1), (3, 8), (4, 2), (6, 3), (12, 4), (40, 1))
    shape, groups = (
        (1, pick(rng, 1, 5), pick(rng, 3, 8, 13)),
        pick(rng, 1, 2) if channels > 3 else 1,
    )
    window = {"kernel": pick(rng, 1, 3), "stride": pick(rng, 1, 2), "groups": groups}
    return layers.conv(rng, (*shape, groups * depth), groups * channels, dtype=dtype, **window)


def pointwise(rng, dtype):
    """Short sums, whose input is often read where it lies."""
    shape = pick(rng, 1, 2), pick(rng, 1, 3), pick(rng, 4, 9, 22), pick(rng, 8, 16, 16, 48)
    options = {"dtype": dtype, "activation": fused(rng)}
    return layers.conv(rng, shape, pick(rng, 4, 10, 64), kernel=1, **options)


def matmul(rng, dtype):
    rows, depth, columns = pick(rng, 1, 3, 9), pick(rng, 3, 8, 11, 16, 37, 96), pick(rng, 1, 4, 7)
    adj_x, adj_y = pick(rng, False, False, True), pick(rng, False, True)
    shapes = (rows, depth)[:: -1 if adj_x else 1], (depth, columns)[:: -1 if adj_y else 1]
    operands = [
        layers.activations(rng, (batch, *shape), dtype, zero_point=pick(rng, None, 0, -128))
        for batch, shape in zip((2, pick(rng, 1, 2)), shapes, strict=True)
    ]
    output = layers.activations(rng, (2, rows, columns), dtype, 8 * depth)
    return layers.single("BATCH_MATMUL", operands, output, adj_x=adj_x, adj_y=adj_y)


_ANY_TYPE = binary, unary, reduction, pool, portable.transposed, moved, thin, pointwise
MAKERS = {
    "int8": (*_ANY_TYPE, softmax, matmul, resize, time_filter, lstm_step, depthwise, depthwise),
    "int16": (*_ANY_TYPE, softmax, lstm_step),
    "float32": (*_ANY_TYPE, softmax, matmul, resize, time_filter, lstm_step),
}


def check(graphs, rng, toolchain="auto", samples=None):
    """Runs each layer at a random point of a family that can, and returns those families."""
    needs.emulator_for(M55)
    cases = layers.side_by_side(graphs)
    graph, calls, chosen = spaces._in_the_arena(cases), {}, {}
    with loader_for(M55, toolchain=toolchain) as loader:
        target = loader.board.target
        for node in graph.nodes:
            families = (family(node, target) for family in FAMILIES if family.applies(node))
            if points := [(family, knobs) for family in families for knobs in family.space()]:
                family, knobs = points[rng.integers(len(points))]
                calls[node], chosen[node.output] = (
                    Call.of(node, family.build(knobs)),
                    (family, knobs),
                )
        everything = [calls.get(node) or Call.of(node) for node in graph.nodes]
        samples = samples or _samples(graph)
        outputs = device_outputs(loader, Library("cases", graph, target, everything), samples)
    descriptions = [f"{node} {chosen.get(node.output)}" for node in cases.nodes]
    assert_same(outputs, reference_outputs(cases, samples), descriptions)
    return [type(family) for family, _ in chosen.values()]


def _samples(graph):
    """Random ones, and the ends of each integer range."""
    first, second = random_samples(graph, 2)

    def ends(values):
        if values.dtype.kind == "f":
            return 8 * values
        limits = np.iinfo(values.dtype)
        return np.where(values > 0, limits.max, limits.min).astype(values.dtype)

    return [first, [ends(values) for values in first], second]


@pytest.mark.parametrize("dtype", MAKERS)
@pytest.mark.parametrize(
    ("toolchain", "each"), [("auto", 1), pytest.param("zig", 7, marks=pytest.mark.slow)]
)
def test_random_layers(dtype, toolchain, each):
    rng = np.random.default_rng(each)
    graphs = [make(rng, dtype) for make in MAKERS[dtype] * each]
    assert len(check(graphs, rng, toolchain)) >= 0.8 * len(graphs)


@pytest.mark.slow
def test_the_cases_of_every_operator():
    """They have the types and the options that the makers above lack."""
    rng, graphs = np.random.default_rng(0), []
    for kind, make in CASES.items():
        for dtype in types_of(kind) if kind not in CONVOLUTION_KINDS else ():
            drawn = (make(rng, kind, dtype) for _ in range(12))
            usable = (g for g in drawn if any(family.applies(g.nodes[0]) for family in FAMILIES))
            graphs += itertools.islice(usable, 2)
    assert sum(len(check(graphs[start::3], rng)) for start in range(3)) > 80


@pytest.mark.parametrize("shapes", [((1, 1027), (1, 1027)), ((1027, 3), (3,)), ((3, 23), (3, 1))])
def test_every_formula_fits_the_registers(shapes):
    """With a last vector that is moved back, and with operands that are held or gathered."""
    rng, built = np.random.default_rng(0), set()
    for kind, make in CASES.items():
        for dtype in types_of(kind) if OPERATORS[kind].is_elementwise else ():
            (node,) = make(rng, kind, dtype).nodes
            sized = zip((node.output, *node.inputs), (shapes[0], *shapes), strict=False)
            changes = {old: dataclasses.replace(old, shape=new, data=None) for old, new in sized}
            node = node.substitute(changes)
            for family in (each for each in FAMILIES if each.applies(node)):
                assert family(node, TARGETS[M55]).build({}).routines
                built.add(family.name)
    assert len(built) >= 8


def test_an_average_is_a_product_only_where_that_rounds_as_a_division_does():
    """The sums are the largest, and just under a half. From 257 a product would round them up."""
    rng, counts = np.random.default_rng(0), (181, 182, 257, 511)
    graphs = [
        layers.pool(rng, "AVERAGE_POOL_2D", (1, 1, n, 4), (1, n), dtype="int16") for n in counts
    ]
    sample = [
        np.int16(np.outer(32766 + (np.arange(n) < (n - 1) // 2), [1, -1, 1, -1])) for n in counts
    ]
    assert VectorPool in check(graphs, rng, samples=[sample])


@pytest.mark.slow
def test_formulas_are_exact_for_every_input():
    """Products and sums have shifts on both sides of the longest that is merged with the clamp."""
    rng, graphs, sample = np.random.default_rng(0), [], []

    def tensor(shape, dtype, scale, zero_point=0):
        return Tensor("tensor", shape, dtype, layers.quantization(scale, zero_point))

    for kind, scale in itertools.product(("LOGISTIC", "TANH"), (2**-12, 0.0007)):
        shape = 1, 2**16
        graphs += [
            layers.single(kind, [tensor(shape, "int16", scale)], tensor(shape, "int16", 2**-15))
        ]
        sample += [np.arange(-(2**15), 2**15).astype("int16")]
    for kind, scale, zero_point in (
        *(("MUL", 2**right / 0.99, 127) for right in (-1, 0, 1, 7, 23, 24)),
        *(("SQUARED_DIFFERENCE", 2**right / 0.99, 127) for right in (11, 12)),
        ("SQUARED_DIFFERENCE", 250, -128),
        ("ADD", 2, 3),
        ("SUB", 1.37, -128),
        ("PRELU", 40, 5),
    ):
        x, y = (
            tensor((256, 1), "int8", 1, -128),
            tensor((1, 256), "int8", 1, 127 if kind != "PRELU" else 0),
        )
        graphs += [layers.single(kind, (x, y), tensor((256, 256), "int8", scale, zero_point))]
        sample += [np.arange(-128, 128).astype("int8")] * 2
    logits = tensor((2, MOST_CLASSES), "int8", 0.05)
    shares = tensor(logits.shape, "int16", 2**-16, -32768)
    graphs += [layers.single("SOFTMAX", [logits], shares, beta=1.0)]
    sample += [np.int8([[7] * MOST_CLASSES, np.arange(MOST_CLASSES) % 128])]
    assert len(check(graphs, rng, samples=[sample])) == len(graphs)
