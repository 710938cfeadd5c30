"""Any integer `Epilogue`, as the reference works it out, from products of 16-bit halves.

With a sum `x = xh * 2**16 + xl` and a multiplier `m = mh * 2**16 + ml`, whose halves are signed:

    (x * m + 2**30) >> 31  =  2 * xh * mh + ((xh * ml + xl * mh + (xl * ml >> 16) + 2**14) >> 15)

Each of the two cross products is at most 2**30, and the first is less where |xh| < 2**15, so
nothing overflows. A wide layer's multiplier has only an upper half, which saves two products.
"""

from dataclasses import dataclass

import numpy as np

from microtune.kernels.epilogue import Epilogue
from microtune.kernels.schedule import Facts
from microtune.kernels.thumb1_rv32.arithmetic import clamp, sign_extend
from microtune.kernels.thumb1_rv32.epilogue import Constants, Requantizer
from microtune.machine.assembler import Assembler
from microtune.machine.operands import DATUM_BYTES, Datum, Register
from microtune.targets.work import Work, ops

_LARGEST = 2**31 - 2**15  # From here, the upper half of a sum is 2**15.
_LARGEST_AMPLIFIED = 2**30  # It is doubled before the shift that rounds.


@dataclass(frozen=True, eq=False)
class Rescaler(Requantizer):
    """A row of `table` is [left shift][-ml][-mh][right shift, before the one that rounds].

    Only a layer that `amplifies` has the first, and a wide one lacks the second.
    """

    zero_point: int
    output_range: tuple[int, int]
    is_wide: bool
    amplifies: bool  # Some channel has no right shift.

    @property
    def facts(self) -> Facts:
        return {"rescaler_words": self.words, "scales_alike": self.scales_alike}

    @property
    def temporaries(self) -> int:
        return 2 if self.is_wide else 3

    def work(self, core: type[Assembler]) -> Work:
        rounding = ops(multiply=2, alu=8 + 2 * self.amplifies)
        each = ops(multiply=2, alu=11 + 2 * (not core.overwrites_operand), branch=1, store=1)
        return each + (not self.is_wide) * rounding

    def apply(self, asm: Assembler, total: Register, row: Constants) -> Register:
        def shift(on_thumb: str, on_risc_v: str) -> None:
            bits = row.taken()
            asm.emit(on_thumb if on_thumb in asm.opcodes else on_risc_v, total, total, bits)
            asm.release(bits)

        with asm.borrow(*["low", "cross"][: self.temporaries - 1]) as (low, *cross):
            if self.amplifies:
                shift("lsls", "sll")
            sign_extend(asm, low, total, 16)
            asm.compute("sub", total, total, low)
            asm.shift("asr", total, total, 16)
            if self.is_wide:
                _by_upper_half(asm, total, low, row)
                asm.shift("asr", low, low, 16)
            else:
                _multiply_high(asm, total, low, cross[0], row)
                if self.amplifies:  # The shift that rounds halves it again.
                    asm.shift("lsl", total, total, 1)
                asm.shift("asr", low, total, 31)
            asm.compute("add", total, total, low)
        shift("asrs", "sra")
        asm.add_constant(total, total, 1)
        asm.shift("asr", total, total, 1)
        asm.add_constant(total, total, self.zero_point)
        clamp(asm, total, *self.output_range, 8 * DATUM_BYTES[self.dtype])
        return total


def _by_upper_half(asm: Assembler, high: Register, low: Register, row: Constants) -> None:
    half = row.taken()
    for register in (low, high):
        asm.compute("mul", register, register, half)
    asm.release(half)


def _multiply_high(
    asm: Assembler, high: Register, low: Register, cross: Register, row: Constants
) -> None:
    """The result replaces `high`."""
    half = row.taken()
    asm.compute("mul", cross, low, half)
    asm.compute("mul", half, half, high)
    asm.shift("asr", cross, cross, 16)
    asm.compute("add", cross, cross, half)
    asm.release(half)
    _by_upper_half(asm, high, low, row)
    asm.compute("add", cross, cross, low)
    asm.shift("asr", cross, cross, 14)
    asm.add_constant(cross, cross, 1)
    asm.shift("asr", cross, cross, 1)
    asm.shift("lsl", high, high, 1)
    asm.compute("add", high, high, cross)


def fit_rescaler(epilogue: Epilogue) -> Rescaler | None:
    """None where a sum is too large, before or after its left shift."""
    shifts, multipliers = epilogue.shifts, epilogue.multipliers
    amplifies = bool(shifts.max() >= 0)
    left, right = np.maximum(shifts, 0), np.maximum(-shifts, 0) - (not amplifies)
    limit = _LARGEST_AMPLIFIED if amplifies else _LARGEST
    if not epilogue.fits_32_bits or np.any(np.ldexp(epilogue.largest, left) >= limit):
        return None
    if epilogue.is_wide:
        columns = [-(epilogue.line.multiplier >> 16), right - 1]
    else:
        upper = (2**15 - multipliers) >> 16
        columns = [left] * amplifies + [-multipliers - (upper << 16), upper, right]
    table = np.stack(columns, 1)
    table = table[:1] if np.all(table == table[0]) else table
    dtype: Datum = "int8" if epilogue.output.dtype == "int8" else "int16"
    form = epilogue.output.zero_point, epilogue.output_range, epilogue.is_wide, amplifies
    return Rescaler(-epilogue.bias, table, dtype, *form)
