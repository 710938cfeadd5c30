"""How far a tensor goes on the samples, and how far it is likely to go on others."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microtune.model.graph import Tensor
from microtune.quantizer.scales import HUGE, Range, range_of

_PEAKS = 8
_CAUTION = 4  # A clipped value often does less harm than its error suggests.


@dataclass(frozen=True)
class Extent:
    """The least, the greatest and the sum of each element of a tensor, over `count` samples."""

    low: np.ndarray
    high: np.ndarray
    total: np.ndarray
    count: int
    peaks: np.ndarray  # Two rows: how far the farthest samples go, downwards and upwards.

    @classmethod
    def of(cls, values: np.ndarray) -> "Extent":
        """`values` has a row for each sample."""
        low, high = values.min(0), values.max(0)
        if not (low.min() > -HUGE and high.max() < HUGE):
            return cls.of(np.where(np.abs(values) < HUGE, values, 0))
        rows = values.reshape(len(values), -1)
        peaks = _farthest(np.array([-rows.min(1), rows.max(1)], float))
        return cls(low, high, values.sum(0, float), len(values), peaks)

    def joined(self, other: "Extent | None") -> "Extent":
        if other is None:
            return self
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        peaks = _farthest(np.hstack([self.peaks, other.peaks]))
        return Extent(low, high, self.total + other.total, self.count + other.count, peaks)

    def by_channel(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest of each, where channels are innermost."""
        return self.low.reshape(-1, channels).min(0), self.high.reshape(-1, channels).max(0)

    @cached_property
    def range(self) -> Range:
        return range_of(self.peaks[:, -1] * [-1, 1])

    @cached_property
    def likely_range(self) -> Range:
        """The range that should give new data the least error in int8.

        Take the tail beyond the last of n values to be exponential, with the mean spacing `tail`
        that the peaks show. Room of t then leaves a clipping error of 2 tail^2 exp(-t / tail) / n,
        and a rounding error of (span + t)^2 / (12 * 255^2). Their sum is least near

            t = tail * ln(12 * 255^2 * tail / (n * span))

        Large tensors thus get no room, nor do those with a hard limit, such as pixels.
        """
        span, ends = self.range[1] - self.range[0], []
        for peaks in self.peaks:
            tail = float((peaks[1:] - peaks[0]).sum()) / max(len(peaks) - 1, 1)
            gain = tail and 12 * 255**2 * tail / (_CAUTION * self.count * self.low.size * span)
            ends.append(peaks[-1] + min(tail * math.log(max(gain, 1)), span))
        return min(-float(ends[0]), 0), max(float(ends[1]), 0)


Extents = Mapping[Tensor, Extent]


def _farthest(peaks: np.ndarray) -> np.ndarray:
    return np.sort(peaks)[:, -_PEAKS:]
