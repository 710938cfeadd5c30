"""Choosing scales and zero points, as TFLite's quantisation specification lays down."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from microtune.model.graph import Quantization, Tensor, constant

Range = tuple[float, float]

HUGE = 1e8  # A mask, or the padding of a pool, has such a value in place of infinity.


def range_of(values: np.ndarray) -> Range:
    """It includes 0, which padding needs to be exact."""
    is_ordinary = np.abs(values) < HUGE
    return (
        float(values.min(initial=0, where=is_ordinary)),
        float(values.max(initial=0, where=is_ordinary)),
    )


def for_range(span: Range, dtype: str) -> Quantization:
    """int8 fits the range closely, and int16 is symmetric about 0."""
    low, high = span if span[1] - span[0] > 1e-9 else (0, 1)
    if dtype == "int16":
        return Quantization((max(-low, high) / 32767,), (0,))
    scale = (high - low) / 255
    return Quantization((scale,), (round(-low / scale) - 128,))


def stored(tensor: Tensor, dtype: str, quantization: Quantization) -> Tensor:
    """The tensor in integers, with its data if it has any."""
    result = replace(tensor, dtype=dtype, quantization=quantization)
    if tensor.data is None:
        return result
    shape = [-1 if axis == quantization.axis else 1 for axis in range(len(tensor.shape))]
    scales, limits = np.reshape(quantization.scales, shape), np.iinfo(dtype)
    steps = np.rint(np.nan_to_num(tensor.data) / scales) + quantization.zero_points[0]
    return replace(result, data=np.asarray(steps.clip(limits.min, limits.max), dtype, order="C"))


def symmetric(tensor: Tensor, dtype: str = "int8") -> Tensor:
    """Weights with one scale, and no zero point."""
    largest = float(np.abs(np.asarray(tensor.data)).max()) or 1.0
    return stored(tensor, dtype, Quantization((largest / np.iinfo(dtype).max,), (0,)))


def rounded_weights(weights: Tensor, axis: int | None, least: np.ndarray | float = 0.0) -> Tensor:
    """int8, with a scale for each channel along `axis` or else one. No scale is under `least`."""
    values = np.abs(np.asarray(weights.data))
    if axis is None:
        largest = values.max(keepdims=True).ravel()
    else:
        largest = np.moveaxis(values, axis, 0).reshape(weights.shape[axis], -1).max(1)
    floor = np.maximum(least, 1e-6 * (largest.max() or 1) / 127)
    scales = tuple(np.maximum(largest / 127, floor).astype(np.float32))
    return stored(weights, "int8", Quantization(scales, (0,) * len(scales), axis or 0))


def weights_and_bias(
    weights: Tensor, bias: Tensor, data: Tensor, axis: int | None, least: Sequence[float] = (0,)
) -> tuple[Tensor, Tensor]:
    """No scale is under `least`."""
    offsets = np.asarray(bias.data).ravel()
    reach = np.abs(offsets).max(keepdims=True) if axis is None else np.abs(offsets)
    # Where the weights are tiny beside the bias, their scale grows until the bias fits in 30 bits.
    rounded = rounded_weights(weights, axis, np.maximum(reach / data.scale / 2**30, least))
    assert rounded.quantization
    scales = np.array(rounded.quantization.scales, np.float32) * np.float32(data.scale)
    return rounded, stored(
        constant(bias.name, offsets),
        "int32" if data.dtype == "int8" else "int64",
        Quantization(tuple(scales), rounded.quantization.zero_points),
    )
