"""The int8 average of a whole image, summed four channels to two instructions."""

from dataclasses import replace

from microtune.kernels.schedule import Knobs, Schedule
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import at, post, ror
from microtune.model.graph import Node
from microtune.ops.expressions import cast
from microtune.ops.operator import axis_of, integers
from microtune.ops.pooling import pool_axes, pooled, summed
from microtune.targets.work import TURN, ops
from microtune.tir.kernel import Kernel, Routine
from microtune.tir.loops import LoopBuilder

_MOST_PIXELS = 256  # So that no sum leaves int16.


class GlobalAverage(Schedule):
    name = "dsp_global_average"
    can_reorder = True

    @classmethod
    def applies(cls, node: Node) -> bool:
        source = node.inputs[0]
        if source.dtype != "int8" or len(source.shape) < 3:
            return False
        if node.kind == "MEAN":
            axes = {axis_of(source, axis) for axis in integers(node.inputs[1], "axes")}
            is_global = axes == set(range(1, len(source.shape) - 1))
        else:
            is_global = node.kind == "AVERAGE_POOL_2D" and all(
                axis.taps == axis.input and not axis.is_padded for axis in pool_axes(node)
            )
        return (
            is_global
            and source.shape[-1] % 4 == 0
            and source.size <= _MOST_PIXELS * node.output.size
        )

    @property
    def _channels(self) -> int:
        return self.node.inputs[0].shape[-1]

    @property
    def _pixels(self) -> int:
        return self.node.inputs[0].size // self.node.output.size

    def build(self, knobs: Knobs) -> Kernel:
        node, code, channels = self.node, LoopBuilder(), self._channels
        data, output = code.tensor(node.inputs[0]), code.tensor(node.output)
        totals, routine = code.scratch(channels, "int16", "totals"), self._routine()
        finish = summed if node.kind == "MEAN" else pooled
        with code.loop(node.output.size // channels, "n") as n:
            code.call(routine, data.at(n * self._pixels * channels), totals.at())
            with code.loop(channels, "channel") as channel:
                average = finish(node, cast(totals[channel], "int32"), self._pixels)
                code.store(output, n * channels + channel, average)
        return code.finish()

    def _routine(self) -> Routine:
        asm = Thumb2Assembler("sum_pixels", "const int8_t *source", "int16_t *totals")
        (source, totals), words = asm.arguments, 1 if self._channels % 8 else 2
        groups, pixels = asm.registers("groups", "pixels")
        lanes = [asm.registers("value", "even", "odd") for _ in range(words)]
        with asm.count_down(groups, self._channels // (4 * words)):
            for _, even, odd in lanes:
                asm.constant(even, 0)
                asm.constant(odd, 0)
            with asm.count_down(pixels, self._pixels):
                for number, (value, _, _) in enumerate(lanes):
                    asm.ldr(value, at(source, 4 * number))
                asm.add_constant(source, source, self._channels)
                for value, even, odd in lanes:
                    asm.sxtab16(even, even, value)
                    asm.sxtab16(odd, odd, ror(value, 8))
            asm.add_constant(source, source, 4 * words - self._pixels * self._channels)
            for _, *halves in lanes:
                for total in halves:
                    asm.strh(total, post(totals, 2))
                for total in halves:
                    asm.lsr(total, total, 16)
                    asm.strh(total, post(totals, 2))
        turn = ops(load=words, load_run=1, simd=2 * words, alu=1) + TURN
        work = self._channels // (4 * words) * (self._pixels * turn + ops(alu=8, store=4 * words))
        return replace(asm.finish(), work=work)
