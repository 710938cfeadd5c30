"""Bringing a band of the input into planes of int16, whose borders already hold the padding.

    spread        [a0 b0 c0 d0][a1 b1 c1 d1]  ->  plane a: a0 a1 ...     plane b: b0 b1 ...
    side by side  [a0 b0 c0][a1 b1 c1]        ->  one plane: a0 b0 c0 a1 b1 c1 ...

Spreading takes a word of channels from each of two pixels, and leaves a word in each plane:

    pkhbt   low, first, second, lsl #16       a0 b0 a1 b1
    sxtb16  first, low                        a0 a1
    sxtb16  low, low, ror #8                  b0 b1
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from microtune.kernels.nests.planes import Plane
from microtune.kernels.weights.layout import even_bytes_first
from microtune.machine.cursor import Cursor
from microtune.machine.isa.thumb2 import LONGEST_OFFSET, Thumb2Assembler
from microtune.machine.operands import Register, asr, lsl, post, ror
from microtune.targets.work import TURN, Work, ops

_VALUES = 6  # Registers, for loads that go together.


@dataclass(frozen=True)
class PlaneCopy(ABC):
    plane: Plane
    item_bytes: int  # Of the input.

    @property
    def column_bytes(self) -> int:
        """From a pixel of the input to the next in its row."""
        return self.plane.image.input_steps[1] * self.item_bytes

    @property
    def order(self) -> list[int]:
        """That in which a pixel's channels come out."""
        return list(range(self.plane.depth))

    @property
    def lead(self) -> int:
        """Columns that go alone at the start of a row."""
        return 0

    @property
    @abstractmethod
    def at_once(self) -> int:
        """Columns in a turn of the loop."""

    @abstractmethod
    def instructions(self, columns: int) -> int: ...

    @abstractmethod
    def _columns(self, asm: Thumb2Assembler, count: int, source: Cursor, *targets: Cursor) -> None:
        """Copy so many, from offset 0 of each cursor."""

    @property
    def _turns(self) -> tuple[int, int]:
        """Of the loop along a row, and the columns that are left over."""
        return divmod(self.plane.copied_columns - self.lead, self.at_once)

    @property
    def code_bytes(self) -> int:
        (turns, rest), plane = self._turns, self.plane
        parts = self.lead, self.at_once * bool(turns), rest
        return 4 * (sum(map(self.instructions, parts)) + 2 * plane.count + 12)

    @property
    def row_work(self) -> Work:
        turns, rest = self._turns
        moving = turns * self.instructions(self.at_once) + sum(
            map(self.instructions, (self.lead, rest))
        )
        loops = 1 + turns * (turns > 1)
        others = ops(alu=turns + self.plane.count + 2) + loops * TURN
        return moving * ops(load=0.25, simd=0.4, store=0.35) + others

    def emit(
        self, asm: Thumb2Assembler, source: Register, target: Register, rows: Register
    ) -> None:
        """This uses up the three registers."""
        plane, (turns, rest) = self.plane, self._turns
        targets = [target, *asm.registers(*["target"] * (plane.count - 1))]
        for number, register in enumerate(targets):
            asm.add_constant(register, target, 2 * number * plane.size // plane.count)
        cursors = [Cursor(asm, register) for register in (source, *targets)]
        steps = [self.column_bytes, *[2 * plane.depth] * plane.count]
        pitches = [plane.image.input_steps[0] * self.item_bytes, *[2 * plane.pitch] * plane.count]

        def copy(columns: int, times: int = 1) -> None:
            if not columns * times:
                return
            if times > 1 or columns * self.column_bytes - cursors[0].position > LONGEST_OFFSET:
                for cursor in cursors:
                    cursor.move(0)
            with asm.times(times):
                self._columns(asm, columns, *cursors)
                for cursor, step in zip(cursors, steps, strict=True):
                    cursor.position -= columns * step
                    if times > 1:
                        cursor.move(0)

        with asm.count_down(rows):
            copy(self.lead)
            copy(self.at_once, turns)
            copy(rest)
            for cursor, step, pitch in zip(cursors, steps, pitches, strict=True):
                cursor.move(pitch - plane.copied_columns * step)
        asm.release(source, rows, *targets)

    @property
    def _load(self) -> str:
        return "ldrsb" if self.item_bytes == 1 else "ldrh"


class Spreading(PlaneCopy):
    """A plane for each channel in a word of the input."""

    @property
    def lead(self) -> int:
        return self.plane.image.columns.before % 2  # After that, pairs are whole words.

    @property
    def at_once(self) -> int:
        return min(_VALUES, (LONGEST_OFFSET // self.column_bytes + 1) // 2 * 2)

    def instructions(self, columns: int) -> int:
        pair = 12 if self.item_bytes == 1 else 6
        return columns // 2 * pair + columns % 2 * 2 * self.plane.count + bool(columns)

    def _columns(self, asm: Thumb2Assembler, count: int, source: Cursor, *targets: Cursor) -> None:
        def store(mnemonic: str, value: Register, target: Cursor, size: int) -> None:
            asm.emit(mnemonic, value, post(target.register, size))
            target.position += size

        with asm.borrow("low", *["word"] * (count // 2 * 2)) as (low, *words):
            for column, word in enumerate(words):
                asm.ldr(word, source.at(column * self.column_bytes))
            for first, second in zip(words[::2], words[1::2], strict=True):
                asm.pkhbt(low, first, lsl(second, 16))
                asm.pkhtb(second, second, asr(first, 16))
                planes = iter(targets)
                for half in (low, second):
                    if self.item_bytes == 1:
                        asm.sxtb16(first, half)
                        asm.sxtb16(half, ror(half, 8))
                        store("str", first, next(planes), 4)
                    store("str", half, next(planes), 4)
        if count % 2:
            with asm.borrow(*["value"] * len(targets)) as values:
                for lane, value in enumerate(values):
                    offset = (count - 1) * self.column_bytes + lane * self.item_bytes
                    asm.emit(self._load, value, source.reach(offset))
                for value, target in zip(values, targets, strict=True):
                    store("strh", value, target, 2)


class SideBySide(PlaneCopy):
    """All the channels in one plane."""

    @property
    def _per_load(self) -> int:
        per_word = 4 // self.item_bytes
        return 1 if self.plane.depth % per_word else per_word

    @property
    def order(self) -> list[int]:
        """SXTB16 takes every other byte."""
        return even_bytes_first(self.plane.depth) if self._per_load == 4 else super().order

    @property
    def at_once(self) -> int:
        columns = max(2 * _VALUES * self._per_load // self.plane.depth, 1)
        return min(columns, (LONGEST_OFFSET - 2 * self.plane.depth) // self.column_bytes + 1)

    def instructions(self, columns: int) -> int:
        loads = columns * self.plane.depth // self._per_load
        return loads * (5 if self._per_load == 4 else 2) + 2 * bool(columns)

    def _columns(self, asm: Thumb2Assembler, count: int, source: Cursor, *targets: Cursor) -> None:
        (target,), depth, per_load = targets, self.plane.depth, self._per_load
        load, store = (self._load, "strh") if per_load == 1 else ("ldr", "str")
        elements = range(0, count * depth, per_load)
        with asm.borrow("even", *["value"] * (_VALUES + 3)) as (even, *values):
            for start in range(0, len(elements), len(values)):
                pairs = list(zip(elements[start:], values, strict=False))
                for element, value in pairs:
                    offset = element // depth * self.column_bytes
                    asm.emit(load, value, source.reach(offset + element % depth * self.item_bytes))
                for element, value in pairs:
                    if per_load == 4:
                        asm.sxtb16(even, value)
                        asm.sxtb16(value, ror(value, 8))
                        asm.str(even, target.at(2 * element))
                    asm.emit(store, value, target.at(2 * element + 4 * (per_load == 4)))
