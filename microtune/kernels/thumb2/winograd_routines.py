"""The three steps of Winograd's F(2x2, 3x3), in exact integers.

Along each axis, four inputs d and three weights g become four factors each, and their products m
give twice the two outputs:

    inputs   d0 - d2    d1 + d2         d2 - d1         d1 - d3
    weights  g0         g0 + g1 + g2    g0 - g1 + g2    g2
    outputs  2 m0 + m1 + m2             m1 - m2 - 2 m3

Over both axes that is 16 products in place of 36, and the factors still fit in int16. Both kinds
are stored as [pair of input channels][product][tile or output channel], a pair to a word.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from microtune.kernels.schedule import divisors
from microtune.kernels.thumb2.epilogue import Requantizer, Scaling
from microtune.kernels.thumb2.loads import Operation, Word, emit_operations
from microtune.machine.cursor import Cursor
from microtune.machine.isa.thumb import SP
from microtune.machine.isa.thumb2 import LONGEST_OFFSET, Thumb2Assembler
from microtune.machine.operands import Address, Register, asr, at, lsl, ror
from microtune.tir.kernel import Routine

TILES, CHANNELS, PRODUCTS = 2, 4, 16  # The first two are what is summed at once.
INPUT_STEP, WEIGHT_STEP = 4 * PRODUCTS * TILES, 4 * PRODUCTS * CHANNELS  # Bytes for a pair.
DEEPEST = LONGEST_OFFSET // 28 * 2  # Input channels, so that a pointer reaches two columns.
# A column's factors: the row, the instruction, and the words that it writes and reads.
_ROW_STEPS = (
    (0, "ssub16", 0, 0, 2),
    (3, "ssub16", 3, 1, 3),
    (1, "sadd16", 0, 1, 2),
    (2, "ssub16", 2, 2, 1),
)


class PairLoop(NamedTuple):
    """The first `lead` pairs are written out, and start the sums. A loop does the rest."""

    lead: int
    unroll: int
    rounds: int

    @classmethod
    def of(cls, pairs: int, longest: int) -> "PairLoop":
        if pairs <= longest:
            return cls(pairs, 0, 0)
        loops = (cls(pairs % n or n, n, (pairs - 1) // n) for n in range(1, longest))
        fitting = [loop for loop in loops if loop.lead + loop.unroll <= longest]
        fitting += [cls(0, n, pairs // n) for n in divisors(pairs, longest)]
        return min(fitting, key=lambda loop: loop.overhead)

    @property
    def pairs(self) -> int:
        return self.lead + self.rounds * self.unroll

    @property
    def overhead(self) -> int:
        return 7 * self.rounds + 2 * bool(self.rounds) + (0 if self.lead else TILES * CHANNELS)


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
    """From one tile of channels' int8 weights, their factors.

    A word holds a tap's pair of inputs, for one channel in its even bytes and the next in its odd.
    """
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


class ProductRoutine:
    """One tile of channels' outputs for `groups` pairs of tiles. `steps` are the output's."""

    def __init__(
        self, loop: PairLoop, groups: int, steps: tuple[int, int], requantizer: Requantizer
    ) -> None:
        self._loop, self._pairs, self._groups = loop, loop.pairs, groups
        self._steps, self._requantizer = steps, requantizer
        operands = "const int32_t *inputs", "const int32_t *weights"
        asm = Thumb2Assembler(
            "multiply_factors", *operands, "int8_t *output", "const int32_t *table"
        )
        self._asm = asm
        self._sums_bytes = 4 * len([asm.slot() for _ in range(PRODUCTS * TILES * CHANNELS)])
        self._inputs, self._weights, self._output, self._table = map(asm.spill, asm.arguments)
        self._next_sums, self._last_sums, self._last_input = (asm.slot() for _ in range(3))

    def finish(self) -> Routine:
        with self._asm.repeat(self._groups):
            self._sum_products()
            self._store_outputs()
        return self._asm.finish()

    def _sum_products(self) -> None:
        """Into the bottom of the stack frame, as [product][channel][tile]."""
        asm, loop = self._asm, self._loop
        names = "inputs", "weights", *["operand"] * 4, *["total"] * (TILES * CHANNELS)
        with asm.borrow(*names) as (inputs, weights, *others):
            operands, totals = others[:4], others[4:]
            spare, end = operands[:2]
            bases = {"inputs": inputs, "weights": weights, "stack": SP}
            pointers = {name: Cursor(asm, register) for name, register in bases.items()}
            asm.load_and_advance(inputs, self._inputs, self._pairs * INPUT_STEP, spare)
            asm.ldr(weights, self._weights)
            asm.mov(spare, SP)
            asm.add_constant(end, SP, self._sums_bytes)
            asm.str(spare, self._next_sums)
            asm.str(end, self._last_sums)
            # With no inner loop, the first loads make the step to the next product.
            steps = {} if loop.rounds else {"inputs": 4 * TILES, "weights": 4 * CHANNELS}
            for name, step in steps.items():
                pointers[name].move(-step)
            with asm.loop():
                for name, step in steps.items():
                    pointers[name].move_with_next_load(step)
                lead = self._products(totals, range(loop.lead), starts=True)
                emit_operations(asm, lead, operands, pointers)
                if loop.rounds:
                    self._loop_over_pairs(loop, totals, operands, pointers)
                    moved = self._pairs - loop.lead
                    asm.add_constant(inputs, inputs, 4 * TILES - moved * INPUT_STEP)
                    asm.add_constant(weights, weights, 4 * CHANNELS - moved * WEIGHT_STEP)
                asm.ldr(spare, self._next_sums)
                asm.ldr(end, self._last_sums)
                asm.store_words(totals, Cursor(asm, spare), 0)
                asm.str(spare, self._next_sums)
                asm.cmp(spare, end)

    def _loop_over_pairs(
        self,
        loop: PairLoop,
        totals: list[Register],
        operands: list[Register],
        pointers: dict[str, Cursor],
    ) -> None:
        asm, spare = self._asm, operands[0]
        inputs, weights = pointers["inputs"].register, pointers["weights"].register
        asm.add_constant(spare, inputs, loop.rounds * loop.unroll * INPUT_STEP)
        asm.str(spare, self._last_input)
        if not loop.lead:
            for total in totals:
                asm.constant(total, 0)
        with asm.loop():
            body = self._products(totals, range(loop.lead, loop.lead + loop.unroll), starts=False)
            emit_operations(asm, body, operands, pointers)
            asm.ldr(spare, self._last_input)
            asm.add_constant(inputs, inputs, loop.unroll * INPUT_STEP)
            asm.add_constant(weights, weights, loop.unroll * WEIGHT_STEP)
            asm.cmp(inputs, spare)

    def _products(self, totals: list[Register], steps: range, starts: bool) -> list[Operation]:
        def multiply(channel: int, is_first: bool, weight: Register, *values: Register) -> None:
            for total, value in zip(totals[TILES * channel :], values, strict=False):
                if is_first:
                    self._asm.smuad(total, value, weight)
                else:
                    self._asm.smlad(total, value, weight, total)

        operations = []
        for step in steps:
            values = [Word("inputs", step * INPUT_STEP + 4 * tile) for tile in range(TILES)]
            for channel in range(CHANNELS):
                weight = Word("weights", step * WEIGHT_STEP + 4 * channel)
                operations.append(
                    Operation((weight, *values), partial(multiply, channel, starts and not step))
                )
        return operations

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
