"""An int8 `Epilogue` with no long multiply and no branch.

A channel's output is a staircase in its sum, of at most 255 steps. The sum is first clamped to the
stairs, which leaves it few bits, so its products with short pieces of the multiplier fit in a word:

    v = min(-run - min(total, 0), 0)        total is bottom - sum, and v is from -run to 0
    y = v * high + (v * low >> bits) + offset
    output = y >> 24

`y` never falls as the sum rises. So where it is right on both sides of every step, it is right for
every sum, and the fit checks just that. A layer has as few pieces as pass. The reference rounds
negative results the other way, so a layer that keeps those has a second offset for them.
"""

from dataclasses import dataclass

import numpy as np

from microtune.kernels.epilogue import Epilogue
from microtune.kernels.schedule import Facts
from microtune.kernels.thumb1_rv32.arithmetic import keep_negative
from microtune.kernels.thumb1_rv32.epilogue import Constants, Requantizer
from microtune.machine.assembler import Assembler
from microtune.machine.operands import Register
from microtune.model.quantization import rescale
from microtune.targets.work import Work, ops

_FRACTION_BITS = 24
_MOST_LOWER_BITS = 38  # Of all the lower pieces, so that a slope fits in int64.
_NUDGES = (0, 1, -1, 2, -2, 3, -3)  # Of the slope, where the nearest one misses a step.
_FAR = 2**40


@dataclass(frozen=True, eq=False)
class Staircase(Requantizer):
    """A row of `table` is -run, the pieces from the lowest, the offset, and if the layer
    `is_signed`, the `v` of a sum of zero and what the offset gains below it."""

    pieces: int
    bits: int
    is_signed: bool
    results: np.ndarray | None = None  # What is stored for each output, as an unsigned byte.

    @property
    def facts(self) -> Facts:
        return {"pieces": self.pieces, "signed": self.is_signed, "scales_alike": self.scales_alike}

    @property
    def temporaries(self) -> int:
        return 1 if self.pieces == 2 and not self.is_signed else 2

    @property
    def copied_columns(self) -> range:
        return range(1, self.pieces + 2)

    def work(self, core: type[Assembler]) -> Work:
        work = ops(multiply=self.pieces, alu=5 + 2 * self.pieces + 4 * self.is_signed, store=1)
        return work if self.results is None else work + ops(alu=1, load=1, load_run=1)

    def apply(self, asm: Assembler, total: Register, row: Constants) -> Register:
        with asm.borrow("sign") as (sign,):
            keep_negative(asm, total, sign)
        value = row.combined("sub", total)
        keep_negative(asm, value, total)
        asm.release(total)
        line = row.combined("mul", value)
        for piece in range(2, self.pieces + 1):
            if self.is_signed or piece < self.pieces:
                product = row.combined("mul", value)
            else:
                row.update("mul", product := value)
            asm.shift("asr", line, line, self.bits)
            asm.compute("add", line, line, product)
            asm.release(product)
        row.update("add", line)
        if self.is_signed:
            row.update("sub", value)
            asm.shift("asr", value, value, 31)
            row.update("and", value)
            asm.compute("add", line, line, value)
            asm.release(value)
        asm.shift("lsr", line, line, _FRACTION_BITS)
        if self.results is not None:
            asm.look_up(line, self.results)
        return line


def fit_staircase(epilogue: Epilogue) -> Staircase | None:
    """None where sums may wrap, or where a factor above one makes steps of more than one."""
    lowest, highest = epilogue.lowest[:, None], epilogue.highest[:, None]
    multiplier, shift = epilogue.multipliers[:, None], epilogue.shifts[:, None]
    is_int8 = epilogue.output.dtype == "int8" and not epilogue.is_wide
    if not is_int8 or epilogue.largest.max() >= 2**30 or shift.max() > 0:
        return None
    if np.ptp(multiplier) == np.ptp(shift) == 0:
        lowest, highest = lowest.min(keepdims=True), highest.max(keepdims=True)
        multiplier, shift = multiplier[:1], shift[:1]
    zero_point, (low, high) = epilogue.output.zero_point, epilogue.output_range

    def outputs(sums: np.ndarray) -> np.ndarray:
        return np.clip(rescale(sums, multiplier, shift) + zero_point, low, high)

    first, last = outputs(lowest), outputs(highest)
    levels = np.minimum(first + np.arange(1, 256), last) - zero_point
    steps = np.where(first < last, _least_sums(levels, multiplier, -shift), lowest)
    bottom, top = np.maximum(steps[:, :1] - 1, lowest), steps[:, -1:]
    sums = np.clip(np.hstack([steps - 1, steps, 0 * top - 1, 0 * top]), bottom, top)
    run, factors = top - bottom, np.ldexp(multiplier, shift - 31)
    for pieces in (2, 3, 4):
        bits = min(31 - int(run.max()).bit_length(), _MOST_LOWER_BITS // (pieces - 1))
        for is_signed in (False, True)[: 1 + (low < zero_point)]:
            points = sums - top, outputs(sums), (sums < 0) & is_signed
            if bits > 0 and (line := _line(factors, pieces, bits, *points)):
                *parts, above, below = line
                signs = [np.clip(-top, -run, 1), below - above] if is_signed else []
                table = np.hstack([-run, *parts, above, *signs])
                starts = bottom[:, 0] - epilogue.bias
                return Staircase(starts, table, "int8", pieces, bits, is_signed)
    return None


def _least_sums(levels: np.ndarray, multiplier: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The inverse of `rescale`."""
    rounding = np.where(right > 0, (1 << right >> 1) - (levels <= 0), 0)
    products = (np.clip((levels << right) - rounding, -(2**31), 2**31) << 31) - 2**30
    return -(-products // np.maximum(multiplier, 1))


def _line(
    factors: np.ndarray,
    pieces: int,
    bits: int,
    values: np.ndarray,
    outputs: np.ndarray,
    is_below: np.ndarray,
) -> list[np.ndarray] | None:
    """Columns of pieces, then of the two offsets, that take all the values to their outputs."""
    lower_bits = bits * (pieces - 1)
    nearest = np.rint(np.ldexp(factors, _FRACTION_BITS + lower_bits)).astype(np.int64)
    found, missed = np.zeros((pieces + 2, *factors.shape), np.int64), np.arange(len(factors))
    for nudge in _NUDGES:
        slope = np.maximum(nearest[missed] + nudge, 1 << lower_bits)
        parts = [slope >> at & (1 << bits) - 1 for at in range(0, lower_bits, bits)]
        parts.append(slope >> lower_bits)
        line = np.zeros_like(slope)
        for part in parts:
            line = (line >> bits) + values[missed] * part
        least = (outputs[missed] << _FRACTION_BITS) - line  # The offset that each point needs.
        sides = ~is_below[missed], is_below[missed]
        offsets = [least.max(1, keepdims=True, where=side, initial=-_FAR) for side in sides]
        found[:, missed] = *parts, *offsets
        excess = np.where(is_below[missed], offsets[1], offsets[0]) - least
        missed = missed[excess.max(1) >= 1 << _FRACTION_BITS]
        if not len(missed):
            return list(found)
    return None
