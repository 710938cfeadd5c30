"""Elementwise int8 layers on Thumb-1, with every constant in a register.

A compiler hardly uses the high registers, and so reloads the constants from the stack for each
element. These families work out the formulas of their C namesakes, from the same constants. An
operand that a run holds is folded into those before the loop.
"""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np

from microtune.kernels.c.addition import LinearAddition
from microtune.kernels.c.formula import Formula
from microtune.kernels.c.lookup import Lookup
from microtune.kernels.c.products import Product
from microtune.kernels.nests.elementwise import Run, output_range
from microtune.kernels.schedule import Facts
from microtune.kernels.thumb1_rv32.arithmetic import clamp
from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.isa.thumb1 import Thumb1Assembler
from microtune.machine.operands import Address, Register, at, lsl
from microtune.targets.work import Work, ops
from microtune.tir.kernel import Expr, Routine
from microtune.tir.loops import LoopBuilder

Named = Mapping[str, Register]
_SATURATING = ops(alu=2, branch=1)


class _Binary(Formula):
    """A subclass names the constants that are only ever added, which go in high registers."""

    added: tuple[str, ...]

    @abstractmethod
    def hold(self, asm: Thumb1Assembler, name: str, value: Register, constants: Named) -> None:
        """Fold the operand of that name into the constants. Its register may be changed."""

    @abstractmethod
    def result(self, asm: Thumb1Assembler, operands: Named, constants: Named) -> Register:
        """From the operands that move, in the register of the first, before the clamp."""

    @abstractmethod
    def instructions(self, run: Run) -> Work:
        """Of `result`."""

    def element_work(self, run: Run) -> Work:
        moving = sum(Thumb1Assembler.step_instructions(step) for step in run.steps if step)
        accesses = (run.moving - 1) * ops(load=1, alu=1) + ops(store=1, alu=moving)
        return accesses + self.instructions(run) + _SATURATING

    def routine(self, run: Run, unroll: int) -> Routine:
        pointers = "const int8_t *x", "const int8_t *y", "int8_t *output", "const int32_t *table"
        asm = Thumb1Assembler("make_run", *pointers)
        x, y, output, table = (Cursor(asm, pointer) for pointer in asm.arguments)
        constants = {}
        for number, name in enumerate(self.constants):
            constants[name] = asm.register(name, "high" if name in self.added else "r")
            with asm.borrow("constant") as (way,):
                table.load(way if name in self.added else constants[name], 4 * number)
                if name in self.added:
                    asm.move(constants[name], way)
        asm.release(table.register)
        moving = {}
        for name, cursor, step in zip("xy", (x, y), run.steps, strict=False):
            if step:
                moving[name] = cursor, step
            else:
                asm.load(cursor.register, at(cursor.register), "int8")
                self.hold(asm, name, cursor.register, constants)
                asm.release(cursor.register)

        def make(count: int) -> None:
            for number in range(count):
                operands = {name: asm.register(name) for name in moving}
                for name, (cursor, step) in moving.items():
                    cursor.load(operands[name], number * step, "int8")
                value = self.result(asm, operands, constants)
                asm.release(*(each for each in operands.values() if each != value))
                clamp(asm, value, *output_range(self.node), 8)
                output.store(value, number * run.steps[-1], "int8")
                asm.release(value)

        unrolled(asm, {output: run.steps[-1], **dict(moving.values())}, run.length, unroll, make)
        return asm.finish()


def _lower_if_negative(asm: Thumb1Assembler, value: Register, spare: Register) -> None:
    asm.shift("asr", spare, value, 31)
    asm.compute("add", value, value, spare)


class Thumb1Addition(_Binary, LinearAddition):
    name = "thumb1_addition"
    added = "c", "rounding"

    def hold(self, asm: Thumb1Assembler, name: str, value: Register, constants: Named) -> None:
        asm.compute("mul", value, value, constants["a" if name == "x" else "b"])
        asm.compute("add", constants["c"], constants["c"], value)

    def result(self, asm: Thumb1Assembler, operands: Named, constants: Named) -> Register:
        for name, value in operands.items():
            asm.compute("mul", value, value, constants["a" if name == "x" else "b"])
        total, *other = operands.values()
        for term in (*other, constants["c"]):
            asm.compute("add", total, total, term)
        if "rounding" in constants:
            with asm.borrow("sign") as (sign,):
                _lower_if_negative(asm, total, sign)
            asm.compute("add", total, total, constants["rounding"])
        asm.shift("asr", total, total, self._line.shift)
        return total

    def instructions(self, run: Run) -> Work:
        return ops(multiply=run.moving - 1, alu=run.moving + 3 * self._is_signed)


class Thumb1Product(_Binary, Product):
    name = "thumb1_product"
    added = "x_offset", "y_offset", "half", "rounding"

    @property
    def constants(self) -> Mapping[str, int]:
        found = super().constants
        offsets = {f"{name}_offset": -found[f"{name}_zero"] for name in "xy"}
        scaling = {name: found[name] for name in ("upper", "lower", "rounding")}
        return {**offsets, "half": 2**14, **scaling}

    @property
    def _keeps_negatives(self) -> bool:
        """Otherwise the clamp discards the results that would round the other way."""
        return output_range(self.node)[0] < self.node.output.zero_point

    def facts(self) -> Facts:
        return {**super().facts(), "is_signed": self._keeps_negatives}

    def hold(self, asm: Thumb1Assembler, name: str, value: Register, constants: Named) -> None:
        asm.compute("add", value, value, constants[f"{name}_offset"])
        for half in (constants["upper"], constants["lower"]):
            asm.compute("mul", half, half, value)

    def result(self, asm: Thumb1Assembler, operands: Named, constants: Named) -> Register:
        for name, value in operands.items():
            asm.compute("add", value, value, constants[f"{name}_offset"])
        product, *other = operands.values()
        for value in other:
            asm.compute("mul", product, product, value)
        with asm.borrow("lower") as (lower,):
            asm.compute("mul", lower, product, constants["lower"])
            asm.compute("mul", product, product, constants["upper"])
            asm.shift("asr", lower, lower, 16)
            for term in (lower, constants["half"]):
                asm.compute("add", product, product, term)
            asm.shift("asr", product, product, 15)
            if self._keeps_negatives:
                _lower_if_negative(asm, product, lower)
        asm.compute("add", product, product, constants["rounding"])
        asm.shift("asr", product, product, super().constants["right"])
        return product

    def instructions(self, run: Run) -> Work:
        return ops(multiply=run.moving, alu=6 + run.moving + 2 * self._keeps_negatives)


class Thumb1Lookup(Lookup):
    """It reads its input a word at a time, and its table by unsigned bytes."""

    name = "thumb1_lookup"
    unrolls = (8, 24)

    def tables(self, code: LoopBuilder) -> list[Expr]:
        return [code.constant(np.roll(np.asarray(self.node.inputs[1].data), 128)).at()]

    def element_work(self, run: Run) -> Work:
        return ops(load=1, store=1, alu=1.25, word=1 / 4, list=1 / 8)

    def routine(self, run: Run, unroll: int) -> Routine:
        asm = Thumb1Assembler("look_up", "const int8_t *x", "int8_t *output", "const int8_t *table")
        x, output = (Cursor(asm, pointer) for pointer in asm.arguments[:2])
        *words, byte = asm.registers("word", "word", "byte")

        def look_up(offset: int) -> None:
            asm.load(byte, Address(asm.arguments[2], index=lsl(byte, 0)), "uint8")
            output.store(byte, offset, "int8")

        def make(count: int) -> None:
            for first in range(0, count - count % 8, 8):
                asm.load_words(words, x, first)
                for start, word in zip((first, first + 4), words, strict=True):
                    for lowest, highest in ((0, 3), (1, 2)):
                        asm.uxtb(byte, word)
                        look_up(start + lowest)
                        asm.shift("lsr", byte, word, 24)
                        look_up(start + highest)
                        if not lowest:
                            asm.rev16(word, word)
            for offset in range(count - count % 8, count):
                x.load(byte, offset, "uint8")
                look_up(offset)

        unrolled(asm, {x: 1, output: 1}, run.length, unroll, make)
        return asm.finish()
