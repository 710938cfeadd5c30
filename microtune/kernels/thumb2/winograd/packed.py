"""Winograd's method on packed weights. Each block is expanded just before it is transformed."""

from collections.abc import Iterator
from functools import cached_property

from microtune.kernels.nests.packed import FormatLayer
from microtune.kernels.nests.winograd import WinogradLayer
from microtune.kernels.schedule import Knobs
from microtune.kernels.thumb2.winograd.four_by_four import FourByFourWinograd
from microtune.kernels.thumb2.winograd.two_by_two import TwoByTwoWinograd
from microtune.kernels.weights.formats import KNOB
from microtune.kernels.weights.layout import channel_blocks
from microtune.kernels.weights.packed import PackedStorage, Packer
from microtune.kernels.weights.packings import Lanes
from microtune.kernels.weights.storage import Storage

_TAPS_OF_A_PAIR = 18


class _Packed(FormatLayer, WinogradLayer):
    def space(self) -> Iterator[Knobs]:
        return self.in_each_format(super().space())

    @cached_property
    def _storages(self) -> dict[str, Storage]:
        blocks = self.pack(channel_blocks(self.conv.out_channels, self.channels))[0]
        packers = (Packer(name, Lanes(self.channels, 2, _TAPS_OF_A_PAIR)) for name in self._sizes)
        return {
            each.name: PackedStorage(blocks[0].nbytes, None, 1, packer=each, typical=each(blocks))
            for each in packers
        }

    def storage(self, block_bytes: int, knobs: Knobs) -> Storage:
        return self._storages[knobs[KNOB]]


class PackedTwoByTwo(_Packed, TwoByTwoWinograd):
    name = "dsp_packed_winograd"


class PackedFourByFour(_Packed, FourByFourWinograd):
    name = "dsp_packed_winograd_4x4"
