"""int8 ADD and SUB of equal shapes, a vector at a time."""

from collections.abc import Sequence

import numpy as np

from microtune.kernels.c.addition import Line, line_of
from microtune.kernels.nests.elementwise import output_range
from microtune.kernels.schedule import Description, Domains, Facts, Knobs, Schedule
from microtune.kernels.simd.epilogue import scaling_rows
from microtune.kernels.simd.lanes import LANES, lane_counts, routine
from microtune.model.graph import Node
from microtune.model.quantization import quantize_multiplier
from microtune.ops.binary import addition_factors
from microtune.ops.operator import in_place
from microtune.targets.work import ops
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder


def _is_whole_vectors(node: Node) -> bool:
    return node.output.size % LANES == 0 and all(t.size == node.output.size for t in node.inputs)


class VectorAddition(Schedule):
    """Knobs: the `lanes` of a vector, and `unroll`, the vectors for each turn of the loop."""

    name = "vector_addition"

    @classmethod
    def applies(cls, node: Node) -> bool:
        return node.kind == "ADD" and node.output.dtype == "int8" and _is_whole_vectors(node)

    def domains(self) -> Domains:
        size = self.node.output.size
        lanes = [count for count in lane_counts(self.target, size) if size % count == 0]
        return {"unroll": (1, 2), "lanes": lanes}

    def describe(self, knobs: Knobs) -> Description:
        work = ops(simd=20 * self.node.output.size / knobs["lanes"])
        return Description(work, 0, 1000 + 600 * knobs["unroll"], 0)

    def build(self, knobs: Knobs) -> Kernel:
        node = self.node
        left_shift, *factors = addition_factors(node)
        rows: list[np.ndarray | int] = [1]
        for tensor, factor in zip(node.inputs, factors, strict=False):
            multiplier, _, right = scaling_rows(*np.array(quantize_multiplier(factor)))
            rows += [-tensor.zero_point, multiplier, left_shift, right]
        rows += scaling_rows(*np.array(quantize_multiplier(factors[2])))
        return self._kernel("add_tensors", rows, node.output.zero_point, knobs)

    def _kernel(
        self, name: str, rows: Sequence[np.ndarray | int], zero_point: int, knobs: Knobs
    ) -> Kernel:
        node, code = self.node, LoopBuilder()
        limits = ", ".join(map(str, (zero_point, *output_range(node))))
        tensors = [code.tensor(tensor).at() for tensor in (*node.inputs, node.output)]
        table = code.constant(np.repeat(np.array(rows, np.int32), knobs["lanes"]))
        code.call(
            routine(name, size=node.output.size, limits=limits, **knobs), *tensors, table.at()
        )
        return code.finish(in_place(node))


class VectorLinearAddition(VectorAddition):
    """As two products and a shift, where `line_of` finds them."""

    name = "vector_linear_addition"

    @classmethod
    def applies(cls, node: Node) -> bool:
        return _is_whole_vectors(node) and line_of(node) is not None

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
        shift, constants = self._line
        values = {**knobs, **self.facts(), "shift": shift}
        return self._kernel("add_line", list(constants.values()), 0, values)
