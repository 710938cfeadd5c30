"""An ONNX model that ends at other tensors."""

from collections.abc import Sequence
from typing import Any

from microtune.frontend.cuts import Dataflow, Operation
from microtune.frontend.onnx.file import nodes_within, subgraphs


def dataflow(graph: Any) -> Dataflow:
    def operation(node: Any) -> Operation:
        """A branch or a loop may read any tensor that is outside it."""
        bodies = subgraphs(node)
        reads = [name for each in (node, *nodes_within(*bodies)) for name in each.input]
        reads += [value.name for body in bodies for value in body.output]
        return Operation(
            list(filter(None, reads)), list(filter(None, node.output)), node.op_type == "Shape"
        )

    weights = {tensor.name for tensor in graph.initializer}
    return Dataflow(
        [value.name for value in graph.input if value.name not in weights],
        [value.name for value in graph.output],
        list(map(operation, graph.node)),
    )


def cut_at(graph: Any, ends: Sequence[str]) -> None:
    flow, ends = dataflow(graph), list(dict.fromkeys(ends))
    kept, inputs = flow.needed_for(ends)
    for position in sorted(set(range(len(graph.node))).difference(kept), reverse=True):
        del graph.node[position]
    for value in [each for each in graph.input if each.name in set(flow.inputs) - set(inputs)]:
        graph.input.remove(value)
    graph.ClearField("output")
    for name in ends:
        graph.output.add(name=name)
