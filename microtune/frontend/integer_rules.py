"""The integer form of each layer, where TFLite's arithmetic stays within a step of the real result.

A rule is given the float node with its activations and its output already in int8 or int16. Its
constants are still floats, and one that was dequantised carries the scales that it came from.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from microtune.frontend.integer_storage import INTEGER_TYPES, most_steps, whole_steps
from microtune.frontend.integer_weights import WEIGHTED_KINDS, weighted_layer
from microtune.model.graph import Node, Quantization, constant
from microtune.ops.pooling import pool_axes

_PROBABILITIES = Quantization((1 / 256,), (-128,))
_LONGEST_SOFTMAX = 4095  # TFLite sums the exponentials with 12 integer bits.

_MAY_CHANGE_TYPE = (*WEIGHTED_KINDS, "MEAN", "SUM")
_ALSO_IN_INT16 = ("ADD", "SUB", "MUL", "AVERAGE_POOL_2D")


def integer_form(node: Node) -> list[Node]:
    """The nodes that make the output, or none if the layer has to stay in float."""
    types = {tensor.dtype for tensor in (*node.inputs, node.output) if not tensor.is_constant}
    if node.kind in _MAY_CHANGE_TYPE:
        has_kernel = types <= set(INTEGER_TYPES)
    else:
        has_kernel = types == {"int8"} or (types == {"int16"} and node.kind in _ALSO_IN_INT16)
    return _RULES[node.kind](node) if has_kernel and node.kind in _RULES else []


def _with_stored_constants(node: Node) -> list[Node]:
    """For a node of two operands, each with one scale and a zero point."""
    operands, limits = [], np.iinfo(node.output.dtype)
    for tensor in node.inputs:
        if tensor.is_constant:
            steps, scale = whole_steps(tensor), tensor.quantization
            if steps is None or not scale or len(scale.scales) > 1:
                return []
            stored = steps + tensor.zero_point
            if stored.min() < limits.min or stored.max() > limits.max:
                return []
            tensor = constant(tensor.name, np.asarray(stored, node.output.dtype), scale)
        operands.append(tensor)
    left, right = operands
    # Past these bounds, TFLite's intermediate results overflow or lose more than a step.
    if node.kind in ("ADD", "SUB"):
        spare_bits = 16 if node.output.dtype == "int8" else 11
        is_safe = max(left.scale, right.scale) / 2**spare_bits < node.output.scale
    else:
        is_safe = left.scale * right.scale < node.output.scale
        is_safe &= most_steps(left) * most_steps(right) < 2**31
    return [replace(node, operands=tuple(operands))] if is_safe else []


def _prelu(node: Node) -> list[Node]:
    return _with_stored_constants(node) if node.inputs[0].scale < 2**16 * node.output.scale else []


def _matrix_product(node: Node) -> list[Node]:
    return _with_stored_constants(node) if node.inputs[0].shape[-1] < 2**15 else []


def _reduction(node: Node) -> list[Node]:
    data = node.inputs[0]
    count, ratio = data.size // node.output.size, data.scale / node.output.scale
    return [node] if most_steps(data) * count * max(2 * ratio, 1) < 2**31 else []


def _average_pool(node: Node) -> list[Node]:
    """TFLite's keeps its input's scale. A depthwise layer of ones can have another."""
    data, (rows, columns) = node.inputs[0], pool_axes(node)
    if most_steps(data) * rows.taps * columns.taps >= 2**30:
        return []
    if data.scale < 1.9 * node.output.scale:
        return _rescaled(node, data.quantization)
    if rows.is_padded or columns.is_padded:
        return []
    share = 1 / (rows.taps * columns.taps)
    shares = np.full((data.shape[3], rows.taps, columns.taps, 1), share, np.float32)
    options = {name: value for name, value in node.options.items() if "filter" not in name}
    operands = data, constant("shares", shares, Quantization((share,), (0,)))
    return weighted_layer(replace(node, kind="CONV_2D", operands=operands, options=options))


def _softmax(node: Node) -> list[Node]:
    data = node.inputs[0]
    fits = data.shape[-1] <= _LONGEST_SOFTMAX and 2**-20 < data.scale < 16
    return _rescaled(node, _PROBABILITIES) if fits and node.output.scale >= 1 / 256 else []


def _bilinear(node: Node) -> list[Node]:
    """TFLite steps through the input in 1,024ths, so other steps would drift."""
    data, ends = node.inputs[0], node.options["align_corners"]
    sizes = zip(data.shape[1:3], node.output.shape[1:3], strict=True)
    drifts = any(512 * (old - ends) % max(new - ends, 1) for old, new in sizes)
    is_fine = not drifts and data.scale < 1.9 * node.output.scale
    return _rescaled(node, data.quantization) if is_fine else []


def _rescaled(node: Node, scale: Quantization | None) -> list[Node]:
    """For an operator whose output must have a certain scale."""
    if scale == node.output.quantization:
        return [node]
    between = replace(node.output, quantization=scale)
    rescaling = Node("QUANTIZE", (between,), node.outputs, {}, node.indices)
    return [replace(node, outputs=(between,)), rescaling]


_RULES: dict[str, Callable[[Node], list[Node]]] = {
    **dict.fromkeys(WEIGHTED_KINDS, weighted_layer),
    **dict.fromkeys(("ADD", "SUB", "MUL"), _with_stored_constants),
    **dict.fromkeys(("MEAN", "SUM"), _reduction),
    "AVERAGE_POOL_2D": _average_pool,
    "BATCH_MATMUL": _matrix_product,
    "PRELU": _prelu,
    "RESIZE_BILINEAR": _bilinear,
    "SOFTMAX": _softmax,
}
