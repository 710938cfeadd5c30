"""Builds one Thumb-2 function that C can call.

    asm = Assembler("clear", "int32_t *words", "int32_t count")
    words, count = asm.arguments
    zero = asm.register("zero")
    asm.constant(zero, 0)
    with asm.count_down(count):
        asm.str(zero, post(words, 4))
    routine = asm.finish()

The function saves the registers it takes, and touches no stack below sp.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from microtune.cores.core import Order
from microtune.machine.allocation import Banks, allocate
from microtune.machine.builder import Builder
from microtune.machine.instructions import Block, Instruction, Remark
from microtune.machine.isa.thumb.encoding import ARGUMENTS, SP, is_immediate, past_frame, written
from microtune.machine.isa.thumb.layout import lay_out
from microtune.machine.isa.thumb.opcodes import OPCODES
from microtune.machine.operands import Address, Register, at
from microtune.machine.ordering import reorder
from microtune.tir.kernel import Routine

# The first eight give the shortest code.
BANKS = {"r": [Register(number) for number in (*range(13), 14)]}
_CALLEE_SAVED = [Register(number) for number in range(4, 12)]
FLOATS = tuple(
    Register(number, bank="s") for number in range(32)
)  # Not allocated: lists need runs.


class Assembler(Builder):
    """The first four C `parameters` arrive in `arguments`; `load_argument` fetches the others."""

    opcodes = OPCODES
    banks: ClassVar[Banks] = BANKS

    def __init__(self, name: str, *parameters: str) -> None:
        super().__init__()
        self._name, self._parameters, self._slots = name, parameters, 0
        self.arguments = self.registers(*(p.split()[-1].lstrip("*") for p in parameters[:4]))

    # The stack

    def slot(self) -> Address:
        """A word of the stack frame. Successive slots are adjacent."""
        self._slots += 1
        return at(SP, 4 * (self._slots - 1))

    def spill(self, register: Register) -> Address:
        """Move a value to a new slot, and release its register."""
        slot = self.slot()
        self.emit("str", register, slot)
        self.release(register)
        return slot

    def take(self, register: Register, slot: Address, step: int, spare: Register) -> None:
        """Load a pointer from its slot, and leave it there stepped on for the next time."""
        self.emit("ldr", register, slot)
        self.add_constant(spare, register, step)
        self.emit("str", spare, slot)

    def load_argument(self, register: Register, position: int) -> None:
        """Fetch the fifth parameter (position 4) or a later one."""
        self.emit("ldr", register, at(ARGUMENTS, 4 * (position - 4)))

    # Constants of any size. These leave the flags alone.

    def constant(self, register: Register, value: int) -> None:
        value &= 0xFFFF_FFFF
        if is_immediate(value):
            self.emit("mov", register, value)
        elif is_immediate(~value):
            self.emit("mvn", register, ~value & 0xFFFF_FFFF)
        else:
            self.emit("movw", register, value & 0xFFFF)
            if value >> 16:
                self.emit("movt", register, value >> 16)

    def add_constant(self, target: Register, source: Register, value: int) -> None:
        mnemonic, rest = ("add", value) if value >= 0 else ("sub", -value)
        while rest > 4095 and not is_immediate(rest):
            top_byte = rest & 0xFF << rest.bit_length() - 8
            self.emit(mnemonic, target, source, top_byte)
            source, rest = target, rest - top_byte
        if rest:
            self.emit(mnemonic if is_immediate(rest) else mnemonic + "w", target, source, rest)
        elif target != source:
            self.emit("mov", target, source)

    # Loops

    @contextmanager
    def count_down(self, counter: Register) -> Iterator[None]:
        """Run the body as many times as the counter says, which is at least once."""
        with self.loop():
            yield
            self.emit("subs", counter, counter, 1)

    @contextmanager
    def repeat(self, times: int) -> Iterator[None]:
        """Run the body at least once, counting on the stack. Needs a free register at each end."""
        if times == 1:
            yield
            return
        slot = self.slot()
        with self.borrow("count") as (count,):
            self.constant(count, times)
            with self.count_down(count):
                self.emit("str", count, slot)
                with self.lend(count):
                    yield
                self.emit("ldr", count, slot)

    # The passes

    def allocated(self) -> Block:
        return allocate(self.block, self.banks)

    def finish(self, order: Order | None = None) -> Routine:
        block, name, frame = self.allocated(), self._name, 4 * self._slots
        taken = {item.register for item in block if isinstance(item, Remark)}
        saved = [register for register in _CALLEE_SAVED if register in taken]
        listed = "".join(f"{written(register)}, " for register in saved)
        stack_bytes = frame + 4 * (len(saved) + 1)
        entry, leave = [f"push      {{{listed}lr}}"], [f"pop       {{{listed}pc}}"]
        written_to = (each.writes for each in block if isinstance(each, Instruction))
        if floats := [last for last in map(_last_float, set().union(*written_to)) if last >= 16]:
            last = max(floats) | 1
            entry.append(f"vpush     {{s16-s{last}}}")
            leave.insert(0, f"vpop      {{s16-s{last}}}")
            stack_bytes += 4 * (last - 15)
        if frame:
            entry.append(f"sub       sp, sp, #{frame}")
            leave.insert(0, f"add       sp, sp, #{frame}")
        block = reorder(block, order) if order else block
        body, size = lay_out([past_frame(item, stack_bytes) for item in block])
        lines = [
            *(".syntax unified", ".thumb", f'.section .text.{name},"ax",%progbits'),
            *(f".global {name}", f".type {name}, %function", ".balign 32", ".thumb_func"),
            f"{name}:",
            *entry,
            ".balign 4",
            *body,
            *leave,
            f".size {name}, . - {name}",
        ]
        source = "".join(f"{line}\n" if line.endswith(":") else f"    {line}\n" for line in lines)
        prototype = f"void {name}({', '.join(self._parameters) or 'void'});"
        sizes = size + 44 + 8 * bool(floats), stack_bytes
        return Routine(name, source, "assembly", prototype, *sizes, reordered=self.finish)


def _last_float(register: Register) -> int:
    """The last of the FPU's registers that it takes up. A vector is four of them."""
    return {"s": register.number, "q": 4 * register.number + 3}.get(register.bank, -1)
