"""Layers that only move elements, on Helium, where each axis of the output steps evenly through the
input. A vector of the output is gathered, unless it lies whole in the input."""

import math
from functools import cached_property

import numpy as np

from microtune.kernels.helium.epilogue import LANES
from microtune.kernels.helium.vectors import Stream, Value, VectorCode, widest_lanes
from microtune.kernels.nests.elementwise import FEWEST_ELEMENTS, Run
from microtune.kernels.schedule import Facts, Knobs, Schedule
from microtune.model.graph import Node
from microtune.ops.operator import ACTIVATION_TYPES, integers
from microtune.ops.resize import nearest_sources
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder

_MOST_AXES = 6
_KINDS = "TRANSPOSE TILE DEPTH_TO_SPACE SPACE_TO_DEPTH INTERLEAVE RESIZE_NEAREST_NEIGHBOR"
Axes = list[tuple[int, int]]  # Of the output: each one's size, and its step in the input.


def _in_order(*shape: int) -> Axes:
    return [(size, math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)]


def _axes(node: Node) -> Axes | None:
    shape, result = node.inputs[0].shape, node.output.shape
    match node.kind:
        case "TRANSPOSE":
            return [_in_order(*shape)[axis] for axis in integers(node.inputs[1], "permutation")]
        case "TILE":
            pairs = zip(integers(node.inputs[1], "counts"), _in_order(*shape), strict=True)
            return [each for count, axis in pairs for each in ((count, 0), axis)]
        case "RESIZE_NEAREST_NEIGHBOR":
            (batch, rows, columns, depth), times = _in_order(*shape), np.floor_divide(result, shape)
            sources = (
                (nearest_sources(node, a), np.arange(shape[a]).repeat(times[a])) for a in (1, 2)
            )
            repeats = all(np.array_equal(*pair) for pair in sources)
            high, wide = times[1:3].tolist()
            return [batch, rows, (high, 0), columns, (wide, 0), depth] if repeats else None
        case "SPACE_TO_DEPTH":
            block = node.options["block_size"]
            split = _in_order(shape[0] * result[1], block, result[2], block * shape[3])
        case _:
            high, wide = node.options.get("strides") or [node.options["block_size"]] * 2
            if result[1:3] != (high * shape[1], wide * shape[2]) or any(
                node.options.get("offsets", ())
            ):
                return None
            split = _in_order(shape[0] * shape[1], shape[2], high, shape[3] // high)
    return [split[axis] for axis in (0, 2, 1, 3)]


class VectorMovement(Schedule):
    name = "helium_movement"

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind not in _KINDS.split() or node.output.dtype not in ACTIVATION_TYPES:
            return False
        return node.output.size >= FEWEST_ELEMENTS and _axes(node) is not None

    @cached_property
    def _runs(self) -> list[Run]:
        """The output's axes, merged where they are neighbours in the input too."""
        runs, written = list[Run](), 1
        for size, read in reversed(_axes(self.node) or []):
            if runs and read == runs[0].length * runs[0].steps[0]:
                runs[0] = Run(runs[0].length * size, runs[0].steps)
            elif size > 1:
                runs.insert(0, Run(size, (read, written)))
            written *= size
        return runs

    @property
    def _run(self) -> Run:
        """That which the lanes follow."""
        last = self._runs[-1]
        return last if last.length >= LANES else max(self._runs, key=lambda run: run.length)

    def facts(self) -> Facts:
        return {"runs": str(self._runs)}

    def is_possible(self, knobs: Knobs) -> bool:
        return len(self._runs) <= _MOST_AXES and self._run.length >= LANES

    def build(self, knobs: Knobs) -> Kernel:
        node, loops, run = self.node, LoopBuilder(), self._run
        code = VectorCode("move", x=node.output.dtype, output=node.output.dtype)
        (source, output), steps = code.streams, dict(zip(code.streams, run.steps, strict=True))
        lanes = widest_lanes(node.output.item_bytes, run.length) if run.steps == (1, 1) else LANES
        for stream, step in steps.items():
            stream.lanes = lanes
            stream.spaced(step)

        def make(index: int) -> dict[Stream, Value]:
            return {output: source.load(index * steps[source])}

        with code.along(other for other in self._runs if other is not run):
            code.sweep(run.length, steps, make, lanes=lanes)
        code.finish().call(loops, loops.tensor(node.inputs[0]).at(), loops.tensor(node.output).at())
        return loops.finish()
