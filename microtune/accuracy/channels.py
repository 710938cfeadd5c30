"""What the graph tells of an output: where its channels lie, and whether it holds probabilities."""

import numpy as np

from microtune.model.convolution import CONVOLUTION_KINDS
from microtune.model.graph import Graph, Tensor
from microtune.ops.registry import OPERATORS
from microtune.samples.source import long_axes

_MOST_CHANNELS = 256  # Of an axis that may as well count positions.
_SOFTMAXES = ("SOFTMAX", "LOG_SOFTMAX")
_COPYING = ("QUANTIZE", "DEQUANTIZE", "TRANSPOSE", "CONCATENATION", "SLICE", "STRIDED_SLICE")


def channel_axes(graph: Graph, output: Tensor) -> list[int | None]:
    """The axes that may count channels. None stands for an output that is all one channel."""
    long = [axis for axis, size in enumerate(output.shape) if size > 1]
    producers, tensor = graph.producers(), output
    axes = long  # For each long axis of `tensor`, the axis of the output that it becomes.
    while node := producers.get(tensor):
        if node.kind in (*CONVOLUTION_KINDS, "TRANSPOSE_CONV"):
            return [axes[-1] if tensor.shape[-1] > 1 else None]
        source = max(node.inputs, key=lambda each: (not each.is_constant, each.size))
        operator = OPERATORS[node.kind]
        if node.kind == "TRANSPOSE" and node.inputs[1].data is not None:
            order = [axis for axis in node.inputs[1].data.tolist() if source.shape[axis] > 1]
            axes = [axes[place] for place in np.argsort(order)]
        elif long_axes(source.shape) != long_axes(tensor.shape) or not (
            operator.is_view or operator.is_elementwise or node.kind in _SOFTMAXES
        ):
            break
        tensor = source
    short = [axis for axis in long if output.shape[axis] <= _MOST_CHANNELS]
    return [*(short or long)] or [None]


def last_kinds(graph: Graph, output: Tensor) -> set[str]:
    """The kinds of the operators that compute an output's values, and do not only copy them."""
    sources, kinds = {output}, set[str]()
    for node in reversed(graph.nodes):
        if sources.isdisjoint(node.outputs):
            continue
        if node.kind in _COPYING or OPERATORS[node.kind].is_view:
            sources.update(node.inputs)
        else:
            kinds.add(node.kind)
    return kinds
