"""One step of an LSTM on Helium, as in `c/lstm.py`, with a unit in each lane."""

import math
from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from microtune.kernels.c.lstm import Cell, FloatCell
from microtune.kernels.helium import floats, integers
from microtune.kernels.helium.epilogue import LANES
from microtune.kernels.helium.vectors import Stream, Value, VectorCode, VectorRoutine, table_types
from microtune.kernels.schedule import Knobs
from microtune.model.graph import Node
from microtune.model.quantization import quantize_multiplier
from microtune.ops.recurrent import UNIT, cell_limit
from microtune.tir.kernel import Routine

_ADMIT, _FORGET, _UPDATE, _EMIT = range(4)
_CELL_EXPONENTS = range(-15, -3)  # Of its scale. Neither product then leaves int16.
Gates = Callable[[int], tuple[Value, Value]]  # The two parts of a gate's sum.


class _VectorCell(Cell):
    lookups: tuple[np.ndarray, ...] = ()

    @abstractmethod
    def step(
        self, code: VectorCode, gates: Gates, cell: Callable[[], Value]
    ) -> tuple[Value, Value]:
        """The cell and the output."""

    @property
    def _units(self) -> int:
        return self.node.inputs[1].shape[1] // 4

    def is_possible(self, knobs: Knobs) -> bool:
        return self._units >= LANES

    def routine(self, units: int) -> Routine:
        return self._written().routine

    def tables(self) -> list[np.ndarray]:
        return [*self.lookups, self._written().constants]

    def _written(self) -> VectorRoutine:
        units, wide, narrow = self._units, self.node.inputs[0].dtype, self.node.output.dtype
        types = dict.fromkeys(("fed", "fed_back", "cell"), wide)
        types |= dict.fromkeys(("hidden", "output"), narrow)
        code = VectorCode("cells", **types, **table_types(self.lookups))
        fed, fed_back, cell, hidden, output = streams = code.streams[:5]

        def make(unit: int) -> dict[Stream, Value]:
            def gates(gate: int) -> tuple[Value, Value]:
                return fed.load(gate * units + unit), fed_back.load(gate * units + unit)

            state, result = self.step(code, gates, lambda: cell.load(unit))
            return {cell: state, hidden: result, output: result}

        code.sweep(units, dict.fromkeys(streams, 1), make, unroll=1)
        return code.finish()


class VectorIntegerCell(_VectorCell):
    name = "helium_lstm_cell"
    lookups = (integers.sigmoid_table(),)

    @classmethod
    def applies(cls, node: Node) -> bool:
        if node.kind != "LSTM_STEP" or node.inputs[0].dtype != "int16":
            return False
        return math.log2(node.outputs[2].scale) in _CELL_EXPONENTS

    def step(
        self, code: VectorCode, gates: Gates, cell: Callable[[], Value]
    ) -> tuple[Value, Value]:
        (_, hidden, cells), table = self.node.outputs, code.streams[5]

        def narrow(x: Value) -> Value:
            return integers.saturated(code, x, 2, None)

        def times(x: Value, factor: int) -> Value:
            return code.op("vmul.i32", x, code.scalar(factor))

        def gate(number: int) -> Value:
            function = integers.tanh16 if number == _UPDATE else integers.logistic_within
            return function(code, times(narrow(code.op("vadd.i32", *gates(number))), 3), table)

        def product(x: Value, y: Value, factor: float) -> Value:
            return integers.rescaled(code, code.op("vmul.i32", x, y), quantize_multiplier(factor))

        admitted = product(gate(_ADMIT), gate(_UPDATE), UNIT**2 / cells.scale)
        state = code.op("vadd.i32", admitted, product(gate(_FORGET), cell(), UNIT))
        limit = cell_limit(self.node)
        state = (
            narrow(state) if limit is None else integers.clamped(code, state, (-limit, limit), 4)
        )
        shift = 12 + round(math.log2(cells.scale))
        wide = times(state, 3 << max(shift, 0))
        squashed = integers.tanh16(
            code, code.op("vrshr.s32", wide, -shift) if shift < 0 else wide, table
        )
        result = code.op("vmul.i32", squashed, gate(_EMIT))
        scaling = quantize_multiplier(UNIT**2 / hidden.scale)
        return state, integers.requantized(code, result, scaling, hidden)


class VectorFloatCell(_VectorCell):
    name = "helium_float_lstm_cell"

    @classmethod
    def applies(cls, node: Node) -> bool:
        return FloatCell.applies(node)

    def step(
        self, code: VectorCode, gates: Gates, cell: Callable[[], Value]
    ) -> tuple[Value, Value]:
        def gate(number: int) -> Value:
            function = floats.tanh if number == _UPDATE else floats.logistic
            return function(code, code.op("vadd.f32", *gates(number)))

        state = code.op("vmul.f32", gate(_ADMIT), gate(_UPDATE))
        state = code.op("vfma.f32", state, gate(_FORGET), cell())
        if (clip := self.node.options["cell_clip"]) > 0:
            state = floats.within(code, state, -clip, clip)
        return state, code.op("vmul.f32", floats.tanh(code, state), gate(_EMIT))
