"""Kernels whose TIR is written as loops around calls to micro-kernels."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from microtune.model.graph import Tensor
from microtune.tir.edits import in_turn, statement
from microtune.tir.kernel import BAND, Expr, Kernel, Routine


@dataclass(frozen=True)
class Array:
    """Flat memory, indexed in elements."""

    buffer: tirx.Var

    def __getitem__(self, index: Expr) -> Expr:
        return self.buffer[index]

    def at(self, index: Expr = 0) -> Expr:
        """The address of an element. It is not const in C, and has the element's type."""
        return tirx.address_of(self.buffer[index])


def moved(address: Expr, elements: Expr) -> Expr:
    """An address from `Array.at`, some elements on."""
    element = address.args[0]
    return Array(element.source).at(element.indices[0] + elements)


class LoopBuilder:
    """Builds a kernel statement by statement.

    code = LoopBuilder()
    data, result = code.tensor(node.inputs[0]), code.tensor(node.output)
    with code.loop(rows) as row:
        code.call(routine, data.at(row * width), result.at(row * width), width)
    return code.finish()
    """

    def __init__(self) -> None:
        self._parameters: list[tuple[tirx.Var, Tensor | np.ndarray]] = []
        self._scratch: list[tirx.Stmt] = []
        self._routines: dict[Routine, None] = {}
        self._statements: list[tirx.Stmt] = []
        self._band: Array | None = None
        self._table: Array | None = None  # A kernel's routines all have the same one.

    def tensor(self, tensor: Tensor) -> Array:
        return self._parameter(tensor, tensor.size, tensor.dtype, "tensor")

    def constant(self, values: np.ndarray, name: str = "table") -> Array:
        return self._parameter(values, values.size, str(values.dtype), name)

    def band(self) -> tuple[Expr, Expr]:
        """The first row that this call makes, and how many. Asking makes the kernel a stage."""
        self._band = self._band or self.tensor(BAND)
        return self._band[0], self._band[1]

    def scratch(self, count: int, dtype: str, name: str = "scratch") -> Array:
        """Memory in the arena that lasts for this kernel, and starts out with any contents."""
        buffer = tirx.decl_buffer((max(count, 1),), dtype, name)
        self._scratch.append(tirx.AllocBuffer(buffer))
        return Array(buffer)

    @contextmanager
    def loop(self, count: Expr, name: str = "i") -> Iterator[Expr]:
        """Repeat the body, with an index from 0 to count - 1."""
        index = tirx.Var(name, "int32")
        with self._nested() as body:
            yield index
        self._statements.append(tirx.For(index, 0, count, tirx.ForKind.SERIAL, in_turn(body)))

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self._nested() as body:
            yield
        self._statements.append(tirx.IfThenElse(tirx.convert(condition), in_turn(body), None))

    def store(self, array: Array, index: Expr, value: Expr) -> None:
        stored = tirx.Cast(str(array.buffer.dtype), tirx.convert(value))
        self._statements.append(tirx.BufferStore(array.buffer, stored, [index]))

    def call(self, callee: Routine | str, *arguments: Expr) -> None:
        """Call a routine, an `mt_` helper, memcpy or memset."""
        if isinstance(callee, Routine):
            self.link(callee)
            if callee.table is not None:
                self._table = self._table or self.constant(callee.table.view("<i4"), "results")
                arguments += (self._table.at(),)
            callee = callee.name
        self._statements.append(statement(callee, *arguments))

    def link(self, routine: Routine) -> None:
        """Ship a routine. It has to come before any other routine that calls it."""
        self._routines[routine] = None

    def finish(self, overlaps: Mapping[Tensor, int] | None = None) -> Kernel:
        buffers, arguments = zip(*self._parameters, strict=True)
        function = tirx.PrimFunc(list(buffers), in_turn(self._scratch + self._statements))
        return Kernel(function, arguments, tuple(self._routines), overlaps or {})

    def _parameter(self, value: Tensor | np.ndarray, count: int, dtype: str, name: str) -> Array:
        buffer = tirx.decl_buffer((max(count, 1),), dtype, name)
        self._parameters.append((buffer, value))
        return Array(buffer)

    @contextmanager
    def _nested(self) -> Iterator[list[tirx.Stmt]]:
        outer, self._statements = self._statements, []
        yield self._statements
        self._statements = outer
