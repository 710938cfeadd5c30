"""Running totals, whose memory does not depend on the number of samples."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from microtune.accuracy.answers import Answers, Classifier

SAME_DB = 200.0  # It stands for no difference at all, since JSON has no infinity.
_MOST_CLASSES_IN_MATRIX = 1024
_FEWEST_FOR_A_SHIFT = 5  # Fewer answers match shifted labels by chance.


def decibels(signal: ArrayLike, noise: ArrayLike) -> np.ndarray:
    """The ratios of two arrays of powers."""
    ratio = np.maximum(signal, 1e-200) / np.maximum(noise, 1e-200)
    found = np.where(np.greater(noise, 0), 10 * np.log10(ratio), SAME_DB)
    return found.clip(-SAME_DB, SAME_DB).round(1)


class Difference:
    """How far values are from those that they should be."""

    def __init__(self) -> None:
        self._count = 0
        self._absolute = self._squared = self._signal = self.largest = 0.0

    def add(self, values: np.ndarray, expected: np.ndarray) -> None:
        values, expected = (np.ravel(x).astype(np.float64) for x in (values, expected))
        is_number = np.abs(expected) < 1e30  # Masks and the padding of pools stand for infinity.
        gaps = np.abs(np.nan_to_num(values, posinf=1e30, neginf=-1e30) - expected)[is_number]
        self._count += gaps.size
        self._absolute += float(gaps.sum())
        self._squared += float(np.square(gaps).sum())
        self._signal += float(np.square(expected[is_number]).sum())
        self.largest = max(self.largest, float(gaps.max(initial=0)))

    @property
    def mean_absolute(self) -> float:
        return self._absolute / max(self._count, 1)

    @property
    def root_mean_square(self) -> float:
        return math.sqrt(self._squared / max(self._count, 1))

    @property
    def snr_db(self) -> float:
        """The power of the expected values over that of the error, in decibels."""
        return float(decibels(self._signal, self._squared))


class Confusion:
    """How often each class was taken for each."""

    def __init__(self) -> None:
        self.counts = Counter[tuple[int, int]]()

    def add(self, predicted: np.ndarray, expected: np.ndarray) -> None:
        self.counts.update(zip(expected.tolist(), predicted.tolist(), strict=True))

    @property
    def accuracy(self) -> float:
        return self.share_off_by(0)

    def share_off_by(self, step: int) -> float:
        """The share of predictions that are the true class plus `step`."""
        found = sum(count for (true, given), count in self.counts.items() if given == true + step)
        return found / self.counts.total()

    def matrix(self, classes: int) -> list[list[int]]:
        """A row for each true class, and a column for each predicted one."""
        numbers = range(classes)
        return [[self.counts[row, column] for column in numbers] for row in numbers]


class Score:
    """One model's results against the labels, if there are any."""

    def __init__(self, classifier: Classifier, answers: Answers | None) -> None:
        self.classifier, self._answers = classifier, answers
        self.names_classes = answers.are_classes if answers else classifier.is_likely
        self.error = Difference() if answers and not self.names_classes else None
        self._confusion = Confusion()
        self._with_previous_label, self._with_next_label = Confusion(), Confusion()
        self._last: tuple[np.ndarray, np.ndarray] | None = None

    def add(self, result: np.ndarray, answer: np.ndarray) -> None:
        if self.error:
            self.error.add(result, answer)
            return
        predicted = self.classifier.predict(result)
        self._confusion.add(predicted, answer)
        if self._last:
            self._with_previous_label.add(predicted, self._last[1])
            self._with_next_label.add(self._last[0], answer)
        self._last = predicted, answer

    def shifts(self) -> Iterator[str]:
        """Says so if the answers match the labels far better when those are shifted by one."""
        if self._with_next_label.counts.total() < _FEWEST_FOR_A_SHIFT - 1:
            return
        classes = "List the labels in the order of the model's scores with --classes."
        rows = "Look for a row too many or too few at the start of the samples or the labels."
        for share, shifted, remedy in (
            (self._confusion.share_off_by(-1), "the label less 1", classes),
            (self._confusion.share_off_by(1), "the label plus 1", classes),
            (self._with_previous_label.accuracy, "the previous sample's label", rows),
            (self._with_next_label.accuracy, "the next sample's label", rows),
        ):
            # The shift must put right over half of the mistakes, and not just a few answers.
            if share > max((1 + self._confusion.accuracy) / 2, self._confusion.accuracy + 0.05):
                yield (
                    f"The labels seem shifted by one: {share:.0%} of the answers are {shifted}."
                    f" {remedy}"
                )

    @property
    def accuracy(self) -> float | None:
        return self._confusion.accuracy if self._confusion.counts else None

    @property
    def class_names(self) -> list[str] | None:
        if not self._answers or not self._confusion.counts:
            return None
        count = self.classifier.classes or 1 + max(map(max, self._confusion.counts))
        if count > _MOST_CLASSES_IN_MATRIX:
            return None
        return self._answers.names or [*map(str, range(count))]

    @property
    def matrix(self) -> list[list[int]] | None:
        return self._confusion.matrix(len(names)) if (names := self.class_names) else None
