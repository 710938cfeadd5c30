"""Elementwise float layers. The functions are in `exponential.h`."""

import math

from microtune.c_text import literal
from microtune.kernels.c.formula import Formula
from microtune.kernels.nests.elementwise import Run, is_layer
from microtune.kernels.schedule import Knobs
from microtune.model.graph import Node
from microtune.model.quantization import ACTIVATION_BOUNDS
from microtune.ops.expressions import fused_activation
from microtune.targets.work import Work, ops

_ARITHMETIC = {
    "ADD": "{x} + {y}",
    "SUB": "{x} - {y}",
    "MUL": "{x} * {y}",
    "SQUARE": "{x} * {x}",
    "SQUARED_DIFFERENCE": "({x} - {y}) * ({x} - {y})",
}
_FUNCTIONS = {"LOGISTIC": "mt_quick_logistic", "TANH": "mt_quick_tanh", "GELU": "mt_quick_gelu"}


def activated(value: str, node: Node) -> str:
    """C for a float, after the node's fused activation."""
    low, high = ACTIVATION_BOUNDS[fused_activation(node)]
    value = f"mt_larger({literal(low)}, {value})" if math.isfinite(low) else value
    return f"mt_smaller({literal(high)}, {value})" if math.isfinite(high) else value


class FloatArithmetic(Formula):
    name = "float_arithmetic"

    @classmethod
    def applies(cls, node: Node) -> bool:
        return is_layer(node, "float32", *_ARITHMETIC)

    def is_possible(self, knobs: Knobs) -> bool:
        """With vectors or software floats, the plain loops are just as fast."""
        return "fpu" in self.target.features and not self.has_vectors

    @property
    def formula(self) -> str:
        return activated(_ARITHMETIC[self.node.kind], self.node)

    def arithmetic(self, run: Run) -> Work:
        return ops(floating=1, list=run.moving, alu=4 * (fused_activation(self.node) != "NONE"))


class FloatFunction(Formula):
    name = "float_function"
    unrolls = (1, 2, 4)

    @classmethod
    def applies(cls, node: Node) -> bool:
        return is_layer(node, "float32", *_FUNCTIONS)

    @property
    def formula(self) -> str:
        variant = "_tanh" if self.node.options.get("approximate") else ""
        return f"{_FUNCTIONS[self.node.kind]}{variant}({{x}})"

    def arithmetic(self, run: Run) -> Work:
        floats = 28 if self.node.kind == "GELU" else 14
        return ops(floating=floats, float_divide=1, alu=24, chained=24)
