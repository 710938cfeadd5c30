"""An allocated block as the lines of a function's body, with each instruction's width settled."""

from collections.abc import Iterator

from microtune.machine.instructions import Block, Branch, Instruction, Label, Remark
from microtune.machine.isa.thumb.encoding import COUNTED, can_be_narrow, text, written

_NARROW_BRANCH_REACH = 62  # Instructions, however wide they turn out.

_Line = Instruction | Label | Branch | str  # A string is the condition of an IT instruction.


def lay_out(block: Block) -> tuple[list[str], int]:
    """The lines, and the bytes that they assemble to."""
    lines: list[_Line] = []
    remarks: dict[int, list[str]] = {}
    for item in block:
        if isinstance(item, Remark):
            subject = f"{written(item.register)}: " if item.register else ""
            remarks.setdefault(len(lines), []).append(subject + item.text)
        elif isinstance(item, Instruction) and item.condition:
            lines += [item.condition, item]
        elif isinstance(item, Instruction | Label | Branch):
            lines.append(item)
    sizes = _sizes(lines)
    return list(_texts(lines, sizes, remarks)), sum(sizes)


def _texts(lines: list[_Line], sizes: list[int], remarks: dict[int, list[str]]) -> Iterator[str]:
    placed: set[Label] = set()
    for index, (line, size) in enumerate(zip(lines, sizes, strict=True)):
        if index in remarks:
            yield f"/* {'; '.join(remarks[index])} */"
        match line:
            case Instruction():
                yield text(line, narrow=size == 2)
            case Label(number):
                placed.add(line)
                yield f"{number}:"
            case Branch(target, condition) if condition == COUNTED:
                yield f"le        lr, {target.number}b"
            case Branch(target, condition):
                mnemonic = f"b{condition}.{'n' if size == 2 else 'w'}"
                yield f"{mnemonic:<9} {target.number}{'b' if target in placed else 'f'}"
            case str(condition):
                yield f"it        {condition}"


def _sizes(lines: list[_Line]) -> list[int]:
    """Each line's bytes. A 32-bit instruction astride two words is slow to fetch, so 16-bit
    instructions come in pairs, and the odd one out is widened."""
    labels = {line: index for index, line in enumerate(lines) if isinstance(line, Label)}
    sizes: list[int] = []
    offset, widenable = 0, None
    for index, line in enumerate(lines):
        size = _least_size(line, index, labels)
        if size != 2:
            if offset % 4 and widenable is not None:
                sizes[widenable] = 4
                offset += 2
            widenable = None
        elif not isinstance(line, str):
            widenable = index
        sizes.append(size)
        offset += size
    return sizes


def _least_size(line: _Line, index: int, labels: dict[Label, int]) -> int:
    match line:
        case Label():
            return 0
        case Branch(target, condition):
            is_near = abs(labels[target] - index) <= _NARROW_BRANCH_REACH
            return 2 if is_near and condition != COUNTED else 4
        case Instruction():
            return 2 if can_be_narrow(line) else 4
    return 2
