"""Convolutions and dense layers with int8 weights, on the SMLAD and SMLAL tiles."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from microtune.kernels.nests.image import orientations
from microtune.kernels.nests.matrix_layer import MatrixLayer, Shape
from microtune.kernels.nests.spread import SpreadPatches
from microtune.kernels.schedule import INT8, INTEGERS, Facts, Knobs
from microtune.kernels.thumb2.epilogue import Requantizer
from microtune.kernels.thumb2.fitted import FittedRequantizer, fitted
from microtune.kernels.thumb2.fitted_signed import fitted_signed
from microtune.kernels.thumb2.gather import Widening
from microtune.kernels.thumb2.layer import QuantizedLayer
from microtune.kernels.thumb2.long_matrix import CHANNELS, LongProduct, segments_for
from microtune.kernels.thumb2.long_narrow import NarrowProduct
from microtune.kernels.thumb2.long_operands import PIXELS, PairedPatches, PairedWeights
from microtune.kernels.thumb2.long_thirds import Thirds
from microtune.kernels.thumb2.matrix import Product, can_pack
from microtune.kernels.weights.storage import Dense, WeightFormat
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.model.convolution import Convolution

_FAR = 4  # With less dilation, neighbouring pixels share most of a strip.


class MatrixConvolution(QuantizedLayer, MatrixLayer):
    """A step is a pair of inputs."""

    name = "dsp_matrix"
    types = INTEGERS
    shapes = ((2, 4), (3, 2), (2, 2), (1, 8), (1, 6), (1, 4), (1, 2))
    alignment = 2
    weight_format: ClassVar[WeightFormat] = Dense(Thumb2Assembler)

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
    shapes = ((PIXELS, CHANNELS),)
    widths: ClassVar[tuple[int, ...]] = 6, 16, 42, 64, 150
    weight_format, patches_type = PairedWeights(Thumb2Assembler), PairedPatches
    has_single_pixels, longest_window = False, 128

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.out_channels // conv.groups >= CHANNELS

    @cached_property
    def requantizer(self) -> Requantizer:
        """Unless the product is narrow, the gain comes with the bias, in one instruction. With no
        line fitted, the signed form has no register to spare for one."""
        if line := fitted(self.epilogue, self.conv.weights) or fitted_signed(self.epilogue):
            return line
        plain = Requantizer(self.epilogue)
        return plain.aligned(most_bits=16) if plain.form == "rectified" else plain

    @cached_property
    def gather(self) -> Widening:
        return Widening(self.conv.group_depth)

    def _channel_order(self, patches: PairedPatches) -> list[int] | None:
        return self.gather.order if patches.is_widened else None

    @cached_property
    def _segments(self) -> int:
        """Enough for the window's elements in the order of either orientation. 0 if none are."""
        rows = []
        for side in orientations(self.conv, self.bands):
            patches = self._patches(self._images[side], PIXELS, False)
            assert isinstance(patches, PairedPatches)
            rows.append(patches.matrix(1, self._channel_order(patches))[:, 0])
        return segments_for(np.concatenate(rows))

    def facts(self) -> Facts:
        is_fitted = isinstance(self.requantizer, FittedRequantizer)
        return {"segments": self._segments, "fitted": is_fitted, **super().facts()}

    def tile(self, shape: Shape, knobs: Knobs) -> LongProduct:
        patches = shape[0]
        assert isinstance(patches, PairedPatches)
        order = self._channel_order(patches)
        kind = NarrowProduct if isinstance(self.requantizer, FittedRequantizer) else LongProduct
        return kind(patches, *shape[1:], order, self.requantizer, self._segments)

    def is_worth_trying(self, pixels: int, channels: int, columns: int) -> bool:
        return self._segments > 0

    def belongs_in_space(self, knobs: Knobs) -> bool:
        return knobs["staged"] > 0 and not (knobs["exact_tail"] or knobs["shares_inputs"])

    def is_possible(self, knobs: Knobs) -> bool:
        return self._segments > 0 and self.belongs_in_space(knobs) and super().is_possible(knobs)


class ThirdsConvolution(LongConvolution):
    """The same tile on a pixel from each third of a strip, for windows of several pixels."""

    name = "dsp_long_thirds"
    widths, patches_type = (18, 48), Thirds

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.rows.taps * conv.columns.taps > 1 and super().suits(conv)

    def split(self, width: int, pixels: int) -> tuple[int, int]:
        return -(-width // pixels), 0
