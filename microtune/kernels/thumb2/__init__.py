"""Generated assembly for Cortex-M cores with the DSP extension."""

from microtune.kernels.schedule import Schedule
from microtune.kernels.thumb2.addition import TableAddition
from microtune.kernels.thumb2.convolution import (
    DilatedConvolution,
    LongConvolution,
    MatrixConvolution,
)
from microtune.kernels.thumb2.depthwise import PlanarDepthwise
from microtune.kernels.thumb2.direct_depthwise import DirectDepthwise
from microtune.kernels.thumb2.dot import DotProduct
from microtune.kernels.thumb2.global_average import GlobalAverage
from microtune.kernels.thumb2.pooling import PackedPool
from microtune.kernels.thumb2.product import RequantizedProduct
from microtune.kernels.thumb2.sliding import SlidingConvolution
from microtune.kernels.thumb2.winograd import WinogradConvolution

SCHEDULES: tuple[type[Schedule], ...] = (
    MatrixConvolution,
    DilatedConvolution,
    LongConvolution,
    WinogradConvolution,
    DotProduct,
    PlanarDepthwise,
    SlidingConvolution,
    DirectDepthwise,
    TableAddition,
    RequantizedProduct,
    PackedPool,
    GlobalAverage,
)
