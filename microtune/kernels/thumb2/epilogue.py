"""An integer `Epilogue` in Thumb-2.

The rectified and wide forms take 3 instructions, the signed one 5, and the general one 9. A clamp
narrower than the type adds two or three more. A table adds one load, and does that clamp's work.

The rectified and signed forms lose an instruction when they are `aligned`. The kernel then
multiplies each channel's sum by a power of two, its gain, such that all channels need the same
right shift. That shift is a constant, which SSAT applies for nothing.

They are also `compact` in a kernel that uses each constant only once, and so mostly waits for
flash. A channel then has two words in place of four, for one or two more instructions:

    [256 * bias + right shift - 1][twice the multiplier, wrapped]
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from microtune.kernels.epilogue import Epilogue, Form
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import Address, Register, Shifted, asr
from microtune.targets.work import NOTHING, Work, ops

_LEAST_GAIN_BITS = 2  # With these, both roundings are within what SMMLA can add.
_COMPACT_BIAS_LIMIT = 2**23


class Scaling(NamedTuple):
    """The registers that hold one channel's constants, in the order of the table's columns."""

    multiplier: Register
    offset: Register
    shift: Register


@dataclass(frozen=True, eq=False)
class Requantizer:
    epilogue: Epilogue
    common_shift: int = 0  # Of every channel, once its sum has its gain. 0 unless aligned.
    is_compact: bool = False  # Its sums start from zero.
    common_gain_bits: ClassVar[int] = 0  # Where every channel has one gain, whatever its scale.

    def aligned(self, most_bits: int) -> "Requantizer":
        """With gains of so many bits, if that is exact for every sum. If not, this one as it is."""
        if self.form not in ("rectified", "signed"):
            return self
        epilogue, is_ordinary = self.epilogue, ~self.epilogue.is_step
        right, largest = -epilogue.shifts[is_ordinary], epilogue.largest[is_ordinary]
        least, most = right.max(initial=0) + _LEAST_GAIN_BITS, right.min(initial=16) + most_bits
        shifts = [
            shift
            for shift in range(least, most + 1)
            if np.all(largest * 2.0 ** (shift - right) < 2**31)
            and (abs(epilogue.centre) + 2 * epilogue.limit) << shift < 2**31
        ]
        # Layers with the same shift can share a routine, so round numbers come first.
        return replace(self, common_shift=max(shifts, key=lambda n: n & -n, default=0))

    def compact(self) -> "Requantizer":
        """If that is exact and shorter. If not, this one as it is."""
        if self.form not in ("rectified", "signed") or self.scales_alike:
            return self
        epilogue = self.epilogue
        is_exact = epilogue.is_ordinary & (np.abs(epilogue.bias) < _COMPACT_BIAS_LIMIT)
        return replace(self, is_compact=bool(np.all(is_exact & (epilogue.multipliers > 0))))

    @property
    def form(self) -> Form:
        return self.epilogue.form

    @cached_property
    def gains(self) -> np.ndarray:
        """What the kernel has to multiply each channel's products by."""
        if not self.common_shift:
            return np.ones_like(self.epilogue.shifts)
        return 1 << np.where(self.epilogue.is_step, 0, self.common_shift + self.epilogue.shifts)

    @property
    def scaling_words(self) -> int:
        """How many of a `Scaling`'s registers `emit` reads."""
        return 2 if self.is_compact or (self.common_shift and self.form == "rectified") else 3

    @property
    def needs_spare(self) -> bool:
        """Whether `emit` needs one more register after those, which it overwrites."""
        return bool(self.common_shift) and self.form == "signed"

    @property
    def output_bytes(self) -> int:
        return self.epilogue.output.item_bytes

    @property
    def facts(self) -> dict[str, int | bool | str]:
        shape = {"aligned": bool(self.common_shift), "instructions": self.instructions}
        return {"form": self.form, "scales_alike": self.scales_alike, **shape}

    @cached_property
    def scales_alike(self) -> bool:
        """Whether one `Scaling` serves every channel."""
        return bool(np.all(self.table[:, 1:] == self.table[0, 1:]))

    @property
    def instructions(self) -> int:
        """About how many `emit` emits."""
        low, high = self.epilogue.output_range
        clamp = 3 if high < self.epilogue.limit - 1 else 2 if low > -self.epilogue.limit else 0
        clamp *= self.epilogue.table is None
        scaling = {"rectified": 3, "wide": 3, "signed": 5, "general": 9}[self.form]
        if self.is_compact:
            scaling = 5 + (self.form == "signed")
        return scaling - bool(self.common_shift) + clamp

    @cached_property
    def work(self) -> Work:
        looking_up = ops(load=1, load_run=1) if self.epilogue.table is not None else NOTHING
        return ops(high_multiply=1, saturate=1, alu=self.instructions - 2) + looking_up

    @cached_property
    def table(self) -> np.ndarray:
        """A row of int32 for each channel: what its sum starts from, then its `Scaling`."""
        if self.is_compact:
            bias, right = self.epilogue.bias.astype(np.int64), -self.epilogue.shifts
            words = 0 * bias, 256 * bias + right - 1, 2 * self.epilogue.multipliers
            return np.stack(words, axis=1).astype(np.int32)
        head_start, *scaling = self._constants()
        start = self.epilogue.bias * self.gains + head_start
        return np.stack([start, *scaling[: self.scaling_words]], axis=1).astype(np.int32)

    def emit(self, asm: Thumb2Assembler, value: Register, scaling: Sequence[Register]) -> None:
        """Turn a sum into what `store` takes, in place. This changes the flags."""
        if self.common_shift:
            self._emit_aligned(asm, value, *scaling)
            return
        if self.is_compact:
            self._emit_compact(asm, value, *scaling)
            return
        multiplier, offset, shift = scaling
        if self.form in ("rectified", "wide"):
            asm.smmla(value, value, multiplier, offset)
            asm.asrs(value, value, shift)
        elif self.form == "signed":
            asm.lsls(value, value, 1)
            asm.smmlar(value, value, multiplier, offset)
            asm.sbc(value, value, 0)
            asm.asrs(value, value, shift)
        else:
            asm.lsl(value, value, offset)
            asm.smmlar(value, value, multiplier, value)
            asm.cmn(value, 0)  # Clears the carry, which a shift of zero leaves as it is.
            asm.tst(value, shift)
            asm.emit("sub", value, value, 1, condition="mi")
            asm.asrs(value, value, shift)
            centre = self.epilogue.centre
            near = centre if abs(centre) < 256 else 0
            asm.emit("adc" if near >= 0 else "sbc", value, value, near if near >= 0 else ~near)
            asm.add_constant(value, value, centre - near)
        self._emit_clamp(asm, value, value)

    def _emit_aligned(self, asm: Thumb2Assembler, value: Register, *scaling: Register) -> None:
        if self.needs_spare:
            multiplier, offset, unit, spare = scaling
            asm.and_(spare, unit, asr(value, 31))
            asm.smmla(value, value, multiplier, offset)
            asm.sub(value, value, spare)
        else:
            asm.smmla(value, value, *scaling)
        self._emit_clamp(asm, value, asr(value, self.common_shift - 1))

    def _emit_compact(
        self, asm: Thumb2Assembler, value: Register, bias_and_shift: Register, multiplier: Register
    ) -> None:
        """SMMLAR adds the sum back, which undoes the wrap. A shift reads only the low byte."""
        asm.add(value, value, asr(bias_and_shift, 8))
        asm.smmlar(value, value, multiplier, value)
        if self.form == "signed":
            asm.add(value, value, asr(value, 31))
        asm.asrs(value, value, bias_and_shift)
        asm.add_constant(value, value, 2 * self.epilogue.centre + 1)
        self._emit_clamp(asm, value, asr(value, 1))

    def _emit_clamp(
        self, asm: Thumb2Assembler, value: Register, source: Register | Shifted
    ) -> None:
        """Saturating clamps the low end. For the high end, shift it to the type's, and again."""
        (low, high), limit = self.epilogue.output_range, self.epilogue.limit
        bits, top = 8 * self.output_bytes, limit - 1
        if self.epilogue.table is not None:
            asm.usat(value, bits, source)
            return
        asm.ssat(value, bits, source)
        if (low, high) != (-limit, top):
            asm.add_constant(value, value, (low + limit) + (top - high))
            asm.ssat(value, bits, value)
            asm.add_constant(value, value, high - top)

    def store(self, asm: Thumb2Assembler, value: Register, address: Address) -> None:
        self.store_all(asm, [(value, address)])

    def store_all(self, asm: Thumb2Assembler, outputs: Sequence[tuple[Register, Address]]) -> None:
        """A table is read here, where its loads overlap each other and the first store."""
        if self.epilogue.table is not None:
            for value, _ in outputs:
                asm.look_up(value, self.epilogue.clamping_table)
        for value, address in outputs:
            asm.emit("strb" if self.output_bytes == 1 else "strh", value, address)

    def finish(
        self, asm: Thumb2Assembler, value: Register, scaling: Sequence[Register], address: Address
    ) -> None:
        self.emit(asm, value, scaling)
        self.store(asm, value, address)

    def _constants(self) -> Sequence[np.ndarray]:
        """Rows of head starts for the sums, multipliers, offsets and shifts."""
        epilogue, zeros = self.epilogue, np.zeros_like(self.epilogue.shifts)
        multiplier, shift, is_signed = epilogue.multipliers, epilogue.shifts, self.form == "signed"
        if self.form == "general":
            # SMMLAR adds the sum back, so the doubled multiplier may wrap. The top bit of the
            # right shift says that it rounds, and a left shift of 32 stands for a zero multiplier.
            left = np.where(multiplier == 0, 32, np.maximum(shift, 0))
            return zeros, 2 * multiplier, left, np.where(shift < 0, 2**31 - shift, 0)
        if not self.common_shift:
            # With the sum's top bit flipped, doubling it leaves a borrow where it is negative.
            return epilogue.line._replace(start=epilogue.line.start + 2**31 * is_signed)
        unit, (step, top) = self.gains // 2, epilogue.steps  # What 1 in `high` has become.
        ordinary = zeros, multiplier, epilogue.rounding[0] * unit + unit // 2, unit
        stepped = -step, zeros + (not is_signed), top << self.common_shift - 1, zeros + 1
        return list(np.where(epilogue.is_step, stepped, ordinary))
