"""SVDF's filter over time on Helium. Each lane has a unit, whose history and weights it gathers."""

from microtune.kernels.helium import floats, integers
from microtune.kernels.helium.epilogue import LANES
from microtune.kernels.helium.vectors import Stream, Value, VectorCode
from microtune.kernels.schedule import Knobs, Schedule
from microtune.model.graph import Node
from microtune.model.quantization import quantize_multiplier
from microtune.ops.expressions import fused_activation
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder


class VectorTimeFilter(Schedule):
    name = "helium_svdf_filter"

    @classmethod
    def applies(cls, node: Node) -> bool:
        return node.kind == "SVDF_FILTER" and node.output.shape[-1] >= LANES

    def build(self, knobs: Knobs) -> Kernel:
        node, loops, units = self.node, LoopBuilder(), self.node.output.shape[-1]
        state, times = node.inputs[:2]
        tensors = {"history": state, "weights": times, "output": node.output}
        tensors |= {"bias": bias} if (bias := node.optional(2)) else {}
        code = VectorCode("filter", **{name: each.dtype for name, each in tensors.items()})
        (history, weights, output, *biases), depth = code.streams, times.size // units
        history.spaced(depth)
        weights.spaced(depth)

        def make(unit: int) -> dict[Stream, Value]:
            total = biases[0].load(unit) if biases else code.zeros()
            with code.starting_at(dict.fromkeys((history, weights), unit * depth)):
                for piece in code.unrolled(depth, 4, {history: 1, weights: 1}):
                    for k in piece:
                        self._add_product(code, total, history.load(k), weights.load(k))
            if output.dtype == "float32":
                return {output: floats.activated(code, total, fused_activation(node))}
            scaling = quantize_multiplier(state.scale * times.scale / node.output.scale)
            return {output: integers.requantized(code, total, scaling, node.output)}

        steps = dict.fromkeys(code.streams, 1) | {history: depth, weights: depth}
        batch = dict.fromkeys(code.streams, 0) | {history: times.size, output: units}
        with code.loop(node.output.size // units, batch):
            code.sweep(units, steps, make, unroll=1)
        code.finish().call(loops, *(loops.tensor(each).at() for each in tensors.values()))
        return loops.finish()

    def _add_product(self, code: VectorCode, total: Value, x: Value, weights: Value) -> None:
        if self.node.output.dtype == "float32":
            code.op("vfma.f32", total, x, weights)
        else:
            centred = code.plus(x, -self.node.inputs[0].zero_point)
            code.update("vadd.i32", total, code.op("vmul.i32", centred, weights))
