"""How a total becomes an output: a `Requantizer`, and the two ways that its constants reach it.

A total runs downwards: it is a start, less the products. `staircase.py` has the short form for
ordinary int8 layers, and `rescaler.py` has the one for the rest.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from microtune.kernels.schedule import Facts
from microtune.machine.assembler import Assembler, Operation
from microtune.machine.cursor import Cursor
from microtune.machine.operands import Datum, Register
from microtune.targets.work import Work


class Constants(ABC):
    """A row of a requantiser's table, which is read in order."""

    def __init__(self, asm: Assembler) -> None:
        self.asm = asm

    @abstractmethod
    def _next(self, may_be_high: bool) -> tuple[Register, bool]:
        """The next constant, and whether its register is the caller's, to change and release."""

    def taken(self) -> Register:
        """The next constant, in a register of the caller's."""
        constant, is_own = self._next(may_be_high=True)
        copy = constant if is_own else self.asm.register("constant")
        self.asm.move(copy, constant)
        return copy

    @contextmanager
    def read(self, may_be_high: bool = False) -> Iterator[Register]:
        """The next constant, in a register that the body must not change."""
        constant, is_own = self._next(may_be_high)
        yield constant
        self.asm.release(*[constant] * is_own)

    def combined(self, operation: Operation, value: Register) -> Register:
        """`constant operation value`, in a register of the caller's."""
        constant, is_own = self._next(may_be_high=operation != "sub")
        result = constant if is_own else self.asm.register("result")
        self.asm.compute(operation, result, constant, value)
        return result

    def update(self, operation: Operation, value: Register) -> None:
        """`value = value operation constant`"""
        with self.read(may_be_high=operation == "add") as constant:
            self.asm.compute(operation, value, value, constant)


class Streamed(Constants):
    """For one output. They are loaded as many at a time as there are registers for."""

    def __init__(self, asm: Assembler, table: Cursor, start: int, words: int) -> None:
        super().__init__(asm)
        self._table, self._offset, self._end = table, start, start + 4 * words
        self._loaded: list[Register] = []
        table.move(start)

    def _next(self, may_be_high: bool) -> tuple[Register, bool]:
        if not self._loaded:
            count = min(self.asm.free_registers, (self._end - self._offset) // 4)
            self._loaded = self.asm.registers(*["constant"] * count)
            self.asm.load_words(self._loaded, self._table, self._offset)
            self._offset += 4 * count
        return self._loaded.pop(0), True


class Held(Constants):
    """For many outputs. Those that have no register are loaded for each."""

    def __init__(
        self, asm: Assembler, table: Cursor, start: int, words: int, low: int, high: Iterable[int]
    ) -> None:
        """The columns `high` go in that bank, and the first `low` of the rest in the other."""
        super().__init__(asm)
        self._table, self._start, self._words, self._column = table, start, words, -1
        self._held = {column: asm.register("constant", "high") for column in high}
        for column, register in self._held.items():
            with asm.borrow("constant") as (way,):
                table.load(way, start + 4 * column)
                asm.move(register, way)
        columns = [column for column in range(words) if column not in self._held][: max(low, 0)]
        registers = asm.registers(*["constant"] * len(columns))
        if registers and not self._held:
            asm.load_words(registers, table, start)
        else:
            for column, register in zip(columns, registers, strict=True):
                table.load(register, start + 4 * column)
        self._held |= zip(columns, registers, strict=True)

    def _next(self, may_be_high: bool) -> tuple[Register, bool]:
        self._column = (self._column + 1) % self._words
        held = self._held.get(self._column)
        if held and (may_be_high or held.bank == "r"):
            return held, False
        constant = self.asm.register("constant")
        if held:
            self.asm.move(constant, held)
        else:
            self._table.load(constant, self._start + 4 * self._column)
        return constant, True

    def release(self) -> None:
        self.asm.release(*self._held.values())


@dataclass(frozen=True, eq=False)
class Requantizer(ABC):
    starts: np.ndarray  # For each channel, the total from which its products are taken away.
    table: np.ndarray  # A row of constants for each channel, or one for them all.
    dtype: Datum  # Of the output.

    @property
    def scales_alike(self) -> bool:
        return len(self.table) == 1

    @property
    def words(self) -> int:
        return int(self.table.shape[1])

    @property
    @abstractmethod
    def facts(self) -> Facts: ...

    @property
    @abstractmethod
    def temporaries(self) -> int:
        """Registers beside the total's, where every constant has one that can do everything."""

    @abstractmethod
    def work(self, core: type[Assembler]) -> Work:
        """For one output and its store, without fetching the constants."""

    @abstractmethod
    def apply(self, asm: Assembler, total: Register, row: Constants) -> Register:
        """Release the total, and return a register with the output in its lowest bits."""

    def emit(
        self,
        asm: Assembler,
        row: tuple[Cursor, int],
        output: Cursor,
        totals: Iterable[tuple[Register, int]],
    ) -> None:
        """Store totals that share a row of the table, each at its offset, and release them."""
        totals, held = list(totals), None
        copies = any(total.bank != "r" for total, _ in totals)
        if len(totals) > 1 or not asm.overwrites_operand:
            room = asm.free_registers - copies - self.temporaries
            room -= room < self.words and self.temporaries < 2
            held = Held(asm, *row, self.words, room, ())
        for total, offset in totals:
            value = total
            if total.bank != "r":
                asm.move(value := asm.register("total"), total)
                asm.release(total)
            with ExitStack() as parked:
                if not held and asm.free_registers < self.temporaries:
                    slot = asm.slot()
                    asm.store(output.register, slot)
                    parked.callback(asm.load, output.register, slot)
                    parked.enter_context(asm.lend(output.register))
                result = self.apply(asm, value, held or Streamed(asm, *row, self.words))
            output.store(result, offset, self.dtype)
            asm.release(result)
        if held:
            held.release()
