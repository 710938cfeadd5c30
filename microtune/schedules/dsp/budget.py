"""What the estimates assume of the chip. They are an STM32L4's; measuring corrects the rest."""

CODE_BYTES = 980  # A hot loop must fit the 1 KiB instruction cache, however it is aligned.
CALL_CYCLES = 50

_DATA_CACHE_BYTES = 224
_WAIT_PER_BYTE = 5 / 8


def flash_wait_cycles(size: int, passes: int = 1) -> float:
    """For reading the same bytes of flash several times over."""
    return _WAIT_PER_BYTE * size * (passes if size > _DATA_CACHE_BYTES else 1)
