"""What Thumb-1 and Thumb-2 have in common: how operands are written, and the flags."""

from collections.abc import Mapping
from typing import ClassVar

from microtune.machine.assembler import Assembler, Frame
from microtune.machine.instructions import Block, Instruction, Label, Opcode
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

    def _add_and_branch_unless_wrapped(self, total: Register, addend: Register, to: Label) -> None:
        self.adds(total, total, addend)
        self.branch(to, "cc")

    def _count(self, counter: Register, top: Label) -> None:
        self.subs(counter, counter, 1)
        self.branch(top, "ne")

    def _emit_preserving_call(self, function: str, value: int, block: Block, frame: Frame) -> None:
        instructions = [item for item in block if isinstance(item, Instruction)]
        # C expects sp to be aligned to 8.
        saved = tuple(map(Register, range(7 if frame.stack_bytes % 8 else 8)))
        kept, flags = ((Register(4), Register(12)), (Register(5), LR)), Register(6)
        has_lanes = any(each.mnemonic == "sel" for each in instructions)
        banks = {register.bank for each in instructions for register in each.writes}
        floats = ["{s0-s15}"] * bool(banks & {"s", "q"})
        wide = ".w" * (self.instruction_bytes == 4)
        self._verbatim(f"push{wide}", saved)
        self._verbatim("mrs", flags, "apsr", size=2)
        for place, register in kept:
            self.move(place, register)
        for registers in floats:
            self._verbatim("vpush", registers)
        self.constant(saved[0], value)
        self._verbatim("bl", function, size=2)
        for registers in floats:
            self._verbatim("vpop", registers)
        for place, register in kept:
            self.move(register, place)
        self._verbatim("msr", "apsr_nzcvq" + "g" * has_lanes, flags, size=2)
        self._verbatim(f"pop{wide}", saved)
