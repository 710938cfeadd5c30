"""Activations, arithmetic, comparisons and casts."""

import math
from functools import reduce

import numpy as np

from microtune.frontend.graph_builder import GraphBuilder
from microtune.frontend.layers import arithmetic
from microtune.frontend.layers.movement import cast, select
from microtune.frontend.onnx.call import FLOAT, NARROW, Call, Convert, Converter, for_any_type
from microtune.frontend.onnx.standard import dtype_name
from microtune.model.graph import Tensor, constant
from microtune.ops.operator import ALL_TYPES, require

_ORDERED = ("float32", "int32", "int64")


def _widened(convert: Convert, *other_types: str) -> Converter:
    """To TFLite a narrow integer stands for a real number, so plain ones are worked on in int32."""

    def converted(graph: GraphBuilder, call: Call) -> Tensor:
        if call.data.dtype not in NARROW:
            return convert(graph, call)
        operands = map(call.optional, range(len(call.inputs)))
        result = convert(graph, call.given(*(t and cast(graph, t, "int32") for t in operands)))
        return result if result.dtype == "bool" else cast(graph, result, call.data.dtype)

    return Converter(converted, ("float32", *NARROW, "int32", *other_types))


def _plain(kind: str) -> Convert:
    def convert(graph: GraphBuilder, call: Call) -> Tensor:
        call.attributes.ignore("broadcast")  # Before opset 7. Without an `axis`, it is NumPy's.
        return graph.elementwise(kind, *call.tensors())

    return convert


def _subtract(graph: GraphBuilder, call: Call) -> Tensor:
    call.attributes.ignore("broadcast")
    return arithmetic.subtract(graph, *call.tensors())


def _comparison(kind: str) -> Convert:
    return lambda graph, call: graph.elementwise(kind, *call.tensors(), dtype="bool")


def _of_all(kind: str) -> Convert:
    def convert(graph: GraphBuilder, call: Call) -> Tensor:
        return reduce(lambda x, y: graph.elementwise(kind, x, y), call.tensors())

    return convert


def _mean(graph: GraphBuilder, call: Call) -> Tensor:
    return graph.elementwise("DIV", _of_all("ADD")(graph, call), len(call.inputs))


def _sign(graph: GraphBuilder, call: Call) -> Tensor:
    above, below = (
        cast(graph, graph.elementwise(kind, call.data, 0, dtype="bool"), "float32")
        for kind in ("GREATER", "LESS")
    )
    return graph.elementwise("SUB", above, below)


def _remainder(graph: GraphBuilder, call: Call) -> Tensor:
    """With `fmod` it has the dividend's sign, and otherwise the divisor's."""
    if not call.attributes.get("fmod", 0):
        return graph.elementwise("FLOOR_MOD", *call.tensors())
    if call.data.dtype != "float32":
        whole = graph.elementwise("MUL", graph.elementwise("DIV", *call.tensors()), call.tensor(1))
        return graph.elementwise("SUB", call.data, whole)
    sizes = (graph.elementwise("ABS", tensor) for tensor in call.tensors())
    return graph.elementwise("MUL", graph.elementwise("FLOOR_MOD", *sizes), _sign(graph, call))


def _is_infinite(graph: GraphBuilder, call: Call) -> Tensor:
    tests = (
        graph.elementwise("EQUAL", call.data, sign * math.inf if wanted else math.nan, dtype="bool")
        for sign, name in ((1, "detect_positive"), (-1, "detect_negative"))
        for wanted in [call.attributes.get(name, 1)]
    )
    return graph.elementwise("LOGICAL_OR", *tests)


def _cast(graph: GraphBuilder, call: Call) -> Tensor:
    call.attributes.ignore("saturate", "round_mode")  # They apply to 8-bit floats only.
    dtype = call.tensor(1).dtype if len(call.inputs) > 1 else dtype_name(call.attributes.get("to"))
    is_supported = dtype in ALL_TYPES or (call.data.is_constant and "float8" not in dtype)
    require(is_supported, f"its output cannot have the type {dtype}")
    return cast(graph, call.data, dtype)


def _clip(graph: GraphBuilder, call: Call) -> Tensor:
    def bound(position: int, name: str) -> Tensor | None:
        if (value := call.attributes.get(name, None)) is not None:
            return constant(name, np.array(value, np.float32))
        tensor = call.optional(position)
        return tensor and graph.reshape(tensor, ())

    return arithmetic.clip(graph, call.data, bound(1, "min"), bound(2, "max"))


def _power(graph: GraphBuilder, call: Call) -> Tensor:
    require(call.data.dtype == "float32", f"it takes float32, not {call.data.dtype}")
    return arithmetic.power(graph, call.data, cast(graph, call.tensor(1), "float32"))


def _exponential_linear(graph: GraphBuilder, data: Tensor, alpha: float) -> Tensor:
    result = graph.elementwise("ELU", data)
    return result if alpha == 1 else graph.elementwise("LEAKY_RELU", result, alpha=alpha)


def _selu(graph: GraphBuilder, call: Call) -> Tensor:
    result = _exponential_linear(graph, call.data, call.attributes.get("alpha", 1.6732632))
    return graph.elementwise("MUL", result, call.attributes.get("gamma", 1.050701))


def hard_sigmoid(graph: GraphBuilder, data: Tensor, alpha: float, beta: float) -> Tensor:
    line = graph.elementwise("ADD", graph.elementwise("MUL", data, alpha), beta)
    return graph.elementwise("MINIMUM", graph.elementwise("MAXIMUM", line, 0), 1)


def _softplus(graph: GraphBuilder, call: Call) -> Tensor:
    """As max(x, 0) + log(1 + exp(-|x|)), which cannot overflow."""
    tail = graph.elementwise("EXP", graph.elementwise("NEG", graph.elementwise("ABS", call.data)))
    tail = graph.elementwise("LOG", graph.elementwise("ADD", tail, 1))
    return graph.elementwise("ADD", graph.elementwise("RELU", call.data), tail)


def _tangent(graph: GraphBuilder, call: Call) -> Tensor:
    return graph.elementwise("DIV", *(graph.elementwise(f, call.data) for f in ("SIN", "COS")))


def _arcsine(graph: GraphBuilder, call: Call) -> Tensor:
    below, above = (graph.elementwise(kind, 1, call.data) for kind in ("SUB", "ADD"))
    cosine = graph.elementwise("SQRT", graph.elementwise("MUL", below, above))
    return graph.elementwise("ATAN", graph.elementwise("DIV", call.data, cosine))


def _arccosine(graph: GraphBuilder, call: Call) -> Tensor:
    ratio = graph.elementwise("DIV", *(graph.elementwise(f, 1, call.data) for f in ("SUB", "ADD")))
    return graph.elementwise("MUL", graph.elementwise("ATAN", graph.elementwise("SQRT", ratio)), 2)


def _cosh(graph: GraphBuilder, call: Call) -> Tensor:
    half = graph.elementwise(
        "EXP", graph.elementwise("SUB", graph.elementwise("ABS", call.data), math.log(2))
    )
    return graph.elementwise("ADD", half, graph.elementwise("DIV", 0.25, half))


def _sinh(graph: GraphBuilder, call: Call) -> Tensor:
    """A difference of exponentials would lose the digits of a small result."""
    return graph.elementwise("MUL", graph.elementwise("TANH", call.data), _cosh(graph, call))


def _gelu(graph: GraphBuilder, data: Tensor, is_approximate: bool) -> Tensor:
    return graph.elementwise("GELU", data, approximate=is_approximate)


def _biased(graph: GraphBuilder, call: Call) -> Tensor:
    return arithmetic.affine(graph, call.data, None, call.optional(1))


def _quick_gelu(graph: GraphBuilder, call: Call) -> Tensor:
    steeper = graph.elementwise("MUL", call.data, call.attributes.get("alpha", 1.702))
    return graph.elementwise("MUL", call.data, graph.elementwise("LOGISTIC", steeper))


_ON_FLOATS: dict[str, Convert] = {
    **{name: _plain(name.upper()) for name in "Abs Ceil Cos Atan Erf Exp Floor Log Neg".split()},
    **{name: _plain(name.upper()) for name in "PRelu Relu Round Sin Sqrt Tanh".split()},
    "Acos": _arccosine,
    "Asin": _arcsine,
    "Cosh": _cosh,
    "Sinh": _sinh,
    "Tan": _tangent,
    "Sigmoid": _plain("LOGISTIC"),
    "HardSwish": _plain("HARD_SWISH"),
    "Elu": lambda graph, call: _exponential_linear(
        graph, call.data, call.attributes.get("alpha", 1.0)
    ),
    "Gelu": lambda graph, call: _gelu(
        graph, call.data, call.attributes.choice("approximate", "none", "tanh") == "tanh"
    ),
    "HardSigmoid": lambda graph, call: hard_sigmoid(
        graph, call.data, call.attributes.get("alpha", 0.2), call.attributes.get("beta", 0.5)
    ),
    "IsInf": _is_infinite,
    "IsNaN": lambda graph, call: graph.elementwise("NOT_EQUAL", call.data, call.data, dtype="bool"),
    "LeakyRelu": lambda graph, call: graph.elementwise(
        "LEAKY_RELU", call.data, alpha=call.attributes.get("alpha", 0.01)
    ),
    "Mean": _mean,
    "Reciprocal": lambda graph, call: graph.elementwise("DIV", 1, call.data),
    "Selu": _selu,
    "Sign": _sign,
    "Softplus": _softplus,
    "Sum": _of_all("ADD"),
    "com.microsoft.BiasGelu": lambda graph, call: _gelu(graph, _biased(graph, call), False),
    "com.microsoft.FastGelu": lambda graph, call: _gelu(graph, _biased(graph, call), True),
    "com.microsoft.Gelu": lambda graph, call: _gelu(graph, call.data, False),
    "com.microsoft.QuickGelu": _quick_gelu,
}

CONVERTERS = {
    **{name: Converter(convert, FLOAT) for name, convert in _ON_FLOATS.items()},
    **{name: _widened(_plain(name.upper()), "int64") for name in ("Add", "Mul", "Div")},
    "Sub": _widened(_subtract, "int64"),
    "Max": _widened(_of_all("MAXIMUM"), "int64"),
    "Min": _widened(_of_all("MINIMUM"), "int64"),
    "Clip": _widened(_clip, "int64"),
    "Mod": _widened(_remainder, "int64"),
    "Pow": Converter(_power, _ORDERED),
    "Equal": _widened(_comparison("EQUAL"), "int64", "bool"),
    "Greater": _widened(_comparison("GREATER"), "int64"),
    "GreaterOrEqual": _widened(_comparison("GREATER_EQUAL"), "int64"),
    "Less": _widened(_comparison("LESS"), "int64"),
    "LessOrEqual": _widened(_comparison("LESS_EQUAL"), "int64"),
    "And": Converter(_plain("LOGICAL_AND"), ("bool",)),
    "Or": Converter(_plain("LOGICAL_OR"), ("bool",)),
    "Xor": Converter(_plain("NOT_EQUAL"), ("bool",)),
    "Not": Converter(_plain("LOGICAL_NOT"), ("bool",)),
    "Where": for_any_type(lambda graph, call: select(graph, *call.tensors())),
    "Cast": for_any_type(_cast),
    "CastLike": for_any_type(_cast),
}
