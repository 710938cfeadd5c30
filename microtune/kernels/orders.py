"""The `order` knob, which a family in assembly gains on a core where the order matters.

A family writes its instructions in the order that suits the Cortex-M4, and never sees this knob.
"""

from dataclasses import replace

from microtune.kernels.schedule import Estimate, Knobs, Schedule
from microtune.targets.work import Work
from microtune.tir.kernel import Kernel

_KNOB, AS_WRITTEN = "order", "written"
_EACH_RANK = 0.03  # How much slower each order is taken to be than the one before it.


def _orders(family: Schedule) -> tuple[str, ...]:
    orders = family.target.core.orders
    return (*orders, AS_WRITTEN) if orders and family.can_reorder else ()


def _own(knobs: Knobs) -> Knobs:
    return {name: value for name, value in knobs.items() if name != _KNOB}


def choices(family: Schedule, knobs: Knobs) -> list[Knobs]:
    """A point of the family's own space in each order, from the most promising."""
    return [{**knobs, _KNOB: order} for order in _orders(family)] or [knobs]


def accepts(family: Schedule, knobs: Knobs) -> bool:
    return knobs.get(_KNOB) in (_orders(family) or [None]) and family.accepts(_own(knobs))


def estimate(family: Schedule, knobs: Knobs) -> Estimate:
    if _KNOB not in knobs:
        return family.estimate(knobs)
    found, rank = family.estimate(_own(knobs)), _orders(family).index(knobs[_KNOB])
    return replace(found, cycles=found.cycles * (1 + _EACH_RANK * rank))


def work(family: Schedule, knobs: Knobs) -> Work:
    return family.describe(_own(knobs)).work


def build(family: Schedule, knobs: Knobs) -> Kernel:
    kernel, order = family.build(_own(knobs)), knobs.get(_KNOB, AS_WRITTEN)
    return kernel if order == AS_WRITTEN else kernel.in_order(family.target.core.orders[order])
