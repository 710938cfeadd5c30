"""Pivots keep a float normalisation accurate on data with an offset, such as ADC counts.

A float sum of large, nearly equal values rounds their differences away. So one of the values, the
pivot, is first subtracted from them all, which is exact for such data:

    x - mean(x)    ->    d - mean(d), where d = x - x[0]
"""

from collections.abc import Iterator
from dataclasses import replace

from microtune.frontend.graph_builder import ints
from microtune.model.graph import Graph, Node
from microtune.ops.operator import integers

# An option of the nodes that subtract a pivot or add it back. It is their second operand.
MOVES_PIVOT = "moves_pivot"


def with_pivoted_means(graph: Graph) -> Graph:
    """For a .tflite file, whose tensors all have to stay: mean(x) becomes mean(d) + x[0]."""
    readers = graph.readers()

    def centres(node: Node) -> bool:
        if node.kind != "MEAN" or node.problem or node.output.dtype != "float32":
            return False
        data, axes = node.inputs
        subtracting = (n for n in readers[node.output] if n.kind in ("SUB", "SQUARED_DIFFERENCE"))
        return axes.is_constant and data.size > 1 and any(data in n.inputs for n in subtracting)

    nodes = (each for n in graph.nodes for each in (_pivoted(n) if centres(n) else [n]))
    return replace(graph, nodes=tuple(nodes))


def _pivoted(mean: Node) -> Iterator[Node]:
    (data, axes), rank = mean.inputs, len(mean.inputs[0].shape)
    reduced = {axis % rank for axis in integers(axes, "axes")}
    shape = tuple(1 if axis in reduced else size for axis, size in enumerate(data.shape))
    rest, addend, pivot, near_zero = (
        replace(mean.output, shape=each, signature_name=None)
        for each in (mean.output.shape, mean.output.shape, shape, data.shape)
    )
    bounds, marked = map(ints, ([0] * rank, shape, [1] * rank)), {MOVES_PIVOT: True}
    yield Node("STRIDED_SLICE", (data, *bounds), (pivot,), {}, mean.indices)
    yield Node("SUB", (data, pivot), (near_zero,), marked, mean.indices)
    yield replace(mean, operands=(near_zero, axes), outputs=(rest,))
    yield Node("RESHAPE", (pivot,), (addend,), {}, mean.indices)
    yield Node("ADD", (rest, addend), mean.outputs, marked, mean.indices)


def without_pivots(graph: Graph) -> Graph:
    """The same function. In integers a pivot only adds a rounding, since their sums are exact."""
    nodes = (
        replace(node, kind="RESHAPE", operands=node.operands[:1], options={})
        if node.options.get(MOVES_PIVOT)
        else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes)).pruned()
