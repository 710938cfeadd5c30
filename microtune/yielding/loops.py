"""Which of a routine's loops pay for each turn."""

from collections.abc import Sequence
from typing import NamedTuple

SPEND = "mt_spend"  # In C it is a macro of the internal header. In assembly it becomes NAME_spend.
_SHORTEST_LOOP = 16  # Cycles. Paying at each turn of a shorter one would gain nothing.


class Loop(NamedTuple):
    site: int  # Where a payment would go.
    turns: float  # At the most. It is infinite if that is not known.
    cycles: float  # For a turn, without the loops inside it.
    inner: Sequence["Loop"]


class Payments(NamedTuple):
    each_turn: dict[int, float]  # By site.
    on_entry: float  # For all else, and for a first turn, since a loop pays after each turn.


def payments(routine: Loop, piece: float, overhead: float) -> Payments:
    """The fewest that leave at most `piece` to pay on entry, or else the most that there can be.

    `overhead` is what a payment itself takes.
    """
    longest = piece
    while (found := _payments(routine, longest, overhead)).on_entry > piece:
        if longest == _SHORTEST_LOOP:
            break
        longest = max(longest / 2, _SHORTEST_LOOP)
    return found


def _payments(routine: Loop, longest: float, overhead: float) -> Payments:
    each_turn: dict[int, float] = {}

    def left_unpaid(loop: Loop) -> tuple[float, float]:
        """What it leaves to the code around it, and the most that it owes before a turn ends."""
        inner = list(map(left_unpaid, loop.inner))
        turn = loop.cycles + sum(left for left, _ in inner)
        owed = max((owed for _, owed in inner), default=0)
        if loop.turns <= 1 or loop.turns * turn <= longest:
            return loop.turns * turn, owed
        each_turn[loop.site] = turn + overhead
        return 0, owed + turn + overhead

    return Payments(each_turn, sum(left_unpaid(routine)))
