"""The kernel families of every CPU."""

from microtune.boards.cpu import Cpu
from microtune.model.graph import Node
from microtune.schedules import dsp, scalar, vector
from microtune.schedules.schedule import Schedule

# From the most specialised CPUs to the most general.
_TIERS = (dsp.SCHEDULES, vector.SCHEDULES, scalar.SCHEDULES)


def schedules_for(node: Node, cpu: Cpu) -> list[Schedule]:
    """The families of the first tier that has any for the node. With none, it runs untuned."""
    for tier in _TIERS:
        families = (family(node, cpu) for family in tier if family.applies(node, cpu))
        if found := [family for family in families if next(iter(family.space()), None) is not None]:
            return found
    return []
