"""Packing blocks of memory into one arena, given when each is in use."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from microtune.tir.kernel import SAME_ADDRESS

ALIGNMENT = 8
_MOST_PLACEMENTS = 40_000  # Of single blocks, in the search for a better order.
_MOST_TRIES = 400


@dataclass(eq=False)
class Block:
    """Arena memory that is in use from one step to another, both included.

    A model's input is in use from before the first step, and its output until after the last.
    """

    name: str
    size: int
    first: int
    last: int
    offset: int = 0
    # Blocks that this one may be written over, and how far below each it must then start.
    overwrites: dict["Block", int] = field(default_factory=dict)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def pack(blocks: list[Block], steps: int, goal: float) -> int:
    """Give every block an offset, and return the arena's size.

    No one order of placing is best for all models, so a few are tried. If none meets the goal, and
    it could be met, the best is improved by placing earlier whichever block sticks out.
    """
    keys: list[Callable[[Block], tuple[int, ...]]] = [
        lambda block: (-block.size, block.first),
        lambda block: (-block.size, -block.first),
        lambda block: (block.first == block.last, -block.first, -block.size),
        lambda block: (block.first == block.last, block.first, -block.size),
    ]
    place = partial(_place, neighbours=_neighbours(blocks))
    best = order = min((sorted(blocks, key=key) for key in keys), key=place)
    least = size = place(best)
    if least <= goal:
        return least
    goal = max(goal, *map(_least_size, by_step(blocks, steps)))
    generator = random.Random(0)
    for _ in range(min(_MOST_TRIES, _MOST_PLACEMENTS // (len(blocks) + 1))):
        if least <= goal:
            break
        highest = generator.choice([b for b in order if b.offset + b.size == size])
        beside = [b for b in order if b.first <= highest.last and highest.first <= b.last]
        moved = highest if generator.random() < 0.7 else generator.choice(beside)
        position = generator.randrange(order.index(moved) + 1 if moved is highest else len(order))
        order = [block for block in order if block is not moved]
        order.insert(position, moved)
        if (size := place(order)) <= least:
            best, least = order, size
    return place(best)


def _least_size(live: list[Block]) -> int:
    """What the blocks of one step take with no gaps between them."""

    def saved(block: Block) -> int:
        shared = (
            min(other.size, block.size - gap)
            for other, gap in block.overwrites.items()
            if other in live
        )
        return max([0, *shared])

    return sum(block.size - saved(block) for block in live)


def _neighbours(blocks: Sequence[Block]) -> dict[Block, list[Block]]:
    """For each block, those that are in use at some time that it is."""
    neighbours: dict[Block, list[Block]] = {}
    live: list[Block] = []
    for block in sorted(blocks, key=lambda block: block.first):
        neighbours[block] = [other for other in live if other.last >= block.first]
        for other in neighbours[block]:
            neighbours[other].append(block)
        live = [*neighbours[block], block]
    return neighbours


def _place(blocks: Sequence[Block], neighbours: Mapping[Block, list[Block]]) -> int:
    """Put each block in turn as low as it can go, and return the arena's size."""
    placed: set[Block] = set()
    for block in blocks:
        block.offset = 0
        others = placed.intersection(neighbours[block])
        for above, below in sorted(span for other in others for span in _forbidden(block, other)):
            if block.offset <= above:
                break
            block.offset = max(block.offset, below)
        placed.add(block)
    return max((block.offset + block.size for block in blocks), default=0)


def _forbidden(block: Block, other: Block) -> list[tuple[int, int]]:
    """The block cannot start strictly between any of these pairs of offsets."""
    if SAME_ADDRESS in (block.overwrites.get(other), other.overwrites.get(block)):
        return [
            (other.offset - block.size, other.offset),
            (other.offset, other.offset + other.size),
        ]
    lead = min(block.size, block.overwrites.get(other, block.size))
    lag = min(other.size, other.overwrites.get(block, other.size))
    return [(other.offset - lead, other.offset + lag)]


def by_step(blocks: Iterable[Block], steps: int) -> list[list[Block]]:
    live: list[list[Block]] = [[] for _ in range(steps)]
    for block in blocks:
        for step in range(max(block.first, 0), min(block.last + 1, steps)):
            live[step].append(block)
    return live
