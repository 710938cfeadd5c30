"""What the families for small cores have in common."""

from collections.abc import Callable
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from microtune.kernels.epilogue import Epilogue
from microtune.kernels.schedule import ConvolutionSchedule, Facts, Schedule
from microtune.kernels.thumb1_rv32.epilogue import Requantizer
from microtune.kernels.thumb1_rv32.rescaler import fit_rescaler
from microtune.kernels.thumb1_rv32.staircase import Staircase, fit_staircase
from microtune.machine.assembler import Assembler
from microtune.machine.isa.rv32 import RiscVAssembler
from microtune.machine.isa.thumb1 import Thumb1Assembler
from microtune.model.convolution import Convolution
from microtune.model.graph import Node
from microtune.targets.target import Target

_fitted: WeakKeyDictionary[Epilogue, Requantizer | None] = WeakKeyDictionary()


def assembler_for(target: Target) -> type[Assembler]:
    return RiscVAssembler if "riscv" in target.features else Thumb1Assembler


def requantizer_for(epilogue: Epilogue) -> Requantizer | None:
    """The shortest that is exact."""
    if epilogue not in _fitted:
        _fitted[epilogue] = fit_staircase(epilogue) or fit_rescaler(epilogue)
    return _fitted[epilogue]


class OneScale(Schedule):
    """A layer with no weights, whose routine requantises all its results by one factor."""

    fit: Callable[[Node], Requantizer | None]

    @cached_property
    def requantizer(self) -> Requantizer:
        fitted = self.fit(self.node)
        assert fitted
        return fitted

    def facts(self) -> Facts:
        return {**super().facts(), **self.requantizer.facts}


class RequantizedLayer(ConvolutionSchedule):
    """An integer layer whose routines requantise their own sums."""

    emits_table = emits_channel_tables = True

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return super().suits(conv) and requantizer_for(Epilogue.of(conv.node)) is not None

    def with_table(self, table: np.ndarray) -> Schedule | None:
        return super().with_table(table) if isinstance(self.requantizer, Staircase) else None

    @cached_property
    def requantizer(self) -> Requantizer:
        fitted, table = requantizer_for(Epilogue.of(self.node)), self.epilogue.table
        assert fitted
        if table is None:
            return fitted
        assert isinstance(fitted, Staircase)
        return fitted.with_table(table)

    def facts(self) -> Facts:
        return self.requantizer.facts
