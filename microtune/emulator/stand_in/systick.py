"""SysTick, worked out from the count of cycles."""

CONTROL, RELOAD, CURRENT = 0xE000_E010, 0xE000_E014, 0xE000_E018
_COUNTS_AND_INTERRUPTS = 0b11


class SysTick:
    """It always starts from 0, which is how the firmware uses it."""

    def __init__(self) -> None:
        self._period = 1
        self.next_wrap: int | None = None  # None while it is stopped.

    def write(self, address: int, value: int, now: int) -> None:
        if address == RELOAD:
            self._period = (value & 0xFF_FFFF) + 1
        elif address == CONTROL:
            is_on = value & _COUNTS_AND_INTERRUPTS == _COUNTS_AND_INTERRUPTS
            self.next_wrap = now + self._period if is_on else None

    def current(self, now: int) -> int:
        """The emulator interrupts only after a branch, so until it has, the count stays at 1."""
        return 0 if self.next_wrap is None else max(self.next_wrap - now, 1) % self._period

    def take_interrupt(self, now: int) -> bool:
        if self.next_wrap is None or now < self.next_wrap:
            return False
        self.next_wrap += self._period
        return True
