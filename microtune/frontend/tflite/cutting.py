"""A .tflite file that ends at other tensors. Only three lists in its first subgraph change."""

import struct
from collections import Counter
from collections.abc import Sequence

import tflite

from microtune.frontend.cuts import Dataflow, Operation
from microtune.frontend.tflite.reader import read_subgraph
from microtune.model.graph import Graph, Node, Tensor

_INPUTS, _OUTPUTS, _OPERATORS = 6, 8, 10  # Where a subgraph's vtable lists these fields.
_START_UP = "\0start-up"  # What CALL_ONCE writes, in a name that no tensor has.


def dataflow(data: bytes) -> Dataflow:
    graph = read_subgraph(data)
    return _dataflow(graph, _unique_names(graph))


def cut_at(data: bytes, ends: Sequence[str]) -> bytes:
    graph = read_subgraph(data)
    names, indices = _unique_names(graph), graph.provenance.tensor_indices
    others = {str(indices[tensor]): name for tensor, name in names.items()}
    others |= dict(
        zip(map(str, graph.output_names), map(names.__getitem__, graph.outputs), strict=True)
    )
    index_of = {name: indices[tensor] for tensor, name in names.items()}
    ends = list(dict.fromkeys(end if end in index_of else others.get(end, end) for end in ends))
    kept, inputs = _dataflow(graph, names).needed_for(ends)

    edited, subgraph = bytearray(data), tflite.Model.GetRootAs(data).Subgraphs(0)._tab
    for field, side in ((_INPUTS, inputs), (_OUTPUTS, ends)):
        if subgraph.Offset(field):
            _replace_vector(
                edited, subgraph.Pos + subgraph.Offset(field), [index_of[n] for n in side]
            )
    _keep_tables(edited, subgraph.Vector(subgraph.Offset(_OPERATORS)), kept)
    return bytes(edited)


def _unique_names(graph: Graph) -> dict[Tensor, str]:
    """A tensor goes by its number in the file where its name is empty or shared."""
    indices = graph.provenance.tensor_indices
    uses = Counter(tensor.name for tensor in indices)
    return {t: t.name if t.name and uses[t.name] == 1 else str(n) for t, n in indices.items()}


def _dataflow(graph: Graph, names: dict[Tensor, str]) -> Dataflow:
    variables = {
        node.output: f"\0{node.options['container']}/{node.options['shared_name']}"
        for node in graph.nodes
        if node.kind == "VAR_HANDLE"
    }
    starts_up = any(node.kind == "CALL_ONCE" for node in graph.nodes)

    def operation(node: Node) -> Operation:
        """Whatever uses a variable depends on all that assigns it."""
        reads, writes = ([names[t] for t in side] for side in (node.inputs, node.outputs))
        used = [variables[tensor] for tensor in node.inputs if tensor in variables]
        reads += [*used, _START_UP] if used and starts_up else used
        writes += {"ASSIGN_VARIABLE": used, "CALL_ONCE": [_START_UP]}.get(node.kind, [])
        return Operation(reads, writes, node.kind == "SHAPE")

    inputs, outputs = ([names[t] for t in side] for side in (graph.inputs, graph.outputs))
    return Dataflow(inputs, outputs, list(map(operation, graph.nodes)))


def _replace_vector(data: bytearray, field: int, values: Sequence[int]) -> None:
    """The new vector goes at the end of the file, since a field points forwards."""
    data += bytes(-len(data) % 4)
    struct.pack_into("<I", data, field, len(data) - field)
    data += struct.pack(f"<I{len(values)}i", len(values), *values)


def _keep_tables(data: bytearray, vector: int, positions: Sequence[int]) -> None:
    """In a vector of tables, whose entries are offsets from their own positions."""
    for new, old in enumerate(positions):
        (offset,) = struct.unpack_from("<I", data, vector + 4 * old)
        struct.pack_into("<I", data, vector + 4 * new, offset + 4 * (old - new))
    struct.pack_into("<I", data, vector - 4, len(positions))
