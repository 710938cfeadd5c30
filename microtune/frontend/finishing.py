"""From a builder's nodes to a graph with the user's own inputs and outputs."""

from collections.abc import Sequence
from dataclasses import replace

from microtune.frontend.forests import with_joined_trees
from microtune.frontend.graph_builder import GraphBuilder
from microtune.frontend.integer_layers import with_integer_layers
from microtune.frontend.scans import with_loops
from microtune.model import limits
from microtune.model.graph import Graph, Node, Tensor


def finished(
    builder: GraphBuilder, inputs: Sequence[Tensor], outputs: Sequence[tuple[str, Tensor]]
) -> Graph:
    """Each output comes with the name that it is to have."""
    graph = Graph(tuple(inputs), tuple(tensor for _, tensor in outputs), tuple(builder.nodes))
    graph = with_loops(with_joined_trees(graph.pruned()))
    if builder.is_quantized:
        graph = with_integer_layers(_with_scaled_inputs(graph))
    limits.check_limit(limits.UNROLLED, len(graph.nodes), limits.MAX_OPERATORS)

    producers, renamed, copies, named = graph.producers(), dict[Tensor, Tensor](), [], []
    for (name, _), tensor in zip(outputs, graph.outputs, strict=True):
        named.append(replace(tensor, name=name, data=None))
        if tensor in producers and tensor not in renamed:
            renamed[tensor] = named[-1]
        else:  # An input, a constant or a repeat.
            copies.append(Node("RESHAPE", (tensor,), (named[-1],), indices=(builder.index,)))
    nodes = tuple(node.substitute(renamed) for node in (*graph.nodes, *copies))
    return replace(graph, outputs=tuple(named), nodes=nodes)


def _with_scaled_inputs(graph: Graph) -> Graph:
    """An integer input takes the scale that its reader gives it, so that users can see it."""
    readers, scaled = graph.readers(), {}
    for tensor in graph.inputs:
        meanings = {node.output.quantization for node in readers[tensor]}
        are_views = all(node.kind == "RESHAPE" for node in readers[tensor])
        if are_views and len(meanings) == 1 and tensor not in graph.outputs:
            scaled[tensor] = replace(tensor, quantization=meanings.pop())
    return replace(
        graph,
        inputs=tuple(scaled.get(tensor, tensor) for tensor in graph.inputs),
        nodes=tuple(node.substitute(scaled) for node in graph.nodes),
    )
