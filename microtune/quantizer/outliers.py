"""Samples that reach far beyond all the others, and whether they may set the ranges.

A suspect lies past a wide gap, in an input or beside a layer. It is run with every such tensor
clipped to the reach of the ordinary samples. Then, in this order:

1. If its answer does not change, it is left out. Clipping does it no harm.
2. If it is very far out because of a whole number among fractions, it is left out. That is a code,
   such as -999 for a missing value.
3. If it is alone and far out, it is left out, unless it has a class that no ordinary sample has.
4. Otherwise it is a rare event, and is kept.

More than a tenth of the samples are no outliers, and all set the ranges. Those with codes are still
marked as rare, so that they do not hide what becomes of the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from microtune.accuracy.answers import Classifier
from microtune.accuracy.fidelity import SOUND_DB, Fidelity
from microtune.model.graph import Graph, Tensor
from microtune.quantizer.batches import Batches
from microtune.quantizer.extents import Extent
from microtune.quantizer.judging import answers
from microtune.quantizer.precision import FLOAT, is_layer
from microtune.quantizer.simulation import Simulator

_BINS_PER_OCTAVE = 4
_OCTAVES = 128  # Each way from 1, which is all of float32.
_GAP_BINS = 2 * _BINS_PER_OCTAVE  # A factor of 4, which would cost the others two bits.
_CODE_GAP_BINS = 6 * _BINS_PER_OCTAVE
_RARE = 10  # At most one sample in so many is a suspect.
_FEWEST_ORDINARY = 4
_FAR = 8  # Times the ordinary reach, for a lone fault.
_VERY_FAR = 100  # Likewise, for a code.
_ALONE = 4  # No other suspect is within this factor of it.


@dataclass(frozen=True)
class _Suspect:
    number: int
    excess: float  # Its reach over that of the ordinary samples.
    matters: bool
    is_new_class: bool
    has_code: bool


def screened(graph: Graph, batches: Batches, simulator: Simulator) -> Batches:
    """The samples, with those that are left out and those that are rare marked."""
    watched = _watched(graph)
    if len(batches) <= _FEWEST_ORDINARY or not watched:
        return batches
    counts = np.zeros((len(watched), 2 * _OCTAVES * _BINS_PER_OCTAVE), np.int32)
    for _, values in simulator.run(graph, batches, watched):
        reaches = _reaches(values)
        tensors, samples = np.nonzero(reaches)
        np.add.at(counts, (tensors, _bins(reaches[tensors, samples])), 1)
    gaps = np.array([_gap(row) for row in counts])
    if np.isinf(gaps).all():
        return batches
    suspects = list(_suspects(graph, batches, simulator, watched, gaps))
    if len(suspects) * _RARE > len(batches):
        return replace(batches, rare={each.number for each in suspects if each.has_code})
    excesses = np.sort([each.excess for each in suspects])
    rare = set()
    for each in suspects:
        low, high = np.searchsorted(excesses, [each.excess / _ALONE, each.excess * _ALONE])
        is_lone = high - low <= 1 and each.excess > _FAR and not each.is_new_class
        is_code = each.has_code and each.excess > _VERY_FAR
        if each.matters and not (is_lone or is_code):
            rare.add(each.number)
    return replace(batches, rare=rare, left_out={each.number for each in suspects} - rare)


def _watched(graph: Graph) -> list[Tensor]:
    """Leaves out tensors that depend on state, whose values come from earlier samples too."""
    remembering, found = set(graph.state), list(graph.inputs)
    for node in graph.nodes:
        if not remembering.isdisjoint(node.inputs):
            remembering.update(node.outputs)
        elif is_layer(node):
            found += [*node.inputs, node.output]
    return [t for t in dict.fromkeys(found) if t.dtype == FLOAT and not t.is_constant]


def _reaches(values: Sequence[np.ndarray]) -> np.ndarray:
    """The largest magnitude in each tensor, for each sample."""
    return np.nan_to_num([np.abs(x).reshape(len(x), -1).max(1) for x in values]).astype(float)


def _bins(reaches: np.ndarray) -> np.ndarray:
    octaves = (np.log2(reaches) + _OCTAVES).clip(0, 2 * _OCTAVES - 1)
    return (octaves * _BINS_PER_OCTAVE).astype(int)


def _gap(counts: np.ndarray) -> float:
    """A reach in the lowest gap that may have suspects beyond it, or else infinity."""
    filled, total = np.flatnonzero(counts), counts.sum()
    beyond = total - np.cumsum(counts[filled])[:-1]
    is_rare = (np.diff(filled) > _GAP_BINS) & (beyond * _RARE <= total)
    may_be_codes = (np.diff(filled) > _CODE_GAP_BINS) & (total - beyond >= _FEWEST_ORDINARY)
    found = filled[:-1][is_rare | may_be_codes]
    return 2.0 ** ((found[0] + 2) / _BINS_PER_OCTAVE - _OCTAVES) if len(found) else np.inf


def _suspects(
    graph: Graph, batches: Batches, simulator: Simulator, watched: list[Tensor], gaps: np.ndarray
) -> Iterator[_Suspect]:
    outputs, count = answers(graph), len(watched)
    usual = [_Usual(graph, output) for output in outputs]
    numbers, ordinary = set[int](), np.zeros(count)
    inputs: dict[int, Extent] = {}
    for batch, values in simulator.run(graph, batches, [*watched, *outputs]):
        reaches = _reaches(values[:count])
        is_far = (reaches > gaps[:, None]).any(0)
        numbers.update(batch.numbers[is_far].tolist())
        if not is_far.all():
            ordinary = np.maximum(ordinary, reaches[:, ~is_far].max(1))
            for i, given in enumerate(batch.inputs):
                inputs[i] = Extent.of(given[~is_far].astype(float)).joined(inputs.get(i))
            for each, found in zip(usual, values[count:], strict=True):
                each.add(found[~is_far])
    if not ordinary.any():
        return
    limits = {
        tensor: (-reach, reach) for tensor, reach in zip(watched, ordinary.tolist(), strict=True)
    }
    whole = simulator.run(graph, batches.only(numbers), [*watched, *outputs])
    clipped = simulator.run(graph, batches.only(numbers), outputs, limits)
    for (batch, values), (_, changed) in zip(whole, clipped, strict=True):
        excesses = (_reaches(values[:count]) / np.where(ordinary, ordinary, np.inf)[:, None]).max(0)
        for row, number in enumerate(batch.numbers.tolist()):
            sides = list(zip(usual, values[count:], changed, strict=True))
            yield _Suspect(
                number,
                excesses[row],
                matters=any(each.differ(x[row], y[row]) for each, x, y in sides),
                is_new_class=any(each.is_new_class(x[row]) for each, x, _ in sides),
                has_code=any(_has_code(x[row], inputs[i]) for i, x in enumerate(batch.inputs)),
            )


def _has_code(values: np.ndarray, usual: Extent) -> bool:
    """Whether the element that lies farthest out is a whole number, where some others are not."""
    beyond = np.maximum(usual.low - values, values - usual.high) / (usual.high - usual.low + 1e-30)
    is_whole = (values.astype(float) % 1 == 0).ravel()
    return bool(beyond.max() > 0 and is_whole[beyond.argmax()] and not is_whole.all())


class _Usual:
    """What the ordinary samples give at one output."""

    def __init__(self, graph: Graph, output: Tensor) -> None:
        self._classifier, self._fidelity = Classifier(graph, output), Fidelity(graph, output)
        self._classes: set[int] = set()
        self._low, self._high = np.inf, -np.inf

    def add(self, values: np.ndarray) -> None:
        self._fidelity.add(values, values)
        self._classes.update(self._classifier.predict(values).tolist())
        self._low = np.minimum(self._low, values.min(0).astype(float))
        self._high = np.maximum(self._high, values.max(0).astype(float))

    @property
    def _names_classes(self) -> bool:
        return self._fidelity.verdict().changed is not None

    def differ(self, right: np.ndarray, other: np.ndarray) -> bool:
        if self._names_classes:
            predict = self._classifier.predict
            return not np.array_equal(predict(right), predict(other))
        tolerance = (self._high - self._low) * 10 ** (-SOUND_DB / 20)
        return not np.all(np.abs(right.astype(float) - other) <= tolerance)

    def is_new_class(self, values: np.ndarray) -> bool:
        classes = self._classifier.predict(values).tolist()
        return self._classifier.is_likely and not self._classes.issuperset(classes)
