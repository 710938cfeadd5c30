"""Where a model's tensors differ from those of another version of it, such as the float
original."""

import difflib
import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from microtune.accuracy.fidelity import LOST_DB
from microtune.accuracy.scores import decibels
from microtune.model.graph import Graph, Node, Tensor
from microtune.samples.reader import Samples
from microtune.samples.source import long_axes
from microtune.samples.values import dequantized
from microtune.verify.reference import Reference

MOST_SAMPLES = 100
RESCALED = "/rescaled"  # It ends the name of a tensor whose channels `quantize` has rescaled.

_MOST_INPUT_CHANNELS = 256
_MOST_BYTES = 2**26  # Of the tensors that are held at once.
# One version of a model may have these where the other has none.
_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE")
_RECURRENT = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "SVDF")  # Their inner layers are not the user's.
_ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1")


class Pair(NamedTuple):
    """A tensor and its counterpart in the other model, each with its layer unless it is given."""

    tensor: Tensor
    counterpart: Tensor
    node: Node | None = None
    other_node: Node | None = None

    @property
    def is_rescaled(self) -> bool:
        return any(each.name.endswith(RESCALED) for each in (self.tensor, self.counterpart))


@dataclass(frozen=True, eq=False)
class Signal:
    """How well a tensor follows its counterpart's variation from sample to sample."""

    pair: Pair
    snr_db: float
    even_snr_db: float  # With every channel counting alike, however small its values are.
    lost_channels: list[int]
    levels: int | None  # Of a quantised tensor: how many stored values its samples span.
    clipped: float | None  # Likewise: the share of the counterpart's values beyond its range.

    @classmethod
    def of(cls, pair: Pair, stored: np.ndarray, other: np.ndarray) -> "Signal":
        """The first axis of the arrays counts samples."""
        tensor = pair.tensor
        real, expected = (
            np.nan_to_num(dequantized(values, each).astype(float), nan=1e30)
            .clip(-1e30, 1e30)
            .reshape(len(stored), *long_axes(tensor.shape) or (1,))
            for values, each in ((stored, tensor), (other, pair.counterpart))
        )
        is_number = np.abs(expected) < 1e30  # Masks and the padding of pools stand for infinity.
        real, expected = real * is_number, expected * is_number
        if pair.is_rescaled:
            real = _fitted_by_channel(real, expected)
        noise, signal = np.square(real - expected).mean(0), expected.var(0)
        power = np.square(expected).mean(0)
        varies = signal > 1e-12 * power  # Anything less is float32's rounding.
        signal = signal * varies if varies.any() else power
        # Inside a model channels come last, and an input has them along any short axis.
        short = [axis for axis, size in enumerate(signal.shape) if size <= _MOST_INPUT_CHANNELS]
        each_way = (_noise_shares(signal, noise, axis) for axis in ([-1] if pair.node else short))
        shares = max(each_way, key=np.mean, default=np.zeros(1))
        levels = clipped = None
        if tensor.quantization:
            levels = int(stored.max()) - int(stored.min()) + 1
            clipped = None if pair.is_rescaled else _share_beyond_range(expected, tensor)
        return cls(
            pair,
            snr_db=float(decibels(signal.sum(), noise.sum())),
            even_snr_db=float(decibels(1, shares.mean())),
            lost_channels=np.flatnonzero(decibels(1, shares) < LOST_DB).tolist(),
            levels=levels,
            clipped=clipped,
        )


def _noise_shares(signal: np.ndarray, noise: np.ndarray, axis: int) -> np.ndarray:
    """Each channel's noise over its signal, up to 1. A constant one has no signal to lose."""
    signal, noise = (
        np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1).sum(1) for x in (signal, noise)
    )
    return np.asarray(np.minimum(noise, signal) / np.where(signal, signal, 1))


def _fitted_by_channel(real: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The values under the factor and offset for each channel that bring them closest."""
    others = tuple(range(real.ndim - 1))
    real, means = real - real.mean(others), expected.mean(others)
    squares = np.square(real).sum(others)
    factors = (real * (expected - means)).sum(others) / np.where(squares, squares, 1)
    return np.asarray(real * factors + means)


def _share_beyond_range(expected: np.ndarray, tensor: Tensor) -> float:
    limits, steps = np.iinfo(tensor.dtype), expected / tensor.scale + tensor.zero_point
    is_below = (steps < limits.min - 1) & (tensor.zero_point != limits.min)  # That would be a ReLU.
    return float(np.mean(is_below | (steps > limits.max + 1)))


def compare_layers(graph: Graph, other: Graph, samples: Samples, keeps_state: bool) -> list[Signal]:
    """The inputs and state, then each layer that both models have, on samples from all over."""
    inputs = itertools.starmap(Pair, zip(graph.inputs, other.inputs, strict=True))
    pairs = [*inputs, *_paired_state(graph, other), *_paired_layers(graph, other)]
    count = min(MOST_SAMPLES, max(_MOST_BYTES // sum(4 * p.tensor.size for p in pairs), 1))
    # A model with state needs consecutive samples.
    step = 1 if keeps_state else max(len(samples) // count, 1)

    def values(model: Graph, tensors: list[Tensor]) -> list[np.ndarray]:
        chosen = itertools.islice(samples.for_inputs(model.inputs), 0, step * count, step)
        with Reference(model, tensors) as reference:
            runs = [
                reference.values([sample], from_start=not (number and keeps_state))[0]
                for number, sample in enumerate(chosen)
            ]
        return [np.stack([run[tensor] for run in runs]) for tensor in tensors]

    ours = values(graph, [pair.tensor for pair in pairs])
    theirs = values(other, [pair.counterpart for pair in pairs])
    return list(map(Signal.of, pairs, ours, theirs))


def _paired_state(graph: Graph, other: Graph) -> list[Pair]:
    """The inputs that --state has made variables, by name."""
    ours, theirs = (
        {
            (node.output.name, long_axes(node.output.shape)): node.output
            for node in each.nodes
            if node.kind == "READ_VARIABLE" and not node.indices
        }
        for each in (graph, other)
    )
    return [Pair(tensor, theirs[key]) for key, tensor in ours.items() if key in theirs]


def _layers(graph: Graph) -> dict[Tensor, Node]:
    """Each layer by its result, which is that of its activation if one follows."""
    readers, layers = graph.readers(), dict[Tensor, Node]()
    for node in graph.nodes:
        if node.kind in _CONVERSIONS or not node.indices or node.output.is_state:
            continue
        source = node.inputs[0]
        if node.kind in _ACTIVATIONS and source in layers and len(readers[source]) == 1:
            layers[node.output] = layers.pop(source)
        elif node.kind != "FULLY_CONNECTED" or graph.kinds[node.indices[0]] not in _RECURRENT:
            layers[node.output] = node
    return layers


def _paired_layers(graph: Graph, other: Graph) -> list[Pair]:
    """By name where both models have the tensor, and otherwise by kind, shape and order."""
    sides = _layers(graph), _layers(other)

    def name_and_shape(tensor: Tensor) -> Hashable:
        return tensor.name.removesuffix(RESCALED), long_axes(tensor.shape)

    first, second = (Counter(map(name_and_shape, side)) for side in sides)

    def keys(layers: dict[Tensor, Node]) -> Sequence[Hashable]:
        return [
            named
            if first[named := name_and_shape(t)] == second[named] == 1
            else (node.kind, long_axes(t.shape))
            for t, node in layers.items()
        ]

    ours, theirs = map(list, sides)
    matcher = difflib.SequenceMatcher(None, keys(sides[0]), keys(sides[1]), autojunk=False)
    matches = (
        (ours[block.a + i], theirs[block.b + i])
        for block in matcher.get_matching_blocks()
        for i in range(block.size)
    )
    return [Pair(a, b, sides[0][a], sides[1][b]) for a, b in matches]
