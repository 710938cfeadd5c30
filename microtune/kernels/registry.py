"""Which families of kernels a CPU has, by its features."""

from collections.abc import Iterator
from typing import NamedTuple

from microtune.kernels.c.addition import LinearAddition
from microtune.kernels.c.banded import BandedDense
from microtune.kernels.c.channel_tables import ChannelTables
from microtune.kernels.c.floats import FloatArithmetic, FloatFunction
from microtune.kernels.c.lookup import Lookup
from microtune.kernels.c.lstm import FloatCell, IntegerCell
from microtune.kernels.c.matmul import FloatMatmul, Int16Matmul, WidenedMatmul
from microtune.kernels.c.means import RowMean
from microtune.kernels.c.normalization import RowNormalization
from microtune.kernels.c.packed import PackedPlainConvolution
from microtune.kernels.c.padding import BlockPadding
from microtune.kernels.c.pooling import RowMaxPool
from microtune.kernels.c.products import Int16Product, Product, RescaledAddition, SquaredDifference
from microtune.kernels.c.quantize import (
    Dequantize,
    FusedQuantize,
    SteppedQuantize,
    TabledDequantize,
)
from microtune.kernels.c.reduction import TiledReduction
from microtune.kernels.c.rescaling import Int16SquaredDifference, ShortRescaling
from microtune.kernels.c.resize import BilinearPixels, NearestPixels
from microtune.kernels.c.softmax import (
    FloatSoftmax,
    Int16Softmax,
    PairSoftmax,
    RowLogSoftmax,
    RowSoftmax,
)
from microtune.kernels.c.tiling import BlockTiling
from microtune.kernels.c.transposition import Transposition
from microtune.kernels.fpu.depthwise import FloatDepthwise
from microtune.kernels.fpu.matmul import FpuMatmul
from microtune.kernels.fpu.matrix import FloatMatrix
from microtune.kernels.fpu.pooling import FpuMaxPool
from microtune.kernels.fpu.softmax import FpuSoftmax
from microtune.kernels.fpu.winograd import FloatWinograd
from microtune.kernels.helium.families import HELIUM_FAMILIES
from microtune.kernels.nests.tiled import TiledConvolution
from microtune.kernels.schedule import Bands, Schedule
from microtune.kernels.simd.addition import VectorLinearAddition
from microtune.kernels.simd.convolution import VectorConvolution
from microtune.kernels.simd.depthwise import VectorDepthwise
from microtune.kernels.thumb1_rv32.convolution import (
    RiscVConvolution,
    RiscVHalfwordConvolution,
    RiscVStoredPairs,
    ShallowConvolution,
    Thumb1Convolution,
    Thumb1HalfwordConvolution,
    Thumb1StoredPairs,
)
from microtune.kernels.thumb1_rv32.depthwise import PlaneDepthwise
from microtune.kernels.thumb1_rv32.direct_depthwise import SmallDirectDepthwise
from microtune.kernels.thumb1_rv32.matmul import PairedMatmul
from microtune.kernels.thumb1_rv32.packed import PackedRiscVConvolution, PackedThumb1Convolution
from microtune.kernels.thumb1_rv32.quantize import Thumb1Quantize
from microtune.kernels.thumb1_rv32.requantized_runs import Thumb1Arithmetic
from microtune.kernels.thumb1_rv32.runs import Thumb1Addition, Thumb1Lookup, Thumb1Product
from microtune.kernels.thumb1_rv32.sparse import SparseRiscVConvolution, SparseThumb1Convolution
from microtune.kernels.thumb2.convolution import (
    DilatedConvolution,
    LongConvolution,
    MatrixConvolution,
    ThirdsConvolution,
)
from microtune.kernels.thumb2.direct_depthwise import DirectDepthwise
from microtune.kernels.thumb2.dot import DotProduct
from microtune.kernels.thumb2.global_average import GlobalAverage
from microtune.kernels.thumb2.lookup import StagedLookup
from microtune.kernels.thumb2.multiplication import RequantizedProduct
from microtune.kernels.thumb2.nibbles import NibbleConvolution
from microtune.kernels.thumb2.packed import (
    PackedDilatedConvolution,
    PackedLongConvolution,
    PackedMatrixConvolution,
)
from microtune.kernels.thumb2.pooling import PackedPool
from microtune.kernels.thumb2.quantize import PackedQuantize
from microtune.kernels.thumb2.sliding import SinglePlaneDepthwise, SlidingConvolution
from microtune.kernels.thumb2.sparse import SparseConvolution
from microtune.kernels.thumb2.vector_layer import VectorLayer
from microtune.kernels.thumb2.winograd.four_by_four import FourByFourWinograd
from microtune.kernels.thumb2.winograd.packed import PackedFourByFour, PackedTwoByTwo
from microtune.kernels.thumb2.winograd.two_by_two import TwoByTwoWinograd
from microtune.model.graph import Node
from microtune.targets.target import Target

Families = tuple[type[Schedule], ...]


class _Tier(NamedTuple):
    needs: set[str]  # Features.
    families: Families
    unless: str = ""  # A feature that brings better ones.


# From the most specialised to the most general.
_TIERS = (
    _Tier({"mve"}, HELIUM_FAMILIES),
    _Tier({"dsp"}, (
        MatrixConvolution, DilatedConvolution, LongConvolution, ThirdsConvolution, DotProduct,
        VectorLayer, TwoByTwoWinograd, FourByFourWinograd,
        SlidingConvolution, SinglePlaneDepthwise, DirectDepthwise, PackedQuantize,
        RequantizedProduct, PackedPool, GlobalAverage, StagedLookup, FpuMatmul, FpuSoftmax,
        PackedMatrixConvolution, PackedDilatedConvolution, PackedLongConvolution,
        PackedTwoByTwo, PackedFourByFour, SparseConvolution, NibbleConvolution,
    )),
    _Tier({"thumb"}, (
        Thumb1Convolution, ShallowConvolution, Thumb1StoredPairs, Thumb1HalfwordConvolution,
        PlaneDepthwise, SmallDirectDepthwise, PairedMatmul, Thumb1Arithmetic,
        Thumb1Addition, Thumb1Product, Thumb1Lookup, Thumb1Quantize, ChannelTables, RowMaxPool,
        PackedThumb1Convolution, SparseThumb1Convolution,
    ), unless="dsp"),
    _Tier({"riscv"}, (
        RiscVConvolution, RiscVStoredPairs, RiscVHalfwordConvolution,
        PlaneDepthwise, SmallDirectDepthwise, ChannelTables, RowMaxPool,
        PackedRiscVConvolution, SparseRiscVConvolution,
    )),
    _Tier({"fpu", "thumb2"}, (FloatMatrix, FloatWinograd, FloatDepthwise, FpuMaxPool)),
    _Tier({"simd"}, (VectorConvolution, VectorDepthwise, VectorLinearAddition)),
    _Tier(set(), (TiledConvolution, TiledReduction, PackedPlainConvolution)),
)  # fmt: skip
# C for the layers between the convolutions. It joins the first tier of every CPU.
_EVERYWHERE: Families = (
    LinearAddition, RescaledAddition, Product, SquaredDifference, Lookup,
    FusedQuantize, SteppedQuantize, Dequantize, TabledDequantize,
    RowSoftmax, PairSoftmax, RowMean, WidenedMatmul, IntegerCell,
    Int16Product, Int16SquaredDifference, Int16Softmax, Int16Matmul,
    RowLogSoftmax, RowNormalization, ShortRescaling,
    NearestPixels, BilinearPixels, BlockPadding, BlockTiling, Transposition,
    FloatArithmetic, FloatFunction, FloatSoftmax, FloatMatmul, FloatCell, BandedDense,
)  # fmt: skip
FAMILIES = {*_EVERYWHERE, *(family for tier in _TIERS for family in tier.families)}


def _tiers(target: Target) -> Iterator[Families]:
    features = target.features
    return (
        tier.families for tier in _TIERS if tier.needs <= features and tier.unless not in features
    )


def schedules_for(node: Node, target: Target, bands: Bands | None = None) -> list[list[Schedule]]:
    """Every family that can run the node, by tier. The search tries the tiers in this order."""
    tiers, (first, *others) = [], _tiers(target)
    for tier in (first + _EVERYWHERE, *others):
        usable = (kind for kind in tier if kind.applies(node) and (kind.makes_bands or not bands))
        families = (kind(node, target, bands) for kind in usable)
        tiers.append([each for each in families if next(iter(each.space()), None) is not None])
    return list(filter(None, tiers))
