"""Pools and reductions on Helium. Each lane has an output of its own, so none is summed across."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from tvm import tirx

from microtune.kernels.helium import floats, integers
from microtune.kernels.helium.epilogue import LANES
from microtune.kernels.helium.vectors import Stream, Value, VectorCode, widest_lanes
from microtune.kernels.nests.direct import each_row
from microtune.kernels.nests.elementwise import FEWEST_ELEMENTS, output_range
from microtune.kernels.schedule import Knobs, Schedule
from microtune.model.graph import Node
from microtune.model.window import Axis
from microtune.ops.expressions import fused_activation
from microtune.ops.operator import ACTIVATION_TYPES, axis_of
from microtune.ops.operator import integers as listed
from microtune.ops.pooling import pool_axes, sum_scaling
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder

_MOST_WRITTEN_TAPS = 16
_MOST_REGIONS = 16  # Of a pool's image, each of which has its own code.
Taps = tuple[int, int]  # How many, and how far apart.


def _reduced(code: VectorCode, source: Stream, start: int, mnemonic: str, *axes: Taps) -> Value:
    """Of the elements from `start`, along one or two axes. The last has the shorter step."""
    (rows, row_step), (count, step) = [(1, 0), *axes][-2:]
    if row_step == count * step or count == 1:
        rows, count, step = 1, rows * count, step if count > 1 else row_step

    def add_row(first: int) -> None:
        for piece in code.unrolled(count, 4, {source: step}, first):
            for tap in piece:
                code.update(mnemonic, total, source.load(tap * step))

    with code.starting_at({source: start}):
        total = source.load()
        if rows * count <= _MOST_WRITTEN_TAPS:
            for row, tap in list(itertools.product(range(rows), range(count)))[1:]:
                code.update(mnemonic, total, source.load(row * row_step + tap * step))
            return total
        add_row(first=1)
        if rows > 1:
            with code.starting_at({source: row_step}), code.loop(rows - 1, {source: row_step}):
                add_row(first=0)
    return total


def _mnemonic(operation: str, stream: Stream) -> str:
    if stream.dtype == "float32":
        return "vadd.f32" if operation == "add" else f"v{operation}nm.f32"
    return "vadd.i32" if operation == "add" else f"v{operation}.s{128 // stream.lanes}"


class VectorReduction(Schedule):
    """Along neighbouring axes. The lanes follow the axes after them, or else those before."""

    name = "helium_reduction"

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind not in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"):
            return False
        source, axes = node.inputs[0], cls._axes(node)
        is_plain = source.dtype == node.output.dtype and source.dtype in ACTIVATION_TYPES
        are_neighbours = bool(axes) and axes[-1] - axes[0] == len(axes) - 1
        is_worthwhile = source.size >= FEWEST_ELEMENTS and node.output.size >= LANES
        return is_plain and are_neighbours and is_worthwhile

    @staticmethod
    def _axes(node: Node) -> list[int]:
        return sorted({axis_of(node.inputs[0], axis) for axis in listed(node.inputs[1], "axes")})

    @cached_property
    def _sizes(self) -> tuple[int, int, int]:
        """Of the axes before, the reduced ones, and those after."""
        shape, axes = self.node.inputs[0].shape, self._axes(self.node)
        parts = shape[: axes[0]], shape[axes[0] : axes[-1] + 1], shape[axes[-1] + 1 :]
        return math.prod(parts[0]), math.prod(parts[1]), math.prod(parts[2])

    def is_possible(self, knobs: Knobs) -> bool:
        return max(self._sizes[::2]) >= LANES

    def build(self, knobs: Knobs) -> Kernel:
        node, loops, (before, count, after) = self.node, LoopBuilder(), self._sizes
        code = VectorCode("reduce", x=node.output.dtype, output=node.output.dtype)
        source, output = code.streams
        operation = {"REDUCE_MAX": "max", "REDUCE_MIN": "min"}.get(node.kind, "add")
        axes = (before, {source: count * after, output: after}), (after, {source: 1, output: 1})
        outer, (length, steps) = axes if after >= LANES else reversed(axes)
        for stream, step in steps.items():
            stream.spaced(step)
            if operation != "add" and after >= LANES:
                stream.lanes = widest_lanes(node.output.item_bytes, length)

        def make(index: int) -> dict[Stream, Value]:
            mnemonic = _mnemonic(operation, source)
            total = _reduced(code, source, index * steps[source], mnemonic, (count, after))
            return {output: self._finished(code, total, count) if operation == "add" else total}

        with code.loop(*outer):
            code.sweep(length, steps, make, 2 if count <= 4 else 1, source.lanes)
        code.finish().call(loops, loops.tensor(node.inputs[0]).at(), loops.tensor(node.output).at())
        return loops.finish()

    def _finished(self, code: VectorCode, total: Value, count: int) -> Value:
        node = self.node
        if node.output.dtype == "float32":
            return floats.times(code, total, 1 / count) if node.kind == "MEAN" else total
        total = code.plus(total, -node.inputs[0].zero_point * count)
        return integers.requantized(code, total, sum_scaling(node, count), node.output)


class _Region(NamedTuple):
    """Neighbouring outputs along an axis, whose windows have the same taps inside the image."""

    first: int
    outputs: int
    start: int  # The first input of the first window.
    taps: int


def _regions(axis: Axis) -> Iterator[_Region]:
    def inside(output: int) -> tuple[int, int]:
        start = output * axis.stride - axis.before
        return max(-start, 0), min(axis.input - start, axis.taps)

    for (low, high), group in itertools.groupby(range(axis.output), inside):
        first, *others = group
        yield _Region(first, 1 + len(others), first * axis.stride - axis.before + low, high - low)


def averages_exactly(count: int, item_bytes: int) -> bool:
    """Whether a product with `2**31 // count + 1` rounds every sum as a division does.

    It errs away from zero, as the reference's halves do, by under `sum / 2**31`. Any quotient that
    is not a half is at least `1 / (2 * count)` from one.
    """
    return count * count << 8 * item_bytes - 1 < 2**30


class VectorPool(Schedule):
    """A call makes a row of outputs. The lanes are neighbouring channels."""

    name = "helium_pool"
    makes_bands = True

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind not in ("MAX_POOL_2D", "AVERAGE_POOL_2D") or node.output.shape[3] < LANES:
            return False
        rows, columns = pool_axes(node)
        divides = node.kind == "AVERAGE_POOL_2D" and node.output.dtype != "float32"
        if divides and not averages_exactly(rows.taps * columns.taps, node.output.item_bytes):
            return False
        regions = list(itertools.product(_regions(rows), _regions(columns)))
        return len(regions) <= _MOST_REGIONS and all(min(a.taps, b.taps) > 0 for a, b in regions)

    def build(self, knobs: Knobs) -> Kernel:
        node, loops, (rows, columns) = self.node, LoopBuilder(), pool_axes(self.node)
        data, output = loops.tensor(node.inputs[0]), loops.tensor(node.output)
        batch, channels = node.output.shape[::3]
        with each_row(loops, batch, rows.output, self.bands) as (n, y):
            for number, region in enumerate(_regions(rows)):
                top = n * rows.input + region.start + (y - region.first) * rows.stride
                with loops.when(tirx.all(y >= region.first, y < region.first + region.outputs)):
                    self._row(f"pool_row{number}", region.taps).finish().call(
                        loops,
                        data.at(top * columns.input * channels),
                        output.at((n * rows.output + y) * columns.output * channels),
                    )
        # A first window that starts at its output keeps every later one ahead of its own.
        is_ahead = not (rows.is_padded or columns.is_padded or self.bands)
        return loops.finish({node.inputs[0]: 0} if is_ahead else {})

    def _row(self, name: str, height: int) -> VectorCode:
        node, columns, channels = self.node, pool_axes(self.node)[1], self.node.output.shape[3]
        code = VectorCode(name, x=node.output.dtype, output=node.output.dtype)
        source, output = code.streams
        if node.kind == "MAX_POOL_2D":
            source.lanes = output.lanes = widest_lanes(node.output.item_bytes, channels)
        for region in _regions(columns):
            window = (height, columns.input * channels), (region.taps, channels)
            origins = {source: region.start * channels, output: region.first * channels}
            steps = {source: columns.stride * channels, output: channels}
            with code.starting_at(origins), code.loop(region.outputs, steps):
                self._pixel(code, window)
        return code

    def _pixel(self, code: VectorCode, window: Sequence[Taps]) -> None:
        node, (source, output), count = self.node, code.streams, window[0][0] * window[1][0]
        is_average = node.kind == "AVERAGE_POOL_2D"

        def make(channel: int) -> dict[Stream, Value]:
            mnemonic = _mnemonic("add" if is_average else "max", source)
            value = _reduced(code, source, channel, mnemonic, *window)
            if source.dtype == "float32":
                value = floats.times(code, value, 1 / count) if is_average else value
                return {output: floats.activated(code, value, fused_activation(node))}
            if is_average and count > 1:
                value = code.op("vqrdmulh.s32", value, code.scalar(2**31 // count + 1))
            bounds, item_bytes = output_range(node), node.output.item_bytes
            return {output: integers.clamped(code, value, bounds, item_bytes, source.lanes)}

        unroll = 2 if count <= 4 else 1
        code.sweep(node.output.shape[3], {source: 1, output: 1}, make, unroll, source.lanes)
