"""Elementwise work on a single int8 tensor has only 256 cases, so it can be a table.

That work may go through floats, as it does between a DEQUANTIZE and a QUANTIZE.
"""

from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.registry import OPERATORS

_SMALLEST_WORTHWHILE = 32  # Elements, unless the table saves code for floats.


def table_sources(graph: Graph) -> dict[Tensor, Tensor]:
    """For each tensor that is an elementwise function of one int8 tensor, that one."""
    sources: dict[Tensor, Tensor] = {}
    for node in filter(_is_elementwise, graph.nodes):
        origins = {sources.get(tensor, tensor) for tensor in node.inputs if not tensor.is_constant}
        if [origin.dtype for origin in origins] == ["int8"]:
            sources[node.output] = origins.pop()
    return sources


def _is_elementwise(node: Node) -> bool:
    output = node.output
    has_floats = "float32" in (node.inputs[0].dtype, output.dtype)
    is_worthwhile = has_floats or output.size >= _SMALLEST_WORTHWHILE
    if not OPERATORS[node.kind].is_elementwise or not is_worthwhile:
        return False
    return all(
        not tensor.is_state and tensor.size == (1 if tensor.is_constant else output.size)
        for tensor in node.inputs
    )
