"""Cross-layer equalisation: each channel between two layers gets a like share of their one scale.

    layer -> ReLU, pools, padding -> layer
    * factors                        / factors

Weights have a scale for each output channel, so the first layer loses nothing. Nor does the second
if it is depthwise, and then each channel can fill the range. Otherwise a factor that helps a
channel harms the weights that read it, and the two errors add up to the least at
sqrt(weight / reach).
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from microtune.model.convolution import Convolution
from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.operator import axis_of, integers
from microtune.quantizer.extents import Extents
from microtune.quantizer.rescaling import giving, own_layers, rescaled, taking

_HEADROOM = 1.5  # One channel's extremes are less sure than those of a whole tensor.
_WORTHWHILE = 2  # The ratio of the largest factor to the least.
_BY_CHANNEL = ("AVERAGE_POOL_2D", "LEAKY_RELU", "MAX_POOL_2D", "RELU", "RELU6", "RESHAPE")


def equalised(graph: Graph, extents: Extents) -> Graph | None:
    """None if its channels are even enough as they are."""
    readers, layers = graph.readers(), own_layers(graph.nodes)
    nodes, renamed = {node: node for node in graph.nodes}, dict[Tensor, Tensor]()
    for first, conv in layers.items():
        path = _path(graph, readers, first)
        second = readers[path[-1].output][0] if path else None
        activations = {n.options.get("fused_activation_function", "NONE") for n in path}
        if second not in layers or not activations <= {"NONE", "RELU", "RELU6"}:
            continue
        if layers[second].in_channels != conv.out_channels:
            continue
        is_capped = [n.kind == "RELU6" or "RELU6" in n.options.values() for n in path]
        # What counts is the reach after the activation, but before any averaging.
        last = max((n for n in path if n.kind in ("RELU", "RELU6")), key=path.index, default=first)
        low, high = extents[last.output].by_channel(conv.out_channels)
        factors = _factors(np.maximum(-low, high), Convolution.of(nodes[second]), any(is_capped))
        if factors.max() >= _WORTHWHILE * factors.min():
            nodes[first], nodes[second] = (
                giving(nodes[first], factors),
                taking(nodes[second], factors),
            )
            renamed |= {node.output: rescaled(node.output) for node in path}
    if not renamed:
        return None
    return replace(graph, nodes=tuple(node.substitute(renamed) for node in nodes.values()))


def _path(graph: Graph, readers: Mapping[Tensor, list[Node]], layer: Node) -> list[Node]:
    """The layer, and the nodes after it that a factor passes through. Nothing else reads them."""
    path = [layer]
    while len(readers[path[-1].output]) == 1 and path[-1].output not in graph.outputs:
        (node,) = readers[path[-1].output]
        if not _passes_factors(node):
            return path
        path.append(node)
    return []


def _passes_factors(node: Node) -> bool:
    data = node.inputs[0]
    if data.shape[-1:] != node.output.shape[-1:]:
        return False
    if node.kind == "MEAN":
        axes = integers(node.inputs[1], "axes")
        return all(axis_of(data, axis) < len(data.shape) - 1 for axis in axes)
    return node.kind in _BY_CHANNEL or node.kind == "PAD"


def _factors(reach: np.ndarray, reader: Convolution, is_capped: bool) -> np.ndarray:
    """The largest reach stays as it is, so a ReLU6 still cuts off nothing that it did not."""
    factors, top = np.ones(len(reach)), reach.max()
    squares = np.square(reader.weights, dtype=float).reshape(reader.groups, -1, reader.group_depth)
    weight = np.sqrt(squares.mean(1)).ravel()
    live = (reach > 1e-6 * top) & (weight > 0)
    if not live.any():
        return factors
    is_depthwise = reader.group_depth == 1
    best = 1 / reach[live] if is_depthwise else np.sqrt(weight[live] / reach[live])
    best *= top / (best * reach[live]).max()
    factors[live] = np.minimum(best, np.maximum(top / (_HEADROOM * reach[live]), 1))
    if is_capped:  # A channel that may reach the cap has to meet it at the same value.
        factors[reach * _HEADROOM > 6] = 1
    return factors
