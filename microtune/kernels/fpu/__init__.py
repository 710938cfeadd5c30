"""Generated assembly for float32 layers, on Cortex-M cores with an FPU."""

from microtune.kernels.fpu.depthwise import FloatDepthwise
from microtune.kernels.fpu.matrix import FloatMatrix
from microtune.kernels.fpu.winograd import FloatWinograd
from microtune.kernels.schedule import Schedule

SCHEDULES: tuple[type[Schedule], ...] = (FloatMatrix, FloatWinograd, FloatDepthwise)
