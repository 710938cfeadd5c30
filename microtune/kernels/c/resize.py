"""Resizing, a pixel at a time: its sources and weights are settled once for all its channels."""

import numpy as np

from microtune.kernels.c.formula import c_routine
from microtune.kernels.nests.direct import each_row
from microtune.kernels.schedule import Domains, Knobs, Schedule
from microtune.model.graph import Node
from microtune.ops.resize import nearest_sources, neighbours
from microtune.targets.work import TURN, ops
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder


class NearestPixels(Schedule):
    name = "nearest_pixels"
    makes_bands = True

    @classmethod
    def applies(cls, node: Node) -> bool:
        return node.kind == "RESIZE_NEAREST_NEIGHBOR"

    def build(self, knobs: Knobs) -> Kernel:
        node, code = self.node, LoopBuilder()
        (batch, high, wide, depth), (_, rows, columns, _) = node.inputs[0].shape, node.output.shape
        data, output = code.tensor(node.inputs[0]), code.tensor(node.output)
        row_starts = code.constant(nearest_sources(node, 1) * wide * depth, "rows")
        column_starts = code.constant(nearest_sources(node, 2) * depth, "columns")
        with each_row(code, batch, rows, self.bands) as (n, y), code.loop(columns, "x") as x:
            source = data.at(n * high * wide * depth + row_starts[y] + column_starts[x])
            target = output.at(((n * rows + y) * columns + x) * depth)
            code.call("mt_copy", target, source, depth * node.output.item_bytes)
        return code.finish()


class BilinearPixels(Schedule):
    """Knob: how many channels to `unroll`."""

    name = "bilinear_pixels"
    makes_bands = True

    @classmethod
    def applies(cls, node: Node) -> bool:
        return node.kind == "RESIZE_BILINEAR" and node.output.dtype == "int8"

    def domains(self) -> Domains:
        return {"unroll": (1, 4, 16)}

    def build(self, knobs: Knobs) -> Kernel:
        node, code = self.node, LoopBuilder()
        (batch, high, wide, depth), (_, rows, columns, _) = node.inputs[0].shape, node.output.shape
        data, output = code.tensor(node.inputs[0]), code.tensor(node.output)

        def table(axis: int, step: int) -> np.ndarray:
            """For each output: where its two inputs start, and the second one's weight."""
            ends, weights = neighbours(node, axis)
            return np.column_stack([ends * step, weights]).astype(np.int32)

        down, across = code.constant(table(1, wide * depth)), code.constant(table(2, depth))
        each = ops(load=4, load_run=1, multiply=4, alu=2.5, store=1)
        turns = max(depth / knobs["unroll"], 1)
        work = columns * (depth * each + turns * (TURN + ops(alu=6)) + ops(load=3, alu=27))
        routine = c_routine("blend_row", work=work, columns=columns, depth=depth, **knobs)
        with each_row(code, batch, rows, self.bands) as (n, y):
            lines = (data.at(n * high * wide * depth + down[3 * y + side]) for side in (0, 1))
            target = output.at((n * rows + y) * columns * depth)
            code.call(routine, *lines, target, across.at(), down[3 * y + 2])
        return code.finish()
