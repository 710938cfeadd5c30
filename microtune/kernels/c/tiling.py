"""TILE, as copies of whole blocks. Keras upsamples a signal with it."""

import math

from microtune.kernels.schedule import Knobs, Schedule
from microtune.model.graph import Node
from microtune.tir.kernel import Expr, Kernel
from microtune.tir.loops import LoopBuilder

_SHORTEST_BLOCK = 8  # Elements. Fewer do not repay the start of a copy.


def _last_axis(node: Node) -> int:
    """Past this one nothing is repeated."""
    sizes = enumerate(zip(node.inputs[0].shape, node.output.shape, strict=True))
    return max((axis for axis, (before, after) in sizes if after > before), default=0)


class BlockTiling(Schedule):
    name = "block_tiling"

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind != "TILE" or not node.output.size:
            return False
        return math.prod(node.inputs[0].shape[_last_axis(node) :]) >= _SHORTEST_BLOCK

    def build(self, knobs: Knobs) -> Kernel:
        code, source, output = LoopBuilder(), self.node.inputs[0], self.node.output
        data, result = code.tensor(source), code.tensor(output)

        def repeat(axis: int, read: Expr, written: Expr) -> None:
            size = source.shape[axis]
            inner, wider = (math.prod(t.shape[axis + 1 :]) for t in (source, output))
            with code.loop(output.shape[axis] // size) as copy:
                start = written + copy * size * wider
                if axis == _last_axis(self.node):
                    nbytes = size * inner * output.item_bytes
                    code.call("mt_copy", result.at(start), data.at(read), nbytes)
                else:
                    with code.loop(size) as i:
                        repeat(axis + 1, read + i * inner, start + i * wider)

        repeat(0, 0, 0)
        return code.finish()
