"""What the families for convolutions and dense layers have in common."""

from microtune.boards.cpu import Cpu
from microtune.model.convolution import Convolution
from microtune.model.graph import Node
from microtune.schedules.dsp.requantize import Requantizer
from microtune.schedules.schedule import Schedule


class QuantizedLayer(Schedule):
    """A layer whose routines requantise their own sums, so its code depends on the form of that."""

    def __init__(self, node: Node, cpu: Cpu) -> None:
        super().__init__(node, cpu)
        self.conv = Convolution.of(node)
        self.requantizer = Requantizer.of(self.conv)

    def facts(self) -> dict[str, int | bool | str]:
        return self.requantizer.facts
