"""int8 max pools with small windows and no padding, on a core with no instruction for bytes.

Four channels share a word, and `mt_larger_bytes` compares them all at once.
"""

import numpy as np

from microtune.kernels.c.formula import c_routine
from microtune.kernels.nests.direct import each_strip
from microtune.kernels.nests.elementwise import is_int8_layer
from microtune.kernels.nests.image import Image
from microtune.kernels.schedule import Knobs, Schedule
from microtune.model.graph import Node
from microtune.ops.expressions import fused_activation
from microtune.ops.pooling import pool_axes
from microtune.targets.work import TURN, ops
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder

_MOST_TAPS = 9  # Each has its own code.


class RowMaxPool(Schedule):
    name = "row_max_pool"
    makes_bands = True

    @classmethod
    def applies(cls, node: Node) -> bool:
        if not is_int8_layer(node, "MAX_POOL_2D") or fused_activation(node) != "NONE":
            return False
        rows, columns = pool_axes(node)
        is_plain = not (rows.is_padded or columns.is_padded or node.output.shape[3] % 4)
        return is_plain and rows.taps * columns.taps <= _MOST_TAPS

    def build(self, knobs: Knobs) -> Kernel:
        node, code, (rows, columns) = self.node, LoopBuilder(), pool_axes(self.node)
        words, window = node.output.shape[3] // 4, np.ndindex(rows.taps, columns.taps)
        taps = [(y * columns.input + x) * words for y, x in window]
        word = len(taps) * ops(load=1) + (len(taps) - 1) * ops(alu=16) + ops(store=1) + TURN
        sizes = {"pixels": columns.output, "words": words, "stride": columns.stride}
        routine = c_routine("pool_row", work=columns.output * words * word, taps=taps, **sizes)
        image = Image.between(node, node.output.shape[0], rows, columns, self.bands)
        with each_strip(code, node, image, columns.output) as row:
            code.call(routine, row.source, row.output)
        return code.finish({node.inputs[0]: 0})
