"""int8 L2_NORMALIZATION, with one root for a row.

A value is within 255 of zero and is shifted left by at most 7 bits, so its products with both
halves of the multiplier fit in 32 bits.
"""

from microtune.kernels.c.formula import c_routine
from microtune.kernels.nests.elementwise import is_int8_layer
from microtune.kernels.nests.rows import RowPasses
from microtune.model.graph import Node
from microtune.targets.work import TURN, ops
from microtune.tir.kernel import Routine

_LONGEST = (2**31 - 1) // 255**2  # So that the sum of squares stays within int32.


class RowNormalization(RowPasses):
    name = "row_normalization"

    @classmethod
    def applies(cls, node: Node) -> bool:
        return is_int8_layer(node, "L2_NORMALIZATION") and node.output.shape[-1] <= _LONGEST

    def routine(self, columns: int, unroll: int) -> Routine:
        each = ops(load=2, multiply=3, saturate=1, alu=11, store=1) + 2 / unroll * TURN
        work, zero = columns * each + ops(high_multiply=21, alu=200), self.node.inputs[0].zero_point
        return c_routine(
            "normalize_row", work=work, columns=columns, zero_point=zero, unroll=unroll
        )
