"""Loops with a fixed count, unrolled so that each turn's tensors can have their own scales."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from microtune.frontend.folding import Folder
from microtune.model import limits
from microtune.model.graph import Graph, Node, Tensor


def unrolled(graph: Graph) -> Graph:
    unroller = _Unroller()
    for node in graph.nodes:
        unroller.add(node)
    return replace(graph, nodes=tuple(unroller.nodes))


class _Unroller:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._folder = Folder()

    def add(self, node: Node) -> None:
        if node.kind != "WHILE" or "turns" not in node.options:
            self.nodes.append(node)
            limits.check_limit(limits.UNROLLED, len(self.nodes), limits.MAX_OPERATORS)
            return
        (body,) = node.bodies
        count = len(body.outputs)
        values, shared = node.inputs[:count], node.inputs[count : len(body.inputs)]
        for _ in range(node.options["turns"]):
            values = self._turn(body, (*self._shaped(values, body.inputs, node), *shared))
        for value, output in zip(values, node.outputs, strict=False):
            self.add(Node("RESHAPE", (value,), (output,), {}, node.indices))

    def _shaped(self, values: Iterable[Tensor], like: Sequence[Tensor], loop: Node) -> list[Tensor]:
        """A turn may hand a value on in another shape than it takes it in."""
        return [
            value
            if value.shape == declared.shape
            else self._copied(Node("RESHAPE", (value,), (declared,), {}, loop.indices))[0]
            for value, declared in zip(values, like, strict=False)
        ]

    def _turn(self, body: Graph, given: Sequence[Tensor]) -> tuple[Tensor, ...]:
        tensors = dict(zip(body.inputs, given, strict=True))
        for node in body.nodes:
            tensors.update(zip(node.outputs, self._copied(node.substitute(tensors)), strict=True))
        return tuple(tensors.get(output, output) for output in body.outputs)

    def _copied(self, node: Node) -> tuple[Tensor, ...]:
        """New outputs. Those that hang only on the count of turns are constants."""
        outputs = tuple(tensor if tensor.is_state else replace(tensor) for tensor in node.outputs)
        node = self._folder.folded(replace(node, outputs=outputs))
        if not node.is_folded:
            self.add(node)
        return node.outputs
