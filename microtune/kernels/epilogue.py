"""What a layer does to each sum before it is stored: add a bias, requantise, clamp, look up.

An `Epilogue` is a value, analysed here once for each layer. Each instruction set's folder has an
`epilogue.py` that emits it, and tiles leave all of that work to those. So a step that is fused
into layers is a field here and a few instructions in each of those files.

With a multiplier M and a right shift s, TFLite Micro rounds twice:

    high   = (sum * M + 2**30) >> 31
    output = ((high + 2**(s - 1) - (high < 0)) >> s) + zero_point

A layer's `form` is the shortest that gives those bits for every sum that it can have.

rectified   The clamp discards negative results, so both roundings are one addition.
signed      Negative results are kept, so the sum's sign is added too.
general     Any sum, multiplier and shift.
wide        The reference sums in 64 bits, rounds once, and uses only the multiplier's upper half.
            It takes the rectified form's instructions, and needs sums that fit in 32 bits.
float       There is nothing to requantise.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from microtune.model.convolution import Convolution
from microtune.model.graph import Node, Tensor
from microtune.model.quantization import (
    ACTIVATION_BOUNDS,
    activation_range,
    quantize_multiplier,
    rescale,
)
from microtune.ops.expressions import fused_activation

Form = Literal["rectified", "signed", "general", "wide", "float"]

_SUM_LIMIT = 2**30  # The short forms need one spare bit.
_no_channels = partial(np.zeros, 0, np.int64)
_of_node: "WeakKeyDictionary[Node, Epilogue]" = WeakKeyDictionary()


class Line(NamedTuple):
    """Each channel's constants in a short form. With `x = sum + start`, the output before its
    clamp is:

        rectified, wide   ((x * multiplier >> 32) + offset) >> right
        signed            ((x * multiplier + 2**30 >> 31) + offset - (x < 0)) >> right

    The output is counted from the epilogue's `centre`, in place of the zero point.
    """

    start: np.ndarray
    multiplier: np.ndarray
    offset: np.ndarray
    right: np.ndarray


@dataclass(frozen=True, eq=False)
class Epilogue:
    """The arrays have an element for each channel. A float layer has only the bias."""

    output: Tensor
    activation: str
    bias: np.ndarray  # What is added to the kernel's own sum. Integer sums may wrap on the way.
    multipliers: np.ndarray = field(default_factory=_no_channels)  # As `rescale` takes them.
    shifts: np.ndarray = field(default_factory=_no_channels)
    lowest: np.ndarray = field(default_factory=_no_channels)  # Of the sum with its bias.
    highest: np.ndarray = field(default_factory=_no_channels)
    is_wide: bool = False
    # What is stored for each int8 output, from that for -128. It may have a row for each channel.
    table: np.ndarray | None = None

    @classmethod
    def of(cls, node: Node) -> "Epilogue":
        """For a convolution that multiplies the stored inputs, and pads with the zero point."""
        if node not in _of_node:
            conv = Convolution.of(node)
            if conv.accumulator == "float32":
                _of_node[node] = cls(conv.output, conv.activation, conv.bias)
            else:
                multipliers, shifts = (each.astype(np.int64) for each in conv.requantization)
                arrays = conv.folded_bias, multipliers, shifts, *conv.accumulator_range
                is_wide = conv.accumulator == "int64"
                _of_node[node] = cls(conv.output, conv.activation, *arrays, is_wide)
        return _of_node[node]

    @classmethod
    def scaling_by(cls, node: Node, factor: float, lowest: int, highest: int) -> "Epilogue":
        """For an elementwise layer, which has one channel and no bias."""
        values = np.array([0, *quantize_multiplier(factor), lowest, highest], np.int64)
        bias, multipliers, shifts, low, high = values[:, None]
        return cls(node.output, fused_activation(node), bias, multipliers, shifts, low, high)

    # The clamp

    @property
    def bounds(self) -> tuple[float, float]:
        """Of a float output."""
        return ACTIVATION_BOUNDS[self.activation]

    @cached_property
    def output_range(self) -> tuple[int, int]:
        """Of an integer output."""
        return activation_range(self.activation, self.output)

    @property
    def limit(self) -> int:
        """The output's type holds from -limit to limit - 1."""
        return 1 << 8 * self.output.item_bytes - 1

    @property
    def centre(self) -> int:
        """The zero point, once the outputs are shifted so that the lowest is the type's lowest.
        Saturating to the type then applies the clamp's lower end. With a table, the lowest is 0."""
        lowest = -self.limit if self.table is None else 0
        return self.output.zero_point - self.output_range[0] + lowest

    @cached_property
    def clamping_table(self) -> np.ndarray:
        """The table, for outputs that are counted from the centre. It has the clamp's upper end."""
        assert self.table is not None
        low, high = self.output_range
        return self.table[np.minimum(low + np.arange(len(self.table)), high) + self.limit]

    @property
    def keeps_negatives(self) -> bool:
        return self.output_range[0] < self.output.zero_point

    # Requantising

    def outputs(self, sums: np.ndarray) -> np.ndarray:
        """The reference's, unless it is wide. The last axis is the channel."""
        outputs = rescale(sums, self.multipliers, self.shifts) + self.output.zero_point
        return np.clip(outputs, *self.output_range)

    @property
    def largest(self) -> np.ndarray:
        """The magnitude that each channel's sum can reach."""
        return np.asarray(np.maximum(-self.lowest, self.highest))

    @cached_property
    def form(self) -> Form:
        if self.output.dtype == "float32":
            return "float"
        if self.is_wide:
            return "wide"
        if not np.all(self.is_ordinary | self.is_step):
            return "general"
        return "signed" if self.keeps_negatives else "rectified"

    @property
    def is_ordinary(self) -> np.ndarray:
        """The channels whose own multiplier and shift the short forms can take."""
        return np.asarray((self.largest < _SUM_LIMIT) & self._can_shift_by(-self.shifts))

    @cached_property
    def fits_32_bits(self) -> bool:
        """Whether a kernel with 32-bit sums can be exact. Only a wide layer may not."""
        return not self.is_wide or bool(
            np.all((self.largest < 2**31) & self._can_shift_by(-1 - self.shifts))
        )

    def _can_shift_by(self, right: np.ndarray) -> np.ndarray:
        """The short forms add the zero point before they shift, and that must not overflow."""
        return (right >= 1) & (abs(2 * self.centre + 1) * 2.0 ** (right - 1) < _SUM_LIMIT)

    @cached_property
    def is_step(self) -> np.ndarray:
        """The channels with at most two outputs. Nearly dead ones are, and have extreme scales."""
        never_wraps = (self.largest < 2**31) & (self.shifts <= 0)
        is_narrow = self.highest - self.lowest < _SUM_LIMIT
        has_two = self.outputs(self.highest) - self.outputs(self.lowest) <= 1
        return np.asarray(never_wraps & is_narrow & has_two)

    @cached_property
    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """Where `is_step`: the least sum that gives the higher output, and that output, counted
        from the centre."""
        step, above = self.lowest, self.highest
        top = self.outputs(above)
        while np.any(self.is_step & (step < above)):
            middle = (step + above) // 2
            reached = self.outputs(middle) == top
            step, above = np.where(reached, step, middle + 1), np.where(reached, middle, above)
        return step, top - self.output.zero_point + self.centre

    @cached_property
    def rounding(self) -> tuple[np.ndarray, np.ndarray]:
        """What is added to round and to reach the centre, and the right shift that follows."""
        right = -self.shifts - self.is_wide
        right = np.where(self._can_shift_by(right), right, 1)
        return (2 * self.centre + 1) << (right - 1), right

    @cached_property
    def line(self) -> Line:
        """For any form but the general one."""
        (rounding, right), zeros = self.rounding, np.zeros_like(self.shifts)
        if self.form == "wide":
            upper = np.minimum((self.multipliers + 2**15) >> 16, 2**15 - 1)
            return Line(zeros, upper << 16, rounding, right)
        if self.form == "signed":
            ordinary = Line(zeros, self.multipliers, rounding, right)
        else:
            ordinary = _rectified_line(np.maximum(self.multipliers, 1), rounding, right)
        # A step's line gives the higher output, less one where the sum is below the step.
        step, top = self.steps
        stepped = Line(-step, zeros + (self.form == "rectified"), top, zeros)
        return Line(*np.where(self.is_step, stepped, ordinary))


def _rectified_line(multiplier: np.ndarray, rounding: np.ndarray, right: np.ndarray) -> Line:
    """The offset adds only multiples of 2**32 to the product, and the start supplies the rest.

    The multiplier is an odd number times 2**k, so a start of 2**(30 - k), with one sign or the
    other, adds either odd multiple of 2**30 that may be needed, modulo 2**32.
    """
    wanted = 2**30 + (rounding << 31)
    start = 2**30 // (multiplier & -multiplier)
    start = np.where((wanted - start * multiplier) % 2**32, -start, start)
    return Line(start, multiplier, (wanted - start * multiplier) >> 32, right - 1)
