"""Two products in one multiply, and the routines that put operands into pairs.

    (x0 + (x1 << 16)) * -(w1 + (w0 << 16))  =  -x0 * w1  -  ((x0 * w0 + x1 * w1) << 16)

The upper half is the two products, less one where the lower half is negative. Thumb's carry gives
that borrow back. RISC-V has no carry, so there x0 is lifted by 129, which makes it positive: the
borrow then depends only on w1, and is part of the bias.

A pair of weights is heavy if the upper half could overflow: on Thumb if both are -128, and on
RISC-V if 2 * |w0| + |w1| is above 255. Its w0 is cut down, and the excess is multiplied apart.

Weights stay a byte each in flash, as 127 - w. A word is two pairs, in its even and odd bytes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microtune.kernels.weights.layout import even_bytes_first
from microtune.kernels.weights.storage import WeightFormat
from microtune.machine.assembler import Assembler
from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.operands import Register
from microtune.targets.work import CALL, TURN, Work, ops
from microtune.tir.kernel import Routine

EVEN_BYTES = 0x00FF_00FF
WEIGHT_BIAS = -127 * 0x1_0001


def lift_of(core: type[Assembler]) -> int:
    return 0 if core.has_carry else 129


def input_bias(core: type[Assembler]) -> int:
    """Makes a pair of two halves that each hold an input plus 128."""
    return lift_of(core) - 128 * 0x1_0001


def lightened(core: type[Assembler], pairs: np.ndarray) -> np.ndarray:
    """Each w0, cut down so that its pair is not heavy. The last axis has w0 and w1."""
    largest = (2**15 - 1 - 128 * abs(pairs[..., 1])) // (128 if core.has_carry else 256)
    return np.clip(pairs[..., 0], -largest, largest)


def split(
    asm: Assembler, word: Register, pairs: list[Register], mask: Register, bias: Register
) -> None:
    """From four unsigned bytes to two pairs. The word may be in the second's register."""
    even, odd = pairs
    asm.compute("and", even, mask, word)
    asm.compute("sub", odd, word, even)
    asm.shift("lsr", odd, odd, 8)
    for pair in pairs:
        asm.compute("add", pair, pair, bias)


def accumulate(
    asm: Assembler, totals: list[Register], value: Register, others: Cursor, offset: int
) -> None:
    """For Thumb-1: multiply one pair by a pair from memory for each total."""
    with asm.borrow("even", "odd") as both:
        for first in range(0, len(totals), 2):
            asm.load_words(both, others, offset + 4 * first)
            for total, pair in zip(totals[first:], both, strict=False):
                asm.compute("mul", pair, pair, value)
                asm.shift("asr", pair, pair, 16)
                asm.adcs(total, total, pair)


def in_pairs(blocks: np.ndarray) -> np.ndarray:
    """What staging would make of a tile's blocks."""
    halves = blocks.view(np.int8).astype(np.int32).reshape(len(blocks), -1, 2, 2)
    return -(halves[:, :, 0] + (halves[:, :, 1] << 16)).reshape(len(blocks), -1)


def split_instructions(core: type[Assembler]) -> int:
    return 5 + core.overwrites_operand


class OffsetBytes(WeightFormat):
    """Staging leaves them in pairs. A tile that reads flash makes the pairs itself."""

    unit_bytes, growth = 16, 2

    def pack(self, blocks: np.ndarray) -> np.ndarray:
        return (127 - blocks.view(np.int8).astype(np.int16)).astype(np.uint8).view("<i4")

    def unpacker(self) -> Routine:
        asm = self.isa("unpack", "const int32_t *source", "int32_t *target", "int32_t units")
        source, target = (Cursor(asm, pointer) for pointer in asm.arguments[:2])
        mask = asm.constant_in("mask", EVEN_BYTES, "high")
        bias = asm.constant_in("bias", WEIGHT_BIAS, "high")
        even, *words = asm.registers("even", "word", "word")
        with asm.count_down(asm.arguments[2]):
            for offset in range(0, self.unit_bytes, 8):
                asm.load_words(words, source, offset)
                for number, word in enumerate(words):
                    split(asm, word, [even, word], mask, bias)
                    asm.store_words([even, word], target, 2 * offset + 8 * number)
            source.step(self.unit_bytes)
            target.step(2 * self.unit_bytes)
        return asm.finish()

    def work(self, size: int) -> Work:
        return CALL + size / 4 * ops(alu=split_instructions(self.isa) + 1, list=1.5, word=3)


@dataclass(frozen=True)
class Pairing:
    """A `Gather` that brings each pixel's `depth` inputs into RAM, two to a word."""

    core: type[Assembler]
    depth: int
    # Then a pair may span two pixels, so each half is only its input plus 128, without the bias.
    is_unfinished: bool
    dtype = "int16"

    @property
    def _at_once(self) -> int:
        """Words are read only where every pixel starts on one."""
        return 1 if self.is_unfinished else 2 if self.depth % 4 else 4

    @property
    def order(self) -> list[int]:
        return even_bytes_first(self.depth) if self._at_once == 4 else list(range(self.depth))

    @cached_property
    def pixel_work(self) -> Work:
        word = ops(alu=split_instructions(self.core) + 1, list=2, word=3)
        each = {1: ops(load=1, alu=1, store=1), 2: ops(load=2, alu=4, store=1), 4: word}
        looping = TURN + ops(alu=2 + self.depth // 12)
        return self.depth / self._at_once * each[self._at_once] + looping

    def routine(self, target_step: int) -> Routine:
        parameters = "const int8_t *source", "int16_t *target", "int32_t columns", "int32_t step"
        asm, size = self.core("pair_up", *parameters), self._at_once
        source, target = (Cursor(asm, pointer) for pointer in asm.arguments[:2])
        step = asm.register("step", "high")
        asm.move(step, asm.arguments[3])
        asm.release(asm.arguments[3])
        signs = asm.constant_in("signs", {1: 0x80, 2: 0x80_0080, 4: 0x8080_8080}[size])
        bias = asm.constant_in("bias", input_bias(self.core), "high") if size > 1 else step
        mask = asm.constant_in("mask", EVEN_BYTES, "high") if size > 2 else step

        def words(count: int) -> None:
            with asm.borrow("even", "word", "word") as (even, *values):
                for first in range(0, count, 2):
                    asm.load_words(values[: count - first], source, 4 * first)
                    for number, word in enumerate(values[: count - first], first):
                        asm.compute("xor", word, word, signs)
                        split(asm, word, [even, word], mask, bias)
                        asm.store_words([even, word], target, 8 * number)

        def two_bytes(count: int) -> None:
            with asm.borrow("low", "high") as (low, high):
                for first in range(0, 2 * count, 2):
                    source.load(low, first, "uint8")
                    source.load(high, first + 1, "uint8")
                    asm.compute("xor", low, low, signs)
                    asm.shift("lsl", high, high, 16)
                    asm.compute("xor", low, low, high)
                    asm.compute("add", low, low, bias)
                    target.store(low, 2 * first)

        def single_bytes(count: int) -> None:
            with asm.borrow(*["value"] * 3) as values:
                for first in range(0, count, len(values)):
                    group = list(zip(range(first, count), values, strict=False))
                    for offset, value in group:
                        source.load(value, offset, "uint8")
                    for offset, value in group:
                        asm.compute("xor", value, value, signs)
                        target.store(value, 2 * offset, "int16")

        body = {1: single_bytes, 2: two_bytes, 4: words}[size]
        whole = self.depth // size
        with asm.count_down(asm.arguments[2]):
            unrolled(asm, {source: size, target: 2 * size}, whole, 8, body)
            if self.depth % size:  # The last input has no partner, and 0 stands in.
                with asm.borrow("last") as (last,):
                    source.load(last, self.depth - 1, "uint8")
                    asm.compute("xor", last, last, signs)
                    asm.compute("add", last, last, bias)
                    target.store(last, 4 * whole)
            source.step(0)
            asm.compute("add", source.register, source.register, step)
            target.step(2 * target_step)
        return asm.finish()
