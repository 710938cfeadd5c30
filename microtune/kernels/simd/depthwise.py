"""Depthwise convolutions, a channel to each lane of a vector, straight from the input."""

import numpy as np

from microtune.c_text import c_type
from microtune.kernels.nests.direct import each_strip
from microtune.kernels.nests.image import Image
from microtune.kernels.schedule import (
    FLOAT32,
    INT8,
    ConvolutionSchedule,
    Description,
    Domains,
    Knobs,
)
from microtune.kernels.simd.epilogue import scaling_rows, template_values
from microtune.kernels.simd.lanes import LANES, lane_counts, routine
from microtune.kernels.weights.layout import channel_blocks
from microtune.model.convolution import Convolution
from microtune.targets.work import ops
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder


class VectorDepthwise(ConvolutionSchedule):
    """Knobs: the `lanes` of a vector, and whether a row of outputs is done `by_channel`, which
    keeps the weights in registers."""

    name = "vector_depthwise"
    types = INT8 | FLOAT32
    makes_bands = True

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.is_depthwise and conv.groups >= LANES and conv.weights[0].size <= 128

    def domains(self) -> Domains:
        return {"by_channel": (True, False), "lanes": lane_counts(self.target, self.conv.groups)}

    def describe(self, knobs: Knobs) -> Description:
        conv, lanes = self.conv, knobs["lanes"]
        vectors = (
            conv.macs * (1.5 if knobs["by_channel"] else 1.6) + 12 * conv.output.size
        ) / LANES
        blocks = -(-conv.out_channels // lanes)
        vectors *= blocks / -(-conv.out_channels // LANES) * (1 if lanes == LANES else 1.3)
        taps = conv.rows.taps * conv.columns.taps
        flash = (conv.out_channels + lanes) * (4 * taps + 20) + 100 * taps + 1000
        return Description(ops(simd=vectors), 0, flash)

    def build(self, knobs: Knobs) -> Kernel:
        conv, code = self.conv, LoopBuilder()
        epilogue, taps = self.epilogue, conv.weights.reshape(conv.out_channels, -1).T
        is_float, rows = epilogue.form == "float", [epilogue.bias, *taps]
        if not is_float:
            scalings = scaling_rows(epilogue.multipliers, epilogue.shifts)
            rows = [epilogue.bias, *(taps.astype(np.int32) & 0xFFFF), *scalings]
        channels = channel_blocks(conv.out_channels, knobs["lanes"])
        table = np.stack(rows)[:, channels].transpose(1, 0, 2)
        constants = code.constant(table.astype(conv.accumulator, order="C"))
        padding = code.constant(
            np.full(conv.in_channels, conv.input.zero_point, conv.input.dtype), "padding"
        )
        values = {
            "is_float": is_float,
            "type": c_type(conv.input.dtype),
            **template_values(epilogue),
        }
        filter_row = routine("filter_row", conv=conv, table_size=table[0].size, **values, **knobs)
        image = Image.between(self.node, conv.batch, conv.rows, conv.columns, self.bands)
        with each_strip(code, self.node, image, conv.columns.output) as row:
            code.call(filter_row, row.image, row.top, padding.at(), constants.at(), row.output)
        return code.finish()
