"""Requantising sums that arrive with one fixed gain, in two instructions and with no bias to add.

An int8 output has at most 255 steps as its sum rises. So a line that is only near the reference's
will do, if it passes through the same sums at each step:

    output = (((sum + start) * 2**11 * multiplier >> 32) + offset) >> shift

All channels have one shift. The offset is too coarse to place the line, so the start, which is
otherwise free within some range, supplies the rest. Both sides of every step are checked.
"""

from dataclasses import dataclass, field

import numpy as np

from microtune.kernels.epilogue import Epilogue
from microtune.kernels.thumb2.epilogue import Requantizer

GAIN_BITS = 11
SUM_BITS = 31 - GAIN_BITS  # A sum with its start is not negative, and has so many.
_FRACTION_BITS = 32 - GAIN_BITS  # Of the product, which are dropped before the offset is added.
_MOST_SHIFT = 22  # The outputs, so shifted, leave room for those that the clamp discards.
_NUDGES = 0, 1, -1, 2, -2, 3, -3  # Of a multiplier that has lost bits.
_MOST_STARTS = 4096
_FAR = 2**62


@dataclass(frozen=True, eq=False)
class FittedRequantizer(Requantizer):
    """Its table's starts come before the gain."""

    lines: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.int32))

    @property
    def table(self) -> np.ndarray:
        return self.lines


def fitted(epilogue: Epilogue, weights: np.ndarray) -> FittedRequantizer | None:
    """For int8 inputs. None if some channel's sums are too far apart, or it has no such line."""
    rows = weights.reshape(len(weights), -1).astype(np.int64)
    ends = -128 * rows, 127 * rows
    low, high = np.minimum(*ends).sum(1), np.maximum(*ends).sum(1)
    is_narrow = epilogue.output.dtype == "int8" and np.all(high - low < 2**SUM_BITS)
    if epilogue.form != "rectified" or not is_narrow or np.any(epilogue.largest >= 2**31):
        return None
    levels, steps = _steps(epilogue, low, high)
    is_sloped = np.sum((low < steps) & (steps <= high), axis=0) > 1
    least_right = int((-epilogue.shifts[is_sloped]).min(initial=_MOST_SHIFT))
    shift = min(GAIN_BITS - 1 + least_right, _MOST_SHIFT)
    slopes = epilogue.multipliers * 2.0 ** (epilogue.shifts + shift + 1 - GAIN_BITS)
    # A channel with one step or none may take any line that rises by less than 1 in all.
    multipliers = np.rint(np.where(is_sloped, slopes, 2**shift)).astype(np.int64)
    heights, lines = levels << shift + _FRACTION_BITS, []
    for channel, multiplier in enumerate(multipliers.tolist()):
        sums = steps[:, channel], int(low[channel]), int(high[channel])
        nearby = (multiplier + nudge for nudge in _NUDGES if 0 < multiplier + nudge < 2**31)
        if not (line := next(filter(None, (_line(heights, *sums, m) for m in nearby)), None)):
            return None
        lines.append(line)
    return FittedRequantizer(epilogue, shift + 1, lines=np.array(lines).astype(np.int32))


def _steps(epilogue: Epilogue, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each output but the lowest, counted from the centre, and for each of those and each channel
    the least sum that reaches it. That is `high + 1` if none does."""
    least, most = epilogue.output_range
    outputs = np.arange(least + 1, most + 1)[:, None]
    below = np.tile(low - 1, (len(outputs), 1))
    for bit in reversed(range(SUM_BITS + 1)):
        probe = np.minimum(below + (1 << bit), high)
        below = np.where(epilogue.outputs(probe + epilogue.bias) < outputs, probe, below)
    return outputs[:, 0] - epilogue.output.zero_point + epilogue.centre, below + 1


def _line(
    heights: np.ndarray, steps: np.ndarray, low: int, high: int, multiplier: int
) -> tuple[int, int, int] | None:
    """A start, the multiplier and an offset, by which the product reaches each height at its step
    and no sooner."""
    gaps = heights - steps * multiplier
    least = int(gaps[steps <= high].max(initial=-_FAR))
    bound = int(gaps[steps > low].min(initial=_FAR)) + multiplier
    least = least if least > -_FAR else bound - (1 << _FRACTION_BITS)
    starts = np.arange(-low, min(2**SUM_BITS - high, _MOST_STARTS - low))
    offsets = -((starts * multiplier - least) >> _FRACTION_BITS)
    is_exact = starts * multiplier + (offsets << _FRACTION_BITS) < bound
    tops = ((starts + high) * multiplier >> _FRACTION_BITS) + offsets
    found = np.flatnonzero(is_exact & (offsets >= -(2**31)) & (tops < 2**31))
    return (int(starts[found[0]]), multiplier, int(offsets[found[0]])) if found.size else None
