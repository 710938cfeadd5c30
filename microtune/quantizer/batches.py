"""The user's samples in batches, and the part that each plays in calibration."""

import itertools
from collections.abc import Callable, Container, Iterator, Set
from dataclasses import dataclass

import numpy as np

from microtune.model.graph import Graph
from microtune.quantizer.loops import loops_of
from microtune.samples.reader import Samples

_BATCH_BYTES = 2**24  # Of all the model's tensors, for all of a batch's samples.
_BATCH_SAMPLES = 256
_TRIAL_BYTES = 2**27  # Likewise, for one trial.
_TRIAL_SAMPLES = (48, 400)  # The fewest and the most.
_MOST_RARE_IN_TRIALS = 16
_HELD_OUT = 5  # One sample in so many.
_FEWEST_TO_HOLD_OUT = 20


@dataclass(frozen=True)
class Batch:
    """Each array has a row for each sample."""

    numbers: np.ndarray
    inputs: list[np.ndarray]
    is_rare: np.ndarray  # It is far larger than the rest, and its answer depends on that.
    is_held_out: np.ndarray  # It sets no range, when a recipe is tried on new data.


@dataclass(frozen=True)
class Batches:
    """Going through them takes the memory of one batch, and can be done again."""

    samples: Samples
    graph: Graph
    count_done: Callable[[int, int], None]
    left_out: Set[int] = frozenset()
    rare: Set[int] = frozenset()

    def __len__(self) -> int:
        return len(self.samples) - len(self.left_out)

    def __iter__(self) -> Iterator[Batch]:
        done = 0
        for batch in self.only(range(len(self.samples))):
            yield batch
            self.count_done(done := done + len(batch.numbers), len(self))

    def only(self, numbers: Container[int]) -> Iterator[Batch]:
        size = int(np.clip(_BATCH_BYTES // self._sample_bytes, 1, _BATCH_SAMPLES))
        numbered = enumerate(self.samples.for_inputs(self.samples.inputs))
        chosen = (each for each in numbered if each[0] in numbers and each[0] not in self.left_out)
        while batch := list(itertools.islice(chosen, size)):
            found, samples = zip(*batch, strict=True)
            inputs = [
                np.array(values, tensor.dtype).reshape(-1, *tensor.shape)
                for values, tensor in zip(
                    zip(*samples, strict=True), self.graph.inputs, strict=True
                )
            ]
            is_rare = np.array([number in self.rare for number in found])
            yield Batch(
                np.array(found), inputs, is_rare, self._held_out(np.array(found)) & ~is_rare
            )

    @property
    def vary(self) -> bool:
        """Whether any sample differs from the first."""
        rows = (
            row
            for batch in self.only(range(len(self.samples)))
            for row in zip(*batch.inputs, strict=True)
        )
        first = next(rows)
        return any(not all(map(np.array_equal, row, first)) for row in rows)

    def for_trials(self) -> list[Batch]:
        """As many as a trial can afford: from all over the set, or a run of them for state."""
        total = len(self.samples)
        count = min(int(np.clip(_TRIAL_BYTES // self._sample_bytes, *_TRIAL_SAMPLES)), total)
        if self.graph.state:
            return list(self.only(range(count)))
        # At random, since a stride could fall in step with the order of the classes.
        spread = np.random.default_rng(0).choice(total, count, replace=False).tolist()
        return list(self.only({*spread, *sorted(self.rare)[:_MOST_RARE_IN_TRIALS]}))

    def _held_out(self, numbers: np.ndarray) -> np.ndarray:
        """Neighbours in a sequence are much alike, so those are held out in runs."""
        total = len(self.samples)
        run = int(np.clip(total // _FEWEST_TO_HOLD_OUT, 1, 16)) if self.graph.state else 1
        turns, places = np.divmod(numbers // run, _HELD_OUT)
        # The place moves on with each turn, so that no class of a regular order is left out.
        return (places == (turns + _HELD_OUT - 1) % _HELD_OUT) & (total >= _FEWEST_TO_HOLD_OUT)

    @property
    def _sample_bytes(self) -> int:
        turns = {t: each.turns for each in loops_of(self.graph).values() for t in each.changing}
        tensors = (*self.graph.inputs, *self.graph.producers())
        return sum(4 * tensor.size * turns.get(tensor, 1) for tensor in tensors)
