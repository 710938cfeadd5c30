"""Builds one function that C can call, in any instruction set.

    asm = Thumb2Assembler("clear", "int32_t *words", "int32_t count")
    words, count = asm.arguments
    zero = asm.constant_in("zero", 0)
    with asm.count_down(count):
        asm.store(zero, at(words))
        asm.add_constant(words, words, 4)
    routine = asm.finish()

Those methods work on every CPU, and emit the shortest instructions that it has. Each mnemonic of
the instruction set is a method too, which takes all its operands: `asm.smlad(sum, x, w, sum)`.

The function saves the registers that it takes, and touches no stack below sp.
"""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from microtune.cores.core import Order
from microtune.machine.allocation import Banks, allocate
from microtune.machine.cursor import Cursor
from microtune.machine.instructions import (
    Block,
    Branch,
    Instruction,
    Item,
    Label,
    Opcode,
    Release,
    Remark,
    Take,
)
from microtune.machine.listing import Code, Form, listing, opposite
from microtune.machine.operands import Address, Datum, Operand, Register, at
from microtune.machine.ordering import reorder
from microtune.machine.pairing import paired
from microtune.machine.stack_table import TABLE_WORDS, above_table, emit_copy, is_staged
from microtune.tir.kernel import Routine

Operation = Literal["add", "sub", "mul", "and", "xor"]
Shift = Literal["lsl", "lsr", "asr"]
_ABOVE_FRAME = Register(0, bank="arguments")  # Stands for sp, until the frame's size is known.


class Frame(NamedTuple):
    """The lines that go before and after a function's body."""

    entry: list[str]
    leave: list[str]
    code_bytes: int  # With the most that aligning the function can add.
    stack_bytes: int


class Assembler(ABC):
    """The first four C `parameters` arrive in `arguments`, and the rest in the slots `stacked`."""

    opcodes: ClassVar[Mapping[str, Opcode]]
    banks: ClassVar[Banks]
    stack_pointer: ClassVar[Register]
    directives: ClassVar[Sequence[str]]  # They come before the function's label.
    longest_update: ClassVar[int] = 0  # The most that a load or a store can add to its base.
    overwrites_operand: ClassVar[bool] = False  # `mul`, `and` and `xor` need a move to keep both.
    has_carry: ClassVar[bool] = True
    loads_signed_bytes: ClassVar[bool] = True  # With one instruction.
    instruction_bytes: ClassVar[int] = 4  # At the most.

    @staticmethod
    def step_instructions(step: int) -> float:
        """What a cursor spends on moving, for each of many bytes that are so far apart."""
        raise NotImplementedError

    def __init__(self, name: str, *parameters: str) -> None:
        self.block: Block = []
        # Between two branches, no load reads what was just stored, other than on the stack.
        self.stores_are_final = False
        self._name, self._parameters = name, parameters
        self._registers = self._labels = self._slots = 0
        self.arguments = self.registers(*(p.split()[-1].lstrip("*") for p in parameters[:4]))
        self.stacked = [self._stacked(position) for position in range(4, len(parameters))]
        self._entry = len(self.block)  # Where the body starts.
        self._table: np.ndarray | None = None
        self._table_slot: Address | None = None  # Of its address, unless it is on the stack.

    # What each instruction set supplies

    @staticmethod
    @abstractmethod
    def reaches(offset: int, datum: Datum) -> bool:
        """Whether a load or a store can add this offset to its base."""

    @abstractmethod
    def load(self, target: Register, address: Address, datum: Datum = "int32") -> None: ...

    @abstractmethod
    def store(self, source: Register, address: Address, datum: Datum = "int32") -> None: ...

    @abstractmethod
    def move(self, target: Register, source: Register) -> None: ...

    @abstractmethod
    def constant(self, target: Register, value: int) -> None: ...

    @abstractmethod
    def add_constant(self, target: Register, source: Register, value: int) -> None:
        """A large value may need a free register."""

    @abstractmethod
    def compute(self, name: Operation, target: Register, left: Register, right: Register) -> None:
        """`target = left name right`"""

    @abstractmethod
    def shift(self, kind: Shift, target: Register, source: Register, bits: int) -> None: ...

    @abstractmethod
    def branch_if(self, left: Register, condition: str, right: Register | int, to: Label) -> None:
        """Every CPU has "eq" and "ne", and can compare with a register or with 0."""

    @abstractmethod
    def _add_and_branch_unless_wrapped(
        self, total: Register, addend: Register, to: Label
    ) -> None: ...

    @staticmethod
    @abstractmethod
    def written(operand: Operand) -> str: ...

    @abstractmethod
    def _forms(self, code: Code, taken: set[Register]) -> list[Form]:
        """How each instruction and branch is written."""

    @abstractmethod
    def _frame(self, block: Block, taken: set[Register]) -> Frame: ...

    @abstractmethod
    def _emit_preserving_call(
        self, function: str, value: int, block: Block, frame: Frame
    ) -> None: ...

    # What an instruction set may have a better way to do

    def load_words(self, targets: Sequence[Register], cursor: Cursor, offset: int) -> None:
        """Consecutive words, into registers that were taken together."""
        for number, target in enumerate(targets):
            cursor.load(target, offset + 4 * number)

    def store_words(self, sources: Sequence[Register], cursor: Cursor, offset: int) -> None:
        for number, source in enumerate(sources):
            cursor.store(source, offset + 4 * number)

    def _load_from_table(self, value: Register) -> None:
        self._load_indexed(value, self.stack_pointer)

    def _load_indexed(self, value: Register, table: Register) -> None:
        self.compute("add", value, value, table)
        self.load(value, at(value), "uint8")

    def _count(self, counter: Register, top: Label) -> None:
        self.add_constant(counter, counter, -1)
        self.branch_if(counter, "ne", 0, top)

    def _stacked(self, position: int) -> Address:
        return at(_ABOVE_FRAME, 4 * (position - 4))

    # Instructions

    def __getattr__(self, method: str) -> Callable[..., None]:
        mnemonic = method.rstrip("_")  # As in `and_`.
        if mnemonic not in self.opcodes:
            raise AttributeError(f"{method} is not an instruction that the assembler knows")
        return lambda *operands: self.emit(mnemonic, *operands)

    def emit(self, mnemonic: str, *operands: Operand, condition: str = "") -> None:
        self.block.append(Instruction(self.opcodes[mnemonic], operands, condition))

    def _verbatim(self, mnemonic: str, *operands: Operand, size: int = 1) -> None:
        """An instruction with no declared effects, for a block that will not be reordered."""
        self.block.append(Instruction(Opcode(mnemonic, outputs=0, size=size), operands))

    def remark(self, text: str) -> None:
        """Put a comment before the next instruction."""
        self.block.append(Remark(text))

    # Registers

    def register(self, name: str, bank: str = "r") -> Register:
        """A new virtual register, which lasts until it is released."""
        self._registers += 1
        register = Register(self._registers, name, bank, is_virtual=True)
        self.block.append(Take(register))
        return register

    def registers(self, *names: str, bank: str = "r") -> list[Register]:
        return [self.register(name, bank) for name in names]

    def constant_in(self, name: str, value: int, bank: str = "r") -> Register:
        register = self.register(name, bank)
        self.constant(register, value)
        return register

    def loaded(self, name: str, address: Address) -> Register:
        register = self.register(name)
        self.load(register, address)
        return register

    def release(self, *registers: Register) -> None:
        self.block += map(Release, registers)

    @contextmanager
    def borrow(self, *names: str, bank: str = "r") -> Iterator[list[Register]]:
        registers = self.registers(*names, bank=bank)
        yield registers
        self.release(*registers)

    @contextmanager
    def lend(self, register: Register) -> Iterator[None]:
        """Let the body use a register's place. Its value is lost."""
        self.release(register)
        yield
        self.block.append(Take(register))

    @property
    def free_registers(self) -> int:
        """Of the bank "r"."""
        marks = Counter(
            type(item)
            for item in self.block
            if isinstance(item, Take | Release)
            and self.banks[item.register.bank] == self.banks["r"]
        )
        return len(self.banks["r"]) - marks[Take] + marks[Release]

    # The stack

    def slot(self) -> Address:
        """A word of the stack frame. Successive slots are adjacent."""
        self._slots += 1
        return at(self.stack_pointer, 4 * (self._slots - 1))

    def spill(self, register: Register, slot: Address | None = None) -> Address:
        """Move a value to a slot, and release its register."""
        slot = slot or self.slot()
        self.store(register, slot)
        self.release(register)
        return slot

    def load_argument(self, target: Register, position: int) -> None:
        """Fetch the fifth parameter (position 4) or a later one."""
        self.load(target, self.stacked[position - 4])

    def load_and_advance(self, target: Register, slot: Address, step: int, spare: Register) -> None:
        """Load a pointer from its slot, and move the slot's copy on. `spare` may be `target`."""
        self.load(target, slot)
        self.add_constant(spare, target, step)
        self.store(spare, slot)

    def advance(self, slot: Address, step: int) -> None:
        """Move on the pointer in a slot."""
        with self.borrow("pointer") as (pointer,):
            self.load_and_advance(pointer, slot, step, pointer)

    def look_up(self, value: Register, table: np.ndarray) -> None:
        """Replace a value by that byte of the routine's one table. The routine gains a last
        parameter for it, which `LoopBuilder.call` passes. A table of 256 bytes is copied to the
        stack. A longer one stays where it is, and reading it takes a free register."""
        assert self._table is None or np.array_equal(self._table, table)
        self._table = table
        if is_staged(table):
            self._load_from_table(value)
            return
        self._table_slot = self._table_slot or self.slot()
        with self.borrow("results") as (results,):
            self.load(results, self._table_slot)
            self._load_indexed(value, results)

    # Branches and loops. A loop runs its body at least once.

    def label(self, most_turns: int | None = None) -> Label:
        self._labels += 1
        return Label(self._labels, most_turns)

    def place(self, label: Label) -> Label:
        self.block.append(label)
        return label

    def branch(self, target: Label, condition: str = "", *compared: Operand) -> None:
        self.block.append(Branch(target, condition, compared))

    @contextmanager
    def when(self, left: Register, condition: str, right: Register | int) -> Iterator[None]:
        end = self.label()
        self.branch_if(left, opposite(condition), right, end)
        yield
        self.place(end)

    @contextmanager
    def when_sum_wraps(self, total: Register, addend: Register) -> Iterator[None]:
        """Add to the total, and run the body if that carried out of 32 unsigned bits."""
        end = self.label()
        self._add_and_branch_unless_wrapped(total, addend, end)
        yield
        self.place(end)

    @contextmanager
    def loop(self, condition: str = "ne", most_turns: int | None = None) -> Iterator[None]:
        """Run the body again while the flags that it leaves meet the condition."""
        top = self.place(self.label(most_turns))
        yield
        self.branch(top, condition)

    @contextmanager
    def count_down(
        self, counter: Register, times: int | None = None, most_turns: int | None = None
    ) -> Iterator[None]:
        """Run the body so many times, or else as many as the counter already says."""
        if times is not None:
            self.constant(counter, times)
        top = self.place(self.label(most_turns))
        yield
        self._count(counter, top)

    @contextmanager
    def count_on_stack(self, counter: Register) -> Iterator[Address]:
        """As `count_down`, but the count is in a slot, and the counter's register is released."""
        slot = self.slot()
        with self.count_down(counter):
            self.store(counter, slot)
            with self.lend(counter):
                yield slot
            self.load(counter, slot)
        self.release(counter)

    @contextmanager
    def times(self, count: int) -> Iterator[None]:
        """Count in a register."""
        if count == 1:
            yield
            return
        with self.borrow("count") as (counter,), self.count_down(counter, count):
            yield

    @contextmanager
    def repeat(self, count: int) -> Iterator[None]:
        """Count on the stack, which needs a free register only before and after the body."""
        if count == 1:
            yield
            return
        with self.count_on_stack(self.constant_in("count", count)):
            yield

    # The passes

    def allocated(self) -> Block:
        return allocate(self.block, self.banks)

    def _with_table(self) -> "Assembler":
        asm, position = copy.copy(self), len(self._parameters)
        asm.block, asm._parameters = [], (*self._parameters, "const int32_t *results")
        table = asm.register("results")
        if position >= 4:
            asm.load(table, asm._stacked(position))
        if self._table_slot:
            asm.spill(table, self._table_slot)
            asm.block = [*self.block[: self._entry], *asm.block, *self.block[self._entry :]]
            return asm
        entry = [*self.block[: self._entry], *asm.block]
        asm.block = [above_table(item, self.stack_pointer) for item in entry]
        emit_copy(asm, table)
        asm.block += [above_table(item, self.stack_pointer) for item in self.block[self._entry :]]
        asm._slots += TABLE_WORDS
        return asm

    def finish(self, order: Order | None = None) -> Routine:
        asm = self if self._table is None else self._with_table()
        return asm._finished(order)

    def _finished(self, order: Order | None) -> Routine:
        block = self.allocated()
        if order and order.renames:
            return self.routine_of(paired(block, order, self.stores_are_final))
        return self.routine_of(reorder(block, order) if order else block)

    def routine_of(self, block: Block) -> Routine:
        """From a block whose registers are allocated."""
        name, taken, assembled = self._name, _taken(block), Assembled(self, block)
        frame = self._frame(block, taken)
        block = [self._past_frame(item, frame.stack_bytes) for item in block]
        body, body_bytes = listing(block, self.written, lambda code: self._forms(code, taken))
        lines = [
            f'.section .text.{name},"ax",%progbits',
            *(f".global {name}", f".type {name}, %function", *self.directives),
            *(f"{name}:", *frame.entry, *body, *frame.leave),
            f".size {name}, . - {name}",
        ]
        source = "".join(f"{line}\n" if line.endswith(":") else f"    {line}\n" for line in lines)
        prototype = f"void {name}({', '.join(self._parameters) or 'void'});"
        sizes = body_bytes + frame.code_bytes, frame.stack_bytes
        routine = Routine(name, source, "assembly", prototype, *sizes, assembled=assembled)
        return replace(routine, reordered=self._finished, table=self._table)

    def _past_frame(self, item: Item, stack_bytes: int) -> Item:
        if isinstance(item, Instruction) and item.address and item.address.base == _ABOVE_FRAME:
            slot = at(self.stack_pointer, stack_bytes + item.address.offset)
            return replace(item, operands=(item.operands[0], slot))
        return item


class Assembled(NamedTuple):
    """A finished routine, for a later pass to add to."""

    assembler: Assembler
    block: Block

    def preserving_call(self, function: str, value: int) -> Block:
        """Calls a C function of one constant, anywhere in the block. It keeps the registers and
        flags that the block uses."""
        assembler, block = copy.copy(self.assembler), self.block
        assembler.block = []
        frame = assembler._frame(block, _taken(block))
        assembler._emit_preserving_call(function, value, block, frame)
        return assembler.block


def _taken(block: Block) -> set[Register]:
    return {item.register for item in block if isinstance(item, Remark) and item.register}
