"""BATCH_MATMUL of two activations on Helium, read where they lie.

The lanes are four columns of the right matrix, which each row's element multiplies as a scalar:

    vldrw.u32  y, [right]          ldr  x, [left]          vfma.f32  row, y, x

In int8 the left matrix's zero point is a row of its own, whose sums start those of the others.
"""

from collections.abc import Callable

from tvm import tirx

from microtune.kernels.c.matmul import Matmul
from microtune.kernels.helium import integers
from microtune.kernels.helium.epilogue import LANES
from microtune.kernels.helium.vectors import Value, VectorCode
from microtune.kernels.nests.elementwise import has_only
from microtune.kernels.schedule import Knobs
from microtune.model.graph import Node
from microtune.model.quantization import output_factors, quantize_multiplier
from microtune.ops.convolution import matrix_sizes
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder

_ROWS, _UNROLL = 4, 4


class VectorMatmul(Matmul):
    name = "helium_matmul"

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_typed = has_only(node, "int8") or has_only(node, "float32")
        return node.kind == "BATCH_MATMUL" and is_typed

    def build(self, knobs: Knobs) -> Kernel:
        node, loops = self.node, LoopBuilder()
        (rows, depth, columns), right_steps = matrix_sizes(node), self.steps[1]
        left, right, output = map(loops.tensor, (*node.inputs, node.output))
        with (
            self.each_matrix(loops) as (first, second, made),
            loops.loop(-(-columns // LANES), "j") as j,
        ):
            column = tirx.min(j * LANES, max(columns - LANES, 0))
            self._code().finish().call(
                loops,
                left.at(first * rows * depth),
                right.at(second * depth * columns + column * right_steps[0]),
                output.at(made * rows * columns + column),
            )
        return loops.finish()

    def _code(self) -> VectorCode:
        """Every row, for four columns."""
        node, (rows, _, columns) = self.node, matrix_sizes(self.node)
        code = VectorCode("multiply", **dict.fromkeys(("x", "y", "output"), node.output.dtype))
        (left, right, output), (left_steps, right_steps) = code.streams, self.steps
        right.spaced(right_steps[0], columns)
        output.spaced(1, columns)
        start: Callable[[], Value] = code.zeros
        if zero_point := node.inputs[0].zero_point:
            total = code.zeros()
            for piece in code.unrolled(matrix_sizes(node)[1], _UNROLL, {right: right_steps[1]}):
                for k in piece:
                    code.op("vmla.s32", total, self._column(code, k), code.scalar(-zero_point))
            start = lambda: code.op("vand", total, total)  # noqa: E731
        for piece in code.unrolled(rows, _ROWS, {left: left_steps[0], right: 0, output: columns}):
            for first in piece[::_ROWS]:
                self._tile(code, {row: start() for row in range(first, piece.stop)[:_ROWS]})
        return code

    def _column(self, code: VectorCode, k: int) -> Value:
        return code.plus(
            code.streams[1].load(k * self.steps[1][1]), -self.node.inputs[1].zero_point
        )

    def _tile(self, code: VectorCode, sums: dict[int, Value]) -> None:
        node, (left, right, output) = self.node, code.streams
        (_, depth, columns), (left_steps, right_steps) = matrix_sizes(node), self.steps
        is_float, unroll = node.output.dtype == "float32", 2 * _UNROLL if depth < 16 else _UNROLL
        with code.asm.borrow(*["x"] * len(sums)) as factors:
            for piece in code.unrolled(depth, unroll, {left: left_steps[1], right: right_steps[1]}):
                for k in piece:
                    y = self._column(code, k)
                    for (row, total), x in zip(sums.items(), factors, strict=True):
                        left.load_scalar(x, row * left_steps[0] + k * left_steps[1])
                        code.op("vfma.f32" if is_float else "vmla.s32", total, y, x)
        if not is_float:
            scaling = quantize_multiplier(output_factors(*node.inputs, node.output)[0])
            sums = {
                row: integers.requantized(code, total, scaling, node.output)
                for row, total in sums.items()
            }
        for row, total in sums.items():
            output.store(total, row * columns)
