"""The order of a tile's products that takes the fewest loads, as a window slides over a plane.

    x0 x1 | x2 x3 | x4 x5      Outputs 0 and 1 are finished by the second column of words, which
    y0 y1 | y2 y3 | y4 y5      also starts outputs 2 and 3. So four sums are open at a time, and
    z0 z1 | z2 z3 | z4 z5      the other registers can keep the weights for the whole tile.

A channel's record is [weights][what its sum starts from][scaling].
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from microtune.kernels.thumb2.filter_plan import Tap, Term, terms_of
from microtune.kernels.thumb2.loads import Word
from microtune.kernels.thumb2.timetable import Step, Timetable, plan
from microtune.model.window import Axis

ROW_BYTES = 1 << 20  # Stands for any plane's pitch, so that layers share plans.
REQUANTIZE = "requantize"


class SlidingTile(NamedTuple):
    """Its results are numbered by row, then column, then channel."""

    rows: Axis
    columns: Axis
    depth: int
    height: int
    width: int
    channels: int
    scaling_words: int
    spares: int  # Registers that requantisation needs beside those.
    registers: int


@dataclass(frozen=True)
class SlidingPlan:
    timetable: Timetable
    weight_words: list[tuple[Tap, Tap]]
    record_words: int


@cache
def plan_tile(tile: SlidingTile) -> SlidingPlan:
    terms, words = terms_of(
        tile.rows, tile.columns, tile.height, tile.width, ROW_BYTES // 2, tile.depth
    )
    record_words = len(words) + 1 + tile.scaling_words
    terms = [
        Term(tile.channels * output + n, name, x, Word(w.pointer, w.offset + 4 * n * record_words))
        for output, name, x, w in terms
        for n in range(tile.channels)
    ]
    tables = []
    for order in _orders(tile):
        steps = _steps(tile, sorted(terms, key=order), len(words))
        tables += [table] if (table := plan(steps, tile.registers, reserve=1)) else []
    nearest = sorted(tables, key=lambda table: table.load_count + table.stalls)[:2]
    others = (
        plan(table.steps, tile.registers, reserve) for table in nearest for reserve in (0, 2, 3)
    )
    best = min([*nearest, *filter(None, others)], key=lambda table: table.load_count + table.stalls)
    return SlidingPlan(best, words, record_words)


def _orders(tile: SlidingTile) -> Iterator[Callable[[Term], tuple[object, ...]]]:
    """Through the inputs along either axis, or a few outputs at a time."""
    yield lambda term: (term.inputs, term.output)
    if tile.rows.taps > 1:
        yield lambda term: (term.inputs.offset % ROW_BYTES, term.inputs, term.output)
    for size in (1, 2, 4, 6, 8):
        if size < 2 * tile.height * tile.width * tile.channels:
            yield lambda term, size=size: (term.output // size, term.inputs, term.weights)  # type: ignore[misc]
        if size > 2 and (tile.height > 1 or tile.depth > 1):
            yield lambda term, size=size: (term.output // size, *_by_tap(term, tile))  # type: ignore[misc]


def _by_tap(term: Term, tile: SlidingTile) -> tuple[int, ...]:
    """Where the term's word is in its own window."""
    row, column = divmod(term.output // tile.channels, tile.width)
    start = row * tile.rows.stride * ROW_BYTES + 2 * column * tile.columns.stride * tile.depth
    return term.inputs.offset - start // 4 * 4, term.weights.offset


def _steps(tile: SlidingTile, terms: list[Term], weight_words: int) -> list[Step]:
    """Sums that end close together are requantised together, since they share the constants."""
    counts, done = Counter(term.output for term in terms), Counter[int]()
    steps, finished = list[Step](), list[int]()

    def constants(result: int) -> list[Word]:
        first = result % tile.channels * (weight_words + 1 + tile.scaling_words) + weight_words
        return [Word("weights", 4 * (first + n)) for n in range(1 + tile.scaling_words)]

    def requantize() -> None:
        for result in sorted(finished, key=lambda result: result % tile.channels):
            steps.append(Step(result, REQUANTIZE, tuple(constants(result)[1:]), tile.spares))
        finished.clear()

    for result, mnemonic, inputs, weights in terms:
        if not done[result]:
            requantize()
        start = [] if done[result] else constants(result)[:1]
        steps.append(Step(result, mnemonic, (inputs, weights, *start)))
        done[result] += 1
        finished += [result] * (done[result] == counts[result])
    requantize()
    return steps
