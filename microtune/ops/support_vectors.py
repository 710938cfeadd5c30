"""The parts of a support vector machine that are not dense or elementwise layers."""

from tvm import te

from microtune.model.graph import Node
from microtune.ops.expressions import rows_of
from microtune.ops.operator import Operator, require
from microtune.ops.routines import routine_kernel
from microtune.targets.work import ops
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Expr, Kernel

_USUAL_SWEEPS = 5


def _squared_distances(node: Node, code: ComputeBuilder) -> te.Tensor:
    """From each row to each vector. As |x|^2 - 2 x.v + |v|^2 they would cancel."""
    (rows, features), count = rows_of(node.inputs[0]), node.output.shape[-1]
    points = code.read(node.inputs[0], (rows, features))
    vectors = code.read(node.inputs[1], (count, features))
    k = te.reduce_axis((0, features), "k")

    def distance(row: Expr, vector: Expr) -> Expr:
        difference = points[row, k] - vectors[vector, k]
        return te.sum(difference * difference, axis=k)

    return code.compute((rows, count), distance)


def _couple_pairs(node: Node, code: ComputeBuilder) -> Kernel:
    """Each class's probability, from the chance in each pair of classes that the first wins."""
    rows, classes = rows_of(node.output)
    pairs = classes * (classes - 1) // 2
    require(node.inputs[0].size == rows * pairs, "it needs a score for each pair of classes")
    scratch = {"q": (classes * classes, "float32"), "qp": (classes, "float32")}
    each = ops(floating=4, float_divide=2, load=5, store=2, alu=6).compiled()
    work = rows * _USUAL_SWEEPS * classes**2 * each
    return routine_kernel(node, "couple_pairs", None, scratch, work, rows=rows, classes=classes)


OPERATORS = (
    Operator(
        "SQUARED_DISTANCES",
        ("float32",),
        _squared_distances,
        macs=lambda node: node.output.size * node.inputs[0].shape[-1],
        is_internal=True,
    ),
    Operator("COUPLE_PAIRS", ("float32",), _couple_pairs, is_internal=True),
)
