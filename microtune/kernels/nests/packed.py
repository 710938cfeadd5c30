"""Families for weights that take less than a byte each. Their knob `format` says how."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from typing import ClassVar

from microtune.kernels.nests.matrix_layer import MatrixLayer, MatrixTile
from microtune.kernels.nests.patches import Patches
from microtune.kernels.schedule import ConvolutionSchedule, Domains, Facts, Knobs
from microtune.kernels.weights.formats import KNOB, formats_of
from microtune.kernels.weights.layout import channel_blocks
from microtune.kernels.weights.packed import PackedStorage, Packer
from microtune.kernels.weights.packings import PACKINGS, Lanes, Packing
from microtune.kernels.weights.storage import Storage
from microtune.model.convolution import Convolution


class FormatLayer(ConvolutionSchedule):
    """It comes before a dense family among a class's bases, and gives that the knob."""

    formats: ClassVar[Iterable[str]] = PACKINGS.keys()

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return any(name in formats_of(conv.node) for name in cls.formats) and super().suits(conv)

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {name: size for name, size in formats_of(self.node).items() if name in self.formats}

    def facts(self) -> Facts:
        return {**super().facts(), **self._sizes}

    def domains(self) -> Domains:
        return {**super().domains(), KNOB: list(self._sizes)}

    def in_each_format(self, points: Iterable[Knobs]) -> Iterator[Knobs]:
        return ({**knobs, KNOB: name} for knobs in points for name in self._sizes)


class FormatMatrix(FormatLayer, MatrixLayer):
    def space(self) -> Iterator[Knobs]:
        return self.in_each_format(super().space())

    def shortlist(self) -> Iterator[Knobs]:
        return self.in_each_format(super().shortlist())


class PackedMatrix(FormatMatrix):
    """The dense family's tile, on weights that are expanded as they are staged.

    The tile's blocks have to hold nothing but the weights, a byte each.
    """

    @abstractmethod
    def lanes(self, channels: int) -> Lanes: ...

    def unpacks(self, patches: Patches, pixels: int) -> bool:
        """Whether the `weight_format`'s unpacker runs too. If not, the tile reads plain bytes."""
        return False

    def stages(self, tile: MatrixTile) -> set[int]:
        return self._even_stages(tile)

    def is_possible(self, knobs: Knobs) -> bool:
        return knobs["staged"] > 0 and super().is_possible(knobs)

    @cached_property
    def _typical(self) -> dict[Hashable, Packing]:
        return {}

    def storage(self, tile: MatrixTile, knobs: Knobs) -> Storage:
        packer = Packer(knobs[KNOB], self.lanes(tile.channels), self.weight_format)
        if (key := (packer, tile.block_bytes)) not in self._typical:
            channels = channel_blocks(self.conv.out_channels, tile.channels, self.conv.groups)
            self._typical[key] = packer(tile.pack(channels)[0])
        format = self.weight_format if self.unpacks(tile.patches, tile.pixels) else None
        return PackedStorage(
            tile.block_bytes, format, knobs["staged"], packer=packer, typical=self._typical[key]
        )


def uses_of_each_weight(patches: Patches, pixels: int) -> float:
    """How many tiles read a block, each time that it is staged."""
    return patches.passes_per_call * patches.width / pixels
