"""The three steps of Winograd's F(2x2, 3x3), in exact integers.

Along each axis, four inputs d and three weights g become four factors each, and their products m
give twice the two outputs:

    inputs   d0 - d2    d1 + d2         d2 - d1         d1 - d3
    weights  g0         g0 + g1 + g2    g0 - g1 + g2    g2
    outputs  2 m0 + m1 + m2             m1 - m2 - 2 m3

Over both axes that is 16 products in place of 36, and the factors still fit in int16.
"""

from collections.abc import Iterator
from functools import cached_property, partial

from microtune.kernels.nests.winograd import Step
from microtune.kernels.thumb2.epilogue import Scaling
from microtune.kernels.thumb2.gather import Widening
from microtune.kernels.thumb2.winograd.layer import IntegerWinograd
from microtune.kernels.thumb2.winograd.products import CHANNELS, TILES, ProductRoutine, factor_steps
from microtune.machine.isa.thumb import SP
from microtune.machine.isa.thumb2 import LONGEST_OFFSET, Thumb2Assembler
from microtune.machine.operands import Address, Register, asr, at, lsl, ror
from microtune.model.convolution import Convolution
from microtune.targets.work import Work, flash_reads, ops
from microtune.tir.kernel import Routine

PRODUCTS = 16
INPUT_STEP, WEIGHT_STEP = factor_steps(PRODUCTS)
DEEPEST = LONGEST_OFFSET // 28 * 2  # Input channels, so that a pointer reaches two columns.
# A column's factors: the row, the instruction, and the words that it writes and reads.
_ROW_STEPS = (
    (0, "ssub16", 0, 0, 2),
    (3, "ssub16", 3, 1, 3),
    (1, "sadd16", 0, 1, 2),
    (2, "ssub16", 2, 2, 1),
)


def input_routine(pairs: int, groups: int) -> Routine:
    """From patches of four rows, the factors of `groups` pairs of neighbouring tiles.

    For each pair of channels it slides along the strip. A tile shares two columns with the one
    before, so their factors along the rows are kept in registers, as `even` and `odd`.
    """
    asm = Thumb2Assembler("transform_inputs", "const int16_t *patches", "int32_t *factors")
    patches, factors = asm.arguments
    row_bytes = 4 * pairs

    def load_column(words: list[Register], column: int) -> None:
        for row, word in enumerate(words):
            asm.ldr(word, at(patches, (4 * column + row) * row_bytes))

    def each_row(words: list[Register]) -> Iterator[tuple[int, int]]:
        """Makes a column's factors one by one. Yields each one's row, and which word has it."""
        for row, mnemonic, into, left, right in _ROW_STEPS:
            asm.emit(mnemonic, words[into], words[left], words[right])
            yield row, into

    def emit_tile(
        tile: int, words: list[Register], even: list[Register], odd: list[Register]
    ) -> None:
        def store(mnemonic: str, old: Register, *operands: Register, product: int) -> None:
            asm.emit(mnemonic, old, *operands)
            asm.str(old, at(factors, 4 * (TILES * product + tile)))

        load_column(words, 0)
        for row, which in each_row(words):
            old, new = even[row], words[which]
            store("ssub16", old, old, new, product=4 * row)
            store("sadd16", old, odd[row], new, product=4 * row + 1)
            store("ssub16", old, new, odd[row], product=4 * row + 2)
            if row == which:  # The second tile swaps them back.
                even[row], words[which] = new, old
            else:
                asm.mov(old, new)
        load_column(words, 1)
        for row, which in each_row(words):
            store("ssub16", odd[row], odd[row], words[which], product=4 * row + 3)
            asm.mov(odd[row], words[which])
        asm.add_constant(patches, patches, 8 * row_bytes)

    with asm.repeat(pairs), asm.borrow(*["even"] * 4, *["odd"] * 4) as kept:
        even, odd = kept[:4], kept[4:]
        with asm.borrow(*["word"] * 4) as words:
            for column, targets in enumerate((even, odd)):
                load_column(words, column)
                for row, mnemonic, _, left, right in _ROW_STEPS:
                    asm.emit(mnemonic, targets[row], words[left], words[right])
            asm.add_constant(patches, patches, 8 * row_bytes)
        with asm.repeat(groups), asm.borrow(*["word"] * 4) as words:
            moving = list(words)
            for tile in range(TILES):
                emit_tile(tile, moving, even, odd)
            asm.add_constant(factors, factors, pairs * INPUT_STEP)
        asm.add_constant(patches, patches, 4 - 8 * row_bytes * (TILES * groups + 1))
        asm.add_constant(factors, factors, INPUT_STEP * (1 - groups * pairs))
    return asm.finish()


def weight_routine(pairs: int) -> Routine:
    """From one tile of channels' int8 weights, their factors."""
    asm = Thumb2Assembler("transform_weights", "const int32_t *weights", "int32_t *factors")
    weights, factors = asm.arguments

    def emit_row(row: list[Register], start: int, total: Register, spare: Register) -> None:
        asm.sadd16(total, row[0], row[2])
        asm.sadd16(spare, total, row[1])
        asm.ssub16(total, total, row[1])
        for column, value in enumerate((row[0], spare, total, row[2])):
            asm.str(value, at(factors, start + 4 * CHANNELS * column))

    with asm.repeat(pairs):
        with asm.repeat(CHANNELS // 2), asm.borrow(*["tap"] * 9, "total", "spare") as registers:
            *taps, total, spare = registers
            top, middle, bottom = taps[:3], taps[3:6], taps[6:]
            for odd in (0, 1):
                for number, tap in enumerate(taps):
                    asm.ldr(tap, at(weights, 4 * number))
                for tap in taps:
                    asm.sxtb16(tap, ror(tap, 8 * odd))
                starts = [4 * odd + 16 * CHANNELS * row for row in range(4)]
                emit_row(top, starts[0], total, spare)
                emit_row(bottom, starts[3], total, spare)
                for first, second, third in zip(top, middle, bottom, strict=True):
                    asm.sadd16(third, first, third)
                    asm.sadd16(first, third, second)
                    asm.ssub16(third, third, second)
                emit_row(top, starts[1], total, spare)
                emit_row(bottom, starts[2], total, spare)
            asm.add_constant(weights, weights, 36)
            asm.add_constant(factors, factors, 8)
        asm.add_constant(factors, factors, WEIGHT_STEP - 4 * CHANNELS)
    return asm.finish()


class _Products(ProductRoutine):
    products = PRODUCTS

    def _store_outputs(self) -> None:
        asm, (row_step, column_step) = self._asm, self._steps
        names = "sums", "output", "table", "channels", "tiles", *["value"] * 4, *["result"] * 4
        with asm.borrow(*names) as (sums, output, table, channels, tiles, *others):
            values, results = others[:4], others[4:]
            asm.mov(sums, SP)
            asm.load_and_advance(output, self._output, 2 * TILES * column_step, table)
            asm.ldr(table, self._table)
            with asm.count_down(channels, CHANNELS):
                with asm.count_down(tiles, TILES):
                    self._combine(sums, values, results)
                    for number, register in enumerate(values):
                        asm.ldr(register, at(table, 4 * number))
                    for result in results:
                        asm.add(result, values[0], asr(result, 2))
                        self._requantizer.emit(asm, result, Scaling(*values[1:]))
                    below, offset = output, row_step
                    if row_step + column_step > LONGEST_OFFSET:
                        below, offset = values[0], 0
                        asm.add_constant(below, output, row_step)
                    for column in (0, 1):
                        asm.strb(results[column], at(output, column * column_step))
                        asm.strb(results[2 + column], at(below, offset + column * column_step))
                    asm.add_constant(sums, sums, 4)
                    asm.add_constant(output, output, 2 * column_step)
                asm.add_constant(table, table, 16)
                asm.add_constant(output, output, 1 - 2 * TILES * column_step)

    def _combine(self, sums: Register, values: list[Register], results: list[Register]) -> None:
        """Four times a tile's outputs, from its sixteen sums."""
        asm, (m0, m1, m2, m3), upper, lower = self._asm, values, results[:2], results[2:]

        def address(row: int, column: int) -> Address:
            return at(sums, 4 * TILES * CHANNELS * (4 * row + column))

        for row in (1, 2, 0, 3):
            left, right = upper if row == 1 else (m0, m3)
            for column, value in enumerate(values):
                asm.ldr(value, address(row, column))
            asm.add(m0, m1, lsl(m0, 1))
            asm.add(left, m0, m2)
            asm.sub(m1, m1, m2)
            asm.sub(right, m1, lsl(m3, 1))
            for top, bottom, value in zip(upper, lower, (left, right), strict=True):
                if row == 2:
                    asm.sub(bottom, top, value)
                    asm.add(top, top, value)
                elif row == 0:
                    asm.add(top, top, lsl(value, 1))
                elif row == 3:
                    asm.sub(bottom, bottom, lsl(value, 1))


class TwoByTwoWinograd(IntegerWinograd):
    name = "dsp_winograd"
    tile, pixels, alignment, product_routine = 2, 2 * TILES, 2, _Products

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        # The results are four times the sums. With this few channels, no weights can overflow that.
        is_small = conv.in_channels <= DEEPEST and conv.out_channels <= LONGEST_OFFSET
        return is_small and super().suits(conv)

    @cached_property
    def gather(self) -> Widening:
        return Widening(self.conv.in_channels)

    @property
    def order(self) -> list[int]:
        return [*self.gather.order, *range(self.conv.in_channels, 2 * self.pairs)]

    def input_step(self, groups: int) -> Step:
        work = groups * ops(load=32, simd=64, store=32, alu=3) + ops(alu=30)
        return Step(partial(input_routine, self.pairs, groups), self.pairs * work)

    def weight_step(self) -> Step:
        work = ops(load=36, simd=140, store=64, alu=5) + flash_reads(72)
        return Step(partial(weight_routine, self.pairs), self.pairs * work)

    def storing_work(self) -> Work:
        tile = ops(load=22, alu=38, store=4) + 4 * self.requantizer.work
        return TILES * CHANNELS * tile + ops(alu=70)
