"""Why a core has stopped, and where, read from its registers."""

from contextlib import suppress
from typing import Any

from pyocd.core.exceptions import TransferFaultError

from microtune.device.link import fault_cause
from microtune.probe.firmware import Firmware

_CFSR, _MMFAR, _BFAR = 0xE000_ED28, 0xE000_ED34, 0xE000_ED38
_MMFAR_IS_VALID, _BFAR_IS_VALID = 1 << 7, 1 << 15
_EXCEPTION_NUMBER, _FRAME_PC = 0x1FF, 24
_UDF = 0xDE  # The upper byte of the permanently undefined instruction.

WAS_RESET = (
    "The chip was reset while it ran. A watchdog is the likely cause, and option bytes can start"
    " one: switch it off there or in the profile's `setup`, or feed it in `before_run`. If there is"
    " none, check the board's supply."
)


def place(firmware: Firmware, pc: int) -> str:
    function = firmware.function_at(pc)
    return f"pc {pc:#010x}" + (f", in {function}" if function else "")


def explain_stop(target: Any, firmware: Firmware, is_locked_up: bool, has_cfsr: bool) -> str:
    """For a core that has halted anywhere but in its wait for the host."""
    pc, sp, xpsr = target.read_core_registers_raw(["pc", "sp", "xpsr"])
    if firmware.function_at(pc) == "mt_reset":
        return WAS_RESET
    if sp < firmware.address("mt_stack_limit"):
        return "It overflowed its stack."
    if is_locked_up:
        return "The core locked up: it faulted while it was handling a fault."
    is_in_handler = xpsr & _EXCEPTION_NUMBER or firmware.function_at(pc) == "mt_fault_handler"
    if is_in_handler and sp < firmware.address("mt_stack_top"):
        pc = target.read32(sp + _FRAME_PC)
    return f"It faulted at {place(firmware, pc)}, on {_cause(target, pc, has_cfsr)}."


def _cause(target: Any, pc: int, has_cfsr: bool) -> str:
    if has_cfsr and (status := target.read32(_CFSR)):
        blamed = _BFAR if status & _BFAR_IS_VALID else _MMFAR if status & _MMFAR_IS_VALID else None
        return fault_cause(status, target.read32(blamed) if blamed else 0)
    # A Cortex-M0, M0+ or M23 records no cause, but the instruction tells something.
    with suppress(TransferFaultError):
        if target.read16(pc & ~1) >> 8 == _UDF:
            return "an undefined instruction"
        return "a hard fault, most likely an access to a bad or unaligned address"
    return "a jump to an address with no code"
