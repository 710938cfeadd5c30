"""Cores that have no timing model. Each instruction counts as one cycle."""

from microtune.cores.core import Core, Prices

COUNTED = Core({}, lambda costs: Prices())
COUNTED_THUMB = Core({}, lambda costs: Prices(list=1, word=0))  # LDM is one instruction.
