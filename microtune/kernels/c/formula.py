"""Runs in C, for a layer whose every output is one formula of its operands `x` and `y`.

    const int32_t a = constants[0], b = constants[1], c = constants[2];
    do {
        const int32_t x0 = x[0], x1 = x[1], y0 = y[0], y1 = y[1];
        output[0] = mt_clamp((y0 * b + c + x0 * a) >> 22, -128, 127);
        output[1] = mt_clamp((y1 * b + c + x1 * a) >> 22, -128, 127);
        x += 2, y += 2, output += 2;
    } while (output != end);

Loads come together, as do stores, since a load straight after a store waits for it.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from microtune.c_text import render
from microtune.kernels.nests.elementwise import Elementwise, Run, output_range
from microtune.model.graph import Node
from microtune.targets.work import NOTHING, Work, ops
from microtune.tir.kernel import Expr, Routine
from microtune.tir.loops import LoopBuilder

_STACK_BYTES = 96


def c_routine(
    template: str, name: str | None = None, /, work: Work = NOTHING, **values: Any
) -> Routine:
    """A function from `templates/`. It has the template's name, unless that takes a `name`."""
    source = render(__package__, f"{template}.c", name=name, **values)
    return Routine(name or template, source, stack_bytes=_STACK_BYTES, work=work)


def clamped(value: str, node: Node) -> str:
    low, high = output_range(node)
    limits = np.iinfo(node.output.dtype)
    if high < limits.max or limits.kind == "u":
        return f"mt_clamp({value}, {low}, {high})"
    value = value if low == limits.min else f"mt_clamp({value}, {low}, INT32_MAX)"
    return f"mt_saturate{limits.bits}({value})"  # One instruction on most Cortex-M cores.


class Formula(Elementwise):
    @property
    @abstractmethod
    def formula(self) -> str:
        """C, with `{x}` and `{y}` for the operands."""

    @abstractmethod
    def arithmetic(self, run: Run) -> Work:
        """Of the formula."""

    def element_work(self, run: Run) -> Work:
        spilled = len(self.constants) * self.target.is_thumb1
        accesses = ops(load=run.moving - 1 + spilled, load_run=1 / 3, store=1)
        return (accesses + self.arithmetic(run)).compiled()

    @property
    def constants(self) -> Mapping[str, int]:
        """By the names that the formula has for them."""
        return {}

    @property
    def table_type(self) -> str | None:
        """Of the array `table`, which starts with the constants."""
        return "int32" if self.constants else None

    def tables(self, code: LoopBuilder) -> list[Expr]:
        values = np.array(list(self.constants.values()), np.int32)
        return [code.constant(values).at()] if values.size else []

    def _loaded_at_once(self, run: Run) -> int:
        """Thumb-1 gains nothing from loads side by side, and has no registers for them."""
        return 1 if self.target.is_thumb1 else 4 if run.moving == 2 else 3

    def routine(self, run: Run, unroll: int) -> Routine:
        return c_routine(
            "make_run",
            operands=list(zip("xy", self.operands, run.steps, strict=False)),
            output=self.node.output,
            step=run.steps[-1],
            length=run.length,
            unroll=unroll,
            at_once=self._loaded_at_once(run),
            is_ordered=not self.has_vectors,
            formula=self.formula,
            constants=list(self.constants),
            table_type=self.table_type,
        )
