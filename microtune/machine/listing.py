"""An allocated block as lines of assembly."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from microtune.machine.instructions import Block, Branch, Instruction, Label, Remark
from microtune.machine.operands import Operand

Code = Sequence[Instruction | Label | Branch]
_LONGEST_BRANCH_BYTES = 8


class Form(NamedTuple):
    """How an instruction or a branch is written. A label's has no lines."""

    lines: Sequence[str] = ()
    nbytes: int = 0


def listing(
    block: Block, written: Callable[[Operand], str], forms_of: Callable[[Code], list[Form]]
) -> tuple[list[str], int]:
    """The lines, and the most bytes that they assemble to."""
    forms = forms_of([item for item in block if isinstance(item, Instruction | Label | Branch)])
    lines, remarks, remaining = list[str](), list[str](), iter(forms)
    for item in block:
        if isinstance(item, Remark):
            remarks.append((f"{written(item.register)}: " if item.register else "") + item.text)
            continue
        if remarks:
            lines.append(f"/* {'; '.join(remarks)} */")
            remarks = []
        if isinstance(item, Label):
            lines.append(f"{item.number}:")
        lines += next(remaining).lines
    return lines, sum(form.nbytes for form in forms)


def line(mnemonic: str, *operands: str) -> str:
    return f"{mnemonic:<9} {', '.join(operands)}"


def opposite(condition: str) -> str:
    return {"eq": "ne", "ne": "eq", "lt": "ge"}[condition]


def label_name(label: Label, distance: int) -> str:
    """A local label, from a branch that it is so far ahead of."""
    return f"{label.number}{'b' if distance < 0 else 'f'}"


def fixed_width_forms(
    code: Code,
    instruction_bytes: int,
    text: Callable[[Instruction], str],
    branch_form: Callable[[Branch, str, int], Form],
) -> Iterator[Form]:
    """`branch_form` is given the label's name, and the most bytes that it can be away."""

    def most_bytes(item: Instruction | Label | Branch) -> int:
        if isinstance(item, Instruction):
            return instruction_bytes * item.opcode.size
        return _LONGEST_BRANCH_BYTES if isinstance(item, Branch) else 0

    offsets = list(itertools.accumulate(map(most_bytes, code)))
    labels = {item: at for item, at in zip(code, offsets, strict=True) if isinstance(item, Label)}
    for item, offset in zip(code, offsets, strict=True):
        if isinstance(item, Branch):
            distance = labels[item.target] - offset
            place = label_name(item.target, distance)
            yield branch_form(item, place, abs(distance) + _LONGEST_BRANCH_BYTES)
        else:
            yield Form([text(item)], most_bytes(item)) if isinstance(item, Instruction) else Form()
