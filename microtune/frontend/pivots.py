"""Pivots keep a float normalisation accurate on data with an offset, such as ADC counts.

A float sum of large, nearly equal values rounds their differences away. So one of the values, the
pivot, is first subtracted from them all, which is exact for such data:

    x - mean(x)    ->    d - mean(d), where d = x - x[0]
"""

from dataclasses import replace

from microtune.model.graph import Graph

# An option of the nodes that subtract a pivot or add it back. It is their second operand.
MOVES_PIVOT = "moves_pivot"


def without_pivots(graph: Graph) -> Graph:
    """The same function. In integers a pivot only adds a rounding, since their sums are exact."""
    nodes = (
        replace(node, kind="RESHAPE", operands=node.operands[:1], options={})
        if node.options.get(MOVES_PIVOT)
        else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes)).pruned()
