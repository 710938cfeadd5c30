"""One step of an LSTM: its four gates, its cell and its output, in one short loop.

In int8 the reference rescales three products. With a cell whose scale is a power of two, as TFLite
Micro demands, two of those are shifts. No branch depends on the data.
"""

import math
from abc import abstractmethod

import numpy as np

from microtune.c_text import literal
from microtune.kernels.c.formula import c_routine
from microtune.kernels.c.products import right_scaling
from microtune.kernels.schedule import Knobs, Schedule
from microtune.model.graph import Node
from microtune.ops.expressions import fused_activation
from microtune.ops.recurrent import UNIT, cell_limit
from microtune.ops.tables import sigmoid_steps
from microtune.targets.work import flash_lookups, ops
from microtune.tir.kernel import Kernel, Routine
from microtune.tir.loops import LoopBuilder


def _output_scaling(node: Node) -> dict[str, int] | None:
    hidden = node.outputs[1]
    return right_scaling(UNIT**2 / hidden.scale, hidden.zero_point)


class Cell(Schedule):
    @abstractmethod
    def routine(self, units: int) -> Routine:
        """`cells(fed, fed_back, cell, hidden, output, *tables)`, for one sequence of the batch."""

    def tables(self) -> list[np.ndarray]:
        return []

    def build(self, knobs: Knobs) -> Kernel:
        node, code = self.node, LoopBuilder()
        (output, hidden, _), batch = node.outputs, node.inputs[1].shape[0]
        units, steps = hidden.size // batch, output.size // hidden.size
        fed, fed_back, cells, step = map(code.tensor, node.inputs)
        outputs, hiddens = code.tensor(output), code.tensor(hidden)
        tables = [code.constant(values).at() for values in self.tables()]
        with code.loop(batch, "n") as n:
            row = step[0] * batch + n if node.options["time_major"] else n * steps + step[0]
            gates = fed.at(4 * row * units), fed_back.at(4 * n * units)
            results = cells.at(n * units), hiddens.at(n * units), outputs.at(row * units)
            code.call(self.routine(units), *gates, *results, *tables)
        return code.finish()


class FloatCell(Cell):
    name = "float_lstm_cell"

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_float = node.kind == "LSTM_STEP" and node.output.dtype == "float32"
        return is_float and fused_activation(node) == "TANH"

    def routine(self, units: int) -> Routine:
        clip = self.node.options["cell_clip"]
        limit = literal(clip) if 0 < clip < math.inf else None
        work = units * ops(load=9, store=3, floating=92, float_divide=5, alu=115, chained=100)
        return c_routine("float_cells", work=work, units=units, limit=limit)


class IntegerCell(Cell):
    name = "integer_lstm_cell"

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind != "LSTM_STEP" or node.output.dtype != "int8":
            return False
        fraction, exponent = math.frexp(node.outputs[2].scale)
        return fraction == 0.5 and -15 <= exponent - 1 <= -4 and _output_scaling(node) is not None

    def tables(self) -> list[np.ndarray]:
        return [sigmoid_steps()]

    def routine(self, units: int) -> Routine:
        each = ops(load=22, load_run=8, store=5, multiply=8, saturate=8, alu=99, chained=90)
        each += ops(high_multiply=1)
        return c_routine(
            "integer_cells",
            work=units * each + flash_lookups(sigmoid_steps().nbytes, 5 * units),
            units=units,
            fraction_bits=-round(math.log2(self.node.outputs[2].scale)),
            limit=cell_limit(self.node),
            **_output_scaling(self.node) or {},
        )
