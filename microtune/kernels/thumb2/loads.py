"""Placing loads. One that follows another takes a cycle instead of two, so they go in groups."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from microtune.machine.cursor import Cursor
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import Address, Register
from microtune.targets.work import Work, ops

_WITHOUT_ADDEND = {"smlad": "smuad", "smlabb": "smulbb", "smlatt": "smultt"}


class Word(NamedTuple):
    """A word of memory, by the name of its pointer and an offset in bytes."""

    pointer: str
    offset: int


class Operation(NamedTuple):
    """Instructions that need some words in registers. `emit` is given those registers."""

    reads: tuple[Word, ...]
    emit: Callable[..., None]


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

    def work(self, from_flash: bool = False) -> Work:
        return ops(load=self.loads, load_run=self.groups, flash_run=from_flash * self.groups)


def emit_operations(
    asm: Thumb2Assembler,
    operations: Sequence[Operation],
    registers: Sequence[Register],
    pointers: Mapping[str, Cursor],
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

    The others read it from there, so that one must get its first product after they do.
    """

    def __init__(self, asm: Thumb2Assembler) -> None:
        self._asm = asm
        self._starts: dict[Register, Register | int] = {}

    def start_from_zero(self, registers: Sequence[Register]) -> None:
        self._starts |= dict.fromkeys(registers, 0)

    def start(self, registers: Sequence[Register], address: Address) -> None:
        self._asm.ldr(registers[-1], address)
        self._starts |= dict.fromkeys(registers[:-1], registers[-1])

    def accumulate(self, mnemonic: str, total: Register, left: Register, right: Register) -> None:
        addend = self._starts.pop(total, total)
        if isinstance(addend, Register):
            self._asm.emit(mnemonic, total, left, right, addend)
        else:
            self._asm.emit(_WITHOUT_ADDEND[mnemonic], total, left, right)

    def settle(self) -> None:
        """Copy the starting values now, because a loop comes next."""
        for register, source in self._starts.items():
            self._asm.mov(register, source)
        self._starts.clear()
