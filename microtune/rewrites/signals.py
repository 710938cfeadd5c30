"""Layers along a 1-D signal, turned so that time runs down the rows, which is the way chains go.

    [1, 1, T, C] or [1, T, C]  ->  [1, T, 1, C]

The bytes are the same. The reshapes between such layers go, since a chain cannot pass one.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from microtune.model.graph import Graph, Node, Tensor, constant
from microtune.ops.movement import paddings_of
from microtune.ops.operator import axis_of, integers
from microtune.ops.registry import OPERATORS

_WITH_FILTERS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_POOLS = ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
_REDUCTIONS = ("MEAN", "REDUCE_MAX", "SUM")
_PAIRED_OPTIONS = (
    ("stride_h", "stride_w"),
    ("dilation_h_factor", "dilation_w_factor"),
    ("filter_height", "filter_width"),
)


def has_signals(graph: Graph) -> bool:
    """Whether a window slides along one."""
    return any(
        node.kind in (*_WITH_FILTERS, *_POOLS) and _time_axis(node.inputs[0]) == 2
        for node in graph.nodes
    )


def with_signals_turned(graph: Graph) -> Graph:
    turned: dict[Tensor, Tensor] = {}
    nodes: list[Node] = []
    for node in graph.nodes:
        source, output = node.inputs[0], node.output
        if OPERATORS[node.kind].is_view and source in turned and _is_alike(source, output):
            turned[output] = turned[source]
            nodes.append(replace(node, operands=(turned[source],)))
        elif new := _for_rows(node):
            for tensor in (t for t in new.inputs if t.data is None and t not in turned):
                turned[tensor] = _turned(tensor)
                nodes.append(Node("RESHAPE", (tensor,), (turned[tensor],), {}, node.indices))
            if _time_axis(output) is None:
                nodes.append(new.substitute(turned))
            else:
                turned[output] = _turned(output)
                back = Node("RESHAPE", (turned[output],), (output,), {}, node.indices)
                nodes += [new.substitute(turned), back]
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes)).pruned()


def _time_axis(tensor: Tensor) -> int | None:
    """The only long one before the channels."""
    long = [axis for axis, size in enumerate(tensor.shape[:-1]) if size > 1]
    return long[0] if len(long) == 1 and tensor.data is None else None


def _turned(tensor: Tensor) -> Tensor:
    channels = tensor.shape[-1]
    return replace(tensor, shape=(1, tensor.size // channels, 1, channels), signature_name=None)


def _is_alike(source: Tensor, view: Tensor) -> bool:
    """Whether a view is the same signal, but for axes of length 1."""
    is_same = (source.shape[-1:], source.quantization) == (view.shape[-1:], view.quantization)
    return is_same and _time_axis(view) is not None


def _for_rows(node: Node) -> Node | None:
    """With the options and the constants that it needs once its tensors are turned."""
    rule = _elementwise if OPERATORS[node.kind].is_elementwise else _RULES.get(node.kind)
    signals = [tensor for tensor in node.inputs if not tensor.is_constant]
    is_pooled_whole = node.kind in (*_POOLS, *_REDUCTIONS) and _time_axis(node.output) is None
    signals += () if is_pooled_whole else node.outputs
    axes = {_time_axis(tensor) for tensor in signals}
    if not rule or len(axes) != 1 or len({len(tensor.shape) for tensor in signals}) > 1:
        return None
    (axis,) = axes
    return None if axis is None else rule(node, axis)


def _elementwise(node: Node, time: int) -> Node | None:
    others = node.inputs[: 1 if node.kind == "LOOKUP" else None]
    fits = all(t.size == max(t.shape[-1:], default=1) for t in others if t.is_constant)
    return node if fits else None


def _window(node: Node, time: int) -> Node | None:
    options, operands = dict(node.options), list(node.operands)
    is_one_line = node.output.shape[3 - time] == 1 if time else False  # Padding may add more.
    if not is_one_line or not all(tensor.is_constant for tensor in node.inputs[1:]):
        return None
    if time == 1:
        return node
    for high, wide in (pair for pair in _PAIRED_OPTIONS if not options.keys().isdisjoint(pair)):
        options[high], options[wide] = options.get(wide, 1), options.get(high, 1)
    if not isinstance(options["padding"], str):
        options["padding"] = options["padding"][::-1]
    if node.kind in _WITH_FILTERS:
        filters = node.inputs[1]
        operands[1] = constant(
            filters.name, np.swapaxes(np.asarray(filters.data), 1, 2), filters.quantization
        )
    return replace(node, operands=tuple(operands), options=options)


def _with_setting(node: Node, values: list[int] | list[list[int]]) -> Node:
    setting = constant(node.inputs[1].name, np.array(values, np.int32))
    return replace(node, operands=(node.inputs[0], setting, *node.operands[2:]))


def _pad(node: Node, time: int) -> Node:
    sides = paddings_of(node)
    return _with_setting(node, [[0, 0], sides[time], [0, 0], sides[-1]])


def _concatenation(node: Node, time: int) -> Node | None:
    is_by_channel = axis_of(node.output, node.options["axis"]) == len(node.output.shape) - 1
    if not is_by_channel or any(tensor.is_constant for tensor in node.inputs):
        return None
    return replace(node, options={**node.options, "axis": 3})


def _by_channel(node: Node, time: int) -> Node | None:
    data, *others = node.inputs
    is_by_row = data.shape[:-1] == node.output.shape[:-1]
    return node if is_by_row and all(tensor.is_constant for tensor in others) else None


def _reduction(node: Node, time: int) -> Node | None:
    data = node.inputs[0]
    axes = {axis_of(data, axis) for axis in integers(node.inputs[1], "axes")}
    return _with_setting(node, [1, 2]) if time in axes and len(data.shape) - 1 not in axes else None


_RULES: dict[str, Callable[[Node, int], Node | None]] = {
    **dict.fromkeys((*_WITH_FILTERS, *_POOLS), _window),
    **dict.fromkeys(("PAD", "PADV2"), _pad),
    **dict.fromkeys(("L2_NORMALIZATION", "LOG_SOFTMAX", "SOFTMAX"), _by_channel),
    "FULLY_CONNECTED": _by_channel,
    **dict.fromkeys(_REDUCTIONS, _reduction),
    "CONCATENATION": _concatenation,
}
