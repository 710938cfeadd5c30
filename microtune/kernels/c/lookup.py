"""A table of 256 results. That is as much as a small data cache holds, so it stays in flash."""

from collections.abc import Sequence

from microtune.kernels.c.formula import Formula
from microtune.kernels.nests.elementwise import Run, is_int8_layer
from microtune.model.graph import Node, Tensor
from microtune.targets.work import Work, ops
from microtune.tir.kernel import Expr
from microtune.tir.loops import LoopBuilder


class Lookup(Formula):
    name = "unrolled_lookup"
    formula = "table[{x}]"
    table_type = "int8"
    table_bytes = 256

    @classmethod
    def applies(cls, node: Node) -> bool:
        return is_int8_layer(node, "LOOKUP")

    @property
    def operands(self) -> Sequence[Tensor]:
        return self.node.inputs[:1]

    def tables(self, code: LoopBuilder) -> list[Expr]:
        return [code.tensor(self.node.inputs[1]).at(128)]

    def arithmetic(self, run: Run) -> Work:
        return ops(load=1, load_run=0.5)
