"""For each CPU in `targets/`: what runs its code, and what times it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from unicorn import arm_const, riscv_const

from microtune.cores.core import Costs
from microtune.emulator.cores.cortex_m0 import cortex_m0_rules
from microtune.emulator.cores.cortex_m55 import CORTEX_M55_RULES
from microtune.emulator.cores.rules import Rules, is_wide_riscv, is_wide_thumb
from microtune.emulator.cores.rv32 import RV32_RULES

# project/conditions.py puts each into words.
TimingKind = Literal[
    "cycles",
    "modelled cycles",
    "documented cycles",
    "estimated cycles",
    "instructions",
    "wall",
    "meaningless",
]


@dataclass(frozen=True)
class Pipeline:
    """A model in C that sees each instruction, with its registers. machine.h has the interface."""

    header: str
    sources: tuple[str, ...] = ()


@dataclass(frozen=True)
class CoreModel:
    unicorn_cpu: int | None  # None where Unicorn lacks the instructions, and QEMU runs them.
    model: Callable[[Costs], Rules] | Pipeline
    timing: TimingKind


@dataclass(frozen=True)
class Evidence:
    """Vendors' firmware images of one type, and the model's worst error on them, to 0.1%."""

    dtype: str
    images: int
    worst_error: float
    is_held_out: bool = False  # They were first run after the model was frozen.


_M0, _M3 = arm_const.UC_CPU_ARM_CORTEX_M0, arm_const.UC_CPU_ARM_CORTEX_M3
_M7, _M33 = arm_const.UC_CPU_ARM_CORTEX_M7, arm_const.UC_CPU_ARM_CORTEX_M33
_RV32 = riscv_const.UC_CPU_RISCV32_SIFIVE_E31
_FLOW = ("cortex_m4_decoder.c", "thumb_flow.c")
_M4 = CoreModel(
    arm_const.UC_CPU_ARM_CORTEX_M4,
    Pipeline("cortex_m4.h", ("cortex_m4_decoder.c",)),
    "modelled cycles",
)
_HELIUM = CoreModel(None, CORTEX_M55_RULES, "estimated cycles")
# With no rules, each instruction counts as one.
_THUMB_COUNT, _RISCV_COUNT = partial(Rules, is_wide_thumb, ()), partial(Rules, is_wide_riscv, ())

# The boards whose `memory` section, with their core, was fitted to published times. These sum up
# benchmarks/published_times.csv.
CHECKED_BOARDS = {
    "nucleo_u575zi_q": (Evidence("int8", 17, 0.038), Evidence("int8", 2, 0.010, is_held_out=True)),
    "nucleo_h7a3zi_q": (
        Evidence("int8", 14, 0.043),
        Evidence("float32", 3, 0.073),
        Evidence("int8", 2, 0.002, is_held_out=True),
    ),
}

CORE_MODELS = {
    "cortex-m0": CoreModel(_M0, cortex_m0_rules, "documented cycles"),
    "cortex-m0plus": CoreModel(_M0, cortex_m0_rules, "documented cycles"),
    "cortex-m3": CoreModel(_M3, _THUMB_COUNT, "instructions"),
    "cortex-m4": _M4,
    "cortex-m4f": _M4,
    "cortex-m7": CoreModel(_M7, Pipeline("cortex_m7.h", _FLOW), "modelled cycles"),
    "cortex-m23": CoreModel(_M33, _THUMB_COUNT, "instructions"),
    "cortex-m33": CoreModel(_M33, Pipeline("cortex_m33.h", _FLOW), "modelled cycles"),
    "cortex-m55": _HELIUM,
    "cortex-m85": _HELIUM,
    "rv32imc": CoreModel(_RV32, RV32_RULES, "instructions"),
    "generic": CoreModel(_RV32, _RISCV_COUNT, "meaningless"),
}
