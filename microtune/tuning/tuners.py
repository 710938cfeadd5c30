"""The search strategies, and the loop that drives them."""

import math
import random
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from microtune.errors import TuningError
from microtune.kernels.schedule import Config
from microtune.planning.chain_task import ChainTask
from microtune.planning.task import Task
from microtune.program.chain import layers_of
from microtune.project.conditions import Conditions
from microtune.tuning.history import History, config_of
from microtune.tuning.log import Record
from microtune.tuning.measure import Runner
from microtune.tuning.surrogate import Surrogate
from microtune.tuning.trial import Trial

Callback = Callable[[Task, Record], None]

_ROUNDS = 6
_SMALLEST_ROUND = 8
_LEAST_TRIALS, _SHARED_TRIALS, _MOST_TRIALS = 8, 240, 96
_SURE_TRIALS_OF_A_LAYER = 4
_NEGLIGIBLE_SHARE = 0.02  # The quickest tasks, which together take less, are not searched.
_WORTH_A_ROUND = 0.0005  # Of the model's time.
_HINTS = 4


@dataclass(frozen=True)
class TrialBudget:
    """A task gets `sure` trials, and up to `most` while a round may save `least_gain` of it."""

    sure: int
    most: int
    least_gain: float = 0


class Tuner(ABC):
    """Searches one task. It tries the first guess first, and nothing twice."""

    def __init__(self, task: Task, seed: int = 0) -> None:
        self.task = task
        self.records: dict[Config, Record] = {}
        self._seed = seed ^ int(task.id[:8], 16)
        self._hints: list[Config] = []
        self._round: list[Config] = []

    @property
    def best_config(self) -> Config | None:
        passed = (config for config, record in self.records.items() if not record.error)
        return min(passed, key=lambda config: self.records[config].seconds or 0, default=None)

    def resume(self, history: History, conditions: Conditions) -> None:
        """Take over the measurements made under the same conditions. Other records only give
        starting points."""
        ours = (e for e in history.entries(self.task) if e.record.conditions == conditions)
        self.records |= {entry.config: entry.record for entry in ours if entry.is_measurement()}
        self._hints = history.starting_points(self.task, _HINTS)

    def untried(self, configs: Iterable[Config] | None = None) -> list[Config]:
        return [
            c
            for c in dict.fromkeys(self.task.candidates if configs is None else configs)
            if c not in self.records
        ]

    def next_round(self, budget: TrialBudget) -> list[Config]:
        """The configs to measure in the next round, or none if the search is over."""
        done, size = len(self.records), max(_SMALLEST_ROUND, math.ceil(budget.most / _ROUNDS))
        remaining = (budget.sure if done < budget.sure else budget.most) - done
        if remaining <= 0 or (done >= budget.sure and not self._may_gain(budget.least_gain, size)):
            return []
        self._round = self.next_batch(remaining if remaining < 1.5 * size else size, remaining)
        return self._round

    def trials_left(self, budget: TrialBudget) -> int:
        """Those that are certain: the rest of this round, and of the sure ones."""
        sure = budget.sure
        if sure > len(self.task.guesses):
            sure = min(sure, len(self.task.candidates))
        return max(sure - len(self.records), len(self.untried(self._round)))

    def _may_gain(self, least: float, round_size: int) -> bool:
        """Whether the latest trials gained that much, or the next is expected to."""
        times = [record.seconds or math.inf for record in self.records.values()]
        if math.isinf(best := min(times, default=math.inf)):
            return True
        before = min(times[: max(len(times) - round_size, 1)])
        return least < 1 and (1 - best / before >= least or self._expected_gain() >= least)

    def _expected_gain(self) -> float:
        return 0

    def next_batch(self, count: int, remaining: int) -> list[Config]:
        if len(guesses := self.untried(self.task.guesses)) >= count:
            return guesses[:count]  # This spares listing and estimating the whole space.
        untried = self.untried()
        if len(untried) <= remaining:  # Nothing is left to search for.
            return untried
        return self.untried([*guesses, *self._hints, *self._propose(count), *untried])[:count]

    @abstractmethod
    def _propose(self, count: int) -> Sequence[Config]:
        """Configs to try next. Any shortfall is made up from the best estimates."""


class SurrogateTuner(Tuner):
    """The default search, which a model of the trials so far leads."""

    @cached_property
    def _parts(self) -> list["_Part"]:
        """A chain's gains add up, so each of its stages is searched for its own best."""
        task = self.task
        if isinstance(task, ChainTask):
            return [_Part(task, *stage, self._seed) for stage in task.stage_spaces()]
        return [_Part(task, {config: config for config in task.candidates}, 1, self._seed)]

    def _expected_gain(self) -> float:
        return sum(part.surrogate.expected_gain(part.times(self.records)) for part in self._parts)

    def _propose(self, count: int) -> Sequence[Config]:
        """Each trial goes to the part that has had the fewest for its weight."""
        times = {part: part.times(self.records) for part in self._parts}
        turns = sorted(
            (
                (turn / part.weight, part)
                for part in self._parts
                for turn in range(len(times[part]), min(len(times[part]) + count, len(part.trials)))
            ),
            key=lambda turn: turn[0],
        )
        shares = Counter(part for _, part in turns[:count])
        return self.task.other_guesses + [
            part.trials[point]
            for part, share in shares.items()
            for point in part.surrogate.propose(times[part], share)
        ]


class _Part:
    """One kernel's space. `trials` has the candidate of the task that tries each of its points."""

    def __init__(
        self, task: Task, trials: Mapping[Config, Config], cycles: float, seed: int
    ) -> None:
        self.trials, self.weight = trials, math.sqrt(max(cycles, 1))
        self.surrogate = Surrogate({point: task.estimate(c) for point, c in trials.items()}, seed)

    def times(self, records: Mapping[Config, Record]) -> dict[Config, float | None]:
        return {point: records[c].seconds for point, c in self.trials.items() if c in records}


class RandomTuner(Tuner):
    def _propose(self, count: int) -> Sequence[Config]:
        return self.untried(
            random.Random(self._seed).sample(self.task.candidates, len(self.task.candidates))
        )


class GridTuner(Tuner):
    """Goes through the space from the best estimate to the worst."""

    def _propose(self, count: int) -> Sequence[Config]:
        return ()


TUNERS: dict[str, type[Tuner]] = {
    "evolutionary": SurrogateTuner,
    "random": RandomTuner,
    "grid": GridTuner,
}


def adaptive_budgets(tasks: Sequence[Task]) -> dict[Task, TrialBudget]:
    """By each task's share of the model's estimated time."""
    cycles = {task: task.estimate(task.guesses[0]).cycles * len(task.nodes) for task in tasks}
    budgets, total, so_far = {}, sum(cycles.values()), 0.0
    for task in sorted(tasks, key=cycles.__getitem__):
        share, guesses = cycles[task] / total, len(task.guesses)
        sure = max(_SURE_TRIALS_OF_A_LAYER * len(layers_of(task.nodes[0])), guesses)
        least = max(_LEAST_TRIALS, sure)
        most = min(least + round(_SHARED_TRIALS * share), max(least, _MOST_TRIALS))
        so_far += share
        if so_far < _NEGLIGIBLE_SHARE:
            budgets[task] = TrialBudget(guesses, most, math.inf)
        else:
            sure = max(sure, round(_MOST_TRIALS * share))
            budgets[task] = TrialBudget(sure, most, _WORTH_A_ROUND / share)
    return {task: budgets[task] for task in tasks}


def tune(
    budgets: Mapping[Tuner, TrialBudget], runner: Runner, callbacks: Iterable[Callback] = ()
) -> None:
    """Run every search to its end. A round takes from them all, to fill images."""
    callbacks = list(callbacks)
    tuners = {tuner.task.id: tuner for tuner in budgets}

    def report(record: Record) -> None:
        tuner = tuners[record.task]
        tuner.records[config_of(record)] = record
        for callback in callbacks:
            callback(tuner.task, record)

    while True:
        trials = [
            Trial.of(tuner.task, config)
            for tuner, budget in budgets.items()
            for config in tuner.next_round(budget)
        ]
        if trials:
            runner.run(trials, report)
        records = [record for tuner in budgets for record in tuner.records.values()]
        if records and all(record.error for record in records):
            raise TuningError(
                f"All {len(records)} trials failed. The first error was: {records[0].error}"
            )
        if not trials:
            return
