"""The Cortex-M7. It issues two instructions a cycle, in order, if they need different units."""

from microtune.cores.core import Core, Costs, Order, Prices, Timing

_COSTS = {
    "dual_issue": 1,
    "early_adder": 1,
    "dsp_is_older": 1,
    "multiply_latency": 2,
    "multiply_blocks_store": 1,
    "shift_stall": 1,
    "extend_latency": 1,
    "rotation_stall": 0,
    "saturate_latency": 2,
    "divide_cycles": 3,
    "loads_pair": 1,
    "load_latency": 1,
    "narrow_load_latency": 2,
    "load_to_multiply_stall": 1,
    "address_stall": 1,
    "unaligned_cycles": 3,
    "narrow_store_cycles": 4,
    "list_cycles": 0,
    "branch_cycles": 0,
    "misprediction_cycles": 8,
    "float_latency": 3,
    "multiply_add_stall": 3,
    "float_divide_cycles": 16,
}
_STALL_SHARE = 0.3  # Of each further cycle of latency, that ordering cannot hide.


def _prices(costs: Costs) -> Prices:
    def issue(paired: float) -> float:
        return paired if costs["dual_issue"] else max(paired, 1)

    multiply = issue(0.65) + _STALL_SHARE * max(costs["multiply_latency"] - 2, 0)
    return Prices(
        alu=issue(0.51),
        chained=1 - issue(0.51),
        simd=issue(0.6) + _STALL_SHARE * (costs["extend_latency"] - 1),
        saturate=issue(0.65) + _STALL_SHARE * max(costs["saturate_latency"] - 2, 0),
        multiply=multiply,
        high_multiply=multiply,
        divide=costs["divide_cycles"] + 4,
        load=issue(0.28 if costs["loads_pair"] else 0.5),
        load_run=costs["load_latency"] - 1 + 0.37 * costs["load_to_multiply_stall"],
        unaligned=costs["unaligned_cycles"],
        store=issue(1.3),
        list=costs["list_cycles"],
        word=0.5,
        branch=1.3 + costs["branch_cycles"],
        floating=1.1 + _STALL_SHARE * max(costs["float_latency"] - 3, 0),
        float_divide=costs["float_divide_cycles"],
        compiled=1.1,
    )


def _orders(costs: Costs) -> dict[str, Order]:
    width, leads = 1 + costs["dual_issue"], bool(costs["dsp_is_older"])
    load_latency = costs["load_latency"] + costs["load_to_multiply_stall"]
    timings = (
        Timing("alu", ports=width),
        Timing("load", load_latency, ports=1 + costs["loads_pair"]),
        Timing("simd", costs["extend_latency"], leads=leads),
        Timing("saturate", costs["saturate_latency"], shares="simd", leads=leads),
        Timing("multiply", costs["multiply_latency"], forwards=True),
        Timing("store", shares="multiply" if costs["multiply_blocks_store"] else None),
        Timing("float", costs["float_latency"]),
    )
    oldest = Order(timings, width, favours_longest=False)
    paired = Order(timings, width, renames=width > 1, early_stall=costs["shift_stall"])
    return {"paired": paired, "paired_oldest": oldest}


CORTEX_M7 = Core(_COSTS, _prices, _orders, revision=1)
