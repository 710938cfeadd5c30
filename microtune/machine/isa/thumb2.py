"""Thumb-2, with the DSP extension. Its constants and their addition leave the flags alone."""

from collections.abc import Sequence
from typing import ClassVar

from microtune.machine.allocation import Banks
from microtune.machine.assembler import Frame, Operation, Shift
from microtune.machine.cursor import Cursor
from microtune.machine.instructions import Block, Instruction
from microtune.machine.isa.thumb import ThumbAssembler, push_and_pop, size_suffix
from microtune.machine.isa.thumb2_encoding import forms_of, is_immediate
from microtune.machine.listing import Code, Form
from microtune.machine.operands import Address, Datum, Register, at, lsl, post

LONGEST_OFFSET = 4095  # Of a single load or store. It reaches back only LONGEST_UPDATE.
LONGEST_UPDATE = 255  # Of its base register, either way.
REGISTERS = [Register(number) for number in (*range(13), 14)]  # The first 8 give shorter code.
_CALLEE_SAVED = REGISTERS[4:12]
_LONGEST_FLOAT_OFFSET = 1020


class Thumb2Assembler(ThumbAssembler):
    banks: ClassVar[Banks] = {"r": REGISTERS, "high": REGISTERS}
    directives = ".syntax unified", ".thumb", ".balign 32", ".thumb_func"
    longest_update = LONGEST_UPDATE

    @staticmethod
    def reaches(offset: int, datum: Datum) -> bool:
        if datum == "float32":
            return 0 <= offset <= _LONGEST_FLOAT_OFFSET
        return -LONGEST_UPDATE <= offset <= LONGEST_OFFSET

    def load(self, target: Register, address: Address, datum: Datum = "int32") -> None:
        sign = "s" if datum in ("int8", "int16") else ""
        self.emit(f"ldr{sign}{size_suffix(datum)}", target, address)

    def load_words(self, targets: Sequence[Register], cursor: Cursor, offset: int) -> None:
        self._transfer("ldr", targets, cursor, offset)

    def store_words(self, sources: Sequence[Register], cursor: Cursor, offset: int) -> None:
        self._transfer("str", sources, cursor, offset)

    def _transfer(self, name: str, words: Sequence[Register], cursor: Cursor, offset: int) -> None:
        """A write-back holds up the next access on the same base, so it comes last."""
        cursor.move(offset)
        for number, word in enumerate(words[1:], start=1):
            self.emit(name, word, at(cursor.register, 4 * number))
        self.emit(name, words[0], post(cursor.register, 4 * len(words)))
        cursor.position += 4 * len(words)

    def _load_from_table(self, value: Register) -> None:
        self.load(value, Address(self.stack_pointer, index=lsl(value, 0)), "uint8")

    def constant(self, target: Register, value: int) -> None:
        value &= 0xFFFF_FFFF
        if is_immediate(value):
            self.mov(target, value)
        elif is_immediate(~value):
            self.mvn(target, ~value & 0xFFFF_FFFF)
        else:
            self.movw(target, value & 0xFFFF)
            if value >> 16:
                self.movt(target, value >> 16)

    def add_constant(self, target: Register, source: Register, value: int) -> None:
        mnemonic, rest = ("add", value) if value >= 0 else ("sub", -value)
        while rest > 4095 and not is_immediate(rest):
            top_byte = rest & 0xFF << rest.bit_length() - 8
            self.emit(mnemonic, target, source, top_byte)
            source, rest = target, rest - top_byte
        if rest:
            self.emit(mnemonic if is_immediate(rest) else mnemonic + "w", target, source, rest)
        else:
            self.move(target, source)

    def compute(self, name: Operation, target: Register, left: Register, right: Register) -> None:
        self.emit("eor" if name == "xor" else name, target, left, right)

    def shift(self, kind: Shift, target: Register, source: Register, bits: int) -> None:
        self.emit(kind, target, source, bits)

    def _forms(self, code: Code, taken: set[Register]) -> list[Form]:
        return forms_of(code)

    def _frame(self, block: Block, taken: set[Register]) -> Frame:
        saved = [register for register in _CALLEE_SAVED if register in taken]
        push, pop = push_and_pop(saved)
        entry, leave, words = [push], [pop], self._slots + len(saved) + 1
        written = (each for item in block if isinstance(item, Instruction) for each in item.writes)
        last_float = max(map(_last_float, written), default=0) | 1
        if saves_floats := last_float >= 16:
            entry.append(f"vpush     {{s16-s{last_float}}}")
            leave.insert(0, f"vpop      {{s16-s{last_float}}}")
            words += last_float - 15
        if self._slots:
            entry.append(f"sub       sp, sp, #{4 * self._slots}")
            leave.insert(0, f"add       sp, sp, #{4 * self._slots}")
        return Frame([*entry, ".balign 4"], leave, 44 + 8 * saves_floats, 4 * words)


def _last_float(register: Register) -> int:
    """The last of the FPU's registers that it takes up. A vector is four of them."""
    return {"s": register.number, "q": 4 * register.number + 3}.get(register.bank, 0)
