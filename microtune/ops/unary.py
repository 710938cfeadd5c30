"""Elementwise operators with one operand: activations, and changes of type."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from tvm import te, tirx

from microtune.model.graph import Node, Tensor
from microtune.model.quantization import ACTIVATION_BOUNDS, quantize_multiplier, real_values
from microtune.ops import tables
from microtune.ops.expressions import (
    address,
    cast,
    centred,
    float_call,
    int_call,
    is_quantized,
    real,
    scaled,
    stored,
)
from microtune.ops.operator import ALL_TYPES, Operator, require
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Expr

# From a stored input to the stored output.
Rule = Callable[[Node, ComputeBuilder, Expr], Expr]


def elementwise(
    kind: str, fold: Callable[..., np.ndarray] | None = None, **rules: Rule
) -> Operator:
    """`rules` has one for each type of input."""

    def compute(node: Node, code: ComputeBuilder) -> te.Tensor:
        source = node.inputs[0]
        data = code.read(source, (source.size,))
        return code.compute((source.size,), lambda i: rules[source.dtype](node, code, data[i]))

    return Operator(kind, tuple(rules), compute, fold=fold, is_elementwise=True)


def _plain(function: Callable[[Expr], Expr]) -> Rule:
    return lambda node, code, x: function(x)


def _helper(name: str) -> Rule:
    return lambda node, code, x: float_call(name, x)


def _quantized(rule: Callable[[Node, Expr], Expr]) -> Rule:
    """`rule` works without zero points, and need not clamp."""

    def apply(node: Node, code: ComputeBuilder, x: Expr) -> Expr:
        require(node.output.quantization and node.inputs[0].scale > 0, "its tensors have no scale")
        return stored(rule(node, centred(x, node.inputs[0])), node.output)

    return apply


def _lookup(table: Callable[[Tensor, Tensor], np.ndarray]) -> Rule:
    def apply(node: Node, code: ComputeBuilder, x: Expr) -> Expr:
        require(is_quantized(node.inputs[0]) and is_quantized(node.output), "it changes the type")
        values = np.clip(table(node.inputs[0], node.output), -128, 127).astype(np.int8)
        return code.constant(values)[cast(x, "int32") + 128]

    return apply


def tabulated(function: Callable[[Node, np.ndarray], np.ndarray]) -> dict[str, Rule]:
    """LiteRT's rules for a float32 function: a table in int8, and interpolation in int16."""

    def narrow(node: Node, code: ComputeBuilder, x: Expr) -> Expr:
        return _lookup(partial(tables.tabulated_int8, partial(function, node)))(node, code, x)

    def wide(node: Node, code: ComputeBuilder, x: Expr) -> Expr:
        require(is_quantized(node.inputs[0]) and is_quantized(node.output), "it changes the type")
        step, unit = np.float32(node.inputs[0].scale), np.float32(node.output.scale)
        with np.errstate(all="ignore"):
            table = tables.tabulated_int16(partial(function, node), step, 0, unit)
        return cast(int_call("mt_interpolate", x, address(code.constant(table))), "int16")

    return {"int8": narrow, "int16": wide}


def _logarithms(node: Node, values: np.ndarray) -> np.ndarray:
    """Where there is none, LiteRT gives the output's lowest value."""
    lowest = np.iinfo(node.output.dtype).min - node.output.zero_point
    return np.where(
        values > 0, tables.in_single(np.log, values), lowest * np.float32(node.output.scale)
    )


def _square_root_int8(data: Tensor, output: Tensor) -> np.ndarray:
    """LiteRT rounds this one down."""
    inputs = np.float32(data.scale) * np.maximum(tables.centred_int8(data), 0).astype(np.float32)
    return np.trunc(np.sqrt(inputs) / np.float32(output.scale)) + output.zero_point


def _sign(node: Node, code: ComputeBuilder, x: Expr) -> Expr:
    zero, one = (tirx.const(value, node.output.dtype) for value in (0, 1))
    return tirx.Select(x > zero, one, tirx.Select(x < zero, -one, x))


def _bounded(kind: str) -> Operator:
    def rescaled(node: Node, code: ComputeBuilder, x: Expr) -> Expr:
        require(is_quantized(node.inputs[0]) and is_quantized(node.output), "it changes the type")
        return stored(scaled(centred(x, node.inputs[0]), _ratio(node)), node.output, kind)

    return elementwise(kind, int8=rescaled, float32=_clamped(*ACTIVATION_BOUNDS[kind]))


def _ratio(node: Node) -> float:
    return node.inputs[0].scale / node.output.scale


def _relu(node: Node, x: Expr) -> Expr:
    return scaled(tirx.max(x, 0), _ratio(node))


def _relu6(node: Node, code: ComputeBuilder, x: Expr) -> Expr:
    """TFLite Micro clamps the stored values, whatever the output's scale."""
    require(is_quantized(node.inputs[0]), "its input has no scale")
    return stored(centred(x, node.inputs[0]), node.inputs[0], "RELU6")


def _leaky_relu(node: Node, x: Expr) -> Expr:
    alpha = node.options["alpha"]
    falling = scaled(x, node.inputs[0].scale * abs(alpha) / node.output.scale)
    return tirx.if_then_else(x >= 0, scaled(x, _ratio(node)), -falling if alpha < 0 else falling)


def _absolute16(node: Node, code: ComputeBuilder, x: Expr) -> Expr:
    if node.inputs[0].quantization:
        return _quantized(_absolute)(node, code, x)
    return cast(tirx.max(cast(x, "int32"), -cast(x, "int32")), "int16")


def _absolute(node: Node, x: Expr) -> Expr:
    magnitude = tirx.max(x, -x)
    return (
        magnitude if node.inputs[0].scale == node.output.scale else scaled(magnitude, _ratio(node))
    )


def _reciprocal_root(node: Node, x: Expr) -> Expr:
    product = math.sqrt(node.inputs[0].scale) * node.output.scale
    multiplier, shift = quantize_multiplier(1 / product)
    require(-11 <= shift <= 30, "its scales are too far apart")
    result = int_call("mt_rescale", int_call("mt_divide_by_root", 1, x, 20), multiplier, shift - 20)
    return tirx.if_then_else(x > 0, result, 2**17)


def sigmoid_scaling(node: Node) -> tuple[int, int]:
    """The factor and the right shift that take an int16 LOGISTIC's or TANH's input to its table."""
    source, exact_scales = node.inputs[0], (2**-12, 2**-11) if node.kind == "TANH" else (2**-12,)
    require(is_quantized(source) and source.scale < 2, "its input's scale is out of range")
    if near := [scale for scale in exact_scales if abs(math.log2(source.scale / scale)) < 1e-3]:
        return int(near[0] * 3 * 4096), 0
    factor, shift = source.scale * 3 * 4096, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = 2 * factor, shift + 1
    return int(factor), shift


def _sigmoid16(helper: str) -> Rule:
    def apply(node: Node, code: ComputeBuilder, x: Expr) -> Expr:
        factor, shift = sigmoid_scaling(node)
        value = (cast(x, "int32") * factor + (1 << shift) // 2) >> shift
        table = code.constant(tables.sigmoid_steps())
        return cast(int_call(helper, value, address(table)), "int16")

    return apply


def _quantize(node: Node, code: ComputeBuilder, x: Expr) -> Expr:
    require(node.output.scale > 0, "its output has no scale")
    return stored(
        int_call("mt_round", float_call("mt_quotient", x, real(node.output.scale))), node.output
    )


def _dequantize(node: Node, code: ComputeBuilder, x: Expr) -> Expr:
    source = node.inputs[0]
    require(
        source.quantization and len(source.quantization.scales) == 1, "its input needs one scale"
    )
    return cast(centred(x, source), "float32") * real(source.scale)


def _fold_dequantize(node: Node, values: np.ndarray) -> np.ndarray:
    return real_values(node.inputs[0]) if node.inputs[0].quantization else values


def _cast(node: Node, code: ComputeBuilder, x: Expr) -> Expr:
    require(node.output.dtype in ALL_TYPES, f"its output cannot be {node.output.dtype}")
    source, dtype = node.inputs[0].dtype, node.output.dtype
    if dtype == "bool":
        return x != cast(0, source)
    if source == "float32" != dtype:  # C leaves the result undefined where it does not fit.
        is_wide = dtype in ("int64", "uint32")
        x = (
            tirx.call_pure_extern("int64", "mt_truncate_wide", x)
            if is_wide
            else int_call("mt_truncate", x)
        )
    return cast(x, dtype)


def _fits_output(node: Node, values: np.ndarray) -> bool:
    if values.dtype.kind != "f" or node.output.dtype in ("float32", "bool"):
        return True
    limits = np.iinfo(node.output.dtype)
    return bool(np.all((values > limits.min - 1.0) & (values < limits.max + 1.0)))


def _is_not_negative(node: Node, values: np.ndarray) -> bool:
    return values.dtype.kind == "f" or bool(np.all(values >= node.inputs[0].zero_point))


def _clamped(low: float, high: float) -> Rule:
    return lambda node, code, x: float_call("mt_clampf", x, real(low), real(high))


def _integers(rule: Rule) -> dict[str, Rule]:
    return {"int8": rule, "int16": rule}


_requantize = _quantized(lambda node, x: scaled(x, _ratio(node)))


def _look_up(node: Node, code: ComputeBuilder) -> te.Tensor:
    source, table = node.inputs
    data, values = code.read(source, (source.size,)), code.read(table)
    return code.compute((source.size,), lambda i: values[cast(data[i], "int32") + 128])


OPERATORS = (
    Operator("LOOKUP", ("int8",), _look_up, is_elementwise=True, is_internal=True),
    elementwise("ABS", int8=_quantized(_absolute), int16=_absolute16, float32=_helper("mt_absf")),
    elementwise(
        "NEG",
        int32=_plain(lambda x: cast(-cast(x, "int64"), "int32")),
        float32=_plain(lambda x: -x),
    ),
    elementwise("SQUARE", float32=_plain(lambda x: x * x)),
    replace(
        elementwise("SQRT", int8=_lookup(_square_root_int8), float32=_helper("mt_sqrtf")),
        is_defined=_is_not_negative,
        domain_operands=(0,),
    ),
    elementwise("SIGN", int32=_sign, float32=_sign),
    _bounded("RELU_N1_TO_1"),
    _bounded("RELU_0_TO_1"),
    replace(
        elementwise(
            "RSQRT",
            **_integers(_quantized(_reciprocal_root)),
            float32=_plain(lambda x: real(1) / float_call("mt_sqrtf", x)),
        ),
        is_defined=_is_not_negative,
        domain_operands=(0,),
    ),
    elementwise("LOG", **tabulated(_logarithms), float32=_helper("mt_logf")),
    elementwise("SIN", float32=_helper("mt_sinf")),
    elementwise("COS", float32=_helper("mt_cosf")),
    elementwise("FLOOR", float32=_helper("mt_floorf")),
    elementwise("CEIL", float32=_plain(lambda x: -float_call("mt_floorf", -x))),
    elementwise("ROUND", float32=_helper("mt_nearest_evenf")),
    elementwise(
        "EXP", **tabulated(lambda node, x: tables.in_single(np.exp, x)), float32=_helper("mt_expf")
    ),
    elementwise(
        "RELU",
        **_integers(_quantized(_relu)),
        float32=_plain(lambda x: tirx.Select(x < real(0), real(0), x)),
    ),
    elementwise("RELU6", **_integers(_relu6), float32=_clamped(0, 6)),
    elementwise(
        "LEAKY_RELU",
        **_integers(_quantized(_leaky_relu)),
        float32=lambda node, code, x: tirx.Select(x > real(0), x, x * real(node.options["alpha"])),
    ),
    elementwise(
        "ELU",
        int8=_lookup(tables.elu_int8),
        float32=_plain(lambda x: tirx.if_then_else(x < real(0), float_call("mt_expm1f", x), x)),
    ),
    elementwise(
        "HARD_SWISH",
        int8=_lookup(tables.hard_swish_int8),
        float32=_plain(
            lambda x: x * float_call("mt_clampf", x + real(3), real(0), real(6)) / real(6)
        ),
    ),
    elementwise(
        "LOGISTIC",
        int8=_lookup(tables.logistic_int8),
        int16=_sigmoid16("mt_logistic16"),
        float32=_helper("mt_logisticf"),
    ),
    elementwise(
        "TANH",
        int8=_lookup(tables.tanh_int8),
        int16=_sigmoid16("mt_tanh16"),
        float32=_helper("mt_tanhf"),
    ),
    elementwise(
        "QUANTIZE",
        **_integers(_requantize),
        float32=_quantize,
        uint8=_requantize,
        int32=_requantize,
    ),
    elementwise("DEQUANTIZE", _fold_dequantize, **_integers(_dequantize), uint8=_dequantize),
    replace(
        elementwise("CAST", lambda node, values: values, **dict.fromkeys(ALL_TYPES, _cast)),
        is_defined=_fits_output,
        domain_operands=(0,),
    ),
)
