"""The few facts about families of chips that pyOCD lacks, and that it would be unsafe to lack."""

import re
from dataclasses import dataclass

from microtune.boards.registers import RegisterStep

Steps = tuple[RegisterStep, ...]


@dataclass(frozen=True)
class Family:
    names: str = ""  # A pattern for the start of pyOCD's names.
    calm_watchdog: Steps = ()  # After a reset. It must be harmless where no watchdog runs.
    feed_watchdog: Steps = ()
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


_FAMILIES = (
    _stm32("stm32h7", 0x5800_4800),
    _stm32("stm32l[01]", 0x4000_3000, erased_byte=0),
    _stm32("stm32[cfghluw]", 0x4000_3000),
    Family(
        "m?kl(?!28|8)[0-9]",
        calm_watchdog=(RegisterStep(name="SIM_COPC", address=0x4004_8100, value=0),),
    ),
    # APPROTECT.DISABLE, as Nordic's start-up code sets it. It cannot overrule a locked UICR.
    Family("nrf52", keep_debug_open=_writes(0x5A, 0x4000_0558)),
    Family("nrf53", keep_debug_open=_writes(0x50FA_50FA, 0x5000_6544, 0x5000_654C)),
    Family("rp2|mimxrt", has_serial_flash=True),
)


def family_of(target: str) -> Family:
    return next((each for each in _FAMILIES if re.match(each.names, target.lower())), Family())
