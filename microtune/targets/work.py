"""A description of code that any core can price: how many operations of each kind it runs.

    turn = ops(load=2, multiply=4) + TURN
    work = rows * (CALL + steps * turn.looped(code_bytes=32) + flash_reads(row_bytes))
    work.cycles(target.prices, target.memory)

The kinds are the fields of `Prices`.
"""

from collections.abc import Callable
from dataclasses import replace

from microtune.cores.core import Prices
from microtune.targets.memory import NO_WAITS, MemoryCosts

_UNCACHED_BYTES = 2**30  # Of code, which is more than any real cache holds.


class Work:
    __slots__ = ("cycles",)

    def __init__(self, cycles: Callable[[Prices, MemoryCosts], float]) -> None:
        self.cycles = cycles

    def __add__(self, other: "Work") -> "Work":
        first, second = self.cycles, other.cycles
        return Work(lambda prices, memory: first(prices, memory) + second(prices, memory))

    def __rmul__(self, times: float) -> "Work":
        once = self.cycles
        return Work(lambda prices, memory: times * once(prices, memory)) if times else NOTHING

    @property
    def operations(self) -> float:
        """How many there are, for estimating the size of code."""
        return self.cycles(Prices(), NO_WAITS)

    def waits(self, memory: MemoryCosts) -> float:
        """The cycles that it waits for its constants, and not for its code."""
        free = Prices._make([0] * len(Prices._fields))._replace(compiled=1)
        return self.cycles(free, replace(memory, code_cache_bytes=2**31))

    def looped(self, code_bytes: float, share: float = 1) -> "Work":
        """In a loop of that size, which is slower if it does not fit the instruction cache.

        Slow instructions hide their fetches, so only a `share` of the loop may feel the misses.
        """

        def cycles(prices: Prices, memory: MemoryCosts) -> float:
            return self.cycles(prices, memory) * (1 + share * memory.miss_share(code_bytes))

        return Work(cycles)

    def unless_cached(self, size: int, sharers: int = 1) -> "Work":
        """These waits for flash, or one reading of it if so many bytes stay in the data cache."""

        def cycles(prices: Prices, memory: MemoryCosts) -> float:
            fits = sharers * size <= memory.data_cache_bytes
            return memory.read_cycles(size) if fits else self.cycles(prices, memory)

        return Work(cycles)

    def compiled(self) -> "Work":
        """Written in C, so that a compiler chooses the instructions and their order."""
        return Work(lambda prices, memory: prices.compiled * self.cycles(prices, memory))


def ops(**counts: float) -> Work:
    return Work(lambda prices, _: prices.of(**counts))


def flash_reads(size: float, passes: float = 1) -> Work:
    """The waits for reading so many bytes of flash in order, several times over."""
    return Work(lambda _, memory: memory.read_cycles(size, passes))


def flash_lookups(size: int, times: float) -> Work:
    """The waits for reading entries at random from a table of so many bytes in flash."""
    return Work(lambda _, memory: memory.lookup_cycles(size, times))


def first_fetch(code_bytes: float) -> Work:
    """The waits for code that is not yet in the instruction cache."""
    return code_bytes / _UNCACHED_BYTES * refetch(_UNCACHED_BYTES)


def refetch(code_bytes: float, inner_bytes: float = 0) -> Work:
    """The waits in each turn of an outer loop of that size, whose inner loops fit the cache.

    There are none to add if an inner loop of `inner_bytes` is itself too large.
    """

    def cycles(_: Prices, memory: MemoryCosts) -> float:
        share = memory.miss_share(code_bytes) - memory.miss_share(inner_bytes)
        return share * code_bytes / memory.instruction_bytes

    return Work(cycles)


NOTHING = Work(lambda prices, memory: 0)
TURN = ops(alu=1, branch=1)  # Going round a loop.
# Working out a routine's arguments, saving the registers that it uses, and returning.
CALL = ops(alu=24, list=2, word=18, branch=3)
