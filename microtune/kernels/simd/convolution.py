"""Convolutions and dense layers, as `Patches` times a matrix, a channel to each lane."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microtune.c_text import c_type
from microtune.kernels.epilogue import Epilogue
from microtune.kernels.nests.direct import each_strip
from microtune.kernels.nests.image import Image, orientations, piece_sizes
from microtune.kernels.nests.matrix import MatrixNest, TileCall
from microtune.kernels.nests.patches import Patches
from microtune.kernels.schedule import (
    FLOAT32,
    INT8,
    Bands,
    ConvolutionSchedule,
    Description,
    Domains,
    Knobs,
    grid,
)
from microtune.kernels.simd.epilogue import scaling_rows, template_values
from microtune.kernels.simd.lanes import LANES, lane_counts, routine
from microtune.kernels.weights.layout import channel_blocks
from microtune.kernels.weights.storage import Storage
from microtune.model.convolution import Convolution
from microtune.model.graph import Node
from microtune.targets.target import Target
from microtune.targets.work import Work, ops
from microtune.tir.kernel import Kernel, Routine
from microtune.tir.loops import LoopBuilder, moved

_MOST_SLIDING_TAPS = 7  # Each keeps its weights in registers.


def _step_of(conv: Convolution) -> int:
    """The inputs that one instruction takes."""
    return 1 if conv.input.dtype == "float32" else 4


@dataclass(frozen=True)
class _Copying:
    """A `Gather`."""

    depth: int
    dtype: str

    @property
    def pixel_work(self) -> Work:
        return ops(simd=4 + self.depth / 16)

    def routine(self, target_step: int) -> Routine:
        return routine("gather", type=c_type(self.dtype), depth=self.depth, target_step=target_step)


@dataclass(frozen=True)
class _Tiles:
    """A `Multiplier` that makes a whole strip, for all of a group's blocks."""

    patches: Patches
    knobs: Knobs
    pixel_step: int  # From one window to the next, wherever they are read.

    @property
    def channels(self) -> int:
        return int(self.knobs["vectors"] * self.knobs["lanes"])

    @property
    def table_bytes(self) -> int:
        return 4 * self.channels * (1 if self.patches.conv.input.dtype == "float32" else 5)

    def pack(self, channels: np.ndarray) -> list[np.ndarray]:
        conv, step = self.patches.conv, _step_of(self.patches.conv)
        matrix = self.patches.matrix(step).reshape(conv.out_channels, -1, step)
        epilogue = Epilogue.of(conv.node)
        rows = [epilogue.bias]
        if epilogue.form != "float":
            rows += [matrix.sum((1, 2)), *scaling_rows(epilogue.multipliers, epilogue.shifts)]
        table = np.stack(rows)[:, channels.reshape(-1, self.knobs["lanes"])].transpose(1, 0, 2)
        weights = np.ascontiguousarray(matrix[channels].transpose(0, 2, 1, 3))
        return [weights, table.astype(conv.accumulator, order="C")]

    def emit(self, code: LoopBuilder, call: TileCall) -> None:
        conv = self.patches.conv
        output = moved(call.output, call.group * (conv.out_channels // conv.groups))
        code.call(self.routine(), call.inputs, call.weights, *call.tables, output)

    def routine(self) -> Routine:
        patches, conv, columns = self.patches, self.patches.conv, self.patches.image.columns
        taps, stride = (columns.taps, columns.stride) if self.knobs["slides"] else (1, 1)
        return routine(
            "multiply",
            **self.knobs,
            is_float=conv.input.dtype == "float32",
            type=c_type(conv.input.dtype),
            channels=conv.out_channels // conv.groups,
            patches=patches,
            steps=-(-patches.run_size // _step_of(conv)),
            step=_step_of(conv),
            taps=taps,
            stride=stride,
            pixel_step=self.pixel_step,
            output_step=patches.image.output_steps[1],
            **template_values(Epilogue.of(conv.node)),
        )


class VectorConvolution(ConvolutionSchedule):
    """Knobs:

    pixels, vectors  The tile of outputs that is summed in registers.
    lanes            Channels in a vector.
    unroll           Steps for each turn of the inner loop.
    transposed       Tile along the image's columns instead of its rows.
    width            Pixels of a row that are done for all channels before the next are.
    slides           Each input that is loaded serves every window of the tile that holds it.
    """

    name = "vector_matrix"
    types = INT8 | FLOAT32
    makes_bands = True

    def __init__(self, node: Node, target: Target, bands: Bands | None = None) -> None:
        super().__init__(node, target, bands)
        self._is_float = self.conv.input.dtype == "float32"
        self._step = _step_of(self.conv)
        self._channels = self.conv.out_channels // self.conv.groups

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.groups == 1 or not conv.is_depthwise

    def domains(self) -> Domains:
        return {
            "pixels": range(1, 17),
            "vectors": [n for n in (1, 2, 3, 4, 8) if n == 1 or n * LANES <= self._channels],
            "transposed": orientations(self.conv, self.bands),
            "width": range(1, self.conv.output.size + 1),
            "unroll": (1, 2),
            "lanes": lane_counts(self.target, self._channels),
            "slides": (False, True),
        }

    def is_possible(self, knobs: Knobs) -> bool:
        patches = self._patches(knobs)
        fits = knobs["pixels"] <= knobs["width"] <= patches.image.columns.output
        return fits and self._is_filled(knobs) and (self._can_slide(patches) or not knobs["slides"])

    def _can_slide(self, patches: Patches) -> bool:
        """Windows have to overlap, and each of their columns to be whole steps."""
        columns = patches.image.columns
        overlaps = columns.stride < columns.taps <= _MOST_SLIDING_TAPS and not patches.splits_taps
        return overlaps and patches.column_size % self._step == 0

    def _is_filled(self, tile: Knobs) -> bool:
        return tile["vectors"] * tile["lanes"] <= max(self._channels, LANES)

    def space(self) -> Iterator[Knobs]:
        shapes = {name: self.domains()[name] for name in ("vectors", "lanes")}
        for transposed in orientations(self.conv, self.bands):
            columns = Image.of(self.conv, transposed, self.bands).columns.output
            for tile in grid(
                pixels=[n for n in (1, 2, 3, 4, 5, 6, 8, 10, 12, 16) if n <= columns], **shapes
            ):
                most = 16 if tile["lanes"] == LANES else 24
                if tile["pixels"] * tile["vectors"] <= most and self._is_filled(tile):
                    widths = piece_sizes(columns, tile["pixels"], (64,))
                    for rest in grid(transposed=[transposed], width=widths, unroll=(1, 2)):
                        yield (knobs := {**tile, **rest, "slides": False})
                        if tile["pixels"] > 1 and self._can_slide(self._patches(knobs)):
                            yield {**knobs, "slides": True}

    def _patches(self, knobs: Knobs) -> Patches:
        image = Image.of(self.conv, knobs["transposed"], self.bands)
        return Patches(self.conv, image, knobs["width"], splits_taps=image.columns.dilation > 1)

    def _reads_in_place(self, patches: Patches) -> bool:
        """A window of one row that has no padding is already a run of the input."""
        image = patches.image
        is_plain = image.rows.taps == 1 and not image.rows.is_padded and not image.columns.is_padded
        is_whole = patches.run_size % self._step == 0 and self.conv.groups == 1
        return is_plain and is_whole and image.input_steps[1] == self.conv.in_channels

    def describe(self, knobs: Knobs) -> Description:
        conv, patches = self.conv, self._patches(knobs)
        pixels, vectors = knobs["pixels"], knobs["vectors"]
        # Without a dot product, NEON takes four registers for a vector of sums, and twice the work.
        isa, lanes = self.target.isa, knobs["lanes"]
        parts = -(-4 * lanes // isa.vector_bytes)  # The registers that a vector takes.
        has_dot = self._is_float or isa.vector_bytes == 4 * LANES or "dotprod" in isa.features
        each = parts if has_dot else 2 * parts
        taps = patches.image.columns.taps if knobs["slides"] else 1
        shares = taps > 1 and not self._is_float  # A float needs no unpacking, so little is saved.
        loads = ((pixels - 1) * patches.image.columns.stride + taps) / taps if shares else pixels
        held = parts if self._is_float or "dotprod" in isa.features else 2 * parts  # When unpacked.
        registers = (pixels * each + (taps - 1) * held) * vectors + (vectors + 1) * parts + 2
        spills = max(registers - isa.vector_registers, 0)
        work = pixels * vectors * (8 if each == 4 else each)
        step = max(work + 1.5 * loads + vectors + 2 * spills + 2 / knobs["unroll"], 8)
        steps = patches.runs * -(-patches.run_size // self._step)
        blocks = -(-self._channels // (vectors * lanes))
        tile = steps * step + pixels * vectors * lanes * (0.5 if self._is_float else 2.5) + 10
        # The first guess suits AVX2. It takes wide vectors where AVX2 loses nothing by them.
        tile *= 1 if lanes == LANES else 0.9
        is_direct = self._reads_in_place(patches)
        copied = 0 if is_direct else patches.buffer_columns * patches.image.rows.taps
        copying = copied * (4 + conv.group_depth / 16)
        strip = blocks * -(-patches.width // pixels) * tile + copying + 30
        item = conv.weights.itemsize
        flash = (
            conv.groups * blocks * vectors * lanes * (steps * self._step * item + 20)
            + 400 * pixels * vectors * (1 + taps) // 2
            + 1000
        )
        return Description(
            ops(simd=conv.groups * patches.passes * strip / 2),
            0 if is_direct else patches.buffer_size * item + 8,
            flash,
            None if is_direct else patches.overlap_gap,
            conv.weights.nbytes,
        )

    def build(self, knobs: Knobs) -> Kernel:
        conv, patches = self.conv, self._patches(knobs)
        if not self._reads_in_place(patches):
            tiles, step = _Tiles(patches, knobs, patches.pixel_step), self._step
            window = patches.runs * -(-patches.run_size // step) * step
            storage = Storage(tiles.channels * window * conv.weights.itemsize)
            gather = _Copying(conv.group_depth, conv.input.dtype)
            return MatrixNest(patches, gather, [(0, tiles)], storage).build()
        code, image = LoopBuilder(), patches.image
        tiles = _Tiles(patches, knobs, image.columns.stride * conv.in_channels)
        weights, table = tiles.pack(channel_blocks(conv.out_channels, tiles.channels))
        with each_strip(code, self.node, image, patches.width) as strip:
            constants = code.constant(weights, "weights").at(), code.constant(table).at()
            code.call(tiles.routine(), strip.source, *constants, strip.output)
        return code.finish()
