"""int8 depthwise convolutions with so few outputs that copying the input would not pay, as in a
streaming model. Four channels at a time, straight from the input."""

import numpy as np

from microtune.kernels.nests.direct import each_strip
from microtune.kernels.nests.image import Image
from microtune.kernels.schedule import INT8, Bands, Description, Knobs
from microtune.kernels.thumb2.layer import QuantizedLayer
from microtune.kernels.weights.layout import records
from microtune.machine.isa.thumb2 import LONGEST_OFFSET, Thumb2Assembler
from microtune.machine.operands import at, post, ror
from microtune.model.convolution import Convolution
from microtune.model.graph import Node
from microtune.targets.target import Target
from microtune.targets.work import CALL, flash_reads, ops
from microtune.tir.kernel import Kernel, Routine
from microtune.tir.loops import LoopBuilder

_LANES = 4
_LOOPED_TAPS = 8


class DirectDepthwise(QuantizedLayer):
    name = "dsp_direct_depthwise"
    types = INT8
    makes_bands = True

    def __init__(self, node: Node, target: Target, bands: Bands | None = None) -> None:
        super().__init__(node, target, bands)
        conv = self.conv
        rows, columns = np.indices((conv.rows.taps, conv.columns.taps)).reshape(2, -1)
        pixels = rows * conv.rows.dilation * conv.columns.input + columns * conv.columns.dilation
        self._offsets: list[int] = (pixels * conv.in_channels).tolist()
        # Evenly spaced taps are looped over, so that many of them still fit the cache.
        is_long = len(pixels) >= 2 * _LOOPED_TAPS and len(set(np.diff(pixels))) == 1
        self._rounds = len(pixels) // _LOOPED_TAPS if is_long else 0

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        rows, columns = conv.rows, conv.columns
        is_plain = not rows.is_padded and not columns.is_padded and rows.taps * columns.taps <= 256
        return is_plain and conv.is_depthwise and conv.out_channels % _LANES == 0

    def is_possible(self, knobs: Knobs) -> bool:
        return self._offsets[-1] <= LONGEST_OFFSET

    def describe(self, knobs: Knobs) -> Description:
        taps, quads = len(self._offsets), self.conv.out_channels // _LANES
        record_bytes = _LANES * (taps + 16)
        written = taps - _LOOPED_TAPS * max(self._rounds - 1, 0)
        code_bytes = 38 * written + 4 * _LANES * (self.requantizer.instructions + 5)
        tap = ops(load=2, load_run=1, simd=4, multiply=4, chained=4)
        quad = taps * tap + _LANES * (self.requantizer.work + ops(load=4, load_run=1, store=1))
        quad = (quad + ops(alu=5)).looped(code_bytes, share=0.75)
        pixels, weight_bytes = self.conv.output.size // self.conv.out_channels, quads * record_bytes
        work = pixels * (CALL + quads * quad) + flash_reads(weight_bytes, pixels)
        return Description(work, 0, weight_bytes + code_bytes + 300)

    def build(self, knobs: Knobs) -> Kernel:
        conv, code = self.conv, LoopBuilder()
        table = self.requantizer.table.reshape(-1, _LANES, 4)
        taps = conv.weights.reshape(len(table), _LANES, -1).transpose(0, 2, 1)
        with each_strip(code, self.node, Image.of(conv, bands=self.bands), 1) as pixel:
            weights = code.constant(records(table[..., 0], taps, table[..., 1:]), "weights")
            code.call(self._routine(), pixel.source, weights.at(), pixel.output)
        return code.finish()

    def _routine(self) -> Routine:
        """One pixel."""
        asm = Thumb2Assembler(
            "filter_pixel", "const int8_t *source", "const int32_t *records", "int8_t *output"
        )
        source, record, output = asm.arguments
        totals, operands = asm.registers(*["total"] * _LANES), asm.registers(*["operand"] * 6)
        even_inputs, even_weights = operands[4:]

        def multiply(offsets: list[int]) -> None:
            for start in range(0, len(offsets), 2):
                loaded = list(zip(offsets[start:], operands[:2], operands[2:4], strict=False))
                for offset, inputs, _ in loaded:
                    asm.ldr(inputs, at(source, offset))
                for _, _, weights in loaded:
                    asm.ldr(weights, post(record, 4))
                for _, inputs, weights in loaded:
                    for word, even in ((inputs, even_inputs), (weights, even_weights)):
                        asm.sxtb16(even, word)
                        asm.sxtb16(word, ror(word, 8))
                    for lane, total in enumerate(totals):
                        pair = (inputs, weights) if lane % 2 else (even_inputs, even_weights)
                        asm.emit("smlatt" if lane >= 2 else "smlabb", total, *pair, total)

        step = self._offsets[_LOOPED_TAPS] if self._rounds else 0
        with asm.repeat(self.conv.out_channels // _LANES):
            for total in totals:
                asm.ldr(total, post(record, 4))
            if self._rounds:
                with asm.times(self._rounds):
                    multiply(self._offsets[:_LOOPED_TAPS])
                    asm.add_constant(source, source, step)
            multiply(self._offsets[: len(self._offsets) - self._rounds * _LOOPED_TAPS])
            asm.add_constant(source, source, _LANES - self._rounds * step)
            for total in totals:
                for register in operands[:3]:
                    asm.ldr(register, post(record, 4))
                self.requantizer.finish(asm, total, operands[:3], post(output, 1))
        return asm.finish()
