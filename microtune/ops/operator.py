"""How an operator is declared."""

from collections.abc import Callable
from dataclasses import dataclass

from microtune.model.graph import Node
from microtune.ops.kernel import ComputeBuilder, Kernel


@dataclass(frozen=True)
class Operator:
    """Everything about one kind of node."""

    kind: str
    dtypes: tuple[str, ...]  # Of its activations.
    compute: Callable[[Node, ComputeBuilder], None]
    problem: Callable[[Node], str | None] = lambda node: None  # Why a node is unsupported.
    macs: Callable[[Node], int] = lambda node: 0
    is_view: bool = False  # The output has the first input's bytes, so they can share memory.

    def kernel(self, node: Node) -> Kernel:
        """The node as plain loop nests."""
        builder = ComputeBuilder()
        self.compute(node, builder)
        return builder.finish()
