"""Convolutions and dense layers with int8 weights, on the SMLAD and SMLAL tiles."""

from functools import cached_property

import numpy as np

from microtune.kernels.nests.image import orientations
from microtune.kernels.nests.matrix_layer import MatrixLayer, Shape
from microtune.kernels.nests.spread import SpreadPatches
from microtune.kernels.schedule import INT8, INTEGERS, Facts, Knobs
from microtune.kernels.thumb2.epilogue import Requantizer
from microtune.kernels.thumb2.gather import Widening
from microtune.kernels.thumb2.layer import QuantizedLayer
from microtune.kernels.thumb2.long_matrix import CHANNELS, LongProduct, segments_for
from microtune.kernels.thumb2.long_operands import PIXELS, PairedPatches, PairedWeights
from microtune.kernels.thumb2.matrix import Product, can_pack
from microtune.kernels.weights.storage import Dense
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.model.convolution import Convolution

_FAR = 4  # With less dilation, neighbouring pixels share most of a strip.


class MatrixConvolution(QuantizedLayer, MatrixLayer):
    """A step is a pair of inputs."""

    name = "dsp_matrix"
    types = INTEGERS
    shapes = ((2, 4), (3, 2), (2, 2), (1, 8), (1, 6), (1, 4), (1, 2))
    alignment = 2
    weight_format = Dense(Thumb2Assembler)

    @cached_property
    def _is_packed(self) -> bool:
        return self.conv.input.dtype == "int8" and can_pack(self.conv.weights)

    def facts(self) -> Facts:
        return {"packs": self._is_packed, **super().facts()}

    @cached_property
    def gather(self) -> Widening:
        return Widening(self.conv.group_depth, self.conv.input.item_bytes)

    def tile(self, shape: Shape, knobs: Knobs) -> Product:
        has_table = knobs["shares_weights"]
        requantizer = self.compact_requantizer if knobs["pixels"] == 1 else self.requantizer
        return Product(*shape, self.gather, requantizer, self._is_packed, has_table)


class DilatedConvolution(MatrixConvolution):
    """The same tile, where the window's columns are far apart."""

    name = "dsp_dilated_matrix"
    patches_type = SpreadPatches

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return max(conv.rows.dilation, conv.columns.dilation) >= _FAR and super().suits(conv)


class LongConvolution(QuantizedLayer, MatrixLayer):
    """int8 layers on the SMLAL tile. Their weights are always staged, and their tables apart."""

    name = "dsp_long_matrix"
    types = INT8 | {("int8", "int16")}
    shapes, widths = ((PIXELS, CHANNELS),), (6, 16, 42, 64)
    weight_format, patches_type = PairedWeights(Thumb2Assembler), PairedPatches
    has_single_pixels = False

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.out_channels // conv.groups >= CHANNELS

    @cached_property
    def requantizer(self) -> Requantizer:
        """The gain comes with the bias, in one MLA. The signed form has no register to spare."""
        plain = Requantizer(self.epilogue)
        return plain.aligned(most_bits=16) if plain.form == "rectified" else plain

    @cached_property
    def gather(self) -> Widening:
        return Widening(self.conv.group_depth)

    def _channel_order(self, patches: PairedPatches) -> list[int] | None:
        return None if patches.is_direct else self.gather.order

    @cached_property
    def _segments(self) -> int:
        """Enough for the window's elements in the order of either orientation. 0 if none are."""
        rows = []
        for side in orientations(self.conv, self.bands):
            patches = PairedPatches(self.conv, self._images[side], PIXELS, splits_taps=False)
            rows.append(patches.matrix(1, self._channel_order(patches))[:, 0])
        return segments_for(np.concatenate(rows))

    def facts(self) -> Facts:
        return {"segments": self._segments, **super().facts()}

    def tile(self, shape: Shape, knobs: Knobs) -> LongProduct:
        patches = shape[0]
        assert isinstance(patches, PairedPatches)
        order = self._channel_order(patches)
        return LongProduct(patches, *shape[1:], order, self.requantizer, self._segments)

    def is_worth_trying(self, pixels: int, channels: int, columns: int) -> bool:
        return self._segments > 0

    def belongs_in_space(self, knobs: Knobs) -> bool:
        return knobs["staged"] > 0 and not (knobs["exact_tail"] or knobs["shares_inputs"])

    def is_possible(self, knobs: Knobs) -> bool:
        return self._segments > 0 and self.belongs_in_space(knobs) and super().is_possible(knobs)
