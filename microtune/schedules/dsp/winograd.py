"""int8 3x3 convolutions by Winograd's method. Flash holds the plain weights, not their factors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from tvm import tirx

from microtune.boards.cpu import Cpu
from microtune.model.convolution import Convolution
from microtune.model.graph import Node
from microtune.ops.kernel import Expr, Kernel
from microtune.ops.loops import LoopBuilder
from microtune.schedules.dsp import copies, winograd_routines
from microtune.schedules.dsp.budget import CALL_CYCLES
from microtune.schedules.dsp.loads import LONGEST_OFFSET
from microtune.schedules.dsp.requantize import Requantizer
from microtune.schedules.dsp.winograd_routines import (
    CHANNELS,
    INPUT_STEP,
    PRODUCTS,
    TILES,
    WEIGHT_STEP,
)
from microtune.schedules.image import Image, piece_sizes
from microtune.schedules.patches import Patches
from microtune.schedules.schedule import Estimate, Knobs, Schedule, grid


class WinogradConvolution(Schedule):
    """Knobs:

    width         Tiles of a row, each 2x2 outputs, whose inputs are transformed at once.
    staged        Tiles of four channels whose weights are transformed at once.
    keeps_inputs  Transform the whole input once, instead of again for each lot of weights.
    """

    name = "dsp_winograd"

    def __init__(self, node: Node, cpu: Cpu) -> None:
        super().__init__(node, cpu)
        self.conv = conv = Convolution.of(node)
        self.requantizer = Requantizer.of(conv)
        self._pairs, self._records = conv.in_channels // 2, -(-conv.out_channels // CHANNELS)
        pixels = Image.of(conv)
        self._pixel_steps = row_step, column_step = pixels.output_steps
        # A tile is a window of four inputs that moves by two.
        rows, columns = (
            replace(axis, output=axis.output // 2, taps=4, stride=2)
            for axis in (conv.rows, conv.columns)
        )
        self._image = replace(
            pixels, rows=rows, columns=columns, output_steps=(2 * row_step, 2 * column_step)
        )

    @classmethod
    def applies(cls, node: Node, cpu: Cpu) -> bool:
        conv = Convolution.matching(node, "int8")
        if not conv or "dsp" not in cpu.features or conv.output.dtype != "int8":
            return False
        axes, depth, channels = (conv.rows, conv.columns), conv.in_channels, conv.out_channels
        is_plain = conv.batch == conv.groups == 1 and all(
            (a.taps, a.stride, a.dilation, a.output % 2) == (3, 1, 1, 0) for a in axes
        )
        is_in_reach = max(30 * depth, (conv.columns.output + 1) * channels) <= LONGEST_OFFSET
        # The results are four times the sums. With this few channels, no weights can overflow that.
        return is_plain and is_in_reach and depth % 2 == 0 and channels >= CHANNELS

    def facts(self) -> dict[str, int | bool | str]:
        return self.requantizer.facts

    def space(self) -> Iterator[Knobs]:
        tiles = self._image.columns.output
        widths = [width for width in piece_sizes(tiles, TILES, (2, 4, 8)) if width % TILES == 0]
        stages = sorted({-(-self._records // parts) for parts in (1, 2, 3, 4, 8, self._records)})
        yield from grid(width=widths, staged=stages, keeps_inputs=[False])
        yield from grid(width=[tiles] if tiles in widths else [], staged=[1], keeps_inputs=[True])

    def _sizes(self, knobs: Knobs) -> tuple[Patches, int, int]:
        """The patches, and the bytes of one filling's factors and of one tile of channels'."""
        patches = Patches(self.conv, self._image, knobs["width"], splits_taps=False)
        return (
            patches,
            knobs["width"] // TILES * self._pairs * INPUT_STEP,
            self._pairs * WEIGHT_STEP,
        )

    def estimate(self, knobs: Knobs) -> Estimate:
        (patches, input_bytes, weight_bytes), pairs, keeps = (
            self._sizes(knobs),
            self._pairs,
            knobs["keeps_inputs"],
        )
        rounds = pairs // winograd_routines.unroll_for(pairs)
        product = 16 * pairs + 19 + (10 + 7 * rounds if rounds > 1 else 0)
        group = (
            PRODUCTS * product + TILES * CHANNELS * (64 + 4 * self.requantizer.instructions) + 70
        )
        multiplying = self._records * (CALL_CYCLES + knobs["width"] // TILES * group)
        filling = 4 * (
            CALL_CYCLES + patches.buffer_columns * copies.widen_cycles(2 * pairs)
        ) + knobs["width"] * (84 * pairs + 15)
        fillings = 1 if keeps else -(-self._records // knobs["staged"])
        cycles = (
            patches.passes * (multiplying + fillings * (filling + CALL_CYCLES))
            + self._records * pairs * 290
        )
        scratch = (
            2 * patches.buffer_size
            + input_bytes * (patches.passes if keeps else 1)
            + knobs["staged"] * weight_bytes
        )
        return Estimate(
            cycles,
            scratch + 16,
            self._records * CHANNELS * (18 * pairs + 16) + 2900,
            0 if keeps else None,
        )

    def build(self, knobs: Knobs) -> Kernel:
        conv, code, pairs, staged = self.conv, LoopBuilder(), self._pairs, knobs["staged"]
        (patches, input_bytes, weight_bytes), groups = self._sizes(knobs), knobs["width"] // TILES
        channels = np.minimum(np.arange(self._records) * CHANNELS, conv.out_channels - CHANNELS)[
            :, None
        ] + np.arange(CHANNELS)
        taps = conv.weights[channels][..., copies.widened_order(2 * pairs)].reshape(
            -1, CHANNELS // 2, 2, 9, pairs, 2
        )
        packed = (
            np.ascontiguousarray(taps.transpose(0, 4, 1, 3, 5, 2))
            .reshape(self._records, -1)
            .view("<i4")
        )

        data, output = code.tensor(conv.input), code.tensor(conv.output)
        weights, table = (
            code.constant(packed, "weights"),
            code.constant(self.requantizer.table[channels]),
        )
        buffer = code.scratch(patches.buffer_size, "int16", "patches")
        inputs = code.scratch(
            input_bytes // 4 * (patches.passes if knobs["keeps_inputs"] else 1), "int32", "inputs"
        )
        factors = code.scratch(staged * weight_bytes // 4, "int32", "factors")
        widen = copies.widen_routine(2 * pairs, patches.column_size)
        transform = winograd_routines.input_routine(pairs, groups)
        product = winograd_routines.ProductRoutine(
            pairs, groups, self._pixel_steps, self.requantizer
        ).finish()

        def stage(record: Expr, slot: Expr) -> None:
            source, target = (
                weights.at(record * packed.shape[1]),
                factors.at(slot * (weight_bytes // 4)),
            )
            code.call(winograd_routines.weight_routine(pairs), source, target)

        def multiply(record: Expr, slot: Expr, filling: Expr, first_output: Expr) -> None:
            operands = (
                inputs.at(filling * (input_bytes // 4)),
                factors.at(slot * (weight_bytes // 4)),
            )
            channel = tirx.min(record * CHANNELS, conv.out_channels - CHANNELS)
            code.call(
                product,
                *operands,
                output.at(first_output + channel),
                table.at(record * 4 * CHANNELS),
            )

        row_step = self._image.output_steps[0]
        if knobs["keeps_inputs"]:
            with patches.fill(code, data, buffer, widen, 0) as first:
                code.call(transform, buffer.at(), inputs.at(first // row_step * (input_bytes // 4)))
            with code.loop(self._records, "record") as record:
                stage(record, 0)
                with code.loop(patches.passes, "y") as y:
                    multiply(record, 0, y, y * row_step)
            return code.finish({conv.input: 0})

        with code.loop(-(-self._records // staged), "chunk") as chunk:
            count = tirx.min(staged, self._records - chunk * staged)
            with code.loop(count) as slot:
                stage(chunk * staged + slot, slot)
            with patches.fill(code, data, buffer, widen, 0) as first:
                code.call(transform, buffer.at(), inputs.at())
                with code.loop(count) as slot:
                    multiply(chunk * staged + slot, slot, 0, first)
        return code.finish()
