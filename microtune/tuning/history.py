"""What the records in a log say about a task."""

import math
from collections import defaultdict
from collections.abc import Iterable

from microtune.kernels.schedule import Config
from microtune.planning.task import Task
from microtune.project.conditions import Conditions
from microtune.tuning.log import Record

_TRUST = {"cycles": 4, "wall": 3, "instructions": 1, "meaningless": 0}
_TRUST |= dict.fromkeys(("modelled cycles", "documented cycles", "estimated cycles"), 2)


def config_of(record: Record) -> Config:
    return Config(record.schedule, record.knobs)


def trust(conditions: Conditions) -> int:
    """Hardware records outrank emulated ones."""
    return _TRUST[conditions.timing]


def _best_first(record: Record) -> tuple[int, int, float | None]:
    return -trust(record.conditions), -record.conditions.timing_revision, record.seconds


class History:
    """`board` and `conditions` settle ties between records that are trusted equally."""

    def __init__(
        self, records: Iterable[Record], board: str = "", conditions: Conditions | None = None
    ) -> None:
        self._board, self._conditions = board, conditions
        self._by_task: dict[tuple[str, str], list[Record]] = defaultdict(list)
        for record in records:
            self._by_task[record.conditions.cpu, record.task].append(record)

    @property
    def releases(self) -> set[int]:
        return {record.release for records in self._by_task.values() for record in records}

    def _named(self, task: Task) -> list[tuple[Config | None, Record]]:
        found = self._by_task.get((task.target.name, task.id), [])
        return [(task.config_for(record.schedule, record.knobs), record) for record in found]

    def records(self, task: Task) -> list[tuple[Config, Record]]:
        """Those whose family accepts their knobs, and would make the code that was measured."""
        return [
            (config, record)
            for config, record in self._named(task)
            if config and record.facts == task.facts_of(config)
        ]

    def deciding(self, task: Task) -> list[tuple[Config, Record]]:
        """The passed trials of the most trusted conditions. No others are compared with them."""
        passed = [(config, record) for config, record in self.records(task) if record.error is None]

        def preference(conditions: Conditions) -> tuple[int, ...]:
            is_ours = conditions == self._conditions, conditions.board == self._board
            return trust(conditions), *is_ours, conditions.timing_revision

        newest_first = (record.conditions for _, record in reversed(passed))
        chosen = max(newest_first, key=preference, default=None)
        failed = self.failures(task, chosen)
        return [
            (c, record) for c, record in passed if record.conditions == chosen and c not in failed
        ]

    def failures(self, task: Task, conditions: Conditions | None = None) -> set[Config]:
        return {
            config
            for config, record in self.records(task)
            if record.error and conditions in (None, record.conditions)
        }

    def stale_records(self, tasks: list[Task]) -> int:
        """How many records of these tasks have a schedule or knobs that no longer exist."""
        return sum(config is None for task in tasks for config, _ in self._named(task))

    def hints(self, task: Task, count: int) -> list[Config]:
        """Where to start: what was fastest for this task, or else for the most similar one."""
        similar = [
            records
            for (cpu, _), records in self._by_task.items()
            if cpu == task.target.name and records[0].workload.kind == task.workload["kind"]
        ]
        nearest = min(similar, key=lambda records: _distance(records[0], task), default=[])
        passed = (record for record in nearest if record.error is None and trust(record.conditions))
        best = sorted(passed, key=_best_first)[:count]
        return [closest(config_of(record), task.candidates) for record in best]


def closest(wanted: Config, configs: list[Config]) -> Config:
    return min(configs, key=lambda config: differences(wanted, config))


def differences(first: Config, second: Config) -> int:
    if first.schedule != second.schedule:
        return 100
    return sum(value != second.knobs.get(name) for name, value in first.knobs.items())


def _distance(record: Record, task: Task) -> float:
    theirs = [shape for _, shape in (*record.workload.inputs, record.workload.output)]
    ours = [shape for _, shape in (*task.workload["inputs"], task.workload["output"])]
    sizes = (
        pair for shapes in zip(theirs, ours, strict=False) for pair in zip(*shapes, strict=False)
    )
    apart = sum(abs(math.log(max(first, 1) / max(second, 1))) for first, second in sizes)
    return apart + (record.workload.options != task.workload["options"]) + (record.task != task.id)
