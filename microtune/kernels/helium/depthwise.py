"""int8 depthwise layers on Helium, by the dot products of `windows.py`, a strip at a time."""

from functools import cached_property

import numpy as np
from tvm import tirx

from microtune.kernels.helium.epilogue import LANES, Finish
from microtune.kernels.helium.strip_filter import StripFilter
from microtune.kernels.helium.strips import REACH_SLOTS, Strip
from microtune.kernels.helium.windows import Windows
from microtune.kernels.nests.image import Image
from microtune.kernels.schedule import (
    INT8,
    ConvolutionSchedule,
    Description,
    Domains,
    Facts,
    Knobs,
)
from microtune.model.convolution import Convolution
from microtune.targets.work import flash_reads
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder

_MOST_PIXELS, _MOST_LINES = 4, 32


class WindowDepthwise(ConvolutionSchedule):
    """Knobs: the tile's `height` and `width`, and whether the image is `transposed`."""

    name = "helium_window_depthwise"
    types = INT8
    makes_bands = True

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return (
            conv.group_depth == 1
            and conv.groups >= LANES
            and LANES % (conv.out_channels // conv.groups) == 0
        )

    @cached_property
    def _finish(self) -> Finish:
        return Finish.of(self.epilogue)

    def facts(self) -> Facts:
        return {"finish": self._finish.name}

    def domains(self) -> Domains:
        sizes = range(1, _MOST_PIXELS + 1)
        is_upright = [False] if self.bands else [False, True]
        return {"height": sizes, "width": sizes, "transposed": is_upright}

    def is_possible(self, knobs: Knobs) -> bool:
        strip = self._strip(knobs)
        tile, rows, columns = strip.windows, strip.windows.image.rows, strip.windows.image.columns
        return (
            tile.pixels <= _MOST_PIXELS
            and tile.height <= rows.output
            and tile.width <= columns.output
            and (not self.bands or self.bands.multiple % tile.height == 0)
            and (rows.dilation == 1 or tile.height == 1)
            and columns.span == columns.taps
            and strip.copied_columns > 0
            and tile.lines <= _MOST_LINES
            and strip.middle_slot <= REACH_SLOTS
        )

    def _strip(self, knobs: Knobs) -> Strip:
        image = Image.of(self.conv, knobs["transposed"], self.bands)
        windows = Windows(image, knobs["height"], knobs["width"])
        return Strip(
            windows, self.conv.groups, self.conv.out_channels // self.conv.groups, self._finish
        )

    def _overlap_gap(self, strip: Strip) -> int | None:
        """A strip's outputs stay below its inputs, or with one block, below the next strip's."""
        image, height = strip.windows.image, strip.windows.height
        if self.bands:
            return None
        n, number = np.indices((image.batch, -(-image.rows.output // height))).reshape(2, -1)
        y = np.minimum(number * height, image.rows.output - height)
        top = np.maximum(y * image.rows.stride - image.rows.before, 0)
        reads = n * image.input_size + top * image.input_steps[0]
        last = np.dot((height - 1, image.columns.output - 1), image.output_steps)
        ends = n * image.output_size + y * image.output_steps[0] + last + self.conv.out_channels
        leads = ends - reads if len(strip.blocks) > 1 else ends[:-1] - reads[1:]
        return int(leads.max(initial=0))

    def describe(self, knobs: Knobs) -> Description:
        strip = self._strip(knobs)
        windows, image = strip.windows, strip.windows.image
        strips = image.batch * -(-image.rows.output // windows.height)
        channel_bytes = windows.weight_bytes + 4 * len(self._finish.table)
        constant_bytes = LANES * strip.groups * channel_bytes + 16 * len(strip.blocks) + 48
        return Description(
            strips * strip.work + flash_reads(constant_bytes, strips),
            strip.buffer_bytes + 8,
            constant_bytes + strip.code_bytes + 200,
            self._overlap_gap(strip),
        )

    def build(self, knobs: Knobs) -> Kernel:
        strip, code, conv = self._strip(knobs), LoopBuilder(), self.conv
        image, height, gap = strip.windows.image, strip.windows.height, self._overlap_gap(strip)
        data, output = code.tensor(conv.input), code.tensor(conv.output)
        constants = [code.constant(values).at() for values in strip.pack(conv)]
        buffer = code.scratch(strip.buffer_bytes // 4, "int32", "buffer")
        first, count = code.band() if self.bands else (0, image.rows.output)
        with code.loop(image.batch, "n") as n, code.loop((count + height - 1) // height) as number:
            y = first + tirx.min(number * height, count - height)  # The last is moved back.
            code.call(
                StripFilter(strip).routine(),
                data.at(n * image.input_size),
                output.at(n * image.output_size + y * image.output_steps[0]),
                buffer.at(),
                y * image.rows.stride - image.rows.before,
                *constants,
            )
        return code.finish({} if gap is None else {conv.input: gap})
