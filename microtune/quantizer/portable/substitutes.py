"""Exact substitutes for operators that only LiteRT has."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from microtune.frontend.graph_builder import GraphBuilder, ints
from microtune.frontend.layers import movement, windows
from microtune.model.graph import Node, Tensor, constant
from microtune.model.quantization import ACTIVATION_BOUNDS
from microtune.ops.operator import axis_of, integers
from microtune.ops.volumes import volume_axes


def substituted(node: Node) -> list[Node]:
    if node.kind not in _SUBSTITUTES:
        return [node]
    graph = GraphBuilder()
    graph.index, graph.name = next(iter(node.indices), 0), f"{node.output.name}/{node.kind.lower()}"
    graph.append(Node("RESHAPE", (_SUBSTITUTES[node.kind](graph, node),), node.outputs))
    return graph.nodes


def _number(value: float, like: Tensor) -> Tensor:
    return constant("number", np.array(value, like.dtype))


def _activated(graph: GraphBuilder, data: Tensor, activation: str) -> Tensor:
    if activation in ("RELU", "RELU6"):
        return graph.elementwise(activation, data)
    if activation == "NONE":
        return data
    low, high = ACTIVATION_BOUNDS[activation]
    return graph.elementwise("MINIMUM", graph.elementwise("MAXIMUM", data, low), high)


def _sign(graph: GraphBuilder, node: Node) -> Tensor:
    data = node.inputs[0]
    tests = (
        graph.elementwise(kind, data, _number(0, data), dtype="bool")
        for kind in ("GREATER", "LESS")
    )
    return graph.elementwise("SUB", *(movement.cast(graph, test, data.dtype) for test in tests))


def _tile(graph: GraphBuilder, node: Node) -> Tensor:
    """The axes go from last to first, so that those before each still have their old lengths."""
    data, shape = node.inputs[0], node.inputs[0].shape
    for axis, count in reversed(list(enumerate(integers(node.inputs[1], "counts")))):
        outer = math.prod(shape[:axis])
        data = graph.reshape(data, (outer, 1, data.size // outer))
        data = movement.broadcast(graph, data, (outer, count, data.shape[2]))
    return data


def _one_hot(graph: GraphBuilder, node: Node) -> Tensor:
    (indices, _, on, off), axis = node.inputs, axis_of(node.output, node.options["axis"])
    outer = math.prod(indices.shape[:axis])
    indices = graph.reshape(indices, (outer, 1, indices.size // outer))
    places = ints(movement.positions(node.output.shape[axis])[None, :, None])
    is_on = graph.elementwise("EQUAL", indices, places, dtype="bool")
    return movement.select(graph, is_on, graph.reshape(on, [1]), graph.reshape(off, [1]))


def _any(graph: GraphBuilder, node: Node) -> Tensor:
    operands = [graph.elementwise("LOGICAL_NOT", node.inputs[0]), node.inputs[1]]
    is_none = graph.add("REDUCE_ALL", operands, node.output.shape, **node.options)
    return graph.elementwise("LOGICAL_NOT", is_none)


def _product(graph: GraphBuilder, node: Node) -> Tensor:
    data = node.inputs[0]
    for axis in {axis_of(data, axis) for axis in integers(node.inputs[1], "axes")}:
        factors = movement.split(graph, data, axis, [1] * data.shape[axis])
        data = reduce(partial(graph.elementwise, "MUL"), factors)
    return data


def _volume(graph: GraphBuilder, node: Node) -> Tensor:
    data, filters = node.inputs[:2]
    window = volume_axes(node, data.shape[1:4])
    data, filters = (
        graph.transpose(data, (0, 4, 1, 2, 3)),
        graph.transpose(filters, (4, 3, 0, 1, 2)),
    )
    result = windows.convolution(graph, data, filters, node.optional(2), window, groups=1)
    result = graph.transpose(result, (0, 2, 3, 4, 1))
    return _activated(graph, result, node.options["fused_activation_function"])


_SUBSTITUTES: dict[str, Callable[[GraphBuilder, Node], Tensor]] = {
    "CONV_3D": _volume,
    "ONE_HOT": _one_hot,
    "REDUCE_ANY": _any,
    "REDUCE_PROD": _product,
    "RELU_0_TO_1": lambda graph, node: _activated(graph, node.inputs[0], node.kind),
    "RELU_N1_TO_1": lambda graph, node: _activated(graph, node.inputs[0], node.kind),
    "SIGN": _sign,
    "TILE": _tile,
}
