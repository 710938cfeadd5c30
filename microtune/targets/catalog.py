"""The CPUs that code can be generated for. A board's profile gives each its own memory costs."""

from dataclasses import replace

from microtune.cores.core import Core
from microtune.cores.cortex_m0 import CORTEX_M0, CORTEX_M0PLUS
from microtune.cores.cortex_m4 import CORTEX_M4
from microtune.cores.cortex_m7 import CORTEX_M7
from microtune.cores.cortex_m33 import CORTEX_M33
from microtune.cores.cortex_m55 import CORTEX_M55
from microtune.cores.counted import COUNTED, COUNTED_THUMB
from microtune.cores.rv32 import RV32
from microtune.targets.isa import (
    RV32IMC,
    Isa,
    System,
    computer,
    cortex_a,
    cortex_m,
    helium,
    this_system,
)
from microtune.targets.memory import NO_WAITS, SMALL_CACHES
from microtune.targets.target import Target

_NATIVE = "-march=native" if this_system().architecture == "x86_64" else "-mcpu=native"


def _target(name: str, core: Core, isa: Isa) -> Target:
    return Target(name, isa, core, SMALL_CACHES if isa.system.os == "none" else NO_WAITS)


TARGETS = {
    target.name: target
    for target in (
        _target("cortex-m0", CORTEX_M0, cortex_m("cortex-m0", baseline=True)),
        _target("cortex-m0plus", CORTEX_M0PLUS, cortex_m("cortex-m0plus", baseline=True)),
        _target("cortex-m3", COUNTED_THUMB, cortex_m("cortex-m3")),
        _target("cortex-m4", CORTEX_M4, cortex_m("cortex-m4", "dsp")),
        _target("cortex-m4f", CORTEX_M4, cortex_m("cortex-m4", "dsp", fpu="fpv4-sp-d16")),
        _target("cortex-m7", CORTEX_M7, cortex_m("cortex-m7", "dsp", fpu="fpv5-sp-d16")),
        _target("cortex-m23", COUNTED_THUMB, cortex_m("cortex-m23", baseline=True)),
        _target("cortex-m33", CORTEX_M33, cortex_m("cortex-m33", "dsp", fpu="fpv5-sp-d16")),
        _target("cortex-m55", CORTEX_M55, helium("-mcpu=cortex-m55")),
        # gcc has known this core by name only since version 13.
        _target("cortex-m85", CORTEX_M55, helium("-march=armv8.1-m.main+mve.fp+fp.dp")),
        _target("rv32imc", RV32, RV32IMC),
        _target("generic", COUNTED, replace(RV32IMC, features=frozenset(), guard=None)),
        _target("cortex-a72", COUNTED, cortex_a("cortex-a72")),
        _target("cortex-a76", COUNTED, cortex_a("cortex-a76", "dotprod")),
        _target("host", COUNTED, computer(this_system(), _NATIVE)),
    )
}
HOST = TARGETS["host"]


def linux_host(architecture: str, *flags: str) -> Target:
    """`host`, where that is some other computer."""
    return replace(HOST, isa=computer(System("linux", architecture), *flags))
