"""What a Linux computer says about the state of its processor."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Reader = Callable[[str], str]  # From a path to the file's text, or to nothing.

_THROTTLED_NOW_OR_SINCE_BOOT = 0xF000F


def read_local(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


@dataclass(frozen=True)
class ProcessorStatus:
    governor: str | None
    is_throttled: bool  # A Raspberry Pi's firmware says so, for heat or a weak supply.


def processor_status(read: Reader = read_local) -> ProcessorStatus:
    governor = read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor").strip()
    firmware = ("soc/soc:firmware", "soc@107c000000/soc@107c000000:firmware")
    flags = "".join(read(f"/sys/devices/platform/{folder}/get_throttled") for folder in firmware)
    found = re.search(r"(?:0x)?([0-9a-f]+)", flags)
    return ProcessorStatus(
        governor or None, bool(found and int(found[1], 16) & _THROTTLED_NOW_OR_SINCE_BOOT)
    )
