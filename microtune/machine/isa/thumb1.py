"""The 16-bit Thumb that every Cortex-M has.

Only r0 to r7 can do everything. A register of the bank "high" can be moved, added, compared and
loaded through, and nothing else. That bank is r8 to r12, and lr in a routine of under 2 KB.
Constants and arithmetic may change the flags.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from microtune.machine.allocation import Banks
from microtune.machine.assembler import Frame, Operation, Shift
from microtune.machine.cursor import Cursor
from microtune.machine.instructions import Block, Branch, Instruction, Opcode, alike
from microtune.machine.isa.thumb import LR, ThumbAssembler, push_and_pop, size_suffix, written
from microtune.machine.isa.thumb_opcodes import OPCODES
from microtune.machine.listing import Code, Form, fixed_width_forms, line, opposite
from microtune.machine.operands import DATUM_BYTES, Address, Datum, Register, at, lsl, pre

_OPERATIONS = {"mul": "muls", "and": "ands", "xor": "eors"}
_CONDITIONAL_REACH, JUMP_REACH = 252, 2044
_MOST_SLOTS = 127


class OutOfReachError(ValueError):
    """The routine or its frame is too large for these instructions."""


class Thumb1Assembler(ThumbAssembler):
    opcodes: ClassVar[Mapping[str, Opcode]] = {
        **OPCODES,
        **alike("muls", unit="multiply", writes_flags="some"),
        # The registers, and then the address that moves past them.
        **alike("ldm", unit="load"),
        **alike("stm", unit="store", outputs=0),
    }
    banks: ClassVar[Banks] = {
        "r": [Register(number) for number in range(8)],
        "high": [Register(number) for number in (12, 8, 9, 10, 11, 14)],
    }
    directives = ".balign 4", ".syntax unified", ".thumb", ".thumb_func"
    instruction_bytes = 2
    overwrites_operand, loads_signed_bytes = True, False

    @staticmethod
    def reaches(offset: int, datum: Datum) -> bool:
        return offset in range(0, 32 * DATUM_BYTES[datum], DATUM_BYTES[datum])

    @staticmethod
    def step_instructions(step: int) -> float:
        return 1 / (31 // step + 1) if step <= 255 else 2 if step <= 510 else 4

    def load(self, target: Register, address: Address, datum: Datum = "int32") -> None:
        if _is_high(address.base):
            self.move(target, address.base)
            address = replace(address, base=target)
        suffix = size_suffix(datum)
        self.emit(f"ldr{suffix}", target, address)
        if datum in ("int8", "int16"):
            self.emit(f"sxt{suffix}", target, target)

    def load_words(self, targets: Sequence[Register], cursor: Cursor, offset: int) -> None:
        self._transfer("ldm", targets, cursor, offset)

    def store_words(self, sources: Sequence[Register], cursor: Cursor, offset: int) -> None:
        self._transfer("stm", sources, cursor, offset)

    def _transfer(self, name: str, words: Sequence[Register], cursor: Cursor, offset: int) -> None:
        cursor.move(offset)
        self.emit(name, tuple(words), pre(cursor.register, 4 * len(words)))
        cursor.position += 4 * len(words)

    def _load_from_table(self, value: Register) -> None:
        self.add(value, value, self.stack_pointer)
        self.load(value, at(value), "uint8")

    def _load_indexed(self, value: Register, table: Register) -> None:
        self.load(value, Address(table, index=lsl(value, 0)), "uint8")

    def constant(self, target: Register, value: int) -> None:
        """It is built a byte at a time, so that code holds no data."""
        value %= 2**32
        if _is_high(target):
            with self.borrow("constant") as (low,):
                self.constant(low, value)
                self.move(target, low)
        elif value < 256:
            self.movs(target, value)
        elif value > 2**31:
            self.constant(target, -value)
            self.rsbs(target, target, 0)
        elif value % 256 and value // (value & -value) >= 256:
            self.constant(target, value & ~255)
            self.adds(target, target, value & 255)
        else:
            zeros = (value & -value).bit_length() - 1
            self.constant(target, value >> zeros)
            self.lsls(target, target, zeros)

    def add_constant(self, target: Register, source: Register, value: int) -> None:
        mnemonic, size = "adds" if value > 0 else "subs", abs(value)
        if not value:
            self.move(target, source)
        elif _is_high(target) or (size > 510 and target == source):
            with self.borrow("step") as (step,):
                self.constant(step, value)
                self.compute("add", target, source, step)
        elif size > 510:
            self.constant(target, value)
            self.compute("add", target, target, source)
        elif size < 8 and not _is_high(source):
            self.emit(mnemonic, target, source, size)
        else:
            self.move(target, source)
            for part in filter(None, (min(size, 255), max(size - 255, 0))):
                self.emit(mnemonic, target, target, part)

    def compute(self, name: Operation, target: Register, left: Register, right: Register) -> None:
        if name == "sub" or (name == "add" and not any(map(_is_high, (target, left, right)))):
            self.emit(f"{name}s", target, left, right)
            return
        if target == right or (target != left and _is_high(right)):
            left, right = right, left
        self.move(target, left)
        if name == "mul":
            self.muls(target, right, target)
        else:
            self.emit(_OPERATIONS.get(name, name), target, target, right)

    def shift(self, kind: Shift, target: Register, source: Register, bits: int) -> None:
        self.emit(f"{kind}s", target, source, bits)

    def _forms(self, code: Code, taken: set[Register]) -> list[Form]:
        return list(fixed_width_forms(code, 2, _text, partial(_branch_form, LR not in taken)))

    def _frame(self, block: Block, taken: set[Register]) -> Frame:
        # The high registers that C expects to be kept go to the stack by way of low ones.
        high = [Register(number) for number in range(8, 12) if Register(number) in taken]
        ways = [Register(4 + number) for number in range(len(high))]
        low = [r for r in self.banks["r"][4:] if r in taken or r in ways]
        push, pop = push_and_pop(low)
        entry, leave = [push], [pop]
        if high:
            pairs = [(written(way), written(kept)) for way, kept in zip(ways, high, strict=True)]
            entry += [f"mov       {way}, {kept}" for way, kept in pairs]
            entry.append(f"push      {written(tuple(ways))}")
            leave[:0] = [f"mov       {kept}, {way}" for way, kept in pairs]
            leave.insert(0, f"pop       {written(tuple(ways))}")
        if self._slots > _MOST_SLOTS:
            raise OutOfReachError("The frame is too large.")
        if self._slots:
            entry.append(f"sub       sp, #{4 * self._slots}")
            leave.insert(0, f"add       sp, #{4 * self._slots}")
        return Frame(entry, leave, 4 * len(entry) + 2, 4 * (self._slots + len(low) + len(high) + 1))


def _is_high(register: Register) -> bool:
    return register.bank == "high"


def _text(instruction: Instruction) -> str:
    match instruction.operands:
        case tuple(words), Address(base):
            if list(words) != sorted(words, key=lambda word: word.number):
                raise ValueError("The registers of a list are out of order.")
            return line(instruction.mnemonic, f"{written(base)}!", written(words))
    return line(instruction.mnemonic, *map(written, instruction.operands))


def _branch_form(may_link: bool, branch: Branch, place: str, distance: int) -> Form:
    if distance <= _CONDITIONAL_REACH:
        return Form([line(f"b{branch.condition}", place)], 2)
    if distance > JUMP_REACH and not may_link:
        raise OutOfReachError("A branch this far needs lr.")
    jump, size = ("b", 2) if distance <= JUMP_REACH else ("bl", 4)
    return Form([line(f"b{opposite(branch.condition)}", "0f"), line(jump, place), "0:"], 2 + size)
