"""A routine's body as data: instructions that know what they read and write, and marks between."""

from dataclasses import dataclass
from typing import Any, Literal

from microtune.cores.core import Unit
from microtune.machine.operands import Address, Operand, Register, registers_in


@dataclass(frozen=True)
class Opcode:
    mnemonic: str
    unit: Unit = "alu"
    outputs: int = 1  # So many of the first operands are written, and the rest are read.
    accumulates: bool = False  # The outputs are read too.
    reads_flags: bool = False
    # Some or all of N, Z, C and V, or only other flags: those of SIMD lanes, or the FPU's.
    writes_flags: Literal["none", "some", "all", "other"] = "none"
    holds: int = 1  # Cycles for which it keeps its unit from other instructions.
    size: int = 1  # In instructions of the usual width, on a CPU that has one.


def alike(mnemonics: str, **effects: Any) -> dict[str, Opcode]:
    return {mnemonic: Opcode(mnemonic, **effects) for mnemonic in mnemonics.split()}


@dataclass(frozen=True)
class Instruction:
    opcode: Opcode
    operands: tuple[Operand, ...]
    condition: str = ""

    @property
    def mnemonic(self) -> str:
        return self.opcode.mnemonic

    @property
    def address(self) -> Address | None:
        return next((each for each in self.operands if isinstance(each, Address)), None)

    @property
    def reads(self) -> set[Register]:
        may_keep_outputs = self.opcode.accumulates or self.condition
        read = self.operands[0 if may_keep_outputs else self.opcode.outputs :]
        return {register for operand in read for register in registers_in(operand)}

    @property
    def early_reads(self) -> set[Register]:
        """All but an accumulator, or the value that is stored."""
        start = self.opcode.outputs
        early = [self.address] if self.opcode.unit == "store" else self.operands[start : start + 2]
        return {register for operand in early for register in registers_in(operand)}

    @property
    def results(self) -> set[Register]:
        outputs = self.operands[: self.opcode.outputs]
        return {register for operand in outputs for register in registers_in(operand)}

    @property
    def writes(self) -> set[Register]:
        return self.results | (
            {self.address.base} if self.address and self.address.update else set()
        )

    @property
    def reads_flags(self) -> bool:
        return self.opcode.reads_flags or bool(self.condition)


@dataclass(frozen=True)
class Label:
    number: int
    most_turns: int | None = None  # Of a loop that starts here, and whose constants end it.


@dataclass(frozen=True)
class Branch:
    target: Label
    condition: str = ""
    operands: tuple[Operand, ...] = ()  # What it compares, on a CPU without flags.


@dataclass(frozen=True)
class Remark:
    """A comment on the instruction that follows. Allocation leaves one for each register."""

    text: str
    register: Register | None = None


@dataclass(frozen=True)
class Take:
    """A virtual register is needed from here on."""

    register: Register


@dataclass(frozen=True)
class Release:
    register: Register


Item = Instruction | Label | Branch | Remark | Take | Release
Block = list[Item]
