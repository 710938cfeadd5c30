"""Layers whose weights allow each format."""

import dataclasses

import numpy as np

from tests.support import layers


def four_bit(rng, rows):
    return rng.integers(-8, 8, rows.shape)


def palette(rng, rows):
    """One for the layer, or one for each channel."""
    size = rng.choice([2, 3, 7, 15] if rows.shape[1] > 100 else [2, 3])
    values = rng.integers(-128, 128, (rng.choice([1, len(rows)]), size))
    every = np.broadcast_to(values, (len(rows), size))
    return np.take_along_axis(every, rng.integers(0, size, rows.shape), 1)


def pruned(rng, rows, kept=None):
    """Rows of unequal length, of which the first is empty."""
    shares = (kept or rng.choice([0.003, 0.1, 0.25])) * rng.uniform(0.5, 1.5, (len(rows), 1))
    shares[0] = 0
    return rng.integers(-128, 128, rows.shape) * (rng.random(rows.shape) < shares)


def half_pruned(rng, rows):
    return pruned(rng, rows, 0.4)


def with_weights(rng, graph, values):
    """The one-layer graph with new weights, whose scales keep its outputs well spread."""
    (node,) = graph.nodes
    data, filters, bias = node.inputs
    new = values(rng, filters.data.reshape(filters.shape[0], -1)).reshape(filters.shape)
    gain = 73 / max(np.sqrt(np.mean(new**2.0)), 1)

    def scaled(tensor, values):
        scales = tuple(gain * np.array(tensor.quantization.scales))
        quantization = dataclasses.replace(tensor.quantization, scales=scales)
        return layers.constant(values, tensor.dtype, quantization)

    operands = data, scaled(filters, new), scaled(bias, bias.data / gain)
    return layers.single(node.kind, operands, node.output, **node.options)
