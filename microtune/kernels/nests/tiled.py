"""Convolutions and dense layers of any type, as TE with a tile of sums in registers."""

from collections.abc import Iterator
from dataclasses import replace

from tvm import s_tir, te, tirx

from microtune.kernels.schedule import (
    Bands,
    ConvolutionSchedule,
    Description,
    Domains,
    Knobs,
    divisors,
)
from microtune.model.convolution import Convolution
from microtune.model.graph import Node, constant
from microtune.ops.convolution import epilogue
from microtune.ops.expressions import cast, float_call
from microtune.targets.target import Target
from microtune.targets.work import TURN, flash_reads, ops
from microtune.tir.compute import ComputeBuilder, as_stage, guard_loop
from microtune.tir.kernel import Expr, Kernel


class TiledConvolution(ConvolutionSchedule):
    """Knobs:

    pixels, channels  The tile of outputs that is summed in registers.
    unroll            The inner loop's turns are written out in groups of this many.
    pad               Copy the padded input a `row` of windows at a time, or `whole`.
    stage             Copy `all` the weights to RAM, one `tile` of channels at a time, or `none`.
    """

    name = "tiled_convolution"
    makes_bands = True

    def __init__(self, node: Node, target: Target, bands: Bands | None = None) -> None:
        super().__init__(node, target, bands)
        conv = self.conv
        self._is_float = conv.accumulator == "float32"
        self._is_padded = conv.rows.is_padded or conv.columns.is_padded
        # An integer layer's folded bias assumes that the padding is multiplied too.
        self._skips_padded_rows = self._is_float and conv.rows.is_padded and conv.rows.taps > 1
        self._depth = conv.rows.taps * conv.columns.taps * conv.group_depth
        # The inner loop runs along memory: a whole row of the window, if that has no gaps.
        self._is_dense_row = conv.groups == 1 and conv.columns.dilation == 1
        self._run = conv.group_depth * (
            conv.columns.taps if self._is_dense_row or conv.group_depth == 1 else 1
        )

    @classmethod
    def applies(cls, node: Node) -> bool:
        return Convolution.matching(node, "int8", "int16", "float32") is not None

    def domains(self) -> Domains:
        conv = self.conv
        channels = conv.out_channels if conv.is_depthwise else conv.out_channels // conv.groups
        pads = ("row",) if self.bands else ("row", "whole")
        return {
            "pixels": divisors(conv.columns.output, 6),
            "channels": divisors(channels, 8),
            "unroll": divisors(self._run, 5),
            "pad": pads if self._is_padded else ("none",),
            "stage": ("none", "tile", "all"),
        }

    def space(self) -> Iterator[Knobs]:
        conv = self.conv
        can_gain = self.target.is_microcontroller and conv.output.size > conv.out_channels
        most_sums = 4 if conv.accumulator == "int64" else 8
        most_sums = 20 if self._is_float and "fpu" in self.target.features else most_sums
        return (
            knobs
            for knobs in super().space()
            if knobs["pixels"] * knobs["channels"] <= most_sums
            and (can_gain or knobs["stage"] == "none")
        )

    def describe(self, knobs: Knobs) -> Description:
        conv, pixels, channels = self.conv, knobs["pixels"], knobs["channels"]
        tile, unroll, size = pixels * channels, knobs["unroll"], conv.weights.nbytes
        loads = channels + (tile if conv.is_depthwise else pixels)
        is_wide, is_thumb1 = conv.accumulator == "int64", self.target.is_thumb1
        registers = 30 if self._is_float else 6 if is_thumb1 else 9
        spills = max(tile * (1 + is_wide) + min(pixels, channels) + 2 - registers, 0)
        if self._is_float:
            spills += max(tile - 10, 0) * (unroll > 1)  # Compilers then hold many products at once.
            step, finish = ops(floating=2 * tile, list=loads), ops(floating=2, alu=5, store=1)
        else:
            additions = tile * ("riscv" in self.target.features)  # It has no multiply-add.
            additions += 4 * tile * (is_wide and is_thumb1)
            step = ops(high_multiply=tile) if is_wide and not is_thumb1 else ops(multiply=tile)
            step += ops(load_run=0.4 * loads, alu=additions + loads * is_thumb1)
            finish = ops(load=3, high_multiply=1 + is_wide, saturate=1, alu=19, store=1)
        step += ops(load=loads + 2 * spills, store=2 * spills, alu=2 / unroll)
        step += (1 / unroll + 2.7 / self._run) * TURN
        body_bytes = 4 * unroll * (2 * tile + loads)
        work = conv.macs / tile * step.looped(body_bytes + 84, 0.75) + conv.output.size * finish

        rows = {"none": 0, "row": conv.rows.span, "whole": conv.batch * conv.rows.extent}
        padded = rows[knobs["pad"]] * conv.columns.extent * conv.in_channels
        chunks = conv.out_channels // channels if knobs["stage"] == "tile" else 1
        copies = conv.batch * conv.rows.output * chunks if knobs["pad"] == "row" else 1
        calls = -(-conv.rows.output // self.bands.most) if self.bands else 1
        staged = 0 if knobs["stage"] == "none" else size // chunks
        work += padded * copies * (ops(load=1, store=1, alu=4) + TURN)
        work += ops(copy=2 * staged * chunks * calls)
        passes = calls if staged else conv.output.size / conv.out_channels / pixels
        return Description(
            work.compiled() + flash_reads(size, passes),
            conv.input.item_bytes * padded + staged + 16,
            size + 13 * conv.out_channels + 2 * body_bytes + 120 * tile + 900,
            weight_bytes=size,
        )

    def build(self, knobs: Knobs) -> Kernel:
        conv, code, channels = self.conv, ComputeBuilder(), knobs["channels"]
        rows, columns, depth = conv.rows, conv.columns, conv.group_depth
        data = self._padded(code)
        # A tile's weights are stored in the order that it reads them.
        packed = conv.weights.reshape(-1, channels, rows.taps, columns.taps, depth).transpose(
            0, 2, 3, 4, 1
        )
        weights = code.constant(packed.reshape(len(packed), -1), "weights")
        runs = self._depth // rows.taps // self._run
        bias = conv.bias if self._is_float else conv.folded_bias.astype(conv.accumulator)
        finish = epilogue(
            self.node, code, constant("bias", bias), None if self._is_float else conv.factors
        )

        def total(n: Expr, y: Expr, x: Expr, block: Expr, lane: Expr) -> Expr:
            axes = ky, run, k = [
                te.reduce_axis((0, size), "k") for size in (rows.taps, runs, self._run)
            ]
            first = (
                block * channels + lane
                if conv.is_depthwise
                else block // (len(packed) // conv.groups) * depth
            )
            tap_step = columns.dilation * conv.in_channels
            along = k if self._is_dense_row else k * tap_step if depth == 1 else run * tap_step + k
            value = data[
                n,
                y * rows.stride + ky * rows.dilation,
                x * columns.stride * conv.in_channels + first + along,
            ]
            weight = weights[block, ((ky * runs + run) * self._run + k) * channels + lane]
            if self._is_float:
                return te.sum(float_call("mt_product", value, weight), axis=axes)
            # A long product would take Thumb-1 a call, and these fit a word.
            dtype = "int32" if self.target.is_thumb1 else conv.accumulator
            product = cast(value, dtype) * cast(weight, dtype)
            return te.sum(cast(product, conv.accumulator), axis=axes)

        shape = (conv.batch, rows.output, columns.output, len(packed), channels)
        totals = code.reduction(shape, total)
        code.write(
            conv.output, code.compute(shape, lambda *i: finish(totals(*i), i[3] * channels + i[4]))
        )
        indices: list[tirx.Var] = []
        kernel = code.finish(arrange=lambda each: indices.extend(self._arrange(knobs, each)))
        y, ky = indices
        if self._skips_padded_rows:
            row = y * rows.stride + ky * rows.dilation - rows.before
            is_inside = tirx.all(row >= 0, row < rows.input)
            kernel = replace(kernel, function=guard_loop(kernel.function, ky, is_inside))
        return as_stage(kernel, y) if self.bands else kernel

    def _padded(self, code: ComputeBuilder) -> te.Tensor:
        """The input, with each row's columns and channels as one axis."""
        conv, rows, columns = self.conv, self.conv.rows, self.conv.columns
        data = code.read(conv.input, (conv.batch, rows.input, columns.input * conv.in_channels))
        if not self._is_padded:
            return data

        def padded(n: Expr, y: Expr, x: Expr) -> Expr:
            y, x = y - rows.before, x - columns.before * conv.in_channels
            is_inside = tirx.all(
                y >= 0, y < rows.input, x >= 0, x < columns.input * conv.in_channels
            )
            return tirx.if_then_else(
                is_inside, data[n, y, x], cast(conv.input.zero_point, conv.input.dtype)
            )

        return code.compute(
            (conv.batch, rows.extent, columns.extent * conv.in_channels), padded, "padded"
        )

    def _arrange(self, knobs: Knobs, schedule: s_tir.Schedule) -> list[tirx.Var]:
        """Returns the indices of the loops over the output's rows and the window's."""
        output, total = schedule.get_sblock("output"), schedule.get_sblock("total")
        n, y, x, block, lane = schedule.get_loops(output)
        strip, pixel = schedule.split(x, [None, knobs["pixels"]])
        outer = (block, n, y, strip) if knobs["stage"] == "tile" else (n, y, block, strip)
        schedule.reorder(*outer, pixel, lane)
        schedule.compute_at(total, strip, preserve_unit_loops=True)
        *_, sum_pixel, sum_block, sum_lane, ky, run, k = schedule.get_loops(total)
        turn, unrolled = schedule.split(k, [None, knobs["unroll"]])
        schedule.reorder(sum_block, ky, run, turn, unrolled, sum_pixel, sum_lane)
        if knobs["pad"] == "row":
            schedule.compute_at(schedule.get_sblock("padded"), y)
        if knobs["stage"] != "none":
            reads = [region.source.name for region in schedule.get(total).reads]
            staged = schedule.cache_read(total, reads.index("weights"), "global")
            if knobs["stage"] == "tile":
                schedule.compute_at(staged, block)
        for loop in (unrolled, sum_pixel, sum_lane, pixel, lane):
            schedule.unroll(loop)
        start = schedule.decompose_reduction(total, ky)
        for loop in schedule.get_loops(start)[-2:]:
            schedule.unroll(loop)
        return [schedule.get(loop).loop_var for loop in (y, ky)]
