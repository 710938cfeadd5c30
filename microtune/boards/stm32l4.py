"""Clock and baud rate settings of the STM32L4R5, from ST's HAL."""

from dataclasses import dataclass

from microtune.errors import BoardError

FLASH_START, RAM_START = 0x0800_0000, 0x2000_0000
FLASH_BYTES, RAM_BYTES = 2048 * 1024, 640 * 1024
HSI_HZ = 16_000_000
FASTEST_HZ = 120_000_000
FASTEST_WITHOUT_BOOST_HZ = 80_000_000
UART_PRESCALERS = (1, 2, 4, 6, 8, 10, 12, 16, 32, 64, 128, 256)
UART_DIVISORS = range(0x300, 0x10_0000)


@dataclass(frozen=True)
class Pll:
    """The clock is HSI16 / m * n / r."""

    m: int
    n: int
    r: int

    @property
    def hertz(self) -> float:
        return HSI_HZ * self.n / (self.m * self.r)

    @property
    def locks(self) -> bool:
        source = HSI_HZ / self.m
        return 4e6 <= source <= 16e6 and 8 <= self.n <= 127 and 64e6 <= source * self.n <= 344e6


def pll_for(hertz: int) -> Pll:
    for m in (2, 4):
        for r in (2, 4, 6, 8):
            pll = Pll(m, hertz * m * r // HSI_HZ, r)
            if pll.locks and pll.hertz == hertz <= FASTEST_HZ:
                return pll
    raise BoardError(
        f"The STM32L4R5's PLL cannot make {hertz / 1e6:g} MHz.",
        "Set the profile's clock to an even number of megahertz from 8 to 120.",
    )


def wait_states_for(hertz: float) -> int:
    return int(hertz - 1) // 20_000_000


def uart_settings(hertz: int, baud: int) -> tuple[int, int]:
    """LPUART1's PRESC and BRR."""
    for setting, prescaler in enumerate(UART_PRESCALERS):
        if (divisor := round(256 * hertz / prescaler / baud)) in UART_DIVISORS:
            return setting, divisor
    raise BoardError(
        f"LPUART1 cannot run at {baud} baud from {hertz / 1e6:g} MHz.", "Use --baud 115200."
    )
