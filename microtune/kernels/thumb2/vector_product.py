"""The product of one int8 vector and a matrix of weights, in five instructions for eight products.

A step takes four inputs, widened into the words `x` and `y`. A pair of channels has a word of
weights for each of those, whose halfwords are 256 * odd + even, as in `matrix.py`:

    smlad    whole, x, v, whole
    smlad    whole, y, w, whole
    sxtab16  v, y, v                 Unpacking adds the other word's inputs for nothing, and
    sxtab16  w, x, w                 (y + v) * (x + w) is x * v + y * w, and x * y + v * w.
    smlad    even, v, w, even

The sum of x * y is the same for every channel, so it is found once, as the inputs are widened. The
sum of v * w is a constant, the pair's excess, which the biases take away.

A block is the channels that are summed at once. Its constants are in the order that they are read:

    [even biases][weights][odd biases][scalings]

A compact requantiser has its biases in its scalings. A scaling that serves every channel comes
once, before the first block.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from microtune.c_text import c_type
from microtune.kernels.thumb2.epilogue import Requantizer
from microtune.kernels.weights.layout import records
from microtune.machine.cursor import Cursor, split_loop, unrolled
from microtune.machine.isa.thumb2 import LONGEST_UPDATE, Thumb2Assembler
from microtune.machine.operands import Address, Register, asr, at, pre, ror
from microtune.targets.work import CALL, TURN, Work, ops
from microtune.tir.kernel import Routine

STEP = 4  # Inputs.
_REGISTERS = 10  # For sums and weights, beside the two pointers and a step's inputs.
_WIDENED_AT_ONCE = 4  # Words.
_LAST_UNROLL = 4  # The channels left over run once, so longer code would only wait for flash.


def paired(rows: np.ndarray) -> np.ndarray:
    """A row of weights for each channel, as [pair][even or odd][step][x or y][half].

    The last step is moved back to end where the inputs do, with zeros for those that it repeats.
    """
    channels, depth = rows.shape
    wide = np.insert(rows.astype(np.int64), [depth // STEP * STEP] * (-depth % STEP), 0, axis=1)
    wide = np.pad(wide, ((0, channels % 2), (0, 0)))
    return wide.reshape(len(wide) // 2, 2, -1, 2, 2).swapaxes(3, 4)


def excesses(pairs: np.ndarray) -> np.ndarray:
    return np.asarray(pairs[:, 0].prod(axis=2).sum(axis=(1, 2)))


def can_multiply(pairs: np.ndarray) -> bool:
    """Whether the halfwords hold the weights, and a word holds the difference of a pair's sums.
    That is 256 times the odd channel's, less the excess."""
    even, odd = pairs[:, 0], pairs[:, 1]
    difference = 256 * 128 * np.abs(odd).sum(axis=(1, 2, 3)) + np.abs(excesses(pairs))
    return bool((256 * odd + even).min() >= -(2**15) and difference.max() < 2**31)


def surpluses(pairs: np.ndarray) -> np.ndarray:
    """By how much the routine's sum for each channel is over the true one."""
    excess = excesses(pairs)
    return np.stack([excess, -excess >> 8], axis=1).ravel()


class _Part(NamedTuple):
    """Blocks that share their code."""

    first: int  # Channel.
    blocks: int
    channels: int
    unroll: int

    @property
    def pairs(self) -> int:
        return -(-self.channels // 2)

    @property
    def weight_registers(self) -> int:
        return _REGISTERS - 2 * self.pairs


@dataclass(frozen=True, eq=False)
class VectorProduct:
    """Its routine is `multiply_vector(source, constants, output, scratch)`."""

    depth: int
    outputs: int
    channels: int  # In a block. Even, unless it is all of the outputs.
    unroll: int  # Steps in the inner loop's body.
    requantizer: Requantizer  # Whose biases are less the `surpluses`.

    @property
    def steps(self) -> int:
        return -(-self.depth // STEP)

    @cached_property
    def parts(self) -> list[_Part]:
        blocks, rest = divmod(self.outputs, self.channels)
        last = _Part(self.outputs - rest, 1, rest, min(self.unroll, _LAST_UNROLL))
        return [_Part(0, blocks, self.channels, self.unroll), *[last] * bool(rest)]

    def _constant_words(self, part: _Part) -> int:
        """In a block, beside its weights."""
        requantizer = self.requantizer
        scalings = 0 if requantizer.scales_alike else part.channels * requantizer.scaling_words
        return scalings + (0 if requantizer.is_compact else 2 * part.pairs)

    @property
    def constant_bytes(self) -> int:
        shared = self.requantizer.scales_alike * self.requantizer.scaling_words
        blocks = (
            p.blocks * (2 * p.pairs * self.steps + self._constant_words(p)) for p in self.parts
        )
        return 4 * (shared + sum(blocks))

    def _loop_bytes(self, part: _Part) -> int:
        """Of the loop over blocks, roughly."""
        rounds, rest = split_loop(self.steps, part.unroll)
        products = (rest + part.unroll * bool(rounds)) * (5 + 26 * part.pairs)
        ends = part.channels * (self.requantizer.instructions + 3) + self._constant_words(part)
        return products + 4 * ends + 44

    @property
    def code_bytes(self) -> int:
        widened = min(self.steps, _WIDENED_AT_ONCE + self.steps % _WIDENED_AT_ONCE)
        return 80 + 20 * widened + sum(map(self._loop_bytes, self.parts))

    def _block_work(self, part: _Part) -> Work:
        rounds, constants = split_loop(self.steps, part.unroll)[0], self._constant_words(part)
        runs = 2 * part.pairs / part.weight_registers
        step = ops(load=2 + 2 * part.pairs, load_run=runs, flash_run=1)
        step += part.pairs * ops(multiply=3, simd=2)
        ends = ops(load=constants + 7, load_run=3 + constants / 4, store=part.channels + 1)
        ends += ops(alu=(3 + self.requantizer.is_compact) * part.pairs + 1) + TURN
        ends += part.channels * self.requantizer.work
        work = self.steps * step + rounds * (ops(load=1) + TURN) + ends
        return work.looped(self._loop_bytes(part))

    @property
    def work(self) -> Work:
        """Without waits for flash."""
        word = ops(load=1, simd=2, multiply=1, store=2)
        word += 1 / _WIDENED_AT_ONCE * (ops(load_run=1, alu=2) + TURN)
        blocks = (part.blocks * self._block_work(part) for part in self.parts)
        return sum(blocks, CALL + self.steps * word)

    def pack(self, pairs: np.ndarray) -> np.ndarray:
        requantizer = self.requantizer
        halves = (256 * pairs[:, 1] + pairs[:, 0]).astype("<i2")
        table = np.pad(requantizer.table, ((0, self.outputs % 2), (0, 0)))
        biases = table[:, : 0 if requantizer.is_compact else 1]
        shared = table[: int(requantizer.scales_alike), 1:]
        scalings = table[:, 1 : 1 if requantizer.scales_alike else None]
        packed = [shared.ravel()]
        for part in self.parts:
            numbers = part.first // 2 + np.arange(part.blocks * part.pairs).reshape(part.blocks, -1)
            stored = 2 * numbers[:, :1] + np.arange(part.channels)
            weights = halves[numbers].swapaxes(1, 2)
            even, odd = biases[2 * numbers], biases[2 * numbers + 1]
            packed.append(records(even, weights, odd, scalings[stored]).ravel())
        return np.concatenate(packed)

    def routine(self) -> Routine:
        return _Emitter(self).finish()


class _Stream:
    """Words that are read in order. A load can move the pointer to its own word for nothing, so at
    the start and the end of every loop the pointer is at the last word that was read."""

    def __init__(self, asm: Thumb2Assembler, pointer: Register) -> None:
        self._asm, self._pointer, self._last = asm, pointer, 0

    def restart(self, slot: Address) -> None:
        self._asm.ldr(self._pointer, slot)
        self._last = 0

    def read(self, registers: Sequence[Register], catches_up: bool = False) -> None:
        for register in registers:
            self._last += 4
            if catches_up and register == registers[-1] and self._last <= LONGEST_UPDATE:
                self._asm.ldr(register, pre(self._pointer, self._last))
                self._last = 0
            else:
                self._asm.ldr(register, at(self._pointer, self._last))
        if catches_up:
            self.catch_up()

    def catch_up(self) -> None:
        self._asm.add_constant(self._pointer, self._pointer, self._last)
        self._last = 0


class _Emitter:
    def __init__(self, product: VectorProduct) -> None:
        self.product, self.requantizer = product, product.requantizer
        result = c_type(self.requantizer.epilogue.output.dtype)
        pointers = "const int8_t *source", "const int32_t *constants", f"{result} *output"
        self.asm = asm = Thumb2Assembler("multiply_vector", *pointers, "int16_t *scratch")
        asm.stores_are_final = True
        self.pointer, constants, output, scratch = asm.arguments
        self.inputs, self.constants = _Stream(asm, self.pointer), _Stream(asm, constants)
        self.output = asm.spill(output)
        self.first_input, self.last_input, self.last_output, self.correction = (
            asm.slot() for _ in range(4)
        )
        shared = self.requantizer.scales_alike * self.requantizer.scaling_words
        self.scaling = [asm.slot() for _ in range(shared)]
        asm.add_constant(constants, constants, -4)
        with asm.borrow(*["scaling"] * shared) as scaling:
            self.constants.read(scaling, catches_up=True)
            for register, slot in zip(scaling, self.scaling, strict=True):
                asm.str(register, slot)
        self._widen(Cursor(asm, self.pointer), Cursor(asm, scratch))
        asm.release(scratch)

    def finish(self) -> Routine:
        for part in self.product.parts:
            with (
                self.asm.borrow("x", "y", *["weights"] * part.weight_registers) as operands,
                self.asm.borrow(*["even", "whole"] * part.pairs) as totals,
            ):
                self._blocks(part, operands, totals)
        return self.asm.finish()

    def _widen(self, source: Cursor, target: Cursor) -> None:
        asm, depth = self.asm, self.product.depth
        x, total, *words = asm.registers("x", "sum of x * y", *["y"] * _WIDENED_AT_ONCE)
        asm.add_constant(x, target.register, -4)
        asm.str(x, self.first_input)
        asm.mov(total, 0)

        def widen(count: int) -> None:
            for first in range(0, count, len(words)):
                group = list(zip(range(first, count), words, strict=False))
                for step, y in group:
                    source.load(y, STEP * step)
                for step, y in group:
                    asm.sxtb16(x, y)
                    asm.sxtb16(y, ror(y, 8))
                    target.store(x, 2 * STEP * step)
                    target.store(y, 2 * STEP * step + 4)
                    asm.smlad(total, x, y, total)

        unrolled(asm, {source: STEP, target: 2 * STEP}, depth // STEP, len(words), widen)
        if depth % STEP:
            source.position -= depth - STEP
            target.position -= 2 * STEP * (depth // STEP)
            widen(1)
        asm.rsb(total, total, 0)
        asm.str(total, self.correction)
        asm.release(x, total, *words)

    def _blocks(self, part: _Part, operands: list[Register], totals: list[Register]) -> None:
        asm, (spare, *_) = self.asm, operands
        rounds, rest = split_loop(self.product.steps, part.unroll)
        block_bytes = part.channels * self.requantizer.output_bytes

        def set_limit(limit: Address, start: Address, distance: int) -> None:
            asm.ldr(spare, start)
            asm.add_constant(spare, spare, distance)
            asm.str(spare, limit)

        if rounds:
            set_limit(self.last_input, self.first_input, 2 * STEP * rounds * part.unroll)
        if part.blocks > 1:
            set_limit(self.last_output, self.output, part.blocks * block_bytes)
        # The label also keeps loads of the inputs from being reordered among their stores.
        top = asm.place(asm.label(part.blocks))
        asm.remark("A block")
        self._start(totals, spare)
        if rounds:
            with asm.loop(most_turns=rounds):
                self._steps(part.unroll, operands, totals, is_looped=True)
        self._steps(rest, operands, totals, is_looped=False)
        self._separate(totals, operands)
        self._store(totals[: part.channels], operands)
        self.constants.catch_up()
        if part.blocks > 1 or part != self.product.parts[-1]:
            asm.add_constant(self.pointer, self.pointer, block_bytes)
            if part.blocks > 1:
                asm.ldr(spare, self.last_output)
            asm.str(self.pointer, self.output)
        if part.blocks > 1:
            asm.branch_if(self.pointer, "ne", spare, top)

    def _start(self, totals: list[Register], spare: Register) -> None:
        """The even bias goes into both sums, and cancels."""
        asm, evens, wholes = self.asm, totals[::2], totals[1::2]
        self.inputs.restart(self.first_input)
        if self.requantizer.is_compact:
            asm.ldr(evens[0], self.correction)
            for even, whole in zip(evens, wholes, strict=True):
                asm.mov(whole, 0)
                asm.move(even, evens[0])
            return
        asm.ldr(spare, self.correction)
        self.constants.read(wholes, catches_up=True)
        for even, whole in zip(evens, wholes, strict=True):
            asm.add(even, whole, spare)

    def _steps(
        self, count: int, operands: list[Register], totals: list[Register], is_looped: bool
    ) -> None:
        """Weights are loaded as many at once as there are registers, whichever steps they serve."""
        asm, (x, y, *words) = self.asm, operands
        held: list[Register] = []
        unread = count * len(totals)
        for step in range(count):
            if tests_for_end := is_looped and step == count - 1:
                asm.ldr(words[0], self.last_input)
            self.inputs.read([x, y], catches_up=tests_for_end)
            if tests_for_end:
                asm.cmp(self.pointer, words[0])
            for even, whole in zip(totals[::2], totals[1::2], strict=True):
                if not held:
                    held = words[:unread]
                    unread -= len(held)
                    self.constants.read(held, catches_up=is_looped and not unread)
                v, w, *held = held
                asm.smlad(whole, x, v, whole)
                asm.sxtab16(v, y, v)
                asm.smlad(whole, y, w, whole)
                asm.sxtab16(w, x, w)
                asm.smlad(even, v, w, even)

    def _separate(self, totals: list[Register], operands: list[Register]) -> None:
        """Leave the odd channels' sums in place of the whole ones."""
        asm, requantizer = self.asm, self.requantizer
        biases = operands[: len(totals) // 2]
        if not requantizer.is_compact:
            self.constants.read(biases, catches_up=requantizer.scales_alike)
        for even, whole in zip(totals[::2], totals[1::2], strict=True):
            asm.sub(whole, whole, even)
        for whole, bias in zip(totals[1::2], biases, strict=True):
            if requantizer.is_compact:
                asm.asr(whole, whole, 8)
            else:
                asm.add(whole, bias, asr(whole, 8))

    def _store(self, totals: list[Register], operands: list[Register]) -> None:
        """This leaves `pointer` at the block's outputs."""
        asm, requantizer, size = self.asm, self.requantizer, self.requantizer.scaling_words
        asm.ldr(self.pointer, self.output)
        for register, slot in zip(operands, self.scaling, strict=False):
            asm.ldr(register, slot)
        at_once = 1 if self.scaling else len(operands) // size
        for channel, total in enumerate(totals):
            place = channel % at_once * size
            if not self.scaling and place == 0:
                left = len(totals) - channel
                self.constants.read(operands[: size * min(left, at_once)], left <= at_once)
            requantizer.emit(asm, total, operands[place : place + size])
        for channel, total in enumerate(totals):
            requantizer.store(asm, total, at(self.pointer, channel * requantizer.output_bytes))
