"""A core's timing table, and what the planner and the scheduler derive from it.

The emulator reads the table as it is, `microtune calibrate` has a probe for each entry, and a
profile's `core` section may correct any. Entries are in cycles, or are 0 or 1 to turn a rule off or
on. A latency counts from an instruction's start to that of one which uses its result. A stall is
added to the usual time.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

Costs = Mapping[str, int]
Unit = Literal[
    "alu",
    "simd",
    "saturate",
    "multiply",
    "divide",
    "load",
    "store",
    "float",
    "vector",
    "vector shift",
    "vector multiply",
]


@dataclass(frozen=True)
class Timing:
    unit: Unit
    latency: int = 1  # Cycles until another instruction can use the result.
    ports: int = 1  # How many such instructions can start in one cycle.
    shares: Unit | None = None  # A unit whose port it takes too.
    leads: bool = False  # It cannot be the second of a pair.
    forwards: bool = False  # It reads an accumulator a cycle after its other operands.
    delays: Unit | None = None  # A unit that has to wait a cycle more after this one is free.


@dataclass(frozen=True)
class Order:
    """The pipeline that the scheduler orders instructions for.

    A unit that is not listed takes one instruction a cycle, and has its result by the next.
    """

    timings: tuple[Timing, ...]
    issue_width: int = 1
    # Among ready instructions, prefer the one on the critical path. Otherwise, prefer the oldest.
    favours_longest: bool = True
    renames: bool = False  # Integer code is ordered by `pairing.py`, which also moves its values.
    early_stall: int = 0  # For that: how much sooner an address or a shifted operand is needed.

    def timing(self, unit: Unit) -> Timing:
        return next((timing for timing in self.timings if timing.unit == unit), Timing(unit))


class Prices(NamedTuple):
    """The mean cycles that one operation of each kind adds to well-ordered assembly."""

    alu: float = 1
    chained: float = 0  # Added for an instruction that needs the result of the one before it.
    simd: float = 1  # An extension, or arithmetic on a word's bytes or halves.
    saturate: float = 1
    multiply: float = 1  # With or without an addition, as SMLAD and SMLAL are.
    high_multiply: float = 1  # The upper half of a 64-bit product.
    divide: float = 1
    load: float = 1
    load_run: float = 0  # Added once for each run of loads in a row.
    flash_run: float = 0  # Added too if some of the run is from flash that has wait states.
    unaligned: float = 0  # Added for a load across two words.
    store: float = 1
    copy: float = 1  # One byte of a long copy in C,
    move: float = 1  # and of one whose ends may overlap, or be unaligned.
    list: float = 0  # Added once for each load or store of several registers, or of a float,
    word: float = 1  # and this for each of the registers.
    branch: float = 1  # One that is taken.
    floating: float = 1  # A float addition, multiplication, comparison or conversion.
    float_divide: float = 1
    vector: float = 2  # A Helium instruction that overlaps with no other.
    compiled: float = 1  # How many times longer the same operations take when compiled from C.

    def of(self, **counts: float) -> float:
        total = 0.0
        for kind, count in counts.items():
            total += count * getattr(self, kind)
        return total


@dataclass(frozen=True)
class Core:
    costs: Costs = field(hash=False)
    pricing: Callable[[Costs], Prices]
    ordering: Callable[[Costs], Mapping[str, Order]] = lambda costs: {}
    revision: int = 0  # Raise it with any change to emulated times, to outrank older log records.

    @cached_property
    def orders(self) -> Mapping[str, Order]:
        """By their names in the `order` knob, from the most promising."""
        return self.ordering(self.costs)
