"""Plain C, for any CPU."""

from microtune.schedules.scalar.convolution import TiledConvolution
from microtune.schedules.scalar.reduction import TiledReduction
from microtune.schedules.schedule import Schedule

SCHEDULES: tuple[type[Schedule], ...] = (TiledConvolution, TiledReduction)
