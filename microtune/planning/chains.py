"""Cutting a model's steps into chains and single layers: the fastest way that fits the arena."""

import bisect
import math
from collections.abc import Callable, Sequence, Set
from functools import cache

from microtune.kernels.schedule import Bands
from microtune.planning.identity import ChainOutline
from microtune.planning.problem import Slot
from microtune.planning.segments import Segment, Segments
from microtune.planning.sweeps import Pace
from microtune.planning.task import LayerTask, LayerTasks
from microtune.program.chain import Stage, row_bytes
from microtune.program.packing import aligned

# The first takes the least memory. A higher band reads the weights less often.
_PACES = tuple(
    map(Pace._make, ((1, 1), (2, 1), (2, 2), (4, 1), (4, 2), (4, 4), (8, 2), (8, 4), (16, 4)))
)
_LONGEST = 48  # Stages.
# Very long models get shorter chains, to keep planning fast.
_SHORTEST_LIMIT, _MOST_STAGES = 4, 3000
_WORTH_CHAINING = 1.002  # A layer that the arena slows by less than this is left as it is.

_CostWithin = Callable[[float], float]  # From bytes to the cycles of the best kernel that fits.


class ChainFinder:
    def __init__(
        self, segments: Segments, tasks: LayerTasks, only: Set[ChainOutline] | None
    ) -> None:
        self._segments, self._tasks, self._only = segments, tasks, only
        chainable = sum(stage is not None for stage in segments.stages)
        self._longest = max(min(_LONGEST, _MOST_STAGES // max(chainable, 1)), _SHORTEST_LIMIT)
        self._paces = _PACES if self._longest > _SHORTEST_LIMIT else _PACES[::4]
        self._starting_at = cache(self._find_segments)
        self._stage_cost, self._slot_cost = cache(self._rank_stage), cache(self._rank_slot)

    def task_of(self, stage: Stage, bands: Bands) -> LayerTask:
        if not stage.one_row:
            return self._tasks.of_stage(stage.layer, bands)
        # Fast kernels count on their tensors starting at a word, which such rows do not.
        rows = (*stage.reads, stage.layer.output)
        return self._tasks.of(stage.one_row, is_plain=any(row_bytes(t) % 4 for t in rows))

    def least_bytes(self, alone: Sequence[int]) -> int:
        """The smallest arena that any cuts allow, given what each step needs by itself."""
        least = [0, *[math.inf] * len(alone)]
        for step, size in enumerate(alone):
            least[step + 1] = min(least[step + 1], max(least[step], size))
            for segment in self._starting_at(step, _PACES[0]):
                needed = max(least[step], segment.least_bytes)
                least[segment.last + 1] = min(least[segment.last + 1], needed)
        return int(least[-1])

    def cuts(
        self, steps: Sequence[Sequence[Slot]], arena_bytes: float, stack_bytes: int
    ) -> list[Segment] | None:
        """The chains, or None if nothing fits. It is a shortest path from step to step."""
        costs = [[self._slot_cost(slot, stack_bytes) for slot in slots] for slots in steps]
        alone, least = (
            [sum(cost(size) for cost in each) for each in costs] for size in (arena_bytes, math.inf)
        )
        cramped = [n for n, cycles in enumerate(least) if alone[n] > _WORTH_CHAINING * cycles]
        best, ways = [0.0, *[math.inf] * len(alone)], dict[int, Segment | None]()
        for step in (step for step in range(len(alone)) if best[step] < math.inf):
            if best[step] + alone[step] < best[step + 1]:
                best[step + 1], ways[step + 1] = best[step] + alone[step], None
            reach = cramped[bisect.bisect_left(cramped, step) :][:1]
            for pace in self._paces if reach and reach[0] < step + self._longest else ():
                for segment in self._starting_at(step, pace):
                    is_allowed = self._only is None or segment.outline in self._only
                    if (
                        is_allowed
                        and segment.last >= reach[0]
                        and segment.least_bytes <= arena_bytes
                    ):
                        total = best[step] + self._cost(segment, arena_bytes, stack_bytes)
                        if total < best[segment.last + 1]:
                            best[segment.last + 1], ways[segment.last + 1] = total, segment
        return _traced_back(ways, len(alone)) if best[-1] < math.inf else None

    def _cost(self, segment: Segment, arena_bytes: float, stack_bytes: int) -> float:
        spare = (arena_bytes - segment.outer_bytes - segment.inner_bytes).tolist()
        stages = zip(segment.sweeps.stages, segment.sweeps.bands, spare, strict=False)
        return segment.cycles + sum(
            self._stage_cost(stage, bands, stack_bytes)(room) for stage, bands, room in stages
        )

    def _find_segments(self, step: int, pace: Pace) -> list[Segment]:
        return list(self._segments.starting_at(step, pace, self._longest))

    def _rank_stage(self, stage: Stage, bands: Bands, stack_bytes: int) -> _CostWithin:
        calls = stage.rows if stage.one_row else 1
        front = (e for e in self.task_of(stage, bands).front if e.stack_bytes <= stack_bytes)
        return _cost_within([(aligned(each.scratch_bytes), calls * each.cycles) for each in front])

    def _rank_slot(self, slot: Slot, stack_bytes: int) -> _CostWithin:
        front = (e for e in slot.task.front if e.stack_bytes <= stack_bytes)
        return _cost_within([(slot.bytes_with(each), slot.calls * each.cycles) for each in front])


def _cost_within(points: list[tuple[int, float]]) -> _CostWithin:
    sizes, costs = [-math.inf], [math.inf]
    for size, cost in sorted(points):
        if cost < costs[-1]:
            sizes.append(size)
            costs.append(cost)
    return lambda room: costs[bisect.bisect_right(sizes, room) - 1]


def _traced_back(ways: dict[int, Segment | None], step: int) -> list[Segment]:
    segments = []
    while step:
        segment = ways[step]
        segments += [segment] if segment else []
        step = segment.first if segment else step - 1
    return segments[::-1]
