"""How long a build waits for its constants, in each of the board's memories.

Options are priced for weights in flash. These functions correct that for weights that are not.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from microtune.kernels.schedule import Config
from microtune.planning.problem import Build, Costs, Option, Problem, Slot
from microtune.program.weight_places import Key, Place, WeightPlaces, key_of

_READ_A_FEW_ROWS = ("EMBEDDING_LOOKUP", "GATHER", "GATHER_ND")


def added_waits(problem: Problem, slot: Slot, config: Config, place: Place) -> float:
    """For one call, with the kernel's constants in that place. RAM makes it negative."""
    there, flash = (slot.task.waits(config, problem.room.memories[p]) for p in (place, "flash"))
    return there - flash


def added_by_constant(problem: Problem, build: Build, place: Place) -> dict[Key, float]:
    """A kernel's waits are divided among its constants by their sizes."""
    memories, found = problem.room.memories, dict[Key, float]()
    for slot in problem.slots:
        config = build.configs[slot.layer]
        constants = slot.task.call(config, slot.node).kernel.constants
        size = sum(values.nbytes for values in constants)
        if not size:
            continue
        each_byte = added_waits(problem, slot, config, place) / size
        if slot.node.kind in _READ_A_FEW_ROWS:
            each_byte *= min(slot.node.output.nbytes / size, 1)
        for values in constants:
            key, waits = key_of(values), each_byte * values.nbytes
            stays_cached = values.nbytes <= memories[place].data_cache_bytes
            found[key] = waits if stays_cached else found.get(key, 0) + slot.calls * waits
    parts = (part for call in build.library.plan.calls for part in call.parts)
    for copy in (copy for part in parts for copy in part.setup):
        found.pop(key_of(np.asarray(copy.node.inputs[0].data)), None)
    # What is copied to the arena, and what belongs to no kernel, is read once.
    once = memories[place].wait_per_byte - memories["flash"].wait_per_byte
    return {key: found.get(key, once * len(key[1])) for key in build.library.constant_keys}


def placed(problem: Problem, costs: Costs, build: Build, places: WeightPlaces) -> Build:
    """The build with its constants there, and the cost that follows from `costs` and that."""
    lists = {id(options): options for options in costs.values()}

    @cache
    def cost_of(options: int, config: Config) -> float:
        return min(option.cost for option in lists[options] if option.config == config)

    cost = problem.chain_cycles
    cost += sum(cost_of(id(costs[slot]), build.configs[slot.layer]) for slot in problem.slots)
    for place in set(places.moved.values()):
        added = added_by_constant(problem, build, place)
        cost += sum(added[key] for key, its in places.moved.items() if its == place)
    return replace(build, library=build.library.with_places(places), cost=cost)


def repriced(
    problem: Problem, costs: Costs, build: Build, place: Place, flash_price: float = 0
) -> Costs:
    """Prices the slots whose weights the build has in that place, for weights that are there.

    Every other slot pays `flash_price` for each byte of flash.
    """

    def changed(slot: Slot, option: Option, is_there: bool) -> Option:
        if not is_there:
            return replace(option, cost=option.cost + flash_price * option.estimate.flash_bytes)
        # A cost may have been measured, so it changes by the same share as its estimate.
        share = added_waits(problem, slot, option.config, place) / (option.estimate.cycles or 1)
        return replace(option, cost=option.cost * (1 + share))

    alike, result = dict[tuple[int, bool], list[Option]](), dict(costs)
    for slot in problem.slots:
        constants = slot.task.call(build.configs[slot.layer], slot.node).kernel.constants
        is_there = build.library.places.of(*constants) == place
        if is_there or flash_price:
            if (key := (id(costs[slot]), is_there)) not in alike:
                alike[key] = [changed(slot, option, is_there) for option in costs[slot]]
            result[slot] = alike[key]
    return result
