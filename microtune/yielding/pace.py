"""How often a library yields, and its kernels with the payments for that."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import ClassVar

from microtune.cores.core import Prices
from microtune.errors import DoesNotFitError
from microtune.targets.target import Target
from microtune.targets.work import ops
from microtune.tir.kernel import Kernel
from microtune.yielding.c_source import paced_helpers
from microtune.yielding.nests import PacedKernel

_PIECES = 3  # No payment is for more than this part of the interval.
_LONGEST = 2**31 - 1  # The counter is an int32_t.


class _Cautious(Target):
    @cached_property
    def prices(self) -> Prices:
        """A software float's time depends on its data, and on the compiler's library."""
        usual, times = super().prices, 1 if "fpu" in self.features else 2
        return usual._replace(
            floating=times * usual.floating, float_divide=times * usual.float_divide
        )


def _cautious(target: Target) -> Target:
    return _Cautious(target.name, target.isa, target.core, target.memory)


@dataclass(frozen=True)
class Pace:
    STATIC_BYTES: ClassVar[int] = 4
    STACK_BYTES: ClassVar[int] = 128  # For the registers of a routine that yields.

    every: int  # The promise, in cycles.
    target: Target
    caution: float = 1  # Raised if a measured gap broke the promise.

    @property
    def allowance(self) -> int:
        """What may be paid between yields. The rest is for a piece that pays late, and error."""
        return int(min(self.every, _LONGEST) / 2 / self.caution)

    @property
    def _piece(self) -> float:
        return min(self.every, _LONGEST) / _PIECES / self.caution

    @staticmethod
    def code_bytes(kernels: Iterable[int]) -> int:
        """What the payments add to kernels of these sizes. It is meant to be a little over."""
        return 256 + sum(96 + size // 6 for size in kernels)

    def copy_cycles(self, nbytes: int) -> int:
        """Of a copy from flash by a C library that moves a byte at a time."""
        each = ops(load=1, load_run=1, store=1, alu=3, branch=1)
        return math.ceil(nbytes * (self.target.cycles(each) + self.target.memory.wait_per_byte))

    def after_a_gap_of(self, cycles: float) -> "Pace":
        return replace(self, caution=self.caution * 1.5 * cycles / self.every)

    def reading(self, wait_states: int, row_bytes: int) -> "Pace":
        """For kernels whose weights may come from a second flash, with no cache."""
        own = self.target.memory
        waits = max(own.flash_wait_states, math.ceil(wait_states * own.flash_row_bytes / row_bytes))
        slower = replace(own, flash_wait_states=waits, data_cache_bytes=0)
        return replace(self, target=replace(self.target, memory=slower))

    def paced(self, kernel: Kernel) -> PacedKernel:
        return _paced(kernel, self.target, self._piece)

    def paced_helpers(self, source: str) -> str:
        return paced_helpers(source, _cautious(self.target))

    def check(self, layers: Iterable[tuple[str, Kernel]]) -> None:
        """Refuse an interval that some labelled kernel cannot keep, however it is divided."""
        piece = max(self._piece, self.every / _PIECES)
        long = [each for each in layers if self.paced(each[1]).largest_payment > piece]
        if not long:
            return
        cycles, label = max((_paced(k, self.target, 0).largest_payment, label) for label, k in long)
        least = _PIECES * cycles
        step = 10 ** (int(math.log10(least)) - 1)
        raise DoesNotFitError(
            f"The library cannot yield every {self.every:,} cycles: operator {label} has code"
            " that cannot be divided so finely.",
            f"Give --yield-every {step * math.ceil(least / step)} or more.",
        )


@lru_cache(maxsize=1024)
def _paced(kernel: Kernel, target: Target, piece: float) -> PacedKernel:
    return PacedKernel(kernel, _cautious(target), piece)
