"""A table of 256 results, copied to the stack first. Loads from flash do not overlap each other."""

import numpy as np

from microtune.kernels.c.lookup import Lookup
from microtune.kernels.nests.elementwise import Run
from microtune.kernels.schedule import Description, Knobs
from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.isa.thumb import SP
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import Address, lsl
from microtune.targets.work import TURN, Work, ops
from microtune.tir.kernel import Expr, Routine
from microtune.tir.loops import LoopBuilder

_AT_ONCE = 8
_WORDS = 64


class StagedLookup(Lookup):
    name = "dsp_lookup"
    can_reorder = True
    unrolls = (8, 32)

    def tables(self, code: LoopBuilder) -> list[Expr]:
        """In the order of unsigned bytes."""
        return [code.constant(np.roll(np.asarray(self.node.inputs[1].data), 128)).at()]

    def element_work(self, run: Run) -> Work:
        return ops(load=2, load_run=2 / _AT_ONCE, store=1)

    def describe(self, knobs: Knobs) -> Description:
        found = super().describe(knobs)
        staging = _WORDS * ops(load=1, flash_run=1, store=1) + _WORDS / _AT_ONCE * TURN
        return found._replace(work=found.work + staging, stack_bytes=4 * _WORDS)

    def routine(self, run: Run, unroll: int) -> Routine:
        asm = Thumb2Assembler("look_up", "const int8_t *x", "int8_t *output", "const int8_t *table")
        x, output, table = (Cursor(asm, pointer) for pointer in asm.arguments)
        values = asm.registers(*["value"] * _AT_ONCE)
        for _ in range(_WORDS):
            asm.slot()
        copy = Cursor(asm, asm.register("copy"))
        asm.move(copy.register, SP)
        with asm.times(_WORDS // _AT_ONCE):
            asm.load_words(values, table, 0)
            asm.store_words(values, copy, 0)

        def make(count: int) -> None:
            for first in range(0, count, _AT_ONCE):
                group = list(zip(range(first, count), values, strict=False))
                for offset, value in group:
                    x.load(value, offset, "uint8")
                for _, value in group:
                    asm.load(value, Address(SP, index=lsl(value, 0)), "uint8")
                for offset, value in group:
                    output.store(value, offset, "int8")

        unrolled(asm, {x: 1, output: 1}, run.length, unroll, make)
        return asm.finish()
