"""Operators that turn values into positions, or positions into values."""

import math

import numpy as np
from tvm import te, tirx

from microtune.c_text import c_type
from microtune.model.graph import Node
from microtune.ops.expressions import cast, rows_of
from microtune.ops.operator import ACTIVATION_TYPES, ALL_TYPES, Operator, axis_of, require
from microtune.ops.routines import routine_kernel
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Expr, Kernel


def _top_k(node: Node, code: ComputeBuilder) -> Kernel:
    (rows, size), count = rows_of(node.inputs[0]), node.output.shape[-1]
    require(count <= size, "its k is larger than its input")
    return routine_kernel(
        node, "top_k", T=c_type(node.output.dtype), rows=rows, size=size, count=count
    )


def _bucketize(node: Node, code: ComputeBuilder) -> te.Tensor:
    source, edges = node.inputs[0], np.array(node.options["boundaries"], np.float32)
    require(edges.size and np.all(np.diff(edges) >= 0), "its boundaries are not in order")
    data, table = code.read(source, (source.size,)), code.constant(edges)
    k = te.reduce_axis((0, edges.size), "k")
    return code.compute(
        (source.size,),
        lambda i: te.sum(cast(tirx.Not(cast(data[i], "float32") < table[k]), "int32"), axis=k),
    )


def _one_hot(node: Node, code: ComputeBuilder) -> te.Tensor:
    indices, _, on, off = node.inputs
    require(on.size == off.size == 1, "its two values must be one number each")
    axis = axis_of(node.output, node.options["axis"])
    outer = math.prod(indices.shape[:axis])
    positions = code.read(indices, (outer, indices.size // outer))
    values = code.read(on, (1,)), code.read(off, (1,))

    def chosen(i: Expr, place: Expr, j: Expr) -> Expr:
        return tirx.Select(
            positions[i, j] == cast(place, indices.dtype), values[0][0], values[1][0]
        )

    return code.compute((outer, node.output.shape[axis], indices.size // outer), chosen)


OPERATORS = (
    Operator("TOPK_V2", (*ACTIVATION_TYPES, "uint8", "int32"), _top_k),
    Operator("BUCKETIZE", ("int32", "float32"), _bucketize),
    Operator("ONE_HOT", ALL_TYPES, _one_hot, data_operand=2),
)
