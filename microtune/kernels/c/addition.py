"""int8 ADD and SUB as two 32-bit products and a shift.

The reference rescales each operand and then their sum, and rounds six times on the way. Yet there
are only 65,536 pairs of operands, and nearly always some integers a, b and c give all its results:

    output = clamp((x * a + y * b + c) >> shift)

They are searched for near the real factors, and tried on every pair. Where the scales are in
simple ratios, sums fall exactly between two outputs and round away from zero. Then the sum's sign
is added to it before the shift.
"""

import itertools
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from microtune.kernels.c.formula import Formula, clamped
from microtune.kernels.nests.elementwise import Run, is_int8_layer, output_range
from microtune.kernels.schedule import Facts
from microtune.model.graph import Node
from microtune.model.quantization import quantize_multiplier, rescale
from microtune.ops.binary import addition_factors
from microtune.targets.work import Work, ops

_X, _Y = np.arange(-128, 128)[:, None], np.arange(-128, 128)
_NUDGES = sorted(itertools.product((0, -1, 1), repeat=2), key=np.count_nonzero)
_SHIFTS = range(24, 11, -1)


class _Sum(NamedTuple):
    """All that the results depend on."""

    left_shift: int
    factors: tuple[float, ...]  # As `addition_factors` gives them.
    sign: int
    zero_points: tuple[int, ...]  # Of x, y and the output.
    output_range: tuple[int, int]

    @classmethod
    def of(cls, node: Node) -> "_Sum":
        left_shift, *factors = addition_factors(node)
        zero_points = tuple(tensor.zero_point for tensor in (*node.inputs, node.output))
        sign = -1 if node.kind == "SUB" else 1
        return cls(left_shift, tuple(factors), sign, zero_points, output_range(node))

    def results(self) -> np.ndarray:
        first, second = (
            rescale((values - zero) << self.left_shift, *quantize_multiplier(factor))
            for values, zero, factor in zip((_X, _Y), self.zero_points, self.factors, strict=False)
        )
        total = rescale(first + self.sign * second, *quantize_multiplier(self.factors[2]))
        return np.clip(total + self.zero_points[2], *self.output_range)


class Line(NamedTuple):
    shift: int
    constants: Mapping[str, int]  # With `rounding`, the sum's sign counts.


@lru_cache(maxsize=1024)
def _fit(layer: _Sum) -> Line | None:
    (x_zero, y_zero, zero), (low, high) = layer.zero_points, layer.output_range
    slopes = (
        np.multiply(layer.factors[:2], (1, layer.sign)) * layer.factors[2] * 2**layer.left_shift
    )
    reach = np.abs(slopes) @ (128 + np.abs((x_zero, y_zero))) + abs(zero) + 2
    shift = next((shift for shift in _SHIFTS if reach < 2 ** (31 - shift)), None)
    if shift is None:
        return None
    results = layer.results()
    # What each pair's sum has to reach, and to stay below. The clamp lifts one or the other.
    floors = np.where(results > low, results << shift, -(2**40))
    ceilings = np.where(results < high, results + 1 << shift, 2**40)
    for nudge, is_signed in itertools.product(_NUDGES, (False, True)):
        a, b = (np.rint(slopes * 2**shift).astype(np.int64) + nudge).tolist()
        c = -x_zero * a - y_zero * b
        sums = _X * a + (_Y * b + c)
        sums = sums - (sums < 0) if is_signed else sums
        ideal = (2 * zero + 1) << shift - 1
        least = max(int((floors - sums).max()), ideal - 2**shift)
        rounding = min(max(least, ideal), int((ceilings - sums).min()) - 1)
        if least <= rounding <= ideal + 2**shift:
            rest = {"c": c, "rounding": rounding} if is_signed else {"c": c + rounding}
            return Line(shift, {"a": a, "b": b, **rest})
    return None


def all_sums(node: Node) -> np.ndarray:
    """The output for every pair of operands, each counted from -128."""
    return _Sum.of(node).results()


def line_of(node: Node) -> Line | None:
    return _fit(_Sum.of(node)) if is_int8_layer(node, "ADD", "SUB") else None


class LinearAddition(Formula):
    name = "linear_addition"

    @classmethod
    def applies(cls, node: Node) -> bool:
        return line_of(node) is not None

    @property
    def _line(self) -> Line:
        line = line_of(self.node)
        assert line
        return line

    @property
    def _is_signed(self) -> bool:
        return "rounding" in self.constants

    @property
    def constants(self) -> Mapping[str, int]:
        return self._line.constants

    @property
    def formula(self) -> str:
        total = "{y} * b + c + {x} * a"
        total = f"mt_below_if_negative({total}) + rounding" if self._is_signed else total
        return clamped(f"({total}) >> {self._line.shift}", self.node)

    def facts(self) -> Facts:
        return {**super().facts(), "is_signed": self._is_signed}

    def arithmetic(self, run: Run) -> Work:
        return ops(multiply=run.moving - 1, saturate=1, alu=1 + 2 * self._is_signed)
