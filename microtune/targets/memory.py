"""What it costs to run code and read weights from flash."""

from dataclasses import dataclass
from functools import cached_property

_ALIGNMENT_SLACK = 12  # With one line, this lets a loop start anywhere.
_SHORT_LOOP_BYTES = 64


@dataclass(frozen=True)
class MemoryCosts:
    flash_wait_states: int
    flash_row_bytes: int  # What one read returns.
    cache_line_bytes: int
    code_cache_bytes: int
    data_cache_bytes: int
    code_tcm_bytes: int = 0  # Tightly coupled memories, which never wait.
    data_tcm_bytes: int = 0
    prefetches_code: bool = True
    instruction_bytes: int = 4  # Of the code that the core runs in a cycle.

    @cached_property
    def fetch_cycles(self) -> float:
        """What each instruction waits, in straight-line code that is not in the cache."""
        per_row = self.flash_row_bytes / self.instruction_bytes
        hidden = per_row - 1 if self.prefetches_code else 0
        return max(self.flash_wait_states - hidden, 0) / per_row

    @cached_property
    def loop_bytes(self) -> int:
        """The longest loop that runs at full speed."""
        if not self.fetch_cycles:
            return NO_WAITS.code_cache_bytes
        return max(self.code_cache_bytes - self.cache_line_bytes - _ALIGNMENT_SLACK, 0)

    @property
    def jump_cycles(self) -> int:
        """What a taken branch waits, on a chip that prefetches code but caches too little of it."""
        return self.flash_wait_states if self.code_cache_bytes < _SHORT_LOOP_BYTES else 0

    def miss_share(self, loop_bytes: float) -> float:
        """How much longer a loop takes for not fitting the cache, as a share of its own time."""
        return 0 if loop_bytes <= self.loop_bytes else self.fetch_cycles

    def lookup_cycles(self, size: int, times: float) -> float:
        """Each row misses once, and after that as often as the cache cannot hold it."""
        first = min(times, size / self.flash_row_bytes)
        uncached = max(1 - self.data_cache_bytes / size, 0)
        return self.flash_wait_states * (first + (times - first) * uncached)

    @property
    def wait_per_byte(self) -> float:
        return self.flash_wait_states / self.flash_row_bytes

    def read_cycles(self, size: float, passes: float = 1) -> float:
        """The waits for reading the same bytes of flash several times over."""
        is_cached = size <= self.data_cache_bytes - self.cache_line_bytes
        return self.wait_per_byte * size * (1 if is_cached else passes)


# With no cache to fit, loops still stop gaining from being longer at about this size.
NO_WAITS = MemoryCosts(0, 4, 32, 4096, 0)
# For a microcontroller whose profile does not say. Code that suits small caches suits large ones.
SMALL_CACHES = MemoryCosts(5, 8, 32, 1024, 256)
