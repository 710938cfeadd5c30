"""int16 sums and products, and squared differences, on Thumb-1.

Each works out one value of up to 31 bits, and ends with a `Requantizer`, as a convolution does.

The reference shifts a summand `v` left by `15 - lost` bits before it rescales it. As `v` has only
16 bits, two products of the multiplier's halves do for that:

    (v * 2**(15 - lost) * m + 2**30) >> 31  =  (v * m + 2**(15 + lost)) >> (16 + lost)
"""

import numpy as np

from microtune.kernels.c.products import is_centred_int16_layer, right_scaling
from microtune.kernels.epilogue import Epilogue
from microtune.kernels.nests.elementwise import Elementwise, Run, is_int8_layer
from microtune.kernels.thumb1_rv32.epilogue import Held, Requantizer
from microtune.kernels.thumb1_rv32.layer import OneScale, requantizer_for
from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.isa.thumb1 import Thumb1Assembler
from microtune.machine.operands import Register, at
from microtune.model.graph import Node
from microtune.model.quantization import quantize_multiplier
from microtune.ops.binary import addition_factors, difference_factors, product_factor
from microtune.targets.work import Work, ops
from microtune.tir.kernel import Expr, Routine
from microtune.tir.loops import LoopBuilder

_HALF = 0.5  # The factor of the operand with the larger scale, which is a shift.
_MOST_HELD = 5  # High registers, beside the loop's end.
# Words of the table: the two halves of a summand's multiplier, and then these.
_START, _ROW = 2, 3


def _factors(node: Node) -> tuple[int, float, float, float]:
    """As `addition_factors`. A product's operands stay as they are: doubled, and halved."""
    if node.kind == "MUL":
        return 1, _HALF, _HALF, product_factor(node)
    return (addition_factors if node.kind in ("ADD", "SUB") else difference_factors)(node)


def _requantizer(node: Node) -> Requantizer | None:
    is_square = node.kind == "SQUARED_DIFFERENCE"
    highest = (255 << 7) ** 2 if node.output.dtype == "int8" else 2**30
    reach = 0 if is_square else -highest, highest
    return requantizer_for(Epilogue.scaling_by(node, _factors(node)[-1], *reach))


def _shift_rounding_up(asm: Thumb1Assembler, value: Register, bits: int) -> None:
    if bits > 1:
        asm.shift("asr", value, value, bits - 1)
    asm.add_constant(value, value, 1)
    asm.shift("asr", value, value, 1)


class Thumb1Arithmetic(OneScale, Elementwise):
    name = "thumb1_arithmetic"
    fit = staticmethod(_requantizer)
    unrolls = (1, 4)

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_wide = is_centred_int16_layer(node, "ADD", "SUB", "MUL", "SQUARED_DIFFERENCE")
        if not (is_wide or is_int8_layer(node, "SQUARED_DIFFERENCE")):
            return False
        factors = (factor for factor in _factors(node)[1:3] if factor != _HALF)
        return all(right_scaling(each, 0) for each in factors) and _requantizer(node) is not None

    def tables(self, code: LoopBuilder) -> list[Expr]:
        multiplier, _ = quantize_multiplier(min(_factors(self.node)[1:3]))
        words = [*divmod(multiplier, 2**16), self.requantizer.starts[0], *self.requantizer.table[0]]
        return [code.constant(np.array(words, np.int64).astype(np.int32)).at()]

    def element_work(self, run: Run) -> Work:
        work = self.requantizer.work(Thumb1Assembler) + ops(multiply=1, alu=2)
        for step, factor in zip(run.steps, _factors(self.node)[1:3], strict=False):
            rescaling = (factor != _HALF) * ops(load=2, multiply=2, alu=9)
            work += bool(step) * (ops(load=1, alu=2) + rescaling)
        return work

    def routine(self, run: Run, unroll: int) -> Routine:
        dtype, size = self.requantizer.dtype, self.node.output.item_bytes
        pointers = f"const {dtype}_t *x", f"const {dtype}_t *y", f"{dtype}_t *output"
        asm = Thumb1Assembler("make_run", *pointers, "const int32_t *table")
        x, y, output, table = (Cursor(asm, pointer) for pointer in asm.arguments)
        words, steps = self.requantizer.words, [size * step for step in run.steps]
        row = Held(asm, table, 4 * _ROW, words, 0, range(min(words, _MOST_HELD)))
        for number, cursor in enumerate((x, y)):
            if not steps[number]:  # It is held, where its pointer was.
                asm.load(cursor.register, at(cursor.register), dtype)
                self._rescale(asm, number, cursor.register, table)

        def make(count: int) -> None:
            for element in range(count):
                terms = [x.register, y.register]
                for number, cursor in enumerate((x, y)):
                    if steps[number]:
                        terms[number] = asm.register("term")
                        cursor.load(terms[number], element * steps[number], dtype)
                        self._rescale(asm, number, terms[number], table)
                total, *spare = (term for term, step in zip(terms, steps, strict=False) if step)
                self._combine(asm, total, terms, table)
                asm.release(*spare)
                result = self.requantizer.apply(asm, total, row)
                output.store(result, element * steps[2], dtype)
                asm.release(result)

        strides = zip((output, y, x), reversed(steps), strict=True)
        unrolled(asm, {cursor: step for cursor, step in strides if step}, run.length, unroll, make)
        return asm.finish()

    def _rescale(self, asm: Thumb1Assembler, number: int, value: Register, table: Cursor) -> None:
        """From the stored value of the operand with that number, to the operands' common unit."""
        left, *factors = _factors(self.node)
        asm.add_constant(value, value, -self.operands[number].zero_point)
        if factors[number] == _HALF:
            if left > 1:
                asm.shift("lsl", value, value, left - 1)
            elif not left:
                _shift_rounding_up(asm, value, 1)
            return
        with asm.borrow("upper", "lower") as (upper, lower):
            for offset, half in ((0, upper), (4, lower)):
                table.load(half, offset)
                asm.compute("mul", half, half, value)
            if lost := 15 - left:
                asm.shift("asr", lower, lower, 16)
                asm.compute("add", value, upper, lower)
                _shift_rounding_up(asm, value, lost)
            else:
                _shift_rounding_up(asm, lower, 16)
                asm.compute("add", value, upper, lower)
            asm.shift("asr", lower, value, 31)
            asm.compute("add", value, value, lower)
        _shift_rounding_up(asm, value, -quantize_multiplier(factors[number])[1])

    def _combine(
        self, asm: Thumb1Assembler, total: Register, terms: list[Register], table: Cursor
    ) -> None:
        """A requantiser takes its start, less the value."""
        (x, y), kind = terms, self.node.kind
        if kind == "MUL":
            asm.compute("mul", total, x, y)
        else:
            asm.compute("add" if kind == "ADD" else "sub", total, x, y)
        if kind == "SQUARED_DIFFERENCE":
            asm.compute("mul", total, total, total)
        if not self.requantizer.starts[0]:
            asm.rsbs(total, total, 0)
            return
        with asm.borrow("start") as (start,):
            table.load(start, 4 * _START)
            asm.compute("sub", total, start, total)
