"""The long matrix product: three multiply-accumulates from each SMLAL, where SMLAD gives two.

A word holds two int8 values 21 bits apart, so a 64-bit product of two words has three fields. Two
such sums hold three pixels (x0, x1, x2) by two channels (w0, w1):

                        bits 42 to 63    21 to 41         0 to 20
    (x0, x1) (w0, w1)   x1 w1            x0 w1 + x1 w0    x0 w0
    (x1, x2) (w0, w1)   x2 w1            x1 w1 + x2 w0    x1 w0

Each middle field has one sum too many, and the other product holds that sum alone. So all six come
apart, if each fits in 21 bits. A window too long for that is summed in segments. A step is:

    ldr     x01, x12, w01, w23      (four loads)
    smlal   low0, high0, x01, w01
    smlal   low1, high1, x12, w01
    smlal   low2, high2, x01, w23
    smlal   low3, high3, x12, w23

A block's table is its byte offset in the output, then each channel's [bias][gain][scaling]. The
routine copies it to the stack, which spares each tile a pointer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from microtune.kernels.nests.matrix_layer import MatrixTile
from microtune.kernels.thumb2.epilogue import Requantizer
from microtune.kernels.thumb2.loads import Operation, Word, emit_operations
from microtune.kernels.thumb2.long_ending import TileEnding
from microtune.kernels.thumb2.long_operands import FIELD_BITS, MOST_SEGMENTS, PIXELS, PairedPatches
from microtune.kernels.weights.layout import records
from microtune.machine.cursor import Cursor, stepped_loop
from microtune.machine.isa.thumb import SP
from microtune.machine.isa.thumb2 import LONGEST_OFFSET, Thumb2Assembler
from microtune.machine.operands import Address, Register, at, lsl, lsr
from microtune.targets.work import NOTHING, TURN, Work, ops, refetch
from microtune.tir.kernel import Routine

CHANNELS = 4
STEP_BYTES = 2 * CHANNELS  # Of staged weights.
_NEAR_STEPS = 16  # That a 16-bit load reaches.
# By the bits that count them, and the rounds: what the flags say before the last of those.
_UNTIL_ROUND = {1: {2: "cc"}, 2: {2: "pl", 3: "ge", 4: "cc"}}
_BLOCK_BYTES = 170  # Of the code between two blocks.
_SUMS = 8  # Words.
_MIDDLE = 1 << FIELD_BITS - 1  # Every sum starts from here, so that no field is negative.
_SPILL_BITS = 2 * FIELD_BITS - 32  # Of the middle field, in the high word.


def segments_for(rows: np.ndarray) -> int:
    """The fewest into which each channel's weights split so that every sum fits. 0 if none do."""
    sizes = np.abs(rows.astype(np.int32))
    for segments in range(1, MOST_SEGMENTS + 1):
        padded = np.pad(sizes, ((0, 0), (0, -rows.shape[1] % segments)))
        if 128 * padded.reshape(len(rows), segments, -1).sum(2).max() < _MIDDLE:
            return segments
    return 0


@dataclass(frozen=True, eq=False)
class LongProduct(MatrixTile):
    """A step is one input of the window."""

    patches: PairedPatches
    channel_order: list[int] | None
    requantizer: Requantizer
    segments: int
    spare_bits: ClassVar[int] = 1  # Above the top field.

    @property
    def steps(self) -> int:
        """In each segment."""
        return -(-self.patches.run_size // self.segments)

    @property
    def output_offsets(self) -> list[int]:
        """In bytes, of a tile's pixels and then of the next tile."""
        return [pixel * self.output_step for pixel in self.patches.tile_pixels]

    @property
    def is_possible(self) -> bool:
        reach = max(self.patches.second_word + 512, max(self.output_offsets[:PIXELS]) + 16)
        return self.patches.is_possible and reach <= LONGEST_OFFSET

    @property
    def counts_in_sums(self) -> bool:
        """No register is left to count rounds in, but the sums have bits to spare."""
        return self.rounds in _UNTIL_ROUND[self.spare_bits]

    @property
    def block_bytes(self) -> int:
        return CHANNELS * self.segments * self.steps

    @property
    def start_words(self) -> int:
        """A channel's bias, and its gain if it has one of its own."""
        requantizer = self.requantizer
        return 1 + bool(requantizer.common_shift and not requantizer.common_gain_bits)

    @property
    def channel_words(self) -> int:
        return self.start_words + self.requantizer.scaling_words

    @property
    def table_bytes(self) -> int:
        return 4 + 4 * CHANNELS * self.channel_words

    @property
    def loop_bytes(self) -> int:
        """Loads at short offsets take 16 bits."""
        short, looped = 28 if self.patches.is_widened else 24, self.unroll * bool(self.rounds)
        steps = short * (self.lead + looped) + (32 - short) * max(looped - _NEAR_STEPS, 0)
        return steps + self._other_bytes

    @property
    def _other_bytes(self) -> int:
        # A shift by a register may take 16 bits.
        output = 4 * (self.requantizer.instructions + 2) - 3 * (not self.requantizer.common_shift)
        each = PIXELS * output + 3 * self.channel_words
        return 156 + CHANNELS * each + 12 * bool(self.rounds) + 180 * (self.segments > 1)

    def work(self, from_flash: bool) -> Work:
        steps = self.steps * ops(load=4, load_run=1, multiply=4)
        turn = TURN if self.counts_in_sums else TURN + ops(load=1, load_run=1)
        moves = ops(alu=3 * bool(self.lead and self.rounds))
        words = self.table_bytes // 4 - 1
        block = ops(load=words, store=words, load_run=4)
        block += refetch(self.loop_bytes + _BLOCK_BYTES, inner_bytes=self.loop_bytes)
        segment = steps + self.rounds * turn + moves
        return self.segments * segment + self._other_work + 1 / self.tiles * block

    @property
    def _other_work(self) -> Work:
        """Of a tile, beside its steps. A run of loads that a store follows costs no more."""
        outputs, constants = PIXELS * CHANNELS, CHANNELS * self.channel_words
        start = ops(multiply=1) if self.start_words > 1 else ops(alu=1)
        storing = outputs * (self.requantizer.work + start + ops(store=1))
        if self.requantizer.epilogue.table is not None:
            storing += ops(load_run=-outputs)
        totals = ops(load=outputs, store=outputs)
        adding = totals + ops(alu=outputs + 6 + 2 * bool(self.rounds), load=1, store=1, branch=1)
        split = self.segments * adding + totals if self.segments > 1 else NOTHING
        ends = ops(load=constants + 3, load_run=1, alu=3, store=1, branch=1)
        return self.segments * ops(alu=31) + split + storing + ends

    def pack(self, channels: np.ndarray) -> list[np.ndarray]:
        matrix = self.patches.matrix(self.segments, self.channel_order)[:, 0]
        offsets = channels[:, 0] * self.requantizer.output_bytes
        table = records(offsets, *self._constants(channels))
        return [records(matrix[channels].transpose(0, 2, 1)), table]

    def _constants(self, channels: np.ndarray) -> list[np.ndarray]:
        requantizer = self.requantizer
        bias = requantizer.table[:, 0] - requantizer.gains * self.segments * _MIDDLE
        starts = [bias, requantizer.gains][: self.start_words]
        return [np.column_stack([*starts, requantizer.table[:, 1:]])[channels]]

    def routine(self, name: str) -> Routine:
        return LongEmitter(self, name).finish()


class LongEmitter:
    def __init__(self, product: LongProduct, name: str) -> None:
        self.product, self.requantizer = product, product.requantizer
        self.asm = asm = product.assembler(Thumb2Assembler, name, "int16")
        asm.stores_are_final = True
        self.first_input, self.weights, self.first_output, self.count = map(
            asm.spill, asm.arguments
        )
        self.table, self.output, self.last_output = (asm.slot() for _ in range(3))
        self.first_weight, self.last_weights = asm.slot(), asm.slot()
        self.constants = [asm.slot() for _ in range(product.table_bytes // 4 - 1)]
        # A loop that comes first finds its pointers where it wants them.
        behind = product.unroll * (not product.lead and product.segments == 1)
        self.firsts = -behind * product.patches.element_bytes, -behind * STEP_BYTES
        is_split = product.segments > 1
        self.totals = [[asm.slot() for _ in range(PIXELS * is_split)] for _ in range(CHANNELS)]

    def finish(self) -> Routine:
        asm, product = self.asm, self.product
        with asm.borrow("table") as (table,):
            asm.load_argument(table, 4)
            asm.str(table, self.table)
        with asm.loop():
            self._block()
            with asm.borrow("weights", "table", "count") as (weights, table, count):
                kept = (weights, self.weights), (table, self.table), (count, self.count)
                for register, slot in kept:
                    asm.ldr(register, slot)
                asm.add_constant(weights, weights, 2 * product.block_bytes)
                asm.add_constant(table, table, product.table_bytes)
                asm.subs(count, count, 1)
                for register, slot in kept:
                    asm.str(register, slot)
        return asm.finish()

    def _block(self) -> None:
        asm = self.asm
        with asm.borrow("inputs") as (inputs,):
            with asm.borrow("weights", *["word"] * (3 + _SUMS)) as (weights, *words):
                turns = [(first, words[3:]) for first in range(0, len(self.constants), _SUMS)]
                self._start_block(inputs, weights, words[:3], turns)
            with asm.loop():
                asm.remark("A tile")
                self._tile(inputs)

    def _start_block(
        self,
        inputs: Register,
        weights: Register,
        spares: Sequence[Register],
        turns: Sequence[tuple[int, Sequence[Register]]],
    ) -> None:
        """Each turn copies the constants from some first one, through its registers."""
        asm, product, (table, output, offset) = self.asm, self.product, spares
        slots = self.table, self.first_input, self.weights, self.first_output
        for register, slot in zip((table, inputs, weights, output), slots, strict=True):
            asm.ldr(register, slot)
        asm.ldr(offset, at(table))
        for first, words in turns:
            copies = list(zip(words, self.constants[first:], strict=False))
            for number, (word, _) in enumerate(copies, start=first):
                asm.ldr(word, at(table, 4 + 4 * number))
            for word, slot in copies:
                asm.str(word, slot)
        asm.add_constant(inputs, inputs, self.firsts[0])
        asm.add_constant(weights, weights, self.firsts[1])
        asm.str(weights, self.first_weight)
        asm.add(output, output, offset)
        asm.str(output, self.output)
        asm.add_constant(output, output, product.tiles * product.output_offsets[-1])
        asm.str(output, self.last_output)
        if product.segments == 1:
            self._end_loop_from(weights, offset)

    def _end_loop_from(self, weights: Register, spare: Register) -> None:
        """Keep where the weights are in the last round, if rounds are not counted."""
        product = self.product
        if product.rounds and not product.counts_in_sums:
            last_round = (product.steps - product.unroll) * STEP_BYTES
            self.asm.add_constant(spare, weights, last_round - self.firsts[1])
            self.asm.str(spare, self.last_weights)

    def _cursors(self, inputs: Register, weights: Register) -> tuple[Cursor, Cursor]:
        cursors = Cursor(self.asm, inputs), Cursor(self.asm, weights)
        cursors[0].position, cursors[1].position = self.firsts
        return cursors

    def _tile(self, first_input: Register) -> None:
        asm, product = self.asm, self.product
        inputs, weights = self._cursors(first_input, asm.register("weights"))
        ending = TileEnding(asm, self.requantizer, product.output_offsets, self.output)
        if product.segments == 1:
            sums = self._sum(inputs, weights)
        else:
            self._add_segments(inputs, weights)
        asm.release(weights.register)
        inputs.move(product.patches.tile_bytes + self.firsts[0])
        for even in range(0, CHANNELS, 2):
            pair = self._separate(*sums[2 * even : 2 * even + 4]) if product.segments == 1 else []
            for channel in (even, even + 1):
                totals = pair[channel - even] if pair else ending.load(self.totals[channel])
                first, words = channel * product.channel_words, product.channel_words
                ending.add_channel(totals, self.constants[first : first + words])
        ending.finish(self.last_output)

    def _sum(self, inputs: Cursor, weights: Cursor) -> list[Register]:
        """One segment, as the low and high words of four sums."""
        asm, product = self.asm, self.product
        operands = asm.registers(*["operand"] * 4)
        sums = asm.registers(*["low", "high"] * 4)
        # The middle field starts from twice as much, since another sum will be taken from it.
        start = _MIDDLE + (2 * _MIDDLE << FIELD_BITS) + (_MIDDLE << 2 * FIELD_BITS)
        asm.constant(sums[0], start)
        asm.constant(sums[1], start >> 32)
        for number in range(2, len(sums)):
            asm.mov(sums[number], sums[number % 2])
        if product.segments == 1:
            asm.ldr(weights.register, self.first_weight)
        else:
            self._end_loop_from(weights.register, operands[0])
        self._accumulate(inputs, weights, operands, sums)
        asm.release(*operands)
        return sums

    def _accumulate(
        self, inputs: Cursor, weights: Cursor, operands: list[Register], sums: list[Register]
    ) -> None:
        asm, product = self.asm, self.product
        pointers = {"inputs": inputs, "weights": weights, "stack": Cursor(asm, SP)}
        strides = {inputs: product.patches.element_bytes, weights: STEP_BYTES}

        def multiply(x01: Register, x12: Register, *words: Register) -> None:
            for number, pair in enumerate((x, word) for word in words for x in (x01, x12)):
                asm.smlal(*sums[2 * number : 2 * number + 2], *pair)

        def run(steps: range, *last: Operation) -> None:
            operations = []
            for step in steps:
                first, start = step * strides[inputs], step * STEP_BYTES
                reads = Word("inputs", first), Word("inputs", first + product.patches.second_word)
                words = Word("weights", start), Word("weights", start + 4)
                operations.append(Operation((*reads, *words), multiply))
            emit_operations(asm, [*operations, *last], operands, pointers)

        for first in range(0, product.lead, _NEAR_STEPS):
            for pointer, stride in strides.items():
                pointer.move_with_next_load(first * stride - pointer.position)
            run(range(first, min(first + _NEAR_STEPS, product.lead)))
        body = range(product.lead, product.lead + product.unroll)
        loop = partial(stepped_loop, asm, strides, product.lead, product.unroll, product.rounds)
        if product.counts_in_sums:
            with loop(_UNTIL_ROUND[product.spare_bits][product.rounds]):
                asm.adds(sums[1], sums[1], 1 << 32 - product.spare_bits)
                run(body)
        elif product.rounds:
            limit = Word("stack", self.last_weights.offset)
            with loop():
                run(body, Operation((limit,), partial(asm.cmp, weights.register)))

    def _separate(self, *sums: Register) -> list[list[Register]]:
        """From two sums, two channels' totals for each pixel."""
        asm, (low, high, next_low, next_high) = self.asm, sums
        x1w0, x1w1, x0w1 = asm.registers(*["total"] * 3)

        def take_from_middle(low: Register, high: Register, value: Register) -> None:
            asm.subs(low, low, lsl(value, FIELD_BITS))
            asm.sbc(high, high, lsr(value, 32 - FIELD_BITS))

        def middle(result: Register, low: Register, high: Register) -> None:
            asm.lsr(result, low, FIELD_BITS)
            asm.bfi(result, high, 32 - FIELD_BITS, _SPILL_BITS)

        asm.ubfx(x1w0, next_low, 0, FIELD_BITS)
        take_from_middle(low, high, x1w0)
        asm.lsr(x1w1, high, _SPILL_BITS)
        take_from_middle(next_low, next_high, x1w1)
        middle(x0w1, low, high)
        middle(next_low, next_low, next_high)
        asm.ubfx(low, low, 0, FIELD_BITS)
        asm.lsr(next_high, next_high, _SPILL_BITS)
        asm.release(high)
        return [[low, x1w0, next_low], [x0w1, x1w1, next_high]]

    def _add_segments(self, inputs: Cursor, weights: Cursor) -> None:
        asm, product = self.asm, self.product
        asm.ldr(weights.register, self.first_weight)
        with asm.borrow("zero") as (zero,):
            asm.constant(zero, 0)
            for slot in (slot for slots in self.totals for slot in slots):
                asm.str(zero, slot)
        with asm.repeat(product.segments):
            self._add_segment(inputs, weights)
        inputs.position *= product.segments

    def _add_segment(self, inputs: Cursor, weights: Cursor) -> None:
        asm, product, sums = self.asm, self.product, self._sum(inputs, weights)
        inputs.move(product.steps * product.patches.element_bytes)
        weights.move(product.steps * STEP_BYTES)
        for even in range(0, CHANNELS, 2):
            for odd, values in enumerate(self._separate(*sums[2 * even : 2 * even + 4])):
                operations = [
                    Operation((Word("stack", slot.offset),), partial(self._add_to, slot, value))
                    for value, slot in zip(values, self.totals[even + odd], strict=True)
                ]
                with asm.borrow(*["total"] * (PIXELS if even + odd else 2)) as spare:
                    emit_operations(asm, operations, spare, {"stack": Cursor(asm, SP)})
                asm.release(*values)

    def _add_to(self, slot: Address, value: Register, total: Register) -> None:
        self.asm.add(total, total, value)
        self.asm.str(total, slot)
