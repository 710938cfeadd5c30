"""A Gaussian process that learns how far the estimates are off, and says what to try next.

It models the logarithm of a point's time. The estimate is only its prior mean, with a slope that
is learnt too, so an estimate that says nothing, or the opposite of the truth, costs a few trials.
"""

from collections.abc import Mapping

import numpy as np

from microtune.kernels.schedule import Config, Estimate

# A point is ranked by its predicted time less so many standard deviations, each in its turn.
_OPTIMISM = (0, 2 / 3, 4 / 3, 2)
# Prior variances, where that of the knobs' effect is 1. The trials give their common scale.
_LEVEL, _SLOPE, _FAMILY, _NOISE = 100.0, 4.0, 1.0, 0.003
_REACH = 2.0  # Points that are this many whole knobs apart have a correlation of 1/e.
_FIRST_DOUBT = 0.1  # That scale, before the trials say more.
_TIE = 1e-3  # The seed decides between predictions that are this near.
_TRIALS_BEFORE_NEW_FAMILIES = 4
_LOGISTIC_SLOPE = 1.7
_FAILURE_SLOWDOWN = 2.0  # A failed trial counts as this many times the slowest.


class Surrogate:
    """A model of one kernel's whole space."""

    def __init__(self, estimates: Mapping[Config, Estimate], seed: int) -> None:
        self._configs, self._seed = list(estimates), seed
        self._points = {config: point for point, config in enumerate(estimates)}
        cycles = np.log([max(estimate.cycles, 1) for estimate in estimates.values()])
        self._prior = cycles - cycles.min()
        self._families = np.unique([c.schedule for c in estimates], return_inverse=True)[1]
        self._has_knobs = np.array([bool(config.knobs) for config in estimates])
        self._features = _features(estimates)

    def expected_gain(self, times: Mapping[Config, float | None]) -> float:
        """The share of the best time so far that the most promising trial is expected to save."""
        tried, belief, scale = self._fitted(times)
        spread = scale * np.sqrt(belief.variance + _NOISE)
        lead = (belief.mean[tried].min() - belief.mean) / spread
        # Expected improvement, with a logistic distribution standing in for the normal one.
        gains = spread * np.logaddexp(0, _LOGISTIC_SLOPE * lead) / _LOGISTIC_SLOPE
        return float(np.delete(gains, tried).max(initial=0))

    def _fitted(self, times: Mapping[Config, float | None]) -> tuple[list[int], "_Belief", float]:
        """The points that were tried, the belief after them, and the scale of its deviations."""
        tried = [self._points[config] for config in times]
        failed = _FAILURE_SLOWDOWN * max(filter(None, times.values()), default=1.0)
        values = np.log([time or failed for time in times.values()])
        values += self._prior[tried[:1]] - values[:1]  # Only ratios matter.
        belief = _Belief(self._prior, _LEVEL + _SLOPE * self._prior**2 + _FAMILY + 1)
        surprises = [
            belief.observe(point, value, self._covariance(point))
            for point, value in zip(tried, values, strict=True)
        ]
        return tried, belief, np.linalg.norm([_FIRST_DOUBT, *surprises]) / np.sqrt(len(tried) or 1)

    def propose(self, times: Mapping[Config, float | None], count: int) -> list[Config]:
        """New configs to try, given the time of each so far, or None where it failed."""
        tried, belief, scale = self._fitted(times)
        ties = np.random.default_rng([abs(self._seed), len(tried)]).normal(
            0, _TIE, len(self._prior)
        )
        count = min(count, len(self._configs) - len(tried))
        for turn in range(count):
            optimism = _OPTIMISM[turn % len(_OPTIMISM)]
            hoped = belief.mean + ties - optimism * scale * np.sqrt(belief.variance)
            hoped[tried] = np.inf
            if turn == 0 and (new := self._of_new_families(tried)).any():
                hoped[~new] = np.inf
            tried.append(point := int(hoped.argmin()))
            # Treating it as measured lowers the variance near it, so the next proposal is
            # elsewhere.
            belief.observe(point, belief.mean[point], self._covariance(point))
        return [self._configs[point] for point in tried[len(times) :]]

    def _of_new_families(self, tried: list[int]) -> np.ndarray:
        """The points of families that are due a first trial, however poor their estimates.

        A family's trials may agree with its estimates, and all be wrong by one factor. The plain
        loops, which have no knobs, take too long to try without a reason.
        """
        is_new = ~np.isin(self._families, self._families[tried])
        return is_new & self._has_knobs & (len(tried) >= _TRIALS_BEFORE_NEW_FAMILIES)

    def _covariance(self, point: int) -> np.ndarray:
        """With every point. Knobs say nothing of another family's."""
        nearness = np.exp(-np.abs(self._features - self._features[point]).sum(axis=1) / _REACH)
        is_kin = self._families == self._families[point]
        return _LEVEL + _SLOPE * self._prior * self._prior[point] + is_kin * (_FAMILY + nearness)


class _Belief:
    """A normal distribution over all the points' values, conditioned on one point at a time."""

    def __init__(self, mean: np.ndarray, variance: np.ndarray) -> None:
        self.mean, self.variance = mean, variance
        self._explained = np.empty((0, len(mean)))  # Rows of the covariance's Cholesky factor.

    def observe(self, point: int, value: float, covariance: np.ndarray) -> float:
        """Returns how many standard deviations it was from the prediction."""
        deviation = np.sqrt(self.variance[point] + _NOISE)
        # With `@`, NumPy would start threads that cost more than they save.
        shared = np.einsum("i,ij->j", self._explained[:, point], self._explained)
        row, surprise = (covariance - shared) / deviation, (value - self.mean[point]) / deviation
        self.mean, self.variance = self.mean + surprise * row, np.maximum(self.variance - row**2, 0)
        self._explained = np.vstack([self._explained, row])
        return surprise


def _features(estimates: Mapping[Config, Estimate]) -> np.ndarray:
    """From 0 to 1: the estimate, the code's size, each numeric knob, and each value of the rest."""
    least_flash, rows = min(estimate.flash_bytes for estimate in estimates.values()), []
    for config, estimate in estimates.items():
        row = {"(cycles)": estimate.cycles, "(flash)": estimate.flash_bytes - least_flash}
        for name, value in config.knobs.items():
            row |= {f"{name}={value}": 1} if isinstance(value, str) else {name: value}
        rows.append(row)
    names = sorted({name for row in rows for name in row})
    values = np.log1p([[float(row.get(name, 0)) for name in names] for row in rows])
    return (values - values.min(axis=0)) / np.maximum(np.ptp(values, axis=0), 1e-9)
