"""Replay searches on the stored spaces, with right and wrong estimates."""

import argparse
import random
import statistics
from collections.abc import Sequence

from common import print_table
from stored_spaces import ESTIMATES, SPACES, shortfall

from microtune.kernels.schedule import Config
from microtune.tuning.history import differences
from microtune.tuning.tuners import TUNERS, Tuner


class Neighbours(Tuner):
    """The plainest rival: neighbours of the best so far, random points, and best estimates."""

    def _propose(self, count: int) -> Sequence[Config]:
        best, untried = self.best_config or self.task.candidates[0], self.untried()
        drawn = random.Random(self._seed + len(untried)).sample(untried, len(untried))
        near = sorted(drawn, key=lambda config: differences(best, config))
        return [*near[: count // 2], *drawn[: count // 4]]


def measure(search: type[Tuner], trials: int | None, seeds: int) -> dict[str, str]:
    column = {}
    for estimate in ESTIMATES:
        ends = [
            shortfall(search, space, estimate, seed, trials)
            for space in SPACES
            for seed in range(seeds)
        ]
        column[estimate] = f"{statistics.fmean(ends):.1%} ({max(ends):.1%})"
    return column


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, help="by default, as many as `run` gives one layer")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    searches = TUNERS | {"neighbours": Neighbours}
    print_table({n: measure(each, options.trials, options.seeds) for n, each in searches.items()})
    print("\nHow much slower than the best point each ends: the mean, and the worst.")
