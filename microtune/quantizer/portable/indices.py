"""Indices, counts and truth values, in the types that TFLite Micro's kernels take."""

from dataclasses import replace

import numpy as np

from microtune.model.graph import Graph, Node, Tensor, constant
from microtune.quantizer.portable.writing import NodeWriter

_MOVING = "GATHER GATHER_ND MIRROR_PAD SELECT_V2 TRANSPOSE"
# By type, the operators that have no kernel for it.
_LACKING = {
    "int32": f"{_MOVING} FLOOR_DIV FLOOR_MOD REDUCE_MAX REDUCE_MIN SUM".split(),
    "bool": f"{_MOVING} PAD PADV2".split(),
}
# For those that have indices or settings among their operands, where the values are.
_VALUES = {"SELECT_V2": (1, 2), "FLOOR_DIV": (0, 1), "FLOOR_MOD": (0, 1), "PADV2": (0, 2)}


def without_int64(graph: Graph) -> Graph:
    """PyTorch keeps its indices in int64, which almost no kernel takes."""
    used = (tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs))
    narrow = {
        tensor: _narrowed(tensor)
        for tensor in dict.fromkeys([*graph.inputs, *used])
        if tensor.dtype == "int64" and not tensor.quantization
    }
    nodes = (node.substitute(narrow) for node in graph.nodes)
    return replace(
        graph,
        inputs=tuple(narrow.get(tensor, tensor) for tensor in graph.inputs),
        outputs=tuple(narrow.get(tensor, tensor) for tensor in graph.outputs),
        nodes=tuple(
            replace(node, options={"output_type": "INT32"})
            if node.kind in ("ARG_MAX", "ARG_MIN")
            else node
            for node in nodes
        ),
    )


def _narrowed(tensor: Tensor) -> Tensor:
    limits = np.iinfo(np.int32)
    data = None if tensor.data is None else np.clip(tensor.data, limits.min, limits.max)
    return replace(tensor, dtype="int32", data=None if data is None else np.array(data, np.int32))


def through_floats(writer: NodeWriter, node: Node) -> None:
    """Where the kernel lacks the type. A float holds whole numbers exactly up to 2^24."""
    if node.kind not in _LACKING.get(node.output.dtype, ()):
        writer.append(node)
        return
    real, operands = replace(node.output, dtype="float32"), list(node.inputs)
    for position in _VALUES.get(node.kind, (0,)):
        tensor = operands[position]
        if tensor.is_constant:
            operands[position] = constant(tensor.name, np.asarray(tensor.data, np.float32))
        else:
            operands[position] = writer.add("CAST", [tensor], real)
    result = writer.add(node.kind, operands, real, **node.options)
    writer.append(Node("CAST", (result,), node.outputs))
