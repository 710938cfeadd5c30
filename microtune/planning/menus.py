"""Picking an option for every slot: the fastest set within so much arena and so much flash."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace

from microtune.kernels.weights.formats import DENSE, format_in, formats_of
from microtune.planning.pareto import unbeaten
from microtune.planning.problem import Costs, Option, Problem, Slot

# With no limit given, speed may cost this much flash beyond the smallest fast kernels.
_MODEST_FLASH_BYTES, _MODEST_FLASH_SHARE = 24 * 1024, 0.2
_HIGHEST_PRICE = 1e14  # Cycles for a byte of flash. At this, only size counts.
# How much more time a smaller format of weights may cost a layer, where flash is not short.
_FORMAT_SLACK, _SLACK_IF_FILE_WAS_COMPRESSED = 0.1, 100


@dataclass(frozen=True)
class _Entry:
    option: Option
    cost: float  # As `weighed_cost` gives it.
    arena_bytes: int
    flash_bytes: float  # This slot's share.

    @property
    def format(self) -> str:
        return format_in(self.option.config.knobs)


class Menus:
    def __init__(self, problem: Problem, costs: Costs) -> None:
        self._room = problem.room
        self._menus: dict[Slot, list[_Entry]] = {}
        alike: dict[Hashable, list[_Entry]] = {}
        for slot, shares in _flash_shares(problem.slots).items():
            key = id(costs[slot]), slot.footprint, shares
            if key not in alike:
                options = [o for o in costs[slot] if o.estimate.stack_bytes <= problem.stack_bytes]
                entries = (_entry(slot, option, *shares) for option in options or costs[slot])
                alike[key] = unbeaten(entries, lambda e: (e.cost, e.arena_bytes, e.flash_bytes))
            self._menus[slot] = alike[key]

    @property
    def arena_sizes(self) -> list[int]:
        """Those at which some slot gains an option."""
        return sorted({entry.arena_bytes for menu in self._menus.values() for entry in menu})

    def with_exact_flash(self) -> Costs:
        """The options that are on the menus, each built to find its size."""

        def measured(slot: Slot, option: Option) -> Option:
            call, estimate = slot.task.call(option.config, slot.task.nodes[0]), option.estimate
            code_bytes = call.code_bytes if estimate.code_bytes else 0
            exact = replace(estimate, flash_bytes=call.flash_bytes, code_bytes=code_bytes)
            return replace(option, estimate=exact)

        return {
            slot: [measured(slot, e.option) for e in menu] for slot, menu in self._menus.items()
        }

    def least_bytes(self, slot: Slot) -> int:
        return min(entry.arena_bytes for entry in self._menus[slot])

    def pick(self, arena: Mapping[Slot, float], flash: float) -> tuple[dict[Slot, Option], float]:
        """The options, and their flash. A slot in which nothing fits gets its smallest."""
        fitting = {slot: self._fitting(slot, arena[slot]) for slot in self._menus}

        def at_price(price: float) -> dict[Slot, _Entry]:
            return {
                slot: min(menu, key=lambda entry: entry.cost + price * entry.flash_bytes)
                for slot, menu in fitting.items()
            }

        def flash_at(price: float) -> float:
            return sum(entry.flash_bytes for entry in at_price(price).values())

        if not self._room.limits.max_flash and self._room.target.is_microcontroller:
            # Only a real limit is a reason for a slower format.
            usual = {s: [e for e in its if e.format == its[0].format] for s, its in fitting.items()}
            least = {slot: _least_flash(slot, menu) for slot, menu in usual.items()}
            tuned = sum(size for slot, size in least.items() if slot.task.is_tunable)
            spare = max(_MODEST_FLASH_BYTES, _MODEST_FLASH_SHARE * tuned)
            if (modest := sum(least.values()) + spare) < flash:
                fitting, flash = usual, modest
        price = _lowest_price(lambda price: flash_at(price) <= flash)
        return {slot: entry.option for slot, entry in at_price(price).items()}, flash_at(price)

    def _fitting(self, slot: Slot, arena_bytes: float) -> list[_Entry]:
        """From the fastest, each smaller in flash than the one before."""
        most = max(arena_bytes, self.least_bytes(slot))
        fitting = (entry for entry in self._menus[slot] if entry.arena_bytes <= most)
        return unbeaten(fitting, lambda entry: (entry.cost, entry.flash_bytes))


def weighed_cost(slot: Slot, option: Option) -> float:
    """With a penalty for storing dense what could be smaller."""
    if format_in(option.config.knobs) != DENSE or not formats_of(slot.node):
        return option.cost
    stays_small = slot.node.inputs[1].was_compressed and slot.task.target.is_microcontroller
    slack = _SLACK_IF_FILE_WAS_COMPRESSED if stays_small else _FORMAT_SLACK
    # A measured stage's cost is that of its whole chain.
    return option.cost + slack * min(option.cost, slot.calls * option.estimate.cycles)


def _least_flash(slot: Slot, menu: list[_Entry]) -> float:
    """Of the first tier's kernels, if any fit. Plain loops are smaller, but far too slow."""
    fast = [entry for entry in menu if entry.option.config.schedule in slot.task.first_tier]
    return min(entry.flash_bytes for entry in fast or menu)


def _entry(slot: Slot, option: Option, *shares: float) -> _Entry:
    estimate = option.estimate
    shared = estimate.weight_bytes, estimate.code_bytes
    sizes = estimate.flash_bytes - sum(shared), *shared
    flash = sum(share * size for share, size in zip(shares, sizes, strict=True))
    return _Entry(option, weighed_cost(slot, option), slot.bytes_with(estimate), flash)


def _flash_shares(slots: list[Slot]) -> dict[Slot, tuple[float, float, float]]:
    """How much each slot pays of its kernel's own flash, of its weights and of its shared code.

    Layers with the very same constants, as in an unrolled LSTM, share one copy of everything.
    """
    constants = {slot: [t for t in slot.node.inputs if t.is_constant] for slot in slots}
    everything = {
        slot: (slot.task, *constants[slot]) if constants[slot] else slot for slot in slots
    }
    weights = {slot: constants[slot][0] if constants[slot] else slot for slot in slots}
    twins, sharers = Counter(everything.values()), Counter(weights.values())
    alike = Counter(slot.task for slot in slots)
    return {
        slot: (1 / twins[everything[slot]], 1 / sharers[weights[slot]], 1 / alike[slot.task])
        for slot in slots
    }


def _lowest_price(fits: Callable[[float], bool]) -> float:
    """Bisects for the lowest price of flash, in cycles a byte, at which the choice fits."""
    if fits(0):
        return 0
    low, high = 1e-4, _HIGHEST_PRICE
    for _ in range(24):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if fits(middle) else (middle, high)
    return high
