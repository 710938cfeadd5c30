"""--stream: each layer makes only the rows that it cannot keep, as `streaming/timelines.py` finds.

Those rows lie end to end in one small tensor: the left edge, the new rows, and the right edge. The
new ones go in a ring, if a reader needs them later. What is left is ordinary layers on a few rows,
so they are tuned and limited like any others.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.registry import OPERATORS
from microtune.ops.rings import Piece, Ring
from microtune.rewrites.rings import View, can_view, ring_push
from microtune.streaming.timelines import Timelines, rows_under
from microtune.verify.reference import reference_values

Rows = tuple[range, ...]  # To be laid end to end.


def by_hops(graph: Graph, with_views: bool) -> Graph:
    """Without views, a layer's old rows are always copied out of their ring."""
    if not graph.stream:
        return graph
    timelines = Timelines(graph)
    end = next((node for node in timelines.ends if node.indices), None)
    reused = (node.indices for node in graph.nodes if node.output in timelines.of)
    streamed = _Hops(graph, timelines, with_views).graph()
    stream = replace(
        graph.stream,
        reused=tuple(sorted({index for indices in reused for index in indices})),
        ends_at=end.indices[0] if end else None,
        reason=timelines.ends[end] if end else "" if timelines.of else "a hop is the whole window",
        work=_macs(streamed) / _macs(graph) if _macs(graph) else 1,
        stride=timelines.stride,
    )
    return replace(streamed, stream=stream)


def _macs(graph: Graph) -> int:
    return sum(OPERATORS[node.kind].macs(node) for node in graph.nodes)


class _Hops:
    def __init__(self, graph: Graph, timelines: Timelines, with_views: bool) -> None:
        self._with_views = with_views
        self._graph, self._lines, self._rules = graph, timelines.of, timelines.rules
        self._wanted = defaultdict[Tensor, dict[Rows, None]](dict)
        for tensor in filter(self._lines.__contains__, graph.outputs):
            self._wanted[tensor][self._whole(tensor)] = None
        self._parts: dict[Node, list[Rows]] = {}
        self._made: dict[Tensor, Rows] = {}
        for node in reversed(graph.nodes):
            self._plan(node)
        self._initial = self._rows_for_silence()
        self._nodes: list[Node] = []
        self._fresh: dict[Tensor, Tensor] = {}
        self._pushes: dict[Tensor, Node] = {}
        self._gathered: dict[tuple[Tensor, Rows], Tensor] = {}

    def _whole(self, tensor: Tensor) -> Rows:
        return (range(self._lines[tensor].rows),)

    def _plan(self, node: Node) -> None:
        """Settle which rows a node makes, and so which it wants. Its readers have been planned."""
        rule, line = self._rules.get(node), self._lines.get(node.output)
        if line:
            wanted = (rows for tensor in node.outputs for rows in self._wanted[tensor])
            # A causal network that ends in its last row never reads the left edge.
            has_left = any(rows[0].start < line.left for rows in wanted)
            made: Rows = (range(line.left), line.newest) if has_left else (line.newest,)
            self._made |= dict.fromkeys(node.outputs, made)
        if rule:
            spread, whole = rule.spread, (range(rule.window.output),)
            made = (
                tuple(range(x.start // spread, x.stop // spread) for x in made) if line else whole
            )
            self._parts[node] = [made] if rule.has_separate_rows else [(part,) for part in made]
        for tensor in self._sliding(node):
            reads = [self._under(node, part) for part in self._parts[node]] if rule else None
            self._wanted[tensor] |= dict.fromkeys(reads or [self._whole(tensor)])

    def _sliding(self, node: Node) -> list[Tensor]:
        return [t for t in node.inputs if t in self._lines and t not in node.outputs]

    def _under(self, node: Node, part: Rows) -> Rows:
        return tuple(rows_under(self._rules[node].window, made) for made in part)

    def _rows_for_silence(self) -> dict[Tensor, np.ndarray]:
        """What the kept rows and the new ones hold while the window is all real zeros."""
        kept = [tensor for tensor in self._lines if self._oldest(tensor) is not None]
        silence = [np.full(t.shape, t.zero_point, t.dtype) for t in self._graph.inputs]
        (values,) = reference_values(self._graph, kept, [silence]) if kept else ({},)
        lines = {tensor: self._lines[tensor] for tensor in kept}
        return {t: values[t].take(range(x.rows - x.right), x.axis) for t, x in lines.items()}

    def _oldest(self, tensor: Tensor) -> int | None:
        """The first of the kept rows that is read."""
        kept = self._lines[tensor].kept
        read = (_common(each, kept) for rows in self._wanted[tensor] for each in rows)
        return min((each.start for each in read if each), default=None)

    def graph(self) -> Graph:
        for node in self._graph.nodes:
            if node in self._rules:
                self._add_parts(node)
            elif node.output in self._lines:  # The window itself.
                self._fresh[node.output] = node.inputs[0]
            else:
                whole = {t: self._rows(t, self._whole(t), node) for t in self._sliding(node)}
                self._nodes.append(node.substitute(whole))
            for tensor in filter(self._lines.__contains__, node.outputs):
                self._keep(tensor, node)
        return replace(self._graph, nodes=tuple(self._nodes)).pruned()

    def _add_parts(self, node: Node) -> None:
        rule, results = self._rules[node], []
        for part in self._parts[node]:
            read = self._under(node, part)
            changes = {tensor: self._rows(tensor, read, node) for tensor in self._sliding(node)}
            if node.output in self._lines:
                count = _count(part) * rule.spread
                changes |= {tensor: self._with_rows(tensor, count) for tensor in node.outputs}
            spans = (part[0], read[0]) if len(part) == 1 else map(range, map(_count, (part, read)))
            self._nodes.append(rule.narrowed(*spans).substitute(changes))
            results.append(self._nodes[-1].outputs)
        for tensor, pieces in zip(node.outputs, zip(*results, strict=True), strict=True):
            self._fresh[tensor] = pieces[0]
            if len(pieces) > 1:
                joined = self._fresh[tensor] = self._with_rows(tensor, _count(self._made[tensor]))
                options = {"axis": rule.axis}
                self._nodes.append(Node("CONCATENATION", pieces, (joined,), options, node.indices))

    def _with_rows(self, tensor: Tensor, count: int) -> Tensor:
        shape = list(tensor.shape)
        shape[self._lines[tensor].axis] = count
        return Tensor(tensor.name, tuple(shape), tensor.dtype, tensor.quantization)

    def _keep(self, tensor: Tensor, writer: Node) -> None:
        """Push a tensor's new rows, and give the caller all of it if it is an output."""
        line, oldest = self._lines[tensor], self._oldest(tensor)
        if oldest is not None:
            end, outer = line.rows - line.right, math.prod(tensor.shape[: line.axis])
            inner = tensor.size // outer // line.rows
            ring = Ring(outer, inner, line.shift, end - oldest, period=line.period)
            views = {
                rows: View(self._with_rows(tensor, len(rows[0])), end - rows[0].start)
                for rows in self._wanted[tensor]
                if self._with_views
                if len(rows) == 1 and rows[0].start in line.kept and rows[0].stop <= end
            }
            views = {rows: view for rows, view in views.items() if can_view(view, ring)}
            first = _count(self._made[tensor]) - len(line.newest)
            initial = self._initial[tensor].reshape(outer, end, inner)[:, oldest:]
            push = ring_push(self._fresh[tensor], first, ring, initial, list(views.values()))
            self._pushes[tensor] = push
            self._nodes.append(replace(push, indices=writer.indices))
            self._gathered |= zip(((tensor, rows) for rows in views), push.outputs[2:], strict=True)
        if tensor in self._graph.outputs:
            self._join(tensor, self._whole(tensor), tensor, writer)

    def _rows(self, tensor: Tensor, rows: Rows, reader: Node) -> Tensor:
        if rows == self._made[tensor]:
            return self._fresh[tensor]
        if (tensor, rows) not in self._gathered:
            self._join(tensor, rows, self._with_rows(tensor, _count(rows)), reader)
        return self._gathered[tensor, rows]

    def _join(self, tensor: Tensor, rows: Rows, result: Tensor, reader: Node) -> None:
        operands, pieces = [self._fresh[tensor]], list(self._pieces(tensor, rows))
        options = {"outer": math.prod(tensor.shape[: self._lines[tensor].axis]), "pieces": pieces}
        if any(piece.is_in_ring for piece in pieces):
            operands += self._pushes[tensor].inputs[1:]
            options["ring"] = self._pushes[tensor].options["ring"]
        self._nodes.append(Node("JOIN_ROWS", tuple(operands), (result,), options, reader.indices))
        self._gathered[tensor, rows] = result

    def _pieces(self, tensor: Tensor, rows: Rows) -> Iterator[Piece]:
        line = self._lines[tensor]
        skipped = line.rows - _count(self._made[tensor])  # The rows that are not made on a hop.
        for wanted in rows:
            if left := _common(wanted, range(line.left)):
                yield Piece(False, left.start, len(left))
            if kept := _common(wanted, line.kept):
                yield Piece(True, line.rows - line.right - kept.start, len(kept))
            if newest := _common(wanted, line.newest):
                yield Piece(False, newest.start - skipped, len(newest))


def _common(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def _count(rows: Sequence[range]) -> int:
    return sum(map(len, rows))
