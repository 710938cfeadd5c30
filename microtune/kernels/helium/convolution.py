"""Convolutions, dense layers and depthwise layers on Helium, in int8, int16 and float32."""

from dataclasses import replace
from functools import cached_property

from microtune.kernels.helium.dot import DotTile
from microtune.kernels.helium.epilogue import LANES, Finish
from microtune.kernels.helium.gather import Copying
from microtune.kernels.helium.lanes import FilterTile, FloatTile
from microtune.kernels.helium.patches import VectorPatches
from microtune.kernels.helium.tile import VectorTile
from microtune.kernels.nests.matrix_layer import MatrixLayer, Shape
from microtune.kernels.schedule import FLOAT32, INTEGERS, Facts, Knobs
from microtune.kernels.weights.storage import Dense
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.model.convolution import Convolution

_WIDEST_STRIP = 512  # A wider one would take much RAM to save next to nothing.
_INTEGER_SHAPES = ((2, 4), (1, 8), (1, 4))
_FLOAT_SHAPES = ((3, 8), (2, 8), (4, 4), (1, 16), (1, 8), (1, 4))


class _HeliumLayer(MatrixLayer):
    """Biases and scales are always in a table."""

    types = INTEGERS | FLOAT32
    widths = 4, 6, 16, 64, 256
    weight_format, patches_type = Dense(Thumb2Assembler), VectorPatches

    @property
    def tile_type(self) -> type[VectorTile]:
        return FloatTile if self.conv.input.dtype == "float32" else DotTile

    @cached_property
    def _finish(self) -> Finish:
        return Finish.of(self.epilogue)

    @cached_property
    def gather(self) -> Copying:
        return Copying(self.conv.group_depth, self.conv.input.dtype)

    def facts(self) -> Facts:
        return {"finish": self._finish.name}

    def tile(self, shape: Shape, knobs: Knobs) -> VectorTile:
        return self.tile_type(*shape, self._finish)

    def is_worth_trying(self, pixels: int, channels: int, columns: int) -> bool:
        return self._has_tile(pixels, channels) and (pixels > 1 or columns <= 3)

    def is_possible(self, knobs: Knobs) -> bool:
        return self._has_tile(knobs["pixels"], knobs["channels"]) and super().is_possible(knobs)

    def _has_tile(self, pixels: int, channels: int) -> bool:
        return channels <= max(self.group_channels, LANES)

    def belongs_in_space(self, knobs: Knobs) -> bool:
        """No load is shared between pixels, so only dilation calls for separate runs."""
        is_dilated = self._images[knobs["transposed"]].columns.dilation > 1
        return knobs["shares_inputs"] == is_dilated and knobs["width"] <= _WIDEST_STRIP


class HeliumConvolution(_HeliumLayer):
    name = "helium_matrix"
    shapes = tuple(dict.fromkeys(_INTEGER_SHAPES + _FLOAT_SHAPES))

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.groups == 1 or conv.out_channels // conv.groups >= LANES

    def _has_tile(self, pixels: int, channels: int) -> bool:
        shapes = _FLOAT_SHAPES if self.tile_type is FloatTile else _INTEGER_SHAPES
        return (pixels, channels) in shapes and super()._has_tile(pixels, channels)


class HeliumDepthwise(_HeliumLayer):
    """The patches hold every channel, and each block of weights reads only its own."""

    name = "helium_depthwise"
    shapes = ((4, 4), (3, 4), (2, 4), (1, 4))
    tile_type = FilterTile

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.is_depthwise and conv.groups >= LANES

    @cached_property
    def conv(self) -> Convolution:
        return replace(Convolution.of(self.node), groups=1)
