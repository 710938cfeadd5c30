"""BATCH_MATMUL of two activations, as in attention. Neither can be packed beforehand.

In float, a tile of sums reads both where they lie. In int8 they are centred and widened, so that
each row of the left matrix and each column of the right is a line of int16. A tile then multiplies
two rows by two columns, two products at a time:

    rows      r0: k0 k1 k2 ...      total00 = mt_dot_pair(r0 + k, c0 + k, total00);
              r1: k0 k1 k2 ...      total01 = mt_dot_pair(r0 + k, c1 + k, total01);
    columns   c0: k0 k1 k2 ...      ...
              c1: ...  a panel's worth

A line of odd length ends with a zero. A last tile that would run past the matrix is moved back,
and makes some outputs twice.
"""

import math
from contextlib import AbstractContextManager

import numpy as np
from tvm import tirx

from microtune.kernels.c.formula import c_routine
from microtune.kernels.c.products import is_centred_int16_layer, right_scaling
from microtune.kernels.nests.elementwise import each_start, has_only, runs_of
from microtune.kernels.schedule import Domains, Facts, Knobs, Schedule
from microtune.model.graph import Node
from microtune.model.quantization import output_factors, quantize_multiplier
from microtune.ops.convolution import matrix_sizes
from microtune.targets.work import TURN, ops
from microtune.tir.kernel import Expr, Kernel, Routine
from microtune.tir.loops import LoopBuilder

_DEEPEST = 2**30 // 255**2  # As `mt_rescale_right` needs.


def _factor(node: Node) -> float:
    return float(output_factors(node.inputs[0], node.inputs[1], node.output)[0])


def _scaling(node: Node) -> dict[str, int] | None:
    return right_scaling(_factor(node), node.output.zero_point)


class Matmul(Schedule):
    def facts(self) -> Facts:
        flags = {name: bool(self.node.options.get(name)) for name in ("adj_x", "adj_y")}
        return {**flags, "constant_bytes": self._constant_bytes}

    @property
    def _constant_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.node.inputs if tensor.is_constant)

    @property
    def steps(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """For the left matrix's rows and the right one's columns: to the next, and along one."""
        (rows, depth, columns), options = matrix_sizes(self.node), self.node.options
        return (
            (1, rows) if options.get("adj_x") else (depth, 1),
            (depth, 1) if options.get("adj_y") else (1, columns),
        )

    def each_matrix(self, code: LoopBuilder) -> AbstractContextManager[list[Expr]]:
        """With its number in each operand, and in the output."""
        return each_start(code, runs_of([tensor.shape[:-2] for tensor in self.node.inputs]), 3)


class FloatMatmul(Matmul):
    """Knobs: how `high` and `wide` a tile is."""

    name = "float_matmul"

    @classmethod
    def applies(cls, node: Node) -> bool:
        return node.kind == "BATCH_MATMUL" and has_only(node, "float32")

    def domains(self) -> Domains:
        rows, _, columns = matrix_sizes(self.node)
        return {"high": range(1, min(rows, 4) + 1), "wide": range(1, min(columns, 4) + 1)}

    def routine(self, knobs: Knobs) -> Routine:
        """`multiply_floats(rows, right, output)` makes a row of tiles."""
        (_, depth, columns), high, wide = matrix_sizes(self.node), knobs["high"], knobs["wide"]
        steps = dict(zip(("left_steps", "right_steps"), self.steps, strict=True))
        step = ops(load=high + wide, list=high + wide, floating=2 * high * wide, alu=3) + TURN
        work = math.ceil(columns / wide) * (depth * step + ops(store=high * wide, alu=4))
        return c_routine(
            "multiply_floats", work=work, depth=depth, columns=columns, **steps, **knobs
        )

    def build(self, knobs: Knobs) -> Kernel:
        node, code, high = self.node, LoopBuilder(), knobs["high"]
        (rows, depth, columns), (left_steps, _) = matrix_sizes(node), self.steps
        left, right, output = map(code.tensor, (*node.inputs, node.output))
        with (
            self.each_matrix(code) as (first, second, made),
            code.loop(math.ceil(rows / high), "i") as i,
        ):
            row = tirx.min(i * high, rows - high)
            code.call(
                self.routine(knobs),
                left.at(first * rows * depth + row * left_steps[0]),
                right.at(second * depth * columns),
                output.at((made * rows + row) * columns),
            )
        return code.finish()


class WidenedMatmul(Matmul):
    """Knobs: the columns in a `panel`, and how many pairs of products to `unroll`."""

    name = "widened_matmul"

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind != "BATCH_MATMUL" or not has_only(node, "int8"):
            return False
        rows, depth, columns = matrix_sizes(node)
        return min(rows, columns) > 1 and depth <= _DEEPEST and _scaling(node) is not None

    @property
    def _line(self) -> int:
        depth = matrix_sizes(self.node)[1]
        return depth + depth % 2

    def domains(self) -> Domains:
        columns = matrix_sizes(self.node)[2]
        panels = sorted({min(size, columns) for size in (2, 8, 16, 32, 64)})
        return {"panel": panels, "unroll": (1, 4, 8)}

    @property
    def _line_type(self) -> str:
        return "int16"

    def _multiplier(self, code: LoopBuilder, knobs: Knobs) -> tuple[Routine, list[Expr]]:
        """`multiply(rows, panel, output, *more)` for two rows, and those further arguments."""
        products = 4 if "dsp" in self.target.features else 8
        step = ops(load=products, load_run=2, multiply=products) + 2 / knobs["unroll"] * TURN
        tile = self._line // 2 * step + 4 * ops(high_multiply=1, saturate=1, alu=12, store=1)
        sizes = {"line": self._line, "columns": matrix_sizes(self.node)[2], **knobs}
        routine = c_routine("multiply_lines", work=math.ceil(knobs["panel"] / 2) * tile, **sizes)
        scaling = np.array(list((_scaling(self.node) or {}).values()), np.int32)
        return routine, [code.constant(scaling).at()]

    def build(self, knobs: Knobs) -> Kernel:
        node, code, line, panel = self.node, LoopBuilder(), self._line, knobs["panel"]
        rows, depth, columns = matrix_sizes(node)
        left, right, output = map(code.tensor, (*node.inputs, node.output))
        zeros = code.constant(np.array([tensor.zero_point for tensor in node.inputs], np.int32))
        two_rows = code.scratch(2 * line, self._line_type, "rows")
        some_columns = code.scratch(panel * line, self._line_type, "columns")
        left_steps, right_steps = self.steps
        widening = depth * ops(load=1, store=1, alu=3.5) + ops(alu=10)
        widen_rows, widen_columns = (
            c_routine(
                "widen_lines",
                name,
                lines * widening,
                lines=lines,
                steps=steps,
                depth=depth,
                line=line,
                source_type=node.output.dtype,
                line_type=self._line_type,
                negates=negates,
            )
            for name, lines, steps, negates in (
                ("widen_rows", 2, left_steps, self._line_type == "int32"),
                ("widen_columns", panel, right_steps, False),
            )
        )
        multiply, more = self._multiplier(code, knobs)
        with self.each_matrix(code) as (first, second, made):
            with code.loop(math.ceil(columns / panel), "panel") as number:
                column = tirx.min(number * panel, columns - panel)
                source = right.at(second * depth * columns + column * right_steps[0])
                code.call(widen_columns, source, some_columns.at(), zeros[1])
                with code.loop(math.ceil(rows / 2), "pair") as pair:
                    row = tirx.min(2 * pair, rows - 2)
                    source = left.at(first * rows * depth + row * left_steps[0])
                    code.call(widen_rows, source, two_rows.at(), zeros[0])
                    target = output.at((made * rows + row) * columns + column)
                    code.call(multiply, two_rows.at(), some_columns.at(), target, *more)
        return code.finish()


class Int16Matmul(WidenedMatmul):
    """Sums have 64 bits. Without the DSP's long pairs, lines are int32 and two products are added
    in a word. The rows are then negated, since four operands of -32768 would make 2**31."""

    name = "int16_matmul"

    @classmethod
    def applies(cls, node: Node) -> bool:
        if not is_centred_int16_layer(node, "BATCH_MATMUL"):
            return False
        rows, depth, columns = matrix_sizes(node)
        return min(rows, columns) > 1 and depth <= _DEEPEST and _factor(node) < 1

    def is_possible(self, knobs: Knobs) -> bool:
        """Larger CPUs have 64-bit registers, and their compilers make vectors of plain loops."""
        return self.target.is_microcontroller

    @property
    def _line_type(self) -> str:
        return "int16" if "dsp" in self.target.features else "int32"

    def _multiplier(self, code: LoopBuilder, knobs: Knobs) -> tuple[Routine, list[Expr]]:
        high = 1 if self.target.is_thumb1 else 2  # Rows at once.
        if self._line_type == "int16":
            step = ops(load=3, load_run=1, multiply=2)
        else:
            step = ops(load=4 + 4 / high, multiply=4, alu=8)
        step += 2 / high / knobs["unroll"] * (TURN + ops(alu=2))
        column = self._line // 2 * step + 2 * ops(high_multiply=2, saturate=1, alu=12, store=1)
        multiplier, shift = quantize_multiplier(_factor(self.node))
        routine = c_routine(
            "multiply_int16_lines",
            work=knobs["panel"] * column,
            line=self._line,
            line_type=self._line_type,
            high=high,
            columns=matrix_sizes(self.node)[2],
            multiplier=multiplier,
            shift=shift,
            **knobs,
        )
        return routine, []
