"""The Cortex-M33. It issues an instruction a cycle, and many have their result a cycle late."""

from microtune.cores.core import Core, Costs, Order, Prices, Timing

_COSTS = {
    "multiply_latency": 2,
    "shifted_latency": 2,
    "extend_latency": 1,
    "rotated_extend_latency": 2,
    "dsp_latency": 2,
    "saturate_latency": 2,
    "divide_cycles": 3,
    "load_cycles": 1,
    "load_latency": 2,
    "store_cycles": 1,
    "address_stall": 0,
    "unaligned_cycles": 1,
    "list_cycles": 0,
    "code_bus_cycles": 1,
    "branch_cycles": 1,
    "folds": 1,
    "float_latency": 2,
    "float_multiply_add_cycles": 3,
    "float_divide_cycles": 14,
}


def _prices(costs: Costs) -> Prices:
    def late(name: str) -> float:
        """Ordering hides the first cycle of a latency, and about half of each further one."""
        return 1 + max(costs[name] - 2, 0) / 2

    return Prices(
        chained=0.2,
        simd=late("rotated_extend_latency") + (costs["extend_latency"] - 0.7) / 2,
        saturate=late("saturate_latency"),
        multiply=late("multiply_latency"),
        high_multiply=late("multiply_latency"),
        divide=costs["divide_cycles"] + 2,
        load=costs["load_cycles"],
        load_run=late("load_latency") - 0.5,
        flash_run=costs["code_bus_cycles"],
        store=costs["store_cycles"],
        unaligned=costs["unaligned_cycles"],
        list=costs["list_cycles"],
        branch=1 + costs["branch_cycles"],
        floating=late("float_latency"),
        float_divide=costs["float_divide_cycles"],
    )


def _orders(costs: Costs) -> dict[str, Order]:
    timings = (
        Timing("load", costs["load_latency"]),
        Timing("simd", costs["extend_latency"]),
        Timing("saturate", costs["saturate_latency"]),
        Timing("multiply", costs["multiply_latency"], forwards=True),
        Timing("float", costs["float_latency"]),
    )
    return {"spaced_oldest": Order(timings, favours_longest=False), "spaced": Order(timings)}


CORTEX_M33 = Core(_COSTS, _prices, _orders, revision=1)
