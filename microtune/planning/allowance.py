"""How large the arena may grow for speed, where the user gave no limit."""

import math
from collections.abc import Sequence
from functools import cache, partial

from microtune.planning.problem import Build, Problem, Slot
from microtune.program.residence import saved_waits
from microtune.targets.target import Target

_SCRATCH_BYTES, _COMPUTER_SCRATCH_BYTES = 10 * 1024, 512 * 1024
_GROWTHS = (1, 1.1, 1.25, 1.5, 2)
_LEAST_RETURN = 0.4  # Each further 1% of arena has to save this many per cent of the time.


def least_allowance(tensor_bytes: int, target: Target) -> int:
    return tensor_bytes + (_SCRATCH_BYTES if target.is_microcontroller else _COMPUTER_SCRATCH_BYTES)


def allowances(least: int, room_bytes: float) -> list[int]:
    """The larger ones leave half of the RAM free."""
    sizes = [int(least * growth) for growth in _GROWTHS]
    return [size for size in sizes if size == least or size <= room_bytes / 2]


def paying_allowance(sizes: Sequence[int], slots: Sequence[Slot]) -> int:
    """The one for kernels: a larger one only if that saves enough time."""

    def cycles(arena: int) -> float:
        return sum(
            slot.calls
            * min(
                (each.cycles for each in slot.task.front if slot.bytes_with(each) <= arena),
                default=math.inf,
            )
            for slot in slots
        )

    return min(sizes, key=lambda size: cycles(size) * size**_LEAST_RETURN)


def with_paying_residents(problem: Problem, build: Build) -> Build:
    """Copies of a recurrent layer's weights may take a larger allowance, by the same rule."""
    least, memory = problem.arena_bytes, problem.room.target.memory
    sizes = [least, *(size for size in problem.allowances if size > least)]
    resident = cache(partial(problem.with_resident_weights, build))
    if len(sizes) == 1 or resident(sizes[-1]) is build:
        return resident(least)

    def cycles(size: float) -> float:
        return build.cost - saved_waits(resident(size).library.plan, memory)

    return resident(min(sizes, key=lambda size: cycles(size) * size**_LEAST_RETURN))
