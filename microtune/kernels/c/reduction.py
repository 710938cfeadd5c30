"""Pools and means, with several channels summed side by side."""

from functools import partial

from tvm import s_tir

from microtune.kernels.schedule import Description, Domains, Facts, Knobs, Schedule, divisors
from microtune.model.graph import Node
from microtune.ops.operator import axis_of, integers
from microtune.ops.registry import OPERATORS
from microtune.targets.work import TURN, ops
from microtune.tir.compute import as_stage
from microtune.tir.kernel import Kernel


class TiledReduction(Schedule):
    """Knob: how many `channels` at once. A microcontroller has registers for few, and a compiler
    for a larger CPU makes vectors of many."""

    name = "tiled_reduction"
    makes_bands = True

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind in ("MEAN", "SUM"):
            source = node.inputs[0]
            axes = {axis_of(source, axis) for axis in integers(node.inputs[1], "axes")}
            return bool(axes) and len(source.shape) - 1 not in axes
        return node.kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D")

    @property
    def _is_small(self) -> bool:
        return not self.target.isa.vector_bytes

    def facts(self) -> Facts:
        return (
            {"axes": str(integers(self.node.inputs[1], "axes"))}
            if self.node.kind in ("MEAN", "SUM")
            else {}
        )

    def domains(self) -> Domains:
        return {"channels": divisors(self.node.inputs[0].shape[-1], 8 if self._is_small else 64)}

    def describe(self, knobs: Knobs) -> Description:
        node, channels = self.node, knobs["channels"]
        taps = node.options.get("filter_height", 0) * node.options.get("filter_width", 0)
        is_float, compares = node.output.dtype == "float32", node.kind == "MAX_POOL_2D"
        tap = ops(load=1, alu=1 + compares + 2 * is_float, floating=is_float / (1 + 2 * compares))
        tap += 1 / channels * (TURN + ops(alu=5))
        rescaling = ops(floating=1) if is_float else ops(high_multiply=not taps, alu=10)
        output = (taps or node.inputs[0].size / node.output.size) * tap + ops(store=1, alu=8)
        work = node.output.size * (output + (not compares) * rescaling)
        return Description(work.compiled(), 0, 500 + 150 * min(channels, 8))

    def build(self, knobs: Knobs) -> Kernel:
        kernel = OPERATORS[self.node.kind].kernel(
            self.node, partial(self._arrange, knobs["channels"])
        )
        return as_stage(kernel) if self.bands else kernel

    def _arrange(self, channels: int, schedule: s_tir.Schedule) -> None:
        output, total = schedule.get_sblock("output"), schedule.get_sblock("total")
        rank = len(schedule.get_loops(output))
        block, lane = schedule.split(schedule.get_loops(output)[-1], [None, channels])
        schedule.compute_at(total, block, preserve_unit_loops=True)
        sum_lane, *taps = schedule.get_loops(total)[2 * rank - 1 :]
        schedule.reorder(*taps, sum_lane)
        start = schedule.decompose_reduction(total, taps[0])
        if self._is_small:
            for loop in (sum_lane, lane, schedule.get_loops(start)[-1]):
                schedule.unroll(loop)
