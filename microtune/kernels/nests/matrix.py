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

A CPU or a number type supplies a `Gather` and a `MatrixTile`, in a subclass of `MatrixLayer`.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar, Protocol

import numpy as np
from tvm import tirx

from microtune.kernels.nests.image import Image, orientations, piece_sizes
from microtune.kernels.nests.patches import Gather, Patches
from microtune.kernels.schedule import (
    EITHER,
    Bands,
    ConvolutionSchedule,
    Domains,
    Estimate,
    Knobs,
    grid,
)
from microtune.model.graph import Node
from microtune.targets.memory import MemoryCosts
from microtune.targets.target import Target
from microtune.tir.kernel import Expr, Kernel, Routine
from microtune.tir.loops import Array, LoopBuilder

_LONGEST_UNROLL = 24
_UNROLLS = (1, 2, 3, 4, 6, 8, 12, 16)
_LARGEST_STAGE_BYTES = 48 * 1024
_NEST_BYTES = 400  # Of the loops and copies that run between two products, roughly.


class MatrixTile(Protocol):
    """A routine that sums a row of tiles, each of some pixels by some channels, in registers.

    It is `multiply(patches, weights, output, blocks)`, and goes through that many blocks. Where it
    has `table_bytes`, a fifth parameter points at the first block's table.
    """

    @property
    def is_possible(self) -> bool: ...

    @property
    def steps(self) -> int:
        """Along the window, which is what `unroll` counts."""

    @property
    def block_bytes(self) -> int:
        """Of one block's weights, and whatever is packed among them. A multiple of 4."""

    @property
    def table_bytes(self) -> int:
        """Of one block's biases and scales, where they are kept apart from its weights."""

    @property
    def loop_bytes(self) -> int:
        """Of the code that has to fit the instruction cache."""

    def cycles(self, from_flash: bool) -> float:
        """For one tile, without waits for flash."""

    def pack(self, first_channels: Sequence[int]) -> list[np.ndarray]:
        """The blocks that start at these output channels, then any tables, as int32 words."""

    def routine(self, name: str) -> Routine: ...


class Stager(Protocol):
    """Copies weights from flash, so that those used many times wait for it only once."""

    @property
    def unit_bytes(self) -> int: ...

    @property
    def growth(self) -> int:
        """Bytes of RAM for each byte of flash. It is more than 1 where the copy unpacks them."""

    def routine(self) -> Routine:
        """`stage(source, target, units)`"""

    def cycles(self, size: int, memory: MemoryCosts) -> float: ...


@dataclass(frozen=True)
class _Part:
    """Part of a strip: the whole tiles, or the pixels that are left over."""

    first_pixel: int
    tiles: int
    tile: MatrixTile


@dataclass(frozen=True)
class _Layout:
    """What a point of the space comes to."""

    patches: Patches
    parts: list[_Part]
    blocks: int  # For each group.
    chunk: int  # Blocks.
    stage_bytes: int  # 0 if the weights are read from flash.

    @property
    def tile(self) -> MatrixTile:
        return self.parts[0].tile

    @property
    def chunks(self) -> int:
        return -(-self.blocks // self.chunk)

    @property
    def overlap_gap(self) -> int | None:
        return self.patches.overlap_gap if self.patches.fills_once or self.chunks == 1 else None


class MatrixLayer(ConvolutionSchedule):
    """Knobs:

    pixels, channels  The tile of outputs that is summed in registers.
    unroll            Steps for each turn of the inner loop.
    shares_inputs     Take the window's columns side by side, so that neighbours share loads.
    transposed        Tile along the image's columns instead of its rows.
    width             Pixels of a row that are gathered at once.
    staged            Blocks of weights that are copied to RAM at once; 0 for none.
    exact_tail        Pixels left over get a routine of their own, instead of a tile done twice.
    shares_weights    Keep biases and scales apart, so that layers can share one copy of weights.
    """

    makes_bands = True
    shapes: ClassVar[Sequence[tuple[int, int]]]  # Of tiles, as pixels and channels.
    alignment: ClassVar[int] = 1  # Of each run of the patches, in elements.
    widths: ClassVar[tuple[int, ...]] = (4, 6, 16, 64)  # Strips are tried at about these.
    stager: ClassVar[Stager]
    patches_type: ClassVar[type[Patches]] = Patches

    def __init__(self, node: Node, target: Target, bands: Bands | None = None) -> None:
        super().__init__(node, target, bands)
        self.group_channels = self.conv.out_channels // self.conv.groups
        self._images = {side: Image.of(self.conv, side, bands) for side in EITHER}
        self._patches = cache(partial(self.patches_type, self.conv, alignment=self.alignment))

    @property
    @abstractmethod
    def gather(self) -> Gather: ...

    @abstractmethod
    def tile(self, patches: Patches, pixels: int, tiles: int, knobs: Knobs) -> MatrixTile:
        """For a row of so many tiles. `pixels` is fewer than the knob's in an exact tail."""

    def own_arguments(self, tile: MatrixTile, first_output: Expr) -> tuple[Expr, ...]:
        """Any more that the tile's routine takes, for the strip that starts at this output."""
        return ()

    def domains(self) -> Domains:
        return {
            "pixels": sorted({pixels for pixels, _ in self.shapes}),
            "channels": sorted({channels for _, channels in self.shapes}),
            "transposed": orientations(self.conv, self.bands),
            "width": range(1, self.conv.output.size + 1),
            "shares_inputs": EITHER,
            "exact_tail": EITHER,
            "unroll": range(1, _LONGEST_UNROLL + 1),
            "staged": range(self.group_channels + 1),
            "shares_weights": EITHER,
        }

    def is_possible(self, knobs: Knobs) -> bool:
        columns = self._images[knobs["transposed"]].columns
        if not (
            (knobs["pixels"], knobs["channels"]) in self.shapes
            and knobs["pixels"] <= knobs["width"] <= columns.output
            and (knobs["shares_inputs"] or columns.dilation == 1)
        ):
            return False
        layout = self._layout(knobs)
        fits = knobs["unroll"] <= layout.tile.steps and knobs["staged"] <= layout.blocks
        return fits and layout.tile.is_possible

    def space(self) -> Iterator[Knobs]:
        for knobs, tiles in self._outlines():
            ladder = {*_UNROLLS, len(tiles)}.intersection(tiles)
            yield from self._completed(knobs, ladder | self._best_unrolls(tiles))

    def shortlist(self) -> Iterator[Knobs]:
        for knobs, tiles in self._outlines():
            yield from self._completed(knobs, self._best_unrolls(tiles))

    def _outlines(self) -> Iterator[tuple[Knobs, dict[int, MatrixTile]]]:
        """Each point, but for its unrolling and staging. With it, the tile for each unrolling."""
        for transposed in orientations(self.conv, self.bands):
            columns = self._images[transposed].columns
            sharing = EITHER if 1 < columns.taps <= 8 else [False]
            for pixels, channels in self.shapes:
                if pixels > columns.output or not self.is_worth_trying(
                    pixels, channels, columns.output
                ):
                    continue
                for width in piece_sizes(columns.output, pixels, self.widths):
                    for knobs in grid(
                        pixels=[pixels],
                        channels=[channels],
                        transposed=[transposed],
                        width=[width],
                        shares_inputs=[True] if columns.dilation > 1 else sharing,
                        exact_tail=EITHER if width % pixels else [False],
                    ):
                        if tiles := self._unrolled(knobs):
                            yield knobs, tiles

    def is_worth_trying(self, pixels: int, channels: int, columns: int) -> bool:
        """A tile of one pixel reuses no weight, so it is for rows too short for any other."""
        return channels <= self.group_channels + 1 and (pixels > 1 or columns <= 3 or channels <= 2)

    def _unrolled(self, knobs: Knobs) -> dict[int, MatrixTile]:
        tiles = {}
        for unroll in range(1, _LONGEST_UNROLL + 1):
            tile = self._main_part({**knobs, "unroll": unroll, "shares_weights": False}).tile
            if unroll > tile.steps or not tile.is_possible:
                break
            tiles[unroll] = tile
        return tiles

    def _best_unrolls(self, tiles: dict[int, MatrixTile]) -> set[int]:
        """The fastest two that fit the cache, and a short one for when flash is scarce."""
        fitting = [
            unroll
            for unroll, tile in tiles.items()
            if (2 * unroll <= tile.steps or unroll == tile.steps)
            and tile.loop_bytes <= self.memory.loop_bytes
        ]
        fitting.sort(key=lambda unroll: (tiles[unroll].cycles(False), tiles[unroll].loop_bytes))
        return {*fitting[:2], min(2, len(tiles)) if fitting else 1}

    def _completed(self, knobs: Knobs, unrolls: Iterable[int]) -> Iterator[Knobs]:
        layout = self._layout({**knobs, "unroll": 1, "staged": 0, "shares_weights": False})
        stages = {0}
        if layout.patches.passes * layout.patches.width > knobs["pixels"]:
            stages |= {
                -(-layout.blocks // parts) for parts in (1, 2, 3, 4, 6, 8, 16, layout.blocks)
            }
        for rest in grid(
            unroll=sorted(unrolls),
            staged=sorted(n for n in stages if n * layout.tile.block_bytes <= _LARGEST_STAGE_BYTES),
            shares_weights=[self.conv.shares_weights],
        ):
            yield {**knobs, **rest}

    def _patches_for(self, knobs: Knobs) -> Patches:
        image = self._images[knobs["transposed"]]
        return self._patches(image, knobs["width"], knobs["shares_inputs"])

    def _main_part(self, knobs: Knobs) -> _Part:
        tiles = knobs["width"] // knobs["pixels"]
        return _Part(0, tiles, self.tile(self._patches_for(knobs), knobs["pixels"], tiles, knobs))

    def _layout(self, knobs: Knobs) -> _Layout:
        patches, parts = self._patches_for(knobs), [self._main_part(knobs)]
        if left_over := knobs["width"] % knobs["pixels"]:
            size = left_over if knobs["exact_tail"] else knobs["pixels"]
            parts.append(_Part(knobs["width"] - size, 1, self.tile(patches, size, 1, knobs)))
        blocks, unit = -(-self.group_channels // knobs["channels"]), self.stager.unit_bytes
        stage_bytes = -(-knobs["staged"] * parts[0].tile.block_bytes // unit) * unit
        chunk = knobs["staged"] or blocks
        return _Layout(patches, parts, blocks, chunk, stage_bytes)

    def estimate(self, knobs: Knobs) -> Estimate:
        layout, memory, groups = self._layout(knobs), self.memory, self.conv.groups
        patches, from_flash = layout.patches, not layout.stage_bytes
        multiplying = 0.0
        for part in layout.parts:
            tile = part.tile.cycles(from_flash) * memory.slowdown(part.tile.loop_bytes)
            waits = memory.read_cycles(part.tile.table_bytes, part.tiles)
            waits += from_flash * memory.read_cycles(part.tile.block_bytes, part.tiles)
            multiplying += layout.blocks * (part.tiles * tile + 20 + waits)
            multiplying += layout.chunks * self.call_cycles
        filling = patches.filling_cycles(self.gather, self.call_cycles)
        # Routines that take turns push each other out of the cache.
        turns = 1 if patches.fills_once and from_flash else layout.chunks
        routine_bytes = sum(part.tile.loop_bytes for part in layout.parts) + _NEST_BYTES
        multiplying += turns * memory.refill_cycles(routine_bytes)
        cycles = patches.passes * (
            filling * (1 if patches.fills_once else layout.chunks) + multiplying
        )
        if not from_flash:
            size = layout.blocks * layout.tile.block_bytes // layout.chunks
            staging = layout.chunks * (self.call_cycles + self.stager.cycles(size, memory))
            cycles += patches.image.calls * staging
        weight_bytes = groups * layout.blocks * layout.tile.block_bytes
        code_bytes = 700 + sum(part.tile.loop_bytes + 100 for part in layout.parts)
        return Estimate(
            groups * cycles,
            patches.buffer_size * np.dtype(self.gather.dtype).itemsize
            + layout.stage_bytes * self.stager.growth
            + 16,
            weight_bytes + groups * layout.blocks * layout.tile.table_bytes + code_bytes,
            layout.overlap_gap,
            weight_bytes if layout.tile.table_bytes else 0,
        )

    def build(self, knobs: Knobs) -> Kernel:
        layout, conv, code = self._layout(knobs), self.conv, LoopBuilder()
        patches, tile, unit = layout.patches, layout.tile, self.stager.unit_bytes
        packed, *apart = tile.pack(self._first_channels(knobs["channels"]))
        # Staging copies whole units, so it may read past the last block.
        packed = np.pad(packed, (0, unit // 4 if layout.stage_bytes else 0))
        data, output = code.tensor(conv.input), code.tensor(conv.output)
        weights, tables = code.constant(packed, "weights"), list(map(code.constant, apart))
        buffer = code.scratch(patches.buffer_size, self.gather.dtype, "patches")
        staged_words = layout.stage_bytes * self.stager.growth // 4
        stage = code.scratch(staged_words, "int32", "staged") if knobs["staged"] else None
        names = "multiply", "multiply_rest"
        routines = [
            part.tile.routine(name) for part, name in zip(layout.parts, names, strict=False)
        ]

        def bring(group: Expr, chunk: Expr) -> tuple[Expr, ...]:
            first = group * layout.blocks + chunk * layout.chunk
            count = tirx.min(layout.chunk, layout.blocks - chunk * layout.chunk)
            start = weights.at(first * (tile.block_bytes // 4))
            if stage:
                units = (count * tile.block_bytes + unit - 1) // unit
                code.call(self.stager.routine(), start, stage.at(), units)
                start = stage.at()
            return start, count, *(table.at(first * (tile.table_bytes // 4)) for table in tables)

        def multiply(first_output: Expr, start: Expr, *rest: Expr) -> None:
            for part, routine in zip(layout.parts, routines, strict=True):
                inputs = buffer.at(patches.start_of(part.first_pixel))
                target = output.at(first_output + part.first_pixel * patches.image.output_steps[1])
                own = self.own_arguments(part.tile, first_output)
                code.call(routine, inputs, start, target, *rest, *own)

        copy = self.gather.routine(patches.column_size)
        matrix_loops(code, patches, (data, buffer, copy), layout.chunks, bring, multiply)
        return code.finish({} if layout.overlap_gap is None else {conv.input: layout.overlap_gap})

    def _first_channels(self, channels: int) -> list[int]:
        """A last block that would run past its group is moved back, and does some twice."""
        size = self.group_channels
        starts = [min(start, max(size - channels, 0)) for start in range(0, size, channels)]
        return [group * size + start for group in range(self.conv.groups) for start in starts]


def matrix_loops(
    code: LoopBuilder,
    patches: Patches,
    filling: tuple[Array, Array, Routine],
    chunks: int | None,
    bring: Callable[[Expr, Expr], tuple[Any, ...]],
    multiply: Callable[..., None],
) -> None:
    """`filling` is as `Patches.fill` takes it. `bring(group, chunk)` gets weights ready, and what
    it returns is passed on in `multiply(first_output, ...)`. Unstaged weights need no `chunks`."""
    each_chunk = nullcontext(0) if chunks is None else code.loop(chunks, "chunk")
    with code.loop(patches.conv.groups, "group") as group:
        if patches.fills_once:  # Then it is the weights that go round inside.
            with patches.fill(code, *filling, group) as (_, first), each_chunk as chunk:
                multiply(first, *bring(group, chunk))
        else:
            with each_chunk as chunk:
                weights = bring(group, chunk)
                with patches.fill(code, *filling, group) as (_, first):
                    multiply(first, *weights)
