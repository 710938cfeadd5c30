"""Pointers whose position is known as code is generated, and loops that step them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from microtune.machine.operands import Address, Datum, Register, at, pre

if TYPE_CHECKING:
    from microtune.machine.assembler import Assembler


class Cursor:
    """A register, and how many bytes it has moved from where offsets are counted."""

    def __init__(self, asm: "Assembler", register: Register) -> None:
        self._asm, self.register, self.position = asm, register, 0
        self.due = 0  # A step that the next load has yet to make.

    def move(self, offset: int) -> None:
        self._asm.add_constant(self.register, self.register, offset - self.position)
        self.position = offset

    def step(self, offset: int) -> None:
        """Move, and count from there, as the end of a loop's body must."""
        self.move(offset)
        self.position = 0

    def move_with_next_load(self, step: int) -> None:
        """Move to the next word that will be loaded, for free if the step is short."""
        if step > self._asm.longest_update:
            self.move(self.position + step)
        else:
            self.position, self.due = self.position + step, step

    def at(self, offset: int, datum: Datum = "int32") -> Address:
        """An address that has to be within reach."""
        if self.due and offset == self.position:
            step, self.due = self.due, 0
            return pre(self.register, step)
        distance = offset - self.position + self.due
        assert self._asm.reaches(distance, datum)
        return at(self.register, distance)

    def reach(self, offset: int, datum: Datum = "int32") -> Address:
        """An address anywhere. The pointer moves if it has to."""
        if not self._asm.reaches(offset - self.position, datum):
            self.move(offset)
        return self.at(offset, datum)

    def load(self, target: Register, offset: int, datum: Datum = "int32") -> None:
        with self._asm.lend(target):  # Moving may need a register.
            address = self.reach(offset, datum)
        self._asm.load(target, address, datum)

    def store(self, source: Register, offset: int, datum: Datum = "int32") -> None:
        self._asm.store(source, self.reach(offset, datum), datum)


def split_loop(count: int, unroll: int) -> tuple[int, int]:
    """The turns of an unrolled loop, and the items left over. One turn is not worth a loop."""
    rounds = count // unroll if count >= 2 * unroll else 0
    return rounds, count - rounds * unroll


def unrolled(
    asm: "Assembler",
    strides: Mapping[Cursor, int],
    count: int,
    unroll: int,
    body: Callable[[int], None],
) -> None:
    """Go through `count` items. `body(n)` does n of them, from offset 0 of each cursor.

    Each cursor moves by its stride for an item. The first is compared with the loop's end, which
    takes a register of the bank "high".
    """

    def items(number: int) -> None:
        body(number)
        for cursor, stride in strides.items():
            cursor.position -= number * stride

    def settle() -> None:
        for cursor in strides:
            cursor.move(0)

    rounds, rest = split_loop(count, unroll)
    if rounds:
        leader = next(iter(strides))
        settle()
        with asm.borrow("end", bank="high") as (end,):
            asm.add_constant(end, leader.register, rounds * unroll * strides[leader])
            top = asm.place(asm.label())
            items(unroll)
            settle()
            asm.branch_if(leader.register, "ne", end, top)
    if rest:
        items(rest)
    for cursor, stride in strides.items():
        cursor.position += count * stride


@contextmanager
def stepped_loop(
    asm: "Assembler",
    strides: Mapping[Cursor, int],
    first: int,
    unroll: int,
    rounds: int,
    condition: str = "ne",
) -> Iterator[None]:
    """A loop whose cursors are moved by its loads, and whose body sets the flags for `condition`.

    The body is written for the items from `first`, and has to load each cursor's first word.
    """
    for cursor, stride in strides.items():
        cursor.move((first - unroll) * stride)
    with asm.loop(condition, rounds):
        for cursor, stride in strides.items():
            cursor.move_with_next_load(unroll * stride)
        yield
    for cursor, stride in strides.items():
        cursor.position = (first + (rounds - 1) * unroll) * stride
