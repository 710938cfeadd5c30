"""Gathering patches, a vector at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microtune.c_text import c_type
from microtune.machine.isa.helium import HeliumAssembler
from microtune.machine.operands import Address, Register, at, lsl, post
from microtune.targets.work import Work, ops
from microtune.tir.kernel import Routine

VECTOR_BYTES = 16
_LONGEST_RUN = 7  # Vectors, which is what an offset reaches.
_MOST_UNITS = 3
_LANE_ACCESSES = {
    1: ("vldrb.s32", "vstrb.32"),
    2: ("vldrh.s32", "vstrh.32"),
    4: ("vldrw.u32", "vstrw.32"),
}
_PIECES = {
    16: ("vldrb.u8", "vstrb.8"),
    8: ("vldrb.s16", "vstrb.16"),
    4: ("ldr", "str"),
    2: ("ldrh", "strh"),
    1: ("ldrb", "strb"),
}


@dataclass(frozen=True)
class Copying:
    """A `Gather` that leaves the elements as they are."""

    depth: int
    dtype: str

    @property
    def _item_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def _unit(self) -> int:
        """The bytes that a lane moves, where a pixel is so small that lanes take one each."""
        size = self.depth * self._item_bytes
        unit = math.gcd(size, 4)
        return unit if size <= _MOST_UNITS * unit else 0

    @cached_property
    def pixel_work(self) -> Work:
        if self._unit:
            return ops(vector=self.depth * self._item_bytes / self._unit / 2, alu=0.5)
        sizes = [size for _, size in _pieces(self.depth * self._item_bytes)]
        return ops(alu=1, vector=sum(2 if size > 4 else 1.5 for size in sizes))

    def routine(self, target_step: int) -> Routine:
        kind, item = c_type(self.dtype), self._item_bytes
        parameters = f"const {kind} *source", f"{kind} *target", "int32_t columns", "int32_t step"
        asm = HeliumAssembler("gather", *parameters)
        source, target, columns, step = asm.arguments
        vector, word = asm.register("vector", "q"), asm.register("word")
        size, chunk = self.depth * item, _LONGEST_RUN * VECTOR_BYTES
        rounds = max(size - VECTOR_BYTES, 0) // chunk
        if item > 1:
            asm.lsl(step, step, item // 2)
        if self._unit:
            self._four_at_a_time(asm, vector, word, target_step * item)
            asm.branch_if(columns, "eq", 0, end := asm.label())
        asm.add_constant(step, step, -rounds * chunk)
        with asm.counted(columns):
            if rounds:
                with asm.count_down(word, rounds):
                    for _ in range(_LONGEST_RUN):
                        asm.emit("vldrb.u8", vector, post(source, VECTOR_BYTES))
                        asm.emit("vstrb.8", vector, post(target, VECTOR_BYTES))
            for offset, piece in _pieces(size - rounds * chunk):
                for mnemonic, pointer in zip(_PIECES[piece], (source, target), strict=True):
                    asm.emit(mnemonic, vector if piece > 4 else word, at(pointer, offset))
            asm.add(source, source, step)
            asm.add_constant(target, target, target_step * item - rounds * chunk)
        if self._unit:
            asm.place(end)
        return asm.finish()

    def _four_at_a_time(
        self, asm: HeliumAssembler, vector: Register, spare: Register, target_bytes: int
    ) -> None:
        """Gathers and scatters pixels. It leaves the arguments as they are for the last few."""
        source, target, columns, step = asm.arguments
        size, (load, store) = self.depth * self._item_bytes, _LANE_ACCESSES[self._unit]
        reads, writes = asm.registers("reads", "writes", bank="q")
        with asm.borrow("lane") as (other,):
            for lane, lanes in enumerate(("even", "odd")):
                asm.constant(spare, lane)
                asm.constant(other, lane + 2)
                asm.emit(f"vmov.{lanes}", writes, spare, other)
        asm.emit("vmul.i32", reads, writes, step)
        asm.constant(spare, target_bytes)
        asm.emit("vmul.i32", writes, writes, spare)
        asm.lsr(spare, columns, 2)
        asm.and_(columns, columns, 3)
        with asm.when(spare, "ne", 0), asm.counted(spare):
            for offset in range(self._unit, size + 1, self._unit):
                asm.emit(load, vector, Address(source, index=lsl(reads, 0)))
                if offset < size:
                    asm.add(source, source, self._unit)
                else:
                    asm.add(source, source, lsl(step, 2))
                    asm.add_constant(source, source, self._unit - size)
                asm.emit(store, vector, Address(target, index=lsl(writes, 0)))
                onward = self._unit + (offset == size) * (4 * target_bytes - size)
                asm.add_constant(target, target, onward)


def _pieces(size: int) -> Iterator[tuple[int, int]]:
    """Offsets and sizes that cover so many bytes. The last piece may overlap the one before."""
    piece = next(piece for piece in _PIECES if piece <= size)
    for offset in range(0, size, piece):
        yield min(offset, size - piece), piece
