"""A graph restated in the float operators of TFLite Micro, with only the file format's options."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from microtune.errors import ModelError
from microtune.frontend.pivots import without_pivots
from microtune.frontend.tflite.custom import KINDS as CUSTOM_KINDS
from microtune.frontend.tflite.operators import CONTRACTS
from microtune.model.graph import Graph, Node, Tensor, constant
from microtune.ops.convolution import as_dense
from microtune.ops.movement import sliced_ranges
from microtune.ops.registry import OPERATORS
from microtune.quantizer import rules
from microtune.quantizer.portable import indices, loops, ranks, unsigned, windows
from microtune.quantizer.portable.substitutes import substituted
from microtune.quantizer.portable.writing import NodeWriter, ints, strided_slice
from microtune.rewrites import fusion
from microtune.rewrites.spectra import without_squared_roots

APPROXIMATED = ("ERF", "GELU")

_MOST_CONCATENATED = 10  # TFLite Micro's limit.
_WITHOUT_SUBSTITUTE = {"BUCKETIZE", "CONV_3D_TRANSPOSE", "TOPK_V2"}  # Only LiteRT has them.


def portable(graph: Graph, imported: Graph, dtype: str) -> Graph:
    """`graph` is `imported` after checking. `dtype` decides how fine approximations are."""
    graph = without_pivots(replace(graph, nodes=tuple(_recomposed(graph, imported))))
    graph = unsigned.without_uint8(indices.without_int64(loops.without_bodies(graph)))
    nodes = (as_dense(each) for node in graph.nodes for each in substituted(node))
    graph = without_squared_roots(replace(graph, nodes=tuple(nodes)).pruned())
    _refuse_what_is_left(graph)
    graph = fusion.free_transposes(fusion.fuse_pairs(graph, fusion.merge_transposes))
    for rule in (fusion.fold_affine, fusion.fold_activation):
        graph = fusion.fuse_pairs(graph, rule)
    written: Sequence[Node] = graph.nodes
    for step in (_restate, ranks.with_few_axes, indices.through_floats):
        writer = NodeWriter(dtype)
        for node in written:
            first = len(writer.nodes)
            step(writer, node)
            writer.nodes[first:] = (replace(n, indices=node.indices) for n in writer.nodes[first:])
        written = writer.nodes
    return Graph(graph.inputs, graph.outputs, tuple(written), output_names=graph.output_names)


def _refuse_what_is_left(graph: Graph) -> None:
    known = {*CONTRACTS, *_RULES, *rules.LOOP_MARKS} - _WITHOUT_SUBSTITUTE

    def is_writable(node: Node) -> bool:
        """A file has no place for the state of a custom operator, once that is a tensor."""
        has_state = any(tensor.is_state for tensor in node.outputs)
        return node.kind in known and not (has_state and node.kind in CUSTOM_KINDS.values())

    if left := [index for node in graph.nodes if not is_writable(node) for index in node.indices]:
        names = ", ".join(f"{index} {graph.kinds[index]}" for index in dict.fromkeys(left))
        raise ModelError(
            f"These operators cannot be quantised for TFLite Micro: {names}.",
            "Replace them in the network, cut it before them, or compile the model in float.",
        )


def _restate(writer: NodeWriter, node: Node) -> None:
    if OPERATORS[node.kind].is_view:
        writer.reshape(node.inputs[0], node.output)
    else:
        _RULES.get(node.kind, NodeWriter.append)(writer, node)


def _recomposed(graph: Graph, imported: Graph) -> list[Node]:
    """Checking takes LSTM and SVDF apart, and the file needs them whole."""
    whole = {node.output: node for node in imported.nodes if node.kind in rules.RECURRENT}
    parts = {node.indices for node in whole.values()}
    nodes = (whole.get(node.output) if node.indices in parts else node for node in graph.nodes)
    return list(dict.fromkeys(filter(None, nodes)))


def _number(value: float, dtype: str = "float32") -> Tensor:
    return constant("number", np.array([value], dtype))


def _times(factor: Callable[[Node], Tensor]) -> Callable[[NodeWriter, Node], None]:
    return lambda writer, node: writer.append(
        replace(node, kind="MUL", operands=(node.inputs[0], factor(node)))
    )


def _divide(writer: NodeWriter, node: Node) -> None:
    divisor = node.inputs[1]
    if divisor.dtype == "float32" and divisor.is_constant and np.all(np.asarray(divisor.data)):
        inverse = constant(divisor.name, np.asarray(1 / np.asarray(divisor.data)))
        node = replace(node, kind="MUL", operands=(node.inputs[0], inverse))
    writer.append(node)


def _chained(writer: NodeWriter, kind: str, operands: Sequence[Tensor], output: Tensor) -> None:
    total = operands[0]
    for operand in operands[1:-1]:
        total = writer.add(kind, [total, operand], output)
    writer.append(Node(kind, (total, operands[-1]), (output,)))


def _odd_cubic(writer: NodeWriter, x: Tensor, alone: float, linear: float, cubic: float) -> Tensor:
    """x * (linear + cubic * x * x). In int8 a cube takes up the range, so it is x * alone."""
    if writer.dtype == "int8":
        return writer.add("MUL", [x, _number(alone)], x)
    square = writer.add("MUL", [writer.add("MUL", [x, x], x), _number(cubic)], x)
    return writer.add("MUL", [x, writer.add("ADD", [square, _number(linear)], x)], x)


def _gelu(writer: NodeWriter, node: Node) -> None:
    """Hendrycks and Gimpel's two approximations, which are within 0.021 and 0.0005."""
    x, linear = node.inputs[0], math.sqrt(8 / math.pi)
    gate = writer.add("LOGISTIC", [_odd_cubic(writer, x, 1.702, linear, 0.044715 * linear)], x)
    writer.append(Node("MUL", (x, gate), node.outputs))


def _erf(writer: NodeWriter, node: Node) -> None:
    """The same two, since GELU(x) is x * (1 + erf(x / sqrt(2))) / 2."""
    linear = 2 / math.sqrt(math.pi)
    inner = _odd_cubic(writer, node.inputs[0], 1.702 / math.sqrt(2), linear, 2 * 0.044715 * linear)
    writer.append(Node("TANH", (inner,), node.outputs))


def _power(writer: NodeWriter, node: Node) -> None:
    (base, exponent), output = node.inputs, node.output
    times = exponent.data.item() if exponent.data is not None and exponent.size == 1 else 0
    if times in range(2, 9):
        _chained(writer, "MUL", [base] * int(times), output)
    elif times in range(-8, 0):
        inverse = writer.add("DIV", [_number(1), base], output)
        _chained(writer, "MUL", [*[inverse] * int(-times), _number(1)], output)
    else:
        logarithm = writer.add("MUL", [writer.add("LOG", [base], base), exponent], output)
        writer.append(Node("EXP", (logarithm,), (output,)))


def _concatenate(writer: NodeWriter, node: Node) -> None:
    parts, axis = [tensor for tensor in node.inputs if tensor.size], node.options["axis"]
    while len(parts) > _MOST_CONCATENATED:
        groups = (
            parts[i : i + _MOST_CONCATENATED] for i in range(0, len(parts), _MOST_CONCATENATED)
        )
        parts = [writer.add(node.kind, group, node.output, axis=axis) for group in groups]
    if len(parts) == 1:
        writer.reshape(parts[0], node.output)
    else:
        writer.append(replace(node, operands=tuple(parts)))


def _slice(writer: NodeWriter, node: Node) -> None:
    bounds, options = strided_slice(sliced_ranges(node))
    writer.append(Node(node.kind, (node.inputs[0], *bounds), node.outputs, options))


def _gather(writer: NodeWriter, node: Node) -> None:
    """Picking the only item is free, and GATHER has no kernel for int16."""
    data, index = node.inputs
    if index.is_constant and index.size == 1 and node.output.size == data.size:
        writer.reshape(data, node.output)
    else:
        writer.append(node)


def _space_to_batch(writer: NodeWriter, node: Node) -> None:
    """TFLite Micro's would pad with whatever is in memory."""
    data, block, margins = node.inputs
    if (sides := np.asarray(margins.data).reshape(-1, 2)).any():
        data = writer.add("PAD", [data, ints([(0, 0), *sides, (0, 0)])], data)
    writer.append(replace(node, operands=(data, block, ints(0 * sides))))


def _pad(writer: NodeWriter, node: Node) -> None:
    data, sides, *value = node.inputs
    writer.append(replace(node, operands=(data, ints(sides.data), *value)))


_RULES: dict[str, Callable[[NodeWriter, Node], None]] = {
    "ADD_N": lambda writer, node: _chained(writer, "ADD", node.inputs, node.output),
    "AVERAGE_POOL_2D": windows.pool,
    "CONCATENATION": _concatenate,
    "CONV_2D": windows.convolution,
    "DEPTHWISE_CONV_2D": windows.convolution,
    "DIV": _divide,
    "ERF": _erf,
    "FULLY_CONNECTED": windows.dense,
    "GATHER": _gather,
    "GELU": _gelu,
    "MAX_POOL_2D": windows.pool,
    "NEG": _times(lambda node: _number(-1, node.output.dtype)),
    "PAD": _pad,
    "PADV2": _pad,
    "POW": _power,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SQUARE": _times(lambda node: node.inputs[0]),
    "STRIDED_SLICE": _slice,
    "TRANSPOSE_CONV": windows.transposed_convolution,
}
