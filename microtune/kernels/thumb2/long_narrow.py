"""The long product for short windows and a ReLU, where every sum fits in 20 bits.

The middle field then never carries into the top one, so masks and shifts take the sums apart, and
leave each with the gain that a `FittedRequantizer` wants:

    x0 w0 = low << 11
    x1 w1 = high << 1 & mask
    x0 w1 = (low >> 10 & mask) + (high << 22) - x1 w0

A block's table is its byte offset in the output, what two sums start from, and each channel's
[multiplier][offset].
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from microtune.kernels.thumb2.fitted import GAIN_BITS, SUM_BITS
from microtune.kernels.thumb2.long_matrix import CHANNELS, STEP_BYTES, LongEmitter, LongProduct
from microtune.kernels.thumb2.long_operands import FIELD_BITS, PIXELS
from microtune.machine.cursor import Cursor
from microtune.machine.operands import Register, at, lsl, lsr
from microtune.targets.work import TURN, Work, ops
from microtune.tir.kernel import Routine

_MASK = 2**SUM_BITS - 1 << GAIN_BITS
_STARTS, _SCALINGS = 4, 4 + 4 * CHANNELS  # Their offsets in the table.
_OUTPUTS = PIXELS * CHANNELS
_ENDS = ops(load=22, load_run=7, flash_run=2, alu=22, store=2 + _OUTPUTS, branch=1)


@dataclass(frozen=True, eq=False)
class NarrowProduct(LongProduct):
    has_spare_bits: ClassVar[bool] = True

    @property
    def table_bytes(self) -> int:
        return _SCALINGS + 8 * CHANNELS

    @property
    def _other_bytes(self) -> int:
        return 236 + 4 * _OUTPUTS * self.requantizer.instructions + 12 * bool(self.rounds)

    def work(self, from_flash: bool) -> Work:
        steps = self.steps * ops(load=4, load_run=1, multiply=4)
        turn = TURN if self.counts_in_sums else TURN + ops(load=1, load_run=2)
        moves = ops(alu=3 * bool(self.lead and self.rounds))
        return steps + self.rounds * turn + moves + _ENDS + _OUTPUTS * self.requantizer.work

    def _constants(self, channels: np.ndarray) -> list[np.ndarray]:
        table = self.requantizer.table[channels]
        even, odd = (table[:, first::2, 0].astype(np.int64) for first in (0, 1))
        starts = even + (even + odd << FIELD_BITS) + (odd << 2 * FIELD_BITS)
        return [np.stack([starts, starts >> 32], axis=-1).astype(np.int32), table[..., 1:]]

    def routine(self, name: str) -> Routine:
        return _Emitter(self, name).finish()


class _Emitter(LongEmitter):
    """Each run of loads takes one cycle more, so there are as few as the registers allow."""

    def _block(self) -> None:
        asm, product = self.asm, self.product
        # A loop that comes first finds its pointers where it wants them.
        behind = product.unroll * (not product.lead)
        self.firsts = -behind * product.patches.element_bytes, -behind * STEP_BYTES
        self.mask, self.first_weight = asm.slot(), asm.slot()
        inputs, weights, table = asm.registers("inputs", "weights", "table")
        with asm.borrow("output", "spare") as (output, spare):
            asm.ldr(table, self.table)
            asm.ldr(inputs, self.first_input)
            asm.ldr(weights, self.weights)
            asm.ldr(output, self.first_output)
            asm.ldr(spare, at(table))
            asm.add_constant(inputs, inputs, self.firsts[0])
            asm.add_constant(weights, weights, self.firsts[1])
            asm.str(weights, self.first_weight)
            asm.add(output, output, spare)
            asm.str(output, self.output)
            asm.add_constant(output, output, product.tiles * product.output_offsets[-1])
            asm.str(output, self.last_output)
            asm.constant(spare, _MASK)
            asm.str(spare, self.mask)
        with asm.loop():
            asm.remark("A tile")
            sums = self._sums(inputs, weights, table)
            self._finish(sums, inputs, weights, table)
        asm.release(inputs, weights, table)

    def _sums(self, inputs: Register, weights: Register, table: Register) -> list[Register]:
        asm, operands = self.asm, self.asm.registers(*["operand"] * 3)
        sums = asm.registers(*["low", "high"] * 4)
        for number, register in enumerate(sums):
            asm.ldr(register, at(table, _STARTS + 8 * (number // 4) + 4 * (number % 2)))
        cursors = Cursor(asm, inputs), Cursor(asm, weights)
        cursors[0].position, cursors[1].position = self.firsts
        self._accumulate(*cursors, [table, *operands], sums)
        cursors[0].move(self.product.patches.tile_bytes + self.firsts[0])
        asm.release(*operands)
        return sums

    def _finish(
        self, sums: list[Register], inputs: Register, weights: Register, table: Register
    ) -> None:
        """The pointers' registers are lent, and end with what the next tile needs."""
        asm, product = self.asm, self.product
        output, mask, spare = asm.registers("output", "mask", "spare")

        def scaling(channel: int, *registers: Register) -> tuple[Register, ...]:
            for number, register in enumerate(registers):
                asm.ldr(register, at(table, _SCALINGS + 8 * channel + 4 * number))
            return registers

        def store(channel: int, pixel: int, value: Register, line: tuple[Register, ...]) -> None:
            target = at(output, product.output_offsets[pixel] + channel)
            self.requantizer.finish(asm, value, line, target)

        def middle(result: Register, low: Register, high: Register) -> None:
            asm.and_(result, mask, lsr(low, FIELD_BITS - GAIN_BITS))
            asm.add(result, result, lsl(high, 32 - FIELD_BITS + GAIN_BITS))

        def separate(even: int, line: tuple[Register, ...], x0w1: Register) -> list[Register]:
            """Store the even channel, and return the odd one's sums."""
            low, high, next_low, next_high = sums[2 * even : 2 * even + 4]
            middle(x0w1, low, high)
            asm.lsl(low, low, GAIN_BITS)
            store(even, 0, low, line)
            middle(low, next_low, next_high)
            asm.lsl(next_low, next_low, GAIN_BITS)
            asm.and_(high, mask, lsl(high, 1))
            asm.sub(x0w1, x0w1, next_low)
            asm.sub(low, low, high)
            store(even, 1, next_low, line)
            store(even, 2, low, line)
            asm.and_(next_high, mask, lsl(next_high, 1))  # A load would wait for the store.
            return [x0w1, high, next_high]

        for register, slot in ((table, self.table), (output, self.output), (mask, self.mask)):
            asm.ldr(register, slot)
        first = scaling(0, weights, spare)
        asm.str(inputs, self.inputs)
        odd = separate(0, first, inputs)
        second, third = scaling(1, weights, spare), scaling(2, sums[0], sums[2])
        for pixel, value in enumerate(odd):
            store(1, pixel, value, second)
        odd = separate(2, third, spare)
        fourth, last = scaling(3, sums[0], sums[2]), mask
        asm.ldr(last, self.last_output)
        asm.ldr(inputs, self.inputs)
        asm.ldr(weights, self.first_weight)
        for pixel, value in enumerate(odd):
            store(3, pixel, value, fourth)
        asm.add_constant(output, output, product.output_offsets[-1])
        asm.cmp(output, last)
        asm.str(output, self.output)
        asm.release(output, mask, spare, *sums)
