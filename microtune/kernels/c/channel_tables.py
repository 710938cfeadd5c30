"""int8 arithmetic with a constant for each channel, as batch normalisation after a ReLU leaves it.

Each value of the constant gets a table of its 256 results, which pays where a core has no
instruction to saturate with. The constant is replaced by where its values' tables are.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from microtune.kernels.c.addition import all_sums
from microtune.kernels.c.formula import Formula
from microtune.kernels.nests.elementwise import Run, is_int8_layer, output_range
from microtune.kernels.schedule import Facts
from microtune.model.graph import Node, Tensor, constant
from microtune.model.quantization import quantize_multiplier, rescale
from microtune.ops.binary import product_factor
from microtune.targets.work import Work, ops
from microtune.tir.kernel import Expr
from microtune.tir.loops import LoopBuilder

_FEWEST_USES = 32  # Of each value.


def _all_products(node: Node) -> np.ndarray:
    products = np.outer(*(np.arange(-128, 128) - tensor.zero_point for tensor in node.inputs))
    results = rescale(products, *quantize_multiplier(product_factor(node)))
    return np.clip(results + node.output.zero_point, *output_range(node))


class ChannelTables(Formula):
    name = "channel_tables"
    formula, table_type = "(table + {y})[(uint8_t){x}]", "int8"

    @classmethod
    def applies(cls, node: Node) -> bool:
        if not is_int8_layer(node, "ADD", "SUB", "MUL"):
            return False
        sizes = [tensor.size for tensor in node.inputs if tensor.is_constant]
        return len(sizes) == 1 and _FEWEST_USES * sizes[0] <= node.output.size

    def can_follow(self, run: Run) -> bool:
        return run.steps[1] == 0

    @cached_property
    def _tables(self) -> tuple[np.ndarray, Tensor]:
        """With the offset of each element's."""
        node, is_first = self.node, self.node.inputs[0].is_constant
        given = np.asarray(node.inputs[not is_first].data)
        values, numbers = np.unique(given, return_inverse=True)
        results = _all_products(node) if node.kind == "MUL" else all_sums(node)
        tables = np.roll((results if is_first else results.T)[values.astype(int) + 128], 128, 1)
        offsets = 256 * numbers.reshape(given.shape).astype(np.int32)
        return tables.astype(np.int8), constant("offsets", offsets)

    @property
    def operands(self) -> Sequence[Tensor]:
        return self.node.inputs[self.node.inputs[0].is_constant], self._tables[1]

    @property
    def table_bytes(self) -> int:
        return self._tables[0].nbytes

    def facts(self) -> Facts:
        return {"table_bytes": self.table_bytes}

    def tables(self, code: LoopBuilder) -> list[Expr]:
        return [code.constant(self._tables[0]).at()]

    def arithmetic(self, run: Run) -> Work:
        return ops(load=1, alu=0.5)
