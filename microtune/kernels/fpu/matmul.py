"""Float BATCH_MATMUL, with both operands read where they lie, by lists of registers.

A turn of the loop takes two steps along the depth. An operand whose lines run that way has a
pointer for each line of the tile. In the other kind the lines are side by side, and share one.
"""

from dataclasses import replace

from microtune.kernels.c.matmul import FloatMatmul
from microtune.kernels.schedule import Knobs
from microtune.machine.isa.fpu import FREE, FloatAssembler, Floats
from microtune.machine.operands import Register, at
from microtune.ops.convolution import matrix_sizes
from microtune.targets.work import TURN, Work, ops
from microtune.tir.kernel import Routine


class _Operand:
    """A tile's lines of one matrix."""

    def __init__(self, lines: int, steps: tuple[int, int]) -> None:
        self.lines, self.to_next, self.along = lines, 4 * steps[0], 4 * steps[1]
        self.runs_along = steps[1] == 1
        self.floats = lines * (1 + self.runs_along)

    @property
    def turn_work(self) -> Work:
        lists = ops(list=self.lines) if self.runs_along else ops(list=2, alu=2)
        return lists + ops(word=2 * self.lines)

    def start(self, asm: FloatAssembler, first: Register, floats: Floats) -> None:
        self._floats = floats[: self.floats]
        self._pointers = asm.registers(*["line"] * (self.lines if self.runs_along else 1))
        for line, pointer in enumerate(self._pointers):
            asm.add_constant(pointer, first, line * self.to_next)

    def load(self, asm: FloatAssembler, step: int, steps: int) -> Floats:
        """Each line's value at one of a turn's steps."""
        if not self.runs_along:
            asm.load_floats(self._floats, self._pointers[0], moves=False)
            asm.add_constant(self._pointers[0], self._pointers[0], self.along)
            return self._floats
        for line, pointer in enumerate(self._pointers if step == 0 else ()):
            asm.load_floats(self._floats[2 * line :][:steps], pointer)
        return self._floats[step::2]


class FpuMatmul(FloatMatmul):
    name = "fpu_matmul"
    can_reorder = True

    def _operands(self, knobs: Knobs) -> tuple[_Operand, _Operand]:
        return _Operand(knobs["high"], self.steps[0]), _Operand(knobs["wide"], self.steps[1])

    def is_possible(self, knobs: Knobs) -> bool:
        left, right = self._operands(knobs)
        fits = left.floats + right.floats + left.lines * right.lines <= len(FREE)
        is_whole = matrix_sizes(self.node)[2] % right.lines == 0
        return fits and is_whole and "fpu" in self.target.features

    def routine(self, knobs: Knobs) -> Routine:
        (left, right), (_, depth, columns) = self._operands(knobs), matrix_sizes(self.node)
        asm = FloatAssembler("multiply_floats", "const float *x", "const float *y", "float *output")
        (x, y, output), wide = asm.arguments, right.lines
        totals = FREE[left.floats + right.floats :][: left.lines * wide]

        def turn(steps: int, is_first: bool) -> None:
            for step in range(steps):
                rows, factors = left.load(asm, step, steps), right.load(asm, step, steps)
                for number, total in enumerate(totals):
                    pair = rows[number // wide], factors[number % wide]
                    if is_first and step == 0:
                        asm.f32("mul", total, *pair)
                    else:
                        asm.multiply_add(total, *pair)
            asm.settle()

        with asm.times(columns // wide):
            left.start(asm, x, FREE)
            right.start(asm, y, FREE[left.floats :])
            turn(2 - depth % 2, is_first=True)
            if depth > 2:
                with asm.times((depth - 1) // 2):
                    turn(2, is_first=False)
            for first in range(0, len(totals), wide):
                asm.vstmia(tuple(totals[first : first + wide]), at(output))
                is_last = first + wide == len(totals)
                asm.add_constant(
                    output, output, 4 * (columns - is_last * (left.lines * columns - wide))
                )
            asm.add_constant(y, y, wide * right.to_next)
        each = left.turn_work + right.turn_work + ops(floating=4 * len(totals)) + TURN
        tile = depth / 2 * each + ops(list=left.lines, alu=2 * left.lines + 4) + TURN
        twin = super().routine(knobs)
        return replace(asm.finish(), without_fpu=twin.source, work=columns // wide * tile)
