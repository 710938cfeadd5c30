"""How Thumb-2 instructions are written, and which of them can take 16 bits."""

import itertools

from microtune.machine.instructions import Branch, Instruction, Label
from microtune.machine.isa.thumb import SP, written
from microtune.machine.listing import Code, Form, label_name, line
from microtune.machine.operands import Address, Register

COUNTED = "counted"  # As a branch's condition: Helium's LE, which counts LR down.
_NARROW_BRANCH_REACH = 62  # Instructions, however wide they turn out.


def forms_of(code: Code) -> list[Form]:
    """A 32-bit instruction astride two words is slow to fetch. So 16-bit instructions come in
    pairs, and the odd one out is widened."""
    has_it = [isinstance(item, Instruction) and bool(item.condition) for item in code]
    places = list(itertools.accumulate(1 + it for it in has_it))
    labels = {item: at for item, at in zip(code, places, strict=True) if isinstance(item, Label)}
    distances = [
        labels[item.target] - at if isinstance(item, Branch) else 0
        for item, at in zip(code, places, strict=True)
    ]
    sizes, offset, widenable = list(map(_least_size, code, distances)), 0, None
    for index, size in enumerate(sizes):
        offset += 2 * has_it[index]
        if size != 2 and offset % 4 and widenable is not None:
            sizes[widenable] = 4
            offset += 2
        widenable = index if size == 2 else None
        offset += size
    return list(map(_form, code, sizes, distances))


def _least_size(item: Instruction | Label | Branch, distance: int) -> int:
    if isinstance(item, Branch):
        return 2 if abs(distance) <= _NARROW_BRANCH_REACH and item.condition != COUNTED else 4
    return 0 if isinstance(item, Label) else 2 if _can_be_narrow(item) else 4


def _form(item: Instruction | Label | Branch, size: int, distance: int) -> Form:
    match item:
        case Instruction(condition=""):
            return Form([_text(item, narrow=size == 2)], size)
        case Instruction():
            return Form([line("it", item.condition), _text(item, narrow=False)], 2 + size)
        case Branch(target, condition):
            place = label_name(target, distance)
            if condition == COUNTED:
                return Form([line("le", "lr", place)], size)
            return Form([line(f"b{condition}.{'n' if size == 2 else 'w'}", place)], size)
    return Form()


def is_immediate(value: int) -> bool:
    """Whether a data-processing instruction can hold this constant."""
    value &= 0xFFFF_FFFF
    low, second = value & 0xFF, value & 0xFF00
    if value in (low * 0x0001_0001, second * 0x0001_0001, low * 0x0101_0101):
        return True
    return value // (value & -value) < 256


_TRANSFER_BYTES = {"ldr": 4, "str": 4, "ldrh": 2, "strh": 2, "ldrb": 1, "strb": 1}
_TWO_OPERAND = ("adc", "and", "asr", "bic", "eor", "lsl", "lsr", "orr", "ror", "sbc")
_ARITHMETIC = (*_TWO_OPERAND, "add", "sub", "rsb", "mov", "mvn")

# These have a 16-bit form, so their width is spelt out and not left to the assembler.
_EITHER_WIDTH = frozenset({
    *_ARITHMETIC, *(name + "s" for name in _ARITHMETIC), *_TRANSFER_BYTES, "ldrsb", "ldrsh",
    "cmp", "cmn", "tst", "sxtb", "sxth", "uxtb", "uxth", "rev", "rev16",
})  # fmt: skip
_LANE_MOVES = {"vmov.even": (0, 2), "vmov.odd": (1, 3)}
_UNSUFFIXED_IMMEDIATES = ("adc", "and", "bic", "cmn", "eor", "mvn", "orr", "sbc", "tst")


def _can_be_narrow(instruction: Instruction) -> bool:
    """Whether one of the common 16-bit encodings fits."""
    if instruction.condition:
        return False
    match instruction.mnemonic, instruction.operands:
        case "mov", (Register(), Register()):
            return True
        case "cmp", (Register(), Register()):
            return True
        case "add", (Register() as target, Register() as first, Register()):
            return target == first
        case "movs" | "cmp", (Register(0 | 1 | 2 | 3 | 4 | 5 | 6 | 7), int(value)):
            return 0 <= value < 256
        case "adds" | "subs", (Register() as target, Register() as first, int(value)):
            return _are_low(target, first) and 0 <= value < (256 if target == first else 8)
        case "adds" | "subs", (Register() as target, Register() as first, Register() as second):
            return _are_low(target, first, second)
        case "asrs" | "lsls" | "lsrs", (Register() as target, Register() as first, int(amount)):
            return _are_low(target, first) and amount > 0
        case name, (Register() as target, Register() as first, Register() as second):
            in_place = target == first and _are_low(target, second)
            return in_place and name.endswith("s") and name[:-1] in _TWO_OPERAND
        case name, (Register() as data, Address(base, offset, "", None)):
            size = _TRANSFER_BYTES.get(name, 0)
            if size == 4 and base == SP:
                return _are_low(data) and offset in range(0, 1024, 4)
            return size > 0 and _are_low(data, base) and offset in range(0, 32 * size, size)
    return False


def _text(instruction: Instruction, narrow: bool) -> str:
    suffix = ".n" if narrow else ".w" if _needs_wide_suffix(instruction) else ""
    operands = ", ".join(map(written, instruction.operands))
    if instruction.mnemonic in ("vldmia", "vstmia") and (address := instruction.address):
        operands = f"{written(address.base)}{'!' * bool(address.update)}, "
        operands += written(instruction.operands[0])
    if instruction.mnemonic.startswith("vst4") and (address := instruction.address):
        operands = f"{written(instruction.operands[0])}, [{written(address.base)}]"
        operands += "!" * bool(address.update)
    if lanes := _LANE_MOVES.get(instruction.mnemonic):
        vector, rest = operands.split(", ", 1)
        return f"vmov      {vector}[{lanes[1]}], {vector}[{lanes[0]}], {rest}"
    name, dot, kind = instruction.mnemonic.partition(".")
    return line(name + instruction.condition + dot + kind + suffix, operands)


def _needs_wide_suffix(instruction: Instruction) -> bool:
    match instruction.operands[-1]:
        case Address(_, offset, update) if update or offset < 0:
            return False  # Wide anyway, and older versions of clang refuse the suffix.
        case int() if instruction.mnemonic[:3] in _UNSUFFIXED_IMMEDIATES:
            return False
    return instruction.mnemonic in _EITHER_WIDTH


def _are_low(*registers: Register) -> bool:
    return all(register.number < 8 for register in registers)
