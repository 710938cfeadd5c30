"""Running branches in the order that keeps the fewest bytes alive."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from microtune.model.graph import Graph, Node
from microtune.ops.registry import OPERATORS

# Both are fixed, so the search takes time in proportion to the number of nodes.
_BEAM = 16  # Partial orders that are kept at each length.
_CHOICES = 6  # Of the nodes that could run next, those that are needed soonest.


class _Partial(NamedTuple):
    peak: int
    area: int  # The bytes that are alive, summed over the steps. Less leaves kernels more scratch.
    live: int
    done: int  # A bit for each node.
    ready: int  # Likewise.
    last: int = -1
    before: "_Partial | None" = None


def leanest_order(graph: Graph) -> Graph:
    """The model's own order stays unless another is better. A model with state is never
    reordered."""
    if graph.state:
        return graph
    nodes = _depth_first(graph)
    search = _Search(graph, nodes)
    own = reduce(search.after, (search.numbers[node] for node in graph.nodes), search.start)
    depth_first = reduce(search.after, range(len(nodes)), search.start)
    best: _Partial | None = min(own, search.by_beam(), depth_first, key=lambda each: each[:2])
    order = []
    while best and best.before:
        order.append(nodes[best.last])
        best = best.before
    return replace(graph, nodes=tuple(reversed(order)))


def _depth_first(graph: Graph) -> list[Node]:
    """Each node as late as it can be, with the longest branch into a node first."""
    writers, depths = graph.producers(), dict[Node, int]()
    sources = {node: [writers[t] for t in node.inputs if t in writers] for node in graph.nodes}
    for node in graph.nodes:
        depths[node] = 1 + max((depths[source] for source in sources[node]), default=0)
    order, stack = dict[Node, None](), sorted(graph.nodes, key=depths.__getitem__)
    while stack:
        if waiting := [source for source in sources[stack[-1]] if source not in order]:
            stack += sorted(waiting, key=depths.__getitem__)
        else:
            order[stack.pop()] = None
    return list(order)


class _Search:
    """Nodes go by their positions in `nodes`."""

    def __init__(self, graph: Graph, nodes: Sequence[Node]) -> None:
        self.numbers = numbers = {node: number for number, node in enumerate(nodes)}
        writers, readers = graph.producers(), graph.readers()
        edges = {*graph.inputs, *graph.outputs}
        sizes = {tensor: 0 if tensor in edges else tensor.nbytes for tensor in writers}
        read_by = {t: sum({1 << numbers[node] for node in readers[t]}) for t in writers}
        self._own_positions = {numbers[node]: place for place, node in enumerate(graph.nodes)}
        self._made = [sum(sizes[tensor] for tensor in node.outputs) for node in nodes]
        self._inputs = [
            [(sizes[t], read_by[t]) for t in set(node.inputs) if t in writers] for node in nodes
        ]
        self._followers = [{numbers[n] for t in node.outputs for n in readers[t]} for node in nodes]
        self._needs = [
            sum({1 << numbers[writers[t]] for t in node.inputs if t in writers}) for node in nodes
        ]
        operators = (OPERATORS[node.kind] for node in nodes)
        self._works_in_place = [each.is_view or each.is_elementwise for each in operators]
        first = sum(1 << number for number, needs in enumerate(self._needs) if not needs)
        self.start = _Partial(0, 0, 0, 0, first)

    def by_beam(self) -> _Partial:
        """Of orders that are as good, it prefers the one that is nearest to the model's own."""
        beam = [self.start]
        for _ in self.numbers:
            grown = [
                self.after(partial, number)
                for partial in beam
                for number in sorted(
                    _lowest_bits(partial.ready), key=self._own_positions.__getitem__
                )
            ]
            kept: dict[int, int] = {}
            for place in sorted(range(len(grown)), key=lambda place: grown[place][:3]):
                if len(kept) < _BEAM:
                    kept.setdefault(grown[place].done, place)
            beam = [grown[place] for place in sorted(kept.values())]
        return beam[0]

    def after(self, partial: _Partial, number: int) -> _Partial:
        done, ready, made = partial.done | 1 << number, partial.ready, self._made[number]
        freed = sum(size for size, readers in self._inputs[number] if done & readers == readers)
        for follower in self._followers[number]:
            if done & self._needs[follower] == self._needs[follower]:
                ready |= 1 << follower
        in_use = partial.live + made - (min(made, freed) if self._works_in_place[number] else 0)
        peak, live = max(partial.peak, in_use), partial.live + made - freed
        return _Partial(
            peak, partial.area + in_use, live, done, ready ^ 1 << number, number, partial
        )


def _lowest_bits(mask: int) -> Iterator[int]:
    for _ in range(min(_CHOICES, mask.bit_count())):
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
