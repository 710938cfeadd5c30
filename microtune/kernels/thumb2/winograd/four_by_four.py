"""The three steps of Winograd's F(4x4, 3x3), in exact integers.

Along each axis, six inputs d and three weights g become six factors each, and their products m
give 24 times the four outputs:

    inputs                      weights
    4 d0 - 5 d2 + d4            g0
    d4 - 4 d2 + (d3 - 4 d1)     g0 + g1 + g2        outputs
    d4 - 4 d2 - (d3 - 4 d1)     g0 - g1 + g2        6 m0 - 4 (m1 + m2) + (m3 + m4)
    d4 - d2 + 2 (d3 - d1)       g0 + 2 g1 + 4 g2         - 4 (m1 - m2) + 2 (m3 - m4)
    d4 - d2 - 2 (d3 - d1)       g0 - 2 g1 + 4 g2         - 4 (m1 + m2) + 4 (m3 + m4)
    4 d1 - 5 d3 + d5            g2                       - 4 (m1 - m2) + 8 (m3 - m4) + 24 m5

Over both axes that is 36 products in place of 144, and the factors fit in int16. The result is
9 * 64 times the sum, modulo 2**32. The inverse of 9 leaves 64 times the sum, so that has to fit.

The inputs are made unsigned, and two channels are transformed at once as `high * 2**16 + low`, with
ordinary shifted additions. A negative `low` would borrow from `high`. So 2**15 is added to it on
the way, and that bit is flipped back at the end.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from microtune.kernels.nests.winograd import Step
from microtune.kernels.schedule import Domains
from microtune.kernels.thumb2.epilogue import Scaling
from microtune.kernels.thumb2.gather import Unsigning
from microtune.kernels.thumb2.winograd.layer import IntegerWinograd
from microtune.kernels.thumb2.winograd.products import CHANNELS, TILES, ProductRoutine, factor_steps
from microtune.kernels.weights.layout import even_bytes_first
from microtune.machine.isa.thumb import SP
from microtune.machine.isa.thumb2 import LONGEST_OFFSET, Thumb2Assembler
from microtune.machine.operands import Register, asr, at, lsl, ror
from microtune.model.convolution import Convolution
from microtune.targets.work import TURN, Work, flash_reads, ops, refetch
from microtune.tir.kernel import Routine

SIDE, PRODUCTS = 6, 36
INPUT_STEP, WEIGHT_STEP = factor_steps(PRODUCTS)
_GAIN_BITS, _INVERSE_OF_NINE, _SIGN = 6, pow(9, -1, 2**32), 2**15
_DEEPEST = LONGEST_OFFSET // 20 * 4  # Input channels, so that a pointer reaches five rows down.
_WIDEST = 40  # Pixels of a strip, so that its columns take no more stack than the sums do.

Store = Callable[[int, Register], None]


def _input_factors(
    asm: Thumb2Assembler, d: Sequence[Register], spare: Sequence[Register], store: Store
) -> None:
    """Overwrites the six inputs, and two spare registers."""
    even, odd = spare
    asm.sub(even, d[4], lsl(d[2], 2))
    asm.sub(odd, d[3], lsl(d[1], 2))
    asm.sub(d[0], d[0], d[2])
    asm.sub(d[4], d[4], d[2])
    asm.sub(d[5], d[5], d[3])
    asm.sub(d[3], d[3], d[1])
    asm.add(d[0], d[4], lsl(d[0], 2))
    asm.add(d[1], even, odd)
    asm.sub(d[2], even, odd)
    asm.sub(d[5], d[5], lsl(d[3], 2))
    asm.add(even, d[4], lsl(d[3], 1))
    asm.sub(d[4], d[4], lsl(d[3], 1))
    for number, factor in enumerate((*d[:3], even, *d[4:])):
        store(number, factor)


def input_routine(pairs: int, groups: int) -> Routine:
    """From patches of six rows, the factors of `groups` pairs of neighbouring tiles.

    For each pair of channels it transforms every column into the stack, and then each tile's rows.
    """
    asm = Thumb2Assembler("transform_inputs", "const int8_t *patches", "int32_t *factors")
    patches, factors = asm.arguments
    depth, columns = 2 * pairs, 4 * TILES * groups + 2
    for _ in range(SIDE * columns):
        asm.slot()

    def transform_columns(half: int, stack: Register, *words: Register) -> None:
        asm.mov(stack, SP)
        with asm.times(columns):
            for row, word in enumerate(words[:SIDE]):
                asm.ldr(word, at(patches, row * depth))
            for word in words[:SIDE]:
                asm.uxtb16(word, ror(word, 8 * half))
            _input_factors(
                asm, words[:SIDE], words[SIDE:], lambda row, word: asm.str(word, at(stack, 4 * row))
            )
            asm.add_constant(patches, patches, SIDE * depth)
            asm.add_constant(stack, stack, 4 * SIDE)
        asm.add_constant(patches, patches, 4 * half - SIDE * depth * columns)

    def store_factor(tile: int, column: int, word: Register) -> None:
        asm.eor(word, word, _SIGN)
        asm.str(word, at(factors, 4 * (TILES * column + tile)))

    def transform_rows(stack: Register, *words: Register) -> None:
        asm.mov(stack, SP)
        with asm.times(groups):
            with asm.times(SIDE):
                for tile in range(TILES):
                    for column, word in enumerate(words[:SIDE]):
                        asm.ldr(word, at(stack, 4 * SIDE * (4 * tile + column)))
                    for word in words[4:SIDE]:  # Each factor takes in one of these two, once.
                        asm.add(word, word, _SIGN)
                    _input_factors(asm, words[:SIDE], words[SIDE:], partial(store_factor, tile))
                asm.add_constant(stack, stack, 4)
                asm.add_constant(factors, factors, INPUT_STEP // SIDE)
            asm.add_constant(stack, stack, 4 * SIDE * (4 * TILES - 1))
            asm.add_constant(factors, factors, (pairs - 1) * INPUT_STEP)
        asm.add_constant(factors, factors, INPUT_STEP * (1 - groups * pairs))

    with asm.borrow("stack", *["word"] * (SIDE + 2)) as registers, asm.repeat(pairs // 2):
        for half in (0, 1):
            transform_columns(half, *registers)
            transform_rows(*registers)
    return asm.finish()


def _inner_weight_factors(
    asm: Thumb2Assembler, g: Sequence[Register], spare: Sequence[Register], store: Store
) -> None:
    """The four between g0 and g2. Overwrites the weights, and two spare registers."""
    plus, minus = spare
    asm.sadd16(minus, g[0], g[2])
    asm.sadd16(g[2], g[2], g[2])
    asm.sadd16(plus, minus, g[1])
    asm.sadd16(g[2], g[2], g[2])
    asm.ssub16(minus, minus, g[1])
    asm.sadd16(g[1], g[1], g[1])
    asm.sadd16(g[2], g[2], g[0])
    asm.sadd16(g[0], g[2], g[1])
    asm.ssub16(g[2], g[2], g[1])
    for number, factor in enumerate((plus, minus, g[0], g[2]), start=1):
        store(number, factor)


def weight_routine(pairs: int) -> Routine:
    """From one block of channels' int8 weights, their factors.

    The three columns are transformed into the places of factors 0, 1 and 5. Each row is then
    completed where it lies.
    """
    asm = Thumb2Assembler("transform_weights", "const int32_t *weights", "int32_t *factors")
    weights, factors = asm.arguments
    places, column_step = (0, 1, SIDE - 1), 4 * CHANNELS

    def store(start: int, step: int, number: int, factor: Register) -> None:
        asm.str(factor, at(factors, start + number * step))

    with asm.borrow(*["tap"] * 6, "spare", "spare") as registers, asm.repeat(pairs):
        both, spare = (registers[:3], registers[3:6]), registers[6:]
        with asm.times(CHANNELS // 2):
            for column, place in enumerate(places):
                for row, word in enumerate(both[1]):
                    asm.ldr(word, at(weights, 4 * (3 * row + column)))
                for odd, taps in enumerate(both):
                    for tap, word in zip(taps, both[1], strict=True):
                        asm.sxtb16(tap, ror(word, 8 * odd))
                    in_column = partial(store, place * column_step + 4 * odd, SIDE * column_step)
                    in_column(0, taps[0])
                    in_column(SIDE - 1, taps[2])
                    _inner_weight_factors(asm, taps, spare, in_column)
            asm.add_constant(weights, weights, 36)
            asm.add_constant(factors, factors, 8)
        asm.add_constant(factors, factors, -column_step)
        with asm.times(SIDE):
            for first in range(0, CHANNELS, 2):
                for channel, taps in enumerate(both, start=first):
                    for tap, place in zip(taps, places, strict=True):
                        asm.ldr(tap, at(factors, place * column_step + 4 * channel))
                for channel, taps in enumerate(both, start=first):
                    _inner_weight_factors(
                        asm, taps, spare, partial(store, 4 * channel, column_step)
                    )
            asm.add_constant(factors, factors, SIDE * column_step)
    return asm.finish()


class _Products(ProductRoutine):
    products = PRODUCTS
    _COLUMN_STEP = 4 * TILES * CHANNELS  # Of the sums, in bytes.
    _ROW_STEP = SIDE * _COLUMN_STEP

    def _store_outputs(self) -> None:
        asm = self._asm
        with asm.borrow("sums", *["value"] * SIDE, "six") as (sums, *values, six):
            asm.constant(six, 6)
            asm.mov(sums, SP)
            with asm.times(self._ROW_STEP // 8):
                for offset in (0, 4):
                    results = self._combine(sums, offset, self._ROW_STEP, values, six)
                    for row, result in enumerate(results):
                        asm.str(result, at(sums, offset + row * self._ROW_STEP))
                asm.add_constant(sums, sums, 8)
            asm.mov(sums, SP)
            self._store_rows(sums, values, six)

    def _store_rows(self, sums: Register, values: list[Register], six: Register) -> None:
        asm, (row_step, column_step) = self._asm, self._steps
        inverse, spare = values[3:5]  # `_combine` leaves these free.
        inverse_slot, table_slot = (
            asm.spill(asm.constant_in("inverse", _INVERSE_OF_NINE)),
            asm.slot(),
        )
        with asm.borrow("output", "start", *Scaling._fields) as (output, start, *scaling):
            asm.load_and_advance(output, self._output, 4 * TILES * column_step, spare)
            asm.ldr(spare, self._table)
            asm.str(spare, table_slot)
            with asm.repeat(CHANNELS):
                asm.load_and_advance(spare, table_slot, 16, inverse)
                for number, register in enumerate((start, *scaling)):
                    asm.ldr(register, at(spare, 4 * number))
                with asm.repeat(TILES):
                    with asm.times(4):
                        results = self._combine(sums, 0, self._COLUMN_STEP, values, six)
                        asm.ldr(inverse, inverse_slot)
                        for result in results:
                            asm.mul(result, result, inverse)
                            asm.add(result, start, asr(result, _GAIN_BITS))
                            self._requantizer.emit(asm, result, scaling)
                        for column, result in enumerate(results):
                            asm.strb(result, at(output, column * column_step))
                        asm.add_constant(sums, sums, self._ROW_STEP)
                        asm.add_constant(output, output, row_step)
                    asm.add_constant(sums, sums, 4 - 4 * self._ROW_STEP)
                    asm.add_constant(output, output, 4 * (column_step - row_step))
                asm.add_constant(output, output, 1 - 4 * TILES * column_step)

    def _combine(
        self, sums: Register, offset: int, step: int, m: list[Register], six: Register
    ) -> tuple[Register, ...]:
        """24 times four outputs, from six sums."""
        asm = self._asm
        for number, value in enumerate(m):
            asm.ldr(value, at(sums, offset + number * step))
        asm.lsl(m[1], m[1], 2)
        asm.sub(m[3], m[3], m[4])
        asm.sub(m[1], m[1], lsl(m[2], 2))  # 4 (m1 - m2)
        asm.add(m[4], m[3], lsl(m[4], 1))  # m3 + m4
        asm.add(m[2], m[1], lsl(m[2], 3))  # 4 (m1 + m2)
        asm.mla(m[0], m[0], six, m[4])
        asm.add(m[5], m[3], lsl(m[5], 2))
        asm.rsb(m[1], m[1], lsl(m[3], 1))
        asm.sub(m[0], m[0], m[2])
        asm.rsb(m[2], m[2], lsl(m[4], 2))
        asm.mla(m[5], m[5], six, m[1])
        return m[0], m[1], m[2], m[5]


class FourByFourWinograd(IntegerWinograd):
    name = "dsp_winograd_4x4"
    tile, pixels, alignment, product_routine = 4, 4 * TILES, 4, _Products

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        if not super().suits(conv):
            return False
        weights = conv.weights.reshape(conv.out_channels, -1).astype(np.int64)
        largest = 255 * max(np.maximum(sign * weights, 0).sum(1).max() for sign in (1, -1))
        is_in_reach = conv.in_channels <= _DEEPEST and 3 * conv.out_channels <= LONGEST_OFFSET
        return is_in_reach and largest << _GAIN_BITS < 2**31

    def domains(self) -> Domains:
        widths = range(self.pixels, min(self.conv.columns.output, _WIDEST) + 1, self.pixels)
        return {**super().domains(), "width": widths, "parts": range(1, 33)}

    @cached_property
    def gather(self) -> Unsigning:
        return Unsigning(self.conv.in_channels)

    @property
    def order(self) -> list[int]:
        return even_bytes_first(2 * self.pairs)

    def input_step(self, groups: int) -> Step:
        column = ops(load=6, load_run=1, simd=6, alu=14, store=6) + TURN
        row = TILES * ops(load=6, load_run=1, alu=21, store=6) + ops(alu=2) + TURN
        work = (4 * TILES * groups + 2) * column + groups * (SIDE * row + ops(alu=6)) + ops(alu=12)
        return Step(partial(input_routine, self.pairs, groups), self.pairs * work)

    def weight_step(self) -> Step:
        work = ops(load=90, load_run=18, simd=360, store=168, alu=30, branch=9) + flash_reads(72)
        return Step(partial(weight_routine, self.pairs), self.pairs * work)

    def storing_work(self) -> Work:
        combining = ops(load=6, load_run=1, alu=9, multiply=2, store=4)
        scaling = ops(multiply=1, alu=1) + self.requantizer.work
        row = combining + 4 * scaling + ops(load=1, load_run=1, alu=2) + TURN
        tile = SIDE * (combining + ops(alu=1) + 0.5 * TURN) + 4 * row + ops(alu=16)
        return TILES * CHANNELS * tile + ops(alu=50) + refetch(1100)

    def pack(self, channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights, table = super().pack(channels)
        # The inputs were raised by 128.
        table[..., 0] -= 128 * self.conv.weights[channels].sum(axis=(2, 3, 4), dtype=np.int32)
        return weights, table
