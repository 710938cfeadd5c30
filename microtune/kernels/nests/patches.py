"""A convolution as a matrix product, with no more than a strip of the input copied at a time.

For one row of outputs, the input rows under the window are interleaved in a buffer, as
[column][window row][channel]. Each pixel's window is then one run of that buffer, and the next
pixel's is a fixed step on. Padding is written into the buffer, so the product has no borders.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from tvm import tirx

from microtune.kernels.nests.image import Image
from microtune.model.convolution import Convolution
from microtune.targets.work import CALL, Work
from microtune.tir.kernel import Expr, Routine
from microtune.tir.loops import Array, LoopBuilder


class Gather(Protocol):
    """Copies pixels of the input into the buffer, in the form that the products want."""

    @property
    def dtype(self) -> str:
        """Of the buffer."""

    @property
    def pixel_work(self) -> Work: ...

    def routine(self, target_step: int) -> Routine:
        """`copy(source, target, columns, source_step)` moves a group's channels for each column."""


@dataclass(frozen=True, eq=False)
class Patches:
    """Sizes and steps are in elements of the buffer."""

    conv: Convolution
    image: Image
    width: int  # How many outputs of a row one filling of the buffer serves.
    splits_taps: bool  # The product takes the window's columns as runs of their own.
    alignment: int = 1  # Of each run's start.
    height: int = 1  # Rows of outputs that it serves. More need a stride and a dilation of 1.
    line_alignment: int = 1  # Of each input row's channels, within a column.

    @property
    def lines(self) -> int:
        """The input rows in the buffer."""
        return self.image.rows.taps + self.height - 1

    @property
    def _line_size(self) -> int:
        return -(-self.conv.group_depth // self.line_alignment) * self.line_alignment

    @cached_property
    def _skip(self) -> int:
        """A window one column wide leaves columns unread, and they are not copied."""
        columns = self.image.columns
        return columns.stride if columns.taps == 1 and not columns.is_padded else 1

    @cached_property
    def column_size(self) -> int:
        size = self.lines * self._line_size
        is_aligned = size * (self.image.columns.stride // self._skip) % self.alignment == 0
        if not self.splits_taps and (is_aligned or self.width == 1):
            return size
        return -(-size // self.alignment) * self.alignment

    @property
    def pixel_step(self) -> int:
        return self.column_size * self.image.columns.stride // self._skip

    @property
    def runs(self) -> int:
        return self.image.columns.taps if self.splits_taps else 1

    @property
    def run_size(self) -> int:
        return self.column_size * self.image.columns.taps // self.runs

    @property
    def run_step(self) -> int:
        return self.column_size * self.image.columns.dilation

    @property
    def buffer_columns(self) -> int:
        return (self.width - 1) * self.image.columns.stride // self._skip + self.image.columns.span

    @property
    def buffer_size(self) -> int:
        """With room for a run that is rounded up. The weights for the extra elements are zero."""
        return self.buffer_columns * self.column_size + 4

    @property
    def blocks(self) -> int:
        """In a row, for one call."""
        return -(-self.image.columns_per_call // self.width)

    @property
    def strips(self) -> int:
        return -(-self.image.rows.output // self.height)

    @property
    def passes(self) -> int:
        """How many times the buffer is filled, for each group."""
        calls = self.image.calls if self.image.has_bands_of_columns else 1
        return calls * self.image.batch * self.blocks * self.strips

    @property
    def passes_per_call(self) -> int:
        return self.image.batch * self.blocks * self._strips_per_call

    @property
    def _strips_per_call(self) -> int:
        return -(-self.image.rows_per_call // self.height)

    @property
    def fills_once(self) -> bool:
        return self.passes_per_call == 1

    def filling_work(self, gather: Gather) -> Work:
        each = self.lines * (CALL + self.buffer_columns * gather.pixel_work)
        # Each call pads the edges afresh.
        if self.image.bands and self.image.columns.is_padded and not self.image.is_transposed:
            return (1 + min(2 / self.blocks, 1) / self._strips_per_call) * each
        return each

    def matrix(self, multiple: int, channel_order: list[int] | None = None) -> np.ndarray:
        """The weights in the buffer's order, as [output channel][run][element].

        Runs are padded to a `multiple`. `channel_order` is that in which the copy leaves them.
        """
        weights = (
            self.conv.weights if channel_order is None else self.conv.weights[..., channel_order]
        )
        by_column = weights if self.image.is_transposed else weights.transpose(0, 2, 1, 3)
        columns = self._columns_of(by_column)
        columns = np.pad(columns, ((0, 0), (0, 0), (0, self.column_size - columns.shape[2])))
        runs = columns.reshape(len(weights), self.runs, -1)
        return np.pad(runs, ((0, 0), (0, 0), (0, -self.run_size % multiple)))

    def _columns_of(self, weights: np.ndarray) -> np.ndarray:
        """From [output channel][window column][row][channel], what meets each buffer column."""
        return weights.reshape(*weights.shape[:2], -1)

    def buffer(self, code: LoopBuilder, data: Array, gather: Gather) -> Array:
        return code.scratch(self.buffer_size, gather.dtype, "patches")

    def strip_start(self, first_output: Expr) -> Expr:
        """Where in the buffer the strip is that makes this output."""
        return 0

    def start_of(self, pixel: int) -> int:
        """Where a pixel's window is in the buffer."""
        return pixel * self.pixel_step

    def first_pixel(self, code: LoopBuilder, block: Expr) -> Expr:
        """The last block is moved back, to end where the row does. That of a band is cut short."""
        if self.image.has_bands_of_columns:
            return code.band()[0] + block * self.width
        return tirx.min(block * self.width, self.image.columns.output - self.width)

    def _each_block(self, code: LoopBuilder) -> AbstractContextManager[Expr]:
        if not self.image.has_bands_of_columns:
            return code.loop(self.blocks, "block")
        return code.loop(tirx.truncdiv(code.band()[1] + self.width - 1, self.width), "block")

    def _left_in_band(self, code: LoopBuilder, block: Expr) -> Expr:
        return code.band()[1] - block * self.width

    @contextmanager
    def _each_strip(self, code: LoopBuilder, n: Expr, block: Expr) -> Iterator[tuple[Expr, Expr]]:
        """Repeat the body with each strip's first row and output. The last is moved back too."""
        image, (row_step, column_step) = self.image, self.image.output_steps
        is_banded = image.bands and not image.is_transposed
        first, count = code.band() if is_banded else (0, self.strips * self.height)
        last = image.rows.output - self.height
        with code.loop(count // self.height, "y") as strip:
            row = first + strip * self.height
            row = tirx.min(row, last) if last % self.height else row
            first_pixel = self.first_pixel(code, block)
            yield row, n * image.output_size + row * row_step + first_pixel * column_step

    def _copy(self, gather: Gather) -> Routine:
        return gather.routine(self.column_size)

    @contextmanager
    def fill(
        self, code: LoopBuilder, data: Array, buffer: Array, gather: Gather, group: Expr
    ) -> Iterator[Expr]:
        """Repeat the body with each filling of the buffer, and the index of its first output."""
        copy = self._copy(gather)
        image, depth, count = self.image, self.conv.group_depth, self.buffer_columns
        rows, columns = image.rows, image.columns
        row_step, column_step = image.input_steps
        if rows.is_padded or columns.is_padded:
            padding = code.constant(
                np.full(depth, self.conv.input.zero_point, self.conv.input.dtype), "padding"
            )

        def pad(line: Expr) -> None:
            code.call(copy, padding.at(), buffer.at(line * self._line_size), count, 0)

        with code.loop(image.batch, "n") as n, self._each_block(code) as block:
            start = self.first_pixel(code, block) * columns.stride - columns.before
            low, high = 0, count
            if columns.is_padded:
                low, high = tirx.max(-start, 0), tirx.min(columns.input - start, count)
                is_at_an_edge = tirx.any(low > 0, high < count)
                with code.when(is_at_an_edge), code.loop(self.lines, "ky") as line:
                    pad(line)
            # The input past the band's windows has not been computed yet.
            if image.has_bands_of_columns:
                step, left = columns.stride // self._skip, self._left_in_band(code, block)
                high = tirx.min(high, (left - 1) * step + columns.span)
            with self._each_strip(code, n, block) as (first_row, first_output):
                with code.loop(self.lines, "ky") as line:
                    row = first_row * rows.stride + line * rows.dilation - rows.before
                    source = (
                        n * image.input_size
                        + row * row_step
                        + (start + low) * column_step
                        + group * depth
                    )
                    target = buffer.at(low * self.column_size + line * self._line_size)
                    with code.when(tirx.all(row >= 0, row < rows.input, high > low)):
                        code.call(
                            copy, data.at(source), target, high - low, column_step * self._skip
                        )
                    if rows.is_padded:
                        with code.when(tirx.any(row < 0, row >= rows.input)):
                            pad(line)
                yield first_output

    @cached_property
    def overlap_gap(self) -> int | None:
        """How far below the input the output must start, so as not to overwrite unread input."""
        if self.conv.groups > 1 or self.image.bands:
            return None
        reads, written = self._reaches()
        read_later = np.minimum.accumulate(reads[::-1])[::-1][1:]
        return int((written[:-1] - read_later).max(initial=0))

    def _reaches(self) -> tuple[np.ndarray, np.ndarray]:
        """For each filling in turn, its first byte of the input, and the end of its outputs."""
        image, conv = self.image, self.conv
        n, block, strip = np.indices((image.batch, self.blocks, self.strips)).reshape(3, -1)
        x = np.minimum(block * self.width, image.columns.output - self.width)
        y = np.minimum(strip * self.height, image.rows.output - self.height)
        row = np.maximum(y * image.rows.stride - image.rows.before, 0)
        column = np.maximum(x * image.columns.stride - image.columns.before, 0)
        reads = n * image.input_size + row * image.input_steps[0] + column * image.input_steps[1]
        last = (
            n * image.output_size
            + (y + self.height - 1) * image.output_steps[0]
            + (x + self.width - 1) * image.output_steps[1]
        )
        return reads * conv.input.item_bytes, (last + conv.out_channels) * conv.output.item_bytes
