"""RV32IMC. A function leaves gp and tp alone.

The toolchain compresses what it can, so sizes here are upper bounds.
"""

from collections.abc import Mapping
from typing import ClassVar

from microtune.machine.allocation import Banks
from microtune.machine.assembler import Assembler, Frame, Operation, Shift
from microtune.machine.instructions import Block, Branch, Instruction, Label, Opcode, alike
from microtune.machine.listing import Code, Form, fixed_width_forms, line, opposite
from microtune.machine.operands import Address, Datum, Operand, Register

_NAMES = (
    *("zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1"),
    *(f"a{number}" for number in range(8)),
    *(f"s{number}" for number in range(2, 12)),
    *("t3", "t4", "t5", "t6"),
)
_ZERO, _RETURN_ADDRESS, _SP, _FIRST_ARGUMENT = Register(0), Register(1), Register(2), 10
_TEMPORARIES = [Register(number) for number in (*range(10, 18), 5, 6, 7, *range(28, 32))]
_SAVED = [Register(number) for number in (8, 9, *range(18, 28), 1)]
_LOADS = {"uint8": "lbu", "int8": "lb", "uint16": "lhu", "int16": "lh", "int32": "lw"}
_STORES = {"uint8": "sb", "int8": "sb", "uint16": "sh", "int16": "sh", "int32": "sw"}
_SHIFTS = {"lsl": "slli", "lsr": "srli", "asr": "srai"}
_BRANCH_REACH = 4094


class RiscVAssembler(Assembler):
    opcodes: ClassVar[Mapping[str, Opcode]] = {
        **alike("add addi and lui mv sll slli sra srai srli sub xor"),
        **alike("mul", unit="multiply"),
        **alike("lb lbu lh lhu lw", unit="load"),
        **alike("sb sh sw", unit="store", outputs=0),
    }
    banks: ClassVar[Banks] = dict.fromkeys(("r", "high"), _TEMPORARIES + _SAVED)
    stack_pointer, directives, has_carry = _SP, (".balign 4",), False

    def _stacked(self, position: int) -> Address:
        slot = self.slot()
        self.store(Register(_FIRST_ARGUMENT + position), slot)
        return slot

    @staticmethod
    def reaches(offset: int, datum: Datum = "int32") -> bool:
        return -2048 <= offset < 2048

    @staticmethod
    def step_instructions(step: int) -> float:
        return 3 / (2047 // step + 1)

    def load(self, target: Register, address: Address, datum: Datum = "int32") -> None:
        self.emit(_LOADS[datum], target, address)

    def store(self, source: Register, address: Address, datum: Datum = "int32") -> None:
        self.emit(_STORES[datum], source, address)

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

    def branch_if(self, left: Register, condition: str, right: Register | int, to: Label) -> None:
        assert isinstance(right, Register) or right == 0
        self.branch(to, condition, left, right or _ZERO)

    def _add_and_branch_unless_wrapped(self, total: Register, addend: Register, to: Label) -> None:
        self.add(total, total, addend)
        self.branch(to, "geu", total, addend)

    def _emit_preserving_call(self, function: str, value: int, block: Block, frame: Frame) -> None:
        slots = {r: Address(_SP, 4 * n) for n, r in enumerate((*_TEMPORARIES, _RETURN_ADDRESS))}
        self.addi(_SP, _SP, -4 * len(slots))
        for register, slot in slots.items():
            self.store(register, slot)
        self.constant(Register(_FIRST_ARGUMENT), value)
        self._verbatim("call", function, size=2)
        for register, slot in slots.items():
            self.load(register, slot)
        self.addi(_SP, _SP, 4 * len(slots))

    @staticmethod
    def written(operand: Operand) -> str:
        return _written(operand)

    def _forms(self, code: Code, taken: set[Register]) -> list[Form]:
        return list(fixed_width_forms(code, 4, _text, _branch_form))

    def _frame(self, block: Block, taken: set[Register]) -> Frame:
        saved = [register for register in _SAVED if register in taken]
        frame = -(-(self._slots + len(saved)) // 4) * 16
        places = [f"{_written(r)}, {4 * n}(sp)" for n, r in enumerate(saved, self._slots)]
        entry = [f"addi      sp, sp, -{frame}"] * bool(frame) + [f"sw        {p}" for p in places]
        leave = [f"lw        {p}" for p in places] + [f"addi      sp, sp, {frame}"] * bool(frame)
        return Frame(entry, [*leave, "ret"], 8 * len(entry) + 6, frame)


def _written(operand: Operand) -> str:
    match operand:
        case Register(number):
            return _NAMES[number]
        case Address(base, offset):
            return f"{offset}({_written(base)})"
    return str(operand)


def _text(instruction: Instruction) -> str:
    return line(instruction.mnemonic, *map(_written, instruction.operands))


def _branch_form(branch: Branch, place: str, distance: int) -> Form:
    compared = list(map(_written, branch.operands))
    if distance <= _BRANCH_REACH:
        return Form([line(f"b{branch.condition}", *compared, place)], 4)
    skip = line(f"b{opposite(branch.condition)}", *compared, "0f")
    return Form([skip, line("j", place), "0:"], 8)
