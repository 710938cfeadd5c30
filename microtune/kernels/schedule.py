"""How a family of kernels is declared."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from microtune.kernels.epilogue import Epilogue
from microtune.model.convolution import Convolution
from microtune.model.graph import Node
from microtune.targets.target import Target
from microtune.targets.work import Work
from microtune.tir.counting import work_of
from microtune.tir.kernel import Kernel

Knobs = Mapping[str, Any]
Facts = Mapping[str, int | bool | str]
Domains = Mapping[str, Sequence[int] | Sequence[bool] | Sequence[str]]
EITHER = (False, True)
# A convolution's input and output.
Types = frozenset[tuple[str, str]]
INT8, INT16, FLOAT32 = (frozenset({(dtype, dtype)}) for dtype in ("int8", "int16", "float32"))
INTEGERS = INT8 | INT16 | {("int8", "int16"), ("int16", "int8")}


class Description(NamedTuple):
    """What a family says of one point's kernel. It holds no times."""

    work: Work
    scratch_bytes: int  # Exact, or a little over.
    flash_bytes: int  # Constants and code; a little over.
    overlap_gap: int | None = None  # As in the kernel's `overlaps`, for its first input.
    weight_bytes: int = 0  # Of that flash, what another layer with the same weights would share.
    stack_bytes: int = 0  # Of any large array on the stack.
    code_bytes: int = 0  # Of that flash, what layers that differ only in their scales would share.


@dataclass(frozen=True)
class Estimate:
    """A description, priced for one target. It picks the first guess and guides the search."""

    cycles: float
    scratch_bytes: int
    flash_bytes: int
    overlap_gap: int | None = None
    weight_bytes: int = 0
    stack_bytes: int = 0
    code_bytes: int = 0


@dataclass(frozen=True)
class Config:
    """One point of one family's space."""

    schedule: str
    knobs: Knobs

    def __hash__(self) -> int:
        return hash((self.schedule, frozenset(self.knobs.items())))

    def __str__(self) -> str:
        return " ".join([self.schedule, *(f"{name}={value}" for name, value in self.knobs.items())])


@dataclass(frozen=True)
class Bands:
    """How a stage of a chain is called: each time for a band of its output's rows."""

    most: int  # Rows in a band.
    multiple: int = 1  # Of every band's first row and its height.


class Schedule(ABC):
    """A family of kernels for one node. Every point that it accepts is exact for every input.

    A family that `makes_bands` can also be given `bands`. Its kernel is then a stage: it makes only
    the rows that `LoopBuilder.band` names, and touches only the input rows under their windows.
    Its estimate is still for the whole layer, made a band at a time.
    """

    name: ClassVar[str]
    makes_bands: ClassVar[bool] = False
    can_reorder: ClassVar[bool] = False  # Whether it takes the knob that orders.py adds.

    def __init__(self, node: Node, target: Target, bands: Bands | None = None) -> None:
        self.node, self.target, self.bands = node, target, bands

    @classmethod
    @abstractmethod
    def applies(cls, node: Node) -> bool:
        """Whether this family can run the node."""

    def facts(self) -> Facts:
        """What the space or the code depends on, beyond the layer's geometry.

        Layers share a task, and so their estimates and trials, only if their facts are equal.
        """
        return {}

    def with_table(self, table: np.ndarray) -> "Schedule | None":
        """The same family, where each output is replaced by its entry, if it can do that.

        The table may have a row for each channel.
        """
        return None

    def domains(self) -> Domains:
        """The values that each knob may take."""
        return {}

    def is_possible(self, knobs: Knobs) -> bool:
        """Whether values from the domains go together. This never looks at costs."""
        return True

    def accepts(self, knobs: Knobs) -> bool:
        """Whether they give a correct kernel. They come from a log, so they may be anything."""
        domains = self.domains()
        return (
            knobs.keys() == domains.keys()
            and all(_is_among(knobs[name], values) for name, values in domains.items())
            and self.is_possible(knobs)
        )

    def space(self) -> Iterable[Knobs]:
        """The points worth trying on some chip, in a fixed order. No estimate prunes them."""
        return filter(self.is_possible, grid(**self.domains()))

    def shortlist(self) -> Iterable[Knobs]:
        """The part of the space from which the first guess is chosen."""
        return self.space()

    def estimate(self, knobs: Knobs) -> Estimate:
        found = self.describe(knobs)
        return Estimate(self.target.cycles(found.work), *found[1:])

    def describe(self, knobs: Knobs) -> Description:
        """From the kernel itself. A family with a large space counts its work instead."""
        kernel = self.build(knobs)
        constant_bytes = sum(values.nbytes for values in kernel.constants)
        return Description(
            work_of(kernel, math.prod(self.node.output.shape[1:2]) if self.bands else 1),
            kernel.lowered.scratch_bytes,
            constant_bytes + kernel.lowered.code_bytes + kernel.routine_bytes,
            None if self.bands else kernel.overlaps.get(self.node.inputs[0]),
            code_bytes=kernel.routine_bytes,
        )

    @abstractmethod
    def build(self, knobs: Knobs) -> Kernel:
        """The kernel at one point."""


class ConvolutionSchedule(Schedule):
    """A family for convolutions or dense layers whose weights are int8 or float."""

    types: ClassVar[Types]
    emits_table: ClassVar[bool] = False  # Whether every output goes through its epilogue's table.
    emits_channel_tables: ClassVar[bool] = False  # Whether that may have a row for each channel.
    _table: np.ndarray | None = None

    @classmethod
    def applies(cls, node: Node) -> bool:
        conv = Convolution.matching(node, *(source for source, _ in cls.types))
        if not conv or (conv.input.dtype, conv.output.dtype) not in cls.types:
            return False
        return conv.weights.dtype != "int16" and cls.suits(conv) and Epilogue.of(node).fits_32_bits

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        """Whether it can run a layer that has one of its `types`."""
        return True

    @cached_property
    def conv(self) -> Convolution:
        return Convolution.of(self.node)

    def with_table(self, table: np.ndarray) -> Schedule | None:
        is_by_channel = self.emits_channel_tables and len(table) == self.conv.out_channels
        can_emit = self.emits_table if table.ndim == 1 else is_by_channel
        if not can_emit or (self.conv.input.dtype, self.conv.output.dtype) not in INT8:
            return None
        family = type(self)(self.node, self.target, self.bands)
        family._table = table
        return family if family.epilogue.form == self.epilogue.form else None

    @cached_property
    def epilogue(self) -> Epilogue:
        plain = Epilogue.of(self.node)
        return plain if self._table is None else replace(plain, table=self._table)


def _is_among(value: object, domain: Sequence[object]) -> bool:
    return value in domain and type(value) is type(domain[0])  # To Python, True equals 1.


def grid(**choices: Iterable[int | bool | str]) -> Iterator[Knobs]:
    """Every combination of the choices."""
    for values in itertools.product(*choices.values()):
        yield dict(zip(choices, values, strict=True))


def divisors(number: int, largest: int) -> list[int]:
    return [divisor for divisor in range(1, largest + 1) if number % divisor == 0]
