"""SOFTMAX and LOG_SOFTMAX.

A row takes three passes: for its largest element, for the sum of the exponentials, and for their
shares of that sum. In int8 the exponentials come from a table. With two int8 classes, each
output depends only on the difference between the two inputs, so the whole layer is a table.
"""

import math

import numpy as np

from microtune.c_text import literal
from microtune.kernels.c.formula import c_routine
from microtune.kernels.c.rescaling import ShortScaling, short_scaling
from microtune.kernels.nests.elementwise import has_only, is_int8_layer, is_layer
from microtune.kernels.nests.rows import RowPasses
from microtune.kernels.schedule import Knobs, Schedule
from microtune.model.graph import Node
from microtune.model.quantization import multiply_high, rescale, shift_rounding
from microtune.ops.normalization import (
    exponentials_of_drops,
    int16_softmax_factor,
    int16_softmax_tables,
)
from microtune.ops.operator import in_place
from microtune.ops.tables import reciprocal_of_one_plus
from microtune.targets.work import TURN, ops
from microtune.tir.kernel import Kernel, Routine
from microtune.tir.loops import LoopBuilder

MOST_CLASSES = 4095  # So that the sum stays within int32.


def exponentials_of(node: Node) -> np.ndarray:
    """For each of the 256 distances below a row's maximum."""
    values = exponentials_of_drops(node)[0][:256]
    return np.pad(values, (0, 256 - len(values)))


class RowSoftmax(RowPasses):
    name = "row_softmax"

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind != "SOFTMAX" or not has_only(node, "int8"):
            return False
        # Fewer elements take too little time to be worth a task.
        return node.output.size >= 32 and 2 < node.output.shape[-1] <= MOST_CLASSES

    def tables(self) -> list[np.ndarray]:
        return [exponentials_of(self.node)]

    def routine(self, columns: int, unroll: int) -> Routine:
        each = ops(load=5, load_run=2, high_multiply=1, saturate=1, alu=11, store=1)
        work = columns * (each + 4 / unroll * TURN) + ops(high_multiply=7, alu=80)
        return c_routine(
            "softmax_row", work=work, columns=columns, unroll=unroll, is_logarithm=False
        )


class RowLogSoftmax(RowPasses):
    """A second table has the drops in Q5. Any from 16 gives the lowest output, so it stops there.

    The reference also gives the lowest where a drop and the logarithm reach 32, to within a step
    of the input. While that step is under 8, such outputs are the lowest anyway.
    """

    name = "row_log_softmax"

    @classmethod
    def applies(cls, node: Node) -> bool:
        if not is_int8_layer(node, "LOG_SOFTMAX"):
            return False
        return node.inputs[0].scale < 8 and node.output.shape[-1] <= MOST_CLASSES

    def tables(self) -> list[np.ndarray]:
        counted, multiplier, shift = exponentials_of_drops(self.node)
        drops = np.full(256, 16 << 26)
        within = -rescale(-np.arange(len(counted) - 1), multiplier, shift)
        drops[: len(within)] = np.minimum(within, 16 << 26)
        return [np.append(exponentials_of(self.node), drops).astype(np.int32)]

    def routine(self, columns: int, unroll: int) -> Routine:
        each = ops(load=5, load_run=2, saturate=1, alu=9, store=1)
        work = columns * (each + 4 / unroll * TURN) + ops(high_multiply=18, alu=160)
        return c_routine(
            "softmax_row", work=work, columns=columns, unroll=unroll, is_logarithm=True
        )


def _drop_scaling(node: Node) -> ShortScaling | None:
    return short_scaling(int16_softmax_factor(node), highest=0)


class Int16Softmax(RowPasses):
    """The exponentials wait in the output for their sum."""

    name = "int16_softmax"

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_int16 = is_layer(node, "int16", "SOFTMAX")
        return is_int16 and node.output.shape[-1] <= 2**16 and _drop_scaling(node) is not None

    def tables(self) -> list[np.ndarray]:
        return int16_softmax_tables()

    def routine(self, columns: int, unroll: int) -> Routine:
        each = ops(load=5, load_run=2, multiply=4, saturate=1, alu=19, store=2)
        work = columns * (each + (1 + 3 / unroll) * TURN) + ops(alu=50)
        scaling = _drop_scaling(self.node)
        return c_routine(
            "int16_softmax_row", work=work, columns=columns, unroll=unroll, scaling=scaling
        )


class FloatSoftmax(RowPasses):
    name = "float_softmax"

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_float = node.kind == "SOFTMAX" and has_only(node, "float32")
        return is_float and node.output.size >= 8 and 0 < node.options["beta"] < 2**64

    def routine(self, columns: int, unroll: int) -> Routine:
        factor = literal(self.node.options["beta"] / math.log(2))
        each = ops(load=3, store=2, floating=21, alu=23, chained=20)
        if self.target.is_microcontroller and "mve" not in self.target.features:
            each = ops(load=3, load_run=3, store=2, floating=6, high_multiply=5, alu=11, chained=12)
        work = columns * (each + 5 / min(unroll, columns) * TURN) + ops(float_divide=1)
        return c_routine(
            "float_softmax_row", work=work, columns=columns, factor=factor, unroll=unroll
        )


class PairSoftmax(Schedule):
    name = "pair_softmax"

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_pairs = node.kind == "SOFTMAX" and node.output.shape[-1:] == (2,)
        return is_pairs and has_only(node, "int8") and node.output.size >= 8

    def build(self, knobs: Knobs) -> Kernel:
        code = LoopBuilder()
        data, output = code.tensor(self.node.inputs[0]), code.tensor(self.node.output)
        table = code.constant(self._table())
        work = self.node.output.size / 2 * (ops(load=4, load_run=2, alu=4, store=2) + TURN)
        routine = c_routine("softmax_pairs", work=work, size=self.node.output.size)
        code.call(routine, data.at(), output.at(), table.at(255))
        return code.finish(in_place(self.node))

    def _table(self) -> np.ndarray:
        """By how far an input is above the other, from -255."""
        exponentials, lead = exponentials_of(self.node).astype(np.int64), np.arange(-255, 256)
        own, other = exponentials[np.maximum(-lead, 0)], exponentials[np.maximum(lead, 0)]
        total = shift_rounding(own, 12) + shift_rounding(other, 12)
        zeros = 32 - np.frexp(total)[1].astype(np.int64)
        inverse = reciprocal_of_one_plus((total << zeros) - 2**31)
        share = shift_rounding(multiply_high(inverse, own), 35 - zeros)
        return np.minimum(share - 128, 127).astype(np.int8)
