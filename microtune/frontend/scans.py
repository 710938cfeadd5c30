"""Recurrent layers as loops, which keep no more of their steps than the model goes on to read.

An importer adds a SCAN, which only exists until the graph is finished:

    operands: initial states..., sequence      outputs: final states..., each state's history...
    its body: (states..., one step of the sequence) -> next states...

Exporters ask for a whole history, and then move it about and pick from it. To see through that,
each element of a history is given a number, and the nodes that only move data are run on those.
A layer that reads another's steps in order joins its loop, and the last step is the final state.
What is left becomes a WHILE, with a variable for each history that is still read.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter

import numpy as np

from microtune.frontend.graph_builder import GraphBuilder, ints
from microtune.frontend.layers import movement
from microtune.model.graph import Graph, Node, Tensor, constant
from microtune.ops.control import loop
from microtune.ops.registry import OPERATORS

State = list[Tensor]
Step = Callable[[GraphBuilder, Tensor, State], State]  # From a row for each of the batch.

_MOVING = ("CONCATENATION", "GATHER", "RESHAPE", "STRIDED_SLICE", "TRANSPOSE")


def scan(
    graph: GraphBuilder, step: Step, data: Tensor, time: int, initial: State, is_reversed: bool
) -> tuple[Tensor, State]:
    """The first state after every step, stacked on a new first axis, and the final states."""
    turns, shape = data.shape[time], (data.shape[1 - time], data.shape[2])
    if turns == 1:
        final = step(graph, graph.reshape(data, shape), initial)
        return movement.stack(graph, final[:1], 0), final
    (sequence,), order = graph.aligned(data)
    inner = GraphBuilder()
    inner.index, inner.name = graph.index, graph.name
    row = Tensor(graph.name, _one_step(sequence.shape, order[time]), data.dtype)
    states = [Tensor(graph.name, tensor.shape, tensor.dtype) for tensor in initial]
    results = step(inner, inner.reshape(inner.restored(row, order), shape), states)
    body = Graph((*states, row), tuple(results), tuple(inner.nodes)).pruned()
    final = [replace(tensor) for tensor in states]
    histories = [replace(tensor, shape=(turns, *tensor.shape)) for tensor in states]
    options = {"turns": turns, "axis": order[time], "is_reversed": is_reversed}
    graph.append(Node("SCAN", (*initial, sequence), (*final, *histories), options, bodies=(body,)))
    return histories[0], final


def with_loops(graph: Graph) -> Graph:
    """Each SCAN becomes a WHILE."""
    if not any(node.kind == "SCAN" for node in graph.nodes):
        return graph
    while joined := _with_two_joined(graph):
        graph = joined
    trace = _Trace(graph)
    nodes = (new for node in graph.nodes for new in trace.from_end_states(node) or [node])
    graph = replace(graph, nodes=tuple(nodes)).pruned()
    read = {*graph.outputs, *graph.readers()}
    return replace(
        graph, nodes=tuple(_as_loop(n, read) if n.kind == "SCAN" else n for n in graph.nodes)
    )


def _one_step(shape: Sequence[int], axis: int) -> tuple[int, ...]:
    return (*shape[:axis], 1, *shape[axis + 1 :])


def _halves(node: Node) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """A scan's final states, and its histories."""
    count = len(node.outputs) // 2
    return node.outputs[:count], node.outputs[count:]


class _Trace:
    """For each tensor that holds only elements of histories, the numbers of those elements."""

    def __init__(self, graph: Graph) -> None:
        self.numbers: dict[Tensor, np.ndarray] = {}
        self._histories: list[tuple[Node, int, int]] = []  # The scan, the state, its first number.
        count = 0
        for node in graph.nodes:
            if node.kind == "SCAN":
                for state, history in enumerate(_halves(node)[1]):
                    self._histories.append((node, state, count))
                    numbers = np.arange(count, count := count + history.size)
                    self.numbers[history] = numbers.reshape(history.shape)
            elif node.kind in _MOVING:
                self._follow(node)

    def _follow(self, node: Node) -> None:
        moved = node.inputs if node.kind == "CONCATENATION" else node.inputs[:1]
        settings, fold = node.inputs[len(moved) :], OPERATORS[node.kind].fold
        if fold and all(t in self.numbers for t in moved) and all(t.is_constant for t in settings):
            values = [self.numbers[t] for t in moved] + [np.asarray(t.data) for t in settings]
            self.numbers[node.output] = np.reshape(fold(node, *values), node.output.shape)

    def sources(self, tensor: Tensor) -> Iterator[tuple[Node, int, np.ndarray, np.ndarray]]:
        """Each scan and state that it has elements of: where those are, and their places there."""
        for node, state, first in self._histories if tensor in self.numbers else ():
            places = self.numbers[tensor] - first
            is_here = (places >= 0) & (places < _halves(node)[1][state].size)
            if is_here.any():
                yield node, state, is_here, places[is_here]

    def from_end_states(self, node: Node) -> list[Node]:
        """Nodes that give the same, if it has only the first or the last turn of each history."""
        if node.kind == "SCAN" or node.output not in self.numbers:
            return []
        builder, parts = GraphBuilder(), list[Tensor]()
        builder.index, builder.name = node.indices[0], node.output.name
        picks = np.zeros(node.output.shape, int)
        for source, state, is_here, places in self.sources(node.output):
            steps, columns = np.divmod(places, source.outputs[state].size)
            last = source.options["turns"] - 1
            turns = set(np.unique(last - steps if source.options["is_reversed"] else steps))
            if turns == {0}:
                source = _first_turn(source)
                builder.nodes.append(source)
            elif turns != {last}:
                return []
            picks[is_here] = columns + sum(part.size for part in parts)
            parts.append(builder.reshape(source.outputs[state], [source.outputs[state].size]))
        joined = movement.concatenate(builder, parts, 0)
        builder.append(
            Node("RESHAPE", (movement.take(builder, joined, picks.ravel(), 0),), node.outputs)
        )
        return builder.nodes


def _first_turn(node: Node) -> Node:
    """A copy that stops there. The last step of a backward direction is such a turn."""
    (body,) = node.bodies
    new = {tensor: replace(tensor) for tensor in (*body.inputs, *body.producers())}
    inputs, outputs = (tuple(map(new.__getitem__, side)) for side in (body.inputs, body.outputs))
    return replace(
        node,
        outputs=tuple(map(replace, node.outputs)),
        options={**node.options, "turns": 1},
        bodies=(Graph(inputs, outputs, tuple(each.substitute(new) for each in body.nodes)),),
    )


def _with_two_joined(graph: Graph) -> Graph | None:
    """One loop in place of two, if the second takes the steps of the first as they are made."""
    trace = _Trace(graph)
    for second in (node for node in graph.nodes if node.kind == "SCAN"):
        sequence = second.inputs[-1]
        for first, state, _, _ in trace.sources(sequence):
            taken = np.moveaxis(trace.numbers[sequence], second.options["axis"], 0)
            made = trace.numbers[_halves(first)[1][state]]
            if (
                all(first.options[key] == second.options[key] for key in ("turns", "is_reversed"))
                and np.array_equal(taken.ravel(), made.ravel())
                and first not in replace(graph, outputs=second.inputs[:-1]).pruned().nodes
            ):
                nodes = [node for node in graph.nodes if node not in (first, second)]
                return _in_order(graph, [*nodes, _joined(first, state, second)])
    return None


def _joined(first: Node, state: int, second: Node) -> Node:
    (one,), (two,) = first.bodies, second.bodies
    link = Node("RESHAPE", (one.outputs[state],), two.inputs[-1:], {}, second.indices)
    body = Graph(
        (*one.inputs[:-1], *two.inputs[:-1], one.inputs[-1]),
        (*one.outputs, *two.outputs),
        (*one.nodes, link, *two.nodes),
    )
    final, histories = (x + y for x, y in zip(_halves(first), _halves(second), strict=True))
    return replace(
        first,
        operands=(*first.inputs[:-1], *second.inputs[:-1], first.inputs[-1]),
        outputs=(*final, *histories),
        indices=tuple(sorted({*first.indices, *second.indices})),
        bodies=(body,),
    )


def _in_order(graph: Graph, nodes: Sequence[Node]) -> Graph:
    producers = {tensor: node for node in nodes for tensor in node.outputs}
    needs = {node: [producers[t] for t in node.inputs if t in producers] for node in nodes}
    return replace(graph, nodes=tuple(TopologicalSorter(needs).static_order())).pruned()


def _as_loop(node: Node, read: set[Tensor]) -> Node:
    (body,), (*initial, sequence) = node.bodies, node.inputs
    (*variables, row), results, (final, histories) = body.inputs, list(body.outputs), _halves(node)
    axis, is_reversed, outputs = node.options["axis"], node.options["is_reversed"], list(final)
    turn = GraphBuilder()
    turn.index, turn.name = node.indices[0], node.output.name

    def carry(start: Tensor, variable: Tensor, result: Tensor, output: Tensor) -> None:
        initial.append(start)
        variables.append(variable)
        results.append(result)
        outputs.append(output)

    corners = {each: Tensor("step", (len(sequence.shape),), "int32") for each in (axis, 0)}
    turn.append(Node("SLICE", (sequence, corners[axis], ints(row.shape)), (row,)))
    turn.nodes += body.nodes
    for result, history in zip(body.outputs, histories, strict=True):
        if history in read:
            so_far, newest = replace(history), turn.reshape(result, (1, *result.shape))
            filled = turn.add("DYNAMIC_UPDATE_SLICE", [so_far, newest, corners[0]], history.shape)
            carry(constant("zero", np.zeros(1, history.dtype)), so_far, filled, history)
    used = {tensor for each in turn.nodes for tensor in each.inputs}
    for along, corner in corners.items():
        if corner in used:
            unit = np.arange(corner.size) == along
            start = ints(unit * (sequence.shape[axis] - 1) * is_reversed)
            moved = turn.elementwise("ADD", corner, ints(unit * (-1 if is_reversed else 1)))
            carry(start, corner, moved, replace(corner))
    bodies = [Graph(tuple(variables), tuple(results), tuple(turn.nodes))]
    return loop(initial, bodies, outputs, node.options["turns"], node.indices)
