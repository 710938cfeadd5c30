"""What compiled code runs on, and the flags that say so."""

import functools
import platform
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from microtune.boards.cpu import Cpu


@dataclass(frozen=True)
class System:
    os: str  # none, linux, windows or darwin.
    architecture: str  # thumb, x86_64 or aarch64.

    def __str__(self) -> str:
        return f"{self.architecture} {self.os}"


def this_system() -> System:
    machine = platform.machine().lower()
    architecture = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    return System({"win32": "windows"}.get(sys.platform, sys.platform), architecture)


@functools.cache
def processor_name() -> str:
    """This computer's processor, as exactly as it will say."""
    with suppress(OSError):
        if found := processor_in(Path("/proc/cpuinfo").read_text(errors="replace")):
            return found
    return platform.processor() or platform.machine()


def processor_in(cpuinfo: str) -> str | None:
    found = re.search(r"(?m)^(?:model name|Model)\s*: (.+)", cpuinfo)
    return found[1].strip() if found else None


def system_of(cpu: Cpu) -> System:
    if cpu.family == "host":
        return System("linux", cpu.linux_target[0]) if cpu.linux_target else this_system()
    return System("none", "thumb") if cpu.family == "cortex-m" else System("linux", "aarch64")


_FLOAT_UNITS = {
    "cortex-m4f": "fpv4-sp-d16",
    "cortex-m7": "fpv5-sp-d16",
    "cortex-m33": "fpv5-sp-d16",
}


def cpu_flags(cpu: Cpu) -> tuple[str, ...]:
    """The flags that select the CPU, for gcc and clang alike."""
    if cpu.linux_target:
        return cpu.linux_target[1:]
    if cpu.family == "host":
        return ("-march=native" if this_system().architecture == "x86_64" else "-mcpu=native",)
    if cpu.family == "aarch64":
        return (f"-mcpu={cpu.name}",)
    core = (f"-mcpu={cpu.name.removesuffix('f')}", "-mthumb")
    if "fpu" in cpu.features:
        return (*core, f"-mfpu={_FLOAT_UNITS[cpu.name]}", "-mfloat-abi=hard")
    return (*core, "-mfloat-abi=soft")
