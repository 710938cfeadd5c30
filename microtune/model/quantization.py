"""TFLite Micro's fixed-point arithmetic, on compile-time values.

Scales are combined in double precision throughout, as the `tflite-micro` wheel does. Older source
rounds some products and ratios to float32 first, which moves about one int8 output in a million.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from microtune.model.graph import Tensor

ACTIVATION_BOUNDS = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}
CLAMP = "CLAMP"


def round_half_away(value: float) -> int:
    return int(math.copysign(math.floor(abs(value) + 0.5), value))


def quantize_multiplier(real: float) -> tuple[int, int]:
    """Return (multiplier, shift) such that real is about multiplier * 2**(shift - 31)."""
    fraction, shift = math.frexp(real)
    multiplier = round_half_away(fraction * 2**31)
    if multiplier == 2**31:
        multiplier, shift = 2**30, shift + 1
    return (multiplier, shift) if shift >= -31 else (0, 0)


def real_values(tensor: Tensor) -> np.ndarray:
    """Of a quantised constant, in float32."""
    assert tensor.quantization and tensor.data is not None
    shape = [-1 if axis == tensor.quantization.axis else 1 for axis in range(len(tensor.shape))]
    values = tensor.data - np.array(tensor.quantization.zero_points, np.float32).reshape(shape)
    return np.asarray(values * np.array(tensor.quantization.scales, np.float32).reshape(shape))


def output_factors(data: Tensor, filters: Tensor, output: Tensor) -> np.ndarray:
    """What takes a sum of products to the output's scale: one factor, or one for each channel."""
    scales = filters.quantization.scales if filters.quantization else (0.0,)
    return np.array([data.scale * scale / output.scale for scale in scales])


def rescale(values: ArrayLike, multiplier: ArrayLike, shift: ArrayLike) -> np.ndarray:
    """Scale int32 values by a quantised multiplier, rounding twice as TFLite Micro does."""
    shift = np.asarray(shift, np.int64)
    left, right = np.maximum(shift, 0), np.maximum(-shift, 0)
    widened = (np.asarray(values, np.int64) << left).astype(np.int32).astype(np.int64)
    return shift_rounding(multiply_high(widened, multiplier), right)


def least_rescaled_to(levels: np.ndarray, multiplier: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The least values for which `rescale` reaches those levels, with a shift to the right."""
    rounding = np.where(right > 0, (1 << right >> 1) - (levels <= 0), 0)
    products = (np.clip((levels << right) - rounding, -(2**31), 2**31) << 31) - 2**30
    return -(-products // np.maximum(multiplier, 1))


def multiply_high(left: ArrayLike, right: ArrayLike) -> np.ndarray:
    """The product of two numbers with 31 fraction bits."""
    return (np.asarray(left, np.int64) * np.asarray(right, np.int64) + 2**30) >> 31


def shift_rounding(values: np.ndarray, bits: np.ndarray | int) -> np.ndarray:
    """Divide by a power of two, rounding halves away from zero."""
    mask = (1 << bits) - 1
    return (values >> bits) + ((values & mask) > (mask >> 1) + (values < 0))


def clamp_between(low: int, high: int) -> str:
    """A fused activation that only rewrites make, and no file has. Its bounds are stored values."""
    return f"{CLAMP} {low} {high}"


def activation_range(activation: str, output: Tensor) -> tuple[int, int]:
    """The lowest and highest stored values of a quantised output, after a fused activation."""
    if activation.startswith(CLAMP):
        lowest, highest = map(int, activation.split()[1:])
        return lowest, highest
    limits = np.iinfo(output.dtype)

    def stored(bound: float) -> int:
        if math.isinf(bound):
            return limits.max if bound > 0 else limits.min
        steps = round_half_away(float(np.float32(bound / output.scale)))
        return min(max(output.zero_point + steps, limits.min), limits.max)

    low, high = ACTIVATION_BOUNDS[activation]
    return stored(low), stored(high)
