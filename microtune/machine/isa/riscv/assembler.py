"""Builds one RV32IMC function that C can call. It leaves gp and tp alone.

The toolchain compresses what it can, so sizes here are upper bounds.
"""

from collections.abc import Mapping
from typing import ClassVar

from microtune.machine.allocation import Banks
from microtune.machine.instructions import Block, Branch, Instruction, Label, Opcode, alike
from microtune.machine.isa.thumb1_rv32 import Item, Operation, ScalarAssembler, Shift
from microtune.machine.listing import listing, opposite
from microtune.machine.operands import Address, Operand, Register

_NAMES = (
    *("zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1"),
    *(f"a{number}" for number in range(8)),
    *(f"s{number}" for number in range(2, 12)),
    *("t3", "t4", "t5", "t6"),
)
_ZERO, _SP, _FIRST_ARGUMENT = Register(0), Register(2), 10
_TEMPORARIES = [Register(number) for number in (*range(10, 18), 5, 6, 7, *range(28, 32))]
_SAVED = [Register(number) for number in (8, 9, *range(18, 28), 1)]
_LOADS = {"uint8": "lbu", "int8": "lb", "uint16": "lhu", "int16": "lh", "int32": "lw"}
_STORES = {"uint8": "sb", "int8": "sb", "uint16": "sh", "int16": "sh", "int32": "sw"}
_SHIFTS = {"lsl": "slli", "lsr": "srli", "asr": "srai"}
_BRANCH_REACH = 4094


class RiscVAssembler(ScalarAssembler):
    opcodes: ClassVar[Mapping[str, Opcode]] = {
        **alike("add addi and lui mv slli srai srli sub xor"),
        **alike("mul", unit="multiply"),
        **alike("lb lbu lh lhu lw", unit="load"),
        **alike("sb sh sw", unit="store", outputs=0),
    }
    banks: ClassVar[Banks] = dict.fromkeys(("r", "high"), _TEMPORARIES + _SAVED)
    stack_pointer = _SP
    instruction_bytes, access_cycles, call_cycles = 4, 1, 36
    overwrites_operand, has_carry, loads_signed_bytes = False, False, True

    def _stacked(self, position: int) -> Address:
        slot = self.slot()
        self.store(Register(_FIRST_ARGUMENT + position), slot)
        return slot

    @staticmethod
    def reaches(offset: int, item: Item = "int32") -> bool:
        return -2048 <= offset < 2048

    @staticmethod
    def step_cycles(step: int) -> float:
        return 3 / (2047 // step + 1)

    def load(self, target: Register, address: Address, item: Item = "int32") -> None:
        self.emit(_LOADS[item], target, address)

    def store(self, source: Register, address: Address, item: Item = "int32") -> None:
        self.emit(_STORES[item], source, address)

    def move(self, target: Register, source: Register) -> None:
        if target != source:
            self.mv(target, source)

    def constant(self, target: Register, value: int) -> None:
        upper, lower = divmod(value + 2048, 4096)
        if upper % 2**20:
            self.lui(target, upper % 2**20)
            self.add_constant(target, target, lower - 2048)
        else:
            self.addi(target, _ZERO, lower - 2048)

    def add_constant(self, target: Register, source: Register, value: int) -> None:
        if not value:
            self.move(target, source)
        elif self.reaches(value):
            self.addi(target, source, value)
        elif target != source:
            self.constant(target, value)
            self.add(target, target, source)
        else:
            with self.borrow("step") as (step,):
                self.constant(step, value)
                self.add(target, target, step)

    def compute(self, name: Operation, target: Register, left: Register, right: Register) -> None:
        self.emit(name, target, left, right)

    def shift(self, kind: Shift, target: Register, source: Register, bits: int) -> None:
        self.emit(_SHIFTS[kind], target, source, bits)

    def branch_if(
        self, left: Register, condition: str, right: Register | None, target: Label
    ) -> None:
        self.branch(target, condition, left, right or _ZERO)

    def _function(self, block: Block, taken: set[Register]) -> tuple[list[str], int, int]:
        saved = [register for register in _SAVED if register in taken]
        frame = -(-(self._slots + len(saved)) // 4) * 16
        places = [f"{_written(r)}, {4 * n}(sp)" for n, r in enumerate(saved, self._slots)]
        entry = [f"addi      sp, sp, -{frame}"] * bool(frame) + [f"sw        {p}" for p in places]
        leave = [f"lw        {p}" for p in places] + [f"addi      sp, sp, {frame}"] * bool(frame)
        body, size = listing(block, 4, _written, _text, _branch_form)
        return [f"{self._name}:", *entry, *body, *leave, "ret"], size + 8 * len(entry) + 4, frame


def _written(operand: Operand) -> str:
    match operand:
        case Register(number):
            return _NAMES[number]
        case Address(base, offset):
            return f"{offset}({_written(base)})"
    return str(operand)


def _text(instruction: Instruction) -> str:
    return f"{instruction.mnemonic:<9} {', '.join(map(_written, instruction.operands))}"


def _branch_form(branch: Branch, place: str, distance: int) -> list[tuple[str, int]]:
    compared = ", ".join(map(_written, branch.operands))
    if distance <= _BRANCH_REACH:
        return [(f"b{branch.condition:<8} {compared}, {place}", 4)]
    skip = f"b{opposite(branch.condition):<8} {compared}, 0f"
    return [(skip, 4), (f"j         {place}", 4), ("0:", 0)]
