"""QuantizeLinear, DequantizeLinear, and the operators that stand for a float one between the two.

They are all converted to that form, and `integer_layers` then makes integer layers of it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from microtune.frontend.graph_builder import GraphBuilder
from microtune.frontend.integer_storage import SIGNED_FORMS, Storage
from microtune.frontend.layers import arithmetic, movement
from microtune.frontend.layers.movement import cast
from microtune.frontend.onnx.call import NARROW, Call, Convert, Converter, for_any_type
from microtune.frontend.onnx.operators import elementwise, layers, resize, windows
from microtune.frontend.onnx.standard import dtype_name
from microtune.model.graph import Quantization, Tensor, constant
from microtune.ops.operator import ALL_TYPES, axis_of, require

_EXACT_PRODUCTS = 2**24 // 255**2  # So many products of bytes add up exactly in float32.
_UNIT = Quantization((1.0,), (0,))
_PLAIN_CLIP = elementwise.CONVERTERS["Clip"]
_STORED_TYPES = (*NARROW, "uint16")


def _constant_scale(scale: Tensor, zero: Tensor | None) -> Quantization | None:
    require(scale.dtype == "float32", f"its scale must be float32, not {scale.dtype}")
    if scale.data is None or (zero and zero.data is None) or len(scale.shape) > 1:
        return None
    zeros = np.asarray(zero.data).astype(int).ravel() if zero else np.zeros(scale.size, int)
    is_usable = np.all(np.isfinite(scale.data) & (scale.data > 0))
    return Quantization(tuple(scale.data.flat), tuple(zeros.tolist())) if is_usable else None


def _spread(graph: GraphBuilder, values: Tensor, data: Tensor, axis: int, block: int) -> Tensor:
    """Scales or zero points, as floats that broadcast over the data."""
    values = cast(graph, values, "float32")
    if values.size == 1:
        return graph.reshape(values, ())
    axis = axis_of(data, axis)
    if block:
        return movement.take(graph, values, movement.positions(data.shape[axis]) // block, axis)
    return arithmetic.along(graph, values, data, axis) if len(values.shape) == 1 else values


def _centred(
    graph: GraphBuilder, data: Tensor, zero: Tensor | None, axis: int, block: int = 0
) -> Tensor:
    values = cast(graph, data, "float32")
    return (
        graph.elementwise("SUB", values, _spread(graph, zero, data, axis, block))
        if zero
        else values
    )


def _dequantized(
    graph: GraphBuilder, call: Call, first: int, axis: int = 1, block: int = 0
) -> Tensor:
    """The input at `first`, with the scale and the zero point that follow it."""
    data, scale, zero = call.tensor(first), call.tensor(first + 1), call.optional(first + 2)
    fixed = _constant_scale(scale, zero)
    if fixed and scale.size == 1 and not data.is_constant and data.dtype in _STORED_TYPES:
        return _real(graph, movement.with_scale(graph, data, fixed))
    factors = _spread(graph, scale, data, axis, block)
    values = graph.elementwise("MUL", _centred(graph, data, zero, axis, block), factors)
    if fixed and values.is_constant and data.item_bytes <= 2:
        return replace(values, quantization=Storage(data.dtype, fixed).signed.quantization)
    return values


def _real(graph: GraphBuilder, data: Tensor) -> Tensor:
    return graph.elementwise("DEQUANTIZE", data, dtype="float32")


def _stored(graph: GraphBuilder, data: Tensor, dtype: str, scale: Quantization) -> Tensor:
    if dtype in SIGNED_FORMS:
        data = _stored(graph, data, *Storage(dtype, scale).signed)
    return graph.elementwise("QUANTIZE", data, dtype=dtype, quantization=scale)


def _quantized(
    graph: GraphBuilder,
    data: Tensor,
    call: Call,
    first: int,
    dtype: str,
    axis: int = 1,
    block: int = 0,
) -> Tensor:
    """With the scale at `first`, and the zero point after it, whose type overrules `dtype`."""
    scale, zero = call.tensor(first), call.optional(first + 1)
    dtype = zero.dtype if zero else dtype
    require(dtype in _STORED_TYPES, f"its output cannot have the type {dtype}")
    if (fixed := _constant_scale(scale, zero)) and scale.size == 1:
        return _stored(graph, data, dtype, fixed)
    steps = graph.elementwise("DIV", data, _spread(graph, scale, data, axis, block))
    offsets = zero and _spread(graph, zero, data, axis, block)
    steps = arithmetic.affine(graph, graph.elementwise("ROUND", steps), None, offsets)
    steps = graph.elementwise("MAXIMUM", steps, np.iinfo(dtype).min)
    return cast(graph, graph.elementwise("MINIMUM", steps, np.iinfo(dtype).max), dtype)


def _quantize(graph: GraphBuilder, call: Call) -> Tensor:
    get = call.attributes.get
    call.attributes.ignore("saturate")  # It applies to 8-bit floats only.
    call.attributes.choice("precision", 0, 1)
    dtype = dtype_name(code) if (code := get("output_dtype", 0)) else "uint8"
    data = cast(graph, call.data, "float32")
    return _quantized(graph, data, call, 1, dtype, get("axis", 1), get("block_size", 0))


def _dequantize(graph: GraphBuilder, call: Call) -> Tensor:
    call.attributes.choice("output_dtype", 0, 1)
    get = call.attributes.get
    return _dequantized(graph, call, 0, get("axis", 1), get("block_size", 0))


def _bias(graph: GraphBuilder, call: Call, position: int) -> Tensor | None:
    """An int32 bias has the product of the scales of the input and the weights."""
    if not (bias := call.optional(position)):
        return None
    scales = graph.elementwise("MUL", call.tensor(1), call.tensor(4))
    return graph.elementwise("MUL", cast(graph, bias, "float32"), scales)


def _convolution(graph: GraphBuilder, call: Call) -> Tensor:
    operands = _dequantized(graph, call, 0), _dequantized(graph, call, 3, 0), _bias(graph, call, 8)
    return _quantized(graph, windows.convolution(graph, call.given(*operands)), call, 6, "uint8")


def _matmul(graph: GraphBuilder, call: Call) -> Tensor:
    operands = _dequantized(graph, call, 0, -2), _dequantized(graph, call, 3, -1)
    return _quantized(graph, arithmetic.matmul(graph, *operands), call, 6, "uint8", -2)


def _gemm(graph: GraphBuilder, call: Call) -> Tensor:
    call.attributes.choice("alpha", 1.0)
    weights = _dequantized(graph, call, 3, 0 if call.attributes.get("transB", 0) else 1)
    operands = _dequantized(graph, call, 0), weights, _bias(graph, call, 6)
    result = layers.gemm(graph, call.given(*operands))
    return _quantized(graph, result, call, 7, call.data.dtype) if call.optional(7) else result


def _between(convert: Convert, count: int = 1) -> Convert:
    """So many inputs, each with its scale and zero point, and then those of the output."""

    def converted(graph: GraphBuilder, call: Call) -> Tensor:
        call.attributes.choice("channels_last", 0)
        inner = call.given(*(_dequantized(graph, call, 3 * number) for number in range(count)))
        inner = replace(inner, opset=call.attributes.get("opset", call.opset))
        return _quantized(graph, convert(graph, inner), call, 3 * count, call.data.dtype)

    return converted


def _concatenation(graph: GraphBuilder, call: Call) -> Tensor:
    parts = [_dequantized(graph, call, first) for first in range(2, len(call.inputs), 3)]
    joined = movement.concatenate(graph, parts, call.attributes.get("axis"))
    return _quantized(graph, joined, call, 0, call.tensor(2).dtype)


def _where(graph: GraphBuilder, call: Call) -> Tensor:
    choices = _dequantized(graph, call, 1), _dequantized(graph, call, 4)
    chosen = graph.elementwise("SELECT_V2", call.data, *choices, dtype="float32")
    return _quantized(graph, chosen, call, 7, call.tensor(1).dtype)


def _integer_sums(
    graph: GraphBuilder,
    product: Callable[[Tensor, Tensor], Tensor],
    operands: tuple[Tensor, Tensor],
    axes: tuple[int, int],
    taps: int = 1,
) -> Tensor:
    """Sums over `axes` are made in float32, a piece at a time, so that each piece is exact."""
    depth, most = operands[1].shape[axes[1]], _EXACT_PRODUCTS // taps
    is_grouped = operands[0].shape[axes[0]] != depth
    require(most and (depth <= most or not is_grouped), "its groups or its kernel are too large")
    pieces = [slice(start, start + most) for start in range(0, depth, most)]
    sums = []
    for piece in pieces if len(pieces) > 1 else [slice(None)]:
        parts = (movement.sliced(graph, t, {a: piece}) for t, a in zip(operands, axes, strict=True))
        sums.append(cast(graph, product(*parts), "int32"))
    return reduce(partial(graph.elementwise, "ADD"), sums)


def _integer_convolution(graph: GraphBuilder, call: Call) -> Tensor:
    data = _centred(graph, call.data, call.optional(2), 1)
    weights = _centred(graph, call.tensor(1), call.optional(3), 0)
    return _integer_sums(
        graph,
        lambda *operands: windows.convolution(graph, call.given(*operands)),
        (data, weights),
        (1, 1),
        math.prod(weights.shape[2:]),
    )


def _integer_matmul(graph: GraphBuilder, call: Call) -> Tensor:
    data = _centred(graph, call.data, call.optional(2), -2)
    weights = _centred(graph, call.tensor(1), call.optional(3), -1)
    axes = len(data.shape) - 1, max(len(weights.shape) - 2, 0)
    return _integer_sums(graph, partial(arithmetic.matmul, graph), (data, weights), axes)


def _also_on_stored(plain: Converter) -> Converter:
    """For an operator that QOperator models apply to 8-bit values without their scale."""

    def converted(graph: GraphBuilder, call: Call) -> Tensor:
        data = call.data
        if data.dtype == "float32":
            return plain.convert(graph, call)
        is_blending = call.attributes.get("mode", "nearest") != "nearest"
        require(data.quantization or not is_blending, f"it cannot blend plain {data.dtype} values")
        call.attributes.choice("extrapolation_value", 0.0)
        scale = data.quantization or _UNIT
        real = _real(graph, movement.with_scale(graph, data, scale))
        result = plain.convert(graph, replace(call, inputs=[real, *call.inputs[1:]]))
        return _stored(graph, result, data.dtype, scale)

    return Converter(converted, ("float32", "int8", "uint8"))


def _clip(graph: GraphBuilder, call: Call) -> Tensor:
    """PyTorch clips the stored values of a quantiser that has fewer levels than its type."""
    data, bounds = call.data, [call.optional(1), call.optional(2)]
    if not data.quantization or not all(bound.is_constant for bound in bounds if bound):
        result: Tensor = _PLAIN_CLIP.convert(graph, call)
        return result

    def real(bound: Tensor) -> Tensor:
        steps = np.asarray(bound.data, np.float32).reshape(()) - data.zero_point
        return constant(bound.name, np.asarray(steps * data.scale, np.float32))

    clipped = arithmetic.clip(graph, _real(graph, data), *(each and real(each) for each in bounds))
    return _stored(graph, clipped, data.dtype, data.quantization)


QUANTIZED = {
    **dict.fromkeys(("QuantizeLinear", "com.microsoft.QuantizeLinear"), for_any_type(_quantize)),
    **dict.fromkeys(
        ("DequantizeLinear", "com.microsoft.DequantizeLinear"),
        Converter(_dequantize, (*ALL_TYPES, "uint16"), takes_constants=True),
    ),
    "ConvInteger": for_any_type(_integer_convolution),
    "MatMulInteger": for_any_type(_integer_matmul),
    "QLinearConv": for_any_type(_convolution),
    "QLinearMatMul": for_any_type(_matmul),
    "com.microsoft.QGemm": for_any_type(_gemm),
    "com.microsoft.QLinearConcat": for_any_type(_concatenation),
    "com.microsoft.QLinearWhere": for_any_type(_where),
    **{
        f"com.microsoft.QLinear{name}": for_any_type(
            _between(module.CONVERTERS[name].convert, count)
        )
        for module, count, names in (
            (elementwise, 2, ("Add", "Mul")),
            (elementwise, 1, ("LeakyRelu", "Sigmoid")),
            (layers, 1, ("GlobalAveragePool", "Softmax")),
            (windows, 1, ("AveragePool",)),
        )
        for name in names
    },
}

CONVERTERS = {
    **QUANTIZED,
    "Clip": replace(_PLAIN_CLIP, convert=_clip),
    "MaxPool": _also_on_stored(windows.CONVERTERS["MaxPool"]),
    "Resize": _also_on_stored(resize.CONVERTERS["Resize"]),
}
