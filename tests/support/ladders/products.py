"""Ladders for the bounds on how products are packed and summed."""

from functools import partial

import numpy as np

from tests.support import layers
from tests.support.extremes import filters, layer, tensor
from tests.support.ladders.requantising import compact, depthwise, shifting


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
    return compact(partial(layer, pixels=(1, 1)), 4)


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
