"""Every family for Helium, for the registry."""

from microtune.kernels.helium import elementwise
from microtune.kernels.helium.convolution import HeliumConvolution, HeliumDepthwise
from microtune.kernels.helium.depthwise import WindowDepthwise
from microtune.kernels.helium.lstm import VectorFloatCell, VectorIntegerCell
from microtune.kernels.helium.matmul import DotMatmul, VectorMatmul
from microtune.kernels.helium.movement import VectorMovement
from microtune.kernels.helium.packed import PackedHeliumConvolution
from microtune.kernels.helium.reductions import VectorPool, VectorReduction
from microtune.kernels.helium.resize import VectorBilinear
from microtune.kernels.helium.softmax import VectorFloatSoftmax, VectorSoftmax, VectorWideSoftmax
from microtune.kernels.helium.svdf import VectorTimeFilter

HELIUM_FAMILIES = (
    HeliumConvolution, HeliumDepthwise, PackedHeliumConvolution, WindowDepthwise,
    VectorMatmul, DotMatmul, VectorPool, VectorReduction, VectorBilinear, VectorMovement,
    VectorSoftmax, VectorWideSoftmax, VectorFloatSoftmax,
    VectorIntegerCell, VectorFloatCell, VectorTimeFilter,
    elementwise.VectorAddition, elementwise.VectorArithmetic, elementwise.VectorExtreme,
    elementwise.VectorLookup, elementwise.VectorConversion, elementwise.VectorSigmoid,
    elementwise.VectorRectifier, elementwise.VectorFloatArithmetic, elementwise.VectorFloatFunction,
)  # fmt: skip
