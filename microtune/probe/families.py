"""What is needed to treat some families of chips safely, and is missing from pyOCD."""

import re
from dataclasses import dataclass

from microtune.boards.registers import RegisterStep

Steps = tuple[RegisterStep, ...]


@dataclass(frozen=True)
class Family:
    names: str = ""  # A pattern for the start of pyOCD's names.
    calm_watchdog: Steps = ()  # After a reset. It must be harmless where no watchdog runs.
    feed_watchdog: Steps = ()
    stop_watchdog: Steps = ()  # What the firmware does first, where a probe would be too slow.
    keep_debug_open: Steps = ()  # What firmware has to do at power-on, or the chip locks itself.
    has_serial_flash: bool = False  # Then only the flash algorithm makes it readable after a reset.
    erased_byte: int | None = None  # Where pyOCD's is wrong.


def _stm32(names: str, iwdg: int, erased_byte: int | None = None) -> Family:
    """Once option bytes have started the IWDG it cannot be stopped, but it can wait 32 s."""
    feed = RegisterStep(name="IWDG_KR", address=iwdg, value=0xAAAA)
    longest = (
        RegisterStep(name="IWDG_KR", address=iwdg, value=0x5555),
        RegisterStep(name="IWDG_PR", address=iwdg + 4, value=6),
        RegisterStep(name="IWDG_RLR", address=iwdg + 8, value=0xFFF),
    )
    return Family(names, (*longest, feed), (feed,), erased_byte=erased_byte)


def _writes(value: int, *addresses: int) -> Steps:
    return tuple(RegisterStep(address=address, value=value) for address in addresses)


def _nrf54(names: str, tampc: int) -> Family:
    """Each of the five debug signals has its write protection cleared, and is then set."""
    signals = (tampc + offset for offset in (0x500, 0x508, 0x510, 0x518, 0x700))
    pairs = (_writes(0x50FA_00F0, each) + _writes(0x50FA_0001, each) for each in signals)
    return Family(names, keep_debug_open=sum(pairs, ()))


def _kinetis(names: str, wdog: int) -> Family:
    """Its watchdog runs from reset, and has to be unlocked and set within a few cycles."""
    steps = (
        RegisterStep(name="WDOG_UNLOCK", address=wdog + 14, bits=16, value=0xC520),
        RegisterStep(name="WDOG_UNLOCK", address=wdog + 14, bits=16, value=0xD928),
        RegisterStep(name="WDOG_STCTRLH", address=wdog, bits=16, mask=1, value=0),
    )
    return Family(names, stop_watchdog=steps)


def _newer_kinetis(names: str, wdog: int) -> Family:
    steps = (
        RegisterStep(name="WDOG_CNT", address=wdog + 4, value=0xD928_C520),
        RegisterStep(name="WDOG_TOVAL", address=wdog + 8, value=0xFFFF),
        RegisterStep(name="WDOG_CS", address=wdog, mask=0xA0, value=0x20),
    )
    return Family(names, stop_watchdog=steps)


_FAMILIES = (
    _stm32("stm32h7", 0x5800_4800),
    _stm32("stm32l[01]", 0x4000_3000, erased_byte=0),
    _stm32("stm32[cfghluw]", 0x4000_3000),
    _kinetis("m?k([0-2468][0-9]|v[1-5]|l8|w2[124]d)", 0x4005_2000),
    _newer_kinetis("m?ke1[4-8]", 0x4005_2000),
    _newer_kinetis("m?kl28", 0x4007_6000),
    _newer_kinetis("k32w0[34]2", 0x4002_A000),
    Family(
        "m?k(l[0-4]|w0|w[34][0-9]z|32l2b)",
        calm_watchdog=(RegisterStep(name="SIM_COPC", address=0x4004_8100, value=0),),
    ),
    # As Nordic's start-up code does. It cannot overrule a locked UICR.
    Family("nrf52", keep_debug_open=_writes(0x5A, 0x4000_0558)),
    Family("nrf53", keep_debug_open=_writes(0x50FA_50FA, 0x5000_6544, 0x5000_654C)),
    _nrf54("nrf54lm", 0x500E_F000),
    _nrf54("nrf54l($|[01])", 0x500D_C000),
    Family("nrf91", keep_debug_open=_writes(0x5A, 0x5003_9E10, 0x5003_9E00)),
    Family("rp2|mimxrt", has_serial_flash=True),
)


def family_of(target: str) -> Family:
    return next((each for each in _FAMILIES if re.match(each.names, target.lower())), Family())
