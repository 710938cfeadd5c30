"""Portable C, for any CPU."""

from microtune.kernels.c.addition import LinearAddition
from microtune.kernels.c.convolution import TiledConvolution
from microtune.kernels.c.floats import FloatArithmetic, FloatFunction
from microtune.kernels.c.lookup import Lookup
from microtune.kernels.c.lstm import FloatCell, IntegerCell
from microtune.kernels.c.matmul import FloatMatmul, WidenedMatmul
from microtune.kernels.c.means import RowMean
from microtune.kernels.c.padding import BlockPadding
from microtune.kernels.c.products import Product, SquaredDifference
from microtune.kernels.c.quantize import Dequantize, FusedQuantize, SteppedQuantize
from microtune.kernels.c.reduction import TiledReduction
from microtune.kernels.c.resize import BilinearPixels, NearestPixels
from microtune.kernels.c.softmax import FloatSoftmax, PairSoftmax, RowSoftmax
from microtune.kernels.c.transposition import Transposition
from microtune.kernels.schedule import Schedule

# For a layer that the CPU has no kernel of its own for.
GENERAL_SCHEDULES: tuple[type[Schedule], ...] = (TiledConvolution, TiledReduction)
# The layers between the convolutions. These are among the first choices of every CPU.
SCHEDULES: tuple[type[Schedule], ...] = (
    LinearAddition,
    Product,
    SquaredDifference,
    Lookup,
    FusedQuantize,
    SteppedQuantize,
    Dequantize,
    RowSoftmax,
    PairSoftmax,
    RowMean,
    WidenedMatmul,
    IntegerCell,
    NearestPixels,
    BilinearPixels,
    BlockPadding,
    Transposition,
    FloatArithmetic,
    FloatFunction,
    FloatSoftmax,
    FloatMatmul,
    FloatCell,
)
