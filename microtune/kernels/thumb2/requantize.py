"""From a 32-bit sum to an int8 or int16 output, with TFLite Micro's bits, in few instructions.

With a multiplier M and a right shift s, the reference rounds twice:

    high   = (sum * M + 2**30) >> 31
    output = ((high + 2**(s - 1) - (high < 0)) >> s) + zero_point

A layer takes the shortest of three forms that is exact over its whole accumulator range.

rectified   The clamp discards negative results, so both roundings are one addition. 3 instructions.
signed      The carry flag brings in the sign. 5 instructions.
general     Any sum, multiplier and shift. 9 instructions.

A clamp narrower than the type adds two or three more.

The first two forms lose an instruction when they are `aligned`. The kernel then multiplies each
channel's sum by a power of two, its gain, such that all channels need the same right shift. That
shift is a constant, which SSAT applies for nothing.

Where the reference sums in 64 bits, it rounds once and uses only the multiplier's upper half. That
is the `wide` form. It has the rectified one's instructions, and needs sums that fit in 32 bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import Address, Register, Shifted, asr
from microtune.model.convolution import Convolution
from microtune.model.graph import Tensor
from microtune.model.quantization import rescale

Form = Literal["rectified", "signed", "general", "wide"]

_SUM_LIMIT = 2**30  # The short forms need one spare bit.
_LEAST_GAIN_BITS = 2  # With these, both roundings are within what SMMLA can add.


class Scaling(NamedTuple):
    """The registers that hold one channel's constants, in the order of the table's columns."""

    multiplier: Register
    offset: Register
    shift: Register


@dataclass(frozen=True, eq=False)
class Requantizer:
    """The arrays have an element for each channel."""

    requantization: tuple[np.ndarray, np.ndarray]  # Multipliers and shifts.
    sum_range: tuple[np.ndarray, np.ndarray]
    bias: np.ndarray  # What is added to the kernel's own sum. Sums may wrap on the way.
    output: Tensor
    output_range: tuple[int, int]
    is_wide: bool = False
    common_shift: int = 0  # Of every channel, once its sum has its gain. 0 unless aligned.

    @classmethod
    def of(cls, conv: Convolution) -> "Requantizer":
        """For a kernel that multiplies the stored inputs, and pads with the zero point."""
        return cls(
            conv.requantization,
            conv.accumulator_range,
            conv.folded_bias,
            conv.output,
            conv.output_range,
            conv.accumulator == "int64",
        )

    def aligned(self, most_bits: int, least_bits: int = _LEAST_GAIN_BITS) -> "Requantizer":
        """With gains of so many bits, if that is exact for every sum. If not, this one as it is."""
        if self.form not in ("rectified", "signed"):
            return self
        is_ordinary = ~self._is_step
        right = -self.requantization[1][is_ordinary].astype(np.int64)
        largest = np.maximum(-self.sum_range[0], self.sum_range[1])[is_ordinary]
        shifts = [
            shift
            for shift in range(
                right.max(initial=0) + least_bits, right.min(initial=16) + most_bits + 1
            )
            if np.all(largest * 2.0 ** (shift - right) < 2**31)
            and (abs(self.centre) + 2 * self.limit) << shift < 2**31
        ]
        # Layers with the same shift can share a routine, so round numbers come first.
        return replace(self, common_shift=max(shifts, key=lambda n: n & -n, default=0))

    @cached_property
    def gains(self) -> np.ndarray:
        """What the kernel has to multiply each channel's products by."""
        shift = self.requantization[1].astype(np.int64)
        if not self.common_shift:
            return np.ones_like(shift)
        return 1 << np.where(self._is_step, 0, self.common_shift + shift)

    @property
    def scaling_words(self) -> int:
        """How many of a `Scaling`'s registers `emit` reads."""
        return 2 if self.common_shift and self.form == "rectified" else 3

    @property
    def needs_spare(self) -> bool:
        """Whether `emit` needs one more register after those, which it overwrites."""
        return bool(self.common_shift) and self.form == "signed"

    @property
    def is_exact(self) -> bool:
        """Only the wide form has layers that it cannot do."""
        if not self.is_wide:
            return True
        (lowest, highest), right = self.sum_range, -1 - self.requantization[1].astype(np.int64)
        return bool(np.all((np.maximum(-lowest, highest) < 2**31) & self._can_shift_by(right)))

    def _can_shift_by(self, right: np.ndarray) -> np.ndarray:
        """The short forms add the zero point before they shift, and that must not overflow."""
        return (right >= 1) & (abs(2 * self.centre + 1) * 2.0 ** (right - 1) < _SUM_LIMIT)

    @property
    def output_bytes(self) -> int:
        return self.output.item_bytes

    @property
    def limit(self) -> int:
        return 1 << 8 * self.output_bytes - 1

    @cached_property
    def form(self) -> Form:
        if self.is_wide:
            return "wide"
        lowest, highest = self.sum_range
        right = -self.requantization[1]
        is_small = np.maximum(-lowest, highest) < _SUM_LIMIT
        is_ordinary = is_small & self._can_shift_by(right)
        if not np.all(is_ordinary | self._is_step):
            return "general"
        return "rectified" if self.output_range[0] >= self.output.zero_point else "signed"

    @property
    def facts(self) -> dict[str, int | bool | str]:
        low, high = self.output_range
        clamps = {"clamps_low": low > -self.limit, "clamps_high": high < self.limit - 1}
        return {"requantization": self.form, "scales_alike": self.scales_alike, **clamps}

    @cached_property
    def scales_alike(self) -> bool:
        """Whether one `Scaling` serves every channel."""
        return bool(np.all(self.table[:, 1:] == self.table[0, 1:]))

    @property
    def instructions(self) -> int:
        """About how many `emit` emits, each of one cycle."""
        low, high = self.output_range
        clamp = 3 if high < self.limit - 1 else 2 if low > -self.limit else 0
        scaling = {"rectified": 3, "wide": 3, "signed": 5, "general": 9}[self.form]
        return scaling - bool(self.common_shift) + clamp

    @cached_property
    def table(self) -> np.ndarray:
        """A row of int32 for each channel: what its sum starts from, then its `Scaling`."""
        head_start, *scaling = self._constants
        start = self.bias * self.gains + head_start
        return np.stack([start, *scaling[: self.scaling_words]], axis=1).astype(np.int32)

    def emit(self, asm: Thumb2Assembler, value: Register, scaling: Sequence[Register]) -> None:
        """Turn a sum into its output, in place. This changes the flags."""
        if self.common_shift:
            self._emit_aligned(asm, value, *scaling)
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
            near = self.centre if abs(self.centre) < 256 else 0
            asm.emit("adc" if near >= 0 else "sbc", value, value, near if near >= 0 else ~near)
            asm.add_constant(value, value, self.centre - near)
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

    def _emit_clamp(
        self, asm: Thumb2Assembler, value: Register, source: Register | Shifted
    ) -> None:
        """Slide each end of the output range to an end of the type, and saturate there."""
        low, high = self.output_range
        bits, top = 8 * self.output_bytes, self.limit - 1
        asm.ssat(value, bits, source)
        if (low, high) != (-self.limit, top):
            asm.add_constant(value, value, (low + self.limit) + (top - high))
            asm.ssat(value, bits, value)
            asm.add_constant(value, value, high - top)

    def store(self, asm: Thumb2Assembler, value: Register, address: Address) -> None:
        asm.emit("strb" if self.output_bytes == 1 else "strh", value, address)

    @property
    def centre(self) -> int:
        """The output's zero point, once the lowest output has slid to the type's lowest."""
        return self.output.zero_point - (self.output_range[0] + self.limit)

    @cached_property
    def _constants(self) -> np.ndarray:
        """Rows of head starts for the sums, multipliers, offsets and shifts."""
        multiplier, shift = (values.astype(np.int64) for values in self.requantization)
        if self.form == "general":
            # SMMLAR adds the sum back, so the doubled multiplier may wrap. The top bit of the
            # right shift says that it rounds, and a left shift of 32 stands for a zero multiplier.
            left = np.where(multiplier == 0, 32, np.maximum(shift, 0))
            right = np.where(shift < 0, 2**31 - shift, 0)
            return np.stack([np.zeros_like(left), 2 * multiplier, left, right])
        if self.form == "wide":
            upper, right = np.minimum((multiplier + 2**15) >> 16, 2**15 - 1), -1 - shift
            rounding = (2 * self.centre + 1) << (right - 1)
            return np.stack([np.zeros_like(right), upper << 16, rounding, right])
        right = np.where(self._can_shift_by(-shift), -shift, 1)
        rounding = (2 * self.centre + 1) << (right - 1)
        if self.common_shift:
            unit = self.gains // 2  # What 1 in `high` has become.
            ordinary = [np.zeros_like(unit), multiplier, rounding * unit + unit // 2, unit]
        elif self.form == "signed":
            # With the sum's top bit flipped, doubling it leaves a borrow where it is negative.
            ordinary = [np.full_like(right, 2**31), multiplier, rounding, right]
        else:
            ordinary = _rectified_constants(np.maximum(multiplier, 1), rounding, right)
        return np.where(self._is_step, self._step_constants(), ordinary)

    def _outputs(self, sums: np.ndarray) -> np.ndarray:
        outputs = rescale(sums, *self.requantization) + self.output.zero_point
        return np.clip(outputs, *self.output_range)

    @cached_property
    def _is_step(self) -> np.ndarray:
        """The channels with at most two outputs. Nearly dead ones are, and have extreme scales."""
        lowest, highest = self.sum_range
        never_wraps = (np.maximum(-lowest, highest) < 2**31) & (self.requantization[1] <= 0)
        is_narrow = highest - lowest < _SUM_LIMIT
        return never_wraps & is_narrow & (self._outputs(highest) - self._outputs(lowest) <= 1)

    def _step_constants(self) -> list[np.ndarray]:
        """Constants that give the higher output, less one where the sum is below the step."""
        step, above = self.sum_range
        top = self._outputs(above)
        while np.any(self._is_step & (step < above)):
            middle = (step + above) // 2
            reached = self._outputs(middle) == top
            step, above = np.where(reached, step, middle + 1), np.where(reached, middle, above)
        offset, zeros = top - self.output.zero_point + self.centre, np.zeros_like(top)
        if self.common_shift:
            is_signed = self.form == "signed"
            return [-step, zeros + (not is_signed), offset << self.common_shift - 1, zeros + 1]
        if self.form == "signed":
            return [2**31 - step, zeros, offset, zeros]
        return [-step, zeros + 1, offset, zeros]


def _rectified_constants(
    multiplier: np.ndarray, rounding: np.ndarray, right: np.ndarray
) -> list[np.ndarray]:
    """SMMLA adds only multiples of 2**32 to the product, and a head start supplies the rest.

    The multiplier is an odd number times 2**k, so a head start of 2**(30 - k), with one sign or
    the other, adds either odd multiple of 2**30 that may be needed, modulo 2**32.
    """
    wanted = 2**30 + (rounding << 31)
    head_start = 2**30 // (multiplier & -multiplier)
    head_start = np.where((wanted - head_start * multiplier) % 2**32, -head_start, head_start)
    return [head_start, multiplier, (wanted - head_start * multiplier) >> 32, right - 1]
