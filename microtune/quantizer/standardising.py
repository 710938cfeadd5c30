"""Float arithmetic at a model's edges, so that the layers there can stay in integers.

    raw features -> SUB, MUL -> layer ... layer -> MUL, ADD -> an offset, or mixed units

Training tools fold such steps into the layers. That leaves tensors, and weights, that no one scale
can hold. Here each channel is brought to [-1, 1], and the layer's weights make up for it.
"""

from dataclasses import replace

import numpy as np

from microtune.model.graph import Graph, Node, Tensor, constant
from microtune.quantizer import rules
from microtune.quantizer.extents import Extent, Extents
from microtune.quantizer.rescaling import giving, own_layers, rescaled, taking

_WORTHWHILE = 4  # The ratio of a tensor's range to that of its narrowest channel.


def standardised(graph: Graph, extents: Extents) -> Graph | None:
    """None if no edge would gain."""
    layers, nodes = own_layers(graph.nodes), list[Node]()
    unweighted, results = _before_any_layer(graph), _results(graph)
    for node in graph.nodes:
        conv, before, after = layers.get(node), list[Node](), list[Node]()
        if conv and conv.input in unweighted and conv.input.shape[-1:] == (conv.in_channels,):
            may_shift = not (conv.rows.is_padded or conv.columns.is_padded)
            if found := _to_unit_range(extents[conv.input], conv.in_channels, may_shift):
                factors, offsets = found
                before = _affine(node, conv.input, ("SUB", offsets), ("MUL", factors))
                node = taking(node, *found).substitute({conv.input: before[-1].output})
        is_last = conv and conv.output in results and conv.activation == "NONE"
        if conv and is_last and (found := _to_unit_range(extents[conv.output], conv.out_channels)):
            (factors, offsets), inner = found, rescaled(conv.output)
            node = replace(giving(node, *found), outputs=(inner,))
            after = _affine(node, inner, ("MUL", 1 / factors), ("ADD", offsets))
            after[-1] = replace(after[-1], outputs=(conv.output,))
        nodes += [*before, node, *after]
    return replace(graph, nodes=tuple(nodes)) if len(nodes) > len(graph.nodes) else None


def _before_any_layer(graph: Graph) -> set[Tensor]:
    found = set(graph.inputs)
    for node in graph.nodes:
        if node.kind not in (*rules.WEIGHTED, rules.LOOP_VARIABLE) and all(
            t in found or t.is_constant or not t.holds_reals for t in node.inputs
        ):
            found.update(node.outputs)
    return found


def _results(graph: Graph) -> set[Tensor]:
    """The outputs, and what is copied into them."""
    found = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node.kind in rules.MOVING and not found.isdisjoint(node.outputs):
            found.update(node.inputs)
    return found


def _to_unit_range(
    extent: Extent, channels: int, may_shift: bool = True
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each channel's factor and offset, in float32 as the model will hold them."""
    low, high = extent.by_channel(channels)
    offsets = (low + high) / 2 if may_shift else np.zeros_like(low)
    reach = np.maximum(high - offsets, offsets - low)
    span = extent.range[1] - extent.range[0]
    if not reach.any() or span < _WORTHWHILE * 2 * reach[reach > 0].min():
        return None
    # A channel that never varied may yet do so, perhaps by as much as its own size.
    reach = np.where(
        reach > 0, reach, np.where(offsets != 0, np.abs(offsets), reach[reach > 0].min())
    )
    return 1 / reach, offsets


def _affine(layer: Node, data: Tensor, *steps: tuple[str, np.ndarray]) -> list[Node]:
    nodes, options = [], {"fused_activation_function": "NONE"}
    for kind, values in steps:
        if values.any():
            result = rescaled(replace(data, name=f"{layer.output.name}/{kind.lower()}"))
            operands = data, constant(kind.lower(), values.astype(np.float32))
            nodes.append(Node(kind, operands, (result,), options, layer.indices))
            data = result
    return nodes
