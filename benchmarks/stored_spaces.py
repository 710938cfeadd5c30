"""Spaces of which every point has been measured, so that a search can be replayed in no time."""

import ast
import csv
import random
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from microtune.kernels.schedule import Config, Estimate
from microtune.model.graph import Node
from microtune.tuning.tuners import TrialBudget, Tuner, adaptive_budgets

FOLDER = Path(__file__).with_name("spaces")
SPACES = sorted(path.stem for path in FOLDER.glob("*.csv"))
_COUNTS = ("cycles", "estimate", "mistaken", "scratch_bytes", "flash_bytes")

Counts = Mapping[str, int]
ESTIMATES: dict[str, Callable[[Counts, random.Random], float]] = {
    "Right": lambda point, rng: point["estimate"],
    "Wrong cache": lambda point, rng: point["mistaken"],
    "Noisy": lambda point, rng: point["estimate"] * rng.lognormvariate(0, 0.2),
    "Constant": lambda point, rng: 1000,
    "Reversed": lambda point, rng: 1e12 / point["estimate"],
}


@cache
def _points(space: str) -> dict[Config, Counts]:
    points: dict[Config, Counts] = {}
    with (FOLDER / f"{space}.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            counts, schedule = {name: int(row.pop(name)) for name in _COUNTS}, row.pop("schedule")
            knobs = {name: ast.literal_eval(value) for name, value in row.items() if value}
            points[Config(schedule, knobs)] = counts
    return points


class StoredTask:
    """As much of a task as a tuner sees."""

    id, nodes = "0", (Node("CONV_2D", (), ()),)

    def __init__(self, space: str, estimate: str, seed: int) -> None:
        rng, points = random.Random(seed), _points(space)
        self.cycles = {config: point["cycles"] for config, point in points.items()}
        # The file is in order of the right estimate, which ties must not give away.
        self.estimates = {
            config: Estimate(
                ESTIMATES[estimate](point, rng), point["scratch_bytes"], point["flash_bytes"]
            )
            for config, point in rng.sample(list(points.items()), len(points))
        }
        self.candidates = sorted(self.estimates, key=lambda config: self.estimates[config].cycles)
        self.guesses, self.other_guesses = self.candidates[:1], []

    def estimate(self, config: Config) -> Estimate:
        return self.estimates[config]


def shortfall(
    search: type[Tuner], space: str, estimate: str, seed: int, trials: int | None = None
) -> float:
    """How much slower than the best point the search ends. By default it has `run`'s budget."""
    task = StoredTask(space, estimate, seed)
    tuner = search(task, seed)
    budget = TrialBudget(trials, trials) if trials else adaptive_budgets([task])[task]
    while batch := tuner.next_round(budget):
        tuner.records |= {c: SimpleNamespace(seconds=task.cycles[c], error=None) for c in batch}
    return task.cycles[tuner.best_config] / min(task.cycles.values()) - 1
