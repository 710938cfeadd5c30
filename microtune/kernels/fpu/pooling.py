"""Float max pools, eight channels at a time. Each window is cut down to the taps that lie in the
image, so no tap tests for padding."""

from tvm import tirx

from microtune.kernels.fpu.twins import with_twin
from microtune.kernels.nests.direct import each_row
from microtune.kernels.schedule import Bands, Description, Knobs, Schedule
from microtune.machine.isa.fpu import FLOATS, FloatAssembler
from microtune.machine.operands import post
from microtune.model.graph import Node
from microtune.model.window import Axis
from microtune.ops.expressions import fused_activation
from microtune.ops.pooling import pool_axes, taps_inside
from microtune.targets.target import Target
from microtune.targets.work import CALL, TURN, ops
from microtune.tir.kernel import Expr, Kernel, Routine
from microtune.tir.loops import LoopBuilder

_LANES = 8  # With fewer channels, a call for each pixel does not pay.


def _first_inside(axis: Axis, output: Expr) -> Expr:
    start = output * axis.stride - axis.before
    return tirx.max(start, 0) if axis.before else start


class FpuMaxPool(Schedule):
    name = "fpu_max_pool"
    makes_bands = True

    def __init__(self, node: Node, target: Target, bands: Bands | None = None) -> None:
        super().__init__(node, target, bands)
        self._rows, self._columns = pool_axes(node)
        self._channels = node.output.shape[3]
        self._is_line = 1 in (self._rows.taps, self._columns.taps)

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind != "MAX_POOL_2D" or node.output.dtype != "float32":
            return False
        has_taps = all((axis.reach.starts < axis.reach.ends).all() for axis in pool_axes(node))
        return has_taps and node.output.shape[3] >= _LANES and fused_activation(node) == "NONE"

    def describe(self, knobs: Knobs) -> Description:
        rows, columns = (
            (a.reach.ends - a.reach.starts).mean() for a in (self._rows, self._columns)
        )
        groups, compared = -(-self._channels // _LANES), float(rows * columns - 1)
        lane = compared * ops(word=1, floating=1, alu=3) + ops(word=2)
        lines = 1 if self._is_line else float(rows)
        group = compared * (ops(list=1, alu=1) + TURN) + lines * (ops(alu=4) + TURN)
        pixel = 0.5 * CALL + self._channels * lane + groups * (group + ops(list=2, alu=4) + TURN)
        return Description(self.node.output.size // self._channels * pixel, 0, 700)

    def build(self, knobs: Knobs) -> Kernel:
        code, rows, columns, channels = LoopBuilder(), self._rows, self._columns, self._channels
        data, output = code.tensor(self.node.inputs[0]), code.tensor(self.node.output)
        with (
            each_row(code, self.node.output.shape[0], rows.output, self.bands) as (n, y),
            code.loop(columns.output, "x") as x,
        ):
            top, left = n * rows.input + _first_inside(rows, y), _first_inside(columns, x)
            source = data.at((top * columns.input + left) * channels)
            target = output.at(((n * rows.output + y) * columns.output + x) * channels)
            taps = taps_inside(rows, y), taps_inside(columns, x)
            code.call(self._routine(), source, target, *taps)
        return code.finish()

    def _routine(self) -> Routine:
        pointers = "const float *source", "float *output"
        asm = FloatAssembler("pool_pixel", *pointers, "int32_t rows", "int32_t columns")
        pitch = self._columns.input * self._channels
        groups, rest = divmod(self._channels, _LANES)
        with asm.times(groups):
            self._pool(asm, _LANES, pitch)
        if rest:
            self._pool(asm, rest, pitch)
        return with_twin(asm.finish(), "pool_pixel", channels=self._channels, pitch=pitch)

    def _pool(self, asm: FloatAssembler, lanes: int, pitch: int) -> None:
        """So many channels. A window of one row or one column is a single line of taps."""
        source, output, rows, columns = asm.arguments
        tops, values = FLOATS[:lanes], FLOATS[_LANES:][:lanes]
        axis, count, step = self._columns, columns, self._channels
        if axis.taps == 1:
            axis, count, step = self._rows, rows, pitch
        tap, taps_left = asm.registers("tap", "taps left")

        def compare_line() -> None:
            with asm.when(taps_left, "ne", 0), asm.count_down(taps_left, most_turns=axis.taps):
                asm.load_floats(values, tap, moves=step == lanes)
                for top, value in zip(tops, values, strict=True):
                    asm.f32("cmp", value, top)
                    asm.vmrs("APSR_nzcv", "fpscr")
                    asm.emit("vmov.f32", top, value, condition="gt")
                asm.add_constant(tap, tap, 0 if step == lanes else 4 * step)

        asm.load_floats(tops, source)
        asm.add_constant(tap, source, 4 * (step - lanes))
        asm.sub(taps_left, count, 1)
        if self._is_line:
            compare_line()
        else:
            with asm.borrow("line", "rows left") as (line, rows_left):
                asm.add_constant(line, source, -4 * lanes)
                asm.mov(rows_left, rows)
                with asm.count_down(rows_left, most_turns=self._rows.taps):
                    compare_line()
                    asm.add_constant(line, line, 4 * pitch)
                    asm.mov(tap, line)
                    asm.mov(taps_left, columns)
        asm.vstmia(tuple(tops), post(output, 4 * lanes))
        asm.release(tap, taps_left)
