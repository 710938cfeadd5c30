"""Operators that sum products: convolutions, dense layers and matrix products."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from tvm import te, tirx

from microtune.model.convolution import Convolution
from microtune.model.graph import Node, Tensor, constant
from microtune.model.quantization import output_factors, quantize_multiplier
from microtune.model.window import Axis
from microtune.ops.expressions import (
    by_channel,
    cast,
    element,
    fused_activation,
    int_call,
    is_quantized,
    stored,
)
from microtune.ops.operator import ACTIVATION_TYPES, Operator, require
from microtune.ops.window import check_window, taps
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Expr

Epilogue = Callable[[Expr, Expr], Expr]


def _check_filters(data: Tensor, filters: Tensor) -> None:
    is_float = data.dtype == "float32"
    allowed = ("float32",) if is_float else ("int8", data.dtype)
    require(filters.dtype in allowed, f"it cannot have {filters.dtype} weights")
    require(is_float or (is_quantized(data) and filters.quantization), "its weights have no scale")


def epilogue(
    node: Node, code: ComputeBuilder, bias: Tensor | None, factors: np.ndarray | None
) -> Epilogue:
    """From a sum and its channel to the stored output. Float layers have no `factors`."""
    biases = code.read(bias, (bias.size,)) if bias else None
    if factors is not None:
        pairs = np.array([quantize_multiplier(factor) for factor in factors], np.int32)
        require(pairs[:, 1].max() <= 30, "its scales are too far apart")
        multipliers = by_channel(code, pairs[:, 0], "multipliers")
        shifts = by_channel(code, pairs[:, 1].astype(np.int8), "shifts")

    def finish(total: Expr, channel: Expr) -> Expr:
        dtype = str(total.ty.dtype)
        if biases is not None:
            total = total + cast(biases[channel], dtype)
        if factors is not None:
            helper = "mt_rescale_wide" if dtype == "int64" else "mt_rescale"
            total = int_call(helper, total, multipliers[channel], shifts[channel])
        return stored(total, node.output, fused_activation(node))

    return finish


def _product(data: Expr, weight: Expr, zero_points: tuple[int, int], dtype: str) -> Expr:
    if dtype == "float32":
        return data * weight
    product = (cast(data, "int32") - zero_points[0]) * (cast(weight, "int32") - zero_points[1])
    return cast(product, dtype)


def _check_bias(bias: Tensor | None, data: Tensor, channels: int) -> None:
    allowed = {"float32": ("float32",), "int8": ("int32",), "int16": ("int32", "int64")}
    if bias:
        require(bias.dtype in allowed[data.dtype], f"it cannot have a {bias.dtype} bias")
        require(bias.size == channels, "its bias does not fit its weights")


def _check_output(data: Tensor, output: Tensor) -> None:
    allowed = ("float32",) if data.dtype == "float32" else ("int8", "int16")
    require(output.dtype in allowed, f"it cannot make {output.dtype} from {data.dtype}")


def _checked(node: Node) -> Convolution:
    data, filters = node.inputs[:2]
    _check_filters(data, filters)
    conv = Convolution.of(node)
    depth = conv.rows.taps * conv.columns.taps * conv.group_depth
    if node.kind == "FULLY_CONNECTED":
        require(
            node.options.get("weights_format", "DEFAULT") == "DEFAULT", "its weights are shuffled"
        )
        require(data.size == conv.columns.input * depth, "its weights do not fit its input")
    else:
        check_window(node, conv.rows, conv.columns)
    divides = conv.in_channels % conv.groups == 0 and conv.out_channels % conv.groups == 0
    require(
        divides and filters.size == conv.out_channels * depth, "its weights do not fit its shapes"
    )
    _check_output(data, node.output)
    _check_bias(node.optional(2), data, conv.out_channels)
    return conv


def _convolution(node: Node, code: ComputeBuilder) -> te.Tensor:
    conv = _checked(node)
    rows, columns, depth = conv.rows, conv.columns, conv.group_depth
    data = code.read(conv.input, (conv.batch, rows.input, columns.input, conv.in_channels))
    is_depthwise = node.kind == "DEPTHWISE_CONV_2D"
    layout = (1, conv.out_channels) if is_depthwise else (conv.out_channels, depth)
    filters = code.read(node.inputs[1], (layout[0], rows.taps, columns.taps, layout[1]))
    factors = conv.factors if is_quantized(conv.output) else None
    finish = epilogue(node, code, node.optional(2), factors)
    zero_points = conv.input.zero_point, conv.filter_zero_point

    def total(n: Expr, y: Expr, x: Expr, channel: Expr) -> Expr:
        window, k = taps(rows, columns, y, x), te.reduce_axis((0, depth), "k")
        first = channel // (conv.out_channels // conv.groups) * depth
        value = data[n, window.row, window.column, first + k]
        weight = (
            filters(0, *window.axes, channel) if is_depthwise else filters(channel, *window.axes, k)
        )
        product = _product(value, weight, zero_points, conv.accumulator)
        return te.sum(window.or_else(product, cast(0, conv.accumulator)), axis=[*window.axes, k])

    shape = (conv.batch, rows.output, columns.output, conv.out_channels)
    totals = code.reduction(shape, total)
    return code.compute(shape, lambda *index: finish(totals(*index), index[3]))


def _accumulator(data: Tensor) -> str:
    return {"float32": "float32", "int8": "int32", "int16": "int64"}[data.dtype]


def cropped_before(node: Node) -> list[int]:
    """The rows and the columns that a TRANSPOSE_CONV drops from the start of its output."""
    if (padding := node.options["padding"]) != "SAME":
        return [0, 0] if padding == "VALID" else list(padding)
    strides = node.options["stride_h"], node.options["stride_w"]
    axes = zip(node.output.shape[1:3], node.inputs[1].shape[1:3], strides, strict=True)
    return [Axis(size, -(-size // stride), taps, stride).after // 2 for size, taps, stride in axes]


def _transposed_convolution(node: Node, code: ComputeBuilder) -> te.Tensor:
    (weights, source), output, bias = node.inputs[1:3], node.output, node.optional(3)
    _check_filters(source, weights)
    _check_output(source, output)
    channels, height, width, depth = weights.shape
    _check_bias(bias, source, channels)
    (batch, *sizes, in_channels), (out_batch, *out_sizes, out_channels) = source.shape, output.shape
    require(
        (batch, depth, channels) == (out_batch, in_channels, out_channels),
        "its weights do not fit its shapes",
    )
    strides = node.options["stride_h"], node.options["stride_w"]
    require(min(strides) > 0 and len(sizes) == len(out_sizes) == 2, "its window is invalid")
    data, filters = code.read(source), code.read(weights)
    factors = None
    if is_quantized(output):
        factors = np.broadcast_to(output_factors(source, weights, output), channels)
    finish = epilogue(node, code, bias, factors)

    def source_of(position: Expr, tap: Expr, axis: int) -> tuple[Expr, Expr]:
        """The input that a tap scatters to this position, and whether there is one."""
        offset, stride = position + cropped_before(node)[axis] - tap, strides[axis]
        return offset // stride, tirx.all(
            offset >= 0, offset % stride == 0, offset < sizes[axis] * stride
        )

    def total(n: Expr, y: Expr, x: Expr, channel: Expr) -> Expr:
        axes = [te.reduce_axis((0, size), "k") for size in (height, width, depth)]
        (row, has_row), (column, has_column) = source_of(y, axes[0], 0), source_of(x, axes[1], 1)
        operands = data[n, row, column, axes[2]], filters(channel, *axes)
        product = _product(*operands, (source.zero_point, 0), _accumulator(source))
        zero = cast(0, _accumulator(source))
        return te.sum(tirx.if_then_else(tirx.all(has_row, has_column), product, zero), axis=axes)

    totals = code.reduction(output.shape, total)
    return code.compute(output.shape, lambda *index: finish(totals(*index), index[3]))


def matrix_sizes(node: Node) -> tuple[int, int, int]:
    """The rows, depth and columns of a BATCH_MATMUL."""
    left, right = node.inputs
    rows, depth = left.shape[-2:][:: -1 if node.options.get("adj_x") else 1]
    right_depth, columns = right.shape[-2:][:: -1 if node.options.get("adj_y") else 1]
    require(depth == right_depth, "its matrices do not fit each other")
    return rows, depth, columns


def _batch_matmul(node: Node, code: ComputeBuilder) -> te.Tensor:
    left, right = node.inputs
    _check_filters(left, right)
    _check_output(left, node.output)
    rows, depth, columns = matrix_sizes(node)
    shape = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), rows, columns)
    first, second = code.read(left), code.read(right)
    factors = output_factors(left, right, node.output) if is_quantized(left) else None
    require(factors is None or len(factors) == 1, "its weights are quantised by channel")
    finish = epilogue(node, code, None, factors)

    def total(*index: Expr) -> Expr:
        *batch, row, column = index
        k = te.reduce_axis((0, depth), "k")
        x = element(first, [*batch, *((k, row) if node.options.get("adj_x") else (row, k))])
        y = element(second, [*batch, *((column, k) if node.options.get("adj_y") else (k, column))])
        return te.sum(
            _product(x, y, (left.zero_point, right.zero_point), _accumulator(left)), axis=k
        )

    totals = code.reduction(shape, total)
    return code.compute(shape, lambda *index: finish(totals(*index), 0))


def as_dense(node: Node) -> Node:
    """A product with one constant matrix as the dense layer that it is. Others stay as they are."""
    if node.kind != "BATCH_MATMUL" or node.options.get("adj_x"):
        return node
    data, weights = node.inputs
    _, depth, columns = matrix_sizes(node)
    if not weights.is_constant or weights.size != depth * columns or data.dtype == "int16":
        return node
    matrix = np.asarray(weights.data).reshape(weights.shape[-2:])
    rows = constant(
        weights.name, matrix if node.options.get("adj_y") else matrix.T, weights.quantization
    )
    return replace(node, kind="FULLY_CONNECTED", operands=(data, rows), options={})


def _macs(node: Node) -> int:
    return Convolution.of(node).macs


OPERATORS = (
    Operator("CONV_2D", ACTIVATION_TYPES, _convolution, macs=_macs),
    Operator("DEPTHWISE_CONV_2D", ACTIVATION_TYPES, _convolution, macs=_macs),
    Operator("FULLY_CONNECTED", ACTIVATION_TYPES, _convolution, macs=_macs),
    Operator(
        "TRANSPOSE_CONV",
        ACTIVATION_TYPES,
        _transposed_convolution,
        macs=lambda node: node.inputs[1].size * node.inputs[2].size // node.inputs[2].shape[-1],
        data_operand=2,
    ),
    Operator(
        "BATCH_MATMUL",
        ACTIVATION_TYPES,
        _batch_matmul,
        macs=lambda node: node.output.size * matrix_sizes(node)[1],
    ),
)
