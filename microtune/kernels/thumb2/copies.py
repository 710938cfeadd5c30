"""Routines that bring operands into RAM, in the form that the products want."""

from dataclasses import dataclass

from microtune.machine.cursor import Cursor
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import Register, at, lsl, ror
from microtune.targets.memory import MemoryCosts
from microtune.tir.kernel import Routine

_WORDS_AT_ONCE = 4


class Staging:
    """Copies whole units from flash, so that weights used many times wait for it only once."""

    unit_bytes, growth = 32, 1

    def routine(self) -> Routine:
        asm = Thumb2Assembler("stage", "const int32_t *source", "int32_t *target", "int32_t blocks")
        source, target, units = asm.arguments
        words = asm.registers(*["word"] * (self.unit_bytes // 4))
        with asm.count_down(units):
            asm.load_words(words, Cursor(asm, source), 0)
            asm.store_words(words, Cursor(asm, target), 0)
        return asm.finish()

    def cycles(self, size: int, memory: MemoryCosts) -> float:
        return 30 + 0.6 * size + memory.read_cycles(size)


@dataclass(frozen=True)
class Widening:
    """Brings each pixel's `depth` values into RAM as int16. If they are that already, it copies."""

    depth: int
    item_bytes: int = 1
    dtype = "int16"

    @property
    def order(self) -> list[int]:
        """SXTB16 takes every other byte, so each four int8 channels come out as 0, 2, 1, 3."""
        whole = self.depth // 4 * 4 if self.item_bytes == 1 else 0
        shuffled = [start + i for start in range(0, whole, 4) for i in (0, 2, 1, 3)]
        return shuffled + list(range(whole, self.depth))

    @property
    def pixel_cycles(self) -> float:
        return 1.4 * (self.depth // 4 * 4) + 2 * (self.depth % 4) + 5 + self.depth // 16

    def routine(self, target_step: int) -> Routine:
        """Both steps are in elements."""
        parameters = f"const int{8 * self.item_bytes}_t *source", "int16_t *target"
        asm = Thumb2Assembler("widen", *parameters, "int32_t columns", "int32_t step")
        source, target, columns, step = asm.arguments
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
