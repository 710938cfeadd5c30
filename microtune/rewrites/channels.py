"""Dropping int8 channels that are constant, or that nothing reads.

Tensors joined by nodes that treat each channel apart form a bundle, which loses the same channels
throughout. A bundle starts and ends at ungrouped layers. A layer folds a constant input channel
into its bias, unless padding makes that channel differ at the borders.
"""

from dataclasses import replace

import numpy as np

from microtune.model.convolution import Convolution
from microtune.model.graph import Graph, Node, Quantization, Tensor, constant
from microtune.ops.operator import axis_of, integers
from microtune.rewrites.intervals import Intervals, int8_layer, keeps_channels


def drop_dead_channels(graph: Graph) -> Graph:
    intervals = Intervals(graph)
    layers = {node: conv for node in graph.nodes if (conv := int8_layer(node)) and conv.groups == 1}
    needed = _bundles(graph, layers)
    is_growing = True
    while is_growing:  # More than once only if a bundle feeds itself, through a residual.
        is_growing = False
        for conv in reversed(layers.values()):
            is_growing |= _require_inputs(conv, needed, intervals)

    narrowed = {
        tensor: replace(tensor, shape=(*tensor.shape[:-1], int(mask.sum())))
        for tensor, mask in needed.items()
        if not mask.all()
    }

    def narrow(node: Node) -> Node:
        if narrowed.keys().isdisjoint((*node.inputs, *node.outputs)):
            return node
        if conv := int8_layer(node):
            node = _narrowed_layer(conv, needed[conv.input], needed[conv.output], intervals)
        return node.substitute(narrowed)

    return replace(graph, nodes=tuple(map(narrow, graph.nodes)))


def _joined(node: Node) -> tuple[Tensor, ...]:
    """The tensors whose channels the node keeps apart, if it is that kind."""
    source, output = node.inputs[0], node.output
    conv = int8_layer(node)
    if (conv and conv.is_depthwise) or keeps_channels(node) or node.kind == "LOOKUP":
        return source, output
    if node.kind in ("ADD", "SUB", "MUL") and all(
        tensor.shape == output.shape for tensor in node.inputs
    ):
        return (*node.inputs, output)
    if node.kind == "MEAN" and source.shape[-1:] == output.shape[-1:]:
        axes = {axis_of(source, axis) for axis in integers(node.inputs[1], "axes")}
        return () if len(source.shape) - 1 in axes else (source, output)
    return ()


def _bundles(graph: Graph, layers: dict[Node, Convolution]) -> dict[Tensor, np.ndarray]:
    """For each tensor, a mask of the needed channels that its whole bundle shares."""
    bundles: dict[Tensor, list[Tensor]] = {}
    pinned = {*graph.inputs, *graph.outputs}
    for node in graph.nodes:
        joined = () if node in layers else _joined(node)
        for tensor in (*node.inputs, *node.outputs):
            bundles.setdefault(tensor, [tensor])
            is_flexible = tensor in joined or (
                node in layers and tensor in (node.inputs[0], node.output)
            )
            if not is_flexible or tensor.data is not None:
                pinned.add(tensor)
        for tensor in joined[1:]:
            smaller, larger = sorted((bundles[tensor], bundles[joined[0]]), key=len)
            if smaller is not larger:
                larger += smaller
                bundles |= dict.fromkeys(smaller, larger)

    masks: dict[Tensor, np.ndarray] = {}
    for bundle in {id(bundle): bundle for bundle in bundles.values()}.values():
        masks |= dict.fromkeys(bundle, np.full(bundle[0].shape[-1:], not pinned.isdisjoint(bundle)))
    return masks


def _require_inputs(
    conv: Convolution, needed: dict[Tensor, np.ndarray], intervals: Intervals
) -> bool:
    """Mark the input channels that the needed outputs depend on. Returns whether any were new."""
    low, high = intervals.as_seen_by(conv)
    wanted = conv.weights[needed[conv.output]].any((0, 1, 2)) & (low != high)
    wanted[0] |= not (wanted | needed[conv.input]).any()  # A tensor cannot be empty.
    is_new = bool((wanted & ~needed[conv.input]).any())
    needed[conv.input] |= wanted
    return is_new


def _narrowed_layer(
    conv: Convolution, inputs: np.ndarray, outputs: np.ndarray, intervals: Intervals
) -> Node:
    node, filters, bias = conv.node, conv.node.inputs[1], conv.bias.astype(np.int64)
    weights, axis = conv.weights[outputs], 0
    if conv.groups == 1:
        values, _ = intervals.as_seen_by(conv)
        bias = bias + conv.weights[..., ~inputs].sum((1, 2), dtype=np.int64) @ values[~inputs]
        weights = weights[..., inputs]
    if node.kind == "DEPTHWISE_CONV_2D":
        weights, axis = weights.transpose(3, 1, 2, 0), 3
    elif node.kind == "FULLY_CONNECTED":
        weights = weights[:, 0, 0]
    assert filters.quantization
    scales = np.broadcast_to(filters.quantization.scales, outputs.shape)[outputs]
    quantization = Quantization(tuple(scales), (0,) * len(scales), axis)
    operands = (
        conv.input,
        replace(filters, shape=weights.shape, data=weights.copy(), quantization=quantization),
        constant("bias", bias[outputs].astype(np.int32)),
    )
    return replace(
        node, operands=operands, options={**node.options, "factors": tuple(conv.factors[outputs])}
    )
