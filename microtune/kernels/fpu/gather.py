"""Copies float pixels into the patches. It moves words, so it needs no FPU."""

from dataclasses import dataclass
from functools import cached_property

from microtune.machine.isa.thumb2 import LONGEST_UPDATE, Thumb2Assembler
from microtune.machine.operands import at, lsl, post
from microtune.targets.work import TURN, Work, ops
from microtune.tir.kernel import Routine

_AT_ONCE = 8


@dataclass(frozen=True)
class FloatGather:
    depth: int
    dtype = "float32"

    @cached_property
    def pixel_work(self) -> Work:
        lists = self.depth // _AT_ONCE
        return ops(word=2 * self.depth, list=lists, alu=1) + (1 + lists * bool(self._rounds)) * TURN

    @property
    def _rounds(self) -> int:
        """Few channels are written out, and many are looped over."""
        return self.depth // _AT_ONCE if self.depth > 2 * _AT_ONCE else 0

    def routine(self, target_step: int) -> Routine:
        parameters = "const float *source", "float *target", "int32_t columns", "int32_t step"
        asm = Thumb2Assembler("gather", *parameters)
        source, target, columns, step = asm.arguments
        words = asm.registers(*["word"] * min(self.depth, _AT_ONCE))
        looped = self._rounds * _AT_ONCE

        def copy(count: int, then: int) -> None:
            """Leaves the target `then` floats on. A short step is free, with the last store."""
            for first in reversed(range(0, count, _AT_ONCE)):
                pairs = list(zip(range(first, count), words, strict=False))
                for index, word in pairs:
                    asm.ldr(word, at(source, 4 * index))
                for index, word in reversed(pairs):
                    if index == 0 and abs(4 * then) <= LONGEST_UPDATE:
                        asm.str(word, post(target, 4 * then))
                        return
                    asm.str(word, at(target, 4 * index))
            asm.add_constant(target, target, 4 * then)

        asm.add_constant(step, step, -looped)
        with asm.count_down(columns):
            if looped:
                with asm.times(self._rounds):
                    copy(_AT_ONCE, _AT_ONCE)
                    asm.add(source, source, 4 * _AT_ONCE)
            copy(self.depth - looped, target_step - looped)
            asm.add(source, source, lsl(step, 2))
        return asm.finish()
