"""Elementwise operators with two operands, which broadcast."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from tvm import te, tirx

from microtune.model.graph import Node
from microtune.model.quantization import quantize_multiplier
from microtune.ops.expressions import (
    cast,
    centred,
    element,
    float_call,
    fused_activation,
    int_call,
    is_quantized,
    real,
    scaled,
    stored,
)
from microtune.ops.operator import ACTIVATION_TYPES, Operator, require
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Expr

Rule = Callable[[Node, Expr, Expr], Expr]

_WITH_INT32 = (*ACTIVATION_TYPES, "int32")
_WITH_INT64 = (*_WITH_INT32, "int64")


def addition_factors(node: Node) -> tuple[int, float, float, float]:
    """For ADD and SUB: how far the operands are shifted left, their factors, and the result's."""
    left, right = node.inputs
    shift, common = 15 if left.dtype == "int16" else 20, 2 * max(left.scale, right.scale)
    return shift, left.scale / common, right.scale / common, common / (2**shift * node.output.scale)


def _add(node: Node, x: Expr, y: Expr) -> Expr:
    shift, first, second, last = addition_factors(node)
    x, y = scaled(x * 2**shift, first), scaled(y * 2**shift, second)
    return scaled(x + y if node.kind == "ADD" else x - y, last)


def product_factor(node: Node) -> float:
    return node.inputs[0].scale * node.inputs[1].scale / node.output.scale


def _multiply(node: Node, x: Expr, y: Expr) -> Expr:
    return scaled(x * y, product_factor(node))


def quotient_scaling(node: Node) -> tuple[int, int]:
    return quantize_multiplier(node.inputs[0].scale / (node.inputs[1].scale * node.output.scale))


def _divide(node: Node, x: Expr, y: Expr) -> Expr:
    return int_call("mt_divide", x, y, *quotient_scaling(node))


def _wrapping(rule: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    """Signed overflow is undefined in C, so integers go through unsigned ones, which wrap round."""

    def apply(x: Expr, y: Expr) -> Expr:
        if (dtype := str(x.ty.dtype)) not in ("int32", "int64"):
            return rule(x, y)
        return cast(rule(cast(x, f"u{dtype}"), cast(y, f"u{dtype}")), dtype)

    return apply


def _quotient(x: Expr, y: Expr) -> Expr:
    if str(x.ty.dtype) == "float32":
        return x / y
    product = _wrapping(lambda x, y: x * y)(x, y)  # For the two divisors that can trap.
    return tirx.if_then_else(tirx.all(y != 0, y != -1), tirx.truncdiv(x, y), product)


def _fold_quotient(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x - np.fmod(x, y)) // y


def _floored(part: str) -> Callable[[Expr, Expr], Expr]:
    def divide(x: Expr, y: Expr) -> Expr:
        if (dtype := str(x.ty.dtype)) != "float32":
            quotient = _quotient(x, y)
            rest = _wrapping(lambda x, y: x - y)(x, _wrapping(lambda x, y: x * y)(quotient, y))
            is_above = cast(tirx.all(y != 0, rest != 0, (rest < 0) != (y < 0)), dtype)
            return quotient - is_above if part == "quotient" else rest + is_above * y
        return float_call(f"mt_floored_{part}", x, y)

    return divide


def _sum_of_all(node: Node, code: ComputeBuilder) -> te.Tensor:
    require(len({(t.shape, t.dtype) for t in node.inputs}) == 1, "its operands differ")
    source, output = node.inputs[0], node.output
    terms = [code.read(tensor, (tensor.size,)) for tensor in node.inputs]

    def total(i: Expr) -> Expr:
        if not is_quantized(source):
            return sum((term[i] for term in terms[1:]), terms[0][i])
        # TFLite Micro starts from a stored zero, not from a real one.
        steps = sum((centred(term[i], source) for term in terms), -source.zero_point)
        shifted = int_call("mt_shift_left", steps, 19)
        return stored(scaled(shifted, source.scale / (2**19 * output.scale)), output)

    return code.compute((source.size,), total)


def _has_no_zero(node: Node, divisors: np.ndarray) -> bool:
    is_float_division = (node.kind, node.output.dtype) == ("DIV", "float32")
    return is_float_division or not np.any(divisors == node.inputs[1].zero_point)


def _dividing(operator: Operator) -> Operator:
    return replace(operator, is_defined=_has_no_zero, domain_operands=(1,))


def difference_factors(node: Node) -> tuple[int, float, float, float]:
    """As `addition_factors`, for SQUARED_DIFFERENCE."""
    left, right = node.inputs
    shift, common = 0 if left.dtype == "int16" else 7, 2 * max(left.scale, right.scale)
    last = common * common / (4**shift * node.output.scale)
    return shift, left.scale / common, right.scale / common, last


def _squared_difference(node: Node, x: Expr, y: Expr) -> Expr:
    shift, first, second, last = difference_factors(node)
    gap = scaled(x * 2**shift, first) - scaled(y * 2**shift, second)
    return scaled(gap * gap, last)


def _prelu(node: Node, x: Expr, alpha: Expr) -> Expr:
    data, slopes = node.inputs
    rising = scaled(x, data.scale / node.output.scale)
    falling = scaled(x * alpha, data.scale * slopes.scale / node.output.scale)
    return tirx.if_then_else(x >= 0, rising, falling)


def _binary(
    kind: str,
    dtypes: tuple[str, ...],
    plain: Callable[[Expr, Expr], Expr],
    quantized: Rule | None = None,
    fold: Callable[..., np.ndarray] | None = None,
) -> Operator:
    """Without a `quantized` rule, `plain` works on the stored values of every type."""

    def compute(node: Node, code: ComputeBuilder) -> te.Tensor:
        (left, right), output = node.inputs, node.output
        is_alike = right.dtype == left.dtype or (kind, left.dtype, right.dtype) == (
            "PRELU",
            "int16",
            "int8",
        )
        require(is_alike and output.dtype == left.dtype, "its tensors differ in type")
        shape = np.broadcast_shapes(left.shape, right.shape)
        flat = (left.size,) if left.shape == right.shape else None
        first, second = code.read(left, flat), code.read(right, flat)

        def result(*index: Expr) -> Expr:
            x, y = element(first, index), element(second, index)
            if not quantized:
                return plain(x, y)
            if all(map(is_quantized, (left, right, output))):
                value = quantized(node, centred(x, left), centred(y, right))
            else:
                value = plain(x, y)
            return stored(value, output, fused_activation(node))

        return code.compute(flat or shape, result)

    def fold_shapes(node: Node, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        is_plain = node.output.dtype in ("int32", "int64") and fused_activation(node) == "NONE"
        return fold(x, y) if fold and is_plain else NotImplemented

    return Operator(kind, dtypes, compute, fold=fold_shapes, is_elementwise=True)


OPERATORS = (
    _binary("ADD", _WITH_INT64, _wrapping(lambda x, y: x + y), _add, np.add),
    _binary("SUB", _WITH_INT64, _wrapping(lambda x, y: x - y), _add, np.subtract),
    _binary("MUL", _WITH_INT64, _wrapping(lambda x, y: x * y), _multiply, np.multiply),
    _dividing(
        _binary("DIV", ("int8", "int32", "int64", "float32"), _quotient, _divide, _fold_quotient)
    ),
    _binary("MINIMUM", _WITH_INT64, tirx.min, fold=np.minimum),
    _binary("MAXIMUM", _WITH_INT64, tirx.max, fold=np.maximum),
    _binary(
        "SQUARED_DIFFERENCE",
        _WITH_INT32,
        _wrapping(lambda x, y: (x - y) * (x - y)),
        _squared_difference,
    ),
    _binary("PRELU", ACTIVATION_TYPES, lambda x, y: tirx.Select(x >= real(0), x, x * y), _prelu),
    Operator("ADD_N", ("int8", "float32"), _sum_of_all, is_elementwise=True),
    _dividing(
        _binary("FLOOR_DIV", ("int32", "float32"), _floored("quotient"), fold=np.floor_divide)
    ),
    _dividing(
        _binary("FLOOR_MOD", ("int32", "int64", "float32"), _floored("remainder"), fold=np.mod)
    ),
)
