"""What it means for two results to agree, as a whole or an operator at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from microtune.device.samples import FLOAT_TOLERANCE
from microtune.frontend.pivots import MOVES_PIVOT
from microtune.model.graph import Graph, Node, Tensor
from microtune.verify.noise import after_jumps, allowances, largest
from microtune.verify.reference import Reference

Values = Mapping[Tensor, np.ndarray]

# What a runtime's logistic, tanh and the like can be off by, however small their result.
APPROXIMATION_ERROR = 2**-18
_APPROXIMATED = ("ELU", "GELU", "LOGISTIC", "TANH")
_NEARLY_ZERO = 1e-30  # Some cores flush tiny floats to zero.


def agree(actual: np.ndarray, expected: np.ndarray, steps: int = 0, allowance: float = 0) -> bool:
    """Integers are at most `steps` apart. Floats are within a share of the largest, or `allowance`.

    As docs/operators.md says, an infinity equals the extreme float, and NaN is no result at all.
    """
    if actual.size != expected.size:
        return False
    actual = actual.reshape(expected.shape)
    if expected.dtype.kind == "f":
        tolerance = max(FLOAT_TOLERANCE * largest(expected), allowance, _NEARLY_ZERO)
        top = np.finfo(np.float32).max
        errors = np.clip(actual, -top, top).astype(np.float64) - np.clip(expected, -top, top)
        return bool(np.all((np.abs(errors) <= tolerance) | np.isnan(expected)))
    if steps:
        return bool(np.abs(actual.astype(np.int64) - expected).max() <= steps)
    return np.array_equal(actual, expected)


def all_agree(ours: Sequence[Values], theirs: Sequence[Values]) -> bool:
    """On every sample, and every tensor that `theirs` has."""
    runs = zip(ours, theirs, strict=True)
    return all(agree(mine[t], values) for mine, other in runs for t, values in other.items())


def differing_operators(
    graph: Graph, theirs: Sequence[Values], steps: Callable[[Node], int]
) -> tuple[list[Node], list[Node]]:
    """The nodes that round differently from a runtime's, and those that are further off.

    `theirs` has the runtime's value of the inputs and of tensors between nodes, for each sample.
    Each node is given those values, so that a difference in rounding cannot grow from one to the
    next. `steps` says how far apart a node's quantised results may be.
    """
    given = {tensor: replace(tensor) for tensor in theirs[0]}
    nodes = tuple(
        replace(node, operands=tuple(t and given.get(t, t) for t in node.operands))
        for node in graph.nodes
    )
    producers = graph.producers()
    writers = {tensor: node for tensor, node in producers.items() if tensor in given}
    apart = Graph(tuple(given.values()), tuple(writers), nodes)
    samples = [list(values.values()) for values in theirs]
    with Reference(apart, apart.outputs) as reference:
        ours = reference.values(samples)
        allowed = allowances(reference.values, samples, after_jumps(apart))
    rounded, wrong = [], []
    for tensor, node in writers.items():
        pairs = [(mine[tensor], other[tensor]) for mine, other in zip(ours, theirs, strict=True)]
        most_steps = steps(node) if tensor.quantization else 0
        least = APPROXIMATION_ERROR * (node.kind in _APPROXIMATED)
        drift = _drift(node, producers)
        if not all(
            agree(
                *pair,
                most_steps,
                max(limits.get(tensor, 0), least, drift and drift * largest(pair[1])),
            )
            for pair, limits in zip(pairs, allowed, strict=True)
        ):
            wrong.append(node)
        elif any(mine.tobytes() != other.tobytes() for mine, other in pairs):
            rounded.append(node)
    return rounded, wrong


def _drift(node: Node, producers: Mapping[Tensor, Node]) -> float:
    """How far off, as a share, a runtime's plain mean can be where ours has a pivot."""
    if node.kind != "ADD" or not node.options.get(MOVES_PIVOT):
        return 0
    return 2**-24 * producers[node.inputs[0]].inputs[0].size / node.output.size
