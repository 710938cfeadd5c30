"""A rough count of a converted graph's work, for choosing between types. It knows no board."""

from microtune.model.graph import Graph, Node
from microtune.ops.registry import OPERATORS
from microtune.quantizer import rules
from microtune.quantizer.loops import turns_of
from microtune.quantizer.precision import FLOAT, is_layer

# Beside one product in int8.
_PRODUCT = {"int8": 1, "int16": 2, FLOAT: 4}
_ELEMENT = {"int8": 6, "int16": 9, FLOAT: 12}
_COPIED_BYTE = 0.5


def work(graph: Graph) -> float:
    return sum(turns * _node_work(node) for node, turns in turns_of(graph).items())


def products(node: Node) -> int:
    if node.kind not in rules.RECURRENT:
        return OPERATORS[node.kind].macs(node) if is_layer(node) else 0
    data = node.inputs[0]
    return sum(t.size for t in node.inputs if t.is_constant) * data.size // data.shape[-1]


def _node_work(node: Node) -> float:
    if OPERATORS[node.kind].is_view or node.kind in rules.LOOP_MARKS:
        return 0
    if node.kind == "DYNAMIC_UPDATE_SLICE":
        return _COPIED_BYTE * node.inputs[1].nbytes
    if node.kind in rules.MOVING:
        return _COPIED_BYTE * sum(tensor.nbytes for tensor in node.outputs)
    tensors = [t for t in (*node.inputs, *node.outputs) if t.data is None and t.dtype in _ELEMENT]
    if not tensors:
        return 0
    dtype = max((tensor.dtype for tensor in tensors), key=_ELEMENT.__getitem__)
    elements = node.output.size if is_layer(node) else max(tensor.size for tensor in tensors)
    return _PRODUCT[dtype] * products(node) + _ELEMENT[dtype] * elements
