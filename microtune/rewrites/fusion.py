"""Rewrites that make one node of two, or none of one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from microtune.model.convolution import CONVOLUTION_KINDS, Convolution
from microtune.model.graph import Graph, Node, Tensor, constant
from microtune.model.quantization import activation_range, clamp_between
from microtune.ops.expressions import fused_activation
from microtune.ops.movement import paddings_of
from microtune.ops.operator import integers
from microtune.ops.registry import OPERATORS

Rule = Callable[[Node, Node], Node | None]

_TAKE_CLAMPS = CONVOLUTION_KINDS | {"ADD", "SUB", "MUL"}
_TAKE_ACTIVATIONS = _TAKE_CLAMPS | {"AVERAGE_POOL_2D", "MAX_POOL_2D"}
_COPIES = {"SLICE", "STRIDED_SLICE", "CONCATENATION"}


def fuse_pairs(graph: Graph, rule: Rule) -> Graph:
    """Apply the rule to each node and its first input's producer, if nothing else reads that.

    An elementwise node also reaches across reshapes, such as those round a 1-D convolution:

        CONV_2D RESHAPE RELU  ->  CONV_2D+RELU RESHAPE
    """
    readers, producers, nodes = graph.readers(), dict[Tensor, Node](), list[Node]()

    def private_producer(tensor: Tensor, reader: Node) -> Node | None:
        is_shared = len(readers[tensor]) > 1 or reader.inputs.count(tensor) > 1
        first = None if is_shared or tensor in graph.outputs else producers.get(tensor)
        # The fused node runs in the second one's place, and state may have changed by then.
        can_wait = first and not any(t.is_state for t in (*first.inputs, *first.outputs))
        return first if can_wait else None

    for node in graph.nodes:
        first, second, made = private_producer(node.inputs[0], node), node, [node]
        while first and (moved := _before_view(second, first)):
            first, second = private_producer(first.inputs[0], first), moved
        if first and (fused := rule(first, second)):
            made = [replace(fused, indices=tuple(sorted({*first.indices, *node.indices})))]
            if second is not node:
                made.append(Node("RESHAPE", second.outputs, node.outputs, {}, node.indices))
        producers |= {tensor: each for each in made for tensor in each.outputs}
        nodes += made
    return replace(graph, nodes=tuple(nodes)).pruned()


def _before_view(node: Node, view: Node) -> Node | None:
    """The node as it would be on the view's input, if it computes the same there."""
    source, link = view.inputs[0], view.output
    if not OPERATORS[view.kind].is_view or not OPERATORS[node.kind].is_elementwise:
        return None
    keeps_channels = source.shape[-1:] == link.shape[-1:]
    lines_up = node.output.shape == link.shape and all(
        other.size == 1 or (keeps_channels and other.shape[-1] == other.size)
        for other in node.inputs[1:]
    )
    if not lines_up or source.quantization != link.quantization or node.output.is_state:
        return None
    output = replace(node.output, shape=source.shape, signature_name=None)
    return replace(node, operands=(source, *node.operands[1:]), outputs=(output,))


def _permutation(node: Node) -> np.ndarray:
    return np.array(integers(node.inputs[1], "permutation")) % len(node.output.shape)


def merge_transposes(first: Node, second: Node) -> Node | None:
    if not first.kind == second.kind == "TRANSPOSE":
        return None
    order = _permutation(first)[_permutation(second)].astype(np.int32)
    return replace(second, operands=(first.inputs[0], constant("order", order)))


def free_transposes(graph: Graph) -> Graph:
    """One that moves only axes of length 1 is a reshape, which costs nothing."""

    def simplest(node: Node) -> Node:
        if node.kind != "TRANSPOSE" or not node.output.shape:
            return node
        moved = [axis for axis in _permutation(node) if node.inputs[0].shape[axis] > 1]
        return (
            replace(node, kind="RESHAPE", operands=node.operands[:1])
            if moved == sorted(moved)
            else node
        )

    return replace(graph, nodes=tuple(map(simplest, graph.nodes)))


def fold_padding(pad: Node, node: Node) -> Node | None:
    if pad.kind != "PAD" or pad.optional(2) or node.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        return None
    batch, rows, columns, channels = paddings_of(pad)
    if any(batch + channels) or pad.inputs[0].quantization != pad.output.quantization:
        return None
    conv = Convolution.of(node)
    options = {
        **node.options,
        "padding": (conv.rows.before + rows[0], conv.columns.before + columns[0]),
    }
    return replace(node, operands=(pad.inputs[0], *node.operands[1:]), options=options)


def fold_affine(node: Node, second: Node) -> Node | None:
    """A float constant for each channel that is added to a layer's output, or multiplies it."""
    conv = Convolution.matching(node, "float32")
    if (
        not conv
        or second.kind not in ("ADD", "MUL")
        or conv.activation != "NONE"
        or not second.inputs[1].is_constant
    ):
        return None
    if second.output.shape != conv.output.shape or conv.output.shape[-1] != conv.out_channels:
        return None
    # Some exporters repeat it for every pixel.
    given = np.atleast_1d(np.asarray(second.inputs[1].data))
    rows = given.reshape(-1, given.shape[-1])
    if given.shape[-1] != conv.out_channels or np.any(rows != rows[0]):
        return None
    data, filters, values = *node.inputs[:2], rows[0]
    operands = data, filters, constant("bias", conv.bias + values)
    if second.kind == "MUL":
        is_last = node.kind == "DEPTHWISE_CONV_2D"
        factors = values if is_last else values.reshape(-1, *[1] * (len(filters.shape) - 1))
        operands = (
            data,
            constant(filters.name, filters.data * factors),
            constant("bias", conv.bias * values),
        )
    options = {**node.options, "fused_activation_function": fused_activation(second)}
    return replace(node, operands=operands, outputs=second.outputs, options=options)


def fold_temperature(node: Node, softmax: Node) -> Node | None:
    """A float softmax has a factor of its own, which can take attention's scaling."""
    if softmax.kind != "SOFTMAX" or node.kind not in ("MUL", "DIV"):
        return None
    data, factor = node.inputs
    is_plain = data.dtype == "float32" and fused_activation(node) == "NONE"
    if not (
        is_plain and factor.is_constant and factor.size == 1 and data.shape == node.output.shape
    ):
        return None
    value = float(np.asarray(factor.data).item())
    if not 2**-16 < value < 2**16:
        return None
    beta = softmax.options["beta"] * (value if node.kind == "MUL" else 1 / value)
    return replace(softmax, operands=(data,), options={**softmax.options, "beta": beta})


def fold_activation(node: Node, activation: Node) -> Node | None:
    is_clamp = (
        activation.kind in ("RELU", "RELU6")
        and activation.output.quantization == node.output.quantization
    )
    if not is_clamp or node.kind not in _TAKE_ACTIVATIONS or fused_activation(node) != "NONE":
        return None
    return replace(
        node,
        outputs=activation.outputs,
        options={**node.options, "fused_activation_function": activation.kind},
    )


def fold_clamp(node: Node, second: Node) -> Node | None:
    """Any bounds on a quantised layer's stored values, whatever activation it has already."""
    output = node.output
    if node.kind not in _TAKE_CLAMPS or output.dtype not in ("int8", "int16"):
        return None
    if not output.quantization or second.output.quantization != output.quantization:
        return None
    low, high = activation_range("NONE", output)
    if second.kind in ("RELU", "RELU6"):
        low, high = activation_range(second.kind, output)
    elif second.kind in ("MINIMUM", "MAXIMUM"):
        bound = second.inputs[1]
        if not bound.is_constant or bound.size > 1 or second.output.shape != output.shape:
            return None
        value = int(np.asarray(bound.data).item())
        low, high = (low, value) if second.kind == "MINIMUM" else (value, high)
    else:
        return None
    low, high = np.clip(activation_range(fused_activation(node), output), low, high).tolist()
    if not low <= output.zero_point <= high:  # Kernels count on that, as every ReLU keeps to it.
        return None
    options = {**node.options, "fused_activation_function": clamp_between(low, high)}
    return replace(node, outputs=second.outputs, options=options)


def write_state_in_place(node: Node, assignment: Node) -> Node | None:
    """What only ASSIGN_VARIABLE reads can be made in the variable itself."""
    value, state = node.output, assignment.output
    if assignment.kind != "ASSIGN_VARIABLE" or node.kind not in _COPIES:
        return None
    # The node's inputs then last until the assignment, so they must not be much larger.
    is_small = (
        sum(tensor.nbytes for tensor in node.inputs if not tensor.is_constant) <= 2 * state.nbytes
    )
    return replace(node, outputs=(state,)) if is_small and value.shape == state.shape else None


def read_state_in_place(graph: Graph) -> Graph:
    """READ_VARIABLE's copy is needless if all its readers come before the next assignment."""
    readers, position = graph.readers(), {node: number for number, node in enumerate(graph.nodes)}
    next_write: dict[Tensor, int] = {}
    replacements = {}
    for node in reversed(graph.nodes):
        if node.kind == "READ_VARIABLE" and node.output not in graph.outputs:
            state, copy = node.inputs[0], node.output
            is_alike = (state.shape, state.quantization) == (copy.shape, copy.quantization)
            if is_alike and all(
                position[reader] < next_write.get(state, len(position)) for reader in readers[copy]
            ):
                replacements[copy] = state
        next_write |= {tensor: position[node] for tensor in node.outputs if tensor.is_state}
    kept = (node for node in graph.nodes if node.output not in replacements)
    return replace(graph, nodes=tuple(node.substitute(replacements) for node in kept))
