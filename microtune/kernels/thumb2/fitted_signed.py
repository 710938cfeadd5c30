"""Requantising with no ReLU in three instructions, from two constants for each channel.

The reference's steps lie on two lines, since it takes 1 from a negative value before it shifts. So
the offset has one bit that a negative sum clears:

    x      = sum * 256 + start
    output = ((x * multiplier >> 32) + (offset & ~(x >>> 24))) >> shift

All channels have one shift. The offset's low byte is kept for that bit, so the start places the
lines. It can move by half a step, since either line will do between the two steps round zero.
Both sides of every step are checked.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from microtune.kernels.epilogue import Epilogue
from microtune.kernels.thumb2.epilogue import Requantizer
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import Register, asr, lsr
from microtune.model.quantization import least_rescaled_to

GAIN_BITS = 8  # What int16 has to spare for an int8 weight.
_SIGN_SHIFT, _TOP_BIT = 24, 7  # They bring the sign down to the offset's low byte.
_MOST_SHIFT = 20
_MOST_MOVES = 64  # Of the offset, each way.
# Of a multiplier. A slope that is a little off may leave more room between the steps.
_NUDGES = 0, *(sign * size for size in (1, 2, *range(4, 64, 4), 96, 128, 256) for sign in (1, -1))
_FAR = 2**61


@dataclass(frozen=True, eq=False, kw_only=True)
class SignedRequantizer(Requantizer):
    lines: np.ndarray  # Each channel's start, multiplier and offset. The start has no bias in it.
    common_gain_bits: ClassVar[int] = GAIN_BITS

    @property
    def gains(self) -> np.ndarray:
        return np.full(len(self.lines), 1 << GAIN_BITS)

    @property
    def scaling_words(self) -> int:
        return 2

    @property
    def instructions(self) -> int:
        return super().instructions - 1

    def _constants(self) -> list[np.ndarray]:
        return list(self.lines.T)

    def emit(self, asm: Thumb2Assembler, value: Register, scaling: Sequence[Register]) -> None:
        multiplier, offset, spare = scaling
        asm.bic(spare, offset, lsr(value, _SIGN_SHIFT))
        asm.smmla(value, value, multiplier, spare)
        self._emit_clamp(asm, value, asr(value, self.common_shift - 1))


def fitted_signed(epilogue: Epilogue) -> SignedRequantizer | None:
    """None if some channel's sums are too large, or its scale too small, or it has no such line."""
    if epilogue.form != "signed" or epilogue.output.dtype != "int8":
        return None
    is_step, right = epilogue.is_step, -epilogue.shifts
    shift = _TOP_BIT + int(right[~is_step].min(initial=_MOST_SHIFT - _TOP_BIT))
    bits = np.where(is_step, _TOP_BIT, shift - right)
    if np.any(bits < 0):
        return None
    # A channel with one step or none is a comparison with that step.
    step, top = epilogue.steps
    lines = np.stack([-step << GAIN_BITS, np.ones_like(top), top << shift], axis=1)
    steps = least_rescaled_to(_levels(epilogue), epilogue.multipliers, np.where(is_step, 1, right))
    nearest = np.rint(epilogue.multipliers * 2.0 ** (bits - _TOP_BIT)).astype(np.int64)
    is_found = is_step.copy()
    for nudge in _NUDGES:
        if (left := np.flatnonzero(~is_found)).size:
            multipliers = np.minimum(nearest[left] + nudge, 2**31 - 1)
            lines[left], is_found[left] = _lines(epilogue, left, steps, multipliers, shift)
    # The bit of x that meets the offset's has to be a copy of the sign.
    ends = (np.stack([epilogue.lowest, epilogue.highest]) << GAIN_BITS) + lines[:, 0]
    if np.any(np.maximum(ends, ~ends) >> _SIGN_SHIFT + bits):
        return None
    sums = np.clip(np.vstack([steps - 1, steps, step - 1, step]), epilogue.lowest, epilogue.highest)
    if not np.array_equal(_outputs(epilogue, lines, shift, sums), epilogue.outputs(sums)):
        return None
    return SignedRequantizer(epilogue, shift + 1, lines=lines)


def _levels(epilogue: Epilogue) -> np.ndarray:
    """A column of each output but the lowest, counted from the zero point."""
    low, high = epilogue.output_range
    return np.arange(low + 1, high + 1)[:, None] - epilogue.output.zero_point


def _lines(
    epilogue: Epilogue, channels: np.ndarray, steps: np.ndarray, multipliers: np.ndarray, shift: int
) -> tuple[np.ndarray, np.ndarray]:
    """For those channels, lines that reach each level at its step and no sooner, and which do."""
    levels, steps = _levels(epilogue), steps[:, channels]
    units, slopes = 1 << shift + epilogue.shifts[channels], multipliers << GAIN_BITS
    gaps = ((levels << shift) - units * (levels > 0) << 32) - steps * slopes
    matters = (epilogue.lowest[channels] < steps) & (steps <= epilogue.highest[channels])
    least = np.where(matters, gaps, -_FAR).max(axis=0)
    bound = np.where(matters, gaps, _FAR).min(axis=0) + slopes
    grain = _TOP_BIT + 1
    most = min(7 << shift - grain >> 4, _MOST_MOVES)
    moves = np.array(sorted(range(-most, most + 1), key=abs))[:, None]
    offsets = (1 << shift - 1 >> grain) + moves << grain
    starts = -(((offsets << 32) - least) // multipliers)
    is_exact = starts * multipliers + (offsets << 32) < bound
    best = is_exact.argmax(axis=0)
    offset = offsets[best, 0] + units + (epilogue.centre << shift)
    start = starts[best, np.arange(len(channels))]
    return np.stack([start, multipliers, offset], axis=1), np.asarray(is_exact.any(axis=0))


def _outputs(epilogue: Epilogue, lines: np.ndarray, shift: int, sums: np.ndarray) -> np.ndarray:
    """What the instructions give."""
    start, multiplier, offset = lines.T
    x = (sums << GAIN_BITS) + start
    high = (x * multiplier >> 32) + (offset & ~(x % 2**32 >> _SIGN_SHIFT))
    outputs = (high >> shift) - epilogue.centre + epilogue.output.zero_point
    return np.asarray(np.clip(outputs, *epilogue.output_range))
