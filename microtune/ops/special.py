"""Float functions that ONNX or LiteRT has, and TFLite Micro lacks."""

import math
from dataclasses import replace

import numpy as np
from tvm import te

from microtune.model.graph import Node
from microtune.ops.expressions import element, float_call
from microtune.ops.operator import Operator, require
from microtune.ops.tables import in_single
from microtune.ops.unary import elementwise, tabulated
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Expr


def _gelu(node: Node, code: ComputeBuilder, x: Expr) -> Expr:
    return float_call("mt_gelu_tanhf" if node.options["approximate"] else "mt_geluf", x)


def _gelu_values(node: Node, x: np.ndarray) -> np.ndarray:
    """In float32, and in the order of LiteRT's operations."""
    if node.options["approximate"]:
        inner = np.float32(math.sqrt(2 / math.pi)) * (x + np.float32(0.044715) * x * x * x)
        return x / 2 * (1 + in_single(np.tanh, inner))
    return x / 2 * in_single(np.vectorize(math.erfc), x * np.float32(-math.sqrt(0.5)))


def _power(node: Node, code: ComputeBuilder) -> te.Tensor:
    require(node.inputs[1].dtype == "float32", "its tensors differ in type")
    base, exponent = map(code.read, node.inputs)

    def result(*index: Expr) -> Expr:
        return float_call("mt_powf", element(base, index), element(exponent, index))

    return code.compute(np.broadcast_shapes(*(tensor.shape for tensor in node.inputs)), result)


def _internal(name: str, function: str) -> Operator:
    operator = elementwise(name, float32=lambda node, code, x: float_call(function, x))
    return replace(operator, is_internal=True)


OPERATORS = (
    _internal("ATAN", "mt_atanf"),
    _internal("ERF", "mt_erff"),
    elementwise("GELU", int8=tabulated(_gelu_values)["int8"], float32=_gelu),
    Operator("POW", ("float32",), _power, is_elementwise=True),
)
