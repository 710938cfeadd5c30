"""Kernels whose TIR comes from tensor expressions."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tvm_ffi
from tvm import s_tir, te, tirx

from microtune.model.graph import Tensor
from microtune.tir.kernel import BAND, Expr, Kernel


def guard_loop(function: tirx.PrimFunc, index: tirx.Var, condition: Expr) -> tirx.PrimFunc:
    """Run the body of the loop over `index` only where a condition holds. No schedule does that."""

    def guarded(loop: tirx.For) -> tirx.For:
        if not loop.loop_var.same_as(index):
            return loop
        body = tirx.IfThenElse(condition, loop.body, None)
        return tirx.For(index, loop.min, loop.extent, loop.kind, body)

    return function.with_body(tvm_ffi.structural_map(function.body, [(tirx.For, guarded)]))


def as_stage(kernel: Kernel, row: tirx.Var | None = None) -> Kernel:
    """The kernel, made to skip the rows outside a band. By default its second loop is over them."""
    band, function = tirx.decl_buffer(BAND.shape, BAND.dtype, "band"), kernel.function
    index = function.body.block.body.body.loop_var if row is None else row
    body = guard_loop(function, index, tirx.all(index >= band[0], index < band[0] + band[1])).body
    staged = tirx.PrimFunc([*function.params, band], body, attrs=function.attrs)
    return Kernel(staged, (*kernel.arguments, BAND), kernel.routines)


class ComputeBuilder:
    """Collects the TE tensors of a kernel. Intermediate tensors become scratch."""

    def __init__(self) -> None:
        self._parameters: list[tuple[te.Tensor, Tensor | np.ndarray]] = []
        self._reductions: list[str] = []

    def read(self, tensor: Tensor, shape: Sequence[int] | None = None) -> te.Tensor:
        """A graph tensor, seen with its own shape or another of the same size."""
        seen = tuple(tensor.shape if shape is None else shape) or (1,)
        return self._add(te.placeholder(seen, tensor.dtype, "input"), tensor)

    def constant(self, values: np.ndarray, name: str = "table") -> te.Tensor:
        return self._add(te.placeholder(values.shape or (1,), str(values.dtype), name), values)

    def compute(
        self, shape: Sequence[int], element: Callable[..., Expr], name: str = "output"
    ) -> te.Tensor:
        """A tensor whose `element` takes one index for each dimension of `shape`."""
        if not shape:
            return te.compute((1,), lambda _: element(), name)
        return te.compute(tuple(shape), lambda *index: element(*index), name)

    def reduction(self, shape: Sequence[int], element: Callable[..., Expr]) -> te.Tensor:
        """Like `compute`, but each element is made where its one reader needs it, not stored."""
        self._reductions.append(f"total{len(self._reductions) or ''}")
        return self.compute(shape, element, self._reductions[-1])

    def write(self, tensor: Tensor, result: te.Tensor) -> None:
        """Store `result`, which has any shape of the right size, in a graph tensor."""
        self._add(result, tensor)

    def finish(
        self,
        overlaps: Mapping[Tensor, int] | None = None,
        arrange: Callable[[s_tir.Schedule], None] | None = None,
    ) -> Kernel:
        """`arrange` schedules the loops. It then places the reductions too."""
        tensors, arguments = zip(*self._parameters, strict=True)
        function = te.create_prim_func(list(tensors))
        if arrange or self._reductions:
            schedule = s_tir.Schedule(function)
            (arrange or self._place_reductions)(schedule)
            function = schedule.mod["main"]
        return Kernel(function, arguments, overlaps=overlaps or {})

    def _place_reductions(self, schedule: s_tir.Schedule) -> None:
        for block in map(schedule.get_sblock, reversed(self._reductions)):
            (reader,) = schedule.get_consumers(block)
            schedule.compute_at(block, schedule.get_loops(reader)[-1])

    def _add(self, parameter: te.Tensor, argument: Tensor | np.ndarray) -> te.Tensor:
        self._parameters.append((parameter, argument))
        return parameter
