"""The knobs and the space of a family whose matrix product is in assembly.

A CPU or a number type supplies a `Gather`, a `MatrixTile` and a `WeightFormat`, in a subclass of
`MatrixLayer`. The loops are those of `matrix.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar, TypeVar

import numpy as np

from microtune.c_text import c_type
from microtune.kernels.epilogue import Epilogue
from microtune.kernels.nests.image import Image, orientations, piece_sizes
from microtune.kernels.nests.matrix import MatrixNest, TileCall
from microtune.kernels.nests.patches import Gather, Patches
from microtune.kernels.schedule import (
    EITHER,
    Bands,
    ConvolutionSchedule,
    Description,
    Domains,
    Knobs,
    grid,
)
from microtune.kernels.weights.storage import Storage, WeightFormat
from microtune.machine.assembler import Assembler
from microtune.machine.cursor import split_loop
from microtune.model.convolution import Convolution
from microtune.model.graph import Node
from microtune.targets.target import Target
from microtune.targets.work import CALL, NOTHING, Work, flash_reads, ops, refetch
from microtune.tir.kernel import Expr, Kernel, Routine
from microtune.tir.loops import LoopBuilder

_LONGEST_UNROLL = 24
_UNROLLS = (1, 2, 3, 4, 6, 8, 12, 16)
_LARGEST_STAGE_BYTES = 48 * 1024
_NEST_BYTES = 400  # Of the loops and copies that run between two products, roughly.
_STAGES = 3  # Of a chain, that take turns in the data cache, roughly.
_BLOCK = ops(load=5, load_run=2, store=3, alu=8, branch=1)  # Moving on to the next block.

_Isa = TypeVar("_Isa", bound=Assembler)
Shape = tuple[Patches, int, int, int, int]  # A `MatrixTile`'s first fields.


@dataclass(frozen=True, eq=False)
class MatrixTile(ABC):
    """A `Multiplier` that sums a row of tiles, each of some pixels by some channels, in registers.

    Its routine is `multiply(patches, weights, output, blocks)`. Where it has `table_bytes`, a fifth
    parameter points at the first block's table.
    """

    patches: Patches
    pixels: int
    channels: int
    tiles: int
    unroll: int  # Steps in the inner loop's body.

    @property
    @abstractmethod
    def is_possible(self) -> bool:
        """Whether the registers suffice, and every offset is within an instruction's reach."""

    @property
    @abstractmethod
    def steps(self) -> int:
        """Along the window, which is what `unroll` counts."""

    @property
    @abstractmethod
    def block_bytes(self) -> int:
        """Of one block's weights, and whatever is packed among them. A multiple of 4."""

    @property
    @abstractmethod
    def loop_bytes(self) -> int:
        """Of the code that has to fit the instruction cache."""

    @abstractmethod
    def work(self, from_flash: bool) -> Work:
        """For one tile, without waits for flash."""

    @abstractmethod
    def pack(self, channels: np.ndarray) -> list[np.ndarray]:
        """As int32 words."""

    @abstractmethod
    def routine(self, name: str) -> Routine: ...

    @property
    def table_bytes(self) -> int:
        return 0

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue.of(self.patches.conv.node)

    @property
    def rounds(self) -> int:
        """Of the inner loop."""
        return split_loop(self.steps, self.unroll)[0]

    @property
    def lead(self) -> int:
        """The steps that are left out of the loop."""
        return self.steps - self.rounds * self.unroll

    @property
    def stored_channels(self) -> int:
        """Fewer than the tile's where the layer has fewer."""
        return min(self.channels, self.patches.conv.out_channels // self.patches.conv.groups)

    @property
    def output_step(self) -> int:
        """Bytes from a pixel to the next."""
        return self.patches.image.output_steps[1] * self.patches.conv.output.item_bytes

    def assembler(self, isa: type[_Isa], name: str, input_type: str, *more: str) -> _Isa:
        """For the routine, which may have `more` parameters."""
        inputs, output = map(c_type, (input_type, self.patches.conv.output.dtype))
        pointers = f"const {inputs} *inputs", "const int32_t *weights", f"{output} *output"
        table = ["const int32_t *table"] * bool(self.table_bytes)
        return isa(name, *pointers, "int32_t count", *table, *more)

    def emit(self, code: LoopBuilder, call: TileCall, *more: Expr) -> None:
        pointers = call.inputs, call.weights, call.output
        code.call(self.routine(call.name), *pointers, call.blocks, *call.tables, *more)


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
    weight_format: ClassVar[WeightFormat | None]
    has_single_pixels: ClassVar[bool] = True  # A tile can also make just one.
    patches_type: ClassVar[type[Patches]] = Patches
    longest_window: ClassVar[int] = 0  # In steps, that is also tried with no inner loop.

    def __init__(self, node: Node, target: Target, bands: Bands | None = None) -> None:
        super().__init__(node, target, bands)
        self.group_channels = self.conv.out_channels // self.conv.groups
        self._images = {side: Image.of(self.conv, side, bands) for side in EITHER}
        self._patches = cache(partial(self.patches_type, self.conv, alignment=self.alignment))

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.groups == 1 or not conv.is_depthwise

    @property
    @abstractmethod
    def gather(self) -> Gather: ...

    @abstractmethod
    def tile(self, shape: Shape, knobs: Knobs) -> MatrixTile: ...

    def is_worth_trying(self, pixels: int, channels: int, columns: int) -> bool:
        """A tile of one pixel reuses no weight, so it is for rows too short for any other."""
        return channels <= self.group_channels + 1 and (pixels > 1 or columns <= 3 or channels <= 2)

    def belongs_in_space(self, knobs: Knobs) -> bool:
        """Lets a family leave out points of a tile that is worth trying."""
        return True

    def split(self, width: int, pixels: int) -> tuple[int, int]:
        """A strip's whole tiles, and the pixels that those leave out."""
        return divmod(width, pixels)

    def storage(self, tile: MatrixTile, knobs: Knobs) -> Storage:
        return Storage(tile.block_bytes, self.weight_format, knobs["staged"])

    def stages(self, tile: MatrixTile) -> set[int]:
        """The values of `staged` to try. Staging does not pay for weights that are used only
        once."""
        is_reused = tile.patches.passes * tile.patches.width > tile.pixels
        return {0, *(self._even_stages(tile) if is_reused else ())}

    def _even_stages(self, tile: MatrixTile) -> set[int]:
        blocks = -(-self.group_channels // tile.channels)
        return {-(-blocks // parts) for parts in (1, 2, 3, 4, 6, 8, 16, blocks)}

    def _orientations(self) -> list[bool]:
        """A band of a 1-D signal is a single column."""
        columns = self.conv.columns
        is_signal = self.bands and self.bands.most > 1 and columns.input == columns.output == 1
        return (
            list(EITHER)
            if is_signal and self.has_single_pixels
            else orientations(self.conv, self.bands)
        )

    def domains(self) -> Domains:
        return {
            "pixels": sorted({pixels for pixels, _ in self.shapes}),
            "channels": sorted({channels for _, channels in self.shapes}),
            "transposed": self._orientations(),
            "width": range(1, self.conv.output.size + 1),
            "shares_inputs": EITHER,
            "exact_tail": EITHER,
            "unroll": range(1, max(_LONGEST_UNROLL, self.longest_window) + 1),
            "staged": range(self.group_channels + 1),
            "shares_weights": EITHER,
        }

    def is_possible(self, knobs: Knobs) -> bool:
        image = self._images[knobs["transposed"]]
        columns = image.columns
        if not (
            (knobs["pixels"], knobs["channels"]) in self.shapes
            and knobs["pixels"] <= knobs["width"] <= image.columns_per_call
            and (knobs["shares_inputs"] or columns.dilation == 1)
        ):
            return False
        tile = self._main_tile(knobs)
        fits = knobs["unroll"] <= tile.steps and knobs["staged"] <= self._blocks(knobs)
        return fits and tile.is_possible and self._can_end_bands(knobs)

    def _can_end_bands(self, knobs: Knobs) -> bool:
        """A band of columns is made in whole tiles, and then a pixel at a time."""
        if not self._images[knobs["transposed"]].has_bands_of_columns:
            return True
        return knobs["width"] % knobs["pixels"] == 0 and self._tile(knobs, 1, 1).is_possible

    def space(self) -> Iterator[Knobs]:
        for knobs, tiles in self._outlines():
            ladder = {*_UNROLLS, max(tiles)}.intersection(tiles)
            yield from self._completed(knobs, ladder | self._best_unrolls(tiles))

    def shortlist(self) -> Iterator[Knobs]:
        for knobs, tiles in self._outlines():
            yield from self._completed(knobs, self._best_unrolls(tiles))

    def _outlines(self) -> Iterator[tuple[Knobs, dict[int, MatrixTile]]]:
        """Each choice of all the knobs but `unroll` and `staged`, with a tile for each unroll."""
        for transposed in self._orientations():
            columns, most = (image := self._images[transposed]).columns, image.columns_per_call
            sharing = EITHER if 1 < columns.taps <= 8 else [False]
            for pixels, channels in self.shapes:
                if pixels > most or not self.is_worth_trying(pixels, channels, most):
                    continue
                total = most - most % pixels * image.has_bands_of_columns
                for width in piece_sizes(total, pixels, self.widths):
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

    def _unrolled(self, knobs: Knobs) -> dict[int, MatrixTile]:
        tiles: dict[int, MatrixTile] = {}
        for unroll in range(1, _LONGEST_UNROLL + 1):
            tile = self._main_tile(point := {**knobs, "unroll": unroll, "shares_weights": False})
            if unroll > tile.steps or not tile.is_possible or not self._can_end_bands(point):
                return tiles
            tiles[unroll] = tile
        if unroll < tile.steps <= self.longest_window:
            whole = self._main_tile({**point, "unroll": tile.steps})
            tiles |= {tile.steps: whole} if whole.is_possible else {}
        return tiles

    def _best_unrolls(self, tiles: dict[int, MatrixTile]) -> set[int]:
        """The fastest two that fit the cache, and a short one for when flash is scarce."""
        fitting = [
            unroll
            for unroll, tile in tiles.items()
            if (2 * unroll <= tile.steps or unroll == tile.steps)
            and tile.loop_bytes <= self.target.memory.loop_bytes
        ]
        cycles = {unroll: self.target.cycles(tiles[unroll].work(False)) for unroll in fitting}
        fitting.sort(key=lambda unroll: (cycles[unroll], tiles[unroll].loop_bytes))
        return {*fitting[:2], min(2, len(tiles)) if fitting else 1}

    def _completed(self, knobs: Knobs, unrolls: Iterable[int]) -> Iterator[Knobs]:
        tile = self._main_tile({**knobs, "unroll": 1, "staged": 0, "shares_weights": False})
        stages = self.stages(tile)
        rests = grid(
            unroll=sorted(unrolls),
            staged=sorted(n for n in stages if n * tile.block_bytes <= _LARGEST_STAGE_BYTES),
            shares_weights=[self.conv.shares_weights],
        )
        return filter(self.belongs_in_space, ({**knobs, **rest} for rest in rests))

    def _blocks(self, knobs: Knobs) -> int:
        return int(-(-self.group_channels // knobs["channels"]))

    def _tile(self, knobs: Knobs, pixels: int, tiles: int) -> MatrixTile:
        image = self._images[knobs["transposed"]]
        patches = self._patches(image, knobs["width"], knobs["shares_inputs"])
        return self.tile((patches, pixels, knobs["channels"], tiles, knobs["unroll"]), knobs)

    def _main_tile(self, knobs: Knobs) -> MatrixTile:
        return self._tile(knobs, knobs["pixels"], self.split(knobs["width"], knobs["pixels"])[0])

    def _nest(self, knobs: Knobs) -> tuple[MatrixNest, list[MatrixTile]]:
        """With its tiles: the whole ones, and one for any pixels that are left over."""
        tile = self._main_tile(knobs)
        parts = {0: tile}
        if left_over := self.split(knobs["width"], knobs["pixels"])[1]:
            size = left_over if knobs["exact_tail"] else knobs["pixels"]
            parts[knobs["width"] - size] = self._tile(knobs, size, 1)
        storage = self.storage(tile, knobs)
        single = self._tile(knobs, 1, 1) if tile.patches.image.has_bands_of_columns else None
        nest = MatrixNest(tile.patches, self.gather, list(parts.items()), storage, single)
        return nest, list(parts.values())

    def describe(self, knobs: Knobs) -> Description:
        (nest, tiles), groups = self._nest(knobs), self.conv.groups
        patches, storage, from_flash = nest.patches, nest.storage, not knobs["staged"]
        # Routines that take turns push each other out of the cache.
        turns = 1 if patches.fills_once and from_flash else nest.chunks
        strip = turns * refetch(sum(tile.loop_bytes for tile in tiles) + _NEST_BYTES)
        strip += (1 if patches.fills_once else nest.chunks) * patches.filling_work(self.gather)
        waits = NOTHING
        for tile in tiles:
            block = tile.tiles * tile.work(from_flash).looped(tile.loop_bytes) + _BLOCK
            waits += flash_reads(tile.table_bytes + from_flash * tile.block_bytes, tile.tiles)
            strip += nest.blocks * block + nest.chunks * CALL
        work, waits = patches.passes * strip, patches.passes * nest.blocks * waits
        if not from_flash:
            size = nest.blocks * tiles[0].block_bytes // nest.chunks
            copies = patches.image.calls * nest.chunks
            work += copies * storage.staging_work(size)
            waits += copies * flash_reads(storage.stored_bytes(size))
        stored = round(storage.stored_bytes(nest.blocks * tiles[0].block_bytes))
        group_bytes = stored + nest.blocks * tiles[0].table_bytes
        work += waits.unless_cached(group_bytes, sharers=_STAGES if self.bands else 1)
        weight_bytes = groups * stored
        code_bytes = 700 + sum(part.loop_bytes + 100 for part in tiles) * (1 + bool(nest.single))
        return Description(
            groups * work,
            patches.buffer_size * np.dtype(self.gather.dtype).itemsize + storage.ram_bytes + 16,
            groups * group_bytes + code_bytes + storage.code_bytes,
            nest.overlap_gap,
            weight_bytes if tiles[0].table_bytes else 0,
        )

    def build(self, knobs: Knobs) -> Kernel:
        return self._nest(knobs)[0].build()
