"""Writes to a chip's registers, as a profile lists them."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from microtune.boards.section import Section, spelt

Word = Annotated[int, Field(ge=0, lt=2**32)]


class RegisterStep(Section):
    """Write `value` to the bits in `mask`, or wait until they read as `until`."""

    name: Annotated[str, spelt(r"[\w.]*", "ASCII letters, digits, _ and .")] = ""  # For reports.
    address: Word
    value: Word | None = None
    until: Word | None = None
    mask: Word | None = None  # By default the whole register is written, without being read.
    bits: Literal[8, 16, 32] = 32
    count: int = Field(default=1, ge=1, le=65536)  # Of addresses, `stride` bytes apart.
    stride: int = Field(default=4, ge=0, le=65536)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.value is None) == (self.until is None):
            raise ValueError("Give either `value`, to write it, or `until`, to wait for it.")
        if (self.value or self.until or 0) & ~self.selected or self.selected >> self.bits:
            raise ValueError("The value has bits outside the mask, or outside the register.")
        if any(address % (self.bits // 8) or address >> 32 for address in self.addresses):
            raise ValueError(f"{self.address:#x} is not the address of a {self.bits}-bit register.")
        return self

    @property
    def selected(self) -> int:
        return 2**self.bits - 1 if self.mask is None else self.mask

    @property
    def addresses(self) -> list[int]:
        return [self.address + self.stride * number for number in range(self.count)]

    def __str__(self) -> str:
        register = self.name or f"{self.address:#010x}"
        register += "" if self.mask is None else f" & {self.mask:#x}"
        if self.value is None:
            return f"wait for {register} == {self.until:#x}"
        return f"{register} = {self.value:#x}" + f" ({self.count} addresses)" * (self.count > 1)


def as_c(steps: Iterable[RegisterStep]) -> str:
    """Statements, on one line."""
    statements = []
    for step in steps:
        register = f"*(volatile uint{step.bits}_t *)({step.address:#x}u + {step.stride} * i)"
        if step.value is None:
            action = f"while (({register} & {step.selected:#x}u) != {step.until:#x}u) continue;"
        else:
            others = "" if step.mask is None else f"({register} & ~{step.mask:#x}u) | "
            action = f"{register} = {others}{step.value:#x}u;"
        statements.append(f"for (uint32_t i = 0; i < {step.count}; i++) {{ {action} }}")
    return " ".join(statements)
