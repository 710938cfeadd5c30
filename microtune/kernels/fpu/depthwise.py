"""Float depthwise convolutions, a channel at a time, in tiles along a row.

weights     [bias][row 0: w0 w1 w2][row 1] ...       for each channel
registers   [2 products][sums][inputs under one row of the tile][bias][weights]

vldmia    r5, {s10, ..., s19}       ten inputs serve eight outputs
vmul.f32  s0, s10, s21
vmul.f32  s1, s11, s21
vadd.f32  s2, s2, s0
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from microtune.kernels.epilogue import Epilogue
from microtune.kernels.fpu.epilogue import Clamp
from microtune.kernels.fpu.twins import with_twin
from microtune.kernels.nests.planes import PlanarLayer, Plane, PlaneCall
from microtune.kernels.schedule import EITHER, FLOAT32, Domains, Knobs
from microtune.kernels.weights.layout import records
from microtune.machine.cursor import Cursor
from microtune.machine.isa.fpu import FREE, FloatAssembler, Floats
from microtune.machine.operands import Register, at
from microtune.model.convolution import Convolution
from microtune.targets.work import TURN, Work, flash_reads, ops, refetch
from microtune.tir.kernel import Routine
from microtune.tir.loops import Array, LoopBuilder

_COPIED_AT_ONCE = 6


@dataclass(frozen=True)
class FloatPlane:
    plane: Plane
    conv: Convolution
    holds_weights: bool
    dtype: ClassVar[str] = "float32"

    @property
    def _span(self) -> int:
        """The inputs under one row of a tile."""
        columns = self.plane.image.columns
        return (self.plane.width - 1) * columns.stride + columns.span

    @property
    def _rows_written_out(self) -> int:
        return self.plane.image.rows.taps if self.holds_weights else 1

    @property
    def _held(self) -> int:
        return self._rows_written_out * self.plane.image.columns.taps

    @property
    def _taps(self) -> int:
        return self.conv.rows.taps * self.conv.columns.taps

    @cached_property
    def _clamp(self) -> Clamp:
        return Clamp(Epilogue.of(self.conv.node))

    @property
    def is_possible(self) -> bool:
        registers = self.plane.width + self._span + 1 + self._held
        return registers <= len(FREE)

    @property
    def _tile_bytes(self) -> int:
        each = 8 * self._held + 4 + self._clamp.code_bytes
        return self.plane.width * each + 8 * self._rows_written_out + 50

    @property
    def flash_bytes(self) -> int:
        return 4 * self.plane.channels * (1 + self._taps) + self._tile_bytes + 400

    @property
    def work(self) -> Work:
        plane, rows, columns = self.plane, self.plane.image.rows, self.plane.image.columns
        row = ops(floating=2 * plane.width * columns.taps, list=1, word=self._span, alu=2)
        row += (not self.holds_weights) * (ops(list=1, word=columns.taps) + TURN)
        tile = rows.taps * row + plane.width * (ops(alu=1) + self._clamp.work) + 3 * TURN
        tiles = plane.band * plane.strips
        copying = plane.copied_columns * ops(load=1, load_run=0.7, store=1) + ops(alu=8)
        work = min(plane.rows, rows.input) * copying + tiles * tile.looped(self._tile_bytes)
        work += flash_reads(4 + 4 * self._taps, 1 if self.holds_weights else tiles)
        return (
            work + refetch(self._tile_bytes + 200) + ops(word=self._held, alu=7 * plane.band + 25)
        )

    def pack(self, weights: np.ndarray) -> np.ndarray:
        bias = self._clamp.epilogue.bias[:, None]
        return records(bias, weights).view(np.float32)

    def emit_fill(self, code: LoopBuilder, plane: Array, size: int, value: int) -> None:
        with code.loop(size) as index:
            code.store(plane, index, value)

    def emit(self, code: LoopBuilder, call: PlaneCall) -> None:
        pointers = call.source, call.target, call.output, call.weights, call.plane
        code.call(self._routine(), *pointers, call.input_rows, call.output_rows)

    def _routine(self) -> Routine:
        asm = FloatAssembler(
            "filter",
            *("const float *source", "float *target", "float *output", "const float *weights"),
            *("const float *plane", "int32_t input_rows", "int32_t output_rows"),
        )
        source, target, output, weights = asm.arguments
        with asm.repeat(self.plane.channels):
            self._emit_copy(asm, source, target)
            self._emit_rows(asm, output, weights)
            for pointer, step in ((source, 1), (output, 1), (weights, 1 + self._taps)):
                asm.add_constant(pointer, pointer, 4 * step)
        return with_twin(asm.finish(), "filter", plane=self.plane, limits=self._clamp.limits)

    def _emit_copy(self, asm: FloatAssembler, source: Register, target: Register) -> None:
        plane, (row_step, step) = self.plane, self.plane.image.input_steps
        at_once = min(_COPIED_AT_ONCE, 1 + 1023 // step)
        rounds, rest = divmod(plane.copied_columns, at_once)
        with asm.borrow("reading", "writing", "rows", *["word"] * at_once) as registers:
            reading, writing, rows, *words = registers

            def copy(count: int) -> None:
                for index, word in enumerate(words[:count]):
                    asm.ldr(word, at(reading, 4 * index * step))
                for index, word in enumerate(words[:count]):
                    asm.str(word, at(writing, 4 * index))

            asm.mov(reading, source)
            asm.mov(writing, target)
            asm.load_argument(rows, 5)
            with asm.count_down(rows):
                if rounds:
                    with asm.times(rounds):
                        copy(at_once)
                        asm.add_constant(reading, reading, 4 * at_once * step)
                        asm.add_constant(writing, writing, 4 * at_once)
                copy(rest)
                asm.add_constant(reading, reading, 4 * (row_step - rounds * at_once * step))
                asm.add_constant(writing, writing, 4 * (plane.pitch - rounds * at_once))

    def _emit_rows(self, asm: FloatAssembler, output: Register, weights: Register) -> None:
        plane, image = self.plane, self.plane.image
        (row_step, step), stride = image.output_steps, image.columns.stride
        bias, *held = FREE[plane.width + self._span :][: 1 + self._held]
        covered = plane.strips * plane.width
        asm.load_floats([bias, *held] if self.holds_weights else [bias], weights, moves=False)
        with asm.borrow("inputs", "outputs", "rows", "strips") as (inputs, outputs, rows, strips):
            asm.load_argument(inputs, 4)
            asm.load_argument(rows, 6)
            asm.mov(outputs, output)
            with asm.count_down(rows):
                with asm.count_down(strips, plane.strips):
                    if excess := covered - image.columns.output:  # The last tile is moved back.
                        with asm.when(strips, "eq", 1):
                            asm.add_constant(inputs, inputs, -4 * excess * stride)
                            asm.add_constant(outputs, outputs, -4 * excess * step)
                    self._emit_sums(asm, inputs, weights, bias, held)
                    cursor = Cursor(asm, outputs)
                    sums = {index * step: FREE[index] for index in range(plane.width)}
                    self._clamp.store(asm, cursor, sums)
                    cursor.step(4 * plane.width * step)
                next_row = image.rows.stride * plane.pitch - image.columns.output * stride
                asm.add_constant(inputs, inputs, 4 * next_row)
                asm.add_constant(outputs, outputs, 4 * (row_step - image.columns.output * step))

    def _emit_sums(
        self, asm: FloatAssembler, inputs: Register, weights: Register, bias: Register, held: Floats
    ) -> None:
        """Leaves `inputs` at the next tile's."""
        plane, rows, columns = self.plane, self.plane.image.rows, self.plane.image.columns
        sums, values = FREE[: plane.width], FREE[plane.width :][: self._span]
        for total in sums:
            asm.f32("mov", total, bias)
        with asm.borrow("taps") as (taps,):
            if not self.holds_weights:
                asm.add(taps, weights, 4)
            with asm.times(rows.taps // self._rows_written_out):
                for row in range(self._rows_written_out):
                    if not self.holds_weights:
                        asm.load_floats(held, taps)
                    asm.load_floats(values, inputs, moves=False)
                    asm.add_constant(inputs, inputs, 4 * rows.dilation * plane.pitch)
                    for tap in range(columns.taps):
                        under = values[tap * columns.dilation :: columns.stride]
                        for total, value in zip(sums, under, strict=False):
                            asm.multiply_add(total, value, held[row * columns.taps + tap])
                asm.settle()
        down = rows.taps * rows.dilation * plane.pitch
        asm.add_constant(inputs, inputs, 4 * (plane.width * columns.stride - down))


class FloatDepthwise(PlanarLayer):
    """Its own knob is `holds_weights`: a channel's stay in registers, and are not read by row."""

    name = "fpu_depthwise"
    types = FLOAT32
    can_reorder = True

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.is_depthwise and super().suits(conv)

    def own_domains(self) -> Domains:
        return {"holds_weights": EITHER}

    def filter(self, plane: Plane, knobs: Knobs) -> FloatPlane:
        return FloatPlane(plane, self.conv, knobs["holds_weights"])
