"""A counted WHILE as a .tflite file has it: with a test and a body, each a subgraph."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from microtune.model.graph import Graph, Node, Tensor, constant


def with_loop_subgraphs(main: Graph, *others: Graph) -> list[Graph]:
    """The main graph, these others, and then two for each loop."""
    nodes, graphs = list[Node](), list(others)
    for node in main.nodes:
        if node.bodies:
            nodes += _calling(node, len(graphs) + 1)
            graphs += _test_and_body(node)
        else:
            nodes.append(node)
    return [replace(main, nodes=tuple(nodes)), *graphs]


def _number(value: int) -> Tensor:
    return constant("number", np.array(value, np.int32))


def _count() -> Tensor:
    return Tensor("turn", (), "int32")


def _calling(node: Node, test_index: int) -> Iterator[Node]:
    """The file's WHILE gives back all that it is given, and is also given the count."""
    (body,), operands = node.bodies, list(node.inputs)
    for position, variable in enumerate(body.inputs):
        if operands[position].size < variable.size:
            shape = constant("shape", np.array(variable.shape, np.int32))
            filled = replace(variable, name=f"{variable.name} (initial)")
            yield Node("BROADCAST_TO", (operands[position], shape), (filled,))
            operands[position] = filled
    shared = (
        replace(tensor, name=f"{tensor.name} (after the loop)", signature_name=None)
        for tensor in body.inputs[len(body.outputs) :]
    )
    options = {"cond_subgraph_index": test_index, "body_subgraph_index": test_index + 1}
    yield Node("WHILE", (_number(0), *operands), (_count(), *node.outputs, *shared), options)


def _test_and_body(node: Node) -> list[Graph]:
    (body,), count, after, flag = node.bodies, _count(), _count(), Tensor("goes on", (), "bool")
    inputs, shared = (count, *body.inputs), body.inputs[len(body.outputs) :]
    test = Node("LESS", (count, _number(node.options["turns"])), (flag,))
    counting = Node("ADD", (count, _number(1)), (after,))
    return [
        Graph(inputs, (flag,), (test,)),
        Graph(inputs, (after, *body.outputs, *shared), (*body.nodes, counting)),
    ]
