"""How far a layer's time is above that of ordinary int8 layers with as much work, on one core."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from microtune.model.graph import Node, Quantization, Tensor
from microtune.ops.registry import OPERATORS
from microtune.planning.task import LayerTask
from microtune.targets.target import Target

CLIFF = 4  # A layer that takes so many times the ordinary time is worth a remark.
_CALL_CYCLES = 200  # Entering a kernel and timing it, which would make any tiny layer look slow.
_PIXELS, _CHANNELS = (1, 8, 8), 64


class Ordinary(NamedTuple):
    """Estimated cycles."""

    mac: float  # In a 1x1 int8 convolution.
    element: float  # In an int8 addition.


@functools.cache
def ordinary_cycles(target: Target) -> Ordinary:
    def quantized(name: str, scale: float) -> Tensor:
        return Tensor(name, (*_PIXELS, _CHANNELS), "int8", Quantization((scale,), (-3,)))

    def cycles(node: Node) -> float:
        task = LayerTask(node, target)
        return task.estimate(task.shortlist[0]).cycles

    first, second, output = (
        quantized("first", 0.0317),
        quantized("second", 0.0423),
        quantized("sum", 0.0611),
    )
    values = np.random.default_rng(0).integers(-127, 128, (_CHANNELS, 1, 1, _CHANNELS), np.int8)
    weights = Tensor("weights", values.shape, "int8", Quantization((0.002,), (0,)), values)
    plain = {"fused_activation_function": "NONE"}
    window = dict.fromkeys(("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor"), 1)
    convolution = Node(
        "CONV_2D", (first, weights), (output,), plain | window | {"padding": "VALID"}
    )
    addition = Node("ADD", (first, second), (output,), plain)
    return Ordinary(cycles(convolution) / macs(convolution), cycles(addition) / elements(addition))


def macs(node: Node) -> int:
    return OPERATORS[node.kind].macs(node)


def elements(node: Node) -> int:
    """Of its largest input or output. Weights and state are not counted."""
    operands = (tensor for tensor in node.inputs if not tensor.is_constant and not tensor.is_state)
    return max(tensor.size for tensor in (*operands, *node.outputs))


def slowness(nodes: Sequence[Node], cycles: float, target: Target) -> float:
    """The cycles that the nodes took, as a multiple of the ordinary time for their work."""
    usual = ordinary_cycles(target)
    work = sum(usual.mac * macs(node) + usual.element * elements(node) for node in nodes)
    return cycles / (work + _CALL_CYCLES * len(nodes))
