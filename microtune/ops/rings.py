"""Rings: rows that last from run to run, and never move.

A push writes the new rows over the oldest. Kernels want their rows in order, so the first few are
written again after the end. Any short run of rows can then be read where it lies, as a view:

    ring      e f c d | e f          the view of c d e f starts at c

Longer runs, and runs that are joined to rows from this run, are copied out by JOIN_ROWS.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tvm import tirx

from microtune.model.graph import Node
from microtune.ops.operator import ALL_TYPES, Operator
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Expr, Kernel
from microtune.tir.loops import Array, LoopBuilder

# A ring's cursor holds these, and then the offset in bytes of each view.
_PHASE, _HEAD, FIRST_VIEW = range(3)


@dataclass(frozen=True)
class Ring:
    """Its tensor has the shape (period, outer, length, inner). The head is the first new row."""

    outer: int
    inner: int  # Elements in a row.
    shift: int  # Rows in a push.
    capacity: int  # A multiple of that.
    repeated: int = 0  # Rows after the end.
    period: int = 1  # So many rings take turns.

    @property
    def length(self) -> int:
        return self.capacity + self.repeated

    def start(self, cursor: Array, back: int) -> Expr:
        """The row that is so far back from the end of the newest."""
        row = cursor[_HEAD] + self.shift - back
        return tirx.Select(row < 0, row + self.capacity, row)

    def at(self, cursor: Array, outer: Expr, row: Expr) -> Expr:
        """A row's first element."""
        phase = cursor[_PHASE] if self.period > 1 else 0
        return ((phase * self.outer + outer) * self.length + row) * self.inner


class Piece(NamedTuple):
    """Rows of JOIN_ROWS' first operand, from `start`, or of its ring, from `start` rows back."""

    is_in_ring: bool
    start: int
    rows: int


def _push(node: Node, builder: ComputeBuilder) -> Kernel:
    """It takes the new rows, the ring and its cursor. It gives the last two, and the views."""
    code, ring = LoopBuilder(), node.options["ring"]
    fresh, rows, cursor = map(code.tensor, node.inputs)
    row_bytes = ring.inner * node.inputs[0].item_bytes

    def advance(field: int, step: int, end: int) -> None:
        following = cursor[field] + step
        code.store(cursor, field, tirx.Select(following < end, following, 0))

    if ring.period > 1:
        advance(_PHASE, 1, ring.period)
    with code.when(tirx.EQ(cursor[_PHASE], 0) if ring.period > 1 else True):
        advance(_HEAD, ring.shift, ring.capacity)
    head = cursor[_HEAD]
    with code.loop(ring.outer) as i:
        new = fresh.at(i * (node.inputs[0].size // ring.outer) + node.options["first"] * ring.inner)
        code.call("mt_copy", rows.at(ring.at(cursor, i, head)), new, ring.shift * row_bytes)
        if ring.repeated:
            with code.when(head < ring.repeated):
                count = tirx.min(ring.repeated - head, ring.shift) * row_bytes
                code.call("mt_copy", rows.at(ring.at(cursor, i, head + ring.capacity)), new, count)
    for field, back in enumerate(node.options["views"], FIRST_VIEW):
        element = ring.at(cursor, 0, ring.start(cursor, back))
        code.store(cursor, field, element * node.inputs[0].item_bytes)
    return code.finish()


def _join(node: Node, builder: ComputeBuilder) -> Kernel:
    """Its operands are as a push's. It has no ring if no piece is in one."""
    code, options, output = LoopBuilder(), node.options, node.output
    (fresh, *state), result = map(code.tensor, node.inputs), code.tensor(output)
    outer, done = options["outer"], 0
    inner = output.size // outer // sum(piece.rows for piece in options["pieces"])
    with code.loop(outer) as i:

        def copy(row: Expr, source: Expr, rows: Expr) -> None:
            target = result.at(i * (output.size // outer) + row * inner)
            code.call("mt_copy", target, source, rows * inner * output.item_bytes)

        for piece in options["pieces"]:
            if piece.is_in_ring:
                (rows, cursor), ring = state, options["ring"]
                start = ring.start(cursor, piece.start)
                before_end = tirx.min(ring.capacity - start, piece.rows)
                copy(done, rows.at(ring.at(cursor, i, start)), before_end)
                with code.when(before_end < piece.rows):
                    copy(done + before_end, rows.at(ring.at(cursor, i, 0)), piece.rows - before_end)
            else:
                first = i * (node.inputs[0].size // outer) + piece.start * inner
                copy(done, fresh.at(first), piece.rows)
            done += piece.rows
    return code.finish()


def rows_to_repeat(shift: int, back: int, rows: int) -> int:
    """For a view. Rows are pushed in whole shifts, so it can start only in some places."""
    return max(rows - shift + -back % shift, 0)


def whole_pushes(rows: int, shift: int) -> int:
    return math.ceil(rows / shift) * shift


OPERATORS = (
    Operator("RING_PUSH", ALL_TYPES, _push, is_internal=True),
    Operator("JOIN_ROWS", ALL_TYPES, _join, is_internal=True),
)
