"""Where and how a time was measured. Times are comparable only under equal conditions."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from microtune.emulator.cores.catalog import CHECKED_BOARDS, Evidence, TimingKind

MeasuredOn = Literal["hardware", "emulator", "host"]

_FITTED_LIMITS = (
    "Nothing here ran on silicon. The timing model is within 2% of the published times of 19 int8"
    " firmware images, and its mean error on 58 cryptographic routines is 0.4% to 3.6%, by kind."
    " Its rules were chosen with those routines and 13 of the images in view, so other code may be"
    " further off. The one float network was 17% too slow. The cost of instruction-cache misses"
    " rests on the manuals alone."
)
_COUNT_LIMITS = (
    "Nothing here ran on silicon. A count of instructions leaves out load delays, the cost of"
    " branches, dual issue, flash waits and cache misses."
)
_CORE_LIMITS = {
    "cortex-m0": "The core follows its manual, with the one-cycle multiplier.",
    "cortex-m0plus": "The core follows its manual, with the one-cycle multiplier.",
    "cortex-m7": "The core's rules come from published measurements.",
    "cortex-m33": "The core's rules come from published measurements.",
    "cortex-m55": (
        "The core follows Arm's overlap rules. On 15 of Ambiq's kernels, it is within 11% of the"
        " times published for an Apollo510. On 3 more, with 128 KiB of weights, memory that never"
        " waits gives 25% to 64% too few cycles."
    ),
    "cortex-m85": "The core is timed as a Cortex-M55, which issues fewer instructions at once.",
    "rv32imc": "The core has the costs that the board's profile gives, and no others.",
}
_CLOCK_TOLERANCE = 0.03  # An RC oscillator's error, and that of timing it over USB.
_NO_FLASH = "Flash waits and cache misses are left out."
_DATA_SHEET_FLASH = "Flash waits and caches are a simple, unchecked model of the board's profile."


def _errors(evidence: Iterable[Evidence], held_out: bool) -> str:
    return ", and ".join(
        f"{each.worst_error:.1%} on {each.images} {each.dtype} images"
        for each in evidence
        if each.is_held_out == held_out
    )


class ChipSetup(BaseModel):
    """What was set on a chip through a debug probe, and the clock that it then ran at."""

    target: str
    after_reset: list[str]
    before_run: list[str]
    measured_clock_hz: int | None  # Against this computer's clock. An emulated chip has none.
    reported_clock_hz: int  # Times are counted cycles, at this rate.
    has_profile_clock: bool

    @computed_field  # type: ignore[prop-decorator]
    @property
    def times_are_scaled(self) -> bool:
        measured = self.measured_clock_hz or self.reported_clock_hz
        return abs(measured / self.reported_clock_hz - 1) > _CLOCK_TOLERANCE

    @property
    def summary(self) -> str:
        clock = f"{self.reported_clock_hz / 1e6:g} MHz"
        clock = f"the profile's {clock}" if self.has_profile_clock else f"a nominal {clock}"
        if not self.measured_clock_hz:
            return (
                f"pyOCD drove an emulated {self.target} through a stand-in probe. Times are its"
                f" cycles at {clock}, and follow the profile's `memory`, not its register writes."
            )
        scaling = "are scaled to" if self.times_are_scaled else "are not scaled: that agrees with"
        after_reset = "; ".join(self.after_reset) or "nothing"
        before_run = "; ".join(self.before_run) or "nothing"
        return (
            f"The {self.target} ran at about {self.measured_clock_hz / 1e6:g} MHz, and times"
            f" {scaling} {clock}. Set after each reset: {after_reset}. Before each run:"
            f" {before_run}. Any caches in the core itself were on, and emptied before each run."
        )


class Conditions(BaseModel):
    model_config = ConfigDict(frozen=True)

    board: str
    cpu: str  # What the code was generated for.
    processor: str | None = None  # What ran it, where that is not fixed by the board.
    measured_on: MeasuredOn
    timing: TimingKind
    compiler: str
    clock_hz: int | None = None
    wait_states: int | None = None
    prefetch: bool | None = None
    flash_banks: int | None = None
    governor: str | None = None
    # Of the emulator's timing rules. The first rules had none, and it is then left out of the
    # JSON too, because logs hold digests of that.
    timing_revision: int = Field(default=0, exclude_if=lambda revision: not revision)

    # A digest of the registers that were set on a real chip.
    setup: str | None = Field(default=None, exclude_if=lambda setup: not setup)
    # Whether an interrupt may land in a timing, so that it has to be repeated.
    takes_interrupts: bool = Field(default=False, exclude_if=lambda takes: not takes)

    @property
    def counts_cycles(self) -> bool:
        return self.timing.endswith("cycles")

    @property
    def has_timing(self) -> bool:
        """Portable C runs on a stand-in core, whose times say nothing about the user's chip."""
        return self.timing != "meaningless" or self.cpu != "generic"

    @property
    def repeats_exactly(self) -> bool:
        """Whether one run is enough."""
        return self.timing != "wall" and not self.takes_interrupts

    @property
    def summary(self) -> str:
        """What the times are worth, in words that go beside them."""
        emulated = f"emulated {self.board}"
        if self.timing == "modelled cycles" and not self.timing_revision:
            return f"{emulated}: modelled cycles, under rules that were later corrected"
        if not self.has_timing:
            return f"{emulated}: outputs are checked on a stand-in core, but there is no timing"
        return {
            "cycles": f"measured on a real {self.board}, with its own counter",
            "modelled cycles": f"{emulated}: modelled cycles, not measured on silicon",
            "documented cycles": (
                f"{emulated}: cycles from the core's manual, not measured on silicon"
            ),
            "estimated cycles": (
                f"{emulated}: an unfitted estimate of cycles, not measured on silicon"
            ),
            "instructions": f"{emulated}: instructions counted as one cycle each, not real time",
            "wall": f"wall time on {self.processor or self.board}",
            "meaningless": (
                f"{emulated} under qemu-user: outputs are checked, but the times are meaningless"
            ),
        }[self.timing]

    @property
    def limits(self) -> str | None:
        """What an emulated time leaves out, or how far it has been checked."""
        if self.timing == "instructions":
            return _COUNT_LIMITS
        if self.measured_on != "emulator" or not self.counts_cycles:
            return None
        if self.flash_banks:  # Only the model of the STM32L4R5 has any.
            return _FITTED_LIMITS
        if evidence := CHECKED_BOARDS.get(self.board):
            return (
                "Nothing here ran on silicon. Against the published times of vendors' firmware,"
                f" the timing model's worst error is {_errors(evidence, held_out=False)} that it"
                f" may have been fitted to. Held out, it is {_errors(evidence, held_out=True)}."
                " Those are all of one network from one vendor, so other code may be further off."
            )
        core = _CORE_LIMITS.get(self.cpu, "The core follows its manual.")
        memory = _DATA_SHEET_FLASH if self.wait_states else _NO_FLASH
        return f"Nothing here ran on silicon. {core} {memory}"
