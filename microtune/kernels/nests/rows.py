"""The nest of layers that make several passes over each row, as a softmax does."""

from abc import abstractmethod

import numpy as np

from microtune.kernels.schedule import Domains, Knobs, Schedule
from microtune.ops.expressions import rows_of
from microtune.ops.operator import in_place
from microtune.tir.kernel import Kernel, Routine
from microtune.tir.loops import LoopBuilder


class RowPasses(Schedule):
    """Knob: how many elements to `unroll` for each turn of a pass."""

    @abstractmethod
    def routine(self, columns: int, unroll: int) -> Routine:
        """It takes a row of the input and of the output, and then the tables."""

    def tables(self) -> list[np.ndarray]:
        return []

    def domains(self) -> Domains:
        return {"unroll": (1, 4)}

    def build(self, knobs: Knobs) -> Kernel:
        code, (rows, columns) = LoopBuilder(), rows_of(self.node.output)
        data, output = code.tensor(self.node.inputs[0]), code.tensor(self.node.output)
        tables = [code.constant(values).at() for values in self.tables()]
        routine = self.routine(columns, knobs["unroll"])
        with code.loop(rows, "row") as row:
            code.call(routine, data.at(row * columns), output.at(row * columns), *tables)
        return code.finish(in_place(self.node))
