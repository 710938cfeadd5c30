"""int8 3x3 convolutions by Winograd's method."""

from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from microtune.kernels.nests.patches import Patches
from microtune.kernels.nests.winograd import Step, WinogradLayer, WinogradSteps
from microtune.kernels.schedule import Domains, Knobs
from microtune.kernels.thumb2 import copies
from microtune.kernels.thumb2.layer import QuantizedLayer
from microtune.kernels.thumb2.winograd_routines import (
    CHANNELS,
    DEEPEST,
    INPUT_STEP,
    PRODUCTS,
    TILES,
    WEIGHT_STEP,
    PairLoop,
    ProductRoutine,
    input_routine,
    weight_routine,
)
from microtune.kernels.weights.layout import records
from microtune.machine.isa.thumb2 import LONGEST_OFFSET
from microtune.model.convolution import Convolution
from microtune.model.graph import Node


class WinogradConvolution(QuantizedLayer, WinogradLayer):
    """Its own knob is `unroll`: the most pairs of input channels that are written out."""

    name = "dsp_winograd"
    release = 1
    defaults: ClassVar[Knobs] = {"unroll": 8}
    pixels, channels, alignment = 2 * TILES, CHANNELS, 2

    @classmethod
    def applies(cls, node: Node) -> bool:
        conv = Convolution.matching(node, "int8")
        if not conv or conv.output.dtype != "int8" or not cls.fits_shape(conv):
            return False
        # The results are four times the sums. With this few channels, no weights can overflow that.
        return conv.in_channels <= DEEPEST and conv.out_channels <= LONGEST_OFFSET

    def own_domains(self) -> Domains:
        return {"unroll": (8, 4, 2)}

    @cached_property
    def gather(self) -> copies.Widening:
        return copies.Widening(self.conv.in_channels)

    @property
    def _pairs(self) -> int:
        return -(-self.conv.in_channels // 2)

    def steps(self, patches: Patches, knobs: Knobs) -> WinogradSteps:
        pairs, groups, memory = self._pairs, patches.width // self.pixels, self.memory
        loop = PairLoop.of(pairs, knobs["unroll"])
        summing = PRODUCTS * (16 * pairs + 15 + 2 * bool(loop.rounds) + loop.overhead_cycles)
        storing = TILES * CHANNELS * (64 + 4 * self.requantizer.instructions) + 70
        # The two halves of the routine each loop many times, so each need only fit by itself.
        slowdown = memory.slowdown(56 * (loop.lead + loop.unroll) + 90)
        product = groups * (summing * slowdown + storing)
        arguments = loop, groups, patches.image.output_steps, self.requantizer
        return WinogradSteps(
            Step(partial(input_routine, pairs, groups), pairs * (131 * groups + 30)),
            Step(partial(weight_routine, pairs), pairs * (245 + memory.read_cycles(72))),
            Step(lambda: ProductRoutine(*arguments).finish(), product),
            input_bytes=groups * pairs * INPUT_STEP,
            weight_bytes=pairs * WEIGHT_STEP,
            flash_bytes=(18 * CHANNELS * pairs, 16 * CHANNELS),
            stack_bytes=4 * PRODUCTS * TILES * CHANNELS,
        )

    def pack(self, channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ordered = self.conv.weights[channels][..., self.gather.order]
        paired = np.pad(ordered, [(0, 0)] * 4 + [(0, self.conv.in_channels % 2)])
        taps = paired.reshape(-1, CHANNELS // 2, 2, 9, self._pairs, 2).transpose(0, 4, 1, 3, 5, 2)
        return records(taps), self.requantizer.table[channels]
