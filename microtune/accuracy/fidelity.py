"""Whether one output of a model still gives the answers of another version, such as the float one.

The error of each channel is set against that channel's own variation from sample to sample. Its
mean does not count, nor do its neighbours, nor its one wildest sample. Where the output names
classes, what counts is the share of answers that change. Memory does not grow with the samples.
"""

from dataclasses import dataclass

import numpy as np

from microtune.accuracy.channels import channel_axes, last_kinds
from microtune.accuracy.scores import SAME_DB, decibels
from microtune.model.graph import Graph, Tensor
from microtune.samples.source import long_axes

SOUND_DB = 18.0
LOST_DB = 6.0
SOUND_CHANGES = 0.02  # The share of a classifier's answers.
LOST_CHANGES = 0.1

_FIRST_SAMPLES = 32  # Their median is the centre from which a sample counts as wild.
_FEWEST_TO_TRIM = 10
_QUIET = 0.01  # Steps of 1/256 leave less than SOUND_DB of a probability that varies less.
_COARSEST_STEP = 1 / 64  # For a probability that has yet to rise.
_NEAR_TIE = 0.25  # Of the usual lead of the best class.
_UNLIKE_SPREADS = 4  # The scores of a classifier vary about as much as each other.


@dataclass(frozen=True)
class Verdict:
    snr_db: float  # Of the weakest channel that counts, or of all a softmax's scores together.
    channel: int | None  # That channel, unless the output is judged as one.
    changed: float | None  # The share of its answers, if it names classes.
    is_sound: bool
    is_lost: bool
    quiet_db: float = SAME_DB  # Of the weakest channel, with those that hardly vary counted too.


class Fidelity:
    """`output` is one of `graph`. `step` is the scale in which the other version stores it."""

    def __init__(self, graph: Graph, output: Tensor, step: float = 0.0) -> None:
        self._shape, kinds = output.shape, last_kinds(graph, output)
        self._is_index = not output.holds_reals and output.dtype != "uint8"
        self._is_softmax = bool(kinds) and kinds <= {"SOFTMAX", "LOG_SOFTMAX"}
        self._may_be_quiet = bool(kinds & {"SOFTMAX", "LOGISTIC"}) and step <= _COARSEST_STEP
        self._axes = channel_axes(graph, output)
        self._channels = [_Channels(output.shape, axis) for axis in self._axes]
        is_row = len(long_axes(output.shape)) <= 1
        self._answers: _Answers | None = None
        if self._is_index:
            self._answers = _Indices()
        elif is_row and kinds == {"LOGISTIC"}:
            self._answers = _Thresholds()
        elif self._is_softmax:
            self._answers = _Winners(self._axes[-1], _NEAR_TIE)
        elif is_row and output.size > 1:
            # They may be logits or quantities. Near ties count, since a classifier has few.
            self._answers = _Winners(None, 0)
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._is_started = False

    def add(self, values: np.ndarray, expected: np.ndarray) -> None:
        """The real values for one sample, or for many."""
        values, expected = (
            np.reshape(x, (-1, *self._shape)).astype(float) for x in (values, expected)
        )
        is_number = np.abs(expected) < 1e30  # Masks stand for infinity.
        values = np.nan_to_num(values, nan=1e30).clip(-1e30, 1e30)
        self._waiting.append((np.where(is_number, values, 0), np.where(is_number, expected, 0)))
        if self._is_started or sum(len(x) for x, _ in self._waiting) >= _FIRST_SAMPLES:
            self._flush()

    def verdict(self) -> Verdict:
        self._flush()
        answers = self._answers
        if answers and self._is_index:
            changed = answers.changed
            snr_db = float(decibels(np.float64(1), np.float64(changed)))
            return Verdict(snr_db, None, changed, changed <= SOUND_CHANGES, changed > LOST_CHANGES)
        snr_db, channel = min(
            (each.weakest(self._may_be_quiet) for each in self._channels), key=lambda x: x[0]
        )
        channels = self._channels[-1]
        if not answers or not (self._is_softmax or answers.are_likely(channels.variation)):
            quiet_db = min(each.weakest(may_be_quiet=False)[0] for each in self._channels)
            return Verdict(snr_db, channel, None, snr_db >= SOUND_DB, snr_db < LOST_DB, quiet_db)
        together = channels.together(self._may_be_quiet)
        if self._is_softmax:
            snr_db, channel = together, None
        least_db = LOST_DB if self._is_softmax else (LOST_DB + SOUND_DB) / 2
        is_kept = answers.changed <= SOUND_CHANGES and together >= least_db
        is_sound = is_kept or snr_db >= SOUND_DB
        is_lost = not is_sound and (answers.changed > LOST_CHANGES or together < LOST_DB)
        return Verdict(snr_db, channel, answers.changed, is_sound, is_lost)

    def _flush(self) -> None:
        if self._waiting:
            values, expected = map(np.concatenate, zip(*self._waiting, strict=True))
            self._waiting, self._is_started = [], True
            for totals in filter(None, (*self._channels, self._answers)):
                totals.add(values, expected)


class _Channels:
    """Running totals for the slices along one axis, as arrays of (samples, channels, positions)."""

    def __init__(self, shape: tuple[int, ...], axis: int | None) -> None:
        self._axis, self._size = axis, 1 if axis is None else shape[axis]
        self._count = 0
        self._centre = self._sum = np.zeros(())
        self._squares, self._noise = np.zeros((2, self._size))
        self._wildest = np.zeros((2, self._size))  # That sample's share of those two.
        self._are_probabilities = np.ones(self._size, bool)
        self._crossings = np.zeros(self._size)

    def add(self, values: np.ndarray, expected: np.ndarray) -> None:
        values, expected = (
            np.moveaxis(x, 1 + self._axis, 1) if self._axis is not None else x
            for x in (values, expected)
        )
        values, expected = (x.reshape(len(x), self._size, -1) for x in (values, expected))
        if not self._count:
            self._centre = np.median(expected, axis=0)
        self._count += len(values)
        self._sum = self._sum + (expected - self._centre).sum(0)
        shares = np.square([expected - self._centre, values - expected]).mean(3)
        self._squares += shares[0].sum(0)
        self._noise += shares[1].sum(0)
        wildest = shares[:, shares[0].argmax(0), np.arange(self._size)]
        self._wildest = np.where(wildest[0] > self._wildest[0], wildest, self._wildest)
        self._are_probabilities &= ((expected >= 0) & (expected <= 1)).all((0, 2))
        self._crossings += _crosses(values, expected).any(2).sum(0)

    @property
    def variation(self) -> np.ndarray:
        """The variance from sample to sample, averaged over a channel's positions."""
        means = np.square(self._sum / self._count).mean(1)
        return np.maximum(self._squares / self._count - means, 0)

    def weakest(self, may_be_quiet: bool) -> tuple[float, int | None]:
        signal, noise = self.variation, self._noise / self._count
        power = np.square(self._centre).mean(1)
        least = 1e-12 * power  # What float32 itself cannot tell from a constant.
        found = decibels(np.where(signal > least, signal, power + signal.mean()), noise)
        if self._count >= _FEWEST_TO_TRIM:
            tame, its_noise = ([self._squares, self._noise] - self._wildest) / (self._count - 1)
            found = np.where(tame > least, np.minimum(found, decibels(tame, its_noise)), found)
            signal = np.minimum(signal, tame)
        if may_be_quiet:
            is_quiet = self._are_probabilities & (signal < _QUIET**2) & (noise < _QUIET**2)
            found[is_quiet & (self._crossings <= SOUND_CHANGES * self._count)] = SAME_DB
        return float(found.min()), int(found.argmin()) if self._size > 1 else None

    def together(self, may_be_quiet: bool) -> float:
        signal, noise = self.variation.mean(), self._noise.mean() / self._count
        if may_be_quiet and max(signal, noise) < _QUIET**2:
            return SAME_DB
        return float(decibels(signal or np.square(self._centre).mean(), noise))


def _crosses(values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Whether a probability has crossed 0.5. One that was very near it does not count."""
    return ((values > 0.5) != (expected > 0.5)) & (np.abs(expected - 0.5) > _NEAR_TIE / 2)


class _Answers:
    def __init__(self) -> None:
        self._count = self._changed = 0

    @property
    def changed(self) -> float:
        return self._changed / max(self._count, 1)

    def add(self, values: np.ndarray, expected: np.ndarray) -> None:
        raise NotImplementedError

    def are_likely(self, variation: np.ndarray) -> bool:
        """Whether the values behave as a classifier's do, and not as quantities."""
        return True


class _Indices(_Answers):
    """Whole numbers, which are answers as they are."""

    def add(self, values: np.ndarray, expected: np.ndarray) -> None:
        self._count += expected.size
        self._changed += int(np.count_nonzero(values != expected))


class _Thresholds(_Answers):
    """A row of probabilities, each of which says yes or no."""

    def __init__(self) -> None:
        super().__init__()
        self._decided = 0.0

    def add(self, values: np.ndarray, expected: np.ndarray) -> None:
        values, expected = (x.reshape(len(x), -1) for x in (values, expected))
        self._count += len(expected)
        self._changed += int(_crosses(values, expected).any(1).sum())
        self._decided += float((np.abs(expected - 0.5) > 0.3).mean(1).sum())

    def are_likely(self, variation: np.ndarray) -> bool:
        return self._decided >= 0.8 * self._count


class _Winners(_Answers):
    """Rows of scores along an axis, the largest of which names the class."""

    def __init__(self, axis: int | None, near_tie: float) -> None:
        super().__init__()
        self._axis, self._near_tie = axis, near_tie
        self._wins = np.zeros((), int)
        self._usual_lead, self._close = 0.0, 0

    def add(self, values: np.ndarray, expected: np.ndarray) -> None:
        if self._axis is None:
            values, expected = (x.reshape(len(x), -1) for x in (values, expected))
        else:
            values, expected = (np.moveaxis(x, 1 + self._axis, -1) for x in (values, expected))
            values, expected = (x.reshape(-1, x.shape[-1]) for x in (values, expected))
        best = np.sort(expected, axis=1)[:, -2:]
        if not self._count:
            self._usual_lead = float(np.median(best[:, -1] - best[:, 0]))
        self._close += int(np.count_nonzero(best[:, -1] - best[:, 0] < self._usual_lead / 4))
        lead = expected.max(1) - expected[np.arange(len(values)), values.argmax(1)]
        self._count += len(values)
        self._changed += int(np.count_nonzero(lead > self._near_tie * self._usual_lead))
        self._wins = self._wins + np.bincount(expected.argmax(1), minlength=expected.shape[1])

    def are_likely(self, variation: np.ndarray) -> bool:
        is_alike = variation.max() <= _UNLIKE_SPREADS**2 * variation.min()
        # Of quantities that are normally distributed, at least 13% are this close.
        is_decisive = self._close <= 0.1 * self._count and self._usual_lead**2 >= variation.mean()
        return bool(is_alike and is_decisive and self._wins.max() <= 0.9 * self._count)
