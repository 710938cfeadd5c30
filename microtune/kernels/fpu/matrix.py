"""Float convolutions and dense layers, as tiles of sums in the FPU's registers.

    a block of weights   [first channel][biases][k0: c0 c1 c2 c3][k1: c0 c1 c2 c3] ...
    registers            [2 products][sums: pixels x channels][inputs of a few k][weights]

A few inputs of each pixel are held, and the weights stream past them:

    vldmia    r4!, {s18, s19}           two inputs of pixel 0, and so on for the others
    vldmia    r1!, {s26, s27, s28, s29}
    vmul.f32  s0, s18, s26
    vmul.f32  s1, s20, s26
    vadd.f32  s2, s2, s0

Where neighbours share inputs, each k has the weights of all the window's columns.
"""

from functools import cache, cached_property
from itertools import product

import numpy as np
from tvm import tirx

from microtune.kernels.fpu.epilogue import Clamp
from microtune.kernels.fpu.gather import FloatGather
from microtune.kernels.fpu.twins import with_twin
from microtune.kernels.nests.matrix import TileCall
from microtune.kernels.nests.matrix_layer import MatrixLayer, MatrixTile, Shape
from microtune.kernels.schedule import FLOAT32, Knobs
from microtune.kernels.weights.layout import records
from microtune.kernels.weights.storage import Dense
from microtune.machine.cursor import Cursor
from microtune.machine.isa.fpu import FREE, FloatAssembler
from microtune.machine.operands import Address, Register, lsl, post
from microtune.model.window import Axis
from microtune.targets.work import TURN, Work, ops
from microtune.tir.kernel import Expr, Routine
from microtune.tir.loops import LoopBuilder

_MOST_POINTERS = 10


@cache
def _loading(columns: int, weights: int, free: int, steps: int) -> tuple[int, int]:
    """The fewest load instructions for some steps, and how many steps' inputs are then held."""

    def loads(held: int) -> int:
        sizes = (min(held, steps - first) for first in range(0, steps, held))
        return sum(columns - (-size * weights // (free - held * columns)) for size in sizes)

    return min((loads(held), held) for held in range(1, (free - 1) // columns + 1))


class FloatTile(MatrixTile):
    """A step is one input of each run of the patches."""

    @cached_property
    def _columns(self) -> list[int]:
        """Where the runs start. Each has a pointer."""
        pairs = product(range(self.pixels), range(self.patches.runs))
        return sorted({self._column(pixel, run) for pixel, run in pairs})

    def _column(self, pixel: int, run: int) -> int:
        return pixel * self.patches.pixel_step + run * self.patches.run_step

    @property
    def _sums(self) -> int:
        return self.pixels * self.channels

    @property
    def _step_weights(self) -> int:
        return self.patches.runs * self.channels

    @property
    def _clamp(self) -> Clamp:
        return Clamp(self.epilogue)

    @cached_property
    def skips_padding(self) -> bool:
        """Whether the rows of the window that miss the image are left out. With a run for each
        column, they are the two ends of every run."""
        patches, rows = self.patches, self.patches.image.rows
        is_by_row = patches.run_size == patches.column_size and rows.dilation == 1
        is_whole = patches.conv.group_depth % self.unroll == 0
        return is_by_row and is_whole and 0 < max(rows.before, rows.after) < rows.taps

    def emit(self, code: LoopBuilder, call: TileCall, *more: Expr) -> None:
        """Skipping needs the first row of the window that is in the image, and how many are."""
        image, rows = self.patches.image, self.patches.image.rows
        if self.skips_padding:
            row = call.first_output // image.output_steps[0] % rows.output
            top = row * rows.stride - rows.before
            first = tirx.max(-top, 0)
            more = first, tirx.min(rows.input - top, rows.taps) - first
        super().emit(code, call, *more)

    @property
    def is_possible(self) -> bool:
        return len(self._columns) <= min(_MOST_POINTERS, len(FREE) - self._sums - 1)

    @property
    def steps(self) -> int:
        return self.patches.run_size

    @property
    def block_bytes(self) -> int:
        return 4 * (1 + self.channels + self.steps * self._step_weights)

    def _loads(self, steps: int) -> tuple[int, int]:
        return _loading(len(self._columns), self._step_weights, len(FREE) - self._sums, steps)

    def _instructions(self, steps: int) -> int:
        return 2 * steps * self.pixels * self._step_weights + self._loads(steps)[0]

    @cached_property
    def loop_bytes(self) -> int:
        products = self._instructions(self.unroll) + self._instructions(self.steps % self.unroll)
        ends = self._sums * (4 + self._clamp.code_bytes) + 4 * len(self._columns) + 50
        return 4 * products + ends

    def work(self, from_flash: bool) -> Work:
        turns, rest = divmod(self.steps, self.unroll)
        summing = turns * TURN + ops(
            floating=2 * self.steps * self.pixels * self._step_weights,
            list=turns * self._loads(self.unroll)[0] + self._loads(rest)[0],
            word=self.steps * (len(self._columns) + self._step_weights),
        )
        ends = self._sums * (ops(word=1) + self._clamp.work) + ops(alu=len(self._columns) + 16)
        share = _share_inside(self.patches.image.rows) if self.skips_padding else 1
        return share * summing + ends

    def pack(self, channels: np.ndarray) -> list[np.ndarray]:
        weights = self.patches.matrix(1)[channels].transpose(0, 3, 2, 1)
        return [records(channels[:, 0], self.epilogue.bias[channels], weights)]

    def routine(self, name: str) -> Routine:
        skipping = ("int32_t first_row", "int32_t rows") if self.skips_padding else ()
        asm = self.assembler(FloatAssembler, name, "float32", *skipping)
        inputs, weights, output, blocks = asm.arguments
        first_inputs, first_output, block, left = (asm.slot() for _ in range(4))
        skip = self._emit_skip(asm, inputs) if skipping else None
        asm.str(inputs, first_inputs)
        asm.str(output, first_output)
        with asm.count_down(blocks):
            asm.str(blocks, left)
            asm.ldr(blocks, post(weights, 4))
            asm.ldr(inputs, first_inputs)
            asm.ldr(output, first_output)
            asm.str(weights, block)
            asm.add(output, output, lsl(blocks, 2))
            with asm.lend(blocks), asm.repeat(self.tiles):
                self._emit_tile(asm, skip)
                asm.ldr(weights, block)
                asm.add_constant(inputs, inputs, 4 * self.pixels * self.patches.pixel_step)
            asm.add_constant(weights, weights, self.block_bytes - 4)
            asm.ldr(blocks, left)
        return with_twin(asm.finish(), "multiply", tile=self, limits=self._clamp.limits)

    def _emit_skip(self, asm: FloatAssembler, inputs: Register) -> tuple[Address, Address]:
        """Moves the inputs past the padding. Returns slots: the weights' bytes, and the turns."""
        depth, slots = self.patches.conv.group_depth, (asm.slot(), asm.slot())
        with asm.borrow("rows", "size") as (rows, size):
            asm.load_argument(rows, 4)
            asm.constant(size, 4 * depth)
            asm.mla(inputs, rows, size, inputs)
            sizes = 4 * depth * self._step_weights, depth // self.unroll
            for position, slot, each in zip((4, 5), slots, sizes, strict=True):
                asm.load_argument(rows, position)
                asm.constant(size, each)
                asm.mul(size, size, rows)
                asm.str(size, slot)
        return slots

    def _emit_tile(self, asm: FloatAssembler, skip: tuple[Address, Address] | None) -> None:
        (inputs, weights, output, _), sums = asm.arguments, FREE[: self._sums]
        turns, rest = divmod(self.steps, self.unroll)
        with asm.borrow("count", *["column"] * len(self._columns)) as (count, *pointers):
            for pointer, column in zip(pointers, self._columns, strict=True):
                asm.add_constant(pointer, inputs, 4 * column)
            asm.load_floats(sums[: self.channels], weights)
            if skip:
                asm.ldr(count, skip[0])
                asm.add(weights, weights, count)
                asm.ldr(count, skip[1])
            else:
                asm.constant(count, turns)
            for index in range(self.channels, self._sums):
                asm.f32("mov", sums[index], sums[index % self.channels])
            with asm.count_down(count):
                self._emit_steps(asm, pointers, self.unroll)
            self._emit_steps(asm, pointers, rest)
        cursor, step = Cursor(asm, output), self.patches.image.output_steps[1]
        places = (p * step + c for p, c in product(range(self.pixels), range(self.channels)))
        self._clamp.store(asm, cursor, dict(zip(places, sums, strict=True)))
        cursor.step(4 * self.pixels * step)

    def _emit_steps(self, asm: FloatAssembler, pointers: list[Register], steps: int) -> None:
        held, free = self._loads(steps)[1], FREE[self._sums :]
        inputs = {column: free[i * held :][:held] for i, column in enumerate(self._columns)}
        stream = free[len(pointers) * held :]
        for first in range(0, steps, held):
            size = min(held, steps - first)
            for pointer, registers in zip(pointers, inputs.values(), strict=True):
                asm.load_floats(registers[:size], pointer)
            uses = list(product(range(size), range(self.patches.runs), range(self.channels)))
            for index, (k, run, channel) in enumerate(uses):
                if index % len(stream) == 0:
                    asm.load_floats(stream[: len(uses) - index], asm.arguments[1])
                for pixel in range(self.pixels):
                    factors = inputs[self._column(pixel, run)][k], stream[index % len(stream)]
                    asm.multiply_add(FREE[pixel * self.channels + channel], *factors)
        asm.settle()


@cache
def _share_inside(rows: Axis) -> float:
    """Of all the windows' rows, those that are in the image."""
    tops = np.arange(rows.output) * rows.stride - rows.before
    return float(np.mean(np.minimum(tops + rows.taps, rows.input) - tops.clip(0))) / rows.taps


class FloatMatrix(MatrixLayer):
    name = "fpu_matrix"
    types = FLOAT32
    can_reorder = True
    shapes = (
        *((8, 2), (8, 1), (6, 3), (5, 4), (5, 3), (4, 5), (4, 4), (3, 6), (3, 4), (2, 8), (2, 3)),
        *((1, 16), (1, 10), (1, 8), (1, 4), (1, 2), (1, 1)),
    )
    weight_format = Dense(FloatAssembler)

    @cached_property
    def gather(self) -> FloatGather:
        return FloatGather(self.conv.group_depth)

    def is_possible(self, knobs: Knobs) -> bool:
        return knobs["channels"] <= self.group_channels and super().is_possible(knobs)

    def is_worth_trying(self, pixels: int, channels: int, columns: int) -> bool:
        """Small tiles load more, so they are for layers that have no room for large ones."""
        room = min(columns, 8) * min(self.group_channels, 16)
        is_large = 2 * pixels * channels >= min(room, 25 if columns > 2 else 16)
        return channels <= self.group_channels and is_large and (pixels > 1 or columns < 8)

    def tile(self, shape: Shape, knobs: Knobs) -> FloatTile:
        return FloatTile(*shape)
