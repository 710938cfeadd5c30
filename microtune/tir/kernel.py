"""A kernel is one node's code, ready to lower. Operators and schedules both produce them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from tvm import tirx

from microtune.cores.core import Order
from microtune.model.graph import Tensor
from microtune.targets.work import NOTHING, Work
from microtune.tir.lowering import LoweredFunction, c_code_bytes, lower

Expr = Any  # A TIR expression, or a Python number.
SAME_ADDRESS = -1
# The argument that makes a kernel a stage: the first row of output that it makes, and how many.
BAND = Tensor("band", (2,), "int32")


@dataclass(frozen=True)
class Routine:
    """A generated function that a kernel calls by name.

    `name` need be unique within its kernel only: the library renames the function wherever that
    word appears, and keeps one copy of routines that are alike. A C routine is `static`. An
    assembly routine is a whole global function, with a C `prototype`. One that uses the FPU has
    the same function in C, `without_fpu`, for firmware that is compiled for software floats.
    """

    name: str
    source: str
    language: Literal["c", "assembly"] = "c"
    prototype: str = ""
    code_bytes: int = 0  # Of assembly.
    stack_bytes: int = 0
    without_fpu: str = ""
    work: Work = field(default=NOTHING, compare=False, repr=False)  # For `tir/counting.py`.
    # The same routine, with its instructions in another order.
    reordered: "Callable[[Order], Routine] | None" = field(default=None, compare=False, repr=False)
    # Its instructions, as `machine.assembler.Assembled`.
    assembled: object = field(default=None, compare=False, repr=False)
    # The bytes that it takes as its last argument, which its callers leave out.
    table: np.ndarray | None = field(default=None, compare=False, repr=False)

    def renamed(self, names: Mapping[str, str]) -> "Routine":
        """With new names for itself and for the routines that it calls."""
        name, source, prototype, without_fpu = (
            re.sub(rf"\b({'|'.join(names)})\b", lambda found: names[found[0]], text)
            for text in (self.name, self.source, self.prototype, self.without_fpu)
        )
        return replace(self, name=name, source=source, prototype=prototype, without_fpu=without_fpu)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A TIR function, and what to pass for each of its parameters.

    An array among the `arguments` goes in flash, aligned to 32 bytes. Tensors and scratch buffers
    are aligned to 4 bytes, and a kernel must not write outside them.

    `overlaps` names the inputs that the first output may be written over. The output must then
    start at least that many bytes below the input, or for SAME_ADDRESS, exactly where it does.
    """

    function: tirx.PrimFunc
    arguments: tuple[Tensor | np.ndarray, ...]
    routines: tuple[Routine, ...] = ()
    overlaps: Mapping[Tensor, int] = field(default_factory=dict)

    @cached_property
    def lowered(self) -> LoweredFunction:
        return lower(self.function, frozenset(routine.name for routine in self.routines))

    @property
    def routine_bytes(self) -> int:
        """Exact for assembly. For C it is an estimate that is meant to be a little over."""
        return sum(
            c_code_bytes(routine.source) if routine.language == "c" else routine.code_bytes
            for routine in self.routines
        )

    def in_order(self, order: Order) -> "Kernel":
        routines = (
            replace(each.reordered(order), without_fpu=each.without_fpu) if each.reordered else each
            for each in self.routines
        )
        return replace(self, routines=tuple(routines))

    @property
    def constants(self) -> list[np.ndarray]:
        values = (constant_value(argument) for argument in self.arguments)
        return [value for value in values if value is not None]


def constant_value(argument: Tensor | np.ndarray) -> np.ndarray | None:
    if isinstance(argument, np.ndarray):
        return argument
    return argument.data if argument.is_constant else None
