"""Which of a routine's loops pay for each turn."""

from collections.abc import Sequence
from typing import NamedTuple

SPEND = "mt_spend"  # The library's internal header defines it, for C and for assembly.
_SHORTEST_LOOP = 16  # Cycles. Paying at each turn of a shorter one would gain nothing.


class Loop(NamedTuple):
    site: int  # Where a payment would go.
    turns: float  # At the most. It is infinite if that is not known.
    cycles: float  # For a turn, without the loops inside it.
    inner: Sequence["Loop"]


class Payments(NamedTuple):
    each_turn: dict[int, float]  # By site.
    on_entry: float  # The caller pays this: all else, and one turn of each loop that pays.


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

    def left_unpaid(loop: Loop) -> float:
        turn = loop.cycles + sum(map(left_unpaid, loop.inner))
        if loop.turns <= 1 or loop.turns * turn <= longest:
            return loop.turns * turn
        each_turn[loop.site] = turn + overhead
        return 0

    return Payments(each_turn, left_unpaid(routine) + sum(each_turn.values()))
