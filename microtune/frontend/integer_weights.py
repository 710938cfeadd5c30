"""The integer form of a convolution, a transposed one, or a dense layer.

Batch normalisation often lies between such a layer and its quantiser. PyTorch's fake quantisers
also divide by its factors first, having multiplied the weights by them. All that is one factor and
one offset for each channel, which go into the weights' scales and the bias.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from microtune.frontend.graph_builder import ints
from microtune.frontend.integer_storage import INTEGER_TYPES, most_steps, step_range, whole_steps
from microtune.model.graph import Node, Quantization, Tensor, constant
from microtune.model.quantization import quantize_multiplier

WEIGHTED_KINDS = ("CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")

_NEGLIGIBLE_STEPS = 0.2  # Of the output. It may be one step from the real result in all.
_DEAD_FACTOR = 2.0**-8


class Affine(NamedTuple):
    """x * factors + offsets. Each is one number, or one for each channel of the last axis."""

    factors: np.ndarray = np.ones(1)
    offsets: np.ndarray = np.zeros(1)

    @classmethod
    def of(cls, node: Node) -> "Affine | None":
        """What the node does to its first operand, if it is of this form."""
        data, shape = node.inputs[0], node.output.shape
        if node.kind == "RESHAPE" and data.shape[-1:] == shape[-1:]:
            return cls()
        if node.kind not in ("ADD", "SUB", "MUL", "DIV") or data.shape != shape:
            return None
        other = node.inputs[1]
        is_by_channel = other.size == 1 or other.shape[-1] == other.size
        if other.data is None or other.dtype != "float32" or not is_by_channel:
            return None
        values = other.data.astype(np.float64).ravel()
        if node.kind in ("ADD", "SUB"):
            return cls(offsets=values if node.kind == "ADD" else -values)
        return cls(factors=values if node.kind == "MUL" else 1 / values)

    def after(self, first: "Affine") -> "Affine":
        return Affine(first.factors * self.factors, first.offsets * self.factors + self.offsets)

    @property
    def is_by_channel(self) -> bool:
        return max(self.factors.size, self.offsets.size) > 1


def data_position(node: Node) -> int:
    return 2 if node.kind == "TRANSPOSE_CONV" else 0


def identity_layer(data: Tensor, output: Tensor) -> Node:
    """A depthwise layer that copies an image, for an `Affine` that follows no other layer."""
    ones = np.ones((data.shape[-1], 1, 1, 1), np.float32)
    weights = constant("factors", ones, Quantization((1 / 127,), (0,)))
    options = {"padding": (0, 0), "stride_h": 1, "stride_w": 1}
    return Node("CONV_2D", (data, weights), (output,), options)


def weighted_layer(node: Node, then: Affine | None = None) -> list[Node]:
    """The nodes that make the output, or none if the layer has to stay in float."""
    place = data_position(node)
    data, filters, bias = node.inputs[place], node.inputs[1], node.optional(3 if place else 2)
    weights = whole_steps(filters)
    if weights is None or np.abs(weights).max() > 255 or (bias and bias.data is None):
        return []
    if data.dtype not in INTEGER_TYPES or data.is_constant:
        return []
    assert filters.quantization
    channels = _Channels(
        weights,
        np.broadcast_to(filters.quantization.scales, len(weights)),
        np.ravel(bias.data) if bias and bias.data is not None else np.zeros(len(weights)),
        data,
        node.output,
    ).scaled(then or Affine())
    channels = channels.without_dead_weights()
    if not channels.can_be_scaled:
        return []

    nodes, groups = [], data.shape[-1] // weights.shape[-1]
    weights, read = _split_wide_weights(channels.weights)
    if len(read) > filters.shape[-1]:
        repeated = (read + filters.shape[-1] * np.arange(groups)[:, None]).ravel()
        wider = replace(data, shape=(*data.shape[:-1], len(repeated)))
        axis = {"axis": len(data.shape) - 1}
        nodes.append(Node("GATHER", (data, ints(repeated)), (wider,), axis, node.indices))
        data = wider
    is_depthwise = groups > 1 and weights.shape[-1] == 1
    if is_depthwise:
        options = {**node.options, "depth_multiplier": len(weights) // groups}
        node = replace(node, kind="DEPTHWISE_CONV_2D", options=options)
        weights = weights.transpose(3, 1, 2, 0)

    # From int16, TFLite sums these two kinds in 64 bits, and others if their bias has that many.
    fits_32_bits = channels.largest_scaled_sum < 2**31
    sums_in_64_bits = data.dtype == "int16" and (is_depthwise or place or not fits_32_bits)
    if not (channels.fits_64_bits if sums_in_64_bits else fits_32_bits):
        return []
    offsets = channels.wide_bias if sums_in_64_bits else np.rint(channels.bias).astype(np.int32)
    is_one_scale = len(filters.quantization.scales) == len(set(channels.scales)) == 1
    scales = channels.scales[: 1 if is_one_scale else None]
    zeros = (0,) * len(scales)
    stored = constant(filters.name, weights, Quantization(tuple(scales), zeros, 3 * is_depthwise))
    biases = constant("bias", offsets, Quantization(tuple(data.scale * scales), zeros))
    operands = (node.inputs[0], stored, data, biases) if place else (data, stored, biases)
    return [*nodes, replace(node, operands=operands)]


class _Channels(NamedTuple):
    """A layer's numbers. The first axis of each array is the output's channel."""

    weights: np.ndarray  # In steps.
    scales: np.ndarray
    real_bias: np.ndarray
    data: Tensor
    output: Tensor

    def scaled(self, affine: Affine) -> "_Channels":
        # A factor that was divided out and multiplied in again is 1, but for float32's rounding.
        factors = np.where(np.abs(affine.factors - 1) < 1e-6, 1, affine.factors)
        scales = self.scales * np.where(factors, np.abs(factors), 1)
        return self._replace(
            weights=(self.weights.T * np.sign(factors).astype(np.int32)).T,
            scales=scales.astype(np.float32).astype(np.float64),
            real_bias=self.real_bias * affine.factors + affine.offsets,
        )

    def without_dead_weights(self) -> "_Channels":
        """Where weights do nothing, their scale may be too fine or too coarse for the bias."""
        is_dead = np.abs(self._product_range).max(0) * self.factors < _NEGLIGIBLE_STEPS
        is_mended = is_dead & (self._has_coarse_bias | (np.abs(self.bias) >= 2**30))
        scale = np.float32(_DEAD_FACTOR * self.output.scale / self.data.scale)
        return self._replace(
            weights=(self.weights.T * ~is_mended).T, scales=np.where(is_mended, scale, self.scales)
        )

    @property
    def factors(self) -> np.ndarray:
        """From a sum of products to steps of the output."""
        return self.data.scale * self.scales / self.output.scale

    @property
    def bias(self) -> np.ndarray:
        """In the units of the sums, and not yet rounded."""
        return np.asarray(self.real_bias / (self.data.scale * self.scales))

    @property
    def _has_coarse_bias(self) -> np.ndarray:
        return np.asarray(np.abs(self.bias - np.rint(self.bias)) * self.factors > _NEGLIGIBLE_STEPS)

    @property
    def can_be_scaled(self) -> bool:
        is_finite = np.isfinite([self.factors, self.bias]).all()
        return bool(is_finite and not self._has_coarse_bias.any())

    @property
    def _product_range(self) -> np.ndarray:
        """The lowest and the highest sum of products, over every input."""
        rows = self.weights.reshape(len(self.weights), -1)
        rising, falling = (part(rows, 0).sum(1, dtype=float) for part in (np.maximum, np.minimum))
        low, high = step_range(self.data)
        return np.stack([low * rising + high * falling, high * rising + low * falling])

    @property
    def _largest_sums(self) -> np.ndarray:
        """With the bias or without, since kernels add it first or last."""
        return np.asarray(np.abs(self._product_range).max(0) + np.abs(np.rint(self.bias)))

    @property
    def largest_scaled_sum(self) -> float:
        """A factor over a half shifts its sum left before it multiplies."""
        return float(np.max(self._largest_sums * np.maximum(2 * self.factors, 1)))

    @property
    def fits_64_bits(self) -> bool:
        """The sum times a 15-bit multiplier, and then the result in 32 bits."""
        sums = self._largest_sums + most_steps(self.output) / self.factors
        return bool(np.all((sums < 2**47) & (sums * self.factors < 2**30) & (self.factors < 2**7)))

    @property
    def wide_bias(self) -> np.ndarray:
        """For a sum in 64 bits, whose multiplier TFLite rounds by up to 1 part in 2**15.

        That is two steps at the far end of an int16 output whose zero point is at the other. So the
        bias takes out the error at the middle of the range, which leaves one step at either end.
        """
        multipliers = np.array([quantize_multiplier(factor)[0] for factor in self.factors])
        rounded = np.minimum((multipliers + 2**15) >> 16, 2**15 - 1) << 16
        excess = np.where(multipliers, rounded / np.maximum(multipliers, 1) - 1, 0)
        middle = -self.output.zero_point / self.factors
        return np.rint(self.bias - excess * middle).astype(np.int64)


def _split_wide_weights(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights in int8, and the input channel that each of their last indices reads.

    TFLite's weights have no zero point, and less theirs, uint8 weights may not fit in int8. A
    channel that has such a weight is read again, for what is left over.
    """
    parts, channels, wanted = [], [], np.arange(weights.shape[-1])
    while len(wanted):
        parts.append(np.clip(weights, -128, 127))
        channels.append(wanted)
        rest = weights - parts[-1]
        is_left = rest.reshape(-1, len(wanted)).any(0)
        weights, wanted = rest[..., is_left], wanted[is_left]
    return np.concatenate(parts, -1).astype(np.int8), np.concatenate(channels)
