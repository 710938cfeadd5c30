"""An `Epilogue` on Helium, for vectors of four channels' sums.

In place of a right shift and two comparisons, a saturating left shift takes an integer output to
the top of its lane, and so clamps it too:

    vmulh.s32  sums, sums, multipliers
    vadd.i32   sums, sums, offsets
    vqshl.s32  sums, sums, shifts       24 less the right shift
    vshr.s32   sums, sums, #24
    vstrb.32   sums, [output]
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from microtune.kernels.epilogue import Epilogue
from microtune.kernels.helium.gather import VECTOR_BYTES
from microtune.machine.isa.helium import HeliumAssembler
from microtune.machine.operands import Register, at

LANES = 4
_STORES = {"int8": "vstrb.32", "int16": "vstrh.32", "float32": "vstrw.32"}


class Step(NamedTuple):
    """One instruction for each vector, with a constant for each channel or an immediate."""

    mnemonic: str
    constants: np.ndarray | int
    lowers_negatives: bool = False  # By one, so that halves round away from zero.


_ADD_SIGN = Step("vshr.s32", 31)  # The result is added to the vector.


@dataclass(frozen=True, eq=False)
class Finish:
    starts: np.ndarray  # What each channel's sum starts from.
    steps: tuple[Step, ...]
    dtype: str

    @classmethod
    def of(cls, epilogue: Epilogue) -> "Finish":
        if epilogue.form != "float":
            return cls(*_integer_steps(epilogue), epilogue.output.dtype)
        bounds = zip(("vmaxnm.f32", "vminnm.f32"), epilogue.bounds, strict=True)
        steps = (
            Step(mnemonic, np.full(len(epilogue.bias), bound, np.float32).view(np.int32))
            for mnemonic, bound in bounds
            if np.isfinite(bound)
        )
        return cls(epilogue.bias.astype(np.float32).view(np.int32), tuple(steps), "float32")

    @cached_property
    def table(self) -> np.ndarray:
        """The starts, and then a row for each step that has constants."""
        rows = (step.constants for step in self.steps if isinstance(step.constants, np.ndarray))
        return np.stack([self.starts, *rows]).astype(np.int32)

    @property
    def name(self) -> str:
        return " ".join(step.mnemonic for step in self.steps)

    @property
    def needs_two_spares(self) -> bool:
        """Otherwise `emit` may be given the same register twice."""
        return any(step.lowers_negatives for step in self.steps)

    @property
    def store(self) -> str:
        return _STORES[self.dtype]

    @cached_property
    def instructions(self) -> int:
        """For each vector, with its store."""
        return 1 + sum(1 + 2 * step.lowers_negatives + (step is _ADD_SIGN) for step in self.steps)

    def emit_with_starts(
        self,
        asm: HeliumAssembler,
        values: Sequence[Register],
        table: Register,
        offset: int,
        spares: Sequence[Register],
    ) -> None:
        """As `emit`, for sums that started from zero."""
        asm.emit("vldrw.u32", spares[0], at(table, offset))
        for value in values:
            asm.emit("vadd.i32", value, value, spares[0])
        self.emit(asm, values, table, offset, spares)

    def emit(
        self,
        asm: HeliumAssembler,
        values: Sequence[Register],
        table: Register,
        offset: int,
        spares: Sequence[Register],
    ) -> None:
        """For sums of the same channels, whose starts are at `offset` from the table."""
        constant, other = spares
        for step in self.steps:
            operand: Register | int
            if isinstance(step.constants, np.ndarray):
                offset += VECTOR_BYTES
                constant, other = other, constant
                asm.emit("vldrw.u32", operand := constant, at(table, offset))
            else:
                operand = step.constants
            for value in values:
                if step is _ADD_SIGN:
                    asm.emit(step.mnemonic, other, value, operand)
                    asm.emit("vadd.i32", value, value, other)
                elif not step.lowers_negatives:
                    asm.emit(step.mnemonic, value, value, operand)
                elif step.mnemonic == "vrshl.s32":  # Only where it shifts, by a negative number.
                    asm.vand(other, value, operand)
                    asm.emit("vshr.s32", other, other, 31)
                    asm.emit("vqadd.s32", value, value, other)
                    asm.emit(step.mnemonic, value, value, operand)
                else:
                    asm.emit("vshr.s32", other, value, 31)
                    asm.emit(step.mnemonic, value, value, operand)
                    asm.emit("vadd.i32", value, value, other)


def _integer_steps(epilogue: Epilogue) -> tuple[np.ndarray, tuple[Step, ...]]:
    spare_bits, each = 32 - 8 * epilogue.output.item_bytes, np.ones_like(epilogue.shifts)
    if epilogue.form == "general":
        starts, multipliers, shifts = epilogue.bias, epilogue.multipliers, epilogue.shifts
        steps = [
            Step("vshl.s32", np.maximum(shifts, 0)),
            Step("vqrdmulh.s32", multipliers),
            Step("vrshl.s32", np.minimum(shifts, 0), lowers_negatives=True),
            Step("vqadd.s32", epilogue.centre * each),
            Step("vqshl.s32", spare_bits),
        ]
    else:
        (start, multipliers, offsets, rights), is_signed = epilogue.line, epilogue.form == "signed"
        starts = epilogue.bias + start
        # A step's product is zero, so it needs the sum's own sign, and a register to keep that.
        has_steps = is_signed and bool(epilogue.is_step.any())
        steps = [
            Step("vqrdmulh.s32" if is_signed else "vmulh.s32", multipliers, has_steps),
            *[_ADD_SIGN] * (is_signed and not has_steps),
            Step("vadd.i32", offsets),
            Step("vqshl.s32", spare_bits - rights),
        ]
    steps.append(Step("vshr.s32", spare_bits))
    (low, high), limit = epilogue.output_range, epilogue.limit
    if low > -limit:
        steps.append(Step("vadd.i32", (low + limit) * each))
    if (low, high) != (-limit, limit - 1):
        steps.append(Step("vmin.s32", high * each))
    return starts, tuple(steps)
