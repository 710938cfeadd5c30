"""The matrix product of int16 inputs and int8 weights, in 32-bit totals.

    block   [input 0: c0 c1 c2 c3][input 1: c0 c1 c2 c3] ...

Thumb-1 keeps its totals in high registers, which can only be added to, and totals run downwards.
So the patches hold `~x`, which is `-x - 1`, and the starts make up for the 1. A product takes:

    sxtb  w, word
    muls  w, x, w
    add   total, total, w
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microtune.kernels.thumb1_rv32.arithmetic import loaded_bytes, loaded_bytes_work, sign_extend
from microtune.kernels.thumb1_rv32.tile import SmallTile, TileEmitter
from microtune.kernels.weights.layout import records
from microtune.machine.assembler import Assembler
from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.operands import DATUM_BYTES, Datum
from microtune.targets.work import TURN, Work, ops
from microtune.tir.kernel import Routine


@dataclass(frozen=True)
class Complementing:
    """A `Gather` that brings each pixel's `depth` inputs into RAM, with their bits inverted."""

    core: type[Assembler]
    depth: int
    dtype = "int16"

    @property
    def _datum(self) -> Datum:
        """Words are read only where every pixel starts on one."""
        return "uint16" if self.depth % 2 else "int32"

    @cached_property
    def pixel_work(self) -> Work:
        moves = 2 * self.depth / DATUM_BYTES[self._datum]
        return moves * ops(load=1, alu=1, store=1) + TURN + ops(alu=2 + moves // 4)

    def routine(self, target_step: int) -> Routine:
        parameters = "const int16_t *source", "int16_t *target", "int32_t columns", "int32_t step"
        asm, size = self.core("complement", *parameters), DATUM_BYTES[self._datum]
        source, target = (Cursor(asm, pointer) for pointer in asm.arguments[:2])
        step, ones, value = asm.arguments[3], asm.constant_in("ones", -1), asm.register("value")
        asm.shift("lsl", step, step, 1)

        def copy(count: int) -> None:
            for offset in range(0, count * size, size):
                source.load(value, offset, self._datum)
                asm.compute("xor", value, value, ones)
                target.store(value, offset, self._datum)

        with asm.count_down(asm.arguments[2]):
            unrolled(asm, {source: size, target: size}, 2 * self.depth // size, 8, copy)
            source.step(0)
            asm.compute("add", source.register, source.register, step)
            target.step(2 * target_step)
        return asm.finish()


@dataclass(frozen=True, eq=False)
class HalfwordProduct(SmallTile):
    @cached_property
    def step_work(self) -> Work:
        products = 2 * self.pixels * self.channels
        inputs = ops(load=2) if self.core.loads_signed_bytes else ops(load=1, alu=2)
        weights = self.channels // 2 * loaded_bytes_work(self.core)
        return self.pixels * inputs + weights + ops(multiply=products, alu=products)

    def pack(self, channels: np.ndarray) -> list[np.ndarray]:
        weights = self.patches.matrix(2).reshape(self.patches.conv.out_channels, -1)
        starts = self.requantizer.starts + weights.sum(1, dtype=np.int64)
        table = np.concatenate([self.table_of(block, starts) for block in channels])
        return [records(weights[channels].transpose(0, 2, 1)), table.astype(np.int32)]

    def routine(self, name: str) -> Routine:
        return _Emitter(self, name, 2 * self.channels).emit().finish()


class _Emitter(TileEmitter):
    has_high_totals = True

    def steps(self, count: int, weights: Cursor) -> None:
        asm, channels = self.asm, self.tile.channels
        pairs = [asm.registers("first", "second") for _ in self.totals]
        spares = asm.registers(*["product"] * (len(pairs) > 1))
        for step in range(count):
            for pixel, (first, second) in enumerate(pairs):
                offset = 4 * step + 2 * pixel * self.patches.pixel_step
                if asm.loads_signed_bytes:
                    self.inputs.load(first, offset, "int16")
                    self.inputs.load(second, offset + 2, "int16")
                else:
                    self.inputs.load(second, offset)
                    sign_extend(asm, first, second, 16)
                    asm.shift("asr", second, second, 16)
            for word in range(0, 2 * channels, 4):
                for byte, weight in loaded_bytes(asm, weights, step * self.step_bytes + word):
                    half, channel = divmod(word + byte, channels)
                    for pair, totals in zip(pairs, self.totals, strict=True):
                        product = weight if pair is pairs[-1] else spares[0]
                        asm.compute("mul", product, weight, pair[half])
                        asm.compute("add", totals[channel], totals[channel], product)
        asm.release(*(half for pair in pairs for half in pair), *spares)
