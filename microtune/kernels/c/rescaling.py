"""Layers that rescale a value of 16 bits, with two products by the multiplier's signed halves:

    (value * multiplier) >> 16  =  value * upper + (value * lower >> 16)

Both of the reference's roundings then become one constant, which is less for a negative value.
"""

from typing import NamedTuple

import numpy as np

from microtune.kernels.c.formula import Formula, clamped
from microtune.kernels.c.products import is_centred_int16_layer, right_scaling
from microtune.kernels.nests.elementwise import FEWEST_ELEMENTS, Run
from microtune.kernels.schedule import Knobs
from microtune.model.graph import Node, Tensor
from microtune.model.quantization import quantize_multiplier
from microtune.ops.binary import difference_factors
from microtune.targets.work import Work, ops


class ShortScaling(NamedTuple):
    """The arguments of `mt_rescale_short`."""

    upper: int
    lower: int
    rounding: int
    less: int  # What a negative value takes from the rounding.
    right: int


def short_scaling(factor: float, highest: int) -> ShortScaling | None:
    """For values from -65,535 up to `highest`. None where a step could overflow."""
    multiplier, shift = quantize_multiplier(factor)
    if not -16 <= shift <= 14:
        return None
    upper, right, less = (multiplier + 2**15) >> 16, 15 - shift, (shift < 0) * 2**15
    rounding = 2 ** (right - 1) + less // 2
    if (highest * multiplier >> 16) + rounding >= 2**31:
        return None
    return ShortScaling(upper, multiplier - (upper << 16), rounding, less, right)


def _rescaled(value: str, factor: float, highest: int) -> str | None:
    if factor == 1:
        return value
    scaling = short_scaling(factor, highest)
    return scaling and f"mt_rescale_short({value}, {', '.join(map(str, scaling))})"


def _ends(tensor: Tensor) -> tuple[int, int]:
    limits = np.iinfo(tensor.dtype)
    return limits.min - tensor.zero_point, limits.max - tensor.zero_point


def _result(node: Node) -> str | None:
    """C for the output, before its zero point and its clamp."""
    source, (lowest, highest) = node.inputs[0], _ends(node.inputs[0])
    x, ratio = f"({{x}} - ({source.zero_point}))", source.scale / node.output.scale
    rising = _rescaled(x, ratio, highest)
    if node.kind == "QUANTIZE":
        return rising
    if node.kind == "PRELU":
        slopes = node.inputs[1]
        factor = source.scale * slopes.scale / node.output.scale
        product = f"{x} * ({{y}} - ({slopes.zero_point}))"
        falling = _rescaled(product, factor, lowest * _ends(slopes)[0])
    else:
        falling = _rescaled(x, source.scale * node.options["alpha"] / node.output.scale, 0)
    return rising and falling and f"({x} < 0 ? {falling} : {rising})"


class ShortRescaling(Formula):
    """Those that no int8 table serves."""

    name = "short_rescaling"
    unrolls = (1, 4)

    @classmethod
    def applies(cls, node: Node) -> bool:
        types = {
            "QUANTIZE": {"int8", "uint8", "int16"},
            "PRELU": {"int8"},
            "LEAKY_RELU": {"int16"},
        }.get(node.kind, set())
        tensors = *node.inputs, node.output
        if not all(tensor.dtype in types and tensor.quantization for tensor in tensors):
            return False
        is_large = node.output.size >= FEWEST_ELEMENTS
        return is_large and node.options.get("alpha", 0) >= 0 and _result(node) is not None

    def is_possible(self, knobs: Knobs) -> bool:
        return not self.has_vectors

    @property
    def formula(self) -> str:
        return clamped(f"{_result(self.node)} + ({self.node.output.zero_point})", self.node)

    def arithmetic(self, run: Run) -> Work:
        return ops(multiply=2, saturate=1, alu=7, branch=self.node.kind != "QUANTIZE")


def _squared_gap(node: Node) -> str | None:
    """The square and its multiplier are negated, since twice 2**30 would overflow."""
    _, first, second, last = difference_factors(node)
    x, y = _rescaled("{x}", first, 2**15), _rescaled("{y}", second, 2**15)
    if not (x and y and (scaling := right_scaling(last, 0))):
        return None
    multiplier, rounding, right = scaling.values()
    return f"mt_rescale_right(-mt_square({x} - {y}), {-multiplier}, {rounding}, {right})"


class Int16SquaredDifference(Formula):
    name = "int16_squared_difference"
    unrolls = (1, 4)

    @classmethod
    def applies(cls, node: Node) -> bool:
        return is_centred_int16_layer(node, "SQUARED_DIFFERENCE") and bool(_squared_gap(node))

    def is_possible(self, knobs: Knobs) -> bool:
        return not self.has_vectors

    @property
    def formula(self) -> str:
        return clamped(str(_squared_gap(self.node)), self.node)

    def arithmetic(self, run: Run) -> Work:
        square = ops(multiply=1, high_multiply=1, saturate=1, alu=7)
        return (run.moving - 1) * ops(multiply=1, alu=4) + square
