"""The kernel families of every CPU."""

from collections.abc import Iterator

from microtune.kernels import c, fpu, helium, simd, thumb1_rv32, thumb2
from microtune.kernels.schedule import Bands, Schedule
from microtune.model.graph import Node
from microtune.targets.target import Target


def _tiers(target: Target) -> Iterator[tuple[type[Schedule], ...]]:
    """From the most specialised that the CPU can run to the most general."""
    if "mve" in target.features:
        yield helium.SCHEDULES
    if "dsp" in target.features:
        yield thumb2.SCHEDULES
    elif "riscv" in target.features:
        yield thumb1_rv32.RISCV_SCHEDULES
    elif target.isa.system.architecture == "thumb":
        yield thumb1_rv32.THUMB1_SCHEDULES
    if {"fpu", "thumb2"} <= target.features:
        yield fpu.SCHEDULES
    if target.isa.vector_bytes:
        yield simd.SCHEDULES
    yield c.GENERAL_SCHEDULES


def schedules_for(node: Node, target: Target, bands: Bands | None = None) -> list[list[Schedule]]:
    """Every family that can run the node, by tier. The first tier is only tried first."""
    tiers, (first, *others) = [], _tiers(target)
    for tier in (first + c.SCHEDULES, *others):
        usable = (kind for kind in tier if kind.applies(node) and (kind.makes_bands or not bands))
        families = (kind(node, target, bands) for kind in usable)
        tiers.append([each for each in families if next(iter(each.space()), None) is not None])
    return list(filter(None, tiers))
