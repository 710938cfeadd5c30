"""Weights in 4 bits, rounded so that their errors cancel on the samples.

This is GPTQ's method. A layer's inputs are correlated, so when one weight is rounded, those that
are left can make up for most of its error. The bias then takes out the mean of what remains.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from microtune.model.convolution import CONVOLUTION_KINDS, Convolution
from microtune.model.graph import Graph, Node, Quantization, Tensor, constant
from microtune.quantizer.batches import Batches
from microtune.quantizer.float_kernels import patches_of
from microtune.quantizer.precision import has_kernel
from microtune.quantizer.simulation import Simulator

_LOWEST, _HIGHEST = -8, 7
_BLOCK = 512  # Inputs. Their covariances with those of other blocks are left out, to save memory.
_MOST_PATCHES = 4096  # From each batch.
_DAMPING = 0.01  # Of the mean variance, so that inputs which the samples hardly move still count.
_CLIPPINGS = np.linspace(1, 0.4, 13)  # Of the largest weight.


@dataclass(frozen=True, eq=False)
class Nibbles:
    """One set of weights in 4 bits, with the layers that share it."""

    weights: Tensor  # Real values, with the scales of which they are whole steps.
    biases: dict[Node, Tensor]


def can_have_nibbles(node: Node) -> bool:
    """Whether TFLite Micro has a kernel for that."""
    return node.kind in CONVOLUTION_KINDS and has_kernel(node, "int8")


def in_four_bits(
    graph: Graph, nodes: Sequence[Node], batches: Batches, simulator: Simulator
) -> list[Nibbles]:
    sharers = defaultdict[Hashable, list[Convolution]](list)
    for conv in map(Convolution.of, nodes):
        key = conv.node.kind, conv.groups, conv.weights.shape, conv.weights.tobytes()
        sharers[key].append(conv)
    layers = [(convs, _Moments(convs[0])) for convs in sharers.values()]
    inputs = list(dict.fromkeys(node.inputs[0] for node in nodes))
    for batch, found in simulator.run(graph, batches, inputs):
        values = dict(zip(inputs, found, strict=True))
        if (rows := ~(batch.is_held_out | batch.is_rare)).any():
            for convs, moments in layers:
                for conv in convs:
                    moments.add(patches_of(conv, values[conv.input][rows]))
    return [_rounded_layer(convs, moments) for convs, moments in layers]


class _Moments:
    """The means and covariances of what a layer multiplies its weights by, for each group."""

    def __init__(self, conv: Convolution) -> None:
        self._count, self._totals = 0, np.zeros((conv.groups, conv.weights[0].size))
        self.blocks = [slice(i, i + _BLOCK) for i in range(0, conv.weights[0].size, _BLOCK)]
        self._products: list[np.ndarray] = [np.zeros(()) for _ in self.blocks]
        self._random = np.random.default_rng(0)

    def add(self, patches: np.ndarray) -> None:
        chosen = self._random.permutation(patches.shape[1])[:_MOST_PATCHES]
        patches = np.nan_to_num(patches[:, chosen], posinf=0, neginf=0).astype(np.float64)
        self._count += len(chosen)
        self._totals += patches.sum(1)
        for number, part in enumerate(patches[..., block] for block in self.blocks):
            self._products[number] = self._products[number] + part.swapaxes(1, 2) @ part

    @property
    def means(self) -> np.ndarray:
        return self._totals / max(self._count, 1)

    def covariances(self, number: int) -> np.ndarray:
        """Of one block. Few samples make inputs seem more alike than they are, so it is damped."""
        means, count = self.means[:, self.blocks[number]], max(self._count, 1)
        found = self._products[number] / count - means[:, :, None] * means[:, None]
        size, variance = found.shape[1], found.diagonal(axis1=1, axis2=2).mean(1)
        floor = 1e-9 * (means**2).mean(1) + 1e-30
        damping = np.maximum((_DAMPING + size / count / 4) * variance, floor)
        return np.asarray(found + damping[:, None, None] * np.eye(size))


def _rounded_layer(convs: list[Convolution], moments: _Moments) -> Nibbles:
    conv, old = convs[0], convs[0].node.inputs[1]
    weights = (
        np.nan_to_num(conv.weights)
        .astype(np.float64)
        .reshape(conv.groups, -1, conv.weights[0].size)
    )
    covariances = list(map(moments.covariances, range(len(moments.blocks))))
    variances = np.concatenate([each.diagonal(axis1=1, axis2=2) for each in covariances], 1)
    # TFLite Micro's dense layer takes only one scale with 4 bits.
    scales = _best_scales(weights, variances, is_shared=conv.node.kind == "FULLY_CONNECTED")
    pairs = zip(moments.blocks, covariances, strict=True)
    parts = [_rounded(weights[..., block] / scales, covariance) for block, covariance in pairs]
    rounded = np.concatenate(parts, 2) * scales
    drift = np.einsum("gcd,gd->gc", rounded - weights, moments.means).ravel()

    filters = rounded.astype(np.float32).reshape(conv.weights.shape)
    is_depthwise = conv.node.kind == "DEPTHWISE_CONV_2D"
    data = (filters.transpose(3, 1, 2, 0) if is_depthwise else filters).reshape(old.shape)
    steps = Quantization(tuple(scales.flat), (0,) * scales.size, 3 * is_depthwise)
    biases = {
        each.node: constant(each.node.inputs[-1].name, (each.bias - drift).astype(np.float32))
        for each in convs
    }
    return Nibbles(replace(old, data=data, quantization=steps), biases)


def _best_scales(weights: np.ndarray, variances: np.ndarray, is_shared: bool) -> np.ndarray:
    """With so few steps, it pays to clip the largest weights."""
    axes = (0, 1, 2) if is_shared else 2
    largest = np.abs(weights).max(axes, keepdims=True)
    largest = np.maximum(largest, 1e-6 * (largest.max() or 1))
    choices = np.stack([(share * largest / _HIGHEST).astype(np.float32) for share in _CLIPPINGS])

    def error(scales: np.ndarray) -> np.ndarray:
        lost = np.rint(weights / scales).clip(_LOWEST, _HIGHEST) * scales - weights
        return np.asarray((lost**2 * variances[:, None]).sum(axes, keepdims=True))

    best = np.argmin(list(map(error, choices)), 0)
    return np.asarray(np.take_along_axis(choices, best[None], 0)[0])


def _rounded(steps: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """An input at a time, from the one that varies most. Pruned weights stay zero."""
    order = np.argsort(-covariances.diagonal(axis1=1, axis2=2).sum(0), kind="stable")
    inverse = np.linalg.inv(covariances[:, order][:, :, order])
    shares = np.linalg.cholesky((inverse + inverse.swapaxes(1, 2)) / 2)
    left, is_kept = steps[..., order], steps[..., order] != 0
    result = np.empty_like(steps)
    for turn, position in enumerate(order):
        result[..., position] = (
            np.rint(left[..., turn]).clip(_LOWEST, _HIGHEST) * is_kept[..., turn]
        )
        error = (left[..., turn] - result[..., position]) / shares[:, turn, turn, None]
        left[..., turn:] -= error[..., None] * shares[:, None, turn:, turn]
    return result
