"""Generated assembly for cores with no SIMD: the Cortex-M0, M0+, M23 and M3, and RV32IMC."""

from microtune.kernels.schedule import Schedule
from microtune.kernels.thumb1_rv32.convolution import RiscVConvolution, Thumb1Convolution
from microtune.kernels.thumb1_rv32.depthwise import BytePlaneDepthwise

THUMB1_SCHEDULES: tuple[type[Schedule], ...] = (Thumb1Convolution, BytePlaneDepthwise)
RISCV_SCHEDULES: tuple[type[Schedule], ...] = (RiscVConvolution, BytePlaneDepthwise)
