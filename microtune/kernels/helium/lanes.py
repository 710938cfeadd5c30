"""The tiles that keep a channel in each lane: the float matrix product, and depthwise filters.

weights  [tap 0: c0 c1 c2 c3][tap 1: c0 c1 c2 c3] ...

float product                       depthwise filter
ldr       x, [inputs], #4           vldrb.s32  x, [inputs], #channels
vfma.f32  sums, w, x                vmul.i32   x, x, w
                                    vadd.i32   sums, sums, x
"""

from itertools import cycle

import numpy as np

from microtune.kernels.helium.gather import VECTOR_BYTES
from microtune.kernels.helium.tile import Pointers, VectorTile
from microtune.machine.isa.helium import HeliumAssembler
from microtune.machine.isa.thumb2 import LONGEST_UPDATE
from microtune.machine.operands import Register, at, post
from microtune.targets.work import Work, ops

_WIDENING_LOADS = {"int8": "vldrb.s32", "int16": "vldrh.s32", "float32": "vldrw.u32"}


class _LaneTile(VectorTile):
    def _start(self, asm: HeliumAssembler, sums: list[Register], table: Register) -> None:
        for number, vector in enumerate(sums):
            asm.emit("vldrw.u32", vector, at(table, self.constants_offset(number % self.groups)))

    def _end(
        self, asm: HeliumAssembler, sums: list[Register], pointers: Pointers, spares: list[Register]
    ) -> None:
        for group in range(self.groups):
            offset = self.constants_offset(group)
            self.finish.emit(asm, sums[group :: self.groups], pointers.table, offset, spares)
        self.store(asm, sums, pointers, spares[0])

    @property
    def _finishing(self) -> int:
        """Instructions."""
        return self.vectors * (1 + self.finish.instructions) + self.groups * len(self.finish.table)


class FloatTile(_LaneTile):
    """A step is one input from each run."""

    @property
    def steps(self) -> int:
        return self.patches.run_size

    @property
    def block_bytes(self) -> int:
        return 4 * self.steps * self.patches.runs * self.channels

    @property
    def loop_bytes(self) -> int:
        step = self.patches.runs * (self.vectors + self.pixels + self.groups)
        return 4 * (self.written_steps * step + self._finishing + 12)

    def work(self, from_flash: bool) -> Work:
        step = max(self.vectors, (self.vectors + self.pixels + self.groups) / 2, self.groups + 0.5)
        vectors = self.steps * self.patches.runs * step + self._finishing
        return ops(vector=vectors, alu=4 * self.rounds + 8)

    def weights(self) -> np.ndarray:
        matrix = self.patches.matrix(1).transpose(0, 2, 1)
        return matrix.reshape(len(matrix), -1, 1)

    def emit_tiles(self, asm: HeliumAssembler, pointers: Pointers) -> None:
        sums = asm.registers(*["sums"] * self.vectors, bank="q")
        weights = asm.registers(*["weights"] * max(self.groups, 2), bank="q")
        inputs, runs = asm.registers(*["input"] * self.pixels), self.patches.runs

        def emit_steps(count: int) -> None:
            free = cycle(weights)
            for turn in range(count * runs):
                run_step = 4 * self.patches.run_step
                step = run_step if (turn + 1) % runs else 4 - (runs - 1) * run_step
                is_near = abs(step) <= LONGEST_UPDATE
                for value, pointer in zip(inputs, pointers.inputs, strict=True):
                    asm.ldr(value, post(pointer, step * is_near))
                    asm.add_constant(pointer, pointer, step * (not is_near))
                for group, vector in zip(range(self.groups), free, strict=False):
                    asm.walk("vldrw.u32", vector, pointers.weights, VECTOR_BYTES)
                    for total, value in zip(sums[group :: self.groups], inputs, strict=True):
                        asm.emit("vfma.f32", total, vector, value)

        with asm.times(self.tiles):
            self._start(asm, sums, pointers.table)
            emit_steps(self.lead)
            if self.rounds:
                with asm.times(self.rounds):
                    emit_steps(self.unroll)
            for pointer in pointers.inputs:
                asm.add_constant(pointer, pointer, self.tile_step - 4 * self.steps)
            asm.add_constant(pointers.weights, pointers.weights, -self.block_bytes)
            self._end(asm, sums, pointers, weights[:2])


class FilterTile(_LaneTile):
    """Its one step is the whole window."""

    pointer_bank, reads_own_channels = "low", True

    @property
    def steps(self) -> int:
        return 1

    @property
    def _taps(self) -> int:
        return self.patches.image.rows.taps * self.patches.image.columns.taps

    @property
    def _tap_offsets(self) -> list[int]:
        """In bytes, from a pixel's first."""
        patches, image = self.patches, self.patches.image
        return [
            (column * patches.run_step + row * patches.conv.group_depth) * self.input_bytes
            for column in range(image.columns.taps)
            for row in range(image.rows.taps)
        ]

    @property
    def _is_float(self) -> bool:
        return self.finish.dtype == "float32"

    @property
    def block_bytes(self) -> int:
        return self._taps * self.channels * (4 if self._is_float else 1)

    @property
    def _instructions(self) -> int:
        is_far = self.patches.conv.group_depth > 127
        return self._taps * (1 + self.pixels * (3 - self._is_float + is_far)) + self._finishing

    @property
    def loop_bytes(self) -> int:
        return 4 * (self._instructions + 12)

    def work(self, from_flash: bool) -> Work:
        return ops(vector=self._instructions / 2, alu=8)

    def weights(self) -> np.ndarray:
        weights = self.patches.conv.weights
        by_column = weights if self.patches.image.is_transposed else weights.transpose(0, 2, 1, 3)
        return by_column.reshape(len(weights), -1, 1)

    def emit_tiles(self, asm: HeliumAssembler, pointers: Pointers) -> None:
        conv, offsets = self.patches.conv, self._tap_offsets
        sums = asm.registers(*["sums"] * self.pixels, bank="q")
        weights, *inputs = asm.registers("weights", *["inputs"] * 3, bank="q")
        free, tap_bytes = cycle(inputs), self.block_bytes // self._taps
        with asm.times(self.tiles):
            self._start(asm, sums, pointers.table)
            for tap, step in enumerate(np.diff([*offsets, self.tile_step]).tolist(), start=1):
                onward = tap_bytes - self.block_bytes * (tap == self._taps)
                asm.walk(
                    _WIDENING_LOADS[conv.weights.dtype.name], weights, pointers.weights, onward
                )
                for total, pointer, value in zip(sums, pointers.inputs, free, strict=False):
                    asm.walk(_WIDENING_LOADS[conv.input.dtype], value, pointer, step)
                    if self._is_float:
                        asm.emit("vfma.f32", total, value, weights)
                    else:
                        asm.emit("vmul.i32", value, value, weights)
                        asm.emit("vadd.i32", total, total, value)
            self._end(asm, sums, pointers, inputs[:2])
