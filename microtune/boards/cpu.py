"""The CPUs that code can be generated for."""

from dataclasses import dataclass
from typing import Literal

Feature = Literal["dsp", "fpu", "dotprod"]


@dataclass(frozen=True)
class Cpu:
    """What the code generators know about a processor."""

    name: str
    family: Literal["cortex-m", "aarch64", "host"]
    features: frozenset[Feature] = frozenset()
    # Where `host` is some other Linux computer: its architecture, then its compiler flags.
    linux_target: tuple[str, ...] = ()


CORTEX_M0PLUS = Cpu("cortex-m0plus", "cortex-m")
CORTEX_M3 = Cpu("cortex-m3", "cortex-m")
CORTEX_M4F = Cpu("cortex-m4f", "cortex-m", frozenset({"dsp", "fpu"}))
CORTEX_M7 = Cpu("cortex-m7", "cortex-m", frozenset({"dsp", "fpu"}))
CORTEX_M33 = Cpu("cortex-m33", "cortex-m", frozenset({"dsp", "fpu"}))
CORTEX_A72 = Cpu("cortex-a72", "aarch64", frozenset({"fpu"}))
CORTEX_A76 = Cpu("cortex-a76", "aarch64", frozenset({"fpu", "dotprod"}))
HOST = Cpu("host", "host", frozenset({"fpu"}))

CPUS = {
    cpu.name: cpu
    for cpu in (
        CORTEX_M0PLUS,
        CORTEX_M3,
        CORTEX_M4F,
        CORTEX_M7,
        CORTEX_M33,
        CORTEX_A72,
        CORTEX_A76,
        HOST,
    )
}
