"""Elementwise work on a single int8 tensor becomes a table of its 256 results."""

from dataclasses import replace

import numpy as np

from microtune.model.graph import Graph, Node, Tensor, constant
from microtune.ops.lookups import table_sources
from microtune.verify.reference import reference_outputs

_ALL_INPUTS = np.arange(-128, 128, dtype=np.int8)


def tabulate(graph: Graph) -> Graph:
    """The tables come from running the operators' own code on every input."""
    sources = table_sources(graph)
    results = [result for result in sources if result.dtype == "int8"]
    if not results:
        return graph

    nodes = [node for node in graph.nodes if node.output in sources]
    covered: dict[Tensor, set[int]] = {}
    for node in nodes:
        covered[node.output] = set(node.indices).union(*(covered.get(t, ()) for t in node.inputs))
    small = {
        tensor: replace(tensor, shape=_ALL_INPUTS.shape)
        for pair in sources.items()
        for tensor in pair
    }
    small |= {
        t: replace(t, shape=(1,), data=np.reshape(t.data, 1))
        for node in nodes
        for t in node.inputs
        if t.data is not None
    }
    inputs = tuple(small[source] for source in dict.fromkeys(sources.values()))
    probe = Graph(
        inputs,
        tuple(small[result] for result in results),
        tuple(node.substitute(small) for node in nodes),
    )
    tables = dict(
        zip(results, reference_outputs(probe, [[_ALL_INPUTS] * len(inputs)])[0], strict=True)
    )

    def looked_up(node: Node) -> Node:
        if node.output not in tables:
            return node
        operands = sources[node.output], constant("table", tables[node.output])
        return Node("LOOKUP", operands, node.outputs, {}, tuple(sorted(covered[node.output])))

    return replace(graph, nodes=tuple(map(looked_up, graph.nodes))).pruned()
