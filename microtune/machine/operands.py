"""What instructions work on. Each instruction set has its own way to write them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

Datum = Literal["uint8", "int8", "uint16", "int16", "int32", "float32"]  # Of a load or a store.
DATUM_BYTES = {"uint8": 1, "int8": 1, "uint16": 2, "int16": 2, "int32": 4, "float32": 4}


@dataclass(frozen=True)
class Register:
    """A virtual register's number only tells it from the others, until it is allocated."""

    number: int
    name: str = field(default="", compare=False)
    bank: str = "r"
    is_virtual: bool = False


@dataclass(frozen=True)
class Shifted:
    register: Register
    kind: Literal["lsl", "lsr", "asr", "ror", "uxtw"]  # The last is for a vector of indices.
    amount: int


@dataclass(frozen=True)
class Address:
    base: Register
    offset: int = 0
    update: Literal["", "before", "after"] = ""  # When the offset is added to the base for good.
    index: Shifted | None = None  # In place of the offset.


Operand = Register | Shifted | Address | tuple[Register, ...] | int | str


def registers_in(operand: Operand | None) -> Iterator[Register]:
    match operand:
        case Register():
            yield operand
        case Shifted():
            yield operand.register
        case Address():
            yield operand.base
            yield from registers_in(operand.index)
        case tuple():
            yield from operand


def renamed(operand: Operand, rename: Callable[[Register], Register]) -> Operand:
    match operand:
        case Register():
            return rename(operand)
        case Shifted():
            return Shifted(rename(operand.register), operand.kind, operand.amount)
        case Address(base, offset, update, index):
            index = index and replace(index, register=rename(index.register))
            return Address(rename(base), offset, update, index)
        case tuple():
            return tuple(map(rename, operand))
    return operand


def lsl(register: Register, amount: int) -> Shifted:
    return Shifted(register, "lsl", amount)


def lsr(register: Register, amount: int) -> Shifted:
    return Shifted(register, "lsr", amount)


def asr(register: Register, amount: int) -> Shifted:
    return Shifted(register, "asr", amount)


def ror(register: Register, amount: int) -> Shifted:
    return Shifted(register, "ror", amount)


def at(base: Register, offset: int = 0) -> Address:
    """`base + offset`."""
    return Address(base, offset)


def post(base: Register, step: int) -> Address:
    """`base`, which then moves by a step."""
    return Address(base, step, "after" if step else "")


def pre(base: Register, step: int) -> Address:
    """`base`, after it has moved by a step."""
    return Address(base, step, "before" if step else "")
