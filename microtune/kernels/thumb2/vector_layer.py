"""Layers that use each weight once: a dense layer on one vector, or a convolution whose one window
is its whole input, as in a streaming model."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from microtune.kernels.schedule import INT8, Description, Domains, Knobs
from microtune.kernels.thumb2.epilogue import Requantizer
from microtune.kernels.thumb2.layer import QuantizedLayer
from microtune.kernels.thumb2.vector_product import (
    STEP,
    VectorProduct,
    can_multiply,
    paired,
    surpluses,
)
from microtune.model.convolution import Convolution
from microtune.targets.work import first_fetch, flash_reads
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder

_CHANNELS = 4, 6, 8
_UNROLLS = 1, 2, 4, 6, 8, 10, 16


def _pairs(conv: Convolution) -> np.ndarray:
    return paired(conv.weights.reshape(conv.out_channels, -1))


class VectorLayer(QuantizedLayer):
    """Knobs: how many `channels` are summed at once, and the steps to `unroll` for each turn."""

    name = "dsp_vector"
    types = INT8 | {("int8", "int16")}

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        is_whole = conv.weights[0].size == conv.input.size >= STEP
        is_one = conv.output.size == conv.out_channels >= min(_CHANNELS)
        is_plain = conv.groups == 1 and not conv.rows.is_padded and not conv.columns.is_padded
        return is_whole and is_one and is_plain and can_multiply(_pairs(conv))

    @cached_property
    def requantizer(self) -> Requantizer:
        bias = self.epilogue.bias - surpluses(_pairs(self.conv))[: self.conv.out_channels]
        return Requantizer(replace(self.epilogue, bias=bias))

    def domains(self) -> Domains:
        return {"channels": _CHANNELS, "unroll": _UNROLLS}

    def is_possible(self, knobs: Knobs) -> bool:
        product = self._product(knobs)
        return knobs["channels"] <= product.outputs + 1 and product.unroll <= product.steps

    def shortlist(self) -> Iterable[Knobs]:
        """A core that issues two instructions at once has to load well ahead, which its prices do
        not show. Eight sums leave no registers for that, and four leave too little time."""
        points = list(self.space())
        if any(order.issue_width > 1 for order in self.target.core.orders.values()):
            return [knobs for knobs in points if knobs["channels"] == 6] or points
        return points

    def _product(self, knobs: Knobs) -> VectorProduct:
        depth, outputs = self.conv.input.size, self.conv.out_channels
        channels = min(knobs["channels"], outputs)
        return VectorProduct(depth, outputs, channels, knobs["unroll"], self.compact_requantizer)

    def describe(self, knobs: Knobs) -> Description:
        product = self._product(knobs)
        work = product.work + flash_reads(product.constant_bytes) + first_fetch(product.code_bytes)
        flash_bytes = product.constant_bytes + product.code_bytes + 200
        return Description(work, 2 * STEP * product.steps + 16, flash_bytes, overlap_gap=0)

    def build(self, knobs: Knobs) -> Kernel:
        conv, code, product = self.conv, LoopBuilder(), self._product(knobs)
        data, output = code.tensor(conv.input), code.tensor(conv.output)
        constants = code.constant(product.pack(_pairs(conv)), "weights")
        widened = code.scratch(STEP * product.steps, "int16", "widened")
        code.call(product.routine(), data.at(), constants.at(), output.at(), widened.at())
        return code.finish({conv.input: 0})
