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

A block's table is its byte offset in the output, then each channel's [bias][gain][scaling].
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from microtune.kernels.nests.matrix_layer import MatrixTile
from microtune.kernels.thumb2.epilogue import Requantizer
from microtune.kernels.thumb2.loads import Operation, Word, emit_operations
from microtune.kernels.thumb2.long_operands import FIELD_BITS, MOST_SEGMENTS, PIXELS, PairedPatches
from microtune.kernels.weights.layout import records
from microtune.machine.cursor import Cursor, stepped_loop
from microtune.machine.isa.thumb import SP
from microtune.machine.isa.thumb2 import LONGEST_OFFSET, Thumb2Assembler
from microtune.machine.operands import Address, Register, at, lsl, lsr
from microtune.targets.work import Work, ops
from microtune.tir.kernel import Routine

CHANNELS = 4
_REGISTERS = 14
STEP_BYTES = 2 * CHANNELS  # Of staged weights.
_NEAR_STEPS = 16  # That a 16-bit load reaches.
# What the flags say before the last round, where a word's top two bits count the rounds from zero.
_UNTIL_ROUND = {2: "pl", 3: "ge", 4: "cc"}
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
    has_spare_bits: ClassVar[bool] = False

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
        """No register is left to count rounds in, but the sums may have bits to spare."""
        return self.has_spare_bits and self.rounds in _UNTIL_ROUND

    @property
    def block_bytes(self) -> int:
        return CHANNELS * self.segments * self.steps

    @property
    def start_words(self) -> int:
        """A channel's bias, and its gain if it has one."""
        return 1 + bool(self.requantizer.common_shift)

    @property
    def channel_words(self) -> int:
        return self.start_words + self.requantizer.scaling_words

    @property
    def table_bytes(self) -> int:
        return 4 + 4 * CHANNELS * self.channel_words

    @property
    def _other_instructions(self) -> tuple[int, int]:
        """Those of each segment that are not its steps', and those of the tile."""
        outputs, is_split = PIXELS * CHANNELS, self.segments > 1
        storing = outputs * (self.requantizer.instructions + 2) + CHANNELS * (
            self.channel_words + 1
        )
        return 33 + is_split * (3 * outputs + 6), storing + 11 + is_split * (2 * outputs + 3)

    @property
    def loop_bytes(self) -> int:
        """Loads at short offsets take 16 bits."""
        short, looped = 28 if self.patches.is_widened else 24, self.unroll * bool(self.rounds)
        steps = short * (self.lead + looped) + (32 - short) * max(looped - _NEAR_STEPS, 0)
        return steps + self._other_bytes

    @property
    def _other_bytes(self) -> int:
        return int(3.8 * sum(self._other_instructions)) + 40

    def work(self, from_flash: bool) -> Work:
        (each, once), outputs = self._other_instructions, PIXELS * CHANNELS
        steps, rounds = self.segments * self.steps, self.segments * self.rounds
        others = self.segments * (each + 2 * bool(rounds) + 5 * (self.segments > 1)) + once + 9
        others += 3 * rounds - outputs * (self.requantizer.instructions + 2)
        counts = ops(load=4 * steps, load_run=steps, multiply=4 * steps, branch=rounds, alu=others)
        return counts + outputs * (self.requantizer.work + ops(multiply=1, store=1))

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
        self.table, self.inputs, self.output, self.last_output = (asm.slot() for _ in range(4))
        self.last_weights = asm.slot()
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
        asm, product = self.asm, self.product
        with asm.borrow("offset", "inputs", "output") as (offset, inputs, output):
            asm.ldr(offset, self.table)
            asm.ldr(inputs, self.first_input)
            asm.ldr(output, self.first_output)
            asm.ldr(offset, at(offset))
            asm.str(inputs, self.inputs)
            asm.add(output, output, offset)
            asm.str(output, self.output)
            asm.add_constant(output, output, product.tiles * product.output_offsets[-1])
            asm.str(output, self.last_output)
        with asm.loop():
            self._tile()

    def _tile(self) -> None:
        asm, product, patches = self.asm, self.product, self.product.patches
        asm.remark("A tile")
        inputs, weights = asm.registers("inputs", "weights")
        with asm.borrow("spare") as (spare,):
            asm.ldr(weights, self.weights)
            asm.load_and_advance(inputs, self.inputs, patches.tile_bytes, spare)
            if product.segments > 1:
                asm.constant(spare, 0)
                for slot in (slot for slots in self.totals for slot in slots):
                    asm.str(spare, slot)
        if product.segments == 1:
            sums = self._sum(Cursor(asm, inputs), Cursor(asm, weights))
            asm.release(inputs, weights)
            for even in range(0, CHANNELS, 2):
                live = PIXELS * 2 + len(sums[2 * even + 4 :])
                for odd, values in enumerate(self._separate(*sums[2 * even : 2 * even + 4])):
                    self._store(even + odd, values, live - odd * PIXELS)
            return
        with asm.repeat(product.segments):
            self._add_segment(Cursor(asm, inputs), Cursor(asm, weights))
        asm.release(inputs, weights)
        for channel, slots in enumerate(self.totals):
            values = asm.registers(*["total"] * PIXELS)
            for value, slot in zip(values, slots, strict=True):
                asm.ldr(value, slot)
            self._store(channel, values, PIXELS)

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
        self._accumulate(inputs, weights, operands, sums)
        if product.segments > 1:
            inputs.move(product.steps * product.patches.element_bytes)
            weights.move(product.steps * STEP_BYTES)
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

        if product.rounds and not product.counts_in_sums:
            last_round = (product.steps - product.unroll) * STEP_BYTES
            asm.add_constant(operands[0], weights.register, last_round - weights.position)
            asm.str(operands[0], self.last_weights)
        for first in range(0, product.lead, _NEAR_STEPS):
            for pointer, stride in strides.items():
                pointer.move_with_next_load(first * stride - pointer.position)
            run(range(first, min(first + _NEAR_STEPS, product.lead)))
        body = range(product.lead, product.lead + product.unroll)
        loop = partial(stepped_loop, asm, strides, product.lead, product.unroll, product.rounds)
        if product.counts_in_sums:
            with loop(_UNTIL_ROUND[product.rounds]):
                asm.adds(sums[1], sums[1], 1 << 30)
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

    def _add_segment(self, inputs: Cursor, weights: Cursor) -> None:
        asm, sums = self.asm, self._sum(inputs, weights)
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

    def _store(self, channel: int, values: list[Register], live: int) -> None:
        """Requantise a channel's totals, and release them. `live` registers are in use."""
        asm, product, requantizer = self.asm, self.product, self.requantizer
        first = 4 + 4 * channel * product.channel_words
        words = [Word("table", first + 4 * number) for number in range(product.channel_words)]
        is_last = channel == CHANNELS - 1

        def add_bias(bias: Register, gain: Register | None = None) -> None:
            for value in values:
                asm.emit(
                    *(("mla", value, value, gain, bias) if gain else ("add", value, value, bias))
                )

        def requantize(*scaling: Register) -> None:
            for value in values:
                requantizer.emit(asm, value, scaling)

        def store(output: Register, last: Register | None = None) -> None:
            for value, pixel in zip(values, product.output_offsets, strict=False):
                offset = pixel + channel * requantizer.output_bytes
                requantizer.store(asm, value, at(output, offset))
            if last:
                asm.add_constant(output, output, product.output_offsets[-1])
                asm.str(output, self.output)
                asm.cmp(output, last)

        slots = [self.output, *[self.last_output] * is_last]
        operations = [
            Operation(tuple(words[: product.start_words]), add_bias),
            Operation(tuple(words[product.start_words :]), requantize),
            Operation(tuple(Word("stack", slot.offset) for slot in slots), store),
        ]
        if not channel:
            self.constants = Cursor(asm, asm.register("table"))
            asm.ldr(self.constants.register, self.table)
        with asm.borrow(*["constant"] * min(_REGISTERS - 1 - live, 6)) as spare:
            emit_operations(
                asm, operations, spare, {"table": self.constants, "stack": Cursor(asm, SP)}
            )
        asm.release(*values, *[self.constants.register] * is_last)
