"""The Cortex-M55, from Arm's rules for overlapping vector instructions. It also times the M85."""

from microtune.cores.core import Core, Costs, Order, Prices, Timing

_COSTS = {
    "multiply_latency": 2,
    "load_latency": 2,
    "branch_cycles": 2,
    "divide_cycles": 7,
    "float_latency": 2,
    "vector_cycles": 2,
    "vector_latency": 2,
    "narrowing_latency": 3,
    "store_load_stall": 1,
}


def _prices(costs: Costs) -> Prices:
    multiply = 1 + max(costs["multiply_latency"] - 2, 0) / 2
    return Prices(
        chained=0.3,
        simd=1.3,
        saturate=1.5,
        multiply=multiply,
        high_multiply=multiply + 0.5,
        divide=costs["divide_cycles"],
        load_run=(costs["load_latency"] - 1) / 4,
        word=0.5,
        branch=costs["branch_cycles"],  # The branch itself issues beside another.
        floating=0.9 * costs["float_latency"],
        vector=costs["vector_cycles"],
        compiled=0.85,  # Compilers use its loop instructions, and short instructions that pair.
    )


CORTEX_M55 = Core(_COSTS, _prices, revision=1)
# Helium's kernels always take this order, so it is no knob.
HELIUM_OVERLAP = Order(
    (
        Timing("store", shares="load", delays="load"),
        Timing("multiply", _COSTS["multiply_latency"]),
        Timing("vector shift", _COSTS["vector_latency"], shares="vector"),
        Timing("vector multiply", _COSTS["vector_latency"]),
    )
)
