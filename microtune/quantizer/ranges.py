"""The scale that each float tensor gets in each integer type, from its extent."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from microtune.model.graph import Graph, Node, Quantization, Tensor
from microtune.quantizer import rules
from microtune.quantizer.extents import Extents
from microtune.quantizer.loops import carried
from microtune.quantizer.precision import Types
from microtune.quantizer.scales import Range, for_range


def choose_scales(
    graph: Graph,
    types: Types,
    dtype: str,
    extents: Extents,
    given: Mapping[Tensor, Range],
    full_scales: Mapping[Tensor, float],
    headroom: float,
) -> dict[Tensor, Quantization]:
    """Tensors that an operator needs alike get one scale, which covers them all.

    A range that is `given` is known to hold. Those that were measured grow by `headroom`.
    In int16, an input of sound spans its full scale, so that it takes a microphone's PCM as it is.
    """
    nodes = [node for node in graph.nodes if types[node] == dtype or node.kind == rules.LOOP_END]
    ranges = {
        tensor: (extent.likely_range[0] * headroom, extent.likely_range[1] * headroom)
        for tensor, extent in extents.items()
    }
    fixed = {
        node.output: rules.FIXED_OUTPUTS[dtype][node.kind]
        for node in nodes
        if node.kind in rules.FIXED_OUTPUTS[dtype]
    }
    for tensor, full_scale in full_scales.items():
        is_within = tensor in extents and max(map(abs, extents[tensor].range)) <= full_scale
        if dtype == "int16" and is_within:
            fixed[tensor] = Quantization((full_scale / 2**15,), (0,))
    needed, scales = _needed_ranges(graph, {**ranges, **given}), dict[Tensor, Quantization]()
    for group in _groups(nodes, extents):
        # An operator's fixed scale serves the whole group if it can, which saves a QUANTIZE.
        reached = _joined([extents[tensor].range for tensor in group])
        offered = (fixed[t] for t in group if t in fixed and extents[t].range == reached)
        span = _joined([needed[tensor] for tensor in group])
        scales |= dict.fromkeys(group, next(offered, None) or for_range(span, dtype))
    return scales


def _joined(ranges: Sequence[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _needed_ranges(graph: Graph, ranges: Mapping[Tensor, Range]) -> dict[Tensor, Range]:
    """Without the values that a tensor's only reader cannot tell apart."""
    needed, readers = dict(ranges), graph.readers()
    for node in reversed(graph.nodes):
        source = node.inputs[0]
        if source in needed and len(readers[source]) == 1 and source not in graph.outputs:
            if bounds := rules.SATURATING_RANGES.get(node.kind):
                needed[source] = (
                    max(needed[source][0], bounds[0]),
                    min(needed[source][1], bounds[1]),
                )
            elif node.kind in ("RESHAPE", "TRANSPOSE") and source not in graph.inputs:
                needed[source] = needed[node.output]
    return needed


def _alike(node: Node) -> Iterable[Sequence[Tensor]]:
    if node.kind == rules.LOOP_END:
        return carried(node)
    if node.kind == rules.LSTM:
        return [(node.output, node.inputs[-2])]  # Its output is its hidden state.
    return [(*node.inputs, *node.outputs)] if node.kind in rules.KEEP_SCALE else []


def _groups(nodes: Iterable[Node], tensors: Iterable[Tensor]) -> list[list[Tensor]]:
    group_of = {tensor: [tensor] for tensor in tensors}
    for node in nodes:
        measured = ([tensor for tensor in alike if tensor in group_of] for alike in _alike(node))
        for one, other in itertools.chain(*map(itertools.pairwise, measured)):
            smaller, larger = sorted((group_of[one], group_of[other]), key=len)
            if smaller is not larger:
                larger += smaller
                group_of |= dict.fromkeys(smaller, larger)
    return list({id(group): group for group in group_of.values()}.values())
