"""Scales moved in their last bits, so that each int8 ADD and SUB has the fast kernel.

That kernel needs a line which rounds every pair of operands as the reference does. Now and then
two pairs lie so near a tie that none exists, and on a Cortex-M0 the layer takes six times as long.
A change of a few parts in a million cures that, and is too small to matter to anything else.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from microtune.kernels.c.addition import line_of
from microtune.kernels.nests.elementwise import is_int8_layer
from microtune.model.graph import Graph, Node, Quantization, Tensor

_FACTORS = [1 + sign * steps * 2**-21 for steps in range(1, 9) for sign in (1, -1)]


def with_linear_additions(graph: Graph) -> Graph:
    for position in range(len(graph.nodes)):
        if _is_slow(node := graph.nodes[position]):
            count = sum(map(_is_slow, graph.nodes))
            cured = (each for each in _nudged(graph, node) if not _is_slow(each.nodes[position]))
            graph = next((each for each in cured if sum(map(_is_slow, each.nodes)) < count), graph)
    return graph


def _is_slow(node: Node) -> bool:
    return is_int8_layer(node, "ADD", "SUB") and not line_of(node)


def _nudged(graph: Graph, node: Node) -> Iterator[Graph]:
    """All the tensors with a scale change together. A power of two may be an operator's own."""
    tensors = {tensor for each in graph.nodes for tensor in (*each.inputs, *each.outputs)}
    edges = {tensor.scale for tensor in (*graph.inputs, *graph.outputs)}
    scales = (tensor.scale for tensor in (node.output, *node.inputs))
    scale = next((s for s in scales if s not in edges and math.frexp(s)[0] != 0.5), None)
    for factor in _FACTORS if scale else ():
        new = {t: _times(t, factor) for t in tensors if t.scale == scale and _has_one_scale(t)}
        yield replace(graph, nodes=tuple(each.substitute(new) for each in graph.nodes))


def _has_one_scale(tensor: Tensor) -> bool:
    return tensor.quantization is not None and len(tensor.quantization.scales) == 1


def _times(tensor: Tensor, factor: float) -> Tensor:
    return replace(
        tensor, quantization=Quantization((tensor.scale * factor,), (tensor.zero_point,))
    )
