"""int8 arithmetic with a constant for each channel, as batch normalisation after a ReLU leaves it.

Each value of the constant gets a table of its 256 results, which pays where a core has no
instruction to saturate with, or where one table stands for several layers. The constant is replaced
by where its values' tables are.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from microtune.kernels.c.addition import all_sums
from microtune.kernels.c.formula import Formula
from microtune.kernels.nests.elementwise import Run, is_int8_layer, output_range
from microtune.kernels.schedule import Facts, Schedule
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


def _has_one_constant(node: Node) -> bool:
    is_arithmetic = is_int8_layer(node, "ADD", "SUB", "MUL")
    return is_arithmetic and sum(tensor.is_constant for tensor in node.inputs) == 1


def _constant_of(node: Node) -> np.ndarray:
    return np.asarray(node.inputs[not node.inputs[0].is_constant].data)


def _results(node: Node) -> np.ndarray:
    """For each element of the node's constant, the output for each input from -128."""
    results = _all_products(node) if node.kind == "MUL" else all_sums(node)
    by_constant = results if node.inputs[0].is_constant else results.T
    return np.asarray(by_constant[_constant_of(node).ravel().astype(int) + 128], np.int8)


def table_input(node: Node) -> Tensor | None:
    """What the node reads, if each output depends only on one int8 input and its channel."""
    if node.kind == "LOOKUP":
        return node.inputs[0]
    if not _has_one_constant(node):
        return None
    data, given = node.inputs[node.inputs[0].is_constant], _constant_of(node)
    is_by_channel = given.shape[-1:] == data.shape[-1:] == (given.size,)
    return data if is_by_channel and data.shape == node.output.shape else None


def table_of(*nodes: Node) -> np.ndarray:
    """What such nodes in turn make of each input from -128, in one row or one a channel."""
    table = np.arange(-128, 128, dtype=np.int8)
    for node in nodes:
        table = _composed(table, _constant_of(node) if node.kind == "LOOKUP" else _results(node))
    return table


def _composed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = np.broadcast_arrays(first, second)
    return np.take_along_axis(second, first.astype(int) + 128, -1)


class ChannelTables(Formula):
    name = "channel_tables"
    formula, table_type = "(table + {y})[(uint8_t){x}]", "int8"
    _then: np.ndarray | None = None

    @classmethod
    def applies(cls, node: Node) -> bool:
        return (
            _has_one_constant(node) and _FEWEST_USES * _constant_of(node).size <= node.output.size
        )

    def can_follow(self, run: Run) -> bool:
        return run.steps[1] == 0

    def with_table(self, table: np.ndarray) -> Schedule | None:
        family = ChannelTables(self.node, self.target)
        family._then = table
        return family if table_input(self.node) else None

    @cached_property
    def _tables(self) -> tuple[np.ndarray, Tensor]:
        """With the offset of each element's."""
        given, rows = _constant_of(self.node), _results(self.node)
        rows = rows if self._then is None else _composed(rows, self._then)
        tables, numbers = np.unique(rows, axis=0, return_inverse=True)
        offsets = 256 * numbers.reshape(given.shape).astype(np.int32)
        return np.roll(tables, 128, 1), constant("offsets", offsets)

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
