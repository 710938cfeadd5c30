"""SOFTMAX on Helium, in the three passes of `c/softmax.py`.

Each lane has a row of its own. So no pass reduces across lanes or has a ragged end, and four rows
share the work on their sums.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
from tvm import tirx

from microtune.kernels.c.softmax import MOST_CLASSES, exponentials_of
from microtune.kernels.helium import floats, integers
from microtune.kernels.helium.epilogue import LANES
from microtune.kernels.helium.vectors import Stream, Value, VectorCode, table_types
from microtune.kernels.nests.elementwise import has_only
from microtune.kernels.schedule import Knobs, Schedule
from microtune.model.graph import Node
from microtune.model.quantization import quantize_multiplier
from microtune.ops.expressions import rows_of
from microtune.ops.normalization import int16_softmax_factor, int16_softmax_tables
from microtune.ops.operator import in_place
from microtune.tir.kernel import SAME_ADDRESS, Kernel
from microtune.tir.loops import LoopBuilder

_FEWEST_ELEMENTS = 8


class _Softmax(Schedule):
    @abstractmethod
    def passes(self, code: VectorCode) -> None: ...

    def tables(self) -> list[np.ndarray]:
        return []

    def build(self, knobs: Knobs) -> Kernel:
        node, loops, (rows, columns) = self.node, LoopBuilder(), rows_of(self.node.output)
        data, output = loops.tensor(node.inputs[0]), loops.tensor(node.output)
        types = table_types(self.tables())
        code = VectorCode("softmax", x=node.inputs[0].dtype, output=node.output.dtype, **types)
        for stream in code.streams[:2]:
            stream.spaced(columns, rows)
        self.passes(code)
        tables = [loops.constant(values).at() for values in self.tables()]
        with loops.loop(-(-rows // LANES), "rows") as number:
            start = tirx.min(number * LANES, max(rows - LANES, 0)) * columns
            code.finish().call(loops, data.at(start), output.at(start), *tables)
        repeats_rows = rows > LANES and rows % LANES
        return loops.finish({} if repeats_rows else dict.fromkeys(in_place(node), SAME_ADDRESS))

    def columns(self, code: VectorCode, *streams: Stream, unroll: int = 4) -> Iterator[range]:
        return code.unrolled(self.node.output.shape[-1], unroll, dict.fromkeys(streams, 1))

    def largest(self, code: VectorCode, mnemonic: str) -> Value:
        source = code.streams[0]
        top = source.load()
        for piece in self.columns(code, source):
            for column in piece:
                code.update(mnemonic, top, source.load(column))
        return top

    def write(
        self, code: VectorCode, source: Stream, result: Callable[[Value], Value], unroll: int
    ) -> None:
        output = code.streams[1]
        for piece in self.columns(code, source, output, unroll=unroll):
            results = [result(source.load(column)) for column in piece]
            for column, value in zip(piece, results, strict=True):
                output.store(value, column)


class VectorSoftmax(_Softmax):
    name = "helium_softmax"

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind != "SOFTMAX" or node.inputs[0].dtype != "int8":
            return False
        return node.output.size >= _FEWEST_ELEMENTS and node.output.shape[-1] <= MOST_CLASSES

    def tables(self) -> list[np.ndarray]:
        return [exponentials_of(self.node)]

    def passes(self, code: VectorCode) -> None:
        (source, _, table), bits = code.streams, 8 * self.node.output.item_bytes
        top, total = self.largest(code, "vmax.s32"), code.zeros()

        def power(x: Value) -> Value:
            return integers.look_up(code, table, code.op("vsub.i32", top, x))

        for piece in self.columns(code, source):
            for column in piece:
                code.update("vadd.i32", total, code.op("vrshr.s32", power(source.load(column)), 12))
        zeros = code.op("vclz.i32", total)
        inverse, shift = integers.reciprocal(code, total, zeros), code.plus(zeros, bits - 43)

        def share(x: Value) -> Value:
            rounded = code.op("vrshl.s32", code.op("vqrdmulh.s32", power(x), inverse), shift)
            return code.plus(code.op("vmin.s32", rounded, code.vector(2**bits - 1)), -1 << bits - 1)

        self.write(code, source, share, unroll=2)


class VectorWideSoftmax(_Softmax):
    """In int16. The output holds the exponentials until their sum is known."""

    name = "helium_int16_softmax"

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind != "SOFTMAX" or not has_only(node, "int16"):
            return False
        return node.output.size >= _FEWEST_ELEMENTS and node.output.shape[-1] <= MOST_CLASSES

    def tables(self) -> list[np.ndarray]:
        return int16_softmax_tables()

    def passes(self, code: VectorCode) -> None:
        source, output, exponentials, inverses = code.streams
        top, total = self.largest(code, "vmax.s32"), code.zeros()
        scaling = quantize_multiplier(int16_softmax_factor(self.node))

        def power(x: Value) -> Value:
            place = integers.rescaled(code, code.op("vsub.i32", x, top), scaling)
            result = integers.interpolated(code, code.plus(place, 32767), exponentials)
            code.update("vadd.i32", total, result)
            return result

        self.write(code, source, power, unroll=2)
        zeros = code.op("vclz.i32", total)
        place = code.op("vrshr.s32", code.op("vshl.s32", total, code.plus(zeros, -1)), 14)
        inverse = integers.interpolated(code, code.plus(place, -3 << 15), inverses)
        shift = code.plus(zeros, -31)

        def share(x: Value) -> Value:
            rounded = code.op("vrshl.s32", code.op("vmul.i32", x, inverse), shift)
            return code.op("vmin.s32", rounded, code.vector(32767))

        self.write(code, output, share, unroll=2)


class VectorFloatSoftmax(_Softmax):
    name = "helium_float_softmax"

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind != "SOFTMAX" or not has_only(node, "float32"):
            return False
        return node.output.size >= _FEWEST_ELEMENTS and 2**-64 < node.options["beta"] < 2**64

    def passes(self, code: VectorCode) -> None:
        (source, output), factor = code.streams, self.node.options["beta"] * floats.LOG2_E
        top, total = self.largest(code, "vmaxnm.f32"), code.zeros()

        def power(x: Value) -> Value:
            t = floats.times(code, code.op("vsub.f32", x, top), factor)
            # Among floats up to zero, the greater has the lesser bits.
            result = floats.power_of_two(code, code.op("vmin.u32", t, code.vector(-127.0)))
            code.update("vadd.f32", total, result)
            return result

        self.write(code, source, power, unroll=2)
        inverse = floats.reciprocal(code, total)
        self.write(code, output, lambda x: code.op("vmul.f32", x, inverse), unroll=4)
