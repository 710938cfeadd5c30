"""int8 3x3 convolutions by Winograd's method."""

from functools import cached_property, partial

import numpy as np

from microtune.kernels.nests.patches import Patches
from microtune.kernels.nests.winograd import Step, WinogradLayer, WinogradSteps
from microtune.kernels.schedule import INT8, Domains, Knobs
from microtune.kernels.thumb2.gather import Widening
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
from microtune.targets.work import flash_reads, ops


class WinogradConvolution(QuantizedLayer, WinogradLayer):
    """Its own knob is `unroll`: the most pairs of input channels that are written out."""

    name = "dsp_winograd"
    types = INT8
    pixels, channels, alignment = 2 * TILES, CHANNELS, 2

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        # The results are four times the sums. With this few channels, no weights can overflow that.
        is_small = conv.in_channels <= DEEPEST and conv.out_channels <= LONGEST_OFFSET
        return is_small and super().suits(conv)

    def own_domains(self) -> Domains:
        return {"unroll": (8, 4, 2)}

    @cached_property
    def gather(self) -> Widening:
        return Widening(self.conv.in_channels)

    @property
    def _pairs(self) -> int:
        return -(-self.conv.in_channels // 2)

    def steps(self, patches: Patches, knobs: Knobs) -> WinogradSteps:
        pairs, groups = self._pairs, patches.width // self.pixels
        loop = PairLoop.of(pairs, knobs["unroll"])
        pair = ops(multiply=8, load=6, load_run=2)
        summing = pairs * pair + ops(store=8, alu=7 + 2 * bool(loop.rounds) + loop.overhead)
        storing = TILES * CHANNELS * (ops(load=22, alu=38, store=4) + 4 * self.requantizer.work)
        # The two halves of the routine each loop many times, so each need only fit by itself.
        summing = summing.looped(56 * (loop.lead + loop.unroll) + 90)
        product = groups * (PRODUCTS * summing + storing + ops(alu=70))
        inputs = pairs * (groups * ops(load=32, simd=64, store=32, alu=3) + ops(alu=30))
        weights = pairs * (ops(load=36, simd=140, store=64, alu=5) + flash_reads(72))
        arguments = loop, groups, patches.image.output_steps, self.requantizer
        return WinogradSteps(
            Step(partial(input_routine, pairs, groups), inputs),
            Step(partial(weight_routine, pairs), weights),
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
