"""An operator's own loop nests: the slowest kernel, and often the smallest."""

from functools import cached_property

from microtune.kernels.schedule import Domains, Estimate, Knobs, Schedule
from microtune.model.convolution import CONVOLUTION_KINDS
from microtune.model.graph import Node
from microtune.ops.registry import OPERATORS
from microtune.ops.running import running_totals
from microtune.tir.compute import as_stage
from microtune.tir.kernel import Kernel


class PlainLoops(Schedule):
    name = "plain_loops"
    makes_bands = True

    @classmethod
    def applies(cls, node: Node) -> bool:
        return True

    def domains(self) -> Domains:
        return {}

    def estimate(self, knobs: Knobs) -> Estimate:
        """Its one point is built, since only that shows how much scratch an operator takes."""
        node, kernel = self.node, self._kernel
        function, source = kernel.lowered, node.inputs[0]
        elements = sum(tensor.size for tensor in (*node.inputs, *node.outputs))
        each = 5 if node.kind == "RUNNING_TOTALS" else 20
        return Estimate(
            each * (OPERATORS[node.kind].macs(node) + elements),
            function.scratch_bytes,
            sum(values.nbytes for values in kernel.constants) + function.code_bytes,
            None if self.bands else kernel.overlaps.get(source),
            node.inputs[1].nbytes if node.kind in CONVOLUTION_KINDS else 0,
        )

    def build(self, knobs: Knobs) -> Kernel:
        return self._kernel

    @cached_property
    def _kernel(self) -> Kernel:
        if self.node.kind == "RUNNING_TOTALS":
            return running_totals(self.node, is_stage=bool(self.bands))
        kernel = OPERATORS[self.node.kind].kernel(self.node)
        return as_stage(kernel) if self.bands else kernel
