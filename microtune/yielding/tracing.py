"""Finds how often an assembly routine's loops turn, by following its counters and pointers.

Data is unknown, and so is whatever comes from it. Once a loop has turned twice, the change between
those turns says how many are left, and the trace skips to the last.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from microtune.machine.assembler import Assembled
from microtune.machine.instructions import Branch, Instruction, Label
from microtune.machine.isa.thumb import LR
from microtune.machine.isa.thumb2_encoding import COUNTED
from microtune.machine.operands import Address, Operand, Register, Shifted

# Where the trace takes each kind of memory to be.
FLASH, RAM, _STACK, _STACK_BYTES = 0x1000_0000, 0x4000_0000, 0x7000_0000, 0x1_0000
# Pointers whose distance is not known are this far apart, or more.
APART = 2**23
_FLAGS = "flags"  # Held as the signed difference that a comparison found.
_MOST_STEPS = 200_000
_WORD_ACCESSES = "ldr", "ldrd", "lw", "str", "strd", "sw"
_Values = dict[Register | int | str, int | None]  # Registers, words of the stack, and the flags.


def _spelt(names: str, function: Callable[..., int]) -> dict[str, Callable[..., int]]:
    return dict.fromkeys(names.split(), function)


_ARITHMETIC = {
    **_spelt("mov movs movw mv", lambda x: x),
    **_spelt("mvn mvns", operator.invert),
    **_spelt("lui", lambda x: x << 12),
    **_spelt("movt", lambda low, high: low & 0xFFFF | high << 16),
    **_spelt("add adds addw addi cmn", operator.add),
    **_spelt("sub subs subw cmp", operator.sub),
    **_spelt("rsb rsbs", lambda x, y: y - x),
    **_spelt("mul muls", operator.mul),
    **_spelt("and ands tst", operator.and_),
    **_spelt("orr orrs", operator.or_),
    **_spelt("eor eors xor teq", operator.xor),
    **_spelt("bic bics", lambda x, y: x & ~y),
    **_spelt("lsl lsls slli", lambda x, bits: x << bits % 32),
    **_spelt("lsr lsrs srli", lambda x, bits: x % 2**32 >> bits % 32),
    **_spelt("asr asrs srai", lambda x, bits: x >> bits % 32),
}
_CONDITIONS = {
    **_spelt("eq", operator.eq),
    **_spelt(f"ne {COUNTED}", operator.ne),
    **_spelt("gt hi", operator.gt),
    **_spelt("ge pl", operator.ge),
    **_spelt("lt mi", operator.lt),
    **_spelt("le ls", operator.le),
}


@dataclass
class Trace:
    """Instructions go by their places in the block."""

    turns: dict[int, float] = field(default_factory=dict)  # The most, by a loop's last branch.
    flash_loads: set[int] = field(default_factory=set)
    lookups: set[int] = field(default_factory=set)  # Loads from an address that data gives.


def trace(routine: Assembled, arguments: Sequence[int | None]) -> Trace:
    return _Tracer(routine, arguments).run()


class _Tracer:
    def __init__(self, routine: Assembled, arguments: Sequence[int | None]) -> None:
        assembler, self._block, self._found = routine.assembler, routine.block, Trace()
        # On a core with a zero register, that is register 0. On the others it is an argument.
        self._values: _Values = {Register(0): 0, assembler.stack_pointer: _STACK}
        self._values.update(zip(assembler.banks["r"], arguments[:8], strict=False))
        for slot, value in zip(assembler.stacked, arguments[4:], strict=False):
            self._values.setdefault(slot.base, _STACK + _STACK_BYTES // 2)
            self._values[self._address(slot) or 0] = value
        self._pointers: dict[int, int] = {}
        self._turns: dict[int, float] = {}  # So far, of each loop that is running.
        self._last: dict[int, _Values] = {}  # At the end of its last turn.

    def run(self) -> Trace:
        labels = {item: at for at, item in enumerate(self._block) if isinstance(item, Label)}
        at = 0
        for _ in range(_MOST_STEPS):
            if at == len(self._block):
                return self._found
            if isinstance(item := self._block[at], Instruction):
                self._execute(at, item)
            elif isinstance(item, Branch):
                self._compare(item)
                is_forward = labels[item.target] > at
                if self._holds(item.condition) if is_forward else self._turns_again(at, item):
                    at = labels[item.target]
            at += 1
        return Trace(lookups=set(range(len(self._block))))

    def _compare(self, branch: Branch) -> None:
        """Some branches make their own comparison."""
        if branch.condition == COUNTED:
            self._values[LR] = self._values[_FLAGS] = self._apply("sub", LR, 1)
        elif branch.operands:
            self._values[_FLAGS] = self._apply("sub", *branch.operands)

    def _holds(self, condition: str) -> bool | None:
        flags, test = self._values.get(_FLAGS), _CONDITIONS.get(condition)
        if flags is None or abs(flags) > APART // 2 or not test:
            return None if condition else True
        return bool(test(flags, 0))

    def _turns_again(self, at: int, branch: Branch) -> bool:
        turns, holds = self._turns.pop(at, 0) + 1, self._holds(branch.condition)
        last = self._last.pop(at, None)
        if holds and last:
            skipped = self._skip_turns(last)
            turns, holds = turns + skipped, None if math.isinf(skipped) else holds
        if holds:
            self._turns[at], self._last[at] = turns, {} if last else dict(self._values)
        else:
            turns = math.inf if holds is None else turns
            self._found.turns[at] = max(turns, self._found.turns.get(at, 0))
        return bool(holds)

    def _skip_turns(self, last: _Values) -> float:
        """All but the last. There is no end if the comparison does not close in on zero."""
        gap, before = self._values.get(_FLAGS), last.get(_FLAGS)
        if gap is None or before is None or gap == before or gap * (gap - before) > 0:
            return math.inf
        skipped = max(abs(gap) // abs(gap - before) - 1, 0)
        for key, value in self._values.items() if skipped else ():
            if value is None or (old := last.get(key)) is None:
                self._values[key] = None
            else:
                self._values[key] = _signed(value + skipped * (value - old))
        return skipped

    def _execute(self, at: int, instruction: Instruction) -> None:
        if (holds := self._holds(instruction.condition)) is False:
            return
        opcode, operands = instruction.opcode, instruction.operands
        changes: _Values = dict.fromkeys(instruction.results)
        if instruction.address:
            changes |= self._access(at, instruction, instruction.address)
        else:
            read = operands[0 if opcode.accumulates else opcode.outputs :]
            result = self._apply(opcode.mnemonic, *read)
            if result is None and _ARITHMETIC.get(opcode.mnemonic) is operator.add:
                result = self._moved_pointer(at, read)
            changes = dict.fromkeys(changes, result)
            if opcode.writes_flags in ("some", "all"):
                changes[_FLAGS] = result
        self._values |= changes if holds else dict.fromkeys(changes)

    def _moved_pointer(self, at: int, operands: Sequence[Operand]) -> int | None:
        """A pointer to RAM plus an unknown offset is a new one, which loops may then count from."""
        if not any(RAM <= (self._value(each) or 0) < _STACK for each in operands):
            return None
        return self._pointers.setdefault(at, _STACK - APART * (1 + len(self._pointers)))

    def _access(self, at: int, instruction: Instruction, address: Address) -> _Values:
        place, is_load = self._address(address), instruction.opcode.unit == "load"
        changes: _Values = {}
        if is_load and (place is None or place < RAM):
            (self._found.lookups if place is None else self._found.flash_loads).add(at)
        elif place is not None and 0 <= place - _STACK < _STACK_BYTES:
            is_word = instruction.mnemonic in _WORD_ACCESSES
            for number, register in enumerate(instruction.operands[:-1]):
                if not is_load:
                    changes[place + 4 * number] = self._value(register) if is_word else None
                elif is_word and isinstance(register, Register):
                    changes[register] = self._values.get(place + 4 * number)
        if address.update:
            changes[address.base] = self._apply(
                "add", address.base, address.index or address.offset
            )
        return changes

    def _address(self, address: Address) -> int | None:
        offset = 0 if address.update == "after" else address.index or address.offset
        return self._apply("add", address.base, offset)

    def _apply(self, mnemonic: str, *operands: Operand) -> int | None:
        if mnemonic not in _ARITHMETIC:
            return None
        values = list(map(self._value, operands))
        return None if None in values else _signed(_ARITHMETIC[mnemonic](*values))

    def _value(self, operand: Operand) -> int | None:
        if isinstance(operand, Shifted):
            return self._apply(operand.kind, operand.register, operand.amount)
        if isinstance(operand, Register):
            return self._values.get(operand)
        return operand if isinstance(operand, int) else None


def _signed(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31
