"""int8 convolutions and dense layers, with two products to a multiply."""

from functools import cached_property
from typing import ClassVar

from microtune.kernels.nests.image import Image, orientations
from microtune.kernels.nests.matrix_layer import MatrixLayer, Shape
from microtune.kernels.nests.patches import Patches
from microtune.kernels.schedule import Description, Facts, Knobs
from microtune.kernels.thumb1_rv32.layer import StaircaseLayer
from microtune.kernels.thumb1_rv32.matrix import PairedProduct, excess_of
from microtune.kernels.thumb1_rv32.pairs import OffsetBytes, Pairing
from microtune.machine.assembler import Assembler
from microtune.machine.isa.rv32 import RiscVAssembler
from microtune.machine.isa.thumb1 import Thumb1Assembler


class PairedConvolution(StaircaseLayer, MatrixLayer):
    """A step is a pair of inputs. Weights that are `staged` are unpacked once, and the others each
    time that they are used. Biases and scales are always in a table."""

    core: ClassVar[type[Assembler]]
    alignment = 2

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
        is_staged = bool(knobs.get("staged", True))
        return PairedProduct(*shape, self.gather, self.staircase, is_staged, self._heavy_pairs)

    def belongs_in_space(self, knobs: Knobs) -> bool:
        """Unpacking takes registers, so not every tile can do without staging."""
        return self.is_possible(knobs)

    def is_worth_trying(self, pixels: int, channels: int, columns: int) -> bool:
        is_short = columns <= 3 or all(most == 1 for most, _ in self.shapes)
        return channels <= self.group_channels + 1 and (pixels > 1 or is_short)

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
    core, weight_format = Thumb1Assembler, OffsetBytes(Thumb1Assembler)
    shapes = ((1, 4), (1, 2))


class RiscVConvolution(PairedConvolution):
    name = "riscv_matrix"
    core, weight_format = RiscVAssembler, OffsetBytes(RiscVAssembler)
    shapes = ((4, 4), (3, 4), (2, 6), (5, 2), (1, 16), (1, 8), (1, 4), (1, 2))
