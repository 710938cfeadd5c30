"""Ladders for the layers between the convolutions."""

from functools import partial

import numpy as np

from tests.support import layers
from tests.support.extremes import tensor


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
