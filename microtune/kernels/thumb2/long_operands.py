"""Bringing the long product's operands into RAM, two int8 values to a word: a + (b << 21).

    weights    [k0: c0+c1  c2+c3][k1: c0+c1  c2+c3] ...
    inputs     each element with the same one of the next pixel: x0+x1, x1+x2

A 1x1 layer's inputs are paired straight from the tensor, as [tile][k][x0+x1  x1+x2]. Others are
widened as usual, and then the whole strip is paired, so that a word has its element's position.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from microtune.kernels.nests.patches import Gather, Patches
from microtune.kernels.weights.storage import WeightFormat
from microtune.machine.isa.thumb2 import LONGEST_OFFSET, Thumb2Assembler
from microtune.machine.operands import Address, Register, at, lsl
from microtune.targets.work import CALL, TURN, Work, ops
from microtune.tir.kernel import Expr, Routine
from microtune.tir.loops import Array, LoopBuilder

FIELD_BITS = 21
PIXELS = 3
MOST_SEGMENTS = 16  # Rounding the segments up to one length reads fewer elements than this too far.
_PAIRS_AT_ONCE, _LOOPED_PAIRS, _LOOPED_ELEMENTS = 4, 16, (8, 9, 10, 12, 15, 16)
_PAIR = ops(load=2, alu=1.25, store=1)
TRIPLE = ops(load=3, load_run=0.6, alu=2, store=2)  # An element of each of a tile's pixels.
TRIPLE_REGISTERS = 3 * PIXELS + 1


def emit_chains(
    asm: Thumb2Assembler,
    load: str,
    chains: Sequence[Sequence[Address | int]],
    targets: Iterator[Address],
    registers: Sequence[Register],
) -> None:
    """For each chain of values or constants, store each one paired with the next.

    A run's last store waits for the end of the next run's loads, where it takes no time.
    """
    asm.stores_are_final = True
    length, waiting = len(chains[0]), list[Register]()
    at_once = (len(registers) - 1) // length
    for start in range(0, len(chains), at_once):
        sources = [source for chain in chains[start : start + at_once] for source in chain]
        values = [register for register in registers if register not in waiting][: len(sources)]
        for value, source in zip(values, sources, strict=True):
            if isinstance(source, int):
                asm.constant(value, source)
            else:
                asm.emit(load, value, source)
        for number in (n for n in range(len(values)) if (n + 1) % length):
            if waiting:
                asm.str(waiting.pop(), next(targets))
            asm.add(values[number], values[number], lsl(values[number + 1], FIELD_BITS))
            waiting.append(values[number])
    asm.str(waiting.pop(), next(targets))


def _words(target: Register) -> Iterator[Address]:
    return (at(target, offset) for offset in itertools.count(0, 4))


def _flat_routine(name: str, item_bytes: int, step: int, distance: int) -> Routine:
    """Pairs every `step`th element with the one at a `distance`, `_LOOPED_PAIRS` to a round."""
    kind = "int32_t" if item_bytes == 1 else "int16_t"
    asm = Thumb2Assembler(name, f"const {kind} *source", f"{kind} *target", "int32_t rounds")
    source, target, rounds = asm.arguments
    chains = [
        [at(source, item_bytes * (step * number + offset)) for offset in (0, distance)]
        for number in range(_LOOPED_PAIRS)
    ]
    with asm.count_down(rounds):
        values = asm.registers(*["value"] * (2 * _PAIRS_AT_ONCE + 1))
        emit_chains(asm, "ldrsb" if item_bytes == 1 else "ldrsh", chains, _words(target), values)
        asm.add_constant(source, source, item_bytes * step * _LOOPED_PAIRS)
        asm.add_constant(target, target, 4 * _LOOPED_PAIRS)
    return asm.finish()


class PairedWeights(WeightFormat):
    """Bytes in flash, which staging leaves two to a word."""

    unit_bytes, growth = 2 * _LOOPED_PAIRS, 2

    def unpacker(self) -> Routine:
        return _flat_routine("stage", 1, 2, 1)

    def work(self, size: int) -> Work:
        return size / 2 * _PAIR + ops(alu=30)


@dataclass(frozen=True, eq=False)
class PairedPatches(Patches):
    """The buffer is counted in int16, as the widened strip at its start is."""

    @property
    def _pixel_distance(self) -> int:
        """In the input."""
        return self.image.input_steps[1] * self.image.columns.stride

    @property
    def is_direct(self) -> bool:
        """Whether they are paired straight from the tensor."""
        is_near = 2 * self._pixel_distance + self.column_size <= LONGEST_OFFSET
        axes = self.image.rows, self.image.columns
        return is_near and all(axis.taps == 1 and not axis.is_padded for axis in axes)

    @property
    def is_widened(self) -> bool:
        """Whether the `Gather` copies them first."""
        return not self.is_direct

    @property
    def is_possible(self) -> bool:
        return self.runs == 1

    @property
    def element_bytes(self) -> int:
        """From an element's first word to the next one's."""
        return 4 if self.is_widened else 8

    @property
    def second_word(self) -> int:
        """Bytes from an element's first word to its second."""
        return 4 * self.pixel_step if self.is_widened else 4

    @property
    def tile_bytes(self) -> int:
        """From a tile's first word to the next one's."""
        return 2 * (self.start_of(PIXELS) - self.start_of(0))

    @property
    def tile_pixels(self) -> tuple[int, ...]:
        """Those of the first tile, and then the second tile's first."""
        return tuple(range(PIXELS + 1))

    def start_of(self, pixel: int) -> int:
        if self.is_direct:  # A last tile that is moved back has its own place.
            return 4 * self.column_size * -(-pixel // PIXELS)
        return 2 * (-(-super().buffer_size // 2) + pixel * self.pixel_step)

    @property
    def _rounds(self) -> int:
        return -(-(self.buffer_columns * self.column_size - self.pixel_step) // _LOOPED_PAIRS)

    @property
    def buffer_size(self) -> int:
        if self.is_direct:
            return self.start_of(self.width) + 4 * MOST_SEGMENTS
        return self.start_of(0) + 2 * (self._rounds * _LOOPED_PAIRS + MOST_SEGMENTS)

    def filling_work(self, gather: Gather) -> Work:
        if self.is_direct:
            tile = self.column_size * TRIPLE + 2 * TURN
            return CALL + -(-self.width // PIXELS) * tile
        return super().filling_work(gather) + CALL + _LOOPED_PAIRS * self._rounds * _PAIR

    @contextmanager
    def fill(
        self, code: LoopBuilder, data: Array, buffer: Array, gather: Gather, group: Expr
    ) -> Iterator[Expr]:
        with super().fill(code, data, buffer, gather, group) as first_output:
            if not self.is_direct:
                pair = _flat_routine("pair", 2, 1, self.pixel_step)
                code.call(pair, buffer.at(), buffer.at(self.start_of(0)), self._rounds)
            yield first_output

    def _copy(self, gather: Gather) -> Routine:
        if not self.is_direct:
            return super()._copy(gather)
        parameters = "const int8_t *source", "int16_t *target", "int32_t columns", "int32_t step"
        asm = Thumb2Assembler("pair", *parameters)
        depth, distance = self.column_size, self._pixel_distance
        source, target, columns, count = asm.arguments
        values = asm.registers(*["value"] * TRIPLE_REGISTERS)
        looped = min(_LOOPED_ELEMENTS, key=lambda size: depth // size + 3 * (depth % size))
        rounds, rest = divmod(depth, looped)

        def pair(elements: int) -> None:
            chains = [
                [at(source, n + x * distance) for x in range(PIXELS)] for n in range(elements)
            ]
            emit_chains(asm, "ldrsb", chains, _words(target), values)
            asm.add_constant(source, source, elements)
            asm.add_constant(target, target, 8 * elements)

        with asm.loop("gt"):
            if left_over := self.width % PIXELS:
                asm.remark("The last tile is moved back, to end where the strip does.")
                with asm.when(columns, "lt", PIXELS):
                    asm.add_constant(source, source, (left_over - PIXELS) * distance)
            if rounds:
                with asm.count_down(count, rounds):
                    pair(looped)
            if rest:
                pair(rest)
            asm.add_constant(source, source, PIXELS * distance - depth)
            asm.subs(columns, columns, PIXELS)
        return asm.finish()
