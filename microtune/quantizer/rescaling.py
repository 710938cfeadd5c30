"""A float layer, changed to take or to give each channel in other units."""

from collections import Counter
from dataclasses import replace

import numpy as np

from microtune.accuracy.signal import RESCALED
from microtune.model.convolution import Convolution
from microtune.model.graph import Node, Tensor, constant


def rescaled(tensor: Tensor) -> Tensor:
    return replace(tensor, name=tensor.name + RESCALED, signature_name=None)


def giving(node: Node, factors: np.ndarray, offsets: np.ndarray | float = 0.0) -> Node:
    """The layer that gives (y - offsets) * factors, before its activation."""
    conv = Convolution.of(node)
    return _with(conv, conv.weights * factors[:, None, None, None], (conv.bias - offsets) * factors)


def taking(node: Node, factors: np.ndarray, offsets: np.ndarray | float = 0.0) -> Node:
    """The layer that takes (x - offsets) * factors. With offsets, it must not pad."""
    conv = Convolution.of(node)
    bias = conv.bias + (conv.weights * _by_weight(conv, offsets)).sum((1, 2, 3), float)
    return _with(conv, conv.weights / _by_weight(conv, factors), bias)


def _by_weight(conv: Convolution, values: np.ndarray | float) -> np.ndarray:
    """For each weight, the value that belongs to the input channel that it reads."""
    groups = np.broadcast_to(values, conv.in_channels).reshape(conv.groups, 1, 1, -1)
    return np.repeat(groups, conv.out_channels // conv.groups, axis=0).astype(float)


def _with(conv: Convolution, weights: np.ndarray, bias: np.ndarray) -> Node:
    node, (data, filters, old_bias) = conv.node, conv.node.inputs
    if node.kind == "DEPTHWISE_CONV_2D":
        weights = weights.transpose(3, 1, 2, 0)
    filters = constant(filters.name, weights.reshape(filters.shape).astype(np.float32))
    return replace(node, operands=(data, filters, constant(old_bias.name, bias.astype(np.float32))))


def own_layers(nodes: tuple[Node, ...]) -> dict[Node, Convolution]:
    """The float layers that share their weights with no other, as the turns of a loop do."""
    layers = {node: conv for node in nodes if (conv := Convolution.matching(node, "float32"))}
    turns = Counter((node.indices, node.inputs[1].shape) for node in layers)
    return {n: conv for n, conv in layers.items() if turns[n.indices, n.inputs[1].shape] == 1}
