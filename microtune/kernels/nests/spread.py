"""Patches for a window that is dilated along the row: each pixel has a whole copy of its own.

    input    x0 x1 x2 ... x64 x65 x66 ... x128 x129 x130 ...
    patches  [x0 x64 x128][x1 x65 x129][x2 x66 x130] ...

Plain `Patches` would hold all the columns between the taps, which soon puts them out of reach.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from tvm import tirx

from microtune.kernels.nests.patches import Gather, Patches
from microtune.tir.kernel import Expr
from microtune.tir.loops import Array, LoopBuilder


@dataclass(frozen=True, eq=False)
class SpreadPatches(Patches):
    """A column of the buffer is one pixel's window, and a line is one tap of it."""

    @property
    def lines(self) -> int:
        return self.image.rows.taps * self.image.columns.taps

    @cached_property
    def column_size(self) -> int:
        return -(-self.lines * self._line_size // self.alignment) * self.alignment

    @property
    def pixel_step(self) -> int:
        return self.column_size

    @property
    def runs(self) -> int:
        return 1

    @property
    def run_size(self) -> int:
        return self.column_size

    @property
    def buffer_columns(self) -> int:
        return self.width

    def _columns_of(self, weights: np.ndarray) -> np.ndarray:
        return weights.reshape(len(weights), 1, -1)

    @contextmanager
    def fill(
        self, code: LoopBuilder, data: Array, buffer: Array, gather: Gather, group: Expr
    ) -> Iterator[Expr]:
        image, conv, depth, copy = self.image, self.conv, self.conv.group_depth, self._copy(gather)
        rows, columns, (row_step, column_step) = image.rows, image.columns, image.input_steps
        padding = code.constant(np.full(depth, conv.input.zero_point, conv.input.dtype), "padding")

        def pixels_before(column: Expr, start: Expr) -> Expr:
            """How many of the strip's pixels have this tap to the left of a column."""
            distance = tirx.max(column - start, 0)
            return tirx.min((distance + columns.stride - 1) // columns.stride, self.width)

        with (
            code.loop(image.batch, "n") as n,
            self._each_block(code) as block,
            self._each_strip(code, n, block) as (first_row, first_output),
        ):
            with code.loop(columns.taps, "kx") as kx, code.loop(rows.taps, "ky") as ky:
                row = first_row * rows.stride + ky * rows.dilation - rows.before
                start = self.first_pixel(code, block) * columns.stride - columns.before
                start += kx * columns.dilation
                low, high = pixels_before(0, start), pixels_before(columns.input, start)
                if image.has_bands_of_columns:
                    high = tirx.min(high, self._left_in_band(code, block))
                is_inside = tirx.all(row >= 0, row < rows.input)
                line = (kx * rows.taps + ky) * self._line_size
                with code.when(tirx.any(tirx.Not(is_inside), high - low < self.width)):
                    code.call(copy, padding.at(), buffer.at(line), self.width, 0)
                source = n * image.input_size + row * row_step + group * depth
                source += (start + low * columns.stride) * column_step
                target = buffer.at(low * self.column_size + line)
                with code.when(tirx.all(is_inside, high > low)):
                    code.call(
                        copy, data.at(source), target, high - low, columns.stride * column_step
                    )
            yield first_output
