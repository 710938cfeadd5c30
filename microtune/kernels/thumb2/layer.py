"""What the families for convolutions and dense layers have in common."""

from functools import cached_property

from microtune.kernels.schedule import ConvolutionSchedule, Facts
from microtune.kernels.thumb2.epilogue import Requantizer


class QuantizedLayer(ConvolutionSchedule):
    """A layer whose routines requantise their own sums, so its code depends on the form of that."""

    can_reorder = emits_table = True

    @cached_property
    def requantizer(self) -> Requantizer:
        return Requantizer(self.epilogue)

    @cached_property
    def compact_requantizer(self) -> Requantizer:
        """For routines that make one pixel at a time."""
        return self.requantizer.compact()

    def facts(self) -> Facts:
        return {**self.requantizer.facts, "compact": self.compact_requantizer.is_compact}
