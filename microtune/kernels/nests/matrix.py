"""Convolutions and dense layers as a matrix product: `Patches` of the input, times the weights.

    patches, in RAM               weights, a block for each tile of channels
    pixel 0  [window . . .]       block 0  [k0: c0 c1 c2 c3][k1: c0 c1 c2 c3] ...
    pixel 1     [window . . .]    block 1  [k0: c4 c5 c6 c7][k1: c4 c5 c6 c7] ...

A chunk is as many blocks as are copied from flash to RAM at once. The kernel is:

    for chunk:
        stage(weights + chunk, staged)
        for each strip of the output:
            gather(input, patches)
            multiply(patches, staged, output, blocks)

`matrix_layer.py` has the knobs that families in assembly choose these by.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from tvm import tirx

from microtune.kernels.nests.patches import Gather, Patches
from microtune.kernels.weights.layout import channel_blocks
from microtune.kernels.weights.storage import Storage
from microtune.tir.kernel import Expr, Kernel
from microtune.tir.loops import LoopBuilder


class TileCall(NamedTuple):
    """Where one call of a micro-kernel works."""

    name: str  # For its routine.
    inputs: Expr  # These four are addresses.
    weights: Expr
    output: Expr  # Of the first pixel's first channel.
    tables: list[Expr]  # The first block's, if the tile keeps one apart from its weights.
    blocks: Expr
    group: Expr
    first_output: Expr  # The strip's index in the output.


class Multiplier(Protocol):
    """A micro-kernel that makes some pixels of a strip, for each of some blocks of channels."""

    @property
    def channels(self) -> int:
        """In a block."""

    @property
    def table_bytes(self) -> int:
        """Of one block's biases and scales, where they are kept apart from its weights."""

    def pack(self, channels: np.ndarray) -> list[np.ndarray]:
        """The weights, and then any table, given a row of output channels for each block."""

    def emit(self, code: LoopBuilder, call: TileCall) -> None: ...


@dataclass(frozen=True)
class MatrixNest:
    patches: Patches
    gather: Gather
    parts: Sequence[tuple[int, Multiplier]]  # Of a strip, each with its first pixel.
    storage: Storage
    single: Multiplier | None = None  # Of one pixel, for a strip that its band cuts short.

    @property
    def blocks(self) -> int:
        """For each group."""
        conv = self.patches.conv
        return -(-conv.out_channels // (conv.groups * self.parts[0][1].channels))

    @property
    def chunks(self) -> int:
        return -(-self.blocks // (self.storage.staged or self.blocks))

    @property
    def overlap_gap(self) -> int | None:
        return self.patches.overlap_gap if self.patches.fills_once or self.chunks == 1 else None

    def build(self) -> Kernel:
        code, patches, conv, tile = LoopBuilder(), self.patches, self.patches.conv, self.parts[0][1]
        data, output = code.tensor(conv.input), code.tensor(conv.output)
        buffer = patches.buffer(code, data, self.gather)
        packed, *apart = tile.pack(channel_blocks(conv.out_channels, tile.channels, conv.groups))
        fetch, tables = self.storage.place(code, packed), list(map(code.constant, apart))
        size, pixel_step = self.storage.staged or self.blocks, patches.image.output_steps[1]

        def bring(group: Expr, chunk: Expr) -> tuple[Expr, list[Expr], Expr]:
            first = group * self.blocks + chunk * size
            count = tirx.min(size, self.blocks - chunk * size)
            rows = [table.at(first * (tile.table_bytes // 4)) for table in tables]
            return fetch(first, count), rows, count

        def multiply(
            group: Expr, first: Expr, weights: Expr, rows: list[Expr], count: Expr
        ) -> None:
            def emit(name: str, pixel: Expr, part: Multiplier) -> None:
                inputs = buffer.at(patches.strip_start(first) + patches.start_of(pixel))
                target = output.at(first + pixel * pixel_step)
                part.emit(code, TileCall(name, inputs, weights, target, rows, count, group, first))

            if not self.single:
                for name, part in zip(("multiply", "multiply_rest"), self.parts, strict=False):
                    emit(name, *part)
                return
            start, pixels = code.band()
            last = (start + pixels - patches.width) * pixel_step
            with code.when(first <= last):
                emit("multiply", *self.parts[0])
            left = tirx.truncmod(pixels, patches.width)
            with code.when(first > last), code.loop(left, "pixel") as pixel:
                emit("multiply_one", pixel, self.single)

        with code.loop(conv.groups, "group") as group:
            filling = patches.fill(code, data, buffer, self.gather, group)
            if patches.fills_once:  # One strip, so gather it once for all the chunks.
                with filling as first, code.loop(self.chunks, "chunk") as chunk:
                    multiply(group, first, *bring(group, chunk))
            else:
                with code.loop(self.chunks, "chunk") as chunk:
                    brought = bring(group, chunk)
                    with filling as first:
                        multiply(group, first, *brought)
        return code.finish({} if self.overlap_gap is None else {conv.input: self.overlap_gap})
