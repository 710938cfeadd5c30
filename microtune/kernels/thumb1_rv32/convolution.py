"""Integer convolutions and dense layers. With int8 inputs, a multiply gives two products."""

from functools import cached_property
from typing import ClassVar

from microtune.kernels.nests.image import Image, orientations
from microtune.kernels.nests.matrix_layer import MatrixLayer, Shape
from microtune.kernels.nests.patches import Patches
from microtune.kernels.schedule import INT8, INTEGERS, Description, Facts, Knobs
from microtune.kernels.thumb1_rv32.halfwords import Complementing, HalfwordProduct
from microtune.kernels.thumb1_rv32.layer import RequantizedLayer
from microtune.kernels.thumb1_rv32.matrix import PairedProduct, StoredPairsProduct, excess_of
from microtune.kernels.thumb1_rv32.pairs import OffsetBytes, Pairing
from microtune.kernels.thumb1_rv32.shallow import ShallowProduct
from microtune.kernels.weights.storage import Dense, WeightFormat
from microtune.machine.assembler import Assembler
from microtune.machine.isa.rv32 import RiscVAssembler
from microtune.machine.isa.thumb1 import Thumb1Assembler
from microtune.model.convolution import Convolution
from microtune.targets.work import flash_reads

_FEW_USES = 4


def _reuses_weights(shape: Shape) -> bool:
    patches, pixels, *_ = shape
    return patches.passes * patches.width > pixels


class _SmallConvolution(RequantizedLayer, MatrixLayer):
    """A step is a pair of inputs. Biases and scales are always in a table."""

    core: ClassVar[type[Assembler]]
    alignment = 2

    def is_worth_trying(self, pixels: int, channels: int, columns: int) -> bool:
        is_short = columns <= 3 or all(most == 1 for most, _ in self.shapes)
        return channels <= self.group_channels + 1 and (pixels > 1 or is_short)

    def describe(self, knobs: Knobs) -> Description:
        """From a serial flash, fetching a long loop once can cost more than it saves."""
        found = super().describe(knobs)
        return found._replace(work=found.work + flash_reads(self._main_tile(knobs).loop_bytes))


class PairedConvolution(_SmallConvolution):
    """Weights that are `staged` are unpacked once, and the others each time that they are used."""

    types = INT8 | {("int8", "int16")}

    @cached_property
    def gather(self) -> Pairing:
        conv = self.conv
        is_pointwise = all(
            axis.taps == 1 and not axis.is_padded for axis in (conv.rows, conv.columns)
        )
        return Pairing(self.core, conv.group_depth, conv.group_depth % 2 > 0 and not is_pointwise)

    @cached_property
    def _heavy_pairs(self) -> int:
        """The most in any layout of the window, rounded up so that similar layers share a task."""
        conv, counts = self.conv, [0]
        for transposed in {False, *orientations(conv)}:
            image = Image.of(conv, transposed)
            for width in (1, 2) if self.gather.is_unfinished else (1,):
                patches = Patches(conv, image, width, image.columns.dilation > 1, self.alignment)
                counts.append(int((excess_of(patches, self.gather) != 0).sum()))
        return max(counts) and 1 << max(counts).bit_length()

    def facts(self) -> Facts:
        return {"heavy_pairs": self._heavy_pairs, **super().facts()}

    def tile(self, shape: Shape, knobs: Knobs) -> PairedProduct:
        operands = self.gather, bool(knobs.get("staged", _reuses_weights(shape))), self._heavy_pairs
        return PairedProduct(*shape, self.core, self.requantizer, *operands)

    def belongs_in_space(self, knobs: Knobs) -> bool:
        """Unpacking takes registers, so not every tile can do without staging."""
        return self.is_possible(knobs)

    def describe(self, knobs: Knobs) -> Description:
        found = super().describe(knobs)
        # A block that is moved back repeats some channels' lists.
        blocks = -(-self.group_channels // knobs["channels"])
        lists = (
            4
            * self._heavy_pairs
            * (1 + (self.group_channels < blocks * knobs["channels"]) / blocks)
        )
        ends = 2 * self.conv.groups * blocks * knobs["channels"] * bool(lists)
        return found._replace(flash_bytes=found.flash_bytes + round(lists) + ends)


class Thumb1Convolution(PairedConvolution):
    name = "thumb1_matrix"
    core = Thumb1Assembler
    weight_format: ClassVar[WeightFormat | None] = OffsetBytes(core)
    shapes = ((1, 4), (1, 2))


class RiscVConvolution(PairedConvolution):
    name = "riscv_matrix"
    core = RiscVAssembler
    weight_format: ClassVar[WeightFormat | None] = OffsetBytes(core)
    shapes = ((4, 4), (3, 4), (2, 6), (5, 2), (1, 16), (1, 8), (1, 4), (1, 2))


class ShallowConvolution(Thumb1Convolution):
    name = "thumb1_shallow_matrix"

    def is_possible(self, knobs: Knobs) -> bool:
        return knobs["staged"] > 0 and super().is_possible(knobs)

    def tile(self, shape: Shape, knobs: Knobs) -> ShallowProduct:
        operands = self.gather, True, self._heavy_pairs
        return ShallowProduct(*shape, self.core, self.requantizer, *operands)

    def describe(self, knobs: Knobs) -> Description:
        found, (nest, (tile,)) = super().describe(knobs), self._nest(knobs)
        assert isinstance(tile, ShallowProduct)
        tables = knobs["staged"] * tile.table_bytes
        is_cached = tables <= self.target.memory.data_cache_bytes
        pixel = tile.pixel_work + (not is_cached) * flash_reads(tables)
        pixels = self.conv.groups * nest.chunks * nest.patches.passes * nest.patches.width
        return found._replace(work=found.work + pixels * pixel)


class _StoredPairs(PairedConvolution):
    """Twice the flash, for a layer that uses each weight too seldom to repay making its pair."""

    def is_possible(self, knobs: Knobs) -> bool:
        return not knobs["staged"] and super().is_possible(knobs)

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.output.size <= _FEW_USES * conv.out_channels and super().suits(conv)

    def tile(self, shape: Shape, knobs: Knobs) -> PairedProduct:
        operands = self.gather, True, self._heavy_pairs
        return StoredPairsProduct(*shape, self.core, self.requantizer, *operands)


class Thumb1StoredPairs(_StoredPairs, Thumb1Convolution):
    name = "thumb1_stored_pairs"
    weight_format = Dense(Thumb1Assembler)


class RiscVStoredPairs(_StoredPairs, RiscVConvolution):
    name = "riscv_stored_pairs"
    weight_format = Dense(RiscVAssembler)


class _HalfwordConvolution(_SmallConvolution):
    types = INTEGERS - PairedConvolution.types

    @cached_property
    def gather(self) -> Complementing:
        return Complementing(self.core, self.conv.group_depth)

    def tile(self, shape: Shape, knobs: Knobs) -> HalfwordProduct:
        return HalfwordProduct(*shape, self.core, self.requantizer)


class Thumb1HalfwordConvolution(_HalfwordConvolution):
    name = "thumb1_int16_matrix"
    core, weight_format = Thumb1Assembler, Dense(Thumb1Assembler)
    shapes = ((1, 4), (1, 2))


class RiscVHalfwordConvolution(_HalfwordConvolution):
    name = "riscv_int16_matrix"
    core, weight_format = RiscVAssembler, Dense(RiscVAssembler)
    shapes = ((3, 4), (2, 4), (4, 2), (1, 8), (1, 4), (1, 2))
