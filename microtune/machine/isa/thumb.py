"""What Thumb-1 and Thumb-2 have in common: how operands are written, and the flags."""

from collections.abc import Mapping
from typing import ClassVar

from microtune.machine.assembler import Assembler
from microtune.machine.instructions import Label, Opcode
from microtune.machine.isa.thumb_opcodes import OPCODES
from microtune.machine.operands import DATUM_BYTES, Address, Datum, Operand, Register, Shifted

SP, LR = Register(13), Register(14)


def written(operand: Operand) -> str:
    match operand:
        case Register(number, _, bank):
            return {SP: "sp", LR: "lr"}.get(operand, f"{bank}{number}")
        case Shifted(register, kind, amount):
            return written(register) + (f", {kind} #{amount}" if amount else "")
        case Address(base, offset, "after", index):
            return f"[{written(base)}], {written(index or offset)}"
        case Address(base, offset, update, index):
            return f"[{written(base)}, {written(index or offset)}]" + ("!" if update else "")
        case tuple():
            return f"{{{', '.join(map(written, operand))}}}"
    return f"#{operand}" if isinstance(operand, int) else str(operand)


def size_suffix(datum: Datum) -> str:
    return {1: "b", 2: "h", 4: ""}[DATUM_BYTES[datum]]


def push_and_pop(saved: list[Register]) -> tuple[str, str]:
    """The first and last instructions of a function."""
    listed = "".join(f"{written(register)}, " for register in saved)
    return f"push      {{{listed}lr}}", f"pop       {{{listed}pc}}"


class ThumbAssembler(Assembler):
    opcodes: ClassVar[Mapping[str, Opcode]] = OPCODES
    stack_pointer = SP
    written = staticmethod(written)

    def store(self, source: Register, address: Address, datum: Datum = "int32") -> None:
        self.emit(f"str{size_suffix(datum)}", source, address)

    def move(self, target: Register, source: Register) -> None:
        if target != source:
            self.mov(target, source)

    def branch_if(self, left: Register, condition: str, right: Register | int, to: Label) -> None:
        self.cmp(left, right)
        self.branch(to, condition)

    def _count(self, counter: Register, top: Label) -> None:
        self.subs(counter, counter, 1)
        self.branch(top, "ne")
