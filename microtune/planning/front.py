"""The Pareto front of plans, from the least RAM to the least time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from microtune.errors import DoesNotFitError
from microtune.planning.limits import Limits
from microtune.planning.menus import Menus
from microtune.planning.pareto import unbeaten
from microtune.planning.planner import Plan, Planner

_STEPS, _LEAST_STEP = 12, 1.02
_SHARES_OF_WEIGHTS = (1, 0.5)  # In RAM, above the limit at which the kernels have all they want.
_PLENTY_OF_RAM = 2**31


def ram_front(planner: Planner, limits: Limits) -> dict[int, Plan]:
    """By the --max-ram that gives it, from the smallest. Each is estimated to beat the last."""
    return dict(unbeaten(_plans(planner, limits), lambda pair: (pair[0], pair[1].first_guess.cost)))


def rough_front(plan: Plan, steps: int) -> dict[int, float]:
    """From RAM to estimated cycles, with the plan's own cuts. It plans and builds nothing."""
    problem, library = plan.problem, plan.first_guess.library
    menus = Menus(problem, problem.costs_by_rule())
    least = max(map(menus.least_bytes, problem.slots))
    points = []
    beside_arena = library.ram_bytes - library.plan.arena_bytes - library.places.ram_bytes
    for arena_bytes in np.geomspace(least + 1, menus.arena_sizes[-1] + 1, steps):
        chosen, _ = menus.pick(dict.fromkeys(problem.slots, arena_bytes), problem.room.flash_bytes)
        used = max(slot.bytes_with(option.estimate) for slot, option in chosen.items())
        cycles = problem.chain_cycles + sum(option.cost for option in chosen.values())
        points.append((used + beside_arena, cycles))
    return dict(unbeaten(points, lambda point: point))


def _plans(planner: Planner, limits: Limits) -> Iterator[tuple[int, Plan]]:
    def within(limit: int) -> Plan:
        return planner.plan(replace(limits, max_ram=limit))

    fastest = within(_PLENTY_OF_RAM)
    weight_bytes = fastest.first_guess.library.places.ram_bytes
    limit = fastest.first_guess.library.ram_bytes - weight_bytes
    for share in _SHARES_OF_WEIGHTS if weight_bytes else ():
        more = limit + int(share * weight_bytes)
        yield _lowest(planner, limits, more, within(more))
    least = min(planner.smallest(limits).first_guess.library.ram_bytes, limit)
    step = max((limit / least) ** (1 / _STEPS), _LEAST_STEP)
    while True:
        try:
            plan = within(limit)
        except DoesNotFitError:  # Chains take a little more flash than the board has left.
            return
        yield _lowest(planner, limits, limit, plan)
        if limit == least:
            return
        limit = max(int(min(limit, plan.first_guess.library.ram_bytes) / step), least)


def _lowest(planner: Planner, limits: Limits, limit: int, plan: Plan) -> tuple[int, Plan]:
    """Lowers the limit to the RAM that the plan uses, if that gives a plan that is as fast."""
    needed = plan.first_guess.library.ram_bytes
    tight = planner.attempt(replace(limits, max_ram=needed)) if needed < limit else None
    is_as_good = tight and tight.first_guess.cost <= plan.first_guess.cost
    return (needed, tight) if tight and is_as_good else (limit, plan)
