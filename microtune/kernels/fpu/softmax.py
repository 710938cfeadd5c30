"""Float SOFTMAX, whose three passes load and store eight floats at a time.

The exponential is `mt_half_to_the` of `c/exponential.h`, which says how it works.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from microtune.kernels.c.softmax import FloatSoftmax
from microtune.kernels.schedule import Domains
from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.isa.fpu import FLOATS, FloatAssembler, Floats
from microtune.machine.operands import asr, lsl, post
from microtune.targets.work import TURN, ops
from microtune.tir.kernel import Routine

_COEFFICIENTS = 507290, -2471161, 7421885, -16118216, 6480829
_ONE = 0x3F80_0000
_VALUES, (_TOP, _TOTAL, _FACTOR) = FLOATS[:8], FLOATS[8:11]


class FpuSoftmax(FloatSoftmax):
    name = "fpu_softmax"
    can_reorder = True

    def domains(self) -> Domains:
        return {"unroll": (len(_VALUES),) if "fpu" in self.target.features else ()}

    def routine(self, columns: int, unroll: int) -> Routine:
        asm = FloatAssembler("float_softmax_row", "const float *x", "float *output")
        x, output = (Cursor(asm, pointer) for pointer in asm.arguments)
        fixed, fraction, sum_ = asm.registers("fixed", "fraction", "sum")

        def each_group(
            source: Cursor, target: Cursor | None, body: Callable[[Floats], None]
        ) -> None:
            def groups(count: int) -> None:
                for first in range(0, count, unroll):
                    values = _VALUES[: min(count - first, unroll)]
                    asm.load_floats(values, source.register)
                    body(values)
                    if target:
                        asm.vstmia(tuple(values), post(target.register, 4 * len(values)))
                for cursor in strides:
                    cursor.position += 4 * count

            strides = dict.fromkeys(filter(None, (source, target)), 4)
            unrolled(asm, strides, columns, unroll, groups)
            for cursor in strides:
                cursor.move(0)

        def find_top(values: Floats) -> None:
            for value in values:
                asm.f32("cmp", value, _TOP)
                asm.vmrs("APSR_nzcv", "fpscr")
                asm.emit("vmov.f32", _TOP, value, condition="gt")

        def exponentiate(values: Floats) -> None:
            for value in values:
                asm.f32("sub", value, _TOP, value)
            scale(values)
            for value in values:
                asm.emit("vcvt.s32.f32", value, value, 23)
            for value in values:
                asm.vmov(fixed, value)
                asm.and_(fraction, mask, lsl(fixed, 8))
                for number, term in enumerate((*coefficients[1:], fixed)):
                    asm.smmla(sum_, sum_ if number else coefficients[0], fraction, term)
                asm.rsb(sum_, sum_, _ONE)
                asm.bic(sum_, sum_, asr(sum_, 31))
                asm.vmov(value, sum_)
                asm.f32("add", _TOTAL, _TOTAL, value)

        def scale(values: Floats) -> None:
            for value in values:
                asm.f32("mul", value, value, _FACTOR)

        asm.vldr(_TOP, x.at(0, "float32"))
        each_group(x, None, find_top)
        mask, *coefficients = (asm.constant_in("term", c) for c in (2**31 - 1, *_COEFFICIENTS))
        asm.float_constant(_FACTOR, self.node.options["beta"] / math.log(2), sum_)
        asm.float_constant(_TOTAL, 0, sum_)
        each_group(x, output, exponentiate)
        asm.float_constant(_FACTOR, 1, sum_)
        asm.f32("div", _FACTOR, _FACTOR, _TOTAL)
        asm.move(x.register, output.register)
        each_group(x, output, scale)
        each = ops(word=5, floating=6, high_multiply=5, alu=7) + 1 / unroll * (
            ops(list=5) + 3 * TURN
        )
        work, twin = columns * each + ops(float_divide=1, alu=20), super().routine(columns, 4)
        return replace(asm.finish(), without_fpu=twin.source, work=work)
