"""The matrix product of pairs on Thumb-1, a pixel at a time, for windows of under 100 inputs.

A pixel's pairs are copied to the stack frame, where a load needs no pointer. Then the weights and
the tables of all the blocks go past in order, so their pointers are never set up again:

    for each pixel:
        copy its pairs
        for each block:  4 totals = starts - pairs * weights;  requantise and store them
"""

from dataclasses import dataclass
from functools import cached_property

from microtune.kernels.thumb1_rv32 import pairs
from microtune.kernels.thumb1_rv32.matrix import PairedProduct
from microtune.machine.assembler import Assembler
from microtune.machine.cursor import Cursor
from microtune.machine.operands import Address, Register
from microtune.targets.work import TURN, Work, ops
from microtune.tir.kernel import Routine

_MOST_STEPS = 48  # Each has its own code.


@dataclass(frozen=True, eq=False)
class ShallowProduct(PairedProduct):
    @property
    def is_possible(self) -> bool:
        is_plain = self.patches.runs == self.unroll == 1 and not self.heavy_pairs
        return is_plain and self.steps <= _MOST_STEPS

    @property
    def rounds(self) -> int:
        return 0

    @cached_property
    def step_work(self) -> Work:
        channels = self.channels
        return ops(load=1, list=channels / 2, word=channels, multiply=channels, alu=2 * channels)

    @property
    def pixel_work(self) -> Work:
        """Outside its blocks."""
        copy = ops(list=0.25, word=1, store=1, alu=self.pairing.is_unfinished)
        return self.steps * copy + ops(load=4, store=2, alu=6) + TURN

    @property
    def loop_bytes(self) -> int:
        return round(2 * (self.work(False) + self.pixel_work).operations - 8 * self.steps)

    def work(self, from_flash: bool) -> Work:
        words = self.requantizer.words
        output = self.requantizer.work(self.core) + words * ops(word=1, list=0.4)
        others = ops(list=1, word=1 + self.channels, alu=8) + TURN
        return self.steps * self.step_work + self.stored_channels * output + others

    def routine(self, name: str) -> Routine:
        asm = self.assembler(self.core, name, "int16")
        inputs, weights = map(asm.spill, asm.arguments[:2])
        output, end, (table,) = *asm.registers("output", "end", bank="high"), asm.stacked
        with asm.borrow("size") as (size,):
            asm.move(output, asm.arguments[2])
            asm.constant(size, self.table_bytes)
            asm.compute("mul", size, size, asm.arguments[3])
            asm.load(asm.arguments[3], table)
            asm.compute("add", end, size, asm.arguments[3])
        asm.release(*asm.arguments[2:])
        patch = [asm.slot() for _ in range(self.steps)]
        with asm.repeat(self.tiles):
            self._copy_patch(asm, inputs, patch)
            parked = asm.register("weights", "high")
            with asm.borrow("weights") as (way,):
                asm.load(way, weights)
                asm.move(parked, way)
            pointer = asm.loaded("table", table)
            top = asm.place(asm.label())
            self._block(asm, Cursor(asm, pointer), parked, output, patch)
            asm.branch_if(pointer, "ne", end, top)
            asm.release(pointer, parked)
            asm.add_constant(output, output, self.output_step)
        return asm.finish()

    def _copy_patch(self, asm: Assembler, slot: Address, patch: list[Address]) -> None:
        source, is_unfinished = Cursor(asm, asm.loaded("inputs", slot)), self.pairing.is_unfinished
        biases = [
            asm.constant_in("bias", pairs.input_bias(self.core)) for _ in range(is_unfinished)
        ]
        with asm.borrow(*["pair"] * 6) as words:
            for first in range(0, len(patch), len(words)):
                asm.load_words(words[: len(patch) - first], source, 4 * first)
                for word, place in zip(words, patch[first:], strict=False):
                    for bias in biases:
                        asm.compute("add", word, word, bias)
                    asm.store(word, place)
        source.move(2 * self.patches.pixel_step)
        asm.spill(source.register, slot)
        asm.release(*biases)

    def _block(
        self,
        asm: Assembler,
        table: Cursor,
        weights: Register,
        output: Register,
        patch: list[Address],
    ) -> None:
        """The pointers to the table and to the weights take turns in one low register."""
        asm.remark("A block")
        offset, *totals = asm.registers("offset", *["total"] * self.channels)
        target, parked = asm.registers("target", "table", bank="high")
        asm.load_words([offset, *totals], table, 0)
        asm.compute("add", offset, offset, output)
        asm.move(target, offset)
        asm.release(offset)
        asm.move(parked, table.register)
        asm.move(table.register, weights)
        stream = Cursor(asm, table.register)
        with asm.borrow("input") as (value,):
            for step, place in enumerate(patch):
                asm.load(value, place)
                pairs.accumulate(asm, totals, value, stream, 4 * self.channels * step)
        asm.move(weights, table.register)
        asm.move(table.register, parked)
        asm.release(*totals[self.stored_channels :])
        with asm.borrow("output") as (pointer,):
            asm.move(pointer, target)
            outputs, size = Cursor(asm, pointer), self.patches.conv.output.item_bytes
            for channel, total in enumerate(totals[: self.stored_channels]):
                row = table, self.row_of(channel)
                self.requantizer.emit(asm, row, outputs, [(total, channel * size)])
        asm.release(target, parked)
        table.step(self.table_bytes)
