"""int8 L2_NORMALIZATION, with one root for a row.

A value is within 255 of zero and is shifted left by at most 7 bits, so its products with both
halves of the multiplier fit in 32 bits.
"""

from microtune.kernels.c.formula import c_routine
from microtune.kernels.nests.elementwise import is_int8_layer
from microtune.kernels.schedule import Domains, Knobs, Schedule
from microtune.model.graph import Node
from microtune.ops.expressions import rows_of
from microtune.ops.operator import in_place
from microtune.targets.work import TURN, ops
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder

_LONGEST = (2**31 - 1) // 255**2  # So that the sum of squares stays within int32.


class RowNormalization(Schedule):
    """Knob: how many elements to `unroll` for each turn of a pass."""

    name = "row_normalization"

    @classmethod
    def applies(cls, node: Node) -> bool:
        return is_int8_layer(node, "L2_NORMALIZATION") and node.output.shape[-1] <= _LONGEST

    def domains(self) -> Domains:
        return {"unroll": (1, 4)}

    def build(self, knobs: Knobs) -> Kernel:
        code, (rows, columns), source = (
            LoopBuilder(),
            rows_of(self.node.output),
            self.node.inputs[0],
        )
        data, output = code.tensor(source), code.tensor(self.node.output)
        each = ops(load=2, multiply=3, saturate=1, alu=11, store=1) + 2 / knobs["unroll"] * TURN
        work = columns * each + ops(high_multiply=21, alu=200)
        routine = c_routine(
            "normalize_row", work=work, columns=columns, zero_point=source.zero_point, **knobs
        )
        with code.loop(rows, "row") as row:
            code.call(routine, data.at(row * columns), output.at(row * columns))
        return code.finish(in_place(self.node))
