"""An int8 `Epilogue` with no long multiply.

A channel's output is a staircase in its sum, of at most 255 steps. The sum is first clamped to the
stairs, which leaves it few bits, so its products with short pieces of the multiplier fit in a word:

    v = clamp(total, 0, run) - run          total is top - sum, and v is from -run to 0
    y = v * -high + (v * -low >> bits) + offset
    output = y >> 24

`y` never falls as the sum rises. So where it is right on both sides of every step, it is right for
every sum, and the fit checks just that. A layer has as few pieces as pass.

The reference rounds negative results the other way. A layer that keeps those counts `y` from its
zero point, so adding the offset wraps just where they end, and a lift is then added too.
"""

from dataclasses import dataclass, replace

import numpy as np

from microtune.kernels.epilogue import Epilogue
from microtune.kernels.schedule import Facts
from microtune.kernels.thumb1_rv32.epilogue import Constants, Requantizer
from microtune.machine.assembler import Assembler
from microtune.machine.operands import Register
from microtune.model.quantization import least_rescaled_to, rescale
from microtune.targets.work import Work, flash_lookups, ops

_FRACTION_BITS = 24
_MOST_LOWER_BITS = 38  # Of all the lower pieces, so that a slope fits in int64.
_NUDGES = (0, 1, -1, 2, -2, 3, -3)  # Of the slope, where the nearest one misses a step.
_FAR = 2**40


@dataclass(frozen=True, eq=False)
class Staircase(Requantizer):
    """A row of `table` is -run, the negated pieces from the lowest, the offset, and if the layer
    `is_signed`, the lift. Last comes where the channel's `results` are, if it has its own."""

    pieces: int
    bits: int
    is_signed: bool
    origin: int  # The output that `y` is counted from.
    results: np.ndarray | None = None  # What is stored for each upper byte of `y`.

    @property
    def facts(self) -> Facts:
        return {"pieces": self.pieces, "signed": self.is_signed, "scales_alike": self.scales_alike}

    @property
    def temporaries(self) -> int:
        return 1 if self.pieces == 2 and not self.is_signed else 2

    def with_table(self, table: np.ndarray) -> "Staircase":
        """The table is an `Epilogue`'s."""
        results = np.roll(table, 128 - self.origin, -1)
        if table.ndim == 1:
            return replace(self, results=results)
        results, numbers = np.unique(results, axis=0, return_inverse=True)
        rows = np.broadcast_to(self.table, (len(table), self.words))
        return replace(self, table=np.column_stack([rows, 256 * numbers]), results=results)

    def work(self, core: type[Assembler]) -> Work:
        """A ReLU cuts about half of its sums, and half of a signed layer's are lifted."""
        skips = ops(branch=1.5, alu=1) if self.is_signed else ops(branch=0.5, alu=1.5)
        work = ops(multiply=self.pieces, alu=1 + 2 * self.pieces, store=1) + skips
        if self.results is None:
            return work + ops(alu=bool(self.origin))
        if self.results.ndim == 1:
            return work + ops(alu=1, load=1, load_run=1)
        return (
            work
            + ops(alu=1 + (not core.overwrites_operand), load=2, load_run=2)
            + flash_lookups(self.results.nbytes, 1)
        )

    def apply(self, asm: Assembler, total: Register, row: Constants) -> Register:
        with row.read() as least, asm.when_sum_wraps(total, least):
            asm.shift("asr", total, total, 31)
            asm.compute("and", total, total, least)
        line = row.combined("mul", total)
        for piece in range(2, self.pieces + 1):
            if piece < self.pieces:
                product = row.combined("mul", total)
            else:
                row.update("mul", product := total)
            asm.shift("lsr", line, line, self.bits)
            asm.compute("add", line, line, product)
            asm.release(product)
        if self.is_signed:
            with (
                row.read() as offset,
                row.read(may_be_high=True) as lift,
                asm.when_sum_wraps(line, offset),
            ):
                asm.compute("add", line, line, lift)
        else:
            row.update("add", line)
        asm.shift("lsr", line, line, _FRACTION_BITS)
        if self.results is None:
            asm.add_constant(line, line, self.origin)
            return line
        if self.results.ndim > 1:
            row.update("add", line)
        asm.look_up(line, self.results.ravel())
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
    steps = np.where(first < last, least_rescaled_to(levels, multiplier, -shift), lowest)
    top = steps[:, -1:]
    bottom = np.minimum(np.maximum(steps[:, :1] - 1, lowest), top - 1)  # Adding 0 would never wrap.
    sums = np.clip(np.hstack([steps - 1, steps]), lowest, top)
    run, factors = top - bottom, np.ldexp(multiplier, shift - 31)
    for pieces in (2, 3, 4):
        bits = min(32 - int(run.max()).bit_length(), _MOST_LOWER_BITS // (pieces - 1))
        for is_signed in (False, True)[: 1 + (low < zero_point)]:
            origin = zero_point * is_signed
            points = sums - bottom, outputs(sums) - origin, is_signed
            if bits > 0 and (line := _line(factors, pieces, bits, *points)):
                *parts, above, below = line
                offsets = [below, above - below] if is_signed else [above]
                table = np.hstack([-run, *(-part for part in parts), *offsets])
                starts = top[:, 0] - epilogue.bias
                return Staircase(starts, table, "int8", pieces, bits, is_signed, origin)
    return None


def _line(
    factors: np.ndarray,
    pieces: int,
    bits: int,
    values: np.ndarray,
    outputs: np.ndarray,
    is_signed: bool,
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
        above, below, is_exact = _offsets(line, outputs[missed], is_signed)
        found[:, missed] = *parts, above, below
        missed = missed[~is_exact]
        if not len(missed):
            return list(found)
    return None


def _offsets(line: np.ndarray, outputs: np.ndarray, is_signed: bool) -> tuple[np.ndarray, ...]:
    """Each channel's least for its outputs from 0 up, and for the rest, and whether they serve."""
    least = (outputs << _FRACTION_BITS) - line  # The offset that each point needs.
    is_below = (outputs < 0) & is_signed
    # The lower offset has to reach 0 as well, or adding it would not wrap there.
    below = np.where(is_below, least, -line).max(1, keepdims=True)
    above = least.max(1, keepdims=True, where=~is_below, initial=-_FAR)
    above = np.where(is_below.all(1, keepdims=True), below, above)
    below = np.where(is_below.any(1, keepdims=True), below, above)
    excess = np.where(is_below, below, above) - least
    return above, below, excess.max(1) < 1 << _FRACTION_BITS
