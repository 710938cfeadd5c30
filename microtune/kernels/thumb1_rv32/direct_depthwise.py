"""int8 depthwise convolutions with so few outputs that copying the input would not pay, as in a
streaming model. Four channels at a time, straight from the input.

    record   [4 starts][a word of weights for each tap][4 rows of the requantiser]

Totals run downwards, and Thumb-1 can only add to a high register, so the weights are negated.
"""

import numpy as np

from microtune.kernels.nests.direct import each_strip
from microtune.kernels.nests.image import Image
from microtune.kernels.schedule import INT8, Description, Domains, Knobs
from microtune.kernels.thumb1_rv32.arithmetic import loaded_bytes, loaded_bytes_work
from microtune.kernels.thumb1_rv32.layer import RequantizedLayer, assembler_for
from microtune.kernels.weights.layout import records
from microtune.machine.cursor import Cursor, split_loop, unrolled
from microtune.model.convolution import Convolution
from microtune.targets.work import CALL, TURN, flash_reads, ops
from microtune.tir.kernel import Kernel, Routine
from microtune.tir.loops import LoopBuilder

_LANES = 4
_MOST_LINES = 5  # Each has its own code.


class SmallDirectDepthwise(RequantizedLayer):
    """Knob: how many taps to `unroll` for each turn."""

    name = "small_direct_depthwise"
    types = INT8
    makes_bands = True

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        rows, columns = conv.rows, conv.columns
        return (
            conv.is_depthwise
            and not (rows.is_padded or columns.is_padded or conv.out_channels % _LANES)
            and (rows.taps <= _MOST_LINES or columns.taps == 1)
            and conv.weights.min() > -128
            and super().suits(conv)
        )

    @property
    def _window(self) -> tuple[range, int, int]:
        """As lines of evenly spaced taps: where each starts, its taps, and their spacing."""
        conv, rows, columns = self.conv, self.conv.rows, self.conv.columns
        row_step = rows.dilation * columns.input * conv.in_channels
        if columns.taps == 1:
            return range(1), rows.taps, row_step
        lines = range(0, rows.taps * row_step, row_step)
        return lines, columns.taps, columns.dilation * conv.in_channels

    def domains(self) -> Domains:
        return {"unroll": (1, 4)}

    def describe(self, knobs: Knobs) -> Description:
        (lines, taps, step), core = self._window, assembler_for(self.target)
        (rounds, rest), words = split_loop(taps, knobs["unroll"]), self.requantizer.words
        moving = ops(alu=core.step_instructions(step // _LANES) if step < 256 else 2)
        tap = 2 * loaded_bytes_work(core) + ops(multiply=_LANES, alu=_LANES) + moving
        output = self.requantizer.work(core) + ops(load=1, word=words, list=words / 2, alu=2)
        others = _LANES * output + ops(load=3, store=1, alu=6) + TURN
        written = len(lines) * (rest + knobs["unroll"] * bool(rounds))
        code_bytes = round(core.instruction_bytes * (written * tap + others).operations)
        quad = len(lines) * (taps * tap + rounds * (TURN + ops(alu=1))) + others
        channels = self.conv.out_channels
        pixels, size = self.conv.output.size // channels, len(lines) * taps + 4 * (1 + words)
        work = pixels * (CALL + channels / _LANES * quad.looped(code_bytes))
        flash_bytes = channels * size + code_bytes + 300
        return Description(work + flash_reads(channels * size, pixels), 0, flash_bytes)

    def build(self, knobs: Knobs) -> Kernel:
        conv, code, requantizer = self.conv, LoopBuilder(), self.requantizer
        quads = conv.out_channels // _LANES
        taps = -conv.weights.reshape(quads, _LANES, -1).transpose(0, 2, 1)
        rows = np.broadcast_to(requantizer.table, (conv.out_channels, requantizer.words))
        packed = records(requantizer.starts.reshape(quads, -1), taps, rows.reshape(quads, -1))
        with each_strip(code, self.node, Image.of(conv, bands=self.bands), 1) as pixel:
            weights = code.constant(packed, "weights")
            code.call(self._routine(knobs["unroll"]), pixel.source, weights.at(), pixel.output)
        return code.finish()

    def _routine(self, unroll: int) -> Routine:
        """One pixel."""
        parameters = "const int8_t *source", "const int32_t *records", "int8_t *output"
        asm = assembler_for(self.target)("filter_pixel", *parameters)
        source, record, output = (Cursor(asm, pointer) for pointer in asm.arguments)
        (lines, taps, step), row_bytes = self._window, 4 * self.requantizer.words

        def multiply(count: int) -> None:
            for tap in range(count):
                inputs = loaded_bytes(asm, source, tap * step)
                weights = loaded_bytes(asm, record, tap * _LANES)
                for (lane, value), (_, weight) in zip(inputs, weights, strict=True):
                    asm.compute("mul", value, value, weight)
                    asm.compute("add", totals[lane], totals[lane], value)

        with asm.repeat(self.conv.out_channels // _LANES):
            totals = asm.registers(*["total"] * _LANES, bank="high")
            with asm.borrow(*["start"] * _LANES) as starts:
                asm.load_words(starts, record, 0)
                for total, start in zip(totals, starts, strict=True):
                    asm.move(total, start)
            record.position -= 4 * _LANES
            for line in lines:
                source.position -= line
                unrolled(asm, {record: _LANES, source: step}, taps, unroll, multiply)
                source.position += line
                record.position -= taps * _LANES
            for lane, total in enumerate(totals):
                self.requantizer.emit(asm, (record, lane * row_bytes), output, [(total, lane)])
            record.step(_LANES * row_bytes)
            source.step(_LANES)
            output.step(_LANES)
        return asm.finish()
