"""Between float and int8, on a microcontroller, where a division is slow or has to be emulated.

The reference rounds x / scale to a float, and that to an integer. Its result never falls as x
rises, so it is fixed by its steps: the least floats that give 1, 2, ... 255. Any other method that
never falls, and that has the same steps, is exact for every float.
"""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache

import numpy as np

from microtune.kernels.c.formula import Formula
from microtune.kernels.nests.elementwise import FEWEST_ELEMENTS, Run
from microtune.kernels.schedule import Knobs
from microtune.model.graph import Node
from microtune.targets.work import Work, ops
from microtune.tir.kernel import Expr
from microtune.tir.loops import LoopBuilder

_HALVES = np.arange(255) + 0.5


def _bits(value: float | np.floating) -> int:
    return int(np.float32(value).view(np.int32))


def _steps_of(quotient: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """As bits, by bisection."""
    low, high = np.zeros(255, np.int32), np.full(255, _bits(2.0**100), np.int32)
    while np.any(low < high):
        middle = low + (high - low) // 2
        with np.errstate(over="ignore", under="ignore"):
            is_reached = quotient(middle.view(np.float32)) >= _HALVES
        low, high = np.where(is_reached, low, middle + 1), np.where(is_reached, middle, high)
    return low


@lru_cache(maxsize=64)
def reference_steps(scale: float) -> np.ndarray:
    return _steps_of(lambda x: x / np.float32(scale))


@lru_cache(maxsize=64)
def _split_reciprocal(scale: float) -> tuple[float, float] | None:
    """Two positive floats, with which fma(x, upper, x * lower) has the reference's steps."""
    upper = np.float32(1 / scale)
    upper = np.nextafter(upper, np.float32(0)) if float(upper) >= 1 / scale else upper
    lower = np.float32(1 / scale - float(upper))

    def steps(side: float) -> np.ndarray:
        """The sum is rounded to a double first here, so both of that double's neighbours count."""
        return _steps_of(
            lambda x: np.nextafter(x.astype(float) * upper + x * lower, side).astype(np.float32)
        )

    is_exact = all(np.array_equal(steps(side), reference_steps(scale)) for side in (0, np.inf))
    return (float(upper), float(lower)) if is_exact else None


def _converts(node: Node, kind: str, source: str, output: str) -> bool:
    if (node.kind, node.inputs[0].dtype, node.output.dtype) != (kind, source, output):
        return False
    scale = max(node.inputs[0].scale * (source == "int8"), node.output.scale * (output == "int8"))
    return node.output.size >= FEWEST_ELEMENTS and 2**-60 < scale < 2**60


class FusedQuantize(Formula):
    """One fused multiplication and addition rounds once, as the division does."""

    name = "fused_quantize"
    formula = (
        "mt_saturate8(mt_quantize_fused({x}, mt_from_bits(scale), mt_from_bits(upper),"
        " mt_from_bits(lower), rounding))"
    )

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_quantize = _converts(node, "QUANTIZE", "float32", "int8")
        return is_quantize and _split_reciprocal(node.output.scale) is not None

    def is_possible(self, knobs: Knobs) -> bool:
        return self.target.is_microcontroller and "fpu" in self.target.features

    @property
    def constants(self) -> Mapping[str, int]:
        output = self.node.output
        floats = output.scale, *(_split_reciprocal(output.scale) or ())
        named = dict(zip(("scale", "upper", "lower"), map(_bits, floats), strict=True))
        return {**named, "rounding": 2 * output.zero_point + 1}

    def arithmetic(self, run: Run) -> Work:
        return ops(floating=5, saturate=1, alu=4)


class SteppedQuantize(Formula):
    """Integers alone: a guess from the float's upper bits, and one comparison with a step."""

    name = "stepped_quantize"
    formula = "mt_saturate8(mt_quantize_by_steps({x}, top, reciprocal, table + 3) + zero)"
    table_bytes = 1056

    @classmethod
    def applies(cls, node: Node) -> bool:
        return _converts(node, "QUANTIZE", "float32", "int8")

    def is_possible(self, knobs: Knobs) -> bool:
        return self.target.is_microcontroller

    @cached_property
    def constants(self) -> Mapping[str, int]:
        """From the exponent `top`, x is at least 256 scales. There the mantissa's last bit is under
        1/64 of a scale, so the guess is the quotient less under 1/8, rounded down."""
        scale = self.node.output.scale
        top = (_bits(256 * scale) >> 23) + 1
        reciprocal = int(2.0 ** (top - 127 - 15 + 21) / scale)
        return {"top": top, "reciprocal": reciprocal, "zero": self.node.output.zero_point}

    def tables(self, code: LoopBuilder) -> list[Expr]:
        values = [*self.constants.values(), *reference_steps(self.node.output.scale)]
        return [code.constant(np.array(values, np.int32)).at()]

    def arithmetic(self, run: Run) -> Work:
        return ops(load=1, multiply=1, saturate=2, alu=21)


class Dequantize(Formula):
    name = "unrolled_dequantize"
    formula = "(float)({x} - zero) * mt_from_bits(scale)"

    @classmethod
    def applies(cls, node: Node) -> bool:
        return _converts(node, "DEQUANTIZE", "int8", "float32")

    def is_possible(self, knobs: Knobs) -> bool:
        return self.target.is_microcontroller and "fpu" in self.target.features

    @property
    def constants(self) -> Mapping[str, int]:
        return {"zero": self.operands[0].zero_point, "scale": _bits(self.operands[0].scale)}

    def arithmetic(self, run: Run) -> Work:
        return ops(floating=2, alu=3)


class TabledDequantize(Formula):
    """Without an FPU, each of the 256 results is looked up."""

    name = "tabled_dequantize"
    formula, table_type, table_bytes = "table[{x}]", "float32", 1024

    @classmethod
    def applies(cls, node: Node) -> bool:
        return Dequantize.applies(node)

    def is_possible(self, knobs: Knobs) -> bool:
        return self.target.is_microcontroller and "fpu" not in self.target.features

    def tables(self, code: LoopBuilder) -> list[Expr]:
        (source,) = self.operands
        centred = np.arange(-128, 128, dtype=np.float32) - source.zero_point
        return [code.constant(centred * np.float32(source.scale)).at(128)]

    def arithmetic(self, run: Run) -> Work:
        return ops(load=1, alu=2)
