"""Naming the layers of a quantised model that have no integer form, and so run in float."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.lookups import table_sources
from microtune.ops.registry import OPERATORS

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


def with_float_layers_named(
    graph: Graph, as_read: Sequence[Node], quantized_kinds: Collection[str]
) -> Graph:
    """`as_read` are its nodes from before any became integer ones. The kinds are the file's."""
    quantized = {index for node in _quantized_nodes(as_read) for index in node.indices}
    indices = defaultdict[str, list[str]](list)
    for index in sorted({index for node in _float_nodes(graph) for index in node.indices}):
        if index in quantized or graph.kinds[index] in quantized_kinds:
            indices[graph.kinds[index]].append(str(index))
    if not indices:
        return graph
    names = "; ".join(f"{kind} {', '.join(numbers)}" for kind, numbers in indices.items())
    note = (
        f"These quantised operators run in float, which is slower: {names}. docs/onnx.md says what"
        " the integer kernels need."
    )
    return replace(graph, notes=(*graph.notes, note))


def _quantized_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    """Those that have quantised weights, or that lie between a DEQUANTIZE and a QUANTIZE."""
    dequantized, quantized_later = set[Tensor](), set[Tensor]()
    for node in nodes:
        if node.kind == "DEQUANTIZE" or not dequantized.isdisjoint(node.inputs):
            dequantized.update(t for t in node.outputs if t.dtype == "float32")
    for node in reversed(nodes):
        if node.kind == "QUANTIZE" or not quantized_later.isdisjoint(node.outputs):
            quantized_later.update(t for t in node.inputs if t.dtype == "float32")
    for node in nodes:
        has_weights = any(tensor.is_constant and tensor.quantization for tensor in node.inputs)
        if has_weights or (node.output in dequantized and node.output in quantized_later):
            yield node


def _float_nodes(graph: Graph) -> Iterator[Node]:
    """Those that will still compute in float, once the rewrites have made their tables."""
    sources = table_sources(graph)
    nodes = tuple(
        replace(node, operands=(sources[node.output],))
        if node.output in sources and node.output.dtype == "int8"
        else node
        for node in graph.nodes
    )
    for node in replace(graph, nodes=nodes).pruned().nodes:
        is_work = node.kind not in _CONVERSIONS and not OPERATORS[node.kind].is_view
        if is_work and node.output.dtype == "float32":
            yield node
