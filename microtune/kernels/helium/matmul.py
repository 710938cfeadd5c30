"""BATCH_MATMUL of two activations on Helium. A call makes four columns, for every row."""

from abc import abstractmethod
from functools import cached_property

from tvm import tirx

from microtune.kernels.c.matmul import Matmul
from microtune.kernels.helium import integers
from microtune.kernels.helium.epilogue import LANES
from microtune.kernels.helium.vectors import Stream, Value, VectorCode, widest_lanes
from microtune.kernels.nests.elementwise import has_only
from microtune.kernels.schedule import Knobs
from microtune.model.graph import Node
from microtune.model.quantization import output_factors, quantize_multiplier
from microtune.ops.convolution import matrix_sizes
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder

_ROWS, _UNROLL = 4, 4
_SHALLOWEST_DOT = 8


class _ByColumns(Matmul):
    @property
    def scratch_bytes(self) -> int:
        return 0

    @abstractmethod
    def code(self) -> VectorCode:
        """Its pointers are the two operands, the output, and any scratch."""

    def build(self, knobs: Knobs) -> Kernel:
        node, loops = self.node, LoopBuilder()
        rows, depth, columns = matrix_sizes(node)
        left, right, output = map(loops.tensor, (*node.inputs, node.output))
        scratch = [loops.scratch(self.scratch_bytes, "int8").at()] if self.scratch_bytes else []
        with (
            self.each_matrix(loops) as (first, second, made),
            loops.loop(-(-columns // LANES), "j") as j,
        ):
            column = tirx.min(j * LANES, max(columns - LANES, 0))
            self.code().finish().call(
                loops,
                left.at(first * rows * depth),
                right.at(second * depth * columns + column * self.steps[1][0]),
                output.at(made * rows * columns + column),
                *scratch,
            )
        return loops.finish()

    def spread_columns(self, right: Stream, output: Stream) -> None:
        columns = matrix_sizes(self.node)[2]
        right.spaced(self.steps[1][0], columns)
        output.spaced(1, columns)

    def finished(self, code: VectorCode, total: Value) -> Value:
        node = self.node
        if node.output.dtype == "float32":
            return total
        factor = output_factors(node.inputs[0], node.inputs[1], node.output)[0]
        return integers.requantized(code, total, quantize_multiplier(factor), node.output)


class VectorMatmul(_ByColumns):
    """Each element of the left matrix multiplies the lanes as a scalar, and nothing is copied.

    In int8 its zero point is a row of its own, whose sums start those of the others.
    """

    name = "helium_matmul"

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_typed = has_only(node, "int8") or has_only(node, "float32")
        return node.kind == "BATCH_MATMUL" and is_typed

    def code(self) -> VectorCode:
        node, (rows, depth, columns) = self.node, matrix_sizes(self.node)
        code = VectorCode("multiply", **dict.fromkeys(("x", "y", "output"), node.output.dtype))
        (left, right, output), (left_steps, right_steps) = code.streams, self.steps
        self.spread_columns(right, output)
        start = code.zeros()
        if zero_point := node.inputs[0].zero_point:
            for piece in code.unrolled(depth, _UNROLL, {right: right_steps[1]}):
                for k in piece:
                    code.op("vmla.s32", start, self._row(code, k), code.scalar(-zero_point))
        for piece in code.unrolled(rows, _ROWS, {left: left_steps[0], right: 0, output: columns}):
            self._tile(code, {row: code.op("vand", start, start) for row in piece})
        return code

    def _row(self, code: VectorCode, k: int) -> Value:
        """Of the right matrix."""
        y = code.streams[1].load(k * self.steps[1][1])
        return code.plus(y, -self.node.inputs[1].zero_point)

    def _tile(self, code: VectorCode, sums: dict[int, Value]) -> None:
        (left, right, output), (left_steps, right_steps) = code.streams, self.steps
        _, depth, columns = matrix_sizes(self.node)
        product = "vfma.f32" if output.dtype == "float32" else "vmla.s32"
        with code.asm.borrow(*["x"] * len(sums)) as factors:
            steps = {left: left_steps[1], right: right_steps[1]}
            for piece in code.unrolled(depth, _UNROLL * (1 + (depth < 16)), steps):
                for k in piece:
                    y = self._row(code, k)
                    for (row, total), x in zip(sums.items(), factors, strict=True):
                        left.load_scalar(x, row * left_steps[0] + k * left_steps[1])
                        code.op(product, total, y, x)
        for row, result in [(row, self.finished(code, total)) for row, total in sums.items()]:
            output.store(result, row * columns)


class DotMatmul(_ByColumns):
    """int8 by VMLADAV, with the four columns copied into lines. With zero points a and b:

        sum((x - a) * (y - b))  =  sum(x * y)  -  sum(x * b)  -  a * sum(y - b)

    The last term is worked out during the copy. A row's last vector is moved back to end where the
    row does, and the lines have zeros for what it reads again.
    """

    name = "helium_dot_matmul"

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind != "BATCH_MATMUL" or not has_only(node, "int8") or node.options.get("adj_x"):
            return False
        return matrix_sizes(node)[1] >= _SHALLOWEST_DOT

    @cached_property
    def _depth(self) -> int:
        return matrix_sizes(self.node)[1]

    @property
    def _lanes(self) -> int:
        return widest_lanes(1, self._depth)

    @property
    def _line(self) -> int:
        return self._depth + -self._depth % self._lanes

    @property
    def scratch_bytes(self) -> int:
        return LANES * self._line

    def code(self) -> VectorCode:
        pointers = dict.fromkeys(("x", "y", "output", "lines"), "int8")
        code, (rows, depth, columns) = (
            VectorCode("multiply", 5, **pointers),
            matrix_sizes(self.node),
        )
        left, right, output, lines = code.streams
        self.spread_columns(right, output)
        start = self._copy_columns(code)
        left.lanes = lines.lanes = self._lanes
        is_short = self._line == self._lanes
        held = [lines.load(column * self._line) for column in range(LANES * is_short)]
        for piece in code.unrolled(rows, 1 + is_short, {left: depth, output: columns, lines: 0}):
            results = [self.finished(code, self._sums(code, row, start, held)) for row in piece]
            for row, result in zip(piece, results, strict=True):
                output.store(result, row * columns)
        return code

    def _copy_columns(self, code: VectorCode) -> Value:
        """Returns the last term."""
        (_, right, _, lines), step, total = code.streams, self.steps[1][1], code.zeros()
        whole, repeated = self._depth // self._lanes * self._lanes, self._line - self._depth
        lines.spaced(self._line)
        for piece in code.unrolled(whole + repeated, _UNROLL, {lines: 1}, whole):
            for k in piece:
                lines.store(total, k)
        for first, end, gap in ((0, whole, 0), (whole, self._depth, repeated)):
            for piece in code.unrolled(end, _UNROLL, {right: step, lines: 1}, first):
                for k in piece:
                    code.update("vadd.i32", total, y := right.load(k * step))
                    lines.store(y, k + gap)
        lines.spaced(1)
        a, b = (tensor.zero_point for tensor in self.node.inputs)
        return code.op("vmul.i32", code.plus(total, -b * self._depth), code.scalar(-a))

    def _sums(self, code: VectorCode, row: int, start: Value, held: list[Value]) -> Value:
        (left, _, _, lines), lanes, b = code.streams, self._lanes, self.node.inputs[1].zero_point

        def multiply(step: int, is_first: bool = False, repeated: int = 0) -> None:
            x = left.load(row * self._depth + step * lanes - repeated)
            product = f"vmladav{'a' * (not is_first)}.s{128 // lanes}"
            for column, total in enumerate(code.sums[:LANES]):
                y = held[column] if held else lines.load(column * self._line + step * lanes)
                code.asm.emit(product, total, x, y)
            if b:
                zero_points = code.vector([0] * repeated + [b] * (lanes - repeated), lanes)
                code.asm.emit(product, code.sums[LANES], x, zero_points)

        multiply(0, is_first=True)
        for piece in code.unrolled(self._depth // lanes, 2, {left: lanes, lines: lanes}, first=1):
            for step in piece:
                multiply(step)
        if repeated := self._line - self._depth:
            multiply(self._depth // lanes, repeated=repeated)
        total = code.op("vmov.even", code.value(), *code.sums[0:LANES:2])
        total = code.op("vadd.i32", code.op("vmov.odd", total, *code.sums[1:LANES:2]), start)
        return code.op("vsub.i32", total, code.sums[LANES]) if b else total
