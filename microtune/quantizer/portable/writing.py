"""Collecting nodes whose options and shapes are just what a .tflite file's reader expects."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from microtune.frontend.tflite import schema
from microtune.frontend.tflite.custom import KINDS as CUSTOM_KINDS
from microtune.frontend.tflite.operators import CONTRACTS
from microtune.model.graph import Node, Tensor, constant
from microtune.quantizer.rules import LOOP_MARKS


def ints(values: Any) -> Tensor:
    return constant("integers", np.array(values, np.int32))


def strided_slice(ranges: Sequence[range]) -> tuple[list[Tensor], dict[str, int]]:
    """Bounds for every axis, and no mask but for a reversal that takes the first element."""
    ends = [taken[-1] + (1 if taken.step > 0 else -1) for taken in ranges]
    bounds = [taken.start for taken in ranges], ends, [taken.step for taken in ranges]
    options = {"end_mask": sum(1 << axis for axis, end in enumerate(ends) if end < 0)}
    return list(map(ints, bounds)), options


class NodeWriter:
    """`dtype` is the type that the nodes are going to be quantised to."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.nodes: list[Node] = []

    def add(self, kind: str, operands: Sequence[Tensor], like: Tensor, **options: Any) -> Tensor:
        """A node whose output is new, with the type of `like` and a name after it."""
        name = f"{like.name}/{kind.lower()}_{len(self.nodes)}"
        output = Tensor(name, like.shape, like.dtype, like.quantization)
        self.nodes.append(_conforming(Node(kind, tuple(operands), (output,), options)))
        return self.nodes[-1].output

    def append(self, node: Node) -> None:
        """Other importers leave out axes of length 1 where they like, so a RESHAPE may follow."""
        conforming = _conforming(node)
        self.nodes.append(conforming)
        for written, wanted in zip(conforming.outputs, node.outputs, strict=True):
            if written is not wanted:
                self.reshape(written, wanted)

    def view(self, source: Tensor, sizes: Sequence[int]) -> Tensor:
        shape = tuple(sizes)
        if source.is_constant:
            return replace(source, shape=shape, data=np.reshape(np.asarray(source.data), shape))
        name = f"{source.name}/reshape_{len(self.nodes)}"
        self.reshape(source, output := Tensor(name, shape, source.dtype, source.quantization))
        return output

    def reshape(self, source: Tensor, output: Tensor) -> None:
        options = {"new_shape": output.shape}
        self.nodes.append(Node("RESHAPE", (source, ints(output.shape)), (output,), options))


def _conforming(node: Node) -> Node:
    if node.kind in LOOP_MARKS:
        return node
    if node.kind not in CUSTOM_KINDS.values():
        table = schema.options_table(node.kind)
        defaults = table.defaults if table else {}
        node = replace(node, options={key: node.options.get(key, x) for key, x in defaults.items()})
    shapes = (tuple(map(int, shape)) for shape in CONTRACTS[node.kind].shapes(node))
    outputs = tuple(
        tensor
        if tensor.shape == shape or tensor.is_state
        else replace(tensor, shape=shape, signature_name=None)
        for tensor, shape in zip(node.outputs, shapes, strict=True)
    )
    return replace(node, outputs=outputs)
