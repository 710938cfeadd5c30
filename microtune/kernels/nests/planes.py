"""Depthwise convolutions a channel at a time, through a plane whose border holds the padding.

    input, channels last          plane, one channel          output
    [a0 b0 c0][a1 b1 c1] ...      z  z  z  z  z
    [a4 b4 c4][a5 b5 c5] ...  ->  z  a0 a1 a2 z      ->       a tile of `a` at a time
                                  z  a4 a5 a6 z

    for each band of rows:
        fill(plane, z)
        filter(input, plane, output, weights)     for each channel: copy it in, and run the tiles

A thin convolution goes the same way, with all its input's channels side by side in one plane.

A CPU supplies a `PlaneFilter`, in a subclass of `PlanarLayer`.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from tvm import tirx

from microtune.kernels.nests.image import Image, orientations, piece_sizes
from microtune.kernels.schedule import ConvolutionSchedule, Description, Domains, Knobs, grid
from microtune.model.convolution import Convolution
from microtune.targets.work import CALL, NOTHING, Work, ops
from microtune.tir.kernel import SAME_ADDRESS, Expr, Kernel
from microtune.tir.loops import Array, LoopBuilder


@dataclass(frozen=True)
class Plane:
    """The geometry, in elements."""

    image: Image
    channels: int
    band: int  # Rows of outputs. In a stage, a call may ask for fewer.
    height: int  # Of a tile.
    width: int
    depth: int = 1  # The input's channels in each pixel of the plane.
    count: int = 1  # Planes that are filled at once, one after the other in memory.

    @property
    def rows(self) -> int:
        return (self.band - 1) * self.image.rows.stride + self.image.rows.span

    @property
    def pitch(self) -> int:
        return -(-self.image.columns.extent * self.depth // 2) * 2

    @property
    def size(self) -> int:
        """Of all the planes."""
        return self.count * self.rows * self.pitch

    @property
    def copied_columns(self) -> int:
        columns = self.image.columns
        return min(columns.input, columns.extent - columns.before)

    @property
    def strips(self) -> int:
        return -(-self.image.columns.output // self.width)

    @property
    def is_in_place(self) -> bool:
        """With one band, a whole channel is copied out before any of it is written."""
        image = self.image
        is_one_band = self.band == image.rows.output and not image.bands
        return is_one_band and (image.batch == 1 or image.input_size == image.output_size)

    def lead_over_input(self) -> int:
        """How far a band's outputs reach past the first input that a later band reads."""
        image, rows = self.image, self.image.rows
        n, band = np.indices((image.batch, -(-rows.output // self.band))).reshape(2, -1)
        first = np.minimum(band * self.band, rows.output - self.band)
        top = np.maximum(first * rows.stride - rows.before, 0)
        reads = n * image.input_size + top * image.input_steps[0]
        ends = n * image.output_size + (first + self.band - 1) * image.output_steps[0]
        ends += (image.columns.output - 1) * image.output_steps[1] + self.channels
        return int((ends[:-1] - reads[1:]).max(initial=0))


@dataclass(frozen=True)
class PlaneCall:
    """Where one call of a filter works. All but the counts are addresses."""

    source: Expr  # The first input row that the band needs.
    target: Expr  # Where that goes in the plane.
    output: Expr
    weights: Expr
    plane: Expr
    input_rows: Expr
    output_rows: Expr


class PlaneFilter(Protocol):
    @property
    def dtype(self) -> str:
        """Of the plane."""

    @property
    def is_possible(self) -> bool: ...

    @property
    def flash_bytes(self) -> int: ...

    @property
    def work(self) -> Work:
        """For one channel of one band."""

    def pack(self, weights: np.ndarray) -> np.ndarray:
        """From weights shaped [channel][row][column and depth], as the image is oriented."""

    def emit_fill(self, code: LoopBuilder, plane: Array, size: int, value: int) -> None: ...

    def emit(self, code: LoopBuilder, call: PlaneCall) -> None: ...


class PlanarLayer(ConvolutionSchedule):
    """Knobs, to which a subclass may add:

    height, width  The tile of one channel's outputs that is summed in registers.
    band           Rows of outputs whose inputs are copied to the plane at once.
    transposed     Swap the image's rows and columns.
    """

    makes_bands = True

    @abstractmethod
    def filter(self, plane: Plane, knobs: Knobs) -> PlaneFilter: ...

    def own_domains(self) -> Domains:
        return {}

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        """Every window has to overlap the input."""
        return all(max(axis.before, axis.after) < axis.span for axis in (conv.rows, conv.columns))

    def domains(self) -> Domains:
        return {
            "height": (1,),
            "width": range(1, 9),
            "band": range(1, self.conv.output.size + 1),
            **self.own_domains(),
            "transposed": orientations(self.conv, self.bands),
        }

    def is_possible(self, knobs: Knobs) -> bool:
        plane = self.plane(knobs)
        image = plane.image
        if plane.width > image.columns.output or plane.height > plane.band:
            return False
        if self.bands and (self.bands.multiple % plane.height or plane.band % plane.height):
            return False
        return plane.band <= image.rows_per_call and self.filter(plane, knobs).is_possible

    def overlap_gap(self, plane: Plane) -> int | None:
        return SAME_ADDRESS if plane.is_in_place else None

    def space(self) -> Iterator[Knobs]:
        for transposed in orientations(self.conv, self.bands):
            rows = Image.of(self.conv, transposed, self.bands).rows_per_call
            bands = piece_sizes(rows, 1, (4, 8, 16, 32))
            rests = {**self.own_domains(), "transposed": [transposed]}
            yield from filter(
                self.is_possible, grid(height=[1], width=range(1, 9), band=bands, **rests)
            )

    def plane(self, knobs: Knobs) -> Plane:
        image = Image.of(self.conv, knobs["transposed"], self.bands)
        return Plane(image, self.conv.out_channels, knobs["band"], knobs["height"], knobs["width"])

    def describe(self, knobs: Knobs) -> Description:
        plane = self.plane(knobs)
        image, routine = plane.image, self.filter(plane, knobs)
        # A stage's last band is short, where a whole layer's is moved back.
        bands = (
            image.rows.output / plane.band if self.bands else -(-image.rows.output // plane.band)
        )
        filling = (
            ops(store=plane.size / 2, alu=plane.size / 2) + 2 * CALL if self.bands else NOTHING
        )
        each = CALL + filling + plane.channels * routine.work
        return Description(
            image.batch * bands * each,
            plane.size * np.dtype(routine.dtype).itemsize + 8,
            routine.flash_bytes + 400,
            self.overlap_gap(plane),
        )

    def build(self, knobs: Knobs) -> Kernel:
        plane, conv, code = self.plane(knobs), self.conv, LoopBuilder()
        image, rows, routine = plane.image, plane.image.rows, self.filter(plane, knobs)
        weights, size, gap = conv.weights, plane.size, self.overlap_gap(plane)
        data, output = code.tensor(conv.input), code.tensor(conv.output)
        oriented = weights.transpose(0, 2, 1, 3) if image.is_transposed else weights
        packed = code.constant(routine.pack(oriented.reshape(*oriented.shape[:2], -1)), "weights")
        buffer = code.scratch(size, routine.dtype, "plane")
        start, count = code.band() if self.bands else (0, rows.output)
        bands = (count + plane.band - 1) // plane.band
        with code.loop(image.batch, "n") as n, code.loop(bands, "band") as band:
            if self.bands:
                first = start + band * plane.band
                made = tirx.min(count - band * plane.band, plane.band)
            else:  # The last band is moved back, to end where the image does.
                first, made = tirx.min(band * plane.band, count - plane.band), plane.band
            top, needed = first * rows.stride - rows.before, (made - 1) * rows.stride + rows.span
            low, high = tirx.max(-top, 0), tirx.min(rows.input - top, needed)
            if rows.is_padded or image.columns.is_padded:
                with code.when(tirx.any(band == 0, low > 0, high < needed)):
                    routine.emit_fill(code, buffer, size, conv.input.zero_point)
            call = PlaneCall(
                data.at(n * image.input_size + (top + low) * image.input_steps[0]),
                buffer.at(low * plane.pitch + image.columns.before * plane.depth),
                output.at(n * image.output_size + first * image.output_steps[0]),
                packed.at(),
                buffer.at(),
                high - low,
                made,
            )
            routine.emit(code, call)
        return code.finish({} if gap is None else {conv.input: gap})
