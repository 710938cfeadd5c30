"""Pools, and reductions along axes."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from tvm import te, tirx

from microtune.model.graph import Node
from microtune.model.quantization import quantize_multiplier
from microtune.model.window import Axis, window_axes
from microtune.ops.expressions import (
    cast,
    centred,
    float_call,
    fused_activation,
    int_call,
    is_quantized,
    real,
    scaled,
    stored,
)
from microtune.ops.operator import ACTIVATION_TYPES, Operator, axis_of, integers, require
from microtune.ops.window import check_window, taps
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Expr, Kernel
from microtune.tir.loops import LoopBuilder


def pool_axes(node: Node) -> tuple[Axis, Axis]:
    return window_axes(node, (node.options["filter_height"], node.options["filter_width"]))


def taps_inside(axis: Axis, output: Expr) -> Expr:
    """How many of an output's taps are not in the padding."""
    if not axis.is_padded:
        return axis.taps
    start = output * axis.stride - axis.before
    return tirx.min(start + axis.taps, axis.input) - tirx.max(start, 0)


def pooled(node: Node, total: Expr, count: Expr) -> Expr:
    """The output, from the sum or maximum of a window's stored values. Pools never rescale."""
    if node.output.dtype == "float32":
        result = total if node.kind == "MAX_POOL_2D" else total / cast(count, "float32")
        result = float_call("mt_sqrtf", result) if node.kind == "L2_POOL_2D" else result
    else:
        is_average = node.kind == "AVERAGE_POOL_2D"
        result = centred(int_call("mt_average", total, count) if is_average else total, node.output)
    return stored(result, node.output, fused_activation(node))


def _pool(node: Node, code: ComputeBuilder) -> te.Tensor:
    rows, columns = pool_axes(node)
    check_window(node, rows, columns)
    source, shape = node.inputs[0], node.output.shape
    require(source.shape[3] == shape[3], "it changes the number of channels")
    require(source.dtype == node.output.dtype, "it changes the type")
    data, dtype = code.read(source), "int32" if is_quantized(node.output) else "float32"

    def total(n: Expr, y: Expr, x: Expr, channel: Expr) -> Expr:
        window = taps(rows, columns, y, x)
        value = cast(data[n, window.row, window.column, channel], dtype)
        if node.kind == "MAX_POOL_2D":
            return te.max(window.or_else(value, tirx.min_value(dtype)), axis=window.axes)
        value = value * value if node.kind == "L2_POOL_2D" else value
        return te.sum(window.or_else(value, cast(0, dtype)), axis=window.axes)

    totals = code.reduction(shape, total)
    return code.compute(
        shape,
        lambda n, y, x, c: pooled(
            node, totals[n, y, x, c], taps_inside(rows, y) * taps_inside(columns, x)
        ),
    )


class _Reduction:
    """The first operand, split into the axes that the second lists and those that are kept."""

    def __init__(self, node: Node, code: ComputeBuilder) -> None:
        self.source = source = node.inputs[0]
        self.axes = sorted({axis_of(source, axis) for axis in integers(node.inputs[1], "axes")})
        self.kept = [size for axis, size in enumerate(source.shape) if axis not in self.axes]
        self.count = source.size // math.prod(self.kept)
        self._data = code.read(source)

    def at(self, index: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
        """An element that goes into the output at `index`, and the axes that it runs over."""
        reduced = {axis: te.reduce_axis((0, self.source.shape[axis]), "k") for axis in self.axes}
        kept = iter(index)
        full = [
            reduced[axis] if axis in reduced else next(kept)
            for axis in range(len(self.source.shape))
        ]
        return self._data(*full or [0]), list(reduced.values()) or [te.reduce_axis((0, 1), "k")]

    def element(self, reducer: Callable[..., Expr], dtype: str) -> Callable[..., Expr]:
        def reduced(*index: Expr) -> Expr:
            value, axes = self.at(index)
            return reducer(cast(value, dtype), axis=axes)

        return reduced


def sum_scaling(node: Node, count: int) -> tuple[int, int]:
    """The multiplier and the shift of a quantised MEAN or SUM."""
    multiplier, shift = quantize_multiplier(node.inputs[0].scale / node.output.scale)
    require(shift <= 30, "its scales are too far apart")
    if node.kind == "MEAN":
        bits = min(count.bit_length() - 1, 31 + shift)
        multiplier, shift = (multiplier << bits) // count, shift - bits
    return multiplier, shift


def summed(node: Node, total: Expr, count: int) -> Expr:
    """The output of a MEAN or SUM, from the sum of `count` stored values."""
    source, output = node.inputs[0], node.output
    if not is_quantized(source):
        return total / real(count) if node.kind == "MEAN" else cast(total, output.dtype)
    centred_total = total - source.zero_point * count
    return stored(int_call("mt_rescale", centred_total, *sum_scaling(node, count)), output)


def _sum(node: Node, code: ComputeBuilder) -> te.Tensor:
    reduction = _Reduction(node, code)
    plain = node.output.dtype.replace("int", "uint")  # Which wraps round.
    dtype = "int32" if is_quantized(reduction.source) else plain
    totals = code.reduction(reduction.kept, reduction.element(te.sum, dtype))
    return code.compute(reduction.kept, lambda *i: summed(node, totals(*i or [0]), reduction.count))


def _extreme(node: Node, code: ComputeBuilder) -> te.Tensor:
    reduction = _Reduction(node, code)
    reducer = te.max if node.kind == "REDUCE_MAX" else te.min
    return code.compute(reduction.kept, reduction.element(reducer, reduction.source.dtype))


def _of_flags(node: Node, code: ComputeBuilder) -> te.Tensor:
    reduction, reducer = _Reduction(node, code), te.min if node.kind == "REDUCE_ALL" else te.max
    extreme = code.reduction(reduction.kept, reduction.element(reducer, "int32"))
    return code.compute(reduction.kept, lambda *index: extreme(*index or [0]) > 0)


def _product(node: Node, builder: ComputeBuilder) -> Kernel:
    """LiteRT rescales a quantised product after each factor, so their order matters."""
    source, output, code = node.inputs[0], node.output, LoopBuilder()
    axes = sorted({axis_of(source, axis) for axis in integers(node.inputs[1], "axes")})
    kept, count = [a for a in range(len(source.shape)) if a not in axes], source.size // output.size
    data, result, is_float = code.tensor(source), code.tensor(output), not is_quantized(source)
    total = code.scratch(1, "float32" if is_float else "int32", "total")

    def factor(i: Expr, k: Expr) -> Expr:
        at = 0
        for number, some in ((i, kept), (k, axes)):
            for axis in reversed(some):
                at += number % source.shape[axis] * math.prod(source.shape[axis + 1 :])
                number //= source.shape[axis]
        return data[at] if is_float else centred(data[at], source)

    def times(value: Expr) -> Expr:
        if is_float:
            return total[0] * value
        multiplier, shift = quantize_multiplier(source.scale / output.scale ** (1 / count))
        require(shift < 8, "its scales are too far apart")
        return int_call(
            "mt_rescale_wide", cast(total[0], "int64") * cast(value, "int64"), multiplier, shift
        )

    with code.loop(output.size) as i:
        code.store(total, 0, factor(i, 0))
        with code.loop(count - 1, "k") as k:
            code.store(total, 0, times(factor(i, k + 1)))
        code.store(result, i, stored(times(1), output))
    return code.finish()


def _folding(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    def fold(node: Node, values: np.ndarray, axes: np.ndarray) -> np.ndarray:
        is_plain = values.dtype.name in ("int32", "int64", "bool")
        return function(values, tuple(axes.flat)) if is_plain else NotImplemented

    return fold


def _running_sum(node: Node, builder: ComputeBuilder) -> Kernel:
    source, output, code = node.inputs[0], node.output, LoopBuilder()
    require((source.shape, source.dtype) == (output.shape, output.dtype), "it changes the type")
    axis = axis_of(source, integers(node.inputs[1], "axis")[0])
    size, inner = source.shape[axis], math.prod(source.shape[axis + 1 :])
    is_float = not is_quantized(source)
    data, result = code.tensor(source), code.tensor(output)
    total = code.scratch(1, "float32" if is_float else "int32", "total")
    value = total[0]
    if is_quantized(output):
        shifted = int_call("mt_shift_left", value, 19)
        value = stored(scaled(shifted, source.scale / (2**19 * output.scale)), output)
    with code.loop(source.size // (size * inner)) as i, code.loop(inner, "k") as k:
        code.store(total, 0, -source.zero_point)  # TFLite Micro starts from a stored zero.
        with code.loop(size, "j") as j:
            at = (i * size + (size - 1 - j if node.options["reverse"] else j)) * inner + k
            term = data[at] if is_float else centred(data[at], source)
            steps = [(total, 0, total[0] + term), (result, at, value)]
            for step in steps[:: -1 if node.options["exclusive"] else 1]:
                code.store(*step)
    return code.finish()


def _position_of_extreme(node: Node, code: ComputeBuilder) -> te.Tensor:
    reduction = _Reduction(node, code)
    require(len(reduction.axes) == 1, "it takes one axis")
    require(node.output.dtype in ("int32", "int64"), "its output must be int32 or int64")
    reducer = te.max if node.kind == "ARG_MAX" else te.min
    best = code.compute(reduction.kept, reduction.element(reducer, reduction.source.dtype), "best")

    def first(*index: Expr) -> Expr:
        value, (k,) = reduction.at(index)
        position = tirx.Select(value == best(*index or [0]), k.var, reduction.count)
        return te.min(cast(position, "int32"), axis=k)

    # The search for the best starts from a finite float, so a row of infinities matches nowhere.
    found = code.reduction(reduction.kept, first)
    return code.compute(
        reduction.kept, lambda *i: cast(found(*i or [0]) % reduction.count, node.output.dtype)
    )


OPERATORS = (
    Operator("AVERAGE_POOL_2D", ACTIVATION_TYPES, _pool),
    Operator("MAX_POOL_2D", ACTIVATION_TYPES, _pool),
    Operator("L2_POOL_2D", ("float32",), _pool),
    Operator("CUMSUM", ("int8", "float32"), _running_sum),
    Operator("REDUCE_ALL", ("bool",), _of_flags, _folding(np.all)),
    Operator("REDUCE_ANY", ("bool",), _of_flags, _folding(np.any)),
    Operator("MEAN", ACTIVATION_TYPES, _sum),
    Operator("SUM", (*ACTIVATION_TYPES, "int32", "int64"), _sum, _folding(np.sum)),
    Operator("REDUCE_MAX", (*ACTIVATION_TYPES, "int32", "int64"), _extreme, _folding(np.max)),
    Operator("REDUCE_MIN", (*ACTIVATION_TYPES, "int32", "int64"), _extreme, _folding(np.min)),
    Operator("REDUCE_PROD", ACTIVATION_TYPES, _product, _folding(np.prod)),
    Operator("ARG_MAX", ACTIVATION_TYPES, _position_of_extreme),
    Operator("ARG_MIN", ACTIVATION_TYPES, _position_of_extreme),
)
