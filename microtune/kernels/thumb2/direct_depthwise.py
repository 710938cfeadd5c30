"""int8 depthwise convolutions with so few outputs that copying the input would not pay, as in a
streaming model. Four channels at a time, straight from the input.

Taps go in pairs. Two input words, a and b, are repacked so that one SMLAD serves both:

    a0 a1 a2 a3, b0 b1 b2 b3    ->    a0 a1 b0 b1, a2 a3 b2 b3    ->    (a0 b0) (a1 b1), ...
"""

from collections.abc import Sequence

import numpy as np

from microtune.kernels.nests.direct import each_strip
from microtune.kernels.nests.image import Image
from microtune.kernels.schedule import INT8, Bands, Description, Knobs
from microtune.kernels.thumb2.layer import QuantizedLayer
from microtune.kernels.thumb2.loads import Sums
from microtune.kernels.weights.layout import records
from microtune.machine.isa.thumb2 import LONGEST_OFFSET, Thumb2Assembler
from microtune.machine.operands import Register, asr, at, lsl, post, ror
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
        requantizer = self.compact_requantizer
        constants = _LANES * (requantizer.scaling_words + (not requantizer.is_compact))
        written = taps - _LOOPED_TAPS * max(self._rounds - 1, 0)
        code_bytes = 34 * written + 4 * (_LANES * (requantizer.instructions + 1) + constants)
        pair = ops(load=4, load_run=1, flash_run=1, simd=10, multiply=4, chained=4)
        single = ops(load=2, load_run=1, flash_run=1, simd=4, multiply=4, chained=4)
        ends = _LANES * requantizer.work + ops(load=constants, load_run=2, store=_LANES, alu=5)
        quad = (taps // 2 * pair + taps % 2 * single + ends).looped(code_bytes, share=0.75)
        pixels = self.conv.output.size // self.conv.out_channels
        weight_bytes = quads * 4 * (taps + constants)
        work = pixels * (CALL + quads * quad) + flash_reads(weight_bytes, pixels)
        return Description(work, 0, weight_bytes + code_bytes + 300)

    def build(self, knobs: Knobs) -> Kernel:
        conv, code, requantizer = self.conv, LoopBuilder(), self.compact_requantizer
        table = requantizer.table.reshape(conv.out_channels // _LANES, _LANES, -1)
        taps = conv.weights.reshape(len(table), _LANES, -1).transpose(0, 2, 1)
        paired = taps.shape[1] // 2 * 2
        # [quad][pair][tap][half][lane] becomes [quad][pair][half][tap][lane].
        pairs = taps[:, :paired].reshape(len(table), paired // 2, 2, 2, 2).swapaxes(2, 3)
        biases = table[:, : 0 if requantizer.is_compact else _LANES, 0]
        packed = records(biases, pairs, taps[:, paired:], table[..., 1:])
        with each_strip(code, self.node, Image.of(conv, bands=self.bands), 1) as pixel:
            weights = code.constant(packed, "weights")
            code.call(self._routine(), pixel.source, weights.at(), pixel.output)
        return code.finish()

    def _routine(self) -> Routine:
        """One pixel."""
        asm = Thumb2Assembler(
            "filter_pixel", "const int8_t *source", "const int32_t *records", "int8_t *output"
        )
        source, record, output = asm.arguments
        totals, operands = asm.registers(*["total"] * _LANES), asm.registers(*["operand"] * 6)
        requantizer, sums = self.compact_requantizer, Sums(asm)
        taken = 0  # Bytes of the record, since its pointer last moved.

        def load(*registers: Register) -> None:
            nonlocal taken
            for register in registers:
                asm.ldr(register, at(record, taken))
                taken += 4

        def move_on() -> None:
            nonlocal taken
            asm.add_constant(record, record, taken)
            taken = 0

        def multiply(offsets: list[int]) -> None:
            first, second, low, low_weights, high_weights, even_weights = operands
            for one, other in zip(offsets[::2], offsets[1::2], strict=False):
                asm.ldr(first, at(source, one))
                asm.ldr(second, at(source, other))
                load(low_weights, high_weights)
                asm.pkhbt(low, first, lsl(second, 16))
                asm.pkhtb(second, second, asr(first, 16))
                for lane, inputs, weights in ((0, low, low_weights), (2, second, high_weights)):
                    widen((inputs, weights), (first, even_weights))
                    sums.accumulate("smlad", totals[lane], first, even_weights)
                    sums.accumulate("smlad", totals[lane + 1], inputs, weights)
            if len(offsets) % 2:
                asm.ldr(second, at(source, offsets[-1]))
                load(low_weights)
                widen(odd := (second, low_weights), even := (first, even_weights))
                for lane, total in enumerate(totals):
                    mnemonic = "smlatt" if lane >= 2 else "smlabb"
                    sums.accumulate(mnemonic, total, *(odd if lane % 2 else even))

        def widen(words: Sequence[Register], evens: Sequence[Register]) -> None:
            """Each word keeps its odd bytes."""
            for word, even in zip(words, evens, strict=True):
                asm.sxtb16(even, word)
                asm.sxtb16(word, ror(word, 8))

        step = self._offsets[_LOOPED_TAPS] if self._rounds else 0
        # There is a register to count with for only one loop.
        with (asm.repeat if self._rounds else asm.times)(self.conv.out_channels // _LANES):
            if requantizer.is_compact:
                sums.start_from_zero(totals)
            else:
                load(*totals)
            if self._rounds:
                sums.settle()
                move_on()
                with asm.times(self._rounds):
                    multiply(self._offsets[:_LOOPED_TAPS])
                    asm.add_constant(source, source, step)
                    move_on()
            multiply(self._offsets[: len(self._offsets) - self._rounds * _LOOPED_TAPS])
            size = requantizer.scaling_words
            for one, other in (totals[:2], totals[2:]):
                load(*operands[: 2 * size])
                requantizer.emit(asm, one, operands[:size])
                requantizer.emit(asm, other, operands[size : 2 * size])
            for lane in range(1, _LANES):
                requantizer.store(asm, totals[lane], at(output, lane))
            requantizer.store(asm, totals[0], post(output, _LANES))
            asm.add_constant(source, source, _LANES - self._rounds * step)
            move_on()
        return asm.finish()
