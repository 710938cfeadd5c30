"""Weights in flash, and their staging in RAM, so that those used often wait for flash only once.

    a tile's blocks  --pack-->  flash  --unpacker-->  RAM, a few blocks at a time  -->  the tile

A tile says in which order it reads its weights. A `WeightFormat` says how their bytes become what
it multiplies by. A nest only asks a `Storage` for the address of some blocks, and `packed.py` has
the one for fewer bytes than weights.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from microtune.machine.assembler import Assembler
from microtune.machine.cursor import Cursor
from microtune.targets.work import CALL, TURN, Work, ops
from microtune.tir.kernel import Expr, Routine
from microtune.tir.loops import LoopBuilder


@dataclass(frozen=True)
class WeightFormat(ABC):
    isa: type[Assembler]
    unit_bytes: ClassVar[int]  # Of flash, that the unpacker reads in each turn.
    growth: ClassVar[int]  # Bytes of RAM for each byte of flash.

    def pack(self, blocks: np.ndarray) -> np.ndarray:
        """What flash holds."""
        return blocks

    @abstractmethod
    def unpacker(self) -> Routine:
        """`stage(source, target, units)`"""

    @abstractmethod
    def work(self, size: int) -> Work:
        """Of unpacking so many bytes, without waits for flash."""


class Dense(WeightFormat):
    """Just as the tile reads them."""

    unit_bytes, growth = 32, 1

    def unpacker(self) -> Routine:
        asm = self.isa("stage", "const int32_t *source", "int32_t *target", "int32_t blocks")
        source, target = (Cursor(asm, pointer) for pointer in asm.arguments[:2])
        words = asm.registers(*["word"] * (8 if asm.free_registers >= 8 else 4))
        with asm.count_down(asm.arguments[2]):
            for offset in range(0, self.unit_bytes, 4 * len(words)):
                asm.load_words(words, source, offset)
                asm.store_words(words, target, offset)
            source.step(self.unit_bytes)
            target.step(self.unit_bytes)
        return asm.finish()

    def work(self, size: int) -> Work:
        return size / self.unit_bytes * (ops(load=7, load_run=1, store=8) + TURN) + ops(alu=30)


@dataclass(frozen=True)
class Storage:
    """Blocks of equal size. With no format, they are stored as they are and never staged."""

    block_bytes: int  # In flash.
    format: WeightFormat | None = None
    staged: int = 0  # Blocks at a time. With 0, the tile reads flash.

    @property
    def ram_bytes(self) -> int:
        if not self.format:
            return 0
        unit = self.format.unit_bytes
        return -(-self.staged * self.block_bytes // unit) * unit * self.format.growth

    @property
    def code_bytes(self) -> int:
        """Beyond what a nest allows for."""
        return 0

    def stored_bytes(self, size: int) -> float:
        """The flash that blocks of that size take."""
        return size

    def staging_work(self, size: int) -> Work:
        """For blocks of that size, without waits for flash."""
        assert self.format
        return CALL + self.format.work(size)

    def place(self, code: LoopBuilder, blocks: np.ndarray) -> Callable[[Expr, Expr], Expr]:
        """Add the blocks to a kernel. Returns `fetch(first, count)`, which gives their address."""
        format, step = self.format, self.block_bytes // blocks.itemsize
        packed = (format.pack(blocks) if format else blocks).ravel()
        if not format or not self.staged:
            flash = code.constant(packed, "weights")
            return lambda first, count: flash.at(first * step)
        unit = format.unit_bytes
        if self.block_bytes % unit:  # Staging reads whole units, so it may pass the last block.
            packed = np.pad(packed, (0, unit // packed.itemsize))
        flash = code.constant(packed, "weights")
        ram = code.scratch(self.ram_bytes // 4, "int32", "staged")

        def fetch(first: Expr, count: Expr) -> Expr:
            units = (count * self.block_bytes + unit - 1) // unit
            code.call(format.unpacker(), flash.at(first * step), ram.at(), units)
            return ram.at()

        return fetch
