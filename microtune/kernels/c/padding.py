"""PAD, as fills and copies that are each as long as they can be."""

import math

import numpy as np
from tvm import tirx

from microtune.kernels.nests.direct import each_row
from microtune.kernels.nests.elementwise import FEWEST_ELEMENTS
from microtune.kernels.schedule import Facts, Knobs, Schedule
from microtune.model.graph import Node
from microtune.ops.movement import paddings_of
from microtune.tir.kernel import Expr, Kernel
from microtune.tir.loops import LoopBuilder


class BlockPadding(Schedule):
    name = "block_padding"
    makes_bands = True

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind not in ("PAD", "PADV2") or node.output.item_bytes > 4:
            return False
        value = node.optional(2)
        return (not value or value.is_constant) and node.inputs[0].size >= FEWEST_ELEMENTS

    def facts(self) -> Facts:
        return {"paddings": str(paddings_of(self.node))}

    @property
    def _last_axis(self) -> int:
        """Past this one nothing is padded, so each block is copied whole."""
        padded = [axis for axis, sides in enumerate(paddings_of(self.node)) if any(sides)]
        return max([2 if self.bands else 0, *padded])

    def build(self, knobs: Knobs) -> Kernel:
        code, source, output = LoopBuilder(), self.node.inputs[0], self.node.output
        data, result, paddings = code.tensor(source), code.tensor(output), paddings_of(self.node)
        value = self.node.optional(2)
        filler = np.asarray(value.data).item() if value else output.zero_point
        word = int(np.full(4 // output.item_bytes, filler, output.dtype).view(np.int32)[0])

        def fill(start: Expr, count: int) -> None:
            if count:
                code.call("mt_fill_with", result.at(start), word, count * output.item_bytes)

        def pad(axis: int, read: Expr, written: Expr) -> None:
            (before, after), size = paddings[axis], source.shape[axis]
            inner, wider = (math.prod(t.shape[axis + 1 :]) for t in (source, output))
            fill(written, before * wider)
            written = written + before * wider
            if axis == self._last_axis:
                nbytes = size * inner * output.item_bytes
                code.call("mt_copy", result.at(written), data.at(read), nbytes)
            else:
                with code.loop(size) as i:
                    pad(axis + 1, read + i * inner, written + i * wider)
            fill(written + size * wider, after * wider)

        if not self.bands:
            pad(0, 0, 0)
            return code.finish()
        inner, wider = (math.prod(tensor.shape[2:]) for tensor in (source, output))
        with each_row(code, 1, output.shape[1], self.bands) as (_, y):
            row = y - paddings[1][0]
            with code.when(tirx.all(row >= 0, row < source.shape[1])):
                pad(2, row * inner, y * wider)
            with code.when(tirx.any(row < 0, row >= source.shape[1])):
                fill(y * wider, wider)
        return code.finish()
