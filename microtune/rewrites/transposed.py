"""TRANSPOSE_CONV as an ordinary convolution, which has fast kernels.

With a stride of s, every s-th output uses the same taps. So each of those phases is a convolution
of its own. They run as one, side by side in the channels, and are then interleaved.
"""

import math
from dataclasses import replace

import numpy as np

from microtune.model.graph import Node, Quantization, constant
from microtune.ops.convolution import cropped_before


def as_convolution(node: Node) -> list[Node]:
    """Any other node stays as it is, and so does one whose phases would be mostly zeros."""
    if node.kind != "TRANSPOSE_CONV":
        return [node]
    (filters, source), bias, output = node.inputs[1:3], node.optional(3), node.output
    strides = np.array([node.options["stride_h"], node.options["stride_w"]])
    is_known = filters.is_constant and (not bias or bias.is_constant)
    if not is_known or np.any(strides > 2 * np.array(filters.shape[1:3])):
        return [node]

    weights, count = _phase_weights(np.asarray(filters.data), strides), math.prod(strides)
    skipped, offsets = np.divmod(cropped_before(node), strides)
    sizes = -(-(offsets + output.shape[1:3]) // strides)
    phases = replace(output, shape=(output.shape[0], *sizes.tolist(), len(weights)))
    quantization = filters.quantization
    if quantization:
        scales = np.tile(np.broadcast_to(quantization.scales, filters.shape[0]), count)
        quantization = Quantization(tuple(scales), (0,) * len(scales))
    # A bias's type is what tells a convolution how wide its sums are.
    dtype = {"float32": "float32", "int8": "int32", "int16": "int64"}[source.dtype]
    biases = np.asarray(bias.data).ravel() if bias else np.zeros(filters.shape[0])
    operands = (
        source,
        constant(filters.name, weights, quantization),
        constant("bias", np.tile(biases, count).astype(dtype)),
    )
    padding = np.subtract(weights.shape[1:3], 1) - skipped
    options = {**node.options, "stride_h": 1, "stride_w": 1, "padding": tuple(padding.tolist())}
    if count == 1:
        return [Node("CONV_2D", operands, node.outputs, options, node.indices)]
    spacing = {"strides": tuple(strides.tolist()), "offsets": tuple(offsets.tolist())}
    return [
        Node("CONV_2D", operands, (phases,), options, node.indices),
        Node("INTERLEAVE", (phases,), node.outputs, spacing, node.indices),
    ]


def _phase_weights(filters: np.ndarray, strides: np.ndarray) -> np.ndarray:
    """Shaped [row phase, column phase and channel][row][column][input], with the taps reversed."""
    channels, *taps, depth = filters.shape
    (high, wide), (rows, columns) = strides, -(-np.array(taps) // strides)
    margins = (0, 0), (0, rows * high - taps[0]), (0, columns * wide - taps[1]), (0, 0)
    split = np.pad(filters, margins).reshape(channels, rows, high, columns, wide, depth)
    by_phase = split[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5)
    return by_phase.reshape(-1, rows, columns, depth)
