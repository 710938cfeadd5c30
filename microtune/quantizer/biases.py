"""Bias correction: rounded weights move each channel's mean, and the bias can move it back."""

import numpy as np

from microtune.model.convolution import Convolution
from microtune.model.graph import Graph, Node, Tensor, constant
from microtune.model.quantization import real_values
from microtune.quantizer import rules
from microtune.quantizer.extents import Extents
from microtune.quantizer.float_kernels import convolved
from microtune.quantizer.scales import rounded_weights


def corrected_biases(graph: Graph, extents: Extents) -> dict[Node, Tensor]:
    """A layer is linear, so its mean error is its weights' error applied to its mean input."""
    biases = {}
    for node in graph.nodes:
        if (conv := Convolution.matching(node, "float32")) and conv.input in extents:
            weights, extent = node.inputs[1], extents[conv.input]
            error = real_values(rounded_weights(weights, rules.LAYERS[node.kind][1])) - weights.data
            drift = convolved(conv, extent.total / extent.count, error)
            bias = conv.bias - drift.reshape(-1, conv.out_channels).mean(0)
            biases[node] = constant(node.inputs[-1].name, bias.astype(np.float32))
    return biases
