"""The `Storage` of weights that are packed in flash, and expanded as they are staged."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from microtune.kernels.weights.packings import PACKINGS, SPARE_BYTES, Lanes, Packing
from microtune.kernels.weights.storage import Storage, WeightFormat
from microtune.targets.work import Work
from microtune.tir.kernel import Expr
from microtune.tir.loops import LoopBuilder

_CODE_BYTES = 200


@dataclass(frozen=True)
class Packer:
    """Packs a tile's blocks in a format, as the bytes that its `WeightFormat` would store."""

    name: str
    lanes: Lanes
    format: WeightFormat | None = None

    def __call__(self, blocks: np.ndarray) -> Packing:
        zero = np.zeros((1, 1), np.int32)
        if self.format:
            blocks, zero = self.format.pack(blocks), self.format.pack(zero)
        rows = blocks.reshape(len(blocks), -1).view(np.uint8)
        return PACKINGS[self.name](rows, int(zero.view(np.uint8)[0, 0]), self.lanes)


@dataclass(frozen=True)
class PackedStorage(Storage):
    """Blocks are expanded at the end of the buffer. With a `format`, its unpacker then works from
    there to the start, and stays a unit behind what it has yet to read."""

    packer: Packer = field(kw_only=True)
    typical: Packing = field(kw_only=True)  # Of blocks like these, for the estimates.

    @property
    def _start(self) -> int:
        """The byte of the buffer at which blocks are expanded."""
        if not self.format:
            return 0
        return super().ram_bytes - super().ram_bytes // self.format.growth + self.format.unit_bytes

    @property
    def ram_bytes(self) -> int:
        unit = self.format.unit_bytes if self.format else 4
        return self._start + -(-self.staged * self.block_bytes // unit) * unit + SPARE_BYTES

    @property
    def code_bytes(self) -> int:
        return _CODE_BYTES

    def stored_bytes(self, size: int) -> float:
        return size * self.typical.flash_bytes / self.typical.blocks.size

    def staging_work(self, size: int) -> Work:
        expanding = self.typical.work(size / self.block_bytes)
        return expanding + super().staging_work(size) if self.format else expanding

    def place(self, code: LoopBuilder, blocks: np.ndarray) -> Callable[[Expr, Expr], Expr]:
        expand = self.packer(blocks).place(code)
        ram = code.scratch(self.ram_bytes // 4, "int32", "staged")

        def fetch(first: Expr, count: Expr) -> Expr:
            expand(first, count, ram.at(self._start // 4))
            if format := self.format:
                units = (count * self.block_bytes + format.unit_bytes - 1) // format.unit_bytes
                code.call(format.unpacker(), ram.at(self._start // 4), ram.at(), units)
            return ram.at()

        return fetch
