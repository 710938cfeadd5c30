"""For each channel of each int8 tensor, bounds that hold for every input of the model."""

import numpy as np

from microtune.model.convolution import Convolution
from microtune.model.graph import Graph, Node, Tensor
from microtune.model.quantization import activation_range, rescale
from microtune.ops.expressions import fused_activation

Interval = tuple[np.ndarray, np.ndarray]  # The lowest and highest stored values, by last axis.


def int8_layer(node: Node) -> Convolution | None:
    """A layer whose channels are the last axis of its input and its output."""
    conv = Convolution.matching(node, "int8")
    if not conv or conv.output.dtype != "int8":
        return None
    lines_up = conv.input.shape[-1:] == (conv.in_channels,) and conv.output.shape[-1:] == (
        conv.out_channels,
    )
    return conv if lines_up else None


def keeps_channels(node: Node) -> bool:
    """Whether each output is one input, or an average or maximum of some, of the same channel."""
    is_simple = node.kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "RESHAPE", "SQUEEZE", "EXPAND_DIMS")
    return (
        is_simple
        and node.output.dtype == "int8"
        and node.inputs[0].shape[-1:] == node.output.shape[-1:] != ()
    )


class Intervals:
    def __init__(self, graph: Graph) -> None:
        self._known: dict[Tensor, Interval] = {}
        for node in graph.nodes:
            if conv := int8_layer(node):
                self._known[node.output] = self._of_layer(conv)
            elif keeps_channels(node):
                activation = fused_activation(node)
                limits = (
                    (-128, 127)
                    if activation == "NONE"
                    else activation_range(activation, node.output)
                )
                low, high = self[node.inputs[0]]
                self._known[node.output] = np.clip(low, *limits), np.clip(high, *limits)

    def __getitem__(self, tensor: Tensor) -> Interval:
        return self._known.get(tensor) or (
            np.full(tensor.shape[-1], -128),
            np.full(tensor.shape[-1], 127),
        )

    def as_seen_by(self, conv: Convolution) -> Interval:
        """The input less its zero point. Padding counts as an input of zero."""
        low, high = (bound - conv.input.zero_point for bound in self[conv.input])
        if conv.rows.is_padded or conv.columns.is_padded:
            return np.minimum(low, 0), np.maximum(high, 0)
        return low, high

    def _of_layer(self, conv: Convolution) -> Interval:
        def for_each_filter(bound: np.ndarray) -> np.ndarray:
            return np.repeat(
                bound.reshape(conv.groups, -1), conv.out_channels // conv.groups, axis=0
            )

        low, high = map(for_each_filter, self.as_seen_by(conv))
        rising = np.maximum(conv.weights, 0).sum((1, 2), dtype=np.int64)
        falling = np.minimum(conv.weights, 0).sum((1, 2), dtype=np.int64)
        sums = [
            (rising * a + falling * b).sum(1) + conv.bias for a, b in ((low, high), (high, low))
        ]
        multipliers, shifts = conv.requantization
        # Rescaling keeps the order of its inputs, unless they wrap.
        wraps = np.abs(sums).max(0) >= 2.0 ** (31 - np.maximum(shifts, 0))
        lowest, highest = (
            np.where(
                wraps,
                limit,
                np.clip(
                    rescale(total, multipliers, shifts) + conv.output.zero_point, *conv.output_range
                ),
            )
            for total, limit in zip(sums, conv.output_range, strict=True)
        )
        return lowest, highest
