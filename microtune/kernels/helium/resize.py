"""RESIZE_BILINEAR on Helium, a pixel at a time. The lanes are neighbouring channels."""

import numpy as np

from microtune.kernels.helium.epilogue import LANES
from microtune.kernels.helium.vectors import Stream, Value, VectorCode
from microtune.kernels.nests.direct import each_row
from microtune.kernels.schedule import Knobs, Schedule
from microtune.machine.operands import at
from microtune.model.graph import Node
from microtune.ops.resize import neighbours
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder

_UNIT_BITS = 10  # Of an integer weight.


class VectorBilinear(Schedule):
    """An output row's two input rows are blended into one, and then its pixels are.

    In int8 the blended row keeps every bit, in int32, so only the second blend rounds.
    """

    name = "helium_bilinear"
    makes_bands = True

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_typed = node.kind == "RESIZE_BILINEAR" and node.output.dtype in ("int8", "float32")
        return is_typed and node.output.shape[3] >= LANES

    @property
    def _wide(self) -> str:
        return "float32" if self.node.output.dtype == "float32" else "int32"

    def _table(self, axis: int, step: int) -> np.ndarray:
        """For each output: where its two inputs start, and their weights."""
        ends, second = neighbours(self.node, axis)
        first = (1 if self._wide == "float32" else 1 << _UNIT_BITS) - second
        weights = np.column_stack([first, second]).astype(self._wide).view(np.int32)
        return np.column_stack([ends * step, weights]).astype(np.int32)

    def build(self, knobs: Knobs) -> Kernel:
        node, loops = self.node, LoopBuilder()
        (batch, high, wide, depth), (_, rows, columns, _) = node.inputs[0].shape, node.output.shape
        data, output = loops.tensor(node.inputs[0]), loops.tensor(node.output)
        down = loops.constant(self._table(1, wide * depth * node.output.item_bytes))
        across = loops.constant(self._table(2, 4 * depth))
        line = loops.scratch(wide * depth, self._wide, "line")
        rows_code = self._blend("blend_rows", node.output.dtype, self._wide, 1, wide * depth)
        pixels_code = self._blend("blend_pixels", self._wide, node.output.dtype, columns, depth)
        with each_row(loops, batch, rows, self.bands) as (n, y):
            image, row = data.at(n * high * wide * depth), (n * rows + y) * columns * depth
            rows_code.finish().call(loops, line.at(), image, down.at(4 * y))
            pixels_code.finish().call(loops, output.at(row), line.at(), across.at())
        return loops.finish()

    def _blend(self, name: str, source: str, result: str, count: int, length: int) -> VectorCode:
        """Makes so many runs, each from the two that the next entry of a table names."""
        code = VectorCode(name, output=result, source=source, entries="int32")
        asm, (output, start, entries) = code.asm, code.streams
        pointers, weights = asm.registers("x", "y", bank="low"), asm.registers("weight", "weight")
        with code.loop(count, {output: length}):
            for number, register in enumerate((*pointers, *weights)):
                asm.ldr(register, at(entries.pointer, 4 * number))
            asm.add(entries.pointer, entries.pointer, 16)
            for pointer in pointers:
                asm.add(pointer, pointer, start.pointer)
            x, y = (Stream(code, pointer, source) for pointer in pointers)

            def make(index: int) -> dict[Stream, Value]:
                is_float = source == "float32"
                total = code.op("vmul.f32" if is_float else "vmul.i32", x.load(index), weights[0])
                code.op("vfma.f32" if is_float else "vmla.s32", total, y.load(index), weights[1])
                if result == "int8":  # Halves go away from zero.
                    total = code.op("vadd.i32", total, code.op("vshr.s32", total, 31))
                    total = code.op("vrshr.s32", total, 2 * _UNIT_BITS)
                return {output: total}

            code.sweep(length, dict.fromkeys((x, y, output), 1), make)
        return code
