"""Which products make a tile of one channel's outputs, from a plane of int16 inputs.

Two taps that fall in one word of the plane take one SMLAD. A tap on its own takes SMLABB or one
of its kin, with either half of any word of weights that holds it.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from microtune.kernels.thumb2.loads import LoadCost, Word
from microtune.model.window import Axis

Tap = tuple[int, int]


class Term(NamedTuple):
    output: int  # Row by row through the tile.
    mnemonic: str
    inputs: Word
    weights: Word


@dataclass(frozen=True)
class FilterPlan:
    terms: tuple[Term, ...]
    weight_words: tuple[tuple[Tap, Tap], ...]  # The taps in each word's low and high half.
    cost: LoadCost


def terms_of(
    rows: Axis, columns: Axis, height: int, width: int, pitch: int, depth: int = 1
) -> tuple[list[Term], list[tuple[Tap, Tap]]]:
    """The products, and the taps in each word of weights.

    `pitch` is the plane's elements to a row, which is even. Where a pixel of the plane has a
    `depth` of channels, each is a tap of its own along the row.
    """
    halves: dict[tuple[int, int], dict[int, Tap]] = defaultdict(dict)  # By output and input word.
    for output in range(height * width):
        for tap in ((ky, kx) for ky in range(rows.taps) for kx in range(columns.taps * depth)):
            y = output // width * rows.stride + tap[0] * rows.dilation
            x = output % width * columns.stride + tap[1] // depth * columns.dilation
            x = x * depth + tap[1] % depth
            halves[output, (y * pitch + x) // 2][x % 2] = tap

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


@cache
def plan_filter(
    rows: Axis, columns: Axis, height: int, width: int, pitch: int, registers: int
) -> FilterPlan:
    terms, words = terms_of(rows, columns, height, width, pitch)

    def planned(ordered: list[Term]) -> FilterPlan:
        return FilterPlan(
            tuple(ordered), tuple(words), LoadCost.of([term[2:] for term in ordered], registers)
        )

    by_input = sorted(terms, key=lambda term: (term.inputs, term.weights))
    by_weight = sorted(
        terms, key=lambda term: (term.inputs.offset // (2 * pitch), term.weights, term.inputs)
    )
    return min(
        planned(by_input), planned(by_weight), key=lambda plan: plan.cost.loads + plan.cost.groups
    )
