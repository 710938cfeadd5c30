"""Timing as a table: bit patterns, and what the instructions that match them cost.

A pattern is an encoding as Arm's manuals draw it, with a dot for each bit that does not matter:

    Rule("11111011 0000nnnn aaaadddd 0000mmmm", Cost(latency=2))    # MLA

Its letters mark registers, which only a core with latencies needs:

    d h    written              D      a written vector, or the one that holds an S or D register
    n m a  read                 N M    a read vector
    P Q    the first of a pair, or of a quartet, of vectors that are read
    e o    read, as the even or the odd register that three bits select
    E O    the same, written
    l      a list that is stored, with a bit for each register
    L      a list that is loaded, of which the last two registers are late

Any other letter only marks bits that the rule's function reads.
"""

import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, IntFlag

from microtune.cores.core import Costs

Fields = Mapping[str, int]

RECORD = struct.Struct("<9B3x2I")  # `Timing` in scoreboard.h.
_FIRST_VECTOR = 16
_NEVER_LATE = 1 << 13 | 1 << 15  # SP, and PC, which also stands for no register.
_REGISTERS: dict[str, Callable[[int], int]] = {
    **dict.fromkeys("dhnma", lambda number: 1 << number),
    **dict.fromkeys("DNM", lambda number: 1 << _FIRST_VECTOR + number),
    "P": lambda number: (3 << number & 0xFF) << _FIRST_VECTOR,
    "Q": lambda number: (15 << number & 0xFF) << _FIRST_VECTOR,
    **dict.fromkeys("eE", lambda number: 1 << 2 * number),
    **dict.fromkeys("oO", lambda number: 2 << 2 * number),
    **dict.fromkeys("lL", lambda mask: mask),
}


class Pipe(IntEnum):
    NONE, MEMORY, INTEGER, MULTIPLY = range(4)


class Trait(IntFlag):
    NONE = 0
    FOLDS = 1  # It is free after a 16-bit instruction whose result it does not use.
    FORWARDS = 2  # It can take a vector a cycle before that is ready.
    CALLS_HOST = 4  # It is a semihosting call, which may read the clock.
    LOADS = 8  # It reads memory, so a store's `load_stall` can hold it up.


@dataclass(frozen=True)
class Cost:
    """In cycles, or as the name of an entry in the core's table."""

    issue: int | str = 1  # Until the next instruction can start.
    pipe: Pipe = Pipe.NONE
    busy: int | str = 1  # Until its pipe is free.
    latency: int | str = 1  # Until its results are ready.
    taken: int | str = 0  # Added if it branches.
    not_taken: int = 0  # Added if it could branch, and does not.
    load_stall: int | str = 0  # Added to a load that would start just as this frees its pipe.
    traits: Trait = Trait.NONE


@dataclass(frozen=True)
class Rule:
    pattern: str
    cost: Cost | Callable[[Fields], Cost] = Cost()

    @functools.cached_property
    def bits(self) -> str:
        return self.pattern.replace(" ", "")

    @functools.cached_property
    def mask_and_value(self) -> tuple[int, int]:
        return (
            int("".join("1" if bit in "01" else "0" for bit in self.bits), 2),
            int("".join(bit if bit in "01" else "0" for bit in self.bits), 2),
        )

    def fields(self, encoding: int) -> Fields:
        found: dict[str, int] = {}
        for place, letter in enumerate(self.bits, start=1):
            if letter.isalpha():
                found[letter] = found.get(letter, 0) << 1 | encoding >> len(self.bits) - place & 1
        return found


class Rules:
    """The first rule that matches an instruction applies. One that matches none takes a cycle."""

    def __init__(self, is_wide: Callable[[int], bool], rules: Sequence[Rule], costs: Costs) -> None:
        self._is_wide, self._costs = is_wide, costs
        self._by_size = {
            size: [(*rule.mask_and_value, rule) for rule in rules if len(rule.bits) == 8 * size]
            for size in (2, 4)
        }
        self._record = functools.lru_cache(2**17)(self._decode)

    def table(self, code: bytes) -> bytes:
        """A record for each halfword, since data may lie among the instructions."""
        halves = struct.unpack_from(f"<{len(code) // 2}H", code)
        return b"".join(
            self._record(first << 16 | second, 4)
            if self._is_wide(first)
            else self._record(first, 2)
            for first, second in zip(halves, (*halves[1:], 0), strict=True)
        )

    def _decode(self, encoding: int, size: int) -> bytes:
        matches = (rule for mask, value, rule in self._by_size[size] if encoding & mask == value)
        rule = next(matches, None) or Rule("")
        fields = rule.fields(encoding)
        cost = rule.cost(fields) if callable(rule.cost) else rule.cost
        uses = results = 0
        for letter in fields.keys() & _REGISTERS.keys():
            registers = _REGISTERS[letter](fields[letter]) & ~_NEVER_LATE
            uses |= registers
            results |= registers if letter in "dhDEO" else 0
        results |= _last_two(fields.get("L", 0)) & ~_NEVER_LATE
        branch = cost.taken, cost.not_taken
        timing = cost.issue, cost.pipe, cost.busy, cost.latency, *branch, cost.load_stall
        cycles = (self._costs[each] if isinstance(each, str) else each for each in timing)
        return RECORD.pack(size, *cycles, cost.traits, uses, results)


def _last_two(mask: int) -> int:
    while mask.bit_count() > 2:
        mask &= mask - 1
    return mask


def is_wide_thumb(first_halfword: int) -> bool:
    return first_halfword >= 0xE800


def is_wide_riscv(first_halfword: int) -> bool:
    return first_halfword & 3 == 3
