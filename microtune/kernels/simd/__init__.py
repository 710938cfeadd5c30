"""Kernels for x86-64 and 64-bit Arm, as C over the primitives in `vector.h` and `wide.h`."""

from microtune.kernels.schedule import Schedule
from microtune.kernels.simd.addition import VectorAddition, VectorLinearAddition
from microtune.kernels.simd.convolution import VectorConvolution
from microtune.kernels.simd.depthwise import VectorDepthwise

SCHEDULES: tuple[type[Schedule], ...] = (
    VectorConvolution,
    VectorDepthwise,
    VectorAddition,
    VectorLinearAddition,
)
