"""The kernel families of every CPU."""

from collections.abc import Iterator

from microtune.boards.cpu import Cpu
from microtune.model.graph import Node
from microtune.schedules import dsp, scalar, vector
from microtune.schedules.schedule import Schedule


def _tiers(cpu: Cpu) -> Iterator[tuple[type[Schedule], ...]]:
    """From the most specialised that the CPU can run to the most general."""
    if "dsp" in cpu.features:
        yield dsp.SCHEDULES
    if cpu.family != "cortex-m":
        yield vector.SCHEDULES
    yield scalar.SCHEDULES


def schedules_for(node: Node, cpu: Cpu) -> list[Schedule]:
    """The families of the first tier that has any for the node. With none, it runs untuned."""
    for tier in _tiers(cpu):
        families = (family(node, cpu) for family in tier if family.applies(node))
        if found := [family for family in families if next(iter(family.space()), None) is not None]:
            return found
    return []
