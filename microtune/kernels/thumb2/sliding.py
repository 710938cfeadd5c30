"""Layers with a small window for each output: depthwise ones, and those with a thin input."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from microtune.kernels.nests.image import Image, orientations, piece_sizes
from microtune.kernels.nests.planes import PlanarLayer, Plane
from microtune.kernels.schedule import EITHER, INT8, INT16, Domains, Knobs, grid
from microtune.kernels.thumb2.epilogue import Requantizer
from microtune.kernels.thumb2.fitted_signed import GAIN_BITS, fitted_signed
from microtune.kernels.thumb2.layer import QuantizedLayer
from microtune.kernels.thumb2.plane_copies import SideBySide, Spreading
from microtune.kernels.thumb2.sliding_filter import SlidingFilter
from microtune.model.convolution import Convolution
from microtune.tir.kernel import SAME_ADDRESS

_THIN_WINDOW, _DEPTHWISE_WINDOW = 40, 200  # The most inputs of one output.
_LONGEST_SIDE = 32
_TILE_INSTRUCTIONS = (235, 180, 110)  # The tiles that are tried have about so many.


class SlidingConvolution(QuantizedLayer, PlanarLayer):
    """Its own knobs:

    channels  Of the output, in a tile. They read the same plane.
    staged    Whether their weights are copied to the stack.
    """

    name = "dsp_sliding"
    types = INT8 | INT16

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        most = _DEPTHWISE_WINDOW if conv.group_depth == 1 < conv.groups else _THIN_WINDOW
        return conv.weights[0].size <= most and super().suits(conv)

    @cached_property
    def requantizer(self) -> Requantizer:
        return fitted_signed(self.epilogue) or Requantizer(self.epilogue).aligned(GAIN_BITS)

    @cached_property
    def _planes(self) -> int:
        """One for each channel in a word, where channels are filtered apart."""
        conv, per_word = self.conv, 4 // self.conv.input.item_bytes
        return per_word if conv.group_depth == 1 and conv.groups >= per_word else 1

    def domains(self) -> Domains:
        sides = range(1, _LONGEST_SIDE + 1)
        # Transposing a thin layer of one row lets that row be copied a band at a time.
        can_stand = self.conv.group_depth > 1 and not self.bands
        return {
            **super().domains(),
            "height": sides,
            "width": sides,
            "transposed": EITHER if can_stand else orientations(self.conv, self.bands),
        }

    def own_domains(self) -> Domains:
        return {"channels": (1, 2), "staged": (True, False)}

    def is_possible(self, knobs: Knobs) -> bool:
        outputs = knobs["height"] * knobs["width"] * knobs.get("channels", 1)
        return outputs <= _LONGEST_SIDE and super().is_possible(knobs)

    def space(self) -> Iterator[Knobs]:
        sides = {
            name: each
            for name, each in self.domains().items()
            if name in ("transposed", "channels")
        }
        for knobs in grid(**sides):
            image = Image.of(self.conv, knobs["transposed"], self.bands)
            for height, width in self._tiles(image, knobs.get("channels", 1)):
                is_narrow = image.columns.output < 8
                targets = (16, 64, 256) if is_narrow else (4, 8, 16, 32)
                bands = piece_sizes(image.rows_per_call, height, targets)
                is_small = image.rows_per_call * image.columns.output <= 64
                stagings = (True, False) if is_small else [True]
                rests = grid(height=[height], width=[width], band=bands, staged=stagings)
                yield from filter(self.is_possible, ({**rest, **knobs} for rest in rests))

    def _tiles(self, image: Image, channels: int) -> list[tuple[int, int]]:
        """Wide, square and tall ones that cover the image with little overlap."""
        products = image.rows.taps * -(-image.columns.taps * self.conv.group_depth // 2)
        each = channels * (1.6 * products + self.requantizer.instructions + 1.5)
        rows = self.bands.multiple if self.bands else image.rows.output
        tiles = set()
        for instructions in _TILE_INSTRUCTIONS:
            pixels = min(max(int(instructions / each), 1), _LONGEST_SIDE // channels)
            for most in {pixels, max(pixels // 2, 1), min(pixels, 2), 1}:
                width = _best_side(image.columns.output, most, self.conv.group_depth % 2 == 1)
                tiles.add((_best_side(rows, pixels // width), width))
        largest = max(height * width for height, width in tiles)
        return sorted(tile for tile in tiles if 3 * tile[0] * tile[1] > largest)

    def plane(self, knobs: Knobs) -> Plane:
        return replace(super().plane(knobs), depth=self.conv.group_depth, count=self._planes)

    def filter(self, plane: Plane, knobs: Knobs) -> SlidingFilter:
        copy = (Spreading if plane.count > 1 else SideBySide)(plane, self.conv.input.item_bytes)
        channels, is_staged = knobs.get("channels", 1), knobs["staged"]
        return SlidingFilter(copy, self.conv.groups, channels, is_staged, self.requantizer)

    def overlap_gap(self, plane: Plane) -> int | None:
        conv = self.conv
        if conv.is_depthwise and conv.groups > 1:
            # Each channel overwrites only itself, and a stride keeps that behind the later bands.
            is_behind = not self.bands and plane.lead_over_input() == 0
            return SAME_ADDRESS if is_behind else super().overlap_gap(plane)
        if conv.groups > 1 or self.bands:
            return None
        return plane.lead_over_input() * conv.input.item_bytes


class SinglePlaneDepthwise(SlidingConvolution):
    """A channel at a time, which takes a quarter of the scratch. Its own knob is `staged`."""

    name = "dsp_depthwise"
    types = INT8
    _planes = 1

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.is_depthwise and conv.groups >= 4 and super().suits(conv)

    def own_domains(self) -> Domains:
        return {"staged": (True, False)}


def _best_side(extent: int, most: int, likes_even: bool = False) -> int:
    """Each tile costs about one more output, and an odd width starts strips between words."""

    def cost(size: int) -> float:
        is_awkward = likes_even and size % 2 and size < extent
        return -(-extent // size) * (size + 1) * (1.1 if is_awkward else 1)

    return min(range(1, min(most, extent) + 1), key=cost)
