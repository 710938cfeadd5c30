"""Operators that normalise each row of the last axis."""

import math
from collections.abc import Callable

import numpy as np
from tvm import te, tirx

from microtune.model.graph import Node
from microtune.model.quantization import quantize_multiplier, rescale
from microtune.ops import tables
from microtune.ops.expressions import (
    address,
    cast,
    centred,
    float_call,
    int_call,
    is_quantized,
    real,
    rows_of,
    scaled,
)
from microtune.ops.operator import ACTIVATION_TYPES, Operator, require
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Expr

_INT32_MAX = 2**31 - 1
_COARSE_BITS = 12  # What a sum of exponentials drops where it would not fit in int32.
_LN_2 = round(math.log(2) * 2**26)


class _Rows:
    """The node's input as a matrix."""

    def __init__(self, node: Node, code: ComputeBuilder) -> None:
        self.shape = rows_of(node.inputs[0])
        self.data = code.read(node.inputs[0], self.shape)
        self._code = code

    def reduce(
        self, reducer: Callable[..., Expr], term: Callable[[Expr, Expr], Expr], name: str
    ) -> te.Tensor:
        k = te.reduce_axis((0, self.shape[1]), "k")
        return self.each(lambda row: reducer(term(row, k), axis=k), name)

    def each(self, value: Callable[[Expr], Expr], name: str) -> te.Tensor:
        return self._code.compute(self.shape[:1], value, name)

    def drops(self, dtype: str) -> Callable[[Expr, Expr], Expr]:
        """How far each element is below its row's largest."""
        top = self.reduce(te.max, lambda row, k: self.data[row, k], "top")
        return lambda row, k: cast(top[row], dtype) - cast(self.data[row, k], dtype)


def _clamped(value: Expr, dtype: str) -> Expr:
    return cast(int_call("mt_clamp", value, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def exponentials_of_drops(node: Node) -> tuple[np.ndarray, int, int]:
    """exp(-drop) for each drop that counts and then a 0, and the scaling that takes drops to Q5."""
    factor = node.options.get("beta", 1.0) * node.inputs[0].scale * 2**26
    require(factor > 1, "its input's scale is out of range")
    multiplier, shift = quantize_multiplier(min(factor, 2**31 - 1))
    drops = np.arange(min(tables.input_radius(5, shift), 255) + 1)
    values = tables.exp_of_negative(rescale(-drops, multiplier, shift), 5)
    return np.append(values, 0).astype(np.int32), multiplier, shift


class _Exponentials:
    """exp(-drop) for the 256 drops of an int8 input, and each row's sum of them in Q12.

    From 4,096 likely classes on, TFLite's sum wraps. Ours is then shifted right by `dropped` bits.
    """

    def __init__(self, node: Node, code: ComputeBuilder, rows: _Rows) -> None:
        values, self.multiplier, self.shift = exponentials_of_drops(node)
        self.radius = len(values) - 2
        table, self.drop = code.constant(values), rows.drops("int32")
        self.at = lambda row, k: table[tirx.min(self.drop(row, k), self.radius + 1)]
        self.dropped: Callable[[Expr], Expr | int] = lambda row: 0

        def term(row: Expr, k: Expr) -> Expr:
            return int_call("mt_shift_rounding", self.at(row, k), 12)

        if rows.shape[1] << 19 <= _INT32_MAX:
            self.totals = rows.reduce(te.sum, term, "total")
            return
        require(rows.shape[1] << 19 >> _COARSE_BITS <= _INT32_MAX, "its rows are too long")
        wide = rows.reduce(te.sum, lambda row, k: cast(term(row, k), "int64"), "wide")

        def either(row: Expr, usual: Expr, coarse: Expr) -> Expr:
            is_over = wide[row] > _INT32_MAX
            return tirx.if_then_else(is_over, cast(coarse, "int32"), cast(usual, "int32"))

        self.totals = rows.each(
            lambda row: either(row, wide[row], wide[row] >> _COARSE_BITS), "total"
        )
        self.dropped = lambda row: either(row, 0, _COARSE_BITS)


def _softmax_int8(node: Node, code: ComputeBuilder, rows: _Rows) -> te.Tensor:
    require(node.output.dtype in ("int8", "int16"), f"its output cannot be {node.output.dtype}")
    exponentials, limits = _Exponentials(node, code, rows), np.iinfo(node.output.dtype)
    inverse = rows.each(lambda row: int_call("mt_reciprocal", exponentials.totals[row]), "inverse")

    def result(row: Expr, k: Expr) -> Expr:
        share = int_call("mt_multiply_high", inverse[row], exponentials.at(row, k))
        bits = 43 - limits.bits - int_call("mt_leading_zeros", exponentials.totals[row])
        share = int_call("mt_shift_far", share, bits + exponentials.dropped(row))
        return _clamped(share + limits.min, node.output.dtype)

    return code.compute(rows.shape, result)


def int16_softmax_tables() -> list[np.ndarray]:
    """For `mt_interpolate`: exponentials from -10 to 0, and reciprocals from 1 to 2."""

    def exp(values: np.ndarray) -> np.ndarray:
        return np.exp(values.astype(np.float64)).astype(np.float32)

    return [
        tables.interpolation_table(exp, 10, 32767),
        tables.interpolation_table(lambda x: 1 / (1 + x), 1, -32768),
    ]


def int16_softmax_factor(node: Node) -> float:
    """From the input's steps to those of the exponentials' table."""
    return float(node.inputs[0].scale * node.options["beta"] / (10 / 65535))


def _softmax_int16(node: Node, code: ComputeBuilder, rows: _Rows) -> te.Tensor:
    exps, inverses = map(code.constant, int16_softmax_tables())
    factor, drop = int16_softmax_factor(node), rows.drops("int32")

    def exponential(row: Expr, k: Expr) -> Expr:
        return int_call("mt_interpolate", scaled(-drop(row, k), factor) + 32767, address(exps))

    if rows.shape[1] * 32767 <= _INT32_MAX:
        totals = rows.reduce(te.sum, exponential, "total")
    else:  # Where the sum saturates, every share is under half a step.
        wide = rows.reduce(te.sum, lambda row, k: cast(exponential(row, k), "int64"), "wide")
        totals = rows.each(lambda row: cast(tirx.min(wide[row], _INT32_MAX), "int32"), "total")
    zeros = rows.each(lambda row: int_call("mt_leading_zeros", totals[row]), "zeros")

    def result(row: Expr, k: Expr) -> Expr:
        position = ((totals[row] << (zeros[row] - 1) >> 13) + 1 >> 1) - 3 * 2**15
        inverse = int_call("mt_interpolate", position, address(inverses))
        share = int_call("mt_shift_rounding", exponential(row, k) * inverse, 31 - zeros[row])
        return _clamped(share, "int16")

    return code.compute(rows.shape, result)


def _softmax(node: Node, code: ComputeBuilder) -> te.Tensor:
    rows = _Rows(node, code)
    if is_quantized(node.inputs[0]):
        return (_softmax_int8 if node.inputs[0].dtype == "int8" else _softmax_int16)(
            node, code, rows
        )
    drop, beta = rows.drops("float32"), real(-node.options["beta"])
    exps = code.compute(
        rows.shape, lambda row, k: float_call("mt_expf", drop(row, k) * beta), "exps"
    )
    totals = rows.reduce(te.sum, lambda row, k: exps[row, k], "total")
    return code.compute(rows.shape, lambda row, k: exps[row, k] / totals[row])


def _log_softmax(node: Node, code: ComputeBuilder) -> te.Tensor:
    rows = _Rows(node, code)
    if not is_quantized(node.inputs[0]):
        drop = rows.drops("float32")
        totals = rows.reduce(te.sum, lambda row, k: float_call("mt_expf", -drop(row, k)), "total")
        logs = rows.each(lambda row: float_call("mt_logf", totals[row]), "logs")
        return code.compute(rows.shape, lambda row, k: -drop(row, k) - logs[row])

    exps = _Exponentials(node, code, rows)
    logs = rows.each(
        lambda row: int_call("mt_logarithm", exps.totals[row]) + exps.dropped(row) * _LN_2, "logs"
    )

    def result(row: Expr, k: Expr) -> Expr:
        # Past either limit, the difference in Q5 would overflow.
        drop = exps.drop(row, k)
        lowest = scaled(logs[row] + -(2**31), 2 ** (31 - exps.shift) / exps.multiplier)
        difference = int_call("mt_rescale", -drop, exps.multiplier, exps.shift) - logs[row]
        value = _clamped(int_call("mt_shift_rounding", difference, 22) + 127, "int8")
        return tirx.if_then_else(
            tirx.all(drop <= exps.radius, -drop > lowest), value, cast(-128, "int8")
        )

    return code.compute(rows.shape, result)


def _l2_normalization(node: Node, code: ComputeBuilder) -> te.Tensor:
    rows, source = _Rows(node, code), node.inputs[0]

    def value(row: Expr, k: Expr) -> Expr:
        return centred(rows.data[row, k], source) if is_quantized(source) else rows.data[row, k]

    squares = rows.reduce(te.sum, lambda row, k: value(row, k) * value(row, k), "squares")
    if is_quantized(source):
        return code.compute(
            rows.shape,
            lambda row, k: _clamped(
                int_call("mt_divide_by_root", value(row, k), squares[row], 7), "int8"
            ),
        )
    norms = rows.each(
        lambda row: tirx.max(float_call("mt_sqrtf", squares[row]), real(1e-6)), "norms"
    )
    return code.compute(rows.shape, lambda row, k: value(row, k) / norms[row])


OPERATORS = (
    Operator("SOFTMAX", ACTIVATION_TYPES, _softmax),
    Operator("LOG_SOFTMAX", ("int8", "float32"), _log_softmax),
    Operator("L2_NORMALIZATION", ("int8", "float32"), _l2_normalization),
)
