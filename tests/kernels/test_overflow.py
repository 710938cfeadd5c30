"""Each proof that some arithmetic cannot overflow, driven to its limit, against TFLite Micro.

A ladder is a list of layers. The first is just inside a bound, and its family has to take it. The
others are just beyond, and then far enough beyond that the shortcut would give wrong outputs. They
run in the same family where that still takes them, and otherwise in the next one.
"""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest

from microtune.frontend.load import load_model
from microtune.kernels.registry import schedules_for
from microtune.model.graph import Graph
from microtune.model.quantization import quantize_multiplier, rescale
from microtune.program.call import Call
from microtune.program.library import Library
from microtune.rewrites.intervals import Intervals
from microtune.verify.reference import reference_outputs
from tests.support import layers, needs
from tests.support.compare import assert_same
from tests.support.devices import device_outputs, loader_for
from tests.support.extremes import filters, layer, samples, tensor
from tests.support.operator_cases.stateful import lstm
from tests.support.oracle import oracle_outputs

depthwise = partial(layer, kind="DEPTHWISE_CONV_2D", window=(3, 3))
wide = partial(layer, dtype="int16", bias_dtype="int64")
# Enough that sums near 2**31 still give more than two outputs.
DEEP = filters(127 * 1280, 1280)
FULL_WINDOW = filters(127 * 9, 9)


def shifting(right):
    """Factors with these right shifts, and nearly the largest multiplier."""
    return 0.99 * 2.0 ** -np.array(right)


# Requantising


def signed_sums():
    return [layer(DEEP, largest=n, pixels=(1, 3)) for n in (2**30 - 1, 2**30, 2**31 - 1)]


def rectified_sums():
    rectified = partial(layer, DEEP, pixels=(1, 3), activation="RELU", zero_point=-128)
    return [rectified(largest=n) for n in (2**30 - 1, 2**31 - 1)]


def zero_points():
    """The short forms add the zero point before they shift."""
    shifted = partial(layer, DEEP, pixels=(1, 3), input_zero_point=-128, zero_point=127)
    return [shifted(shifting(right)) for right in (23, 24)]


def large_factors():
    """Up to one whose left shift wraps, so that the lowest and the highest sums give one output."""
    ones = filters(1, 1)
    return [
        *(layer(ones, factor, pixels=(1, 12)) for factor in (0.499, 0.99, 1.5)),
        layer(ones, 1.5 * 2**23, bias=-64, pixels=(1, 12)),
    ]


def few_outputs():
    """A channel with two outputs is a comparison. One with three, or whose sum wraps, is not."""
    weights = filters(127 * 4, 4)
    return [
        layer(weights, largest=2**31 - 1, factors=127.5 / (2**31 - 2**15)),
        layer(weights, factors=2**-16),
        layer(weights, largest=2**31 + 2**15, factors=2**-25),
    ]


def _compact(make, taps):
    """With one pixel, a bias shares a word with its shift. The last two meet ties in rounding."""
    weights, biases = filters(127 * taps, taps)[:4], (2**23 - 1, 2**23)
    ties = partial(make, np.ones((64, taps)), [0.25, 0.125, 0.3], bias=np.arange(-32, 32))
    return [
        *(make(weights, 1.1e-5 * np.arange(4, 0, -1), bias=[n, -n, -n, n]) for n in biases),
        ties(zero_point=3),
        ties(zero_point=-20, activation="RELU"),
    ]


def compact_biases():
    return _compact(partial(layer, pixels=(1, 1)), 2)


def compact_windows():
    """Of 19 taps, some are looped over, some are a pair, and one is alone."""
    makers = {taps: partial(depthwise, window=(1, taps), pixels=(1, 1)) for taps in (1, 19)}
    return [each for taps, make in makers.items() for each in _compact(make, taps)]


def far_steps():
    """Channels with one step, at one end of sums that span nearly 2**30, or over 2**31."""

    def stepped(depth):
        highest = 127 * depth * 2**15 + 2**20
        weights = filters(127 * depth, depth)
        return layer(weights, 0.5 / (highest - 2**19), largest=highest, dtype="int16")

    return [stepped(129), stepped(400)]


def wide_sums():
    """The reference sums int16 in 64 bits, and the fast kernels in 32."""
    return [wide(FULL_WINDOW, largest=n) for n in (2**31 - 1, 2**31)]


def wide_halves():
    """Without a long multiply, the upper half of a sum has to be under 2**15."""
    factor = (1 - 2**-20) * 2**-16
    return [wide(FULL_WINDOW, factor, largest=n) for n in (2**31 - 2**15 - 1, 2**31 - 1)]


def wide_factors():
    """A multiplier that rounds up to 2**15, then too long a shift, and too short a one."""
    rectified = partial(wide, FULL_WINDOW, largest=2**31 - 1, activation="RELU")
    return [
        rectified((1 - 2**-20) * 2**-16),
        rectified(shifting(18)),
        wide(filters(1, 1), 0.499),
    ]


def gains():
    """Sums are scaled to share one shift, by gains from 4 to the 256 that int16 weights hold."""
    weights = np.vstack([np.full((2, 9), [[127], [-128]]), filters(200, 9)])
    sliding = partial(depthwise, weights, pixels=(20, 20))
    return [sliding(shifting([1, 1, *[right] * 6])) for right in (7, 8)]


def gained_sums():
    """With a gain of 2**8."""
    rectified = partial(layer, filters(127 * 264, 264), shifting(8), activation="RELU")
    return [rectified(largest=n) for n in (2**23 - 1, 2**23)]


def gained_zero_points():
    rectified = partial(layer, filters(126 * 1024, 1024), activation="RELU", input_zero_point=-128)
    return [rectified(shifting(right)) for right in (20, 23)]


def fitted_signs():
    """With no ReLU, 256 times the sum has to keep its sign."""
    signed = partial(layer, filters(127 * 272, 272), shifting(13))
    return [signed(largest=n) for n in (2**23 - 5000, 2**23 + 5000)]


def fitted_stairs():
    """Every step, in channels that have many others, and with two different shifts."""
    return stairs(bits=(7.3, 10.01), row=(1, 0, 127), at_zero=2**-7.4)


def stair_sums():
    """Up to sums that wrap."""
    weights, halves = filters(127 * 4, 4), np.arange(60, 66) + 0.5
    return [layer(weights, halves / (n - 2**15), largest=n) for n in (2**30 - 1, 2**30, 2**31 + 99)]


def halved_sums():
    """The upper half of a sum has to be under 2**15, with the largest halves of a multiplier."""
    factor = (2**31 - 2**15) * 2.0**-55
    return [layer(FULL_WINDOW, factor, largest=n) for n in (2**31 - 2**15 - 1, 2**31 - 1)]


def amplified_sums():
    """A layer with no right shift doubles its result, after any left shift."""
    ones = partial(layer, filters(1, 1), 1.999)
    return [ones(largest=n) for n in (2**29 - 1, 2**29, 2**30 - 1)]


def stairs(bits=(8.01, 12.01, 15.01, 22.01), row=(1,), at_zero=None, zero_point=0):
    """A channel for each step of the output, whose sums lie on both sides of that step."""

    def every_step(factor):
        scaling = quantize_multiplier(float(np.float32(factor)))
        levels = np.arange(-126, 128) - zero_point
        step, above = np.full(len(levels), -(2**30)), np.full(len(levels), 2**30)
        for _ in range(31):
            middle = (step + above) // 2
            reached = rescale(middle, *scaling) >= levels
            step, above = np.where(reached, step, middle + 1), np.where(reached, middle, above)
        weights = np.tile(row, (len(levels), 1))
        factors = np.where(levels == 0, at_zero or factor, factor)
        ends = {"input_zero_point": -128, "zero_point": zero_point}
        return layer(weights, factors, bias=step - 1, pixels=(1, 8), **ends)

    return [every_step(2.0**-each) for each in bits]


def moved_stairs():
    """Negative outputs end at the zero point, wherever that is."""
    ends = (1.3, -100), (6.6, 127), (5.2, 40)
    return [each for bits, zero in ends for each in stairs([bits], zero_point=zero)]


# Products


def packed_sums():
    """The odd channel's sum, times 256, has to fit in 32 bits."""
    return [layer(filters(total, 520)) for total in (2**16 - 1, 2**16)]


def packed_weights():
    """256 times the odd channel's weight, plus the even one's, has to fit in 16 bits."""
    return [layer(np.full((6, 8), weight)) for weight in (-127, -128)]


def vector_sums():
    """A word has to hold 256 times the odd channel's sum, less the products of the even one's
    weights with their neighbours. Here those come to 1 - 2**15, and then to one less."""

    def with_last(weight):
        weights = filters(2**16 - 1, 520)[:4]
        weights[::2] = np.pad([127, -127, 127, -127, 127, -4, 1, weight], (0, 512))
        return layer(weights, pixels=(1, 1))

    return [with_last(-1), with_last(-2)]


def vector_weights():
    """With an odd channel's -128, a halfword has no room for a negative even one."""
    rows = (np.full((4, 8), [[even], [-128]] * 2) for even in (0, -1))
    return [layer(weights, 2**-11, pixels=(1, 1)) for weights in rows]


def vector_biases():
    """The products of neighbouring weights take these biases past what a compact word holds."""
    return _compact(partial(layer, pixels=(1, 1)), 4)


def long_fields():
    """Each sum has to fit in 21 bits."""
    return [layer(filters(total, 66)) for total in (2**13 - 1, 2**13)]


def narrow_fields():
    """With a ReLU, sums that span less than 2**20 are taken apart by masks."""
    rectified = partial(layer, factors=0.9 * 2**-11, activation="RELU", zero_point=-128)
    return [rectified(filters(total, 40)) for total in (4112, 4113, 5000)]


def narrow_windows():
    rectified = partial(layer, factors=0.9 * 2**-11, activation="RELU", window=(3, 3))
    return [rectified(filters(total, 45)) for total in (4112, 5000)]


def sparse_fields():
    """Where a word holds two pixels, each sum has to fit in 23 bits."""
    rows = (np.pad(filters(total, 264), ((0, 0), (0, 800))) for total in (2**15 - 1, 2**15))
    return list(map(layer, rows))


def long_segments():
    """Or each of at most 16 segments of it."""
    segments = (np.tile(filters(total, 68), 16) for total in (2**13 - 1, 2**13))
    return [layer(weights) for weights in segments]


def winograd_sums():
    """The most channels, with weights that make the largest factors, and then a huge bias too."""
    taps = np.repeat([[-128] * 9, [127] * 9, [127, -128] * 4 + [127], [-128] * 9], 292, axis=1)
    square = partial(layer, taps, window=(3, 3), pixels=(2, 4))
    return [square(), square(largest=2**31 - 1)]


def large_winograd_sums():
    """64 times the sum of unsigned inputs has to fit. The largest factors come last."""
    square = partial(layer, window=(3, 3), pixels=(4, 8))
    most = (2**25 - 1) // 255
    taps = np.repeat([[-128] * 9, [127] * 9, [127, -128] * 4 + [127], [-128] * 9], 8, axis=1)
    return [*(square(filters(n, 9 * 116)) for n in (most, most + 1)), square(taps)]


def heavy_pairs():
    """Two products share the upper half of a word."""
    sizes = (127, 1), (127, 2), (64, 127), (65, 126), (127, 127)
    pairs = [(s * a, t * b) for a, b in sizes for s in (1, -1) for t in (1, -1)]
    pairs += [(-128, -128), (-128, -127), (-128, 127), (-128, 0), (-64, -128), (63, -128)]
    return [layer([*pairs, *(pair[::-1] for pair in pairs)], pixels=(1, 24))]


def far_heavy_pairs():
    """A heavy pair's place in its window is kept in 16 bits."""
    rows = (np.pad(np.full((2, 4), -128), ((0, 0), (depth - 4, 0))) for depth in (32764, 32772))
    return [layer(weights, pixels=(1, 1)) for weights in rows]


def largest_products():
    """Two products of -128 and -128 do not fit in a 16-bit lane."""
    return [layer(np.tile([[-128], [127]], (8, 16)), input_zero_point=127)]


def negated_weights():
    return [depthwise(np.tile([[lowest], [127]], (4, 9))) for lowest in (-127, -128)]


def largest_windows():
    weights = np.tile([[-128], [127]], (8, 9))
    return [depthwise(weights, input_zero_point=127), depthwise(weights, largest=2**31 - 1)]


def _squared(depth, scale, zero_point=127, rows=4):
    """A matrix times its transpose. By default each product can be 255**2."""
    matrix, output = tensor((1, rows, depth), 1, zero_point), tensor((1, rows, rows), scale, -100)
    return layers.single("BATCH_MATMUL", (matrix, matrix), output, adj_x=False, adj_y=True)


def deep_matmuls():
    return [_squared(depth, 2**22.5, rows=2) for depth in (16512, 16513)]


def paired_matmuls():
    """Four operands of -128 fill the upper half of a word."""
    return [_squared(2, 2**8.5, 0), _squared(255, 2**16.5)]


def matmul_zero_points():
    """`mt_rescale_right` adds the zero point before it shifts."""
    matrix = tensor((1, 2, 256), 1, 127)
    outputs = (tensor((1, 2, 2), 1 / shifting(right), 127) for right in (23, 24))
    flags = {"adj_x": False, "adj_y": True}
    return [layers.single("BATCH_MATMUL", (matrix, matrix), each, **flags) for each in outputs]


# Between the convolutions


def _binary(kind, output_scale, scales=(1, 1), zero_points=(-128, -128, 0)):
    *operands, output = map(partial(tensor, (1, 64)), (*scales, output_scale), zero_points)
    options = {} if kind == "SQUARED_DIFFERENCE" else {"fused_activation_function": "NONE"}
    options |= {"pot_scale_int16": False} if kind in ("ADD", "SUB") else {}
    return layers.single(kind, operands, output, **options)


def additions():
    """The largest results are just under and just over 128, which decides the fraction's bits."""
    return [_binary("ADD", scale, (1, 0.7)) for scale in (3.47, 3.3, 2**-12)]


def int16_additions():
    """Equal scales take the sum to -2**30, and the difference nearly to 2**30."""

    def of(kind, other_scale, activation):
        x, y, output = (tensor((1, 64), scale, 0, "int16") for scale in (1, other_scale, 1.9))
        options = {"fused_activation_function": activation, "pot_scale_int16": False}
        return layers.single(kind, (x, y), output, **options)

    return [of("ADD", 1, "NONE"), of("SUB", 1, "NONE"), of("SUB", 0.999, "RELU")]


def int16_products():
    """2**30 with the largest multiplier, and then with a factor that has no right shift."""
    x, y = (tensor((1, 64), 1, 0, "int16") for _ in range(2))
    outputs = (tensor((1, 64), 1 / f, 0, "int16") for f in ((1 - 2**-20) * 2**-15, 0.99))
    return [
        layers.single("MUL", (x, y), each, fused_activation_function="NONE") for each in outputs
    ]


def int16_squares():
    """Equal scales take the square to 2**30."""

    def of(other_scale):
        x, y, output = (tensor((1, 64), scale, 0, "int16") for scale in (1, other_scale, 2**17.1))
        return layers.single("SQUARED_DIFFERENCE", (x, y), output)

    return [of(1), of(0.999)]


def int16_matmuls(depths=(2, 255)):
    """Four operands of -32768 make 2**31."""

    def squared(depth):
        x, y = (tensor((1, 4, depth), 1, 0, "int16") for _ in range(2))
        output = tensor((1, 4, 4), 1.1 * depth * 2**15, 0, "int16")
        return layers.single("BATCH_MATMUL", (x, y), output, adj_x=False, adj_y=True)

    return list(map(squared, depths))


def deep_int16_matmuls():
    return int16_matmuls((16512, 16513))


def long_int16_softmaxes():
    """Each exponential takes 15 bits of the sum."""
    data, output = (tensor((1, 2**16), scale, 0, "int16") for scale in (10 / 65535, 2**-15))
    return [layers.single("SOFTMAX", (data,), output, beta=1.0)]


def products():
    """The largest product with the largest multiplier, and then too short a shift."""
    factors = (1 - 2**-20) * 2**-9, 0.99
    return [_binary("MUL", 1 / factor, zero_points=(-128, 127, 0)) for factor in factors]


def squares():
    ends = partial(_binary, "SQUARED_DIFFERENCE", zero_points=(-128, 127, -128))
    return [ends(1030, (1, 0.999)), ends(1030, (1, 2**-24))]


def _average(shape, window):
    return layers.pool(np.random.default_rng(0), "AVERAGE_POOL_2D", shape, window)


def pools():
    """Sums are in 16 bits, and are divided by multiplying."""
    return [_average((1, *window, 32), window) for window in ((4, 16), (2, 31), (4, 65))]


def global_averages():
    return [_average((1, 1, pixels, 4), (1, pixels)) for pixels in (256, 257)]


def softmaxes():
    """Each exponential takes 20 bits of the sum."""
    output = tensor((1, 4095), 2**-8, -128)
    return [layers.single("SOFTMAX", (tensor(output.shape, 0.1),), output, beta=1.0)]


def int16_softmaxes():
    """The longest shifts to the left and the right, with the largest multiplier, and past them."""
    output, shifts = tensor((2, 24), 2**-15, 0, "int16"), (14, 15, -16, -17)
    scales = ((1 - 2**-20) * 2**shift * 10 / 65535 for shift in shifts)
    sources = (tensor(output.shape, scale, 0, "int16") for scale in scales)
    return [layers.single("SOFTMAX", (data,), output, beta=1.0) for data in sources]


def log_softmaxes():
    output = tensor((2, 24), 2**-4, 127)
    sources = (tensor(output.shape, scale) for scale in (7.99, 0.0626, 31))
    return [layers.single("LOG_SOFTMAX", (data,), output) for data in sources]


def short_rescalings():
    """65,535 with the largest multiplier, with no shift, then with right shifts and left ones."""
    data = tensor((1, 64), 1, -32768, "int16")
    factors = ((1 - 2**-20) * 2.0**shift for shift in (0, -1, -8, 14, 15))
    outputs = (tensor(data.shape, 1 / factor, -32768, "int16") for factor in factors)
    return [layers.single("QUANTIZE", (data,), output) for output in outputs]


def norms():
    """The largest sum of squares, and the smallest, whose multipliers are the largest."""
    shapes = (1, 33025), (16, 1), (16, 2), (16, 5)
    pairs = ((tensor(shape, 1, 127), tensor(shape, 2**-7)) for shape in shapes)
    return [layers.single("L2_NORMALIZATION", (data,), output) for data, output in pairs]


def blends():
    """Bilinear weights have 20 fraction bits."""
    operands = tensor((1, 3, 3, 4)), layers.constant([7, 5])
    options = {"align_corners": False, "half_pixel_centers": True}
    return [layers.single("RESIZE_BILINEAR", operands, tensor((1, 7, 5, 4)), **options)]


EPILOGUES = signed_sums, rectified_sums, zero_points, large_factors, few_outputs
INT16 = far_steps, wide_sums, wide_factors
SMALL_CORE = stair_sums, large_factors, stairs, moved_stairs, heavy_pairs
VECTORS = {
    "vector_matrix": (signed_sums, large_factors, largest_products),
    "vector_depthwise": (largest_windows,),
    "vector_linear_addition": (additions,),
}
LADDERS = {
    "cortex-m4f": {
        "dsp_matrix": (*EPILOGUES, *INT16, packed_sums, packed_weights, compact_biases),
        "dsp_long_matrix": (
            long_fields,
            narrow_fields,
            long_segments,
            gained_sums,
            gained_zero_points,
            fitted_signs,
            fitted_stairs,
        ),
        "dsp_vector": (vector_sums, vector_weights, vector_biases),
        "dsp_long_thirds": (narrow_windows,),
        "dsp_sparse": (sparse_fields,),
        "dsp_winograd": (winograd_sums,),
        "dsp_winograd_4x4": (large_winograd_sums,),
        "dsp_sliding": (gains, largest_windows, wide_sums, fitted_stairs),
        "dsp_depthwise": (largest_windows,),
        "dsp_direct_depthwise": (largest_windows, compact_windows),
        "rescaled_addition": (additions, int16_additions),
        "dsp_product": (products,),
        "dsp_pool": (pools,),
        "dsp_global_average": (global_averages,),
        "linear_addition": (additions,),
        "narrow_product": (products,),
        "squared_difference": (squares,),
        "widened_matmul": (deep_matmuls, matmul_zero_points),
        "row_softmax": (softmaxes,),
        "int16_product": (int16_products,),
        "int16_squared_difference": (int16_squares,),
        "int16_matmul": (int16_matmuls,),
        "int16_softmax": (int16_softmaxes,),
        "row_log_softmax": (log_softmaxes,),
        "row_normalization": (norms,),
        "short_rescaling": (short_rescalings,),
        "bilinear_pixels": (blends,),
    },
    "cortex-m0plus": {
        "thumb1_matrix": (*SMALL_CORE, halved_sums, amplified_sums),
        "thumb1_int16_matrix": (far_steps, wide_halves),
        "small_depthwise": (largest_windows,),
        "small_direct_depthwise": (negated_weights,),
        "thumb1_matmul": (paired_matmuls,),
        "thumb1_addition": (additions,),
        "thumb1_product": (products,),
        "thumb1_arithmetic": (int16_additions, int16_products, squares, int16_squares),
        "int16_matmul": (int16_matmuls,),
        "rescaled_addition": (int16_additions,),
        "squared_difference": (squares,),
    },
    "rv32imc": {
        "riscv_matrix": (heavy_pairs, far_heavy_pairs),
        "small_depthwise": (largest_windows,),
    },
    "cortex-m55": {
        "helium_matrix": (*EPILOGUES, *INT16, largest_products),
        "helium_depthwise": (largest_windows,),
        "helium_window_depthwise": (largest_windows,),
    },
    "cortex-m3": {"int16_matmul": (deep_int16_matmuls,), "int16_softmax": (long_int16_softmaxes,)},
    "host": VECTORS,
    "rpi4": VECTORS,
    "rpi5": VECTORS,
}


_SLOW = "cortex-m3", "rpi4", "rpi5"


@cache
def _rungs(ladder):
    """Each layer, with its samples and the oracle's outputs for them."""
    graphs = ladder()
    inputs = list(map(samples, graphs))
    # TFLite Micro crashes where more than 512 classes are likely.
    outputs = map(reference_outputs if ladder is softmaxes else oracle_outputs, graphs, inputs)
    return list(zip(graphs, inputs, outputs, strict=True))


def _call(node, target, name, **knobs):
    """With the family of that name, or else with the most specialised one that is left."""
    families = {family.name: family for tier in schedules_for(node, target) for family in tier}
    family = families.get(name) or next(iter(families.values()), None)
    kernel = family and family.build({**next(iter(family.space())), **knobs})
    return Call.of(node, kernel), name in families


@pytest.mark.parametrize(
    "board",
    [pytest.param(board, marks=[pytest.mark.slow] * (board in _SLOW)) for board in LADDERS],
)
def test_kernels_are_exact_on_both_sides_of_their_bounds(board):
    needs.tool("qemu-aarch64") if "rpi" in board else needs.emulator_for(board)
    with loader_for(board) as loader:
        target, calls, inputs, expected = loader.board.target, [], {}, {}
        for family, ladders in LADDERS[board].items():
            for ladder in ladders:
                for number, (graph, given, outputs) in enumerate(_rungs(ladder)):
                    (node,), label = graph.nodes, f"{family}: {ladder.__name__}[{number}]"
                    node = node.substitute({node.output: replace(node.output)})
                    call, is_taken = _call(node, target, family)
                    assert is_taken or number > 0, f"{label} should be inside the bound"
                    calls.append(call)
                    inputs |= zip(graph.inputs, zip(*given, strict=True), strict=True)
                    expected[label] = np.ravel(outputs)
        nodes = tuple(call.node for call in calls)
        graph = Graph(tuple(inputs), tuple(node.output for node in nodes), nodes)
        library = Library("bounds", graph, target, calls)
        actual = device_outputs(loader, library, zip(*inputs.values(), strict=True))
    results = zip(expected.items(), zip(*actual, strict=True), strict=True)
    assert [label for (label, wanted), got in results if any(np.ravel(got) != wanted)] == []


def test_two_rounds_are_counted_above_a_full_field():
    """The long product's first round takes each sum to the end of its 21 bits."""
    graph = layer(np.pad(filters(2**13 - 1, 66), ((0, 0), (0, 66))))
    with loader_for("cortex-m4f") as loader:
        target, inputs = loader.board.target, samples(graph)
        call, _ = _call(*graph.nodes, target, "dsp_long_matrix", unroll=66)
        actual = device_outputs(loader, Library("rounds", graph, target, [call]), inputs)
    assert_same(actual, oracle_outputs(graph, inputs))


@pytest.mark.parametrize("ladder", [signed_sums, large_factors, few_outputs])
def test_the_intervals_by_which_channels_are_dropped_hold_every_output(ladder):
    for graph, _, outputs in _rungs(ladder):
        lowest, highest = Intervals(graph)[graph.outputs[0]]
        assert np.all((lowest <= np.array(outputs)) & (np.array(outputs) <= highest))


def _full_cell(exponent):
    """An LSTM whose gates stay open, and whose cell starts at each end of its range."""
    (node,) = lstm(np.random.default_rng(0), "int8", 1, 1, 1, 4).nodes
    cell, biases, ends = (
        node.inputs[-1],
        node.inputs[9:13],
        np.array([[32767, -32768] * 2], "int16"),
    )
    changes = {bias: replace(bias, data=np.full(4, 2**20, "int32")) for bias in biases}
    changes[biases[2]] = replace(biases[2], data=np.array([1, -1, -1, 1], "int32") << 20)
    changes[cell] = replace(cell, data=ends, quantization=layers.quantization(2.0**exponent))
    node = node.substitute(changes)
    return layers.single(node.kind, node.operands, node.output, **node.options | {"cell_clip": 0.0})


def test_a_full_lstm_cell_is_exact_at_each_end_of_its_scales():
    """Against plain loops, since TFLite Micro's cells start empty."""
    graph = load_model(layers.side_by_side(map(_full_cell, (-15, -4))))
    assert [tensor.data.max() for tensor in graph.state if tensor.dtype == "int16"] == [32767] * 2
    with loader_for("cortex-m4f") as loader:
        target, inputs = loader.board.target, samples(graph)
        calls, taken = zip(
            *(_call(n, target, "integer_lstm_cell") for n in graph.nodes), strict=True
        )
        assert sum(taken) == 2
        actual = device_outputs(loader, Library("cells", graph, target, calls), inputs)
    assert_same(actual, reference_outputs(graph, inputs))
