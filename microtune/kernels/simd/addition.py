"""int8 ADD and SUB of equal shapes, a vector at a time, where `line_of` finds two products."""

import numpy as np

from microtune.kernels.c.addition import Line, line_of
from microtune.kernels.nests.elementwise import output_range
from microtune.kernels.schedule import Description, Domains, Facts, Knobs, Schedule
from microtune.kernels.simd.lanes import LANES, lane_counts, routine
from microtune.model.graph import Node
from microtune.ops.operator import in_place
from microtune.targets.work import ops
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder


class VectorLinearAddition(Schedule):
    """Knobs: the `lanes` of a vector, and `unroll`, the vectors for each turn of the loop."""

    name = "vector_linear_addition"

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_whole = all(t.size == node.output.size and t.size % LANES == 0 for t in node.inputs)
        return is_whole and line_of(node) is not None

    def domains(self) -> Domains:
        size = self.node.output.size
        lanes = [count for count in lane_counts(self.target, size) if size % count == 0]
        return {"unroll": (1, 2), "lanes": lanes}

    @property
    def _line(self) -> Line:
        line = line_of(self.node)
        assert line
        return line

    def facts(self) -> Facts:
        return {"is_signed": "rounding" in self._line.constants}

    def describe(self, knobs: Knobs) -> Description:
        work = ops(simd=5 * self.node.output.size / knobs["lanes"])
        return Description(work, 0, 500 + 200 * knobs["unroll"], 0)

    def build(self, knobs: Knobs) -> Kernel:
        node, code, (shift, constants) = self.node, LoopBuilder(), self._line
        tensors = [code.tensor(tensor).at() for tensor in (*node.inputs, node.output)]
        table = code.constant(np.repeat(np.array([*constants.values()], np.int32), knobs["lanes"]))
        limits = ", ".join(map(str, (0, *output_range(node))))
        values = {"size": node.output.size, "limits": limits, "shift": shift, **self.facts()}
        code.call(routine("add_line", **values, **knobs), *tensors, table.at())
        return code.finish(in_place(node))
