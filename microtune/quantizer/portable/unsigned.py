"""Plain uint8 tensors, such as pixels, for which TFLite Micro has almost no kernel."""

from dataclasses import replace

import numpy as np

from microtune.errors import ModelError
from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.registry import OPERATORS
from microtune.quantizer import rules
from microtune.quantizer.scales import Range

BYTE_RANGE: Range = (0, 255)  # In int8 it has a scale of 1, so no value is lost.


def is_byte(tensor: Tensor) -> bool:
    return tensor.dtype == "uint8" and not tensor.quantization


def without_uint8(graph: Graph) -> Graph:
    """They become floats with the same values, and are then quantised like any others."""
    used = (tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs))
    real = {t: _as_float(t) for t in dict.fromkeys([*graph.inputs, *used]) if is_byte(t)}
    return replace(
        graph,
        inputs=tuple(real.get(tensor, tensor) for tensor in graph.inputs),
        outputs=tuple(real.get(tensor, tensor) for tensor in graph.outputs),
        nodes=tuple(_for_floats(graph, node).substitute(real) for node in graph.nodes),
    )


def _as_float(tensor: Tensor) -> Tensor:
    data = None if tensor.data is None else np.array(tensor.data, np.float32)
    return replace(tensor, dtype="float32", data=data)


def _for_floats(graph: Graph, node: Node) -> Node:
    if not any(map(is_byte, (*node.inputs, *node.outputs))):
        return node
    may_wrap = is_byte(node.output) and node.inputs[0].dtype not in ("bool", "uint8", "float32")
    if node.kind == "CAST" and not may_wrap:
        kinds = {("uint8", "float32"): "RESHAPE", ("float32", "uint8"): "FLOOR"}
        return replace(node, kind=kinds.get((node.inputs[0].dtype, node.output.dtype), "CAST"))
    if node.kind in rules.KEEP_SCALE or OPERATORS[node.kind].is_view:
        return node
    # Arithmetic in uint8 wraps round, and in float it would not.
    raise ModelError(
        f"Operator {node.indices[0]} {graph.kinds[node.indices[0]]} computes in uint8, which"
        " TFLite Micro cannot.",
        "Cast to float before it, or compile the model as it is.",
    )
