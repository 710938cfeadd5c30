"""The order of a tile's products that takes the fewest loads, as a window slides over a plane.

    x0 x1 | x2 x3 | x4 x5      Outputs 0 and 1 are finished by the second column of words, which
    y0 y1 | y2 y3 | y4 y5      also starts outputs 2 and 3. So four sums are open at a time, and
    z0 z1 | z2 z3 | z4 z5      the other registers can keep the weights for the whole tile.

Two taps that fall in one word of the plane take one SMLAD. A tap on its own takes SMLABB or one
of its kin, with either half of any word of weights that holds it.

A channel's record is [weights][what its sum starts from][scaling].
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from microtune.kernels.thumb2.loads import Word
from microtune.kernels.thumb2.timetable import Step, Timetable, plan
from microtune.model.window import Axis

ROW_BYTES = 1 << 20  # Stands for any plane's pitch, so that layers share plans.
REQUANTIZE = "requantize"
LIMIT = Word("stack", 0)  # Where the loop over tiles ends.
_LEAST_REGISTERS = 5  # For sums and inputs, where the others hold the record.
Tap = tuple[int, int]


class Term(NamedTuple):
    output: int  # Row by row through the tile.
    mnemonic: str
    inputs: Word
    weights: Word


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
    is_looped: bool
    looks_up: bool  # Each output, in a table.


@dataclass(frozen=True)
class SlidingPlan:
    timetable: Timetable
    weight_words: list[tuple[Tap, Tap]]
    record_words: int
    # Where the record stays in registers from tile to tile, each step with all that it reads.
    resident: list[Step] | None = None


@cache
def plan_tile(tile: SlidingTile) -> SlidingPlan:
    terms, words = _terms(tile)
    record_words = len(words) + 1 + tile.scaling_words
    terms = [
        Term(tile.channels * output + n, name, x, Word(w.pointer, w.offset + 4 * n * record_words))
        for output, name, x, w in terms
        for n in range(tile.channels)
    ]
    orders = [_steps(tile, sorted(terms, key=order), len(words)) for order in _orders(tile)]
    if not tile.is_looped:
        return SlidingPlan(_best(orders, tile), words, record_words)
    # The loop's limit joins the last run of loads.
    orders = [[*rest, last._replace(reads=(*last.reads, LIMIT))] for *rest, last in orders]
    best, resident = _best(orders, tile), None
    if (others := tile.registers - tile.channels * record_words) >= _LEAST_REGISTERS:
        for steps in orders:
            table = plan(list(map(_without_record, steps)), others, 1, tile.looks_up)
            if table and _cost(table) < _cost(best):
                best, resident = table, steps
    best.kept.add((len(best.steps) - 1, LIMIT))
    return SlidingPlan(best, words, record_words, resident)


def _best(orders: list[list[Step]], tile: SlidingTile) -> Timetable:
    planned = partial(plan, registers=tile.registers, looks_up=tile.looks_up)
    nearest = sorted(filter(None, (planned(steps, reserve=1) for steps in orders)), key=_cost)[:2]
    others = (planned(table.steps, reserve=n) for table in nearest for n in (0, 2, 3))
    return min([*nearest, *filter(None, others)], key=_cost)


def _cost(table: Timetable) -> int:
    return table.load_count + table.stalls


def _without_record(step: Step) -> Step:
    return step._replace(reads=tuple(word for word in step.reads if word.pointer != "weights"))


def _terms(tile: SlidingTile) -> tuple[list[Term], list[tuple[Tap, Tap]]]:
    """One channel's products, and the taps in the low and high half of each word of weights.

    Where a pixel of the plane has a `depth` of channels, each is a tap of its own along the row.
    """
    rows, columns, depth, height, width, *_ = tile
    halves: dict[tuple[int, int], dict[int, Tap]] = defaultdict(dict)  # By output and input word.
    for output in range(height * width):
        for tap in ((ky, kx) for ky in range(rows.taps) for kx in range(columns.taps * depth)):
            y = output // width * rows.stride + tap[0] * rows.dilation
            x = output % width * columns.stride + tap[1] // depth * columns.dilation
            x = x * depth + tap[1] % depth
            halves[output, y * ROW_BYTES // 4 + x // 2][x % 2] = tap

    words = sorted({(taps[0], taps[1]) for taps in halves.values() if len(taps) == 2})
    loose = sorted(
        {tap for taps in halves.values() for tap in taps.values()}
        - {tap for pair in words for tap in pair}
    )
    words += zip(loose[::2], [*loose[1::2], *loose[-1:]], strict=False)
    numbers = {pair: number for number, pair in enumerate(words)}
    homes = {
        tap: (number, half) for pair, number in numbers.items() for half, tap in enumerate(pair)
    }

    terms = []
    for (output, word), taps in halves.items():
        if len(taps) == 2:
            mnemonic, number = "smlad", numbers[taps[0], taps[1]]
        else:
            ((side, tap),) = taps.items()
            number, half = homes[tap]
            mnemonic = f"smla{'bt'[side]}{'bt'[half]}"
        terms.append(Term(output, mnemonic, Word("inputs", 4 * word), Word("weights", 4 * number)))
    return terms, words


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
