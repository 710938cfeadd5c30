"""The families for layers without weights, at random points, against the oracle."""

import math

import numpy as np
import pytest

from microtune.frontend.load import load_model
from microtune.model.graph import Tensor
from microtune.planning.task import tasks_of
from microtune.program.library import Library
from tests.kernels.test_spaces import broadcast, check_space
from tests.support import layers, needs
from tests.support.devices import NUCLEO, device_outputs, loader_for
from tests.support.operator_cases import CASES, fixed, fused, pick

M55 = pytest.param("cortex-m55", marks=pytest.mark.slow)
_REQUANTIZED = ("int8", "uint8"), ("int8", "int16")


def softmax(rng, dtype):
    shape = pick(rng, 16, 17), pick(rng, 2, 2, 3, 10, 33, 300)
    data = layers.activations(rng, shape, dtype, pick(rng, 0.5, 4, 40))
    output = layers.activations(rng, shape, dtype, 0.5, zero_point=-128)
    output = fixed(shape, dtype, 2**-15, 0) if dtype == "int16" else output
    return layers.single("SOFTMAX", (data,), output, beta=pick(rng, 1.0, 1.0, 70.0))


def normalized(kind, *quantization):
    def make(rng, dtype):
        shape = 16, pick(rng, 1, 3, 10, 70)
        data = layers.activations(rng, shape, dtype, pick(rng, 0.5, 4, 40))
        return layers.single(kind, (data,), fixed(shape, dtype, *quantization))

    return make


def broadcasting(*kinds):
    def make(rng, dtype):
        graphs = iter(lambda: broadcast(rng, dtype), None)
        return next(graph for graph in graphs if graph.nodes[0].kind in kinds)

    return make


def row_mean(rng, dtype):
    data = layers.activations(rng, (2, 3, pick(rng, 8, 13, 70)), dtype)
    kind, axes = pick(rng, "MEAN", "SUM"), pick(rng, [2], [1, 2])
    output = layers.activations(rng, data.shape[: axes[0]], dtype, 1 if kind == "MEAN" else 30)
    return layers.single(kind, (data, layers.constant(axes)), output, keep_dims=False)


def matmul(rng, dtype):
    rows, depth, columns = (pick(rng, 2, 3, 8, 19) for _ in range(3))
    adj_x, adj_y = pick(rng, False, True), pick(rng, False, True)
    left = layers.activations(rng, (2, *(rows, depth)[:: -1 if adj_x else 1]), dtype)
    right = (pick(rng, 1, 2), *(depth, columns)[:: -1 if adj_y else 1])
    operands = left, layers.activations(rng, right, dtype)
    output = layers.activations(rng, (2, rows, columns), dtype, 40)
    return layers.single("BATCH_MATMUL", operands, output, adj_x=adj_x, adj_y=adj_y)


def quantize(rng, dtype):
    output = layers.activations(rng, (1, rng.integers(16, 200)), reach=rng.uniform(0.3, 2))
    return layers.single("QUANTIZE", (layers.activations(rng, output.shape, dtype),), output)


def dequantize(rng, dtype):
    data = layers.activations(rng, (1, rng.integers(16, 200)), dtype)
    return layers.single("DEQUANTIZE", (data,), layers.activations(rng, data.shape, "float32"))


def arithmetic(rng, dtype):
    kind, shape = pick(rng, "ADD", "SUB", "MUL"), (2, 5, pick(rng, 4, 13))
    shapes = shape, pick(rng, shape, shape[2:], (2, 5, 1)), shape
    x, y, output = (layers.activations(rng, each, dtype) for each in shapes)
    return layers.single(kind, (x, y), output, fused_activation_function=fused(rng))


def transposed(rng, dtype):
    shape = [pick(rng, 1, 2), *(pick(rng, 1, 3, 5, 11) for _ in range(2)), pick(rng, 16, 19)]
    order = pick(rng, [0, 3, 1, 2], [0, 2, 3, 1], [0, 1, 3, 2], [3, 0, 1, 2], [0, 2, 1, 3])
    data = layers.activations(rng, shape, dtype)
    output = layers.reshaped(data, tuple(shape[axis] for axis in order))
    return layers.single("TRANSPOSE", (data, layers.constant(order)), output)


def rescaling(rng, dtype):
    """Some scales are a power of two apart, so that results fall between two outputs."""
    kind, source, target = pick(
        rng,
        ("PRELU", "int8", "int8"),
        ("LEAKY_RELU", "int16", "int16"),
        *(("QUANTIZE", *types[::way]) for types in _REQUANTIZED for way in (1, -1)),
    )

    def tensor(dtype, scale):
        zero_point = {"int8": rng.integers(-99, 99), "uint8": rng.integers(30, 220), "int16": 0}
        return fixed((8, 37), dtype, scale / 256 ** np.dtype(dtype).itemsize, zero_point[dtype])

    operands = tensor(source, 1), *[tensor("int8", 1)] * (kind == "PRELU")
    output = tensor(target, pick(rng, 1, 4, 0.37, 1.3))
    return layers.single(kind, operands, output, **{"alpha": 0.25} if kind == "LEAKY_RELU" else {})


def operator(*kinds):
    def make(rng, dtype):
        kind = pick(rng, *kinds)
        return CASES[kind](rng, kind, dtype)

    return make


lstm = operator("UNIDIRECTIONAL_SEQUENCE_LSTM")
moved = operator("PAD", "PADV2", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")

FAMILIES = {
    "int8": (softmax, row_mean, matmul, dequantize, lstm, moved, transposed),
    "float32": (softmax, row_mean, matmul, quantize, lstm, moved, arithmetic, transposed),
}


@pytest.mark.parametrize("dtype", FAMILIES)
@pytest.mark.parametrize(
    ("board", "toolchain", "each"),
    [
        (NUCLEO, "auto", 2),
        pytest.param(NUCLEO, "zig", 6, marks=pytest.mark.slow),
        pytest.param("host", "auto", 4, marks=pytest.mark.slow),
    ],
)
def test_every_family(dtype, board, toolchain, each):
    makers = list(FAMILIES[dtype] * each)
    with loader_for(board, toolchain=toolchain) as loader:
        check_space(loader, lambda *case: makers.pop()(*case), dtype, each, len(makers))


@pytest.mark.parametrize(
    ("schedule", "make", "dtype", "board", "count"),
    [
        ("thumb1_arithmetic", broadcasting("ADD", "SUB", "MUL"), "int16", "cortex-m0plus", 14),
        ("thumb1_arithmetic", broadcasting("SQUARED_DIFFERENCE"), "int8", "cortex-m0plus", 6),
        ("thumb1_arithmetic", broadcasting("SQUARED_DIFFERENCE"), "int16", "cortex-m0plus", 4),
        ("int16_squared_difference", broadcasting("SQUARED_DIFFERENCE"), "int16", "rv32imc", 4),
        ("int16_product", broadcasting("MUL"), "int16", "rv32imc", 3),
        ("int16_matmul", matmul, "int16", "rv32imc", 4),
        ("int16_matmul", matmul, "int16", NUCLEO, 4),
        ("short_rescaling", rescaling, "int8", "cortex-m0plus", 18),
        ("int16_softmax", softmax, "int16", NUCLEO, 6),
        ("row_log_softmax", normalized("LOG_SOFTMAX", 2**-4, 127), "int8", NUCLEO, 5),
        ("row_normalization", normalized("L2_NORMALIZATION", 2**-7, 0), "int8", NUCLEO, 4),
    ],
)
@pytest.mark.slow
def test_int16_and_rarer_families(schedule, make, dtype, board, count):
    with loader_for(board) as loader:
        check_space(loader, make, dtype, 0, count, schedule)


def first_guess_outputs(board, graphs, values):
    """Each graph is given the same values, in the fastest kernel by rule."""
    needs.emulator_for(board)
    graph = load_model(layers.side_by_side(graphs))
    with loader_for(board) as loader:
        target = loader.board.target
        tasks = {node: task for task in tasks_of(graph, target) for node in task.nodes}
        calls = [tasks[node].call(tasks[node].shortlist[0], node) for node in graph.nodes]
        library = Library("cases", graph, target, calls)
        return device_outputs(loader, library, [[values] * len(graph.inputs)])[0]


def test_tiling_by_blocks():
    x = np.arange(66, dtype="int16").reshape(2, 3, 11)
    every = [1, 2, 1], [2, 3, 1], [2, 1, 2], [1, 1, 1]

    def tiled(counts):
        data = layers.activations(np.random.default_rng(0), x.shape, "int16")
        output = layers.reshaped(data, np.multiply(x.shape, counts))
        return layers.single("TILE", (data, layers.constant(counts)), output)

    results = first_guess_outputs("cortex-m0plus", list(map(tiled, every)), x)
    for counts, result in zip(every, results, strict=True):
        np.testing.assert_array_equal(result, np.tile(x, counts))


def unary(kind, values, output=None, **options):
    data, result = (layers.activations(None, values.shape, "float32") for _ in range(2))
    return layers.single(kind, (data,), output or result, **options)


@pytest.mark.parametrize("board", [NUCLEO, pytest.param("host", marks=pytest.mark.slow), M55])
def test_float_functions_are_accurate_from_the_tiny_to_the_infinite(board):
    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 300), np.linspace(0, 20, 300), [np.inf]])
    x = np.concatenate([sizes, -sizes, [np.nan]]).astype("float32")
    if board == "cortex-m55":  # Its clamps turn NaN into a number, which the rule for NaN allows.
        x = x[np.isfinite(x)]
    graphs = [unary("LOGISTIC", x), unary("TANH", x), unary("GELU", x, approximate=False)]
    logistic, tanh, gelu = first_guess_outputs(board, graphs, x)
    wide = x.astype(float)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(logistic, 1 / (1 + np.exp(-wide)), 1e-5, 1e-37)
        np.testing.assert_allclose(tanh, np.tanh(wide), 1e-6)
        normal = np.vectorize(math.erfc)(-wide / math.sqrt(2)) / 2
        np.testing.assert_allclose(gelu, wide * normal, 1e-6, 2e-7)


@pytest.mark.parametrize("board", [NUCLEO, M55])
def test_float_softmax_gives_nothing_to_what_is_masked(board):
    x = np.array([[0, -np.inf, -1e9, -3e38, -200, 0, 0, 0]], "float32")
    (shares,) = first_guess_outputs(board, [unary("SOFTMAX", x, beta=1.0)], x)
    np.testing.assert_array_equal(shares, (x == 0) / 4)


@pytest.mark.parametrize("board", [NUCLEO, pytest.param("rpi_pico", marks=pytest.mark.slow), M55])
def test_quantisation_is_exact_on_both_sides_of_every_step(board):
    """With an ordinary scale, and the least and the greatest that the kernels take. Only the
    lowest zero point lets a kernel ignore the sign."""
    scales = np.array([0.0371, 1.01 * 2**-60, 0.99 * 2**60, 0.0371, 0.0371], "float32")
    zero_points = -9, -9, 127, -127, -128
    steps = np.outer(scales, (np.arange(-140, 140) + 0.5).astype("float32")).ravel()
    near = (steps.view("int32")[:, None] + np.arange(-2, 3, dtype="int32")).view("float32")
    x = np.append(near, np.array([0, -0.0, 1e-40, -1e-40, 3e38, np.inf, -np.inf], "float32"))
    scalings = map(layers.quantization, scales, zero_points)
    outputs = (Tensor("output", x.shape, "int8", each) for each in scalings)
    result = first_guess_outputs(board, [unary("QUANTIZE", x, each) for each in outputs], x)
    with np.errstate(over="ignore"):
        quotient = (x / scales[:, None]).astype(float)
    expected = np.trunc(quotient + np.copysign(0.5, quotient)) + np.vstack(zero_points)
    np.testing.assert_array_equal(result, expected.clip(-128, 127))
