"""Loops with a fixed count. Each is laid flat with its one body, or failing that, unrolled."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from microtune.frontend.folding import Folder
from microtune.model import limits
from microtune.model.graph import Graph, Node, Tensor
from microtune.quantizer.portable.writing import ints
from microtune.quantizer.rules import LOOP_END, LOOP_VARIABLE

# What TFLite Micro can do with counts and indices. Unrolling computes the rest beforehand.
_COUNTING = ("ADD", "CONCATENATION", "MUL", "PACK", "RESHAPE", "SUB")
_MOST_AXES = 4  # `ranks` restates a slice of more, which needs to know where it starts.


def without_bodies(graph: Graph) -> Graph:
    flattener = _Flattener()
    for node in graph.nodes:
        flattener.add(node)
    return replace(graph, nodes=tuple(flattener.nodes))


def _can_stay(body: Graph) -> bool:
    varying = set(body.inputs[: len(body.outputs)])
    for node in body.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        is_plain = not node.bodies and all(
            not t.is_state and len(t.shape) <= _MOST_AXES for t in (*node.inputs, *node.outputs)
        )
        dtype = node.output.dtype
        if not is_plain or not (
            dtype == "float32" or (dtype == "int32" and node.kind in _COUNTING)
        ):
            return False
    return varying.issuperset(body.outputs)


class _Flattener:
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
        values = self._shaped(node.inputs[:count], body.inputs, node, keeps_fillers=_can_stay(body))
        shared = node.inputs[count : len(body.inputs)]
        if _can_stay(body):
            values = self._marked(node, values, shared)
        else:
            for _ in range(node.options["turns"]):
                values = self._turn(node, (*values, *shared))
        for value, output in zip(values, node.outputs, strict=False):
            self.add(Node("RESHAPE", (value,), (output,), {}, node.indices))

    def _marked(
        self, loop: Node, initial: Sequence[Tensor], shared: Sequence[Tensor]
    ) -> list[Tensor]:
        variables = [replace(tensor) for tensor in loop.bodies[0].inputs[: len(initial)]]
        for value, variable in zip(initial, variables, strict=True):
            self.add(Node(LOOP_VARIABLE, (value,), (variable,), {}, loop.indices))
        results, final = self._turn(loop, (*variables, *shared)), [replace(t) for t in variables]
        self.add(Node(LOOP_END, (*results, *variables), tuple(final), loop.options, loop.indices))
        return final

    def _shaped(
        self, values: Iterable[Tensor], like: Sequence[Tensor], loop: Node, keeps_fillers: bool
    ) -> list[Tensor]:
        """A turn may be handed a value in another shape than it takes it in."""

        def shaped(value: Tensor, declared: Tensor) -> Tensor:
            fills = value.size < declared.size
            if value.shape == declared.shape or (fills and keeps_fillers):
                return value
            kind, operands = "BROADCAST_TO" if fills else "RESHAPE", (value, ints(declared.shape))
            return self._copied(Node(kind, operands, (declared,), {}, loop.indices))[0]

        return list(map(shaped, values, like))

    def _turn(self, loop: Node, given: Sequence[Tensor]) -> list[Tensor]:
        (body,) = loop.bodies
        tensors = dict(zip(body.inputs, given, strict=True))
        for node in body.nodes:
            tensors.update(zip(node.outputs, self._copied(node.substitute(tensors)), strict=True))
        results = (tensors.get(output, output) for output in body.outputs)
        return self._shaped(results, body.inputs, loop, keeps_fillers=False)

    def _copied(self, node: Node) -> tuple[Tensor, ...]:
        """New outputs. Those that depend only on the count of turns are constants."""
        outputs = tuple(tensor if tensor.is_state else replace(tensor) for tensor in node.outputs)
        node = self._folder.folded(replace(node, outputs=outputs))
        if not node.is_folded:
            self.add(node)
        return node.outputs
