"""int8 MUL. A product is requantised as a convolution's sum is.

With one operand held, as a channel's factor is, the other's zero point goes into the sum's start:

    ldrsb  value, [x, #48]
    mla    value, value, y, start       start = -x_zero * y, and what the requantiser adds
    smmla  value, value, multiplier, offset
    asrs   value, value, shift
    ssat   value, #8, value
    strb   value, [output, #48]
"""

from functools import cached_property

import numpy as np

from microtune.kernels.epilogue import Epilogue
from microtune.kernels.nests.elementwise import Elementwise, Run, is_int8_layer
from microtune.kernels.schedule import Facts, Knobs
from microtune.kernels.thumb2.epilogue import Requantizer, Scaling
from microtune.machine.isa.thumb2 import LONGEST_OFFSET, Thumb2Assembler
from microtune.machine.operands import at
from microtune.model.graph import Node
from microtune.ops.binary import product_factor
from microtune.targets.work import Work, ops
from microtune.tir.kernel import Expr, Routine
from microtune.tir.loops import LoopBuilder


class RequantizedProduct(Elementwise):
    name = "dsp_product"
    can_reorder = True

    @classmethod
    def applies(cls, node: Node) -> bool:
        return is_int8_layer(node, "MUL")

    @cached_property
    def _requantizer(self) -> Requantizer:
        factor, largest = product_factor(self.node), 255 * 255
        return Requantizer(Epilogue.scaling_by(self.node, factor, -largest, largest))

    def facts(self) -> Facts:
        return {**super().facts(), **self._requantizer.facts}

    def is_possible(self, knobs: Knobs) -> bool:
        return (knobs["unroll"] - 1) * max(self.runs[knobs["axis"]].steps) <= LONGEST_OFFSET

    def element_work(self, run: Run) -> Work:
        loads, is_held = run.moving - 1, run.moving == 2
        operands = ops(load=loads, load_run=loads / 2, alu=0 if is_held else 2)
        return operands + ops(multiply=1, store=1) + self._requantizer.work

    def tables(self, code: LoopBuilder) -> list[Expr]:
        zero_points = [-tensor.zero_point for tensor in self.operands]
        return [code.constant(np.array([*self._requantizer.table[0], *zero_points], np.int32)).at()]

    def routine(self, run: Run, unroll: int) -> Routine:
        pointers = "const int8_t *x", "const int8_t *y", "int8_t *output"
        asm = Thumb2Assembler("multiply_run", *pointers, "const int32_t *constants")
        *sources, output, constants = asm.arguments
        start, *scaling = asm.registers("start", *Scaling._fields)
        offsets = asm.registers("x_offset", "y_offset")
        for position, register in enumerate((start, *scaling, *offsets)):
            asm.ldr(register, at(constants, 4 * position))
        asm.release(constants)
        moving = [(p, step) for p, step in zip(asm.arguments, run.steps, strict=False) if step]
        if is_held := len(moving) == 2:
            held = run.steps.index(0)
            factor = sources[held]
            asm.ldrsb(factor, at(factor))
            asm.add(factor, factor, offsets[held])
            asm.mla(start, offsets[1 - held], factor, start)
            asm.release(*offsets)
        values = asm.registers(*["value"] * 4)

        def elements(number: int) -> None:
            each = len(moving) - 1
            for first in range(0, number, len(values) // each):
                group = range(first, min(first + len(values) // each, number))
                loaded = {i: values[(i - first) * each :][:each] for i in group}
                for i, registers in loaded.items():
                    for value, (pointer, step) in zip(registers, moving, strict=False):
                        asm.ldrsb(value, at(pointer, i * step))
                for i, (value, *other) in loaded.items():
                    for register, offset in zip(
                        (value, *other), offsets * bool(other), strict=False
                    ):
                        asm.add(register, register, offset)
                    asm.mla(value, value, factor if is_held else other[0], start)
                    self._requantizer.finish(asm, value, scaling, at(output, i * run.steps[-1]))

        if rounds := run.length // unroll:
            count = asm.register("count")
            with asm.count_down(count, rounds):
                elements(unroll)
                for pointer, step in moving:
                    asm.add_constant(pointer, pointer, unroll * step)
        elements(run.length % unroll)
        return asm.finish()
