"""Choosing a kernel for every slot: the fastest combination that fits. It knows nothing of logs."""

import bisect
import itertools
import math

from microtune.planning.allowance import with_paying_residents
from microtune.planning.menus import Menus, weighed_cost
from microtune.planning.problem import Build, Costs, Problem

_NEARLY = 1.0075  # With no limit given, take the smallest arena that is at most this much slower.
_FLASH_TURNS = 3


def choose(problem: Problem, costs: Costs) -> Build:
    """If no build fits the room, it returns the one that came nearest, so callers must check."""
    room, menus = problem.room, Menus(problem, costs)
    is_unlimited = room.target.is_microcontroller and not (room.limits.max_ram or problem.chains)
    arena_bytes = _leanest(problem, menus) if is_unlimited else problem.arena_bytes
    build = _within_flash(problem, menus, arena_bytes)
    if build.library.flash_bytes > room.flash_bytes:
        # A refusal names the least flash that works, so use real sizes in place of estimates.
        menus = Menus(problem, menus.with_exact_flash())
        build = _within_flash(problem, menus, problem.arena_bytes)
    if build.library.flash_bytes > room.flash_bytes:
        build, _ = _within_ram(problem, menus, problem.arena_bytes, 0)
    return with_paying_residents(problem, build)


def leanest_kernels(problem: Problem) -> Build:
    """Every slot gets the kernel that takes the least RAM."""
    menus = Menus(problem, problem.costs_by_rule())
    return problem.build(menus.pick(dict.fromkeys(problem.slots, 0), math.inf)[0], 0)


def _within_flash(problem: Problem, menus: Menus, arena_bytes: float) -> Build:
    """Flash is only estimated, so each retry lowers the goal by the last build's excess."""
    flash = problem.room.flash_bytes
    for turn in range(_FLASH_TURNS):
        build, estimated = _within_ram(problem, menus, arena_bytes, flash)
        if (
            excess := build.library.flash_bytes - problem.room.flash_bytes
        ) <= 0 or estimated > flash:
            break
        flash = estimated - excess * (1 + turn)
    return build


def _within_ram(
    problem: Problem, menus: Menus, arena_bytes: float, flash: float
) -> tuple[Build, float]:
    """A build, and its estimated flash.

    Packing leaves gaps in the arena, which the slots' sizes do not include. So where a build is too
    large, the packer says which steps are over, and those choose again with less.
    """
    arena = dict.fromkeys(problem.slots, arena_bytes)
    for turn in itertools.count():
        chosen, estimated_flash = menus.pick(arena, flash)
        build = problem.build(chosen, arena_bytes)
        plan, excess = build.library.plan, build.library.ram_bytes - problem.room.ram_bytes
        used = {slot: slot.bytes_with(option.estimate) for slot, option in chosen.items()}
        can_shrink = [slot for slot in used if used[slot] > menus.least_bytes(slot)]
        if excess <= 0 or not can_shrink:
            break
        over = plan.nodes_reaching_past(plan.arena_bytes - excess)
        # If those steps cannot shrink, shrink the others, whose blocks pushed them up.
        blamed = [slot for slot in can_shrink if slot.step in over] or can_shrink
        less = max(used[slot] for slot in blamed) - max(excess, 16 << turn)
        arena |= {slot: min(arena[slot], less) for slot in blamed}
    return build, estimated_flash


def _leanest(problem: Problem, menus: Menus) -> float:
    """The smallest arena in which the build is nearly as fast as in the largest."""

    def cost(arena_bytes: float) -> float:
        chosen, _ = menus.pick(dict.fromkeys(problem.slots, arena_bytes), problem.room.flash_bytes)
        return sum(weighed_cost(slot, option) for slot, option in chosen.items())

    least, enough = max(map(menus.least_bytes, problem.slots)), _NEARLY * cost(problem.arena_bytes)
    sizes = [size for size in menus.arena_sizes if least <= size < problem.arena_bytes]
    found = bisect.bisect_left(sizes, True, key=lambda size: cost(size) <= enough)
    return sizes[found] if found < len(sizes) else problem.arena_bytes
