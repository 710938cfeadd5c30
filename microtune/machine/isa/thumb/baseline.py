"""Builds one function that C can call, in the 16-bit Thumb that every Cortex-M has.

Only r0 to r7 can do everything. The bank "high" is r8 to r12, and lr in a routine of under 2 KB.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from microtune.machine.allocation import Banks
from microtune.machine.instructions import Block, Branch, Instruction, Label, Opcode, alike
from microtune.machine.isa.thumb.encoding import ARGUMENTS, SP, past_frame, written
from microtune.machine.isa.thumb.opcodes import OPCODES
from microtune.machine.isa.thumb1_rv32 import (
    ITEM_BYTES,
    Cursor,
    Item,
    Operation,
    ScalarAssembler,
    Shift,
)
from microtune.machine.listing import listing, opposite
from microtune.machine.operands import Address, Register, at, pre

_LR = Register(14)
_SUFFIXES = {1: "b", 2: "h", 4: ""}
_OPERATIONS = {"mul": "muls", "and": "ands", "xor": "eors"}
_CONDITIONAL_REACH, JUMP_REACH = 252, 2044


class Thumb1Assembler(ScalarAssembler):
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
    stack_pointer = SP
    instruction_bytes, access_cycles, call_cycles = 2, 2, 50
    overwrites_operand, has_carry, loads_signed_bytes = True, True, False

    def _stacked(self, position: int) -> Address:
        return at(ARGUMENTS, 4 * (position - 4))

    @staticmethod
    def reaches(offset: int, item: Item) -> bool:
        return offset in range(0, 32 * ITEM_BYTES[item], ITEM_BYTES[item])

    @staticmethod
    def step_cycles(step: int) -> float:
        return 1 / (31 // step + 1) if step <= 255 else 2 if step <= 510 else 4

    def load(self, target: Register, address: Address, item: Item = "int32") -> None:
        if _is_high(address.base):
            self.move(target, address.base)
            address = replace(address, base=target)
        suffix = _SUFFIXES[ITEM_BYTES[item]]
        self.emit(f"ldr{suffix}", target, address)
        if item in ("int8", "int16"):
            self.emit(f"sxt{suffix}", target, target)

    def store(self, source: Register, address: Address, item: Item = "int32") -> None:
        self.emit(f"str{_SUFFIXES[ITEM_BYTES[item]]}", source, address)

    def load_words(self, targets: Sequence[Register], cursor: Cursor, offset: int) -> None:
        self._transfer("ldm", targets, cursor, offset)

    def store_words(self, sources: Sequence[Register], cursor: Cursor, offset: int) -> None:
        self._transfer("stm", sources, cursor, offset)

    def _transfer(self, name: str, words: Sequence[Register], cursor: Cursor, offset: int) -> None:
        cursor.move(offset)
        self.emit(name, tuple(words), pre(cursor.register, 4 * len(words)))
        cursor.position += 4 * len(words)

    def move(self, target: Register, source: Register) -> None:
        if target != source:
            self.mov(target, source)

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
            self.adds(target, value & 255)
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
                self.emit(mnemonic, target, part)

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

    def branch_if(
        self, left: Register, condition: str, right: Register | None, target: Label
    ) -> None:
        self.cmp(left, right or 0)
        self.branch(target, condition)

    def _count(self, counter: Register, top: Label) -> None:
        self.subs(counter, counter, 1)
        self.branch(top, "ne")

    def _function(self, block: Block, taken: set[Register]) -> tuple[list[str], int, int]:
        # The high registers that C expects to be kept go to the stack by way of low ones.
        high = [Register(number) for number in range(8, 12) if Register(number) in taken]
        ways = [Register(4 + number) for number in range(len(high))]
        low = [r for r in self.banks["r"][4:] if r in taken or r in ways]
        entry = [f"push      {written((*low, _LR))}"]
        leave = [f"pop       {{{''.join(f'{written(r)}, ' for r in low)}pc}}"]
        if high:
            pairs = [(written(way), written(kept)) for way, kept in zip(ways, high, strict=True)]
            entry += [f"mov       {way}, {kept}" for way, kept in pairs]
            entry.append(f"push      {written(tuple(ways))}")
            leave[:0] = [f"mov       {kept}, {way}" for way, kept in pairs]
            leave.insert(0, f"pop       {written(tuple(ways))}")
        if self._slots:
            entry.append(f"sub       sp, #{4 * self._slots}")
            leave.insert(0, f"add       sp, #{4 * self._slots}")
        stack_bytes = 4 * (self._slots + len(low) + len(high) + 1)
        block = [past_frame(item, stack_bytes) for item in block]
        body, size = listing(block, 2, written, _text, partial(_branch_form, _LR not in taken))
        start = ".syntax unified", ".thumb", ".thumb_func", f"{self._name}:"
        return [*start, *entry, *body, *leave], size + 4 * len(entry), stack_bytes


def _is_high(register: Register) -> bool:
    return register.bank == "high"


def _text(instruction: Instruction) -> str:
    match instruction.operands:
        case tuple(words), Address(base):
            if list(words) != sorted(words, key=lambda word: word.number):
                raise ValueError("The registers of a list are out of order.")
            return f"{instruction.mnemonic:<9} {written(base)}!, {written(words)}"
    return f"{instruction.mnemonic:<9} {', '.join(map(written, instruction.operands))}"


def _branch_form(
    may_link: bool, branch: Branch, place: str, distance: int
) -> list[tuple[str, int]]:
    if distance <= _CONDITIONAL_REACH:
        return [(f"b{branch.condition:<8} {place}", 2)]
    if distance > JUMP_REACH and not may_link:
        raise ValueError("A branch this far needs lr.")
    jump = (f"b         {place}", 2) if distance <= JUMP_REACH else (f"bl        {place}", 4)
    return [(f"b{opposite(branch.condition):<8} 0f", 2), jump, ("0:", 0)]
