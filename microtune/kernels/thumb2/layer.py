"""What the families for convolutions and dense layers have in common."""

from functools import cached_property

from microtune.kernels.schedule import ConvolutionSchedule, Facts
from microtune.kernels.thumb2.epilogue import Requantizer


class QuantizedLayer(ConvolutionSchedule):
    """A layer whose routines requantise their own sums, so its code depends on the form of that."""

    can_reorder = True

    @cached_property
    def requantizer(self) -> Requantizer:
        return Requantizer(self.epilogue)

    def facts(self) -> Facts:
        return self.requantizer.facts
