"""Helium's matrix product, on packed weights."""

from microtune.kernels.helium.convolution import HeliumConvolution
from microtune.kernels.helium.epilogue import LANES
from microtune.kernels.helium.gather import VECTOR_BYTES
from microtune.kernels.nests.packed import PackedMatrix
from microtune.kernels.weights.packings import Lanes
from microtune.model.convolution import Convolution


class PackedHeliumConvolution(PackedMatrix, HeliumConvolution):
    name = "helium_packed_matrix"

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.out_channels // conv.groups >= LANES and super().suits(conv)

    def lanes(self, channels: int) -> Lanes:
        return Lanes(
            min(channels, self.group_channels), 1, VECTOR_BYTES // self.conv.input.item_bytes
        )
