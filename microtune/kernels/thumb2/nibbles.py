"""The product of one pixel and 4-bit weights, read straight from flash.

A word holds four channels' weights for two inputs. Each byte is 16 * odd + (even + 8), so a pair of
channels takes one product by the whole bytes, and one by their low halves:

    sxtb16  t, w                   whole - low  is 16 times the odd channel's sum.
    smlad   whole, x, t, whole     low          is the even one's, and 8 times the inputs' sum.
    and     t, t, #0x000f000f
    smlad   low, x, t, low

A block is [byte offset in the output][even biases][weights][odd biases][scalings].
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microtune.kernels.nests.matrix_layer import MatrixTile, Shape
from microtune.kernels.nests.packed import FormatMatrix
from microtune.kernels.schedule import INT8, Knobs
from microtune.kernels.thumb2.epilogue import Requantizer, Scaling
from microtune.kernels.thumb2.gather import Widening
from microtune.kernels.thumb2.layer import QuantizedLayer
from microtune.kernels.weights.formats import FOUR_BIT
from microtune.kernels.weights.layout import records
from microtune.kernels.weights.storage import Dense
from microtune.machine.cursor import Cursor, stepped_loop, unrolled
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import Address, Register, asr, at, lsl, post, ror
from microtune.model.convolution import Convolution
from microtune.targets.work import TURN, Work, ops
from microtune.tir.kernel import Routine

_CHANNELS, _PAIRS = 8, 4
_STEP_BYTES = 8
_LONGEST_WINDOW = 2**31 // (16 * 8 * 128) - 1  # So that 16 times any sum fits.


@dataclass(frozen=True, eq=False)
class NibbleProduct(MatrixTile):
    """A step is a pair of inputs."""

    widening: Widening
    requantizer: Requantizer

    @property
    def steps(self) -> int:
        return -(-self.patches.run_size // 2)

    @property
    def is_possible(self) -> bool:
        return self.patches.runs == 1 and self.tiles == 1

    @property
    def _scalings(self) -> int:
        return 1 if self.requantizer.scales_alike else _CHANNELS

    @property
    def block_bytes(self) -> int:
        return 4 + 4 * _CHANNELS + self.steps * _STEP_BYTES + 12 * self._scalings

    @property
    def loop_bytes(self) -> int:
        finishing = 4 * (_CHANNELS * (self.requantizer.instructions + 4) + 3 * self._scalings)
        return 74 * (self.lead + self.unroll * bool(self.rounds)) + finishing + 60

    def work(self, from_flash: bool) -> Work:
        step = ops(load=3, load_run=1, flash_run=from_flash, simd=4, alu=4, multiply=8)
        ends = ops(load=12 + 3 * self._scalings, load_run=2 + self._scalings, store=10, alu=20)
        summing = self.steps * ops(load=1.5, multiply=1) + ops(alu=10)  # Once, for all the blocks.
        ends += _CHANNELS * (self.requantizer.work + 1 / self.patches.conv.out_channels * summing)
        return self.steps * step + self.rounds * (ops(load=1) + TURN) + ends

    def pack(self, channels: np.ndarray) -> list[np.ndarray]:
        matrix = self.patches.matrix(2, self.widening.order)[channels]
        both = 16 * matrix[:, 1::2] + matrix[:, ::2] + 8
        weights = both.reshape(len(channels), 2, 2, self.steps, 2).transpose(0, 3, 1, 4, 2)
        table, offsets = self.requantizer.table[channels], channels[:, 0]
        even, odd, scalings = table[:, ::2, 0], table[:, 1::2, 0], table[:, : self._scalings, 1:]
        return [records(offsets * self.requantizer.output_bytes, even, weights, odd, scalings)]

    def routine(self, name: str) -> Routine:
        asm = self.assembler(Thumb2Assembler, name, "int16")
        first_input = asm.slot()
        asm.str(asm.arguments[0], first_input)
        first_output, output, last = asm.spill(asm.arguments[2]), asm.slot(), asm.slot()
        inputs, weights = (Cursor(asm, pointer) for pointer in asm.arguments[:2])
        excess = self._sum_inputs(asm, inputs)
        with asm.count_on_stack(asm.arguments[3]):
            asm.remark("A block")
            lows, wholes = (asm.registers(*[name] * _PAIRS) for name in ("low", "whole"))
            asm.ldr(inputs.register, first_input)
            asm.ldr(wholes[0], excess)
            asm.ldr(wholes[1], first_output)
            asm.load_words([wholes[2], *lows], Cursor(asm, weights.register), 0)
            asm.add(wholes[1], wholes[1], wholes[2])
            asm.str(wholes[1], output)
            for low in lows:
                asm.sub(low, low, lsl(wholes[0], 3))
            for low, whole in zip(lows, wholes, strict=True):
                asm.mov(whole, low)
            inputs.position = 0
            self._sum(asm, inputs, weights, list(zip(lows, wholes, strict=True)), last)
            self._finish(asm, weights, lows, wholes, output)
        return asm.finish()

    def _sum_inputs(self, asm: Thumb2Assembler, inputs: Cursor) -> Address:
        total, ones = asm.constant_in("inputs' sum", 0), asm.constant_in("ones", 0x1_0001)

        def add(count: int) -> None:
            with asm.borrow(*["inputs"] * count) as values:
                for number, value in enumerate(values):
                    inputs.load(value, 4 * number)
                for value in values:
                    asm.smlad(total, value, ones, total)

        unrolled(asm, {inputs: 4}, self.steps, 4, add)
        asm.release(ones)
        return asm.spill(total)

    def _sum(
        self,
        asm: Thumb2Assembler,
        inputs: Cursor,
        weights: Cursor,
        sums: list[tuple[Register, Register]],
        last: Address,
    ) -> None:
        value, spare, *words = asm.registers("inputs", "bytes", "weights", "weights")

        def step(number: int, tests_for_end: bool = False) -> None:
            first, second = (weights.at(number * _STEP_BYTES + offset) for offset in (0, 4))
            if tests_for_end:
                asm.ldr(spare, last)
            asm.ldr(value, inputs.at(4 * number))
            asm.ldr(words[0], first)
            asm.ldr(words[1], second)
            if tests_for_end:
                asm.cmp(weights.register, spare)
            for pair, (low, whole) in enumerate(sums):
                asm.sxtb16(spare, ror(words[pair // 2], 8 * (pair % 2)))
                asm.smlad(whole, value, spare, whole)
                asm.and_(spare, spare, 0x000F_000F)
                asm.smlad(low, value, spare, low)

        if self.rounds:
            asm.add_constant(spare, weights.register, (self.steps - self.unroll) * _STEP_BYTES)
            asm.str(spare, last)
        for number in range(self.lead):
            step(number)
        if self.rounds:
            strides = {inputs: 4, weights: _STEP_BYTES}
            with stepped_loop(asm, strides, self.lead, self.unroll, self.rounds):
                for number in range(self.lead, self.lead + self.unroll):
                    step(number, tests_for_end=number == self.lead + self.unroll - 1)
        asm.release(value, spare, *words)

    def _finish(
        self,
        asm: Thumb2Assembler,
        weights: Cursor,
        lows: list[Register],
        wholes: list[Register],
        output: Address,
    ) -> None:
        weights.step(self.steps * _STEP_BYTES)
        with asm.borrow(*["constant"] * _PAIRS) as spares:
            asm.load_words(spares, Cursor(asm, weights.register), 0)
            for low, whole, bias in zip(lows, wholes, spares, strict=True):
                asm.sub(whole, whole, low)
                asm.add(whole, bias, asr(whole, 4))
            pointer, scaling = spares[0], Scaling(*spares[1:])
            asm.ldr(pointer, output)
            totals = [total for pair in zip(lows, wholes, strict=True) for total in pair]
            for channel, total in enumerate(totals):
                for register in scaling if channel < self._scalings else ():
                    asm.ldr(register, post(weights.register, 4))
                if channel < self.stored_channels:
                    address = at(pointer, channel * self.requantizer.output_bytes)
                    self.requantizer.finish(asm, total, scaling, address)
        asm.release(*totals)


class NibbleConvolution(FormatMatrix, QuantizedLayer):
    """For dense layers, and whatever else uses a weight too few times to repay staging it."""

    name = "dsp_nibble_matrix"
    types, formats = INT8 | {("int8", "int16")}, (FOUR_BIT,)
    shapes, widths, alignment = ((1, _CHANNELS),), (1,), 2
    weight_format = Dense(Thumb2Assembler)

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.weights[0].size <= _LONGEST_WINDOW and super().suits(conv)

    @cached_property
    def gather(self) -> Widening:
        return Widening(self.conv.group_depth)

    def tile(self, shape: Shape, knobs: Knobs) -> NibbleProduct:
        return NibbleProduct(*shape, self.gather, self.requantizer)

    def is_worth_trying(self, pixels: int, channels: int, columns: int) -> bool:
        return True
