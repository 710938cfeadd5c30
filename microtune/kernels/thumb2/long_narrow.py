"""The long product for short windows and a ReLU, where every sum fits in 20 bits.

The middle field then never carries into the top one, so masks and shifts take the sums apart, and
leave each with the gain that a `FittedRequantizer` wants:

    x0 w0 = low << 11
    x1 w1 = high << 1 & mask
    x0 w1 = (low >> 10 & mask) + (high << 22) - x1 w0

A block's table is its byte offset in the output, what two sums start from, and each channel's
[multiplier][offset].
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from microtune.kernels.thumb2.fitted import GAIN_BITS, SUM_BITS
from microtune.kernels.thumb2.long_matrix import CHANNELS, LongEmitter, LongProduct
from microtune.kernels.thumb2.long_operands import FIELD_BITS, PIXELS
from microtune.machine.operands import Address, Register, at, lsl, lsr
from microtune.targets.work import Work, ops
from microtune.tir.kernel import Routine

_MASK = 2**SUM_BITS - 1 << GAIN_BITS
_STARTS, _SCALINGS = CHANNELS, 2 * CHANNELS  # Words of the table, after its offset.
_HOLD_STARTS = 2, 3, 6, 5  # The words of the sums that are free for them as a tile ends.
_OUTPUTS = PIXELS * CHANNELS
_ENDS = ops(load=16, load_run=5, alu=26, store=1 + _OUTPUTS, branch=1)


@dataclass(frozen=True, eq=False)
class NarrowProduct(LongProduct):
    spare_bits: ClassVar[int] = 2

    @property
    def table_bytes(self) -> int:
        return 4 * (1 + _STARTS + _SCALINGS)

    @property
    def _other_bytes(self) -> int:
        return 216 + 4 * _OUTPUTS * self.requantizer.instructions + 12 * bool(self.rounds)

    @property
    def _other_work(self) -> Work:
        return _ENDS + _OUTPUTS * self.requantizer.work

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
        self.mask = asm.slot()
        inputs, weights, *operands = asm.registers("inputs", "weights", *["operand"] * 4)
        sums = asm.registers(*["low", "high"] * 4)
        turns = (_STARTS, sums), (0, [sums[start] for start in _HOLD_STARTS])
        self._start_block(inputs, weights, operands[:3], turns)
        asm.constant(operands[3], _MASK)
        asm.str(operands[3], self.mask)
        with asm.loop():
            asm.remark("A tile")
            for copy, start in zip((0, 1, 4, 7), _HOLD_STARTS, strict=True):
                asm.mov(sums[copy], sums[start])
            cursors = self._cursors(inputs, weights)
            self._accumulate(*cursors, operands, sums)
            cursors[0].move(product.patches.tile_bytes + self.firsts[0])
            self._finish(weights, operands, sums)
        asm.release(inputs, weights, *operands, *sums)

    def _finish(self, weights: Register, operands: list[Register], sums: list[Register]) -> None:
        """It leaves the weights and the starts ready for the next tile, and the loop's flags."""
        asm, product, (output, mask, spare, other) = self.asm, self.product, operands
        slots = self.constants

        def scaling(channel: int, *registers: Register) -> Sequence[Register]:
            for register, slot in zip(registers, slots[_STARTS + 2 * channel :], strict=False):
                asm.ldr(register, slot)
            return registers

        def place(channel: int, pixel: int) -> Address:
            return at(output, product.output_offsets[pixel] + channel)

        def finish(channel: int, values: Sequence[Register], line: Sequence[Register]) -> None:
            for pixel, value in enumerate(values):
                self.requantizer.finish(asm, value, line, place(channel, pixel))

        def middle(result: Register, low: Register, high: Register) -> None:
            asm.and_(result, mask, lsr(low, FIELD_BITS - GAIN_BITS))
            asm.add(result, result, lsl(high, 32 - FIELD_BITS + GAIN_BITS))

        def separate(even: int, line: Sequence[Register], x0w1: Register, x1w1: Register) -> None:
            """The even channel's last output is left in the first sum's low word, and the odd
            channel's last sum in the second one's high word."""
            low, high, next_low, next_high = sums[2 * even : 2 * even + 4]
            middle(x0w1, low, high)
            asm.lsl(low, low, GAIN_BITS)
            finish(even, [low], line)
            middle(low, next_low, next_high)
            asm.lsl(next_low, next_low, GAIN_BITS)
            asm.and_(x1w1, mask, lsl(high, 1))
            asm.sub(x0w1, x0w1, next_low)
            asm.sub(low, low, x1w1)
            self.requantizer.finish(asm, next_low, line, place(even, 1))
            self.requantizer.emit(asm, low, line)
            if not even:  # No register can hold it over the next loads.
                self.requantizer.store(asm, low, place(even, 2))
            asm.and_(next_high, mask, lsl(next_high, 1))

        asm.ldr(output, self.output)
        asm.ldr(mask, self.mask)
        separate(0, scaling(0, weights, spare), other, sums[1])
        second, third = scaling(1, weights, spare), scaling(2, sums[0], sums[2])
        finish(1, (other, sums[1], sums[3]), second)
        separate(2, third, spare, sums[1])
        fourth = scaling(3, sums[0], mask)
        for start, slot in zip(_HOLD_STARTS, slots, strict=False):
            asm.ldr(sums[start], slot)
        asm.ldr(other, self.last_output)
        asm.ldr(weights, self.first_weight)
        self.requantizer.store(asm, sums[4], place(2, 2))
        finish(3, (spare, sums[1], sums[7]), fourth)
        asm.add_constant(output, output, product.output_offsets[-1])
        asm.str(output, self.output)
        asm.cmp(output, other)
