"""The SMLAD matrix product: int16 inputs in RAM, times int8 weights, requantised and stored.

A word of weights holds two channels' weights for two inputs. The low bytes are the even channel's,
and one SXTB16 gets them. The odd channel's come in one of two ways:

split    A second SXTB16. It is exact for any weights.
packed   Each halfword is stored as 256 * odd + even, and is multiplied as it is. Taking the even
         channel's sum from the result leaves 256 times the odd one's. That has to fit in 32 bits.

A block holds a tile of channels' constants in the order that the routine reads them:

    [byte offset in the output][biases][weights][odd biases, if packed][scalings]

A compact requantiser has its biases in its scalings. Where layers share weights, the biases and the
scalings are in a table of their own. Each word of weights gives, for two pixels in the packed form:

    smlad   odd0, x0, w, odd0
    smlad   odd1, x1, w, odd1
    sxtb16  w, w
    smlad   even0, x0, w, even0
    smlad   even1, x1, w, even1
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from microtune.kernels.nests.matrix_layer import MatrixTile
from microtune.kernels.thumb2.epilogue import Requantizer
from microtune.kernels.thumb2.gather import Widening
from microtune.kernels.thumb2.loads import LoadCost, Operation, Sums, Word, emit_operations
from microtune.kernels.weights.layout import records
from microtune.machine.cursor import Cursor, stepped_loop
from microtune.machine.isa.thumb import SP
from microtune.machine.isa.thumb2 import LONGEST_OFFSET, Thumb2Assembler
from microtune.machine.operands import Address, Register, asr, at, post, ror
from microtune.targets.work import Work, ops
from microtune.tir.kernel import Routine

_REGISTERS = 12  # Beside the two pointers.
_LOOP = ops(load=1, alu=2, branch=1)


def can_pack(weights: np.ndarray) -> bool:
    """Whether the packed form is exact for every input, given a row of weights for each channel."""
    rows = weights.reshape(len(weights), -1).astype(np.int64)
    return bool(rows.min() > -128 and np.abs(rows).sum(1).max() * 128 < 2**23)


@dataclass(frozen=True)
class Tile:
    """The outputs that are summed at once, and where their inputs are. Steps are in bytes."""

    pixels: int
    channels: int  # Even.
    is_packed: bool
    runs: int
    run_step: int
    pixel_step: int

    @property
    def operand_registers(self) -> int:
        return _REGISTERS - self.pixels * self.channels - (not self.is_packed)

    @property
    def is_possible(self) -> bool:
        reach = (self.pixels - 1) * self.pixel_step + (self.runs - 1) * self.run_step
        has_registers = self.operand_registers > self.pixels and self.pixels * self.channels <= 8
        return has_registers and reach <= LONGEST_OFFSET - 256 and self.step_bytes <= 1024

    @property
    def step_bytes(self) -> int:
        """The weights for one pair of inputs of each run."""
        return 2 * self.runs * self.channels

    def reads(self, steps: range) -> list[tuple[Word, ...]]:
        """For each word of weights, itself and its inputs. Neighbouring pixels may share those."""
        words = []
        for step in steps:
            for run in range(self.runs):
                first = 4 * step + run * self.run_step
                inputs = [
                    Word("inputs", first + pixel * self.pixel_step) for pixel in range(self.pixels)
                ]
                start = step * self.step_bytes + 2 * run * self.channels
                words += [
                    (Word("weights", start + 4 * pair), *inputs)
                    for pair in range(self.channels // 2)
                ]
        return words


@cache
def steps_cost(tile: Tile, steps: int) -> tuple[LoadCost, int]:
    """The loads and the other instructions of so many steps in a straight line."""
    reads = tile.reads(range(steps))
    return LoadCost.of(reads, tile.operand_registers), len(reads) * (
        2 * tile.pixels + 2 - tile.is_packed
    )


@cache
def steps_work(tile: Tile, steps: int, from_flash: bool) -> Work:
    words = steps * tile.runs * tile.channels // 2
    arithmetic = ops(multiply=2 * tile.pixels * words, simd=(2 - tile.is_packed) * words)
    return steps_cost(tile, steps)[0].work(from_flash) + arithmetic


@dataclass(frozen=True, eq=False)
class Product(MatrixTile):
    widening: Widening
    requantizer: Requantizer
    is_packed: bool
    has_table: bool
    is_bare: bool = False  # Even the offset is in the table, so a block is only weights.

    @cached_property
    def tile(self) -> Tile:
        steps = 2 * self.patches.run_step, 2 * self.patches.pixel_step
        return Tile(self.pixels, self.channels, self.is_packed, self.patches.runs, *steps)

    @property
    def steps(self) -> int:
        """Pairs of inputs in each run."""
        return -(-self.patches.run_size // 2)

    @property
    def is_possible(self) -> bool:
        last_output = (self.pixels - 1) * self.output_step
        last_weight = max(self.lead, self.unroll) * self.tile.step_bytes
        is_near = last_output <= LONGEST_OFFSET - 16 and last_weight <= LONGEST_OFFSET - 256
        return self.tile.is_possible and is_near

    @property
    def _scalings(self) -> int:
        return 1 if self.requantizer.scales_alike else self.channels

    @property
    def biases(self) -> int:
        return 0 if self.requantizer.is_compact else self.channels

    @property
    def early_biases(self) -> int:
        return self.biases // 2 if self.is_packed else self.biases

    @property
    def _constant_words(self) -> int:
        return self.biases + self.requantizer.scaling_words * self._scalings

    @property
    def _constant_bytes(self) -> int:
        return 4 * self._constant_words

    @property
    def table_bytes(self) -> int:
        return self._constant_bytes + 4 * self.is_bare if self.has_table else 0

    @property
    def block_bytes(self) -> int:
        return 4 + self.steps * self.tile.step_bytes + self._constant_bytes - self.table_bytes

    @cached_property
    def _epilogue_instructions(self) -> int:
        per_output = self.requantizer.instructions + 1 + self.is_packed
        return self.pixels * self.channels * per_output + self._constant_words + 12

    @property
    def loop_bytes(self) -> int:
        """Of the loop over tiles, roughly. It should fit the instruction cache."""
        parts = [
            steps_cost(self.tile, steps) for steps in (self.lead, self.unroll * bool(self.rounds))
        ]
        return int(
            sum(3.6 * loads.loads + 4 * others for loads, others in parts)
            + 4 * self._epilogue_instructions
        )

    def work(self, from_flash: bool) -> Work:
        tile, outputs = self.tile, self.tile.pixels * self.tile.channels
        turn = steps_work(tile, self.unroll, from_flash) + _LOOP
        runs = self._scalings + 1
        others = 9 + outputs * (tile.is_packed + (not self.lead))
        ends = ops(load=self._constant_words + 2, load_run=runs, store=outputs, alu=others)
        ends += outputs * self.requantizer.work
        return steps_work(tile, self.lead, from_flash) + self.rounds * turn + ends

    def pack(self, channels: np.ndarray) -> list[np.ndarray]:
        matrix = self.patches.matrix(2, self.widening.order)[channels].astype(np.int32)
        even, odd = matrix[:, ::2], matrix[:, 1::2]
        halves = 256 * odd + (even if self.is_packed else even & 0xFF)
        by_step = halves.reshape(*halves.shape[:3], self.steps, 2).transpose(0, 3, 2, 1, 4)
        weights, table = by_step.astype("<i2"), self.requantizer.table[channels]
        biases, scalings = table[:, : self.biases, 0], table[:, : self._scalings, 1:]
        early, late = (biases[:, ::2], [biases[:, 1::2]]) if self.is_packed else (biases, [])
        offsets = channels[:, 0] * self.requantizer.output_bytes
        if self.is_bare:
            return [records(weights), records(early, *late, scalings, offsets)]
        if self.has_table:
            return [records(offsets, weights), records(early, *late, scalings)]
        return [records(offsets, early, weights, *late, scalings)]

    def routine(self, name: str) -> Routine:
        return _Emitter(self, name).finish()


class _Emitter:
    """Offsets from `weights` count from the first weight, so the biases come before zero."""

    def __init__(self, product: Product, name: str) -> None:
        self.product, self.tile = product, product.tile
        self.asm = asm = product.assembler(Thumb2Assembler, name, "int16")
        asm.stores_are_final = True
        inputs, weights, output, count = asm.arguments
        self.inputs, self.weights = Cursor(asm, inputs), Cursor(asm, weights)
        self.first_output, self.count = asm.spill(output), asm.spill(count)
        self.first_input, self.last_input, self.output, self.last_weights = (
            asm.slot() for _ in range(4)
        )
        self.table = asm.slot() if product.has_table else None
        self.pointers = {"inputs": self.inputs, "weights": self.weights, "stack": Cursor(asm, SP)}
        self.spare = asm.registers(
            *["operand"] * (_REGISTERS - self.tile.pixels * self.tile.channels)
        )
        self.totals = [
            asm.registers(
                *(f"channel {channel} of pixel {pixel}" for pixel in range(self.tile.pixels))
            )
            for channel in range(self.tile.channels)
        ]
        self.sums = Sums(asm)

    def finish(self) -> Routine:
        asm, product, (first, second, *_) = self.asm, self.product, self.spare
        biases = 0 if self.table else -4 * product.early_biases
        row_bytes = self.tile.pixels * self.tile.pixel_step
        if self.table:
            asm.load_argument(first, 4)
            asm.str(first, self.table)
        asm.str(self.inputs.register, self.first_input)
        if product.tiles > 1:
            asm.add_constant(first, self.inputs.register, product.tiles * row_bytes)
            asm.str(first, self.last_input)
        with asm.loop():
            asm.remark("A block")
            asm.ldr(self.inputs.register, self.first_input)
            asm.ldr(first, self.first_output)
            if product.is_bare:
                asm.ldr(second, self._constants(second)(product.table_bytes // 4 - 1))
            else:
                asm.ldr(second, post(self.weights.register, 4))
            asm.add(first, first, second)
            asm.str(first, self.output)
            self.weights.position = biases
            if product.rounds:
                last_round = (product.steps - product.unroll) * self.tile.step_bytes
                asm.add_constant(first, self.weights.register, last_round - biases)
                asm.str(first, self.last_weights)
            if product.tiles > 1:
                with asm.loop():
                    self._tile()
                    asm.ldr(first, self.last_input)
                    self.weights.move(biases)
                    self.inputs.move(row_bytes)
                    asm.cmp(self.inputs.register, first)
            else:
                self._tile()
            self.weights.move(biases - 4 * (not product.is_bare) + product.block_bytes)
            if self.table:
                asm.load_and_advance(first, self.table, product.table_bytes, first)
            asm.ldr(first, self.count)
            asm.subs(first, first, 1)
            asm.str(first, self.count)
        return asm.finish()

    def _constants(self, pointer: Register) -> Callable[[int], Address]:
        """From a position among the biases and scalings to its address. This may set `pointer`."""
        if self.table:
            self.asm.ldr(pointer, self.table)
            return lambda position: at(pointer, 4 * position)
        early, weight_bytes = self.product.early_biases, self.product.steps * self.tile.step_bytes
        return lambda position: self.weights.at(
            4 * (position - early) + (weight_bytes if position >= early else 0)
        )

    def _tile(self) -> None:
        asm, product = self.asm, self.product
        asm.remark("A tile")
        bias = self._constants(self.spare[0])
        for even in range(0, self.tile.channels, 2):
            if not product.biases:
                self.sums.start_from_zero(self.totals[even] + self.totals[even + 1])
            elif self.tile.is_packed:  # The even bias goes into both sums, and cancels.
                self.sums.start(self.totals[even + 1] + self.totals[even], bias(even // 2))
            else:
                self.sums.start(self.totals[even], bias(even))
                self.sums.start(self.totals[even + 1], bias(even + 1))
        self._steps(range(product.lead))
        if product.rounds:
            self.sums.settle()
            self._loop()
        self._epilogue()

    def _loop(self) -> None:
        asm, product = self.asm, self.product
        strides = {self.inputs: 4, self.weights: self.tile.step_bytes}
        with stepped_loop(asm, strides, product.lead, product.unroll, product.rounds):
            limit = Word("stack", self.last_weights.offset)
            test = Operation((limit,), partial(asm.cmp, self.weights.register))
            self._steps(range(product.lead, product.lead + product.unroll), test)

    def _steps(self, steps: range, *last: Operation) -> None:
        pairs = self.tile.channels // 2
        operations = [
            Operation(reads, partial(self._multiply, 2 * (number % pairs)))
            for number, reads in enumerate(self.tile.reads(steps))
        ]
        operands = self.spare[: self.tile.operand_registers]
        emit_operations(self.asm, [*operations, *last], operands, self.pointers)

    def _multiply(self, even: int, word: Register, *inputs: Register) -> None:
        odd_weights = word if self.tile.is_packed else self.spare[-1]
        if not self.tile.is_packed:
            self.asm.sxtb16(odd_weights, ror(word, 8))
        for total, value in zip(self.totals[even + 1], inputs, strict=True):
            self.sums.accumulate("smlad", total, value, odd_weights)
        self.asm.sxtb16(word, word)
        for total, value in zip(self.totals[even], inputs, strict=True):
            self.sums.accumulate("smlad", total, value, word)

    def _epilogue(self) -> None:
        asm, product, requantizer = self.asm, self.product, self.product.requantizer
        if self.tile.is_packed:
            self._unpack()
        output, scaling = self.spare[3], self.spare[: requantizer.scaling_words]
        asm.ldr(output, self.output)
        for channel in range(product.stored_channels):
            if channel == 0 or not requantizer.scales_alike:
                constant = self._constants(scaling[-1])
                for number, register in enumerate(scaling):
                    asm.ldr(register, constant(product.biases + len(scaling) * channel + number))
            for pixel, total in enumerate(self.totals[channel]):
                offset = pixel * product.output_step + channel * requantizer.output_bytes
                requantizer.finish(asm, total, scaling, at(output, offset))
        if product.tiles > 1:
            asm.add_constant(output, output, self.tile.pixels * product.output_step)
            asm.str(output, self.output)

    def _unpack(self) -> None:
        pairs = list(zip(range(0, self.tile.channels, 2), self.spare, strict=False))
        if self.product.biases:
            constant = self._constants(pairs[-1][1])
            for even, bias in pairs:
                self.asm.ldr(bias, constant(self.product.early_biases + even // 2))
        for even, bias in pairs:
            for odd_total, even_total in zip(self.totals[even + 1], self.totals[even], strict=True):
                self.asm.sub(odd_total, odd_total, even_total)
                if self.product.biases:
                    self.asm.add(odd_total, bias, asr(odd_total, 8))
                else:
                    self.asm.asr(odd_total, odd_total, 8)
