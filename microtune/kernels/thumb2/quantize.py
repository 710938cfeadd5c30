"""From float to int8: `FusedQuantize`'s sum, rounded two at a time and stored four at a time.

The conversion leaves a count of halves, cut towards zero. Adding 1 unless that is negative, and
halving, rounds away from zero. With the lowest zero point, negative values saturate either way.
"""

from dataclasses import replace

from microtune.kernels.c.quantize import FusedQuantize
from microtune.kernels.nests.elementwise import Run
from microtune.kernels.schedule import Facts
from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.isa.fpu import FLOATS, FloatAssembler, Floats
from microtune.machine.operands import at, lsl
from microtune.targets.work import Work, ops
from microtune.tir.kernel import Routine

_AT_ONCE = 12
_UPPER, _LOWER = FLOATS[:2]
_VALUES, _HALVES = FLOATS[2 : 2 + _AT_ONCE], FLOATS[2 + _AT_ONCE : 2 + 2 * _AT_ONCE]
_EACH_HALFWORD, _SIGN_BITS = 0x0001_0001, 0x8080_8080


class PackedQuantize(FusedQuantize):
    name = "dsp_quantize"
    can_reorder = True
    unrolls = (4, _AT_ONCE, 2 * _AT_ONCE)

    @property
    def _keeps_negatives(self) -> bool:
        return self.node.output.zero_point > -128

    def facts(self) -> Facts:
        return {"keeps_negatives": self._keeps_negatives, **super().facts()}

    def element_work(self, run: Run) -> Work:
        word = ops(simd=6 + 4 * self._keeps_negatives, alu=2, store=1)
        return ops(word=1, list=1 / _AT_ONCE, floating=5, alu=1) + 1 / 4 * word

    def routine(self, run: Run, unroll: int) -> Routine:
        twin = super().routine(run, 1)
        asm = FloatAssembler(twin.name, "const float *x", "int8_t *output", "const int32_t *table")
        x, output = (Cursor(asm, pointer) for pointer in asm.arguments[:2])
        places = {name: at(asm.arguments[2], 4 * n) for n, name in enumerate(self.constants)}
        asm.vldr(_UPPER, places["upper"])
        asm.vldr(_LOWER, places["lower"])
        # Outputs are counted from -128, so that they pack with no masks.
        up, down = asm.loaded("up", places["rounding"]), asm.register("down")
        asm.add(up, up, 256)
        asm.pkhbt(up, up, lsl(up, 16))
        asm.sub(down, up, _EACH_HALFWORD)
        zero, lanes = asm.constant_in("zero", 0), asm.registers(*["lane"] * 4)

        def round_and_store(halves: Floats, offset: int) -> None:
            for lane, value in zip(lanes, halves, strict=False):
                asm.vmov(lane, value)
            for pair, other in zip(lanes[:2], lanes[2:], strict=True):
                asm.pkhbt(pair, pair, lsl(other, 16))
                if self._keeps_negatives:
                    asm.ssub16(other, pair, zero)
                    asm.sel(other, up, down)
                asm.shadd16(pair, pair, other if self._keeps_negatives else up)
                asm.usat16(pair, 8, pair)
            word = lanes[0]
            asm.orr(word, word, lsl(lanes[1], 8))
            asm.eor(word, word, _SIGN_BITS)
            if len(halves) == len(lanes):
                output.store(word, offset)
                return
            for byte in range(len(halves)):
                output.store(word, offset + byte, "int8")
                asm.lsr(word, word, 8)

        def make(count: int) -> None:
            for first in range(0, count, _AT_ONCE):
                values, halves = _VALUES[: count - first], _HALVES[: count - first]
                asm.load_floats(values, x.register)
                for half, value in zip(halves, values, strict=True):
                    asm.f32("mul", half, value, _LOWER)
                for half, value in zip(halves, values, strict=True):
                    asm.f32("fma", half, value, _UPPER)
                for half in halves:
                    asm.emit("vcvt.s16.f32", half, half, 1)
                for start in range(0, len(halves), len(lanes)):
                    round_and_store(halves[start : start + len(lanes)], first + start)
            x.position += 4 * count

        unrolled(asm, {x: 4, output: 1}, run.length, unroll, make)
        return replace(asm.finish(), without_fpu=twin.source)
