"""Inputs to verify a model on, where the user gives none.

They span each type's range, and are narrowed only as far as it takes for the model's result to be
defined: an index has to lie within its table, and a root needs a positive number.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from microtune.device.samples import SEEDED_TYPES, seeded_values
from microtune.model.graph import Graph, Tensor
from microtune.verify.comparison import Values, all_agree
from microtune.verify.noise import after_jumps
from microtune.verify.reference import Sample

_RUNS = 4
_WARMING_UP = {"CIRCULAR_BUFFER", "SIGNAL_FRAMER", "SIGNAL_STACKER"}  # Not every run has a result.
_WIDE_BITS = (2, 8, 16, 64)  # How much of a wide integer each run uses.
_INDEX_BOUNDS = (2**15, 2**12, 2**10, 2**8, 2**7, 2**6, 2**5, 2**4, 2**3, 4, 3, 2, 1)
_FLOAT_REACHES = (256, 16)
_OFFSET, _SPREAD = 2048, 16  # A quiet signal, as a 12-bit ADC counts it.
_NUDGE = 1e-5  # Relative. It stands for what another order of summing does to a float.

# Each sample's results in turn, or None if any is undefined, infinite or NaN.
Evaluate = Callable[[Sequence[Sample]], list[Values] | None]


@dataclass(frozen=True)
class MadeUp:
    values: np.ndarray
    seed: int | None = None  # With a seed, the device can make the values itself.


Runs = list[list[MadeUp]]  # For each run, one for each of the model's inputs.


def made_up_inputs(graph: Graph, evaluate: Evaluate) -> Runs:
    widest = [
        [_spanning(run, number, tensor) for number, tensor in enumerate(graph.inputs)]
        for run in range(_run_count(graph))
    ]
    for runs in _narrowing(graph, widest):
        if evaluate(samples_of(runs)):
            runs = next(_with_large_floats(graph, runs, evaluate), runs)
            return _with_offset_floats(graph, runs, evaluate)
    return widest


def _run_count(graph: Graph) -> int:
    """A stream runs until its window has filled, and then some more."""
    count = _RUNS if _WARMING_UP.isdisjoint(graph.kinds) else 10 * _RUNS
    return count + (graph.stream.hops_to_fill + _RUNS if graph.stream else 0)


def samples_of(runs: Runs) -> list[Sample]:
    return [[each.values for each in run] for run in runs]


def _is_wide(tensor: Tensor) -> bool:
    return tensor.dtype not in (*SEEDED_TYPES, "bool")


def _spanning(run: int, number: int, tensor: Tensor) -> MadeUp:
    seed = (1 + run * 1024 + number) * 0x0100_0193 % 2**32
    if tensor.dtype in SEEDED_TYPES:
        return MadeUp(seeded_values(seed, tensor.shape, tensor.dtype), seed)
    if tensor.dtype == "bool":
        return MadeUp(np.asarray(seeded_values(seed, tensor.shape, "uint8") % 2 == 1))
    values = seeded_values(seed, tensor.shape, tensor.dtype)
    return MadeUp(np.asarray(values >> max(8 * tensor.item_bytes - _WIDE_BITS[run % _RUNS], 0)))


def _narrowing(graph: Graph, widest: Runs) -> Iterator[Runs]:
    """The runs as they are, and then with less and less of their range."""

    def narrowed(each: MadeUp, tensor: Tensor, bound: int | None, is_positive: bool) -> MadeUp:
        values = each.values
        if _is_wide(tensor) and bound:
            return MadeUp(np.asarray(values % bound + is_positive, tensor.dtype))
        if not is_positive or tensor.dtype == "bool":
            return each
        if tensor.dtype == "float32":
            return MadeUp(np.asarray(np.abs(values)))
        above = max(np.iinfo(tensor.dtype).max - tensor.zero_point, 1)
        steps = values.astype(np.int64) % min(above, 2**62)
        return MadeUp(np.asarray(tensor.zero_point + 1 + steps).astype(tensor.dtype))

    bounds = _INDEX_BOUNDS if any(map(_is_wide, graph.inputs)) else ()
    for is_positive in (False, True):
        for bound in (None, *bounds):
            yield [
                [
                    narrowed(*pair, bound, is_positive)
                    for pair in zip(run, graph.inputs, strict=True)
                ]
                for run in widest
            ]


def _with_large_floats(graph: Graph, runs: Runs, evaluate: Evaluate) -> Iterator[Runs]:
    """The runs with one more, whose floats reach far enough to meet clamps and saturation.

    A float that is quantised at once spans its quantised range. Any other is only taken as far as
    the results stay steady under a nudge, or else rounding alone could fail the verification.
    """
    floats = [tensor for tensor in graph.inputs if tensor.dtype == "float32"]
    readers, rng = graph.readers(), np.random.default_rng(0)

    def quantized_reach(tensor: Tensor) -> float | None:
        if {node.kind for node in readers[tensor]} != {"QUANTIZE"}:
            return None
        output = readers[tensor][0].output
        return 1.1 * output.scale * (np.iinfo(output.dtype).max + abs(output.zero_point))

    def widened(each: MadeUp, tensor: Tensor, reach: float) -> MadeUp:
        if tensor not in floats:
            return each
        magnitudes = rng.random(tensor.shape) ** 2 * (quantized_reach(tensor) or reach)
        return MadeUp(np.asarray(np.copysign(magnitudes, each.values), np.float32))

    def nudged(values: np.ndarray, tensor: Tensor) -> np.ndarray:
        return values if tensor not in floats or quantized_reach(tensor) else _nudged(values, rng)

    for reach in _FLOAT_REACHES if floats else ():
        large = [widened(*pair, reach) for pair in zip(runs[1], graph.inputs, strict=True)]
        more = _with_second(runs, large)
        samples = samples_of(more)
        exact = evaluate(samples)
        samples[1] = list(map(nudged, samples[1], graph.inputs))
        if exact and (near := evaluate(samples)) and all_agree(near, exact):
            yield more


def _with_offset_floats(graph: Graph, runs: Runs, evaluate: Evaluate) -> Runs:
    """The runs with one more, whose floats are large and nearly equal, so that variances cancel.

    It is left out if rounding could then tip a result that jumps, such as a class.
    """
    readers, rng = graph.readers(), np.random.default_rng(0)
    floats = [
        position
        for position, tensor in enumerate(graph.inputs)
        if tensor.dtype == "float32" and any(node.kind != "QUANTIZE" for node in readers[tensor])
    ]
    offset = [
        MadeUp(np.asarray(_OFFSET + _SPREAD * each.values)) if position in floats else each
        for position, each in enumerate(runs[-1])
    ]
    more = _with_second(runs, offset)
    samples, jumping = samples_of(more), after_jumps(graph)
    if not floats or not (exact := evaluate(samples)):
        return runs
    if jumping.isdisjoint(exact[0]):
        return more
    samples[1] = [_nudged(x, rng) if i in floats else x for i, x in enumerate(samples[1])]
    steps = [{t: values for t, values in run.items() if t in jumping} for run in exact]
    return more if (near := evaluate(samples)) and all_agree(near, steps) else runs


def _with_second(runs: Runs, run: list[MadeUp]) -> Runs:
    """The first and the last run are the ones that are timed."""
    return [runs[0], run, *runs[1:]]


def _nudged(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(values * (1 + _NUDGE * rng.choice([-1, 1], values.shape)), np.float32)
