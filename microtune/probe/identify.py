"""What a core says about itself. It is left running, unless it lets a probe in only at reset."""

from dataclasses import dataclass
from typing import Any

from microtune.probe.connection import ChipName, connect, disconnect, reporting
from microtune.probe.discovery import DebugProbe
from microtune.probe.families import family_of
from microtune.probe.flash import ChipFlash

_BASELINE = ("ARMv6M", "ARMv8M_BASE")
# Each CPU that code is generated for, best first: the cores that it suits, and what it needs.
_CPUS: tuple[tuple[str, tuple[str, ...], set[str]], ...] = (
    ("cortex-m85", ("Cortex-M85",), {"MVE_FP"}),
    ("cortex-m55", (), {"MVE_FP"}),
    ("cortex-m7", ("Cortex-M7",), {"FPU"}),
    ("cortex-m33", (), {"ARMv8M_MAIN", "DSP", "FPU"}),
    ("cortex-m4f", (), {"DSP", "FPU"}),
    ("cortex-m4", (), {"DSP"}),
    ("cortex-m3", (), {"ARMv7M"}),
    ("cortex-m3", (), {"ARMv8M_MAIN"}),
    ("cortex-m23", (), {"ARMv8M_BASE"}),
    ("cortex-m0plus", ("Cortex-M0+", "SecurCore SC000"), set()),
    ("cortex-m0", (), set()),
)


@dataclass(frozen=True)
class Core:
    name: str  # Such as Cortex-M4.
    traits: frozenset[str]  # pyOCD's names for its architecture and extensions.

    @property
    def is_baseline(self) -> bool:
        return not self.traits.isdisjoint(_BASELINE)

    @property
    def cpu(self) -> str:
        """The best whose code it can run."""
        return next(
            cpu
            for cpu, cores, needs in _CPUS
            if needs <= self.traits and (not cores or self.name in cores)
        )

    @property
    def fpu(self) -> str | None:
        if "FPU" not in self.traits:
            return None
        return "double precision" if "FPU_DP" in self.traits else "single precision"

    @property
    def vector_unit(self) -> str | None:
        if "MVE" not in self.traits:
            return None
        return "Helium, with floats" if "MVE_FP" in self.traits else "Helium, for integers only"


def identify(probe: DebugProbe, chip: ChipName, **options: Any) -> Core:
    """Raises ProtectedChipError if the chip's flash could not be saved."""
    session = connect(chip, probe, "attach", **options)
    try:
        with reporting("The chip could not be read"):
            core, flash = session.target.selected_core, ChipFlash(session, family_of(chip.target))
            if not flash.needs_waking:
                flash.check_readable()
            traits = {core.architecture.name, *(each.name for each in core.extensions)}
            traits |= {"DSP"} if core.name in ("Cortex-M4", "Cortex-M7") else set()
            return Core(core.name, frozenset(traits))
    finally:
        disconnect(session)
