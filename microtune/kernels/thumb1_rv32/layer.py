"""What the families for small cores have in common."""

from functools import cached_property

from microtune.kernels.epilogue import Epilogue
from microtune.kernels.schedule import INT8, ConvolutionSchedule, Facts
from microtune.kernels.thumb1_rv32.epilogue import Staircase
from microtune.machine.assembler import Assembler
from microtune.machine.isa.rv32 import RiscVAssembler
from microtune.machine.isa.thumb1 import Thumb1Assembler
from microtune.model.convolution import Convolution
from microtune.targets.target import Target


def assembler_for(target: Target) -> type[Assembler]:
    return RiscVAssembler if "riscv" in target.features else Thumb1Assembler


class StaircaseLayer(ConvolutionSchedule):
    """An int8 layer whose routines requantise their own sums."""

    types = INT8

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return super().suits(conv) and Staircase.of(Epilogue.of(conv.node)) is not None

    @cached_property
    def staircase(self) -> Staircase:
        fitted = Staircase.of(self.epilogue)
        assert fitted
        return fitted

    def facts(self) -> Facts:
        return self.staircase.facts
