"""Integer arithmetic that rescales as the reference does, in fewer instructions."""

from collections.abc import Callable, Mapping
from typing import ClassVar

from microtune.kernels.c.formula import Formula, clamped
from microtune.kernels.nests.elementwise import Run, is_int8_layer, is_layer
from microtune.kernels.schedule import Knobs
from microtune.model.graph import Node
from microtune.model.quantization import quantize_multiplier
from microtune.ops.binary import addition_factors, difference_factors, product_factor
from microtune.targets.work import Work, ops


def right_scaling(factor: float, zero_point: int) -> dict[str, int] | None:
    """The arguments of `mt_rescale_right`, where it can do that factor."""
    multiplier, shift = quantize_multiplier(factor)
    if not 1 <= -shift <= 23:
        return None
    rounding = (2 * zero_point + 1) << -shift - 1
    return {"multiplier": multiplier, "rounding": rounding, "right": -shift}


def is_centred_int16_layer(node: Node, *kinds: str) -> bool:
    """With no zero points, a product stays within 2**30, and so does a sum once it is shifted."""
    tensors = *node.inputs, node.output
    return is_layer(node, "int16", *kinds) and all(
        tensor.quantization and not tensor.zero_point for tensor in tensors
    )


class Product(Formula):
    name = "narrow_product"

    @classmethod
    def applies(cls, node: Node) -> bool:
        return is_int8_layer(node, "MUL") and bool(right_scaling(product_factor(node), 0))

    @property
    def constants(self) -> Mapping[str, int]:
        x, y = self.operands
        scaling = right_scaling(product_factor(self.node), self.node.output.zero_point) or {}
        multiplier = scaling.pop("multiplier")
        upper = (multiplier + 2**15) >> 16
        halves = {"upper": upper, "lower": multiplier - (upper << 16)}
        return {"x_zero": x.zero_point, "y_zero": y.zero_point, **halves, **scaling}

    @property
    def formula(self) -> str:
        product = "({x} - x_zero) * ({y} - y_zero)"
        return clamped(f"mt_rescale_narrow({product}, upper, lower, rounding, right)", self.node)

    def arithmetic(self, run: Run) -> Work:
        return ops(multiply=3, saturate=1, alu=4 + 1.5 * run.moving)


class Int16Product(Formula):
    """The product and its multiplier are negated, since twice 2**30 would overflow."""

    name = "int16_product"

    @classmethod
    def applies(cls, node: Node) -> bool:
        return is_centred_int16_layer(node, "MUL") and bool(right_scaling(product_factor(node), 0))

    def is_possible(self, knobs: Knobs) -> bool:
        return not self.has_vectors

    @property
    def constants(self) -> Mapping[str, int]:
        scaling = right_scaling(product_factor(self.node), 0) or {}
        return scaling | {"multiplier": -scaling["multiplier"]}

    @property
    def formula(self) -> str:
        return clamped("mt_rescale_right({x} * -{y}, multiplier, rounding, right)", self.node)

    def arithmetic(self, run: Run) -> Work:
        return ops(multiply=1, high_multiply=1, saturate=1, alu=6)


class _Rescaled(Formula):
    """Both operands are rescaled to one unit, and so is their result to the output's. An operand
    that is held, as a mean is in layer normalisation, is rescaled only once."""

    kinds: ClassVar[tuple[str, ...]]
    factors: Callable[[Node], tuple[int, float, float, float]]

    @classmethod
    def takes(cls, node: Node) -> bool:
        return is_int8_layer(node, *cls.kinds)

    @classmethod
    def applies(cls, node: Node) -> bool:
        if not cls.takes(node):
            return False
        _, *factors, last = cls.factors(node)
        return all(right_scaling(each, 0) for each in (last, *(f for f in factors if f != 0.5)))

    @property
    def constants(self) -> Mapping[str, int]:
        (_, *factors, last), constants = self.factors(self.node), dict[str, int]()
        for name, tensor, factor in zip("xy", self.operands, factors, strict=True):
            scaling = {"zero": tensor.zero_point, **(right_scaling(factor, 0) or {})}
            constants |= {f"{name}_{key}": value for key, value in scaling.items()}
        return constants | (right_scaling(last, self.node.output.zero_point) or {})

    @property
    def formula(self) -> str:
        unit = 1 << self.factors(self.node)[0]

        def term(name: str) -> str:
            centred = f"({{{name}}} - {name}_zero)"
            if f"{name}_multiplier" not in self.constants:  # The larger scale's factor is a half.
                return f"{centred} * {unit // 2}"
            scaling = f"{name}_multiplier, {name}_rounding, {name}_right"
            return f"mt_rescale_right({centred} * {unit}, {scaling})"

        result = f"{term('x')} {'+' if self.node.kind == 'ADD' else '-'} {term('y')}"
        result = f"mt_square({result})" if self.node.kind == "SQUARED_DIFFERENCE" else result
        return clamped(f"mt_rescale_right({result}, multiplier, rounding, right)", self.node)

    def arithmetic(self, run: Run) -> Work:
        return (run.moving - 1) * ops(high_multiply=1, alu=6) + ops(multiply=1, saturate=1, alu=10)


class SquaredDifference(_Rescaled):
    name, kinds = "squared_difference", ("SQUARED_DIFFERENCE",)
    factors = staticmethod(difference_factors)


class RescaledAddition(_Rescaled):
    """For int16, and for the rare int8 scales that have no `LinearAddition`."""

    name, kinds = "rescaled_addition", ("ADD", "SUB")
    factors = staticmethod(addition_factors)

    @classmethod
    def takes(cls, node: Node) -> bool:
        return is_centred_int16_layer(node, *cls.kinds) or super().takes(node)

    def is_possible(self, knobs: Knobs) -> bool:
        return self.node.output.dtype == "int8" or not self.has_vectors
