"""RV32IMC, whose cores differ too much for one table.

As it stands each instruction takes a cycle, so a time is a count. A profile's `core` section gives
one chip's costs, and its times are then estimated cycles.
"""

from microtune.cores.core import Core, Costs, Prices

_COSTS = {
    "load_cycles": 1,
    "jump_cycles": 1,
    "branch_cycles": 0,  # Added for one that is taken.
    "multiply_cycles": 1,
    "high_multiply_cycles": 1,
    "divide_cycles": 1,
}


def _prices(costs: Costs) -> Prices:
    return Prices(
        load=costs["load_cycles"],
        branch=1 + costs["branch_cycles"],
        multiply=costs["multiply_cycles"],
        high_multiply=costs["high_multiply_cycles"],
        divide=costs["divide_cycles"],
    )


RV32 = Core(_COSTS, _prices)
