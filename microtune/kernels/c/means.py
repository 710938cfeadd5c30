"""MEAN and SUM along the last axes, as in layer normalisation."""

from tvm import tirx

from microtune.kernels.schedule import Knobs, Schedule
from microtune.model.graph import Node
from microtune.ops.operator import axis_of, integers
from microtune.ops.pooling import summed
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder

_SUMS = {"int8": ("int32", "mt_sum_bytes"), "float32": ("float32", "mt_sum_floats")}


class RowMean(Schedule):
    name = "row_mean"

    @classmethod
    def applies(cls, node: Node) -> bool:
        source = node.inputs[0]
        if node.kind not in ("MEAN", "SUM") or source.dtype not in _SUMS:
            return False
        axes = sorted({axis_of(source, axis) for axis in integers(node.inputs[1], "axes")})
        is_last = axes == list(range(len(source.shape) - len(axes), len(source.shape)))
        return is_last and source.size >= 8 * node.output.size

    def build(self, knobs: Knobs) -> Kernel:
        node, code = self.node, LoopBuilder()
        data, output = code.tensor(node.inputs[0]), code.tensor(node.output)
        count = node.inputs[0].size // node.output.size
        with code.loop(node.output.size, "row") as row:
            total = tirx.call_extern(*_SUMS[node.inputs[0].dtype], data.at(row * count), count)
            code.store(output, row, summed(node, total, count))
        return code.finish()
