"""What the three Helium tiles share: their tables, and the loop over blocks of channels.

A block's table is [first channel], and then a `Finish`'s rows for each four of its channels.
A layer with fewer channels repeats its last in the spare lanes. Its table ends with each lane's
offset, for a scatter.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from microtune.cores.cortex_m55 import HELIUM_OVERLAP
from microtune.kernels.helium.epilogue import LANES, Finish
from microtune.kernels.helium.gather import VECTOR_BYTES
from microtune.kernels.nests.matrix_layer import MatrixTile
from microtune.kernels.weights.layout import records
from microtune.machine.isa.helium import HeliumAssembler
from microtune.machine.operands import Address, Register, at, lsl
from microtune.tir.kernel import Routine

_LONGEST_CODE = 12 * 1024


class Pointers(NamedTuple):
    output: Register
    weights: Register
    inputs: Sequence[Register]  # One for each pixel.
    table: Register


@dataclass(frozen=True, eq=False)
class VectorTile(MatrixTile):
    """Its instructions are written in their natural order, and then reordered."""

    finish: Finish

    pointer_bank: ClassVar[str] = "r"
    reads_own_channels: ClassVar[bool] = False

    @abstractmethod
    def weights(self) -> np.ndarray:
        """As [output channel][step][what that step reads of it]."""

    @abstractmethod
    def emit_tiles(self, asm: HeliumAssembler, pointers: Pointers) -> None:
        """A row of them, for one block. It leaves the weights' pointer where it found it."""

    @property
    def is_possible(self) -> bool:
        return self.loop_bytes <= _LONGEST_CODE

    @property
    def groups(self) -> int:
        """Of four channels."""
        return self.channels // LANES

    @property
    def vectors(self) -> int:
        return self.pixels * self.groups

    @property
    def input_bytes(self) -> int:
        return self.patches.conv.input.item_bytes

    @property
    def tile_step(self) -> int:
        """Bytes of the patches from a tile to the next."""
        return self.pixels * self.patches.pixel_step * self.input_bytes

    @property
    def rounds(self) -> int:
        """Of the inner loop. The steps before it are at least as many as in one round."""
        return self.steps // self.unroll - 1 if self.steps >= 3 * self.unroll else 0

    @property
    def written_steps(self) -> int:
        return self.lead + self.unroll * bool(self.rounds)

    @property
    def table_bytes(self) -> int:
        return self.constants_offset(self.groups) + VECTOR_BYTES * self._has_spare_lanes

    @property
    def _has_spare_lanes(self) -> bool:
        return self.stored_channels < LANES

    @property
    def weighted_channels(self) -> int:
        """Those that have weights of their own."""
        return self.channels

    def constants_offset(self, group: int) -> int:
        return 4 + group * len(self.finish.table) * VECTOR_BYTES

    def pack(self, channels: np.ndarray) -> list[np.ndarray]:
        rows = self.finish.table[:, channels.reshape(len(channels), -1, LANES)]
        weights = self.weights()[channels[:, : self.weighted_channels]].transpose(0, 2, 1, 3)
        offsets = (channels - channels[:, :1]) * self.patches.conv.output.item_bytes
        parts = channels[:, 0], rows.transpose(1, 2, 0, 3), *[offsets] * self._has_spare_lanes
        return [records(weights), records(*parts)]

    def routine(self, name: str) -> Routine:
        conv = self.patches.conv
        asm = self.assembler(HeliumAssembler, name, conv.input.dtype)
        first_input, first_weights, first_output, count = map(asm.spill, asm.arguments)
        names = "output", "weights", *["inputs"] * self.pixels, "table"
        output, weights, *inputs, table = asm.registers(*names, bank=self.pointer_bank)
        asm.ldr(weights, first_weights)
        asm.load_argument(table, 4)
        with asm.loop():
            with asm.borrow("channel") as (channel,):
                asm.ldr(channel, at(table))
                asm.ldr(output, first_output)
                asm.ldr(inputs[0], first_input)
                asm.add(output, output, lsl(channel, conv.output.item_bytes // 2))
                if self.reads_own_channels:
                    asm.add(inputs[0], inputs[0], lsl(channel, self.input_bytes // 2))
            for pixel in range(1, self.pixels):
                asm.add_constant(inputs[pixel], inputs[0], pixel * self.tile_step // self.pixels)
            self.emit_tiles(asm, Pointers(output, weights, inputs, table))
            asm.add_constant(weights, weights, self.block_bytes)
            asm.add_constant(table, table, self.table_bytes)
            asm.ldr(output, count)
            asm.subs(output, output, 1)
            asm.str(output, count)
        return asm.finish(HELIUM_OVERLAP)

    def store(
        self, asm: HeliumAssembler, values: Sequence[Register], pointers: Pointers, spare: Register
    ) -> None:
        """The values go by pixel, and then by channel. This moves on to the next tile."""
        item, pixel_step = self.patches.conv.output.item_bytes, self.patches.image.output_steps[1]
        output = pointers.output
        if self._has_spare_lanes:
            asm.emit("vldrw.u32", spare, at(pointers.table, self.constants_offset(1)))
            for value in values:
                asm.emit(self.finish.store, value, Address(output, index=lsl(spare, 0)))
                asm.add_constant(output, output, pixel_step * item)
            return
        for number, value in enumerate(values, start=1):
            step = LANES if number % self.groups else pixel_step - LANES * (self.groups - 1)
            asm.walk(self.finish.store, value, output, step * item)
