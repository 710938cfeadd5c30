"""The matrix product of pairs, on packed weights."""

from microtune.kernels.nests.matrix_layer import Shape
from microtune.kernels.nests.packed import PackedMatrix, uses_of_each_weight
from microtune.kernels.nests.patches import Patches
from microtune.kernels.schedule import Knobs
from microtune.kernels.thumb1_rv32.convolution import (
    PairedConvolution,
    RiscVConvolution,
    Thumb1Convolution,
)
from microtune.kernels.thumb1_rv32.matrix import PairedProduct
from microtune.kernels.weights.packings import Lanes

_FEWEST_USES = 2  # For which splitting the pairs beforehand pays.


class _Packed(PackedMatrix, PairedConvolution):
    def lanes(self, channels: int) -> Lanes:
        return Lanes(channels, 2, 2)

    def unpacks(self, patches: Patches, pixels: int) -> bool:
        return uses_of_each_weight(patches, pixels) >= _FEWEST_USES

    def tile(self, shape: Shape, knobs: Knobs) -> PairedProduct:
        return super().tile(shape, {**knobs, "staged": self.unpacks(shape[0], knobs["pixels"])})


class PackedThumb1Convolution(_Packed, Thumb1Convolution):
    name = "thumb1_packed_matrix"


class PackedRiscVConvolution(_Packed, RiscVConvolution):
    name = "riscv_packed_matrix"
