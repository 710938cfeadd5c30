"""From float to int8 on Thumb-1: `SteppedQuantize`'s guess and comparison, in assembly.

Magnitudes are compared as their bits, shifted left to drop the sign. Thumb's shift by a register
gives 0 for any count from 32 to 255, so a tiny value needs no case of its own.
"""

import numpy as np

from microtune.kernels.c.quantize import SteppedQuantize, reference_steps
from microtune.kernels.nests.elementwise import Run
from microtune.kernels.thumb1_rv32.arithmetic import clamp
from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.isa.thumb1 import Thumb1Assembler
from microtune.machine.operands import Address, lsl
from microtune.targets.work import Work, ops
from microtune.tir.kernel import Expr, Routine
from microtune.tir.loops import LoopBuilder

_INFINITY = 0xFF00_0000


class Thumb1Quantize(SteppedQuantize):
    name = "thumb1_quantize"
    unrolls = (1, 4, 8)

    def tables(self, code: LoopBuilder) -> list[Expr]:
        """A magnitude from the last step up is taken as that step."""
        found, steps = self.constants, 2 * reference_steps(self.node.output.scale).astype(np.int64)
        values = [found["top"] + 16, 2**31, steps[-1], found["zero"], found["reciprocal"], *steps]
        return [code.constant(np.array(values, np.int64).astype(np.int32)).at()]

    def element_work(self, run: Run) -> Work:
        return ops(load=2, multiply=1, alu=22, branch=2, store=1)

    def routine(self, run: Run, unroll: int) -> Routine:
        asm = Thumb1Assembler(
            "quantize", "const float *x", "int8_t *output", "const int32_t *table"
        )
        x, output, table = (Cursor(asm, pointer) for pointer in asm.arguments)
        top, leading_one, last, zero = asm.registers("top", "one", "last", "zero", bank="high")
        reciprocal = asm.register("reciprocal")
        for number, constant in enumerate((top, leading_one, last, zero, reciprocal)):
            table.load(reciprocal, 4 * number)
            asm.move(constant, reciprocal)
        table.move(20)

        def make(count: int) -> None:
            for number in range(count):
                sign, magnitude, guess, spare = asm.registers("sign", "magnitude", "guess", "spare")
                asm.load_words([sign], x, 4 * number)
                asm.shift("lsl", magnitude, sign, 1)
                asm.shift("asr", sign, sign, 31)
                asm.branch_if(magnitude, "ls", last, within := asm.label())
                asm.constant(spare, _INFINITY + 1)
                asm.cmp(magnitude, spare)
                asm.sbcs(spare, spare, spare)  # NaN gives 0.
                asm.move(magnitude, last)
                asm.compute("and", magnitude, magnitude, spare)
                asm.place(within)
                asm.shift("lsr", guess, magnitude, 24)
                asm.move(spare, top)
                asm.compute("sub", spare, spare, guess)
                asm.shift("lsl", guess, magnitude, 8)
                asm.shift("lsr", guess, guess, 1)
                asm.compute("add", guess, guess, leading_one)
                asm.lsrs(guess, guess, spare)
                asm.compute("mul", guess, guess, reciprocal)
                asm.shift("lsr", guess, guess, 21)
                asm.shift("lsl", spare, guess, 2)
                asm.load(spare, Address(table.register, index=lsl(spare, 0)))
                asm.cmp(magnitude, spare)
                asm.movs(spare, 0)
                asm.adcs(guess, guess, spare)
                asm.compute("xor", guess, guess, sign)
                asm.compute("sub", guess, guess, sign)
                asm.compute("add", guess, guess, zero)
                asm.release(sign, magnitude, spare)
                clamp(asm, guess, -128, 127, 8)
                output.store(guess, number, "int8")
                asm.release(guess)

        unrolled(asm, {x: 4, output: 1}, run.length, unroll, make)
        return asm.finish()
