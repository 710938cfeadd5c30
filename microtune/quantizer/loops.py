"""A loop's body, laid flat among the other nodes, so that it is quantised like them.

    initial -> LOOP_VARIABLE -> variable -> the body's nodes -> next -> LOOP_END -> final

Each variable has a LOOP_VARIABLE, which decides its type. The one LOOP_END reads all the next
values, and then all the variables. A node is in the loop if it depends on a variable, so whatever
is the same in each turn is done once, before it. Only `simulation` goes round, and `rolled_up`
makes a WHILE again for the file.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.control import loop
from microtune.quantizer.rules import LOOP_END, LOOP_VARIABLE


@dataclass(frozen=True)
class Loop:
    end: Node
    nodes: tuple[Node, ...]  # Of a turn.

    @property
    def turns(self) -> int:
        return int(self.end.options["turns"])

    @property
    def changing(self) -> list[Tensor]:
        """The tensors with a new value in each turn, which a buffer that gains a row has not."""
        updates = (node for node in self.nodes if node.kind == "DYNAMIC_UPDATE_SLICE")
        kept = {(variable, result) for variable, result, _ in carried(self.end)}
        buffers = {t for n in updates if (ends := (n.inputs[0], n.output)) in kept for t in ends}
        made = (tensor for node in self.nodes for tensor in node.outputs)
        return [t for t in (*_variables(self.end), *made) if t not in buffers]


def carried(end: Node) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Each variable, with its next value and its final one."""
    return zip(_variables(end), end.inputs, end.outputs, strict=False)


def _variables(end: Node) -> tuple[Tensor, ...]:
    return end.inputs[len(end.outputs) :]


def loops_of(graph: Graph) -> dict[Node, Loop]:
    """By their ends."""
    found = {}
    for end in (node for node in graph.nodes if node.kind == LOOP_END):
        varying, nodes = set(_variables(end)), []
        for node in graph.nodes:
            if node is not end and not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
                nodes.append(node)
        found[end] = Loop(end, tuple(nodes))
    return found


def turns_of(graph: Graph) -> dict[Node, int]:
    """How often each node runs."""
    repeated = {node: each.turns for each in loops_of(graph).values() for node in each.nodes}
    return dict.fromkeys(graph.nodes, 1) | repeated


def rolled_up(graph: Graph) -> Graph:
    loops = loops_of(graph)
    starts = {node.output: node for node in graph.nodes if node.kind == LOOP_VARIABLE}
    inside = {*starts.values(), *(node for each in loops.values() for node in each.nodes)}

    def whole(end: Node) -> Node:
        variables = _variables(end)
        body = Graph(variables, end.inputs[: len(variables)], loops[end].nodes)
        initial = [starts[variable].inputs[0] for variable in variables]
        return loop(initial, [body], end.outputs, loops[end].turns, end.indices)

    nodes = (whole(node) if node in loops else node for node in graph.nodes if node not in inside)
    return replace(graph, nodes=tuple(nodes))
