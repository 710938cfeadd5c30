"""Placing loads. One that follows another takes a cycle instead of two, so they go in groups."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from microtune.machine.isa.thumb.assembler import Assembler
from microtune.machine.isa.thumb.encoding import LONGEST_OFFSET, LONGEST_UPDATE
from microtune.machine.operands import Address, Register, at, post, pre


class Word(NamedTuple):
    """A word of memory, by the name of its pointer and an offset in bytes."""

    pointer: str
    offset: int


class Operation(NamedTuple):
    """Instructions that need some words in registers. `emit` is given those registers."""

    reads: tuple[Word, ...]
    emit: Callable[..., None]


class Pointer:
    """A register, and how far it has moved from where offsets are counted."""

    def __init__(self, register: Register) -> None:
        self.register = register
        self.position = 0
        self.due = 0  # A step that a load has yet to make.

    def at(self, offset: int) -> Address:
        if self.due and offset == self.position:
            step, self.due = self.due, 0
            return pre(self.register, step)
        distance = offset - self.position + self.due
        assert -LONGEST_UPDATE <= distance <= LONGEST_OFFSET
        return at(self.register, distance)

    def move(self, asm: Assembler, position: int) -> None:
        asm.add_constant(self.register, self.register, position - self.position)
        self.position = position

    def step_with_next_load(self, asm: Assembler, step: int) -> None:
        """Move to the next word that will be loaded, for free if the step is short."""
        if step > LONGEST_UPDATE:
            self.move(asm, self.position + step)
        else:
            self.position, self.due = self.position + step, step


@contextmanager
def stepped_loop(
    asm: Assembler, strides: Mapping[Pointer, int], first: int, unroll: int, rounds: int
) -> Iterator[None]:
    """A loop whose body is written for the steps from `first`, and ends by setting the flags.

    Each pointer is at the start of its round, once the body has loaded the word there.
    """
    for pointer, stride in strides.items():
        pointer.move(asm, (first - unroll) * stride)
    with asm.loop():
        for pointer, stride in strides.items():
            pointer.step_with_next_load(asm, unroll * stride)
        yield
    for pointer, stride in strides.items():
        pointer.position = (first + (rounds - 1) * unroll) * stride


def transfer(asm: Assembler, mnemonic: str, words: Sequence[Register], pointer: Register) -> None:
    """Load or store successive words, and leave the pointer past them.

    A write-back holds up the next access on the same base, so the word that has it goes last.
    """
    for number, word in enumerate(words[1:], start=1):
        asm.emit(mnemonic, word, at(pointer, 4 * number))
    asm.emit(mnemonic, words[0], post(pointer, 4 * len(words)))


@dataclass(frozen=True)
class Group:
    loads: list[Word]
    held: set[Word]
    operations: range


def load_groups(reads: Sequence[tuple[Word, ...]], registers: int) -> Iterator[Group]:
    """Cut the operations into the longest stretches whose words all fit in the registers."""
    held: set[Word] = set()
    start = 0
    while start < len(reads):
        wanted: dict[Word, None] = {}
        end = start
        while end < len(reads) and len(wanted.keys() | reads[end]) <= registers:
            wanted |= dict.fromkeys(reads[end])
            end += 1
        assert end > start, "an operation needs more words than there are registers"
        # Changing between flash and RAM costs a cycle, so each pointer's loads stay together.
        loads = sorted((word for word in wanted if word not in held), key=lambda word: word.pointer)
        held = set(wanted)
        yield Group(loads, held, range(start, end))
        start = end


@dataclass(frozen=True)
class LoadCost:
    loads: int
    groups: int

    @classmethod
    def of(cls, reads: Sequence[tuple[Word, ...]], registers: int) -> "LoadCost":
        groups = list(load_groups(reads, registers))
        return cls(sum(len(group.loads) for group in groups), len(groups))

    @property
    def cycles(self) -> int:
        return self.loads + self.groups


def emit_operations(
    asm: Assembler,
    operations: Sequence[Operation],
    registers: Sequence[Register],
    pointers: Mapping[str, Pointer],
) -> None:
    places: dict[Word, Register] = {}
    for group in load_groups([operation.reads for operation in operations], len(registers)):
        places = {word: register for word, register in places.items() if word in group.held}
        free = [register for register in registers if register not in places.values()]
        loads = group.loads
        if (
            len(loads) > 1
            and loads[0].pointer == loads[1].pointer
            and pointers[loads[0].pointer].due
        ):
            loads = [loads[1], loads[0], *loads[2:]]  # A write-back is slow at the start of a run.
        for word, register in zip(loads, free, strict=False):
            asm.ldr(register, pointers[word.pointer].at(word.offset))
            places[word] = register
        for index in group.operations:
            operations[index].emit(*(places[word] for word in operations[index].reads))


class Sums:
    """Accumulators that start from one value, which is loaded into the last of them only.

    Each takes its first addend from there, so the last has to be the last to get a product.
    """

    def __init__(self, asm: Assembler) -> None:
        self._asm = asm
        self._starts: dict[Register, Register] = {}

    def start(self, registers: Sequence[Register], address: Address) -> None:
        self._asm.ldr(registers[-1], address)
        self._starts |= dict.fromkeys(registers[:-1], registers[-1])

    def accumulate(self, mnemonic: str, total: Register, left: Register, right: Register) -> None:
        self._asm.emit(mnemonic, total, left, right, self._starts.pop(total, total))

    def settle(self) -> None:
        """Copy the starting values now, because a loop comes next."""
        for register, source in self._starts.items():
            self._asm.mov(register, source)
        self._starts.clear()
