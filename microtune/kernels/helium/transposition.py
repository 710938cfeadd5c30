"""TRANSPOSE on Helium. A vector of the output is gathered, unless it lies whole in the input."""

import math
from functools import cached_property

from microtune.kernels.helium.epilogue import LANES
from microtune.kernels.helium.vectors import VectorCode, widest_lanes
from microtune.kernels.nests.elementwise import FEWEST_ELEMENTS, Run
from microtune.kernels.schedule import Facts, Knobs, Schedule
from microtune.model.graph import Node
from microtune.ops.operator import ACTIVATION_TYPES
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder

_MOST_AXES = 6


class VectorTransposition(Schedule):
    name = "helium_transposition"

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind != "TRANSPOSE" or node.output.dtype not in ACTIVATION_TYPES:
            return False
        return node.inputs[1].is_constant and node.output.size >= FEWEST_ELEMENTS

    @cached_property
    def _runs(self) -> list[Run]:
        """The output's axes, merged where they are neighbours in the input too."""
        (source, order), runs, written = self.node.inputs, list[Run](), 1
        assert order.data is not None
        for axis in reversed(order.data % len(source.shape)):
            size, read = source.shape[axis], math.prod(source.shape[axis + 1 :])
            if runs and read == runs[0].length * runs[0].steps[0]:
                runs[0] = Run(runs[0].length * size, runs[0].steps)
            elif size > 1:
                runs.insert(0, Run(size, (read, written)))
            written *= size
        return runs

    @property
    def _run(self) -> Run:
        """That which the lanes follow."""
        last = self._runs[-1]
        return last if last.length >= LANES else max(self._runs, key=lambda run: run.length)

    def facts(self) -> Facts:
        return {"runs": str(self._runs)}

    def is_possible(self, knobs: Knobs) -> bool:
        return len(self._runs) <= _MOST_AXES and self._run.length >= LANES

    def build(self, knobs: Knobs) -> Kernel:
        node, loops, run = self.node, LoopBuilder(), self._run
        code = VectorCode("transpose", x=node.output.dtype, output=node.output.dtype)
        (source, output), steps = code.streams, dict(zip(code.streams, run.steps, strict=True))
        lanes = widest_lanes(node.output.item_bytes, run.length) if run.steps == (1, 1) else LANES
        for stream, step in steps.items():
            stream.lanes = lanes
            stream.spaced(step)
        with code.along(other for other in self._runs if other is not run):
            code.sweep(
                run.length, steps, lambda i: {output: source.load(i * run.steps[0])}, 4, lanes
            )
        code.finish().call(loops, loops.tensor(node.inputs[0]).at(), loops.tensor(node.output).at())
        return loops.finish()
