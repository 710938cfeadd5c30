"""Elementwise layers on Helium. One routine has all the loops, along the runs of the shared nest.

Its lanes follow the last axis. Where that is too short, as the three colours of an image are, they
follow the longest, and are gathered. An operand that a run holds is prepared once for it.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from microtune.kernels.c.addition import line_of
from microtune.kernels.c.quantize import FusedQuantize
from microtune.kernels.helium import floats, integers
from microtune.kernels.helium.epilogue import LANES
from microtune.kernels.helium.gather import VECTOR_BYTES
from microtune.kernels.helium.vectors import Stream, Value, VectorCode, table_types
from microtune.kernels.nests.elementwise import (
    FEWEST_ELEMENTS,
    Run,
    is_layer,
    output_range,
    runs_of,
)
from microtune.kernels.schedule import Facts, Knobs, Schedule
from microtune.machine.operands import Address, lsl
from microtune.model.graph import Node, Tensor
from microtune.model.quantization import ACTIVATION_BOUNDS, quantize_multiplier
from microtune.ops.binary import addition_factors, difference_factors, product_factor
from microtune.ops.expressions import fused_activation
from microtune.ops.operator import in_place
from microtune.ops.unary import sigmoid_scaling
from microtune.tir.kernel import SAME_ADDRESS, Kernel
from microtune.tir.loops import LoopBuilder

_LONG_RUN = 1024  # It repays twice the code.
_FUNCTIONS = {
    "LOGISTIC": floats.logistic,
    "TANH": floats.tanh,
    "EXP": floats.exp,
    "ELU": floats.elu,
}
_MOST_AXES = 4  # Each but the last takes a register to count in.


def _is_integer_layer(node: Node, *kinds: str) -> bool:
    return is_layer(node, "int8", *kinds) or is_layer(node, "int16", *kinds)


class _VectorFormula(Schedule):
    lanes, unroll, long_unroll = LANES, 4, 8

    @property
    def operands(self) -> Sequence[Tensor]:
        return self.node.inputs

    @property
    def tables(self) -> Sequence[np.ndarray]:
        """Those in which it looks things up."""
        return ()

    def term(self, code: VectorCode, number: int, value: Value) -> Value:
        """The part of the formula that depends on only one operand."""
        return value

    @abstractmethod
    def formula(self, code: VectorCode, terms: list[Value], tables: list[Stream]) -> Value:
        """It may overwrite only those terms that move along the run."""

    @cached_property
    def _runs(self) -> list[Run]:
        return runs_of([tensor.shape for tensor in self.operands])

    @cached_property
    def run(self) -> Run:
        last = self._runs[-1]
        return last if last.length >= LANES else max(self._runs, key=lambda run: run.length)

    def facts(self) -> Facts:
        return {"has_constant": any(tensor.is_constant for tensor in self.operands)}

    def is_possible(self, knobs: Knobs) -> bool:
        return len(self._runs) <= _MOST_AXES and self.run.length >= self.lanes

    def build(self, knobs: Knobs) -> Kernel:
        loops, node = LoopBuilder(), self.node
        arrays = [*map(loops.tensor, (*self.operands, node.output))]
        arrays += map(loops.constant, self.tables)
        self._code().finish().call(loops, *(array.at() for array in arrays))
        gap = 0 if self.run is self._runs[-1] else SAME_ADDRESS
        return loops.finish({each: gap for each in in_place(node) if each in self.operands})

    def _code(self) -> VectorCode:
        types = {name: tensor.dtype for name, tensor in zip("xy", self.operands, strict=False)}
        types["output"] = self.node.output.dtype
        code = VectorCode("make_all", **types, **table_types(self.tables))
        streams, tables = code.streams[: len(types)], code.streams[len(types) :]
        (*sources, output), steps = streams, dict(zip(streams, self.run.steps, strict=True))
        for stream, step in steps.items():
            stream.lanes = self.lanes
            stream.spaced(step or 1)
        with code.along(run for run in self._runs if run is not self.run):
            held = {
                source: self.term(code, number, source.load_to_all_lanes())
                for number, source in enumerate(sources)
                if not steps[source]
            }

            def make(index: int) -> dict[Stream, Value]:
                terms = [
                    held.get(source) or self.term(code, number, source.load(index * steps[source]))
                    for number, source in enumerate(sources)
                ]
                return {output: self.formula(code, terms, tables)}

            unroll = self.unroll if self.run.length < _LONG_RUN else self.long_unroll
            code.sweep(self.run.length, steps, make, unroll, self.lanes)
        return code


class VectorAddition(_VectorFormula):
    """The two products of `c/addition.py`."""

    name = "helium_linear_addition"

    @classmethod
    def applies(cls, node: Node) -> bool:
        return line_of(node) is not None

    def formula(self, code: VectorCode, terms: list[Value], tables: list[Stream]) -> Value:
        line = line_of(self.node)
        assert line
        products = list(zip(terms, (line.constants[name] for name in "ab"), strict=True))
        (x, a), (y, b) = products if self.run.steps[0] else reversed(products)
        total = code.op("vmlas.s32", x, code.vector(a), code.scalar(line.constants["c"]))
        total = code.op("vmla.s32", total, y, code.scalar(b))
        if "rounding" in line.constants:
            sign = code.plus(code.op("vshr.s32", total, 31), line.constants["rounding"])
            total = code.op("vadd.i32", total, sign)
        return integers.saturated(code, total, 1, output_range(self.node), line.shift)


class VectorArithmetic(_VectorFormula):
    """int8 and int16, rescaled as the reference does."""

    name = "helium_arithmetic"

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_quantized = all(tensor.quantization for tensor in (*node.inputs, node.output))
        kinds = "ADD", "SUB", "MUL", "SQUARED_DIFFERENCE"
        return is_quantized and _is_integer_layer(node, *kinds) and not line_of(node)

    @cached_property
    def _factors(self) -> tuple[int, float, float, float]:
        if self.node.kind == "MUL":
            return 0, 1, 1, product_factor(self.node)
        is_square = self.node.kind == "SQUARED_DIFFERENCE"
        return (difference_factors if is_square else addition_factors)(self.node)

    def term(self, code: VectorCode, number: int, value: Value) -> Value:
        left, factor = self._factors[0], self._factors[1 + number]
        value = code.plus(value, -self.operands[number].zero_point)
        if self.node.kind == "MUL":
            return value
        if left and factor == 0.5:  # The larger scale's.
            return code.op("vshl.s32", value, left - 1)
        value = code.op("vmul.i32", value, code.scalar(1 << left)) if left else value
        return integers.rescaled(code, value, quantize_multiplier(factor))

    def formula(self, code: VectorCode, terms: list[Value], tables: list[Stream]) -> Value:
        node, scaling = self.node, quantize_multiplier(self._factors[3])
        total = code.op({"ADD": "vadd.i32", "MUL": "vmul.i32"}.get(node.kind, "vsub.i32"), *terms)
        if node.kind == "SQUARED_DIFFERENCE":
            total = code.op("vmul.i32", total, total)
        return integers.requantized(code, total, scaling, node.output, fused_activation(node))


class VectorExtreme(_VectorFormula):
    name = "helium_extreme"

    @classmethod
    def applies(cls, node: Node) -> bool:
        kinds = "MAXIMUM", "MINIMUM"
        return _is_integer_layer(node, *kinds) or is_layer(node, "float32", *kinds)

    def formula(self, code: VectorCode, terms: list[Value], tables: list[Stream]) -> Value:
        kind = "nm.f32" if self.node.output.dtype == "float32" else ".s32"
        return code.op(f"v{self.node.kind[:3].lower()}{kind}", *terms)


class VectorLookup(_VectorFormula):
    """One gather looks up sixteen bytes. Its indices have no sign, so the table is turned."""

    name = "helium_lookup"
    lanes, unroll, long_unroll = VECTOR_BYTES, 2, 4

    @classmethod
    def applies(cls, node: Node) -> bool:
        return is_layer(node, "int8", "LOOKUP")

    @property
    def operands(self) -> Sequence[Tensor]:
        return self.node.inputs[:1]

    @property
    def tables(self) -> Sequence[np.ndarray]:
        return [np.roll(np.asarray(self.node.inputs[1].data).ravel(), 128)]

    def formula(self, code: VectorCode, terms: list[Value], tables: list[Stream]) -> Value:
        return code.op("vldrb.u8", Address(tables[0].pointer, index=lsl(terms[0], 0)))


class VectorConversion(_VectorFormula):
    """QUANTIZE and DEQUANTIZE. From float, it has the fused sum of `c/quantize.py`."""

    name = "helium_conversion"

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind not in ("QUANTIZE", "DEQUANTIZE") or node.output.size < FEWEST_ELEMENTS:
            return False
        source, narrow = node.inputs[0], ("int8", "uint8", "int16")
        if source.dtype == "float32":
            return FusedQuantize.applies(node)
        if node.kind == "DEQUANTIZE":  # Helium flushes subnormal floats to zero.
            return source.dtype in narrow and source.scale > 2**-126
        return source.dtype in narrow and node.output.dtype in narrow

    def formula(self, code: VectorCode, terms: list[Value], tables: list[Stream]) -> Value:
        (x,), source, output = terms, self.node.inputs[0], self.node.output
        if source.dtype == "float32":
            bits = FusedQuantize(self.node, self.target).constants
            lower = code.op("vmul.f32", x, code.scalar(bits["lower"]))
            quotient = code.op("vfma.f32", lower, x, code.scalar(bits["upper"]))
            return integers.stored(code, code.op("vcvta.s32.f32", quotient), output)
        x = code.plus(x, -source.zero_point)
        if output.dtype == "float32":
            return floats.times(code, code.op("vcvt.f32.s32", x), source.scale)
        scaling = quantize_multiplier(source.scale / output.scale)
        if output.dtype == "uint8":
            return integers.stored(code, integers.rescaled(code, x, scaling), output)
        return integers.requantized(code, x, scaling, output)


class VectorSigmoid(_VectorFormula):
    name = "helium_sigmoid"
    unroll = long_unroll = 2

    @classmethod
    def applies(cls, node: Node) -> bool:
        return is_layer(node, "int16", "LOGISTIC", "TANH")

    @property
    def tables(self) -> Sequence[np.ndarray]:
        return [integers.sigmoid_table()]

    def formula(self, code: VectorCode, terms: list[Value], tables: list[Stream]) -> Value:
        factor, shift = sigmoid_scaling(self.node)
        x = code.op("vmul.i32", terms[0], code.scalar(factor))
        x = code.op("vrshr.s32", x, shift) if shift else x
        function = integers.tanh16 if self.node.kind == "TANH" else integers.logistic16
        return function(code, x, tables[0])


class VectorRectifier(_VectorFormula):
    """Those that no table serves: PRELU, whose slopes differ, and int16's."""

    name = "helium_rectifier"
    unroll = long_unroll = 2

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_quantized = all(tensor.quantization for tensor in (*node.inputs, node.output))
        is_leaky = is_layer(node, "int16", "RELU", "LEAKY_RELU")
        is_leaky = is_leaky and node.options.get("alpha", 0) >= 0
        is_prelu = node.kind == "PRELU" and node.output.size >= FEWEST_ELEMENTS
        return is_quantized and (is_leaky or (is_prelu and node.output.dtype != "float32"))

    def term(self, code: VectorCode, number: int, value: Value) -> Value:
        return code.plus(value, -self.operands[number].zero_point)

    def formula(self, code: VectorCode, terms: list[Value], tables: list[Stream]) -> Value:
        """One side or the other is zero, which rescales to zero."""
        node, (x, *slopes), scale = self.node, terms, self.node.inputs[0].scale

        def scaled(value: Value, factor: float) -> Value:
            scaling = quantize_multiplier(factor / node.output.scale)
            return integers.rescaled(code, value, scaling)

        result = scaled(code.op("vmax.s32", x, code.vector(0)), scale)
        if node.kind != "RELU":
            below = code.op("vmin.s32", x, code.vector(0))
            below = code.op("vmul.i32", below, *slopes) if slopes else below
            slope = node.inputs[1].scale if slopes else node.options["alpha"]
            result = code.op("vadd.i32", result, scaled(below, scale * slope))
        return integers.stored(code, result, node.output)


class VectorFloatArithmetic(_VectorFormula):
    name = "helium_float_arithmetic"

    @classmethod
    def applies(cls, node: Node) -> bool:
        kinds = "ADD", "SUB", "MUL", "SQUARE", "SQUARED_DIFFERENCE", "PRELU", "LEAKY_RELU"
        return is_layer(node, "float32", *kinds, "HARD_SWISH", "ABS", "NEG", *ACTIVATION_BOUNDS)

    def formula(self, code: VectorCode, terms: list[Value], tables: list[Stream]) -> Value:
        kind, x = self.node.kind, terms[0]
        match kind:
            case "ADD" | "SUB" | "MUL":
                x = code.op(f"v{kind.lower()}.f32", *terms)
            case "SQUARE" | "SQUARED_DIFFERENCE":
                x = x if kind == "SQUARE" else code.op("vsub.f32", *terms)
                x = code.op("vmul.f32", x, x)
            case "PRELU" | "LEAKY_RELU":
                slope = (
                    terms[1] if kind == "PRELU" else code.scalar(self.node.options["alpha"] * 1.0)
                )
                above, below = floats.within(code, x, 0, np.inf), floats.within(code, x, -np.inf, 0)
                x = code.op("vfma.f32", above, below, slope)
            case "ABS":
                x = code.op("vand", x, code.vector(2**31 - 1))
            case "NEG":
                x = code.op("veor", x, code.vector(2**31))
            case "HARD_SWISH":
                gate = floats.within(code, code.op("vadd.f32", x, code.scalar(3.0)), 0, 6)
                x = code.op("vmul.f32", x, floats.times(code, gate, 1 / 6))
            case _:
                x = floats.activated(code, x, kind)
        return floats.activated(code, x, fused_activation(self.node))


class VectorFloatFunction(_VectorFormula):
    name = "helium_float_function"
    unroll, long_unroll = 1, 2

    @classmethod
    def applies(cls, node: Node) -> bool:
        return is_layer(node, "float32", "GELU", *_FUNCTIONS)

    def formula(self, code: VectorCode, terms: list[Value], tables: list[Stream]) -> Value:
        if self.node.kind == "GELU":
            return floats.gelu(code, terms[0], bool(self.node.options.get("approximate")))
        return _FUNCTIONS[self.node.kind](code, terms[0])
