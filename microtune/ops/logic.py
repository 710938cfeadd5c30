"""Comparisons, and the operators that use their results. They all broadcast."""

import operator
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from tvm import te, tirx

from microtune.model.graph import Node, Tensor
from microtune.ops.expressions import centred, element, is_quantized, scaled
from microtune.ops.operator import ALL_TYPES, Operator, require
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Expr

_ORDERED_TYPES = ("int8", "uint8", "int16", "int32", "int64", "float32")


def _broadcasting(
    kind: str,
    dtypes: tuple[str, ...],
    rule: Callable[..., Expr],
    function: Callable[..., np.ndarray],
) -> Operator:
    """`rule` is given the node, and an element of each operand. `function` is NumPy's."""

    def compute(node: Node, code: ComputeBuilder) -> te.Tensor:
        operands = [code.read(tensor) for tensor in node.inputs]
        return code.compute(
            np.broadcast_shapes(*(tensor.shape for tensor in node.inputs)),
            lambda *index: rule(node, *(element(operand, index) for operand in operands)),
        )

    def fold(node: Node, *values: np.ndarray) -> np.ndarray:
        return NotImplemented if any(t.quantization for t in node.inputs) else function(*values)

    return Operator(kind, dtypes, compute, fold, data_operand=-1)


def _comparable(value: Expr, tensor: Tensor) -> Expr:
    """TFLite Micro compares quantised values in steps of 1/256."""
    return scaled(centred(value, tensor) * 256, tensor.scale) if is_quantized(tensor) else value


def _comparison(
    kind: str, test: Callable[[Expr, Expr], Expr], dtypes: tuple[str, ...] = _ORDERED_TYPES
) -> Operator:
    def compare(node: Node, x: Expr, y: Expr) -> Expr:
        left, right = node.inputs
        require(left.dtype == right.dtype, "its tensors differ in type")
        if left.dtype == "int16" and not (left.quantization and kind in ("EQUAL", "NOT_EQUAL")):
            require(left.quantization == right.quantization, "its int16 inputs differ in scale")
            return test(x, y)  # As LiteRT does. TFLite Micro has no such kernel that works.
        return test(_comparable(x, left), _comparable(y, right))

    return _broadcasting(kind, dtypes, compare, getattr(np, kind.lower()))


def _select(node: Node, condition: Expr, x: Expr, y: Expr) -> Expr:
    types = [tensor.dtype for tensor in node.inputs]
    require(types == ["bool", *[node.output.dtype] * 2], "its tensors have the wrong types")
    return tirx.Select(condition, x, y)


def _as_second_version(node: Node) -> list[Node]:
    """The first version lines a short condition up with the first axis, not the last."""
    condition, rank = node.inputs[0], len(node.output.shape)
    lined_up = Tensor(condition.name, (*condition.shape, *[1] * rank)[:rank], "bool")
    return [
        Node("RESHAPE", (condition,), (lined_up,), {}, node.indices),
        replace(node, kind="SELECT_V2", operands=(lined_up, *node.inputs[1:])),
    ]


OPERATORS = (
    _comparison("EQUAL", tirx.EQ, (*_ORDERED_TYPES, "bool")),
    _comparison("NOT_EQUAL", tirx.NE, (*_ORDERED_TYPES, "bool")),
    _comparison("GREATER", operator.gt),
    _comparison("GREATER_EQUAL", operator.ge),
    _comparison("LESS", operator.lt),
    _comparison("LESS_EQUAL", operator.le),
    _comparison("LOGICAL_AND", tirx.And, ("bool",)),
    _comparison("LOGICAL_OR", tirx.Or, ("bool",)),
    _broadcasting("LOGICAL_NOT", ("bool",), lambda node, x: tirx.Not(x), np.logical_not),
    Operator("SELECT", ALL_TYPES, expand=_as_second_version, data_operand=-1),
    _broadcasting("SELECT_V2", ALL_TYPES, _select, np.where),
)
