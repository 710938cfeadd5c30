"""Generated assembly for Helium, the 128-bit vectors of the Cortex-M55 and M85."""

from microtune.kernels.helium.convolution import HeliumConvolution, HeliumDepthwise
from microtune.kernels.schedule import Schedule

SCHEDULES: tuple[type[Schedule], ...] = (HeliumConvolution, HeliumDepthwise)
