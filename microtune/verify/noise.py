"""How far apart two right computations of a float tensor can be, where its own size does not tell.

A sum that cancels is small, but its rounding errors are those of its terms. They are measured by
moving the inputs a little, both ways. The two changes should cancel, so what is left of

    f(x + d) + f(x - d) - 2 f(x)

is rounding. That fails where f jumps, as at a FLOOR, so no noise is measured after one.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from statistics import median_low
from typing import TypeVar

import numpy as np

from microtune.device.samples import FLOAT_TOLERANCE
from microtune.model.graph import Graph, Node, Tensor
from microtune.verify.reference import Sample

_TRIALS = 4
_MARGIN = 16  # Another order of summing can have several times the error.
_MOVE = 2**-12  # Relative. It is enough to change every rounding, and its square is negligible.
_JUMPING = frozenset(
    "CEIL COUPLE_PAIRS DETECTION_POSTPROCESS FLOOR FLOOR_DIV FLOOR_MOD ROUND SIGN TREES".split()
)

Key = TypeVar("Key")


def largest(values: np.ndarray) -> float:
    """The largest magnitude, leaving out infinities and the extreme floats that stand for them."""
    sizes = np.abs(values)
    return float(sizes[sizes < np.finfo(np.float32).max].max(initial=0))


def after_jumps(graph: Graph) -> set[Tensor]:
    """The tensors that can change by a whole step when a float changes in its last bit."""

    def jumps(node: Node) -> bool:
        reads_floats = any(t.dtype == "float32" and not t.is_constant for t in node.inputs)
        rounds = node.kind in _JUMPING or any(t.dtype != "float32" for t in node.outputs)
        inner = (each for body in node.bodies for each in body.nodes)
        return (reads_floats and rounds and not node.bodies) or any(map(jumps, inner))

    found = set[Tensor]()
    for node in graph.nodes * 2:  # State carries a jump back to earlier nodes.
        if jumps(node) or not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def allowances(
    evaluate: Callable[[Sequence[Sample]], Sequence[Mapping[Key, np.ndarray]]],
    samples: Sequence[Sample],
    jumping: Collection[Key],
) -> list[dict[Key, float]]:
    """For each sample, how far each float result may be from what `evaluate` gives.

    It is at least the tolerance at the tensor's usual size. That is the median over the samples,
    so that one large input does not hide errors on the others.
    """
    exact, rng = evaluate(samples), np.random.default_rng(0)
    floats = [key for key, values in exact[0].items() if values.dtype.kind == "f"]
    usual = {key: median_low(largest(run[key]) for run in exact) for key in floats}
    allowed = [{key: FLOAT_TOLERANCE * usual[key] for key in floats} for _ in samples]
    smooth = [key for key in floats if key not in jumping]
    for _ in range(_TRIALS if smooth else 0):
        pairs = [[_moved(np.asarray(values), rng) for values in sample] for sample in samples]
        up, down = (evaluate([[pair[side] for pair in run] for run in pairs]) for side in (0, 1))
        for limits, middle, above, below in zip(allowed, exact, up, down, strict=True):
            for key in smooth:
                with np.errstate(all="ignore"):
                    noise = (above[key] - middle[key]) + (below[key] - middle[key])
                limits[key] = max(limits[key], _MARGIN * largest(noise))
    return allowed


def _moved(values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Two arrays whose mean is exactly `values`. Data with an offset moves by far less."""
    if values.dtype.kind != "f":
        return values, values
    with np.errstate(all="ignore"):
        sizes = np.abs(values)
        spread = largest(values - values.flat[0]) or np.inf
        reach = np.maximum(_MOVE * np.minimum(sizes, spread), np.spacing(sizes))
        # Rounded away from zero first, the step is one that can also be taken towards zero.
        step = (sizes + reach * rng.random(values.shape)).astype(values.dtype) - sizes
        step = np.where(np.isfinite(step), step, 0) * rng.choice(
            np.array([-1, 1], np.int8), values.shape
        )
    return np.asarray(values + step), np.asarray(values - step)
