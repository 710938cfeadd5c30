"""The Cortex-M4. It issues an instruction a cycle, and loads in a row overlap."""

from microtune.cores.core import Core, Costs, Prices

_COSTS = {
    "multiply_cycles": 1,
    "high_multiply_cycles": 1,
    "extend_to_multiply_stall": 0,
    "divide_cycles": 4,
    "load_cycles": 2,
    "pipelined_saving": 1,
    "write_back_stall": 1,
    "indexed_store_cycles": 2,
    "store_to_load_stall": 1,
    "address_stall": 1,
    "unaligned_cycles": 1,
    "list_cycles": 1,
    "branch_cycles": 1,
    "folds": 1,
    "float_stall": 1,
    "float_multiply_add_cycles": 3,
    "float_divide_cycles": 14,
    "float_loads_pipeline": 0,
}


def _prices(costs: Costs) -> Prices:
    return Prices(
        simd=1 + costs["extend_to_multiply_stall"],
        multiply=costs["multiply_cycles"],
        high_multiply=costs["high_multiply_cycles"],
        divide=costs["divide_cycles"] + 2,
        load=costs["load_cycles"] - costs["pipelined_saving"],
        load_run=costs["pipelined_saving"],
        flash_run=1,
        unaligned=costs["unaligned_cycles"],
        list=costs["list_cycles"],
        branch=1 + costs["branch_cycles"],
        float_divide=costs["float_divide_cycles"],
    )


CORTEX_M4 = Core(_COSTS, _prices, revision=1)
