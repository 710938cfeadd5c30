"""int8 BATCH_MATMUL of two activations on Thumb-1, with two products to a multiply.

Both operands are put into pairs as the layer runs. Either may be -128, so one of each pair is
negated, which keeps the upper half in range even where all four are:

    (a0 - (a1 << 16)) * (b1 - (b0 << 16))  =  a0 * b1  -  ((a0 * b0 + a1 * b1) << 16)

The zero points are left out of the products. They give each row and each column a start, from
the sum of its elements:

    row     [start][pair][pair] ...
    panel   for each block of columns, [4 starts][step 0: c0 c1 c2 c3][step 1: ...] ...
"""

import math
from dataclasses import replace

import numpy as np
from tvm import tirx

from microtune.kernels.c.formula import c_routine
from microtune.kernels.c.matmul import Matmul
from microtune.kernels.epilogue import Epilogue
from microtune.kernels.nests.elementwise import has_only
from microtune.kernels.schedule import Domains, Knobs
from microtune.kernels.thumb1_rv32.epilogue import Requantizer
from microtune.kernels.thumb1_rv32.layer import OneScale, requantizer_for
from microtune.kernels.thumb1_rv32.pairs import accumulate
from microtune.machine.cursor import Cursor, split_loop, unrolled
from microtune.machine.isa.thumb1 import Thumb1Assembler
from microtune.model.graph import Node
from microtune.model.quantization import output_factors
from microtune.ops.convolution import matrix_sizes
from microtune.targets.work import TURN, ops
from microtune.tir.kernel import Kernel, Routine
from microtune.tir.loops import LoopBuilder

_BLOCK = 4  # Columns.


def _requantizer(node: Node) -> Requantizer | None:
    left, right = (np.array([-128, 127]) - tensor.zero_point for tensor in node.inputs)
    sums = matrix_sizes(node)[1] * np.outer(left, right)
    factor = output_factors(node.inputs[0], node.inputs[1], node.output)[0]
    return requantizer_for(Epilogue.scaling_by(node, factor, sums.min(), sums.max()))


class PairedMatmul(OneScale, Matmul):
    """Knobs: the blocks of columns in a `panel`, and how many steps to `unroll`."""

    name = "thumb1_matmul"
    fit = staticmethod(_requantizer)

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_int8 = node.kind == "BATCH_MATMUL" and has_only(node, "int8")
        return is_int8 and matrix_sizes(node)[2] >= _BLOCK and _requantizer(node) is not None

    def domains(self) -> Domains:
        blocks = matrix_sizes(self.node)[2] // _BLOCK
        return {"panel": sorted({min(size, blocks) for size in (1, 4, 8, 16)}), "unroll": (2, 8)}

    def build(self, knobs: Knobs) -> Kernel:
        node, code, width = self.node, LoopBuilder(), _BLOCK * knobs["panel"]
        (rows, depth, columns), (left_steps, right_steps) = matrix_sizes(node), self.steps
        left, right, output = map(code.tensor, (*node.inputs, node.output))
        (left_zero, right_zero), words = (t.zero_point for t in node.inputs), 1 + (depth + 1) // 2
        start = self.requantizer.starts[0] - depth * left_zero * right_zero
        values = np.array([right_zero, 0, left_zero, start, *self.requantizer.table[0]], np.int64)
        table = code.constant(values.astype(np.int32))
        row_pairs = code.scratch(words, "int32", "row")
        panel = code.scratch(width * words, "int32", "panel")
        work = words * ops(load=2, store=1, alu=7) + ops(load=2, alu=8)
        pair_row, pair_column = (
            c_routine("pair_line", name, work, depth=depth, step=steps[1], apart=apart)
            for name, steps, apart in (
                ("pair_row", left_steps, 1),
                ("pair_column", right_steps, _BLOCK),
            )
        )
        with (
            self.each_matrix(code) as (first, second, made),
            code.loop(math.ceil(columns / width), "panel") as number,
        ):
            column = tirx.min(number * width, columns - width)
            with code.loop(knobs["panel"], "block") as block, code.loop(_BLOCK, "lane") as lane:
                source = (
                    second * depth * columns + (column + _BLOCK * block + lane) * right_steps[0]
                )
                target = panel.at(block * _BLOCK * words + lane)
                code.call(pair_column, right.at(source), target, table.at(2))
            with code.loop(rows, "row") as row:
                source = left.at(first * rows * depth + row * left_steps[0])
                code.call(pair_row, source, row_pairs.at(), table.at())
                target = output.at((made * rows + row) * columns + column)
                multiply = self._routine(knobs["panel"], words - 1, knobs["unroll"])
                code.call(multiply, row_pairs.at(), panel.at(), target, table.at(4))
        return code.finish()

    def _routine(self, blocks: int, steps: int, unroll: int) -> Routine:
        """One row, times a panel."""
        pointers = "const int32_t *row", "const int32_t *panel", "int8_t *output"
        asm = Thumb1Assembler("multiply_row", *pointers, "const int32_t *table")
        row, panel = Cursor(asm, asm.register("row", "high")), Cursor(asm, asm.arguments[1])
        start, output_slot, table_slot = asm.register("start", "high"), asm.slot(), asm.slot()
        asm.spill(asm.arguments[2], output_slot)
        asm.spill(asm.arguments[3], table_slot)
        with asm.borrow("start") as (way,):
            asm.load_words([way], Cursor(asm, asm.arguments[0]), 0)
            asm.move(start, way)
        asm.move(row.register, asm.arguments[0])
        asm.release(asm.arguments[0])

        def multiply(count: int) -> None:
            with asm.borrow("input") as (value,):
                for step in range(count):
                    row.load(value, 4 * step)
                    accumulate(asm, totals, value, panel, 4 * _BLOCK * step)

        with asm.repeat(blocks):
            totals = asm.registers(*["total"] * _BLOCK)
            asm.load_words(totals, panel, 0)
            panel.position = 0
            for total in totals:
                asm.compute("add", total, total, start)
            unrolled(asm, {panel: 4 * _BLOCK, row: 4}, steps, unroll, multiply)
            row.step(0)
            panel.step(4 * _BLOCK * steps)
            with asm.borrow("panel", bank="high") as (parked,):
                asm.move(parked, panel.register)
                with asm.lend(panel.register):
                    table = Cursor(asm, asm.loaded("table", table_slot))
                    output = Cursor(asm, asm.loaded("output", output_slot))
                    for lane, total in enumerate(totals):
                        self.requantizer.emit(asm, (table, 0), output, [(total, lane)])
                    output.move(_BLOCK)
                    asm.spill(output.register, output_slot)
                    asm.release(table.register)
                asm.move(panel.register, parked)
        words = self.requantizer.words
        output_work = self.requantizer.work(Thumb1Assembler) + ops(word=words + 1, list=2, alu=2)
        step = ops(load=1, list=2, word=_BLOCK, multiply=_BLOCK, alu=2 * _BLOCK + 1)
        turns = (1 + split_loop(steps, unroll)[0]) * (TURN + ops(alu=3))
        block = steps * step + turns + _BLOCK * output_work + ops(load=3, store=2, alu=8)
        return replace(asm.finish(), work=blocks * block)
