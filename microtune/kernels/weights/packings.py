"""Blocks of weights in a smaller format, and the C that expands a few at a time into RAM.

    a tile's blocks  --Packing-->  flash  --expand-->  RAM  [--unpacker-->  RAM]  -->  the tile

Expanding gives back the very bytes that flash would have held, so no tile knows of the format.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from microtune.c_text import render
from microtune.kernels.weights import formats
from microtune.kernels.weights.formats import index_bits, palette_bytes, values_used
from microtune.kernels.weights.sparse import with_short_gaps
from microtune.targets.work import CALL, TURN, Work, ops
from microtune.tir.kernel import Expr, Routine
from microtune.tir.loops import LoopBuilder

SPARE_BYTES = 8  # Expanding may write so many past the last block.
_STACK_BYTES = 48

Expand = Callable[[Expr, Expr, Expr], None]  # The first block, how many, and where to.


class Lanes(NamedTuple):
    """How a tile orders a block: `together` channels take turns `repeats` times, and then the next
    ones do. So with 2 and 2, four channels come as 0 1 0 1 2 3 2 3, again and again."""

    channels: int
    together: int
    repeats: int


@dataclass(frozen=True, eq=False)
class Packing(ABC):
    blocks: np.ndarray  # A row of uint8 for each, in whole words.
    zero: int  # The byte that stands for a weight of 0. Any other is XORed with it too.
    lanes: Lanes

    @property
    def block_bytes(self) -> int:
        return int(self.blocks.shape[1])

    @property
    @abstractmethod
    def constants(self) -> list[np.ndarray]:
        """What flash holds."""

    @cached_property
    def flash_bytes(self) -> int:
        return sum(values.nbytes for values in self.constants)

    @property
    @abstractmethod
    def block_work(self) -> Work:
        """Of expanding one block, without waits for flash."""

    @abstractmethod
    def place(self, code: LoopBuilder) -> Expand: ...

    def work(self, blocks: float) -> Work:
        return CALL + (blocks * (self.block_work + ops(alu=6) + TURN)).compiled()

    def _routine(self, template: str, **values: Any) -> Routine:
        source = render(__package__, f"{template}.c", zero=self.zero * 0x01010101, **values)
        return Routine("expand", source, stack_bytes=_STACK_BYTES)


class Nibbles(Packing):
    """A word holds eight weights, each plus 8: four in its bytes' low halves, and the next four."""

    @property
    def _words(self) -> int:
        return -(-self.block_bytes // 8)

    @property
    def _unroll(self) -> int:
        return next(count for count in (4, 3, 2, 1) if self._words % count == 0)

    @cached_property
    def constants(self) -> list[np.ndarray]:
        lifted = (self.blocks ^ np.uint8(self.zero)) + np.uint8(8)
        assert lifted.max() < 16
        padded = np.pad(lifted, ((0, 0), (0, -self.block_bytes % 8))).reshape(-1, 2, 4)
        return [(padded[:, 0] | padded[:, 1] << 4).view("<i4")]

    @property
    def block_work(self) -> Work:
        return self._words * (
            ops(load=1, load_run=1 / self._unroll, alu=3.5, simd=2, store=2)
            + 1 / self._unroll * TURN
        )

    def place(self, code: LoopBuilder) -> Expand:
        routine, words = self._routine("nibbles", unroll=self._unroll), self._words
        flash = code.constant(self.constants[0], "weights")
        return lambda first, count, target: code.call(
            routine, flash.at(first * words), target, count, self.block_bytes // 4
        )


class Palette(Packing):
    """Indices of a few bits, from the lowest, into a palette for each channel or one for all."""

    @cached_property
    def _owners(self) -> np.ndarray:
        """The channel of each byte, counted over all the blocks."""
        (channels, together, repeats), at = self.lanes, np.arange(self.block_bytes)
        lanes = (at // (together * repeats) * together + at % together) % channels
        return channels * np.arange(len(self.blocks))[:, None] + lanes

    @cached_property
    def _used(self) -> np.ndarray:
        """The values of each palette."""
        by_channel = self.blocks.ravel()[np.argsort(self._owners, None, "stable")]
        apart = values_used(by_channel.reshape(len(self.blocks) * self.lanes.channels, -1))
        choices = apart.max(0, keepdims=True), apart
        return min(choices, key=lambda used: palette_bytes(used, self.blocks.size))

    @cached_property
    def constants(self) -> list[np.ndarray]:
        used = self._used
        palettes = np.argsort(~used, 1, "stable")[:, : used.sum(1).max()].astype(np.uint8)
        indices = (used.cumsum(1) - 1).astype(np.uint8)[self._owners % len(used), self.blocks]
        bits = np.unpackbits(indices[..., None], -1, index_bits(used), "little")
        stream = np.packbits(bits.ravel(), bitorder="little")
        return [np.pad(stream, (0, 1)), palettes]

    @property
    def block_work(self) -> Work:
        loads = (index_bits(self._used) + 2) // 2
        four = ops(load=4 + loads, load_run=5, alu=13 + loads, store=4) + TURN
        return self.block_bytes // 4 * four

    def place(self, code: LoopBuilder) -> Expand:
        (indices, palettes), bits = self.constants, index_bits(self._used)
        step = palettes.shape[1] * (len(palettes) > 1)
        routine = self._routine("palette", bits=bits, step=step, lanes=self.lanes)
        tables = code.constant(indices, "weights").at(), code.constant(palettes, "palettes").at()
        return lambda first, count, target: code.call(
            routine, *tables, target, first, count, self.block_bytes
        )


class _Uneven(Packing):
    """The blocks differ in length, so a table says where each starts."""

    template: str

    @abstractmethod
    def _record(self, block: np.ndarray) -> np.ndarray: ...

    @cached_property
    def constants(self) -> list[np.ndarray]:
        records = list(map(self._record, self.blocks))
        starts = np.cumsum([0, *map(len, records)], dtype=np.int32)
        return [np.concatenate(records).astype(np.uint8), starts]

    @cached_property
    def _kept(self) -> float:
        """The weights of a block that are not zero, on average."""
        return float(np.count_nonzero(self.blocks != self.zero) / len(self.blocks))

    @property
    def _clearing(self) -> Work:
        return self.block_bytes / 32 * (ops(store=8, alu=1) + TURN) + ops(alu=12)

    def place(self, code: LoopBuilder) -> Expand:
        routine, (records, starts) = self._routine(self.template), self.constants
        flash, table = code.constant(records, "weights"), code.constant(starts, "starts")
        return lambda first, count, target: code.call(
            routine, flash.at(), table.at(first), target, count, self.block_bytes
        )


class Gaps(_Uneven):
    """Two bytes for each weight that is not zero: how far on it lies, and its value."""

    template = "gaps"

    def _record(self, block: np.ndarray) -> np.ndarray:
        places = np.flatnonzero(block != self.zero)
        return with_short_gaps(places, block[places], [(255, self.zero)]).ravel()

    @property
    def block_work(self) -> Work:
        return self._clearing + self._kept * (ops(load=2, load_run=1, alu=2, store=1) + TURN)


class Bitmap(_Uneven):
    """For each eight weights, a byte with a bit for each that is not zero, and then those."""

    template = "bitmap"

    def _record(self, block: np.ndarray) -> np.ndarray:
        eights = np.pad(block, (0, -len(block) % 8), constant_values=self.zero).reshape(-1, 8)
        is_kept = eights != self.zero
        masks = np.packbits(is_kept, 1, "little")
        return np.hstack([masks, eights])[np.pad(is_kept, ((0, 0), (1, 0)), constant_values=True)]

    @property
    def block_work(self) -> Work:
        eight = ops(load=1, load_run=1, alu=10, store=2, branch=8) + TURN
        return self.block_bytes / 8 * eight + self._kept * ops(load=1, alu=1, store=1)


PACKINGS: dict[str, Callable[[np.ndarray, int, Lanes], Packing]] = {
    formats.FOUR_BIT: Nibbles,
    formats.PALETTE: Palette,
    formats.SPARSE: Gaps,
    formats.BITMAP: Bitmap,
}
