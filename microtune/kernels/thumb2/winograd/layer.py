"""What both sizes of tile have in common as families."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from microtune.kernels.nests.patches import Patches
from microtune.kernels.nests.winograd import Step, WinogradLayer, WinogradSteps
from microtune.kernels.schedule import INT8, Domains, Knobs
from microtune.kernels.thumb2.layer import QuantizedLayer
from microtune.kernels.thumb2.winograd.products import (
    CHANNELS,
    TILES,
    PairLoop,
    ProductRoutine,
    factor_steps,
)
from microtune.kernels.weights.layout import records
from microtune.targets.work import Work


class IntegerWinograd(QuantizedLayer, WinogradLayer):
    """Its own knob is `unroll`: the most pairs of input channels that are written out."""

    types, channels = INT8, CHANNELS
    emits_table = False  # Its sums are where the table would be, at the bottom of its frame.
    product_routine: ClassVar[type[ProductRoutine]]

    @property
    @abstractmethod
    def order(self) -> list[int]:
        """Of the input channels in the factors, with those that only fill the last pairs."""

    @abstractmethod
    def input_step(self, groups: int) -> Step:
        """For a strip of so many pairs of tiles."""

    @abstractmethod
    def weight_step(self) -> Step: ...

    @abstractmethod
    def storing_work(self) -> Work:
        """Of making the outputs of a pair of tiles and a block of channels from their sums."""

    def own_domains(self) -> Domains:
        return {"unroll": (8, 4, 2)}

    @property
    def pairs(self) -> int:
        return -(-self.conv.in_channels // self.alignment) * self.alignment // 2

    def steps(self, patches: Patches, knobs: Knobs) -> WinogradSteps:
        pairs, groups = self.pairs, patches.width // self.pixels
        loop, products = PairLoop.of(pairs, knobs["unroll"]), self.product_routine.products
        input_step, weight_step = factor_steps(products)
        arguments = loop, groups, patches.image.output_steps, self.requantizer
        work = groups * (products * loop.work + self.storing_work())
        return WinogradSteps(
            self.input_step(groups),
            self.weight_step(),
            Step(lambda: self.product_routine(*arguments).finish(), work),
            input_bytes=groups * pairs * input_step,
            weight_bytes=pairs * weight_step,
            flash_bytes=(18 * CHANNELS * pairs, 16 * CHANNELS),
            stack_bytes=4 * products * TILES * CHANNELS,
        )

    def pack(self, channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A word holds a tap's pair of inputs, for two channels: in its even and its odd bytes."""
        spare = 2 * self.pairs - self.conv.in_channels
        paired = np.pad(self.conv.weights[channels], [(0, 0)] * 4 + [(0, spare)])[..., self.order]
        taps = paired.reshape(-1, CHANNELS // 2, 2, 9, self.pairs, 2).transpose(0, 4, 1, 3, 5, 2)
        return records(taps), self.requantizer.table[channels]
