"""An operator's own loop nests: the slowest kernel, and often the smallest."""

from functools import cached_property

from microtune.kernels.schedule import Description, Knobs, Schedule
from microtune.model.convolution import CONVOLUTION_KINDS
from microtune.model.graph import Node
from microtune.ops.registry import OPERATORS
from microtune.ops.running import running_totals
from microtune.targets.work import NOTHING, ops
from microtune.tir.compute import as_stage
from microtune.tir.kernel import Kernel


class PlainLoops(Schedule):
    name = "plain_loops"
    makes_bands = True

    @classmethod
    def applies(cls, node: Node) -> bool:
        return True

    def describe(self, knobs: Knobs) -> Description:
        node, found = self.node, super().describe(knobs)
        if any(routine.work is NOTHING for routine in self._kernel.routines):
            # An operator in C that does not count its work is taken to be linear.
            elements = sum(tensor.size for tensor in (*node.inputs, *node.outputs))
            each = ops(load=1, store=0.5, alu=18).compiled()
            found = found._replace(work=elements * each)
        weight_bytes = node.inputs[1].nbytes if node.kind in CONVOLUTION_KINDS else 0
        return found._replace(weight_bytes=weight_bytes, code_bytes=0)

    def build(self, knobs: Knobs) -> Kernel:
        return self._kernel

    @cached_property
    def _kernel(self) -> Kernel:
        if self.node.kind == "RUNNING_TOTALS":
            return running_totals(self.node, is_stage=bool(self.bands))
        kernel = OPERATORS[self.node.kind].kernel(self.node)
        return as_stage(kernel) if self.bands else kernel
