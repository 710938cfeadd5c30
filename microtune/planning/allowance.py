"""How large the arena may grow for speed, where the user gave no limit."""

import math
from collections.abc import Sequence

from microtune.planning.problem import Slot
from microtune.targets.target import Target

_SCRATCH_BYTES, _COMPUTER_SCRATCH_BYTES = 10 * 1024, 512 * 1024
_GROWTHS = (1, 1.1, 1.25, 1.5, 2)
_LEAST_RETURN = 0.4  # Each further 1% of arena has to save this many per cent of the time.


def least_allowance(tensor_bytes: int, target: Target) -> int:
    return tensor_bytes + (_SCRATCH_BYTES if target.is_microcontroller else _COMPUTER_SCRATCH_BYTES)


def paying_allowance(least: int, slots: Sequence[Slot], room_bytes: float) -> int:
    """A larger allowance, if that saves enough time and leaves half of the RAM free."""

    def cycles(arena: int) -> float:
        return sum(
            slot.calls
            * min(
                (each.cycles for each in slot.task.front if slot.bytes_with(each) <= arena),
                default=math.inf,
            )
            for slot in slots
        )

    sizes = [int(least * growth) for growth in _GROWTHS]
    allowed = [size for size in sizes if size == least or size <= room_bytes / 2]
    return min(allowed, key=lambda size: cycles(size) * size**_LEAST_RETURN)
