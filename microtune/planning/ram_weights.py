"""Spending what --max-ram leaves on the weights that wait longest for flash."""

import math
from dataclasses import replace

from microtune.planning.external_flash import choose_for_board
from microtune.planning.knapsack import knapsack
from microtune.planning.menus import Menus
from microtune.planning.problem import Build, Costs, Option, Problem
from microtune.planning.waits import added_by_constant, added_waits, placed, repriced
from microtune.program.residence import saved_waits
from microtune.program.weight_places import Key, Place, stored_bytes

_WORTH_CHANGING = 1.005  # Other kernels must be this much faster.
_ARENA_STEP = 1.1


def with_weights_in_ram(problem: Problem, costs: Costs, build: Build) -> Build:
    """The build, or a faster one of the same problem, with weights in the RAM that it leaves."""
    room, memories = problem.room, problem.room.memories
    is_faster = memories["ram"].wait_per_byte < memories["flash"].wait_per_byte
    if not (room.limits.max_ram and is_faster):
        return build

    def cycles(each: Build) -> float:
        return each.cost - saved_waits(each.library.plan, memories["flash"])

    def better(best: Build, arena_bytes: float, prices: Costs) -> Build:
        chosen = choose_for_board(replace(problem, arena_bytes=arena_bytes), prices)
        rival = filled(chosen) if room.holds(chosen.library) else best
        return rival if _WORTH_CHANGING * cycles(rival) < cycles(best) else best

    def filled(each: Build) -> Build:
        """Copies in the arena are of use only while their sources stay in flash."""
        found, plain = _filled(problem, costs, each), _without_copies(problem, each)
        if plain and room.holds(plain.library):
            plain = _filled(problem, costs, plain)
            return plain if cycles(plain) <= _WORTH_CHANGING * cycles(found) else found
        return found

    best = filled(build)
    if len(best.library.places.moved) < len(best.library.constant_keys):
        arena_bytes = _best_arena(problem, costs, build)
        if arena_bytes < build.library.plan.arena_bytes:
            best = better(best, arena_bytes, costs)
    if weight_bytes := best.library.places.ram_bytes:
        left = room.arena_bytes(problem.graph, best.library.stack_bytes) - weight_bytes
        best = better(best, min(left, problem.arena_bytes), repriced(problem, costs, best, "ram"))
    return best


def _filled(problem: Problem, costs: Costs, build: Build) -> Build:
    places, added = build.library.places, added_by_constant(problem, build, "ram")
    keys = [key for key in added if key not in places.moved]
    sizes, gains = list(map(stored_bytes, keys)), [-added[key] for key in keys]
    taken = knapsack(sizes, gains, problem.room.ram_bytes_for_weights - build.library.ram_bytes)
    moved: dict[Key, Place] = {keys[number]: "ram" for number in taken}
    return placed(problem, costs, build, replace(places, moved={**places.moved, **moved}))


def _without_copies(problem: Problem, build: Build) -> Build | None:
    if not any(part.setup for call in build.library.plan.calls for part in call.parts):
        return None
    configs = {slot: build.configs[slot.layer] for slot in problem.slots}
    chosen = {slot: Option(each, 0, slot.task.estimate(each)) for slot, each in configs.items()}
    library = problem.build(chosen, problem.arena_bytes).library
    return replace(build, library=library.with_places(build.library.places))


def _best_arena(problem: Problem, costs: Costs, build: Build) -> float:
    """Scratch and weights compete for RAM. By estimates, this arena divides it best."""
    menus, library = Menus(problem, costs), build.library
    least, most = max(map(menus.least_bytes, problem.slots)), library.plan.arena_bytes
    room = problem.room.ram_bytes_for_weights - (library.ram_bytes - most)

    def cost(arena_bytes: int) -> float:
        chosen, _ = menus.pick(dict.fromkeys(problem.slots, arena_bytes), math.inf)
        sizes = [option.estimate.flash_bytes for option in chosen.values()]
        gains = [-s.calls * added_waits(problem, s, o.config, "ram") for s, o in chosen.items()]
        saved = sum(gains[number] for number in knapsack(sizes, gains, room - arena_bytes))
        return sum(option.cost for option in chosen.values()) - saved

    smaller = (size for size in reversed(menus.arena_sizes) if least <= size < most)
    steps = {int(math.log(size + 1, _ARENA_STEP)): size for size in smaller}
    return min([most, *steps.values()], key=cost)
