"""Pairing the inputs of wide windows straight from the tensor, for the long product.

A tile takes one pixel from each third of a strip, so the next tile's words are mostly its own,
a column further on. Each input is then loaded once, where neighbouring pixels need it twice.

    a row      a0 a1 a2 ... b0 b1 b2 ... c0 c1 c2 ...
    buffer     [column][window row][channel][a+b  b+c]

Which columns are padding is settled in the code, so a padded row is one strip.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tvm import tirx

from microtune.kernels.nests.patches import Gather
from microtune.kernels.thumb2.long_operands import (
    MOST_SEGMENTS,
    PIXELS,
    TRIPLE,
    TRIPLE_REGISTERS,
    PairedPatches,
    emit_chains,
)
from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.isa.thumb2 import LONGEST_OFFSET, Thumb2Assembler
from microtune.targets.work import CALL, TURN, Work, ops
from microtune.tir.kernel import Expr, Routine
from microtune.tir.loops import Array, LoopBuilder

_LOOPED_ELEMENTS = 8
_Reals = tuple[bool, ...]  # For each third, whether its column is in the input.


@dataclass(frozen=True, eq=False)
class Thirds(PairedPatches):
    is_direct = is_widened = False

    @property
    def _tiles(self) -> int:
        return -(-self.width // PIXELS)

    @property
    def tile_pixels(self) -> tuple[int, ...]:
        """The last third is moved back, to end where the strip does."""
        return 0, min(self._tiles, self.width - self._tiles), self.width - self._tiles, 1

    @property
    def tile_bytes(self) -> int:
        return self.element_bytes * self.pixel_step

    @property
    def _stride(self) -> int:
        """In the buffer's columns."""
        return self.image.columns.stride // self._skip

    @property
    def _source_step(self) -> int:
        return self.image.input_steps[1] * self._skip

    @property
    def _columns_at_once(self) -> int:
        return max(_LOOPED_ELEMENTS // self.conv.group_depth, 1)

    @property
    def buffer_columns(self) -> int:
        return (self._tiles - 1) * self._stride + self.image.columns.span

    @property
    def buffer_size(self) -> int:
        return 4 * (self.buffer_columns * self.column_size + MOST_SEGMENTS)

    @property
    def is_possible(self) -> bool:
        columns, straight = self.image.columns, 2 * self._columns_at_once
        far = self.tile_pixels[2] * self._stride + straight
        reaches = far * self._source_step + self.conv.group_depth, 8 * straight * self.column_size
        is_settled = self.blocks == 1 or not columns.is_padded
        return is_settled and max(reaches) <= LONGEST_OFFSET and super().is_possible

    def start_of(self, pixel: int) -> int:
        return 0

    def filling_work(self, gather: Gather) -> Work:
        depth = self.conv.group_depth
        turns = depth / _LOOPED_ELEMENTS * (TURN + ops(alu=2))
        return self.lines * (CALL + self.buffer_columns * (depth * TRIPLE + turns))

    @contextmanager
    def fill(
        self, code: LoopBuilder, data: Array, buffer: Array, gather: Gather, group: Expr
    ) -> Iterator[Expr]:
        image, rows, depth = self.image, self.image.rows, self.conv.group_depth
        pair = self._routine("pair", list(map(self._reals, range(self.buffer_columns))))
        with (
            code.loop(image.batch, "n") as n,
            code.loop(self.blocks, "block") as block,
            self._each_strip(code, n, block) as (first_row, first_output),
        ):
            column = self.first_pixel(code, block) * image.columns.stride
            start = n * image.input_size + column * image.input_steps[1] + group * depth
            with code.loop(self.lines, "ky") as line:
                row = first_row * rows.stride + line * rows.dilation - rows.before
                target = buffer.at(4 * depth * line)
                with code.when(tirx.all(row >= 0, row < rows.input)):
                    code.call(pair, data.at(start + row * image.input_steps[0]), target)
                if rows.is_padded:
                    pad = self._routine("pad", [(False,) * PIXELS] * self.buffer_columns)
                    with code.when(tirx.any(row < 0, row >= rows.input)):
                        code.call(pad, data.at(), target)
            yield first_output

    def _reals(self, column: int) -> _Reals:
        axis = self.image.columns
        first = column * self._skip - axis.before
        return tuple(0 <= first + x * axis.stride < axis.input for x in self.tile_pixels[:PIXELS])

    def _routine(self, name: str, columns: list[_Reals]) -> Routine:
        """For one input row."""
        asm = Thumb2Assembler(name, "const int8_t *source", "int16_t *target")
        source, target = (Cursor(asm, pointer) for pointer in asm.arguments)
        values, depth = asm.registers(*["value"] * TRIPLE_REGISTERS), self.conv.group_depth
        steps = {target: 8 * self.column_size, source: self._source_step}
        thirds = [x * self._stride * self._source_step for x in self.tile_pixels[:PIXELS]]
        zero_point = int(self.conv.input.zero_point)
        source.position = self.image.columns.before * self._source_step

        def pair(reals: _Reals, count: int, channels: int) -> None:
            elements = list(itertools.product(range(count), range(channels)))
            chains = [
                [
                    source.at(third + x * steps[source] + n) if is_real else zero_point
                    for third, is_real in zip(thirds, reals, strict=True)
                ]
                for x, n in elements
            ]
            offsets = (x * steps[target] + 8 * n + word for x, n in elements for word in (0, 4))
            emit_chains(asm, "ldrsb", chains, map(target.at, offsets), values)

        def some_columns(reals: _Reals, count: int) -> None:
            if depth < 2 * _LOOPED_ELEMENTS:
                pair(reals, count, depth)
            else:
                channels = partial(pair, reals, 1)
                unrolled(asm, {target: 8, source: 1}, depth, _LOOPED_ELEMENTS, channels)

        for reals, run in itertools.groupby(columns):
            count = len(list(run))
            for cursor in steps:
                cursor.move(0)
            at_once = self._columns_at_once if any(reals) else 1
            unrolled(asm, steps, count, at_once, partial(some_columns, reals))
            for cursor, step in steps.items():
                cursor.position -= count * step
        return asm.finish()
