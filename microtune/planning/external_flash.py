"""Choosing kernels on a board whose external flash takes the weights that do not fit inside."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from microtune.planning.choice import choose
from microtune.planning.knapsack import knapsack
from microtune.planning.limits import Room
from microtune.planning.menus import Menus
from microtune.planning.problem import CLEAR_GAIN, Build, Costs, Problem
from microtune.planning.waits import added_by_constant, placed, repriced
from microtune.program.library import Library
from microtune.program.weight_places import IN_FLASH, Key, Place, WeightPlaces, stored_bytes

_SHRINKING_TURNS = 3
_MOST_SHRINKING = 0.1  # Of a build's flash, that other kernels can save or add.


def choose_for_board(problem: Problem, costs: Costs) -> Build:
    """As `choose`, but with the external flash too, if the board has one."""
    room = problem.room
    if not room.board.external_flash:
        return choose(problem, costs)

    def within(flash_bytes: int | None, prices: Costs) -> Build:
        build = choose(replace(problem, room=room.with_flash(flash_bytes)), prices)
        return spilled(problem, costs, build)

    def rank(build: Build) -> tuple[float, float]:
        return max(build.library.flash_bytes - room.flash_bytes, 0), build.cost

    best = within(None, costs)
    if not best.library.places.external_bytes and not rank(best)[0]:
        return choose(problem, costs)
    # A byte that is added inside pushes another out, which is then read at least once.
    price = room.memories["external_flash"].wait_per_byte - room.memories["flash"].wait_per_byte
    prices = repriced(problem, costs, best, "external_flash", max(price, 0))
    best = last = min(best, within(None, prices), key=rank)
    for turn in range(1, _SHRINKING_TURNS + 2):  # The code alone may be too large.
        if excess := int(rank(best)[0]):
            total = last.library.flash_bytes + last.library.places.external_bytes - turn * excess
            last = within(max(total, 1) if turn <= _SHRINKING_TURNS else 1, prices)
            best = min(best, last, key=rank)
    inside = _all_inside(problem, costs)
    if inside and (0, inside.cost / CLEAR_GAIN) <= rank(best):
        return inside
    if room.limits.max_flash or rank(best)[0]:
        return best
    return _spilling_less(best, lambda flash_bytes: within(flash_bytes, prices))


def _spilling_less(fastest: Build, within: Callable[[int], Build]) -> Build:
    """With no limit given, the least that spills without being clearly slower, as for formats."""
    best, outside = fastest, fastest.library.places.external_bytes
    total = fastest.library.flash_bytes + outside
    low, high = int(total * (1 - _MOST_SHRINKING)), int(total * (1 + _MOST_SHRINKING))
    while high - low > max(total // 400, 256):
        rival = within(middle := (low + high) // 2)
        if rival.cost > CLEAR_GAIN * fastest.cost:
            low = middle
        else:
            best, high = min(best, rival, key=lambda b: b.library.places.external_bytes), middle
    return best


def _all_inside(problem: Problem, costs: Costs) -> Build | None:
    """Smaller kernels may fit. That spares the user a second memory, so it wins a near tie."""
    _, least_bytes = Menus(problem, costs).pick(dict.fromkeys(problem.slots, math.inf), 0)
    if least_bytes > CLEAR_GAIN * problem.room.flash_bytes:
        return None
    build = choose(problem, costs)
    return build if problem.room.holds(build.library) else None


def spilled(problem: Problem, costs: Costs, build: Build) -> Build:
    """The same kernels, with what does not fit moved out."""
    if not problem.room.board.external_flash:
        return build
    losses = added_by_constant(problem, build, "external_flash")
    return placed(problem, costs, build, spilling(build.library, problem.room, losses))


def spilling(library: Library, room: Room, losses: Mapping[Key, float]) -> WeightPlaces:
    """Keeps inside the constants that would lose the most cycles outside."""
    external = room.board.external_flash
    if not external or library.flash_bytes <= room.flash_bytes:
        return IN_FLASH
    keys = library.constant_keys
    sizes = list(map(stored_bytes, keys))
    # The fixed part keeps small tables inside, since reading one breaks a run of weights.
    values = [max(losses[key], len(key[1]) / 100) + 32 * external.wait_states for key in keys]
    code_bytes = library.flash_bytes - library.constant_bytes
    inside = set(knapsack(sizes, values, room.flash_bytes - code_bytes))
    outside = [number for number in range(len(keys)) if number not in inside]
    if sum(sizes[number] for number in outside) > external.size:
        outside = knapsack(sizes, sizes, external.size)
    moved: dict[Key, Place] = {keys[number]: "external_flash" for number in outside}
    return WeightPlaces(moved, external)
