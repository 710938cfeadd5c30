"""Layers whose sums are as large as a test says, and the inputs that take them there."""

import math

import numpy as np

from microtune.model.graph import Quantization, Tensor
from tests.support import layers

# Of a channel's weights. Kernels pair channels, so each sign is in an even and an odd place.
_SIGNS = np.array([1, -1, -1, 1])


def tensor(shape, scale=1.0, zero_point=0, dtype="int8"):
    return Tensor("tensor", tuple(shape), dtype, layers.quantization(scale, zero_point))


def signs(depth):
    """A fixed mixture, which `samples` matches along each input's last axis."""
    return np.where(np.arange(depth) % 3 == 1, -1, 1)


def filters(total, depth):
    """Six rows of weights whose magnitudes each sum to `total`: four of one sign, and two mixed."""
    sizes = np.diff(np.arange(depth + 1) * total // depth)
    return np.vstack([np.outer(_SIGNS, sizes), sizes * signs(depth), -sizes * signs(depth)])


def layer(
    weights,
    factors=None,
    *,
    largest=None,
    bias=0,
    kind="CONV_2D",
    window=(1, 1),
    pixels=(1, 6),
    dtype="int8",
    bias_dtype="int32",
    input_zero_point=0,
    zero_point=0,
    activation="NONE",
):
    """A layer with a row of `weights` for each channel, and no padding.

    With `largest`, the biases make the even channels' sums reach it, and the odd ones' reach minus
    it. `factors` take the sums to outputs. By default they put the largest just inside the type.
    """
    weights, limits = np.array(weights, np.int64), np.iinfo(dtype)
    channels = len(weights)
    assert weights.min() >= -128 and weights.max() <= 127
    ends = weights * (limits.min - input_zero_point), weights * (limits.max - input_zero_point)
    lowest, highest = np.minimum(*ends).sum(1), np.maximum(*ends).sum(1)
    if largest is not None:
        bias = np.where(np.arange(channels) % 2, -largest - lowest, largest - highest)
    bias = np.clip(bias + 0 * lowest, np.iinfo(bias_dtype).min, np.iinfo(bias_dtype).max)
    if factors is None:
        factors = 0.9 * limits.max / np.maximum(-lowest - bias, highest + bias)
    scales = tuple(np.resize(factors, channels).astype(np.float32).tolist())

    options = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
    options |= {"dilation_h_factor": 1, "dilation_w_factor": 1}
    weights, axis = weights.reshape(channels, *window, -1), 0
    if kind == "DEPTHWISE_CONV_2D":
        weights, axis, options["depth_multiplier"] = weights.transpose(3, 1, 2, 0), 3, 1
    shape = (1, *(np.add(pixels, window) - 1).tolist(), weights.shape[3])
    operands = (
        tensor(shape, 1, input_zero_point, dtype),
        layers.constant(weights, "int8", Quantization(scales, (0,) * channels, axis)),
        layers.constant(bias, bias_dtype, Quantization(scales, (0,) * channels)),
    )
    output = tensor((1, *pixels, channels), 1, zero_point, dtype)
    return layers.single(kind, operands, output, fused_activation_function=activation, **options)


def samples(graph):
    """Inputs at the ends of their type, with and against the signs of `filters`, and near them."""
    rng = np.random.default_rng(0)

    def values(source):
        low, high, shape = np.iinfo(source.dtype).min, np.iinfo(source.dtype).max, source.shape
        matching, coins = signs(shape[-1]) > 0, rng.integers(0, 2, shape)
        near_ends = np.where(matching, low + coins, high - coins)
        by_pixel = np.resize([0, 1, 1, 0, 0], math.prod(shape[:-1])).reshape(*shape[:-1], 1)
        are_high = (0, 1, matching, ~matching, by_pixel, coins)
        every = (
            *(np.where(is_high, high, low) for is_high in are_high),
            near_ends,
            rng.integers(low, high + 1, shape),
        )
        return [np.broadcast_to(each, shape).astype(source.dtype) for each in every]

    return [list(sample) for sample in zip(*map(values, graph.inputs), strict=True)]
