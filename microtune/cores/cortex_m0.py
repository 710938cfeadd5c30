"""The Cortex-M0 and M0+, from table 3-1 of their manuals."""

from microtune.cores.core import Core, Costs, Prices

_COSTS = {"multiply_cycles": 1, "access_cycles": 2, "list_cycles": 1, "branch_cycles": 2}


def _prices(costs: Costs) -> Prices:
    return Prices(
        multiply=costs["multiply_cycles"],
        load=costs["access_cycles"],
        store=costs["access_cycles"],
        list=costs["list_cycles"],
        branch=1 + costs["branch_cycles"],
        compiled=1.3,
    )


CORTEX_M0 = Core(_COSTS, _prices)
CORTEX_M0PLUS = Core({**_COSTS, "branch_cycles": 1}, _prices)
