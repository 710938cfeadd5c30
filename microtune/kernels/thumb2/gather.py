"""The `Gather`s, which widen inputs to int16 or make them unsigned."""

from dataclasses import dataclass
from functools import cached_property

from microtune.kernels.weights.layout import even_bytes_first
from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import Register, at, lsl, ror
from microtune.targets.work import TURN, Work, ops
from microtune.tir.kernel import Routine

_WORDS_AT_ONCE = 4


@dataclass(frozen=True)
class Widening:
    """Brings each pixel's `depth` values into RAM as int16. If they are that already, it copies."""

    depth: int
    item_bytes: int = 1
    dtype = "int16"

    @property
    def order(self) -> list[int]:
        """That in which the channels come out. SXTB16 takes every other byte."""
        return even_bytes_first(self.depth) if self.item_bytes == 1 else list(range(self.depth))

    @cached_property
    def pixel_work(self) -> Work:
        words = self.depth // 4 * ops(load=1, load_run=0.6, simd=2, store=2)
        return words + self.depth % 4 * ops(load=1, store=1) + TURN + ops(alu=2 + self.depth // 16)

    def routine(self, target_step: int) -> Routine:
        """Both steps are in elements."""
        parameters = f"const int{8 * self.item_bytes}_t *source", "int16_t *target"
        asm = Thumb2Assembler("widen", *parameters, "int32_t columns", "int32_t step")
        source, target, columns, step = asm.arguments
        asm.stores_are_final = True
        registers = asm.registers("spare", *["value"] * (_WORDS_AT_ONCE + 3))
        chunk = 4 * _WORDS_AT_ONCE // self.item_bytes
        # Few chunks are written out, and many are looped over.
        rounds = self.depth // chunk if self.depth > 4 * chunk + 3 else 0
        if rounds:
            asm.add_constant(step, step, -rounds * chunk)
        with asm.count_down(columns):
            if rounds:
                with asm.times(rounds):
                    self._emit(asm, range(chunk), registers)
                    asm.add_constant(source, source, chunk * self.item_bytes)
                    asm.add_constant(target, target, 2 * chunk)
            rest = range(self.depth - rounds * chunk)
            while rest:
                size = len(rest) if len(rest) < chunk + 4 // self.item_bytes else chunk
                self._emit(asm, rest[:size], registers)
                rest = rest[size:]
            asm.add(source, source, step if self.item_bytes == 1 else lsl(step, 1))
            asm.add_constant(target, target, 2 * (target_step - rounds * chunk))
        return asm.finish()

    def _emit(self, asm: Thumb2Assembler, channels: range, registers: list[Register]) -> None:
        (source, target, *_), (spare, *values) = asm.arguments, registers
        per_word = 4 // self.item_bytes
        whole = len(channels) // per_word * per_word
        words = list(zip(channels[:whole:per_word], values, strict=False))
        singles = list(zip(channels[whole:], values[len(words) :], strict=False))
        for channel, value in words:
            asm.ldr(value, at(source, channel * self.item_bytes))
        for channel, value in singles:
            load = "ldrsb" if self.item_bytes == 1 else "ldrh"
            asm.emit(load, value, at(source, channel * self.item_bytes))
        for channel, value in singles:
            asm.strh(value, at(target, 2 * channel))
        for channel, value in words:
            if self.item_bytes == 1:
                asm.sxtb16(spare, value)
                asm.sxtb16(value, ror(value, 8))
                asm.str(spare, at(target, 2 * channel))
            asm.str(value, at(target, 2 * (channel + per_word - 2)))


@dataclass(frozen=True)
class Unsigning:
    """Brings each pixel's `depth` bytes into RAM with 128 added."""

    depth: int
    dtype = "int8"

    @cached_property
    def pixel_work(self) -> Work:
        words = self.depth // 4 * ops(load=1, load_run=0.25, alu=1, store=1)
        rest = self.depth % 4 * ops(load=1, load_run=1, alu=1, store=1)
        return words + rest + TURN + ops(alu=2 + self.depth // 16)

    def routine(self, target_step: int) -> Routine:
        parameters = "const int8_t *source", "int8_t *target", "int32_t columns", "int32_t step"
        asm = Thumb2Assembler("unsign", *parameters)
        source, target = (Cursor(asm, pointer) for pointer in asm.arguments[:2])
        columns, step = asm.arguments[2:]
        values = asm.registers(*["value"] * _WORDS_AT_ONCE)

        def copy(count: int) -> None:
            for first in range(0, count, len(values)):
                words = list(zip(range(first, count), values, strict=False))
                for word, value in words:
                    source.load(value, 4 * word)
                for word, value in words:
                    asm.eor(value, value, 0x80808080)
                    target.store(value, 4 * word)

        def copy_rest() -> None:
            for channel in range(self.depth // 4 * 4, self.depth):
                source.load(values[0], channel, "uint8")
                asm.eor(values[0], values[0], 0x80)
                target.store(values[0], channel, "uint8")

        with asm.count_down(columns):
            unrolled(asm, {source: 4, target: 4}, self.depth // 4, 2 * len(values), copy)
            copy_rest()
            source.step(0)
            asm.add(source.register, source.register, step)
            target.step(target_step)
        return asm.finish()
