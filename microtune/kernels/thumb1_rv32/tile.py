"""What the matrix tiles share: their loops, their tables, and the storing of outputs.

table   [offset in the output][any more header][starts][rows of the requantiser]
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from microtune.kernels.nests.matrix_layer import MatrixTile
from microtune.kernels.thumb1_rv32.epilogue import Requantizer
from microtune.machine.assembler import Assembler
from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.operands import Register, at
from microtune.targets.work import TURN, Work, ops

_LONGEST_BODY_BYTES = 640  # A longer loop gains under 2%, and every layer pays for it in flash.


@dataclass(frozen=True, eq=False)
class SmallTile(MatrixTile):
    """A step is a pair of inputs, and the tile's `channels` are even."""

    core: type[Assembler]
    requantizer: Requantizer

    @property
    @abstractmethod
    def step_work(self) -> Work: ...

    @property
    def step_bytes(self) -> float:
        return self.core.instruction_bytes * self.step_work.operations

    @property
    def steps(self) -> int:
        return -(-self.patches.run_size // 2)

    @property
    def is_possible(self) -> bool:
        patches = self.patches
        reach = 2 * (self.pixels - 1) * patches.pixel_step + 8 * self.unroll
        return (
            (self.pixels == 1 or self.core.reaches(reach, "int32"))
            and (self.unroll == 1 or self.unroll * self.step_bytes <= _LONGEST_BODY_BYTES)
            and (patches.runs == 1 or patches.image.columns.dilation > 1)
        )

    @property
    def block_bytes(self) -> int:
        return 2 * self.patches.runs * self.steps * self.channels

    @property
    def header_words(self) -> int:
        return 1

    @property
    def _rows(self) -> int:
        return 1 if self.requantizer.scales_alike else self.channels

    @property
    def table_bytes(self) -> int:
        return 4 * (self.header_words + self.channels + self._rows * self.requantizer.words)

    def row_of(self, channel: int) -> int:
        """Where the requantiser's constants for a channel of a block are in its table."""
        rows = channel * (not self.requantizer.scales_alike)
        return 4 * (self.header_words + self.channels + rows * self.requantizer.words)

    def table_of(self, block: np.ndarray, starts: np.ndarray, *header: int) -> np.ndarray:
        """For a block of channels, given the starts of the whole layer."""
        rows = self.requantizer.table[slice(None) if self.requantizer.scales_alike else block]
        offset = block[0] * self.patches.conv.output.item_bytes
        return np.concatenate([[offset, *header], starts[block], rows.ravel()])

    @cached_property
    def other_work(self) -> Work:
        """Of a tile, outside its steps."""
        outputs = self.pixels * self.stored_channels
        rows = self.stored_channels if self.core.overwrites_operand else self._rows
        constants = rows * self.requantizer.words * ops(word=1, list=0.5)
        others = ops(load=8, branch=1, alu=outputs + 3)
        return outputs * self.requantizer.work(self.core) + constants + others

    @property
    def loop_bytes(self) -> int:
        written = self.steps - max(self.rounds - 1, 0) * self.unroll
        others = self.core.instruction_bytes * (self.other_work.operations + 45)
        return int(written * self.step_bytes + others)

    def work(self, from_flash: bool) -> Work:
        runs, turns = self.patches.runs, (self.rounds + 1) * bool(self.rounds)
        turns += 2 * (runs > 1)
        run = self.steps * self.step_work + turns * (ops(load=1) + TURN)
        return runs * run + self.other_work


class TileEmitter(ABC):
    """Thumb-1 has too few low registers for both the totals and the pointer to the inputs."""

    has_high_totals: ClassVar[bool]

    def __init__(self, tile: SmallTile, name: str, step_bytes: int) -> None:
        """`step_bytes` are those of the weights."""
        self.tile, self.patches, self.step_bytes = tile, tile.patches, step_bytes
        self.asm = asm = tile.assembler(tile.core, name, "int16")
        self.first_input, self.weights, self.first_output = map(asm.spill, asm.arguments[:3])
        (self.table,), self.output = asm.stacked, asm.slot()
        self.inputs = Cursor(asm, asm.register("inputs", "r" if self.has_high_totals else "high"))

    @abstractmethod
    def steps(self, count: int, weights: Cursor) -> None:
        """Take so many steps' products from `totals`, which is indexed by pixel and channel."""

    def complete(self) -> None:  # noqa: B027
        """Whatever the totals need after the steps."""

    def emit(self) -> Assembler:
        asm, tile, last_input = self.asm, self.tile, self.asm.slot()
        tile_bytes = 2 * tile.pixels * self.patches.pixel_step
        if tile.tiles > 1:
            last = asm.loaded("last input", self.first_input)
            asm.add_constant(last, last, tile.tiles * tile_bytes)
            asm.spill(last, last_input)
        with asm.count_on_stack(asm.arguments[3]):
            asm.remark("A block")
            offset, inputs = asm.loaded("offset", self.table), asm.loaded("input", self.first_input)
            asm.load(offset, at(offset))
            output = asm.loaded("output", self.first_output)
            asm.move(self.inputs.register, inputs)
            asm.compute("add", output, output, offset)
            asm.release(offset, inputs)
            asm.spill(output, self.output)
            top = asm.place(asm.label())
            self._tile()
            if tile.tiles > 1:
                last = asm.loaded("last input", last_input)
                self.inputs.step(tile_bytes)
                asm.branch_if(self.inputs.register, "ne", last, top)
                asm.release(last)
            asm.advance(self.weights, self.patches.runs * tile.steps * self.step_bytes)
            asm.advance(self.table, tile.table_bytes)
        return asm

    def _tile(self) -> None:
        asm, tile, runs = self.asm, self.tile, self.patches.runs
        asm.remark("A tile")
        self._start_totals()
        weights = Cursor(asm, asm.loaded("weights", self.weights))
        with asm.repeat(runs):
            strides = {weights: self.step_bytes, self.inputs: 4}
            unrolled(asm, strides, tile.steps, tile.unroll, lambda n: self.steps(n, weights))
            if runs > 1:
                weights.step(tile.steps * self.step_bytes)
                self.inputs.step(2 * self.patches.run_step)
        self.inputs.position += 2 * runs * self.patches.run_step * (runs > 1)
        asm.release(weights.register)
        self.complete()
        self._outputs()

    def _start_totals(self) -> None:
        asm, tile = self.asm, self.tile
        are_high = self.has_high_totals and asm.banks["high"] != asm.banks["r"]
        self.totals = [
            asm.registers(
                *(f"channel {c} of pixel {pixel}" for c in range(tile.channels)),
                bank="high" if are_high else "r",
            )
            for pixel in range(tile.pixels)
        ]
        ways = asm.registers(*["start"] * tile.channels * are_high)
        table, starts = Cursor(asm, asm.loaded("table", self.table)), ways or self.totals[0]
        asm.load_words(starts, table, 4 * tile.header_words)
        for totals in self.totals:
            for total, start in zip(totals, starts, strict=True):
                asm.move(total, start)
        asm.release(table.register, *ways)

    def _outputs(self) -> None:
        asm, tile, requantizer = self.asm, self.tile, self.tile.requantizer
        table = Cursor(asm, asm.loaded("table", self.table))
        output = Cursor(asm, asm.loaded("output", self.output))
        stored, size = range(tile.stored_channels), self.patches.conv.output.item_bytes
        asm.release(*(total for totals in self.totals for total in totals[len(stored) :]))
        room = asm.free_registers - requantizer.temporaries
        at_once = requantizer.scales_alike and room >= requantizer.words - 1
        for channels in [list(stored)] if at_once else [[channel] for channel in stored]:
            places: list[tuple[Register, int]] = [
                (totals[channel], pixel * tile.output_step + channel * size)
                for pixel, totals in enumerate(self.totals)
                for channel in channels
            ]
            requantizer.emit(asm, (table, tile.row_of(channels[0])), output, places)
        asm.release(table.register)
        if tile.tiles > 1:
            output.move(tile.pixels * tile.output_step)
            asm.store(output.register, self.output)
        asm.release(output.register)
