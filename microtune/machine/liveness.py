"""The pass that places values which were never taken or released, by where they are used."""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import replace

from microtune.machine.instructions import Block, Branch, Instruction, Label
from microtune.machine.operands import Register, renamed


def place_values(
    block: Block, values: Collection[Register], registers: Sequence[Register]
) -> Block | None:
    """None if the registers do not suffice.

    A result takes the place of an operand that it outlives, or else the register that has been free
    the longest. Neighbouring computations then share few registers, and can be interleaved.
    """
    ends, free = _last_uses(block, values), deque(registers)
    places: dict[Register, Register] = {}
    live: list[Register] = []
    placed: Block = []
    for position, item in enumerate(block):
        if isinstance(item, Instruction):
            for value in item.results:
                if value not in values or value in places:
                    continue
                dying = [each for each in live if ends[each] == position]
                if dying and not item.address:  # A gather must keep its offsets.
                    live.remove(dying[0])
                    free.appendleft(places[dying[0]])
                if not free:
                    return None
                places[value] = free.popleft()
                live.append(value)
            operands = (renamed(each, lambda r: places.get(r, r)) for each in item.operands)
            item = replace(item, operands=tuple(operands))
        placed.append(item)
        free.extend(places[each] for each in live if ends[each] == position)
        live = [each for each in live if ends[each] > position]
    return placed


def _last_uses(block: Block, values: Collection[Register]) -> dict[Register, int]:
    """A value from before a loop, and used in it, lasts until that loop's branch."""
    starts: dict[Register | Label, int] = {}
    ends: dict[Register, int] = {}
    for position, item in enumerate(block):
        match item:
            case Instruction():
                for value in (item.reads | item.writes).intersection(values):
                    starts.setdefault(value, position)
                    ends[value] = position
            case Label():
                starts[item] = position
            case Branch(top) if top in starts:
                carried = [each for each, end in ends.items() if starts[each] < starts[top] < end]
                ends |= dict.fromkeys(carried, position)
    return ends
