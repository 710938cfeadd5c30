"""One view of CONV_2D, DEPTHWISE_CONV_2D and FULLY_CONNECTED: a grouped convolution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microtune.model.graph import Node, Tensor
from microtune.model.quantization import activation_range, quantize_multiplier
from microtune.model.window import Axis, window_axes

CONVOLUTION_KINDS = frozenset({"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"})


@dataclass(frozen=True, eq=False)
class Convolution:
    """The input is (batch, rows.input, columns.input, in_channels), and the output likewise.

    A dense layer is a 1x1 convolution over one row, with a column for each of its vectors.
    """

    node: Node
    batch: int
    rows: Axis
    columns: Axis
    in_channels: int
    out_channels: int
    groups: int

    @classmethod
    def of(cls, node: Node) -> "Convolution":
        data, filters = node.inputs[:2]
        if node.kind == "FULLY_CONNECTED":
            units, depth = filters.shape
            vectors = node.output.size // units
            return cls(node, 1, Axis(), Axis(vectors, vectors), depth, units, 1)
        rows, columns = window_axes(node, (filters.shape[1], filters.shape[2]))
        channels = data.shape[3]
        groups = channels if node.kind == "DEPTHWISE_CONV_2D" else channels // filters.shape[3]
        return cls(node, data.shape[0], rows, columns, channels, node.output.shape[3], groups)

    @property
    def input(self) -> Tensor:
        return self.node.inputs[0]

    @property
    def output(self) -> Tensor:
        return self.node.output

    @property
    def activation(self) -> str:
        return str(self.node.options.get("fused_activation_function", "NONE"))

    @property
    def group_depth(self) -> int:
        """How many input channels each filter reads."""
        return self.in_channels // self.groups

    @property
    def macs(self) -> int:
        return self.output.size * self.rows.taps * self.columns.taps * self.group_depth

    @property
    def has_constant_weights(self) -> bool:
        """Whether `weights` and `bias` are known before the model runs."""
        return all(tensor.is_constant for tensor in self.node.inputs[1:])

    @cached_property
    def weights(self) -> np.ndarray:
        """Shaped (out_channels, rows.taps, columns.taps, group_depth)."""
        data = np.asarray(self.node.inputs[1].data)
        if self.node.kind == "DEPTHWISE_CONV_2D":
            return data.transpose(3, 1, 2, 0)
        return data.reshape(self.out_channels, self.rows.taps, self.columns.taps, -1)

    @cached_property
    def bias(self) -> np.ndarray:
        """One for each output channel; zeros where the model has none."""
        if (tensor := self.node.optional(2)) is not None:
            return np.asarray(tensor.data).reshape(-1)
        return np.zeros(self.out_channels, "float32" if self.input.dtype == "float32" else "int32")

    @cached_property
    def requantization(self) -> tuple[np.ndarray, np.ndarray]:
        """The multiplier and the shift of each output channel, as `rescale` takes them."""
        quantization = self.node.inputs[1].quantization
        scales = quantization.scales if quantization else (0.0,)
        products = [self.input.scale * scale for scale in scales]
        if self.node.kind == "FULLY_CONNECTED" and len(scales) == 1:
            products = [float(np.float32(products[0]))]  # TFLite Micro multiplies in float here.
        pairs = np.array([quantize_multiplier(p / self.output.scale) for p in products], np.int32)
        multipliers, shifts = np.broadcast_to(pairs, (self.out_channels, 2)).T
        return multipliers, shifts

    @property
    def output_range(self) -> tuple[int, int]:
        """What a quantised output is clamped to."""
        return activation_range(self.activation, self.output)

    @cached_property
    def accumulator_range(self) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's lowest and highest biased sum, over every possible quantised input."""
        limits, zero_point = np.iinfo(self.input.dtype), self.input.zero_point
        weights = self.weights.reshape(self.out_channels, -1).astype(np.int64)
        ends = weights * (limits.min - zero_point), weights * (limits.max - zero_point)
        return np.minimum(*ends).sum(1) + self.bias, np.maximum(*ends).sum(1) + self.bias
