"""What the records in a log say about a task. docs/formats.md has the rules."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from microtune.kernels.schedule import Config
from microtune.planning.identity import ChainOutline, geometry_of
from microtune.planning.task import Task
from microtune.project.conditions import Conditions
from microtune.tuning.log import Record

_TRUST = {"cycles": 4, "wall": 3, "instructions": 1, "meaningless": 0}
_TRUST |= dict.fromkeys(("modelled cycles", "documented cycles", "estimated cycles"), 2)


class Entry(NamedTuple):
    """A record, with the config that its family and knobs name today."""

    task: Task
    config: Config
    record: Record

    def is_measurement(self) -> bool:
        """Whether that config still gives the code that was timed. If not, it is only a hint."""
        code = self.record.code
        return code is not None and code == self.task.code_digest(self.config)


def config_of(record: Record) -> Config:
    return Config(record.schedule, record.knobs)


def trust(conditions: Conditions) -> int:
    """Hardware records outrank emulated ones."""
    return _TRUST[conditions.timing]


def is_real(conditions: Conditions) -> bool:
    return trust(conditions) >= _TRUST["wall"]


def _best_first(record: Record) -> tuple[int, int, float | None]:
    return -trust(record.conditions), -record.conditions.timing_revision, record.seconds


class History:
    """`board` and `conditions` settle ties between records that are trusted equally."""

    def __init__(
        self, records: Iterable[Record], board: str = "", conditions: Conditions | None = None
    ) -> None:
        self._board, self._conditions = board, conditions
        self._by_geometry: dict[tuple[str, str], list[Record]] = defaultdict(list)
        for record in records:
            geometry = geometry_of(record.workload.model_dump())
            self._by_geometry[record.conditions.cpu, geometry].append(record)

    @property
    def chains(self) -> frozenset[ChainOutline]:
        workloads = (records[0].workload for records in self._by_geometry.values())
        return frozenset(ChainOutline.of(w.model_dump()) for w in workloads if w.kind == "CHAIN")

    def records(self, task: Task) -> list[Record]:
        return self._by_geometry.get((task.target.name, geometry_of(task.workload)), [])

    def covers(self, task: Task) -> bool:
        return any(record.error is None for record in self.records(task))

    def entries(self, task: Task) -> list[Entry]:
        """Of the records whose family still exists, and accepts their knobs."""
        named = ((task.config_for(config_of(record)), record) for record in self.records(task))
        return [Entry(task, config, record) for config, record in named if config]

    def deciding(self, task: Task) -> list[Entry]:
        """The trials under the most trusted conditions. No others are compared with them."""
        entries = self.entries(task)

        def preference(conditions: Conditions) -> tuple[int, ...]:
            is_ours = conditions == self._conditions, conditions.board == self._board
            return trust(conditions), *is_ours, conditions.timing_revision

        newest_first = (e.record.conditions for e in reversed(entries) if not e.record.error)
        chosen = max(filter(trust, newest_first), key=preference, default=None)
        return [entry for entry in entries if entry.record.conditions == chosen]

    def failures(self, task: Task) -> set[Config]:
        return {e.config for e in self.entries(task) if e.record.error and e.is_measurement()}

    def starting_points(self, task: Task, count: int) -> list[Config]:
        """For a search: what was fastest for this geometry, or else for the most similar one."""
        similar = [
            records
            for (cpu, _), records in self._by_geometry.items()
            if cpu == task.target.name and records[0].workload.kind == task.workload["kind"]
        ]
        nearest = min(similar, key=lambda records: _distance(records[0], task), default=[])
        passed = (r for r in self.records(task) or nearest if not r.error and trust(r.conditions))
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
    return apart + (record.workload.options != task.workload["options"])
