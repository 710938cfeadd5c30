"""TRANSPOSE, where it turns one matrix or a stack of them, as between NCHW and NHWC."""

import math

from microtune.c_text import c_type, render
from microtune.kernels.nests.elementwise import FEWEST_ELEMENTS
from microtune.kernels.schedule import Domains, Facts, Knobs, Schedule
from microtune.model.graph import Node
from microtune.targets.work import TURN, ops
from microtune.tir.kernel import Kernel, Routine
from microtune.tir.loops import LoopBuilder


def _matrices(node: Node) -> tuple[int, int, int] | None:
    """How many there are, and the rows and columns of each in the input."""
    shape, order = node.inputs[0].shape, node.inputs[1].data
    if order is None:
        return None
    axes = [axis % len(shape) for axis in order.tolist() if shape[axis] > 1]
    ordered = sorted(axes)
    first = next((place for place, axis in enumerate(axes) if axis != ordered[place]), None)
    if first is None:
        return None
    middle = ordered.index(axes[first])
    if axes[first:] != ordered[middle:] + ordered[first:middle]:
        return None
    parts = ordered[:first], ordered[first:middle], ordered[middle:]
    count, rows, columns = (math.prod(shape[axis] for axis in part) for part in parts)
    return count, rows, columns


class Transposition(Schedule):
    """Knob: `lines`, how many of the matrix's shorter side are moved together."""

    name = "transposition"

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_large = node.kind == "TRANSPOSE" and node.output.size >= FEWEST_ELEMENTS
        return is_large and _matrices(node) is not None

    @property
    def _shape(self) -> tuple[int, int, int]:
        shape = _matrices(self.node)
        assert shape
        return shape

    def facts(self) -> Facts:
        return {"matrices": str(self._shape)}

    def domains(self) -> Domains:
        return {"lines": range(2, min(*self._shape[1:], 8) + 1)}

    def build(self, knobs: Knobs) -> Kernel:
        code, (count, rows, columns) = LoopBuilder(), self._shape
        source, target = code.tensor(self.node.inputs[0]), code.tensor(self.node.output)
        # Each step is in the input, and then in the output.
        by_row, by_column = (columns, 1), (1, rows)
        across, along = (by_row, by_column) if rows <= columns else (by_column, by_row)
        text = render(
            __package__,
            "transpose.c",
            type=c_type(self.node.output.dtype),
            sides=sorted((rows, columns)),
            across=across,
            along=along,
            **knobs,
        )
        lines = knobs["lines"]
        turn = ops(load=lines, load_run=1, store=lines, alu=2) + TURN
        work = max(rows, columns) * -(-min(rows, columns) // lines) * turn
        with code.loop(count, "matrix") as matrix:
            first = matrix * rows * columns
            code.call(Routine("transpose", text, work=work), source.at(first), target.at(first))
        return code.finish()
