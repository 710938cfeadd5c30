"""Summing up, merging and trimming logs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from microtune.errors import InputError
from microtune.files import write_atomically
from microtune.planning.identity import workload_name
from microtune.planning.pareto import unbeaten
from microtune.project.conditions import Conditions
from microtune.tuning.log import Log, Record, read_log


class TaskSummary(BaseModel):
    task: str
    name: str
    trials: int
    failed: int
    best_us: float | None
    conditions: Conditions


def _grouped(records: Iterable[Record]) -> list[list[Record]]:
    """Records that can be compared with each other."""
    groups = defaultdict(list)
    for record in records:
        groups[record.conditions, record.task].append(record)
    return list(groups.values())


def summarise(records: Iterable[Record]) -> dict[Conditions, list[TaskSummary]]:
    summaries = defaultdict(list)
    for group in _grouped(records):
        first, times = (
            group[0],
            [1e6 * record.seconds for record in group if record.seconds is not None],
        )
        summary = TaskSummary(
            task=first.task,
            name=workload_name(first.workload.model_dump()),
            trials=len(group),
            failed=len(group) - len(times),
            best_us=min(times, default=None),
            conditions=first.conditions,
        )
        summaries[first.conditions].append(summary)
    return summaries


def merged(paths: Sequence[Path]) -> Log:
    logs = list(map(read_log, paths))
    return Log(
        [record for log in logs for record in log.records],
        [line for log in logs for line in log.other_lines],
        {build for log in logs for build in log.rejected},
    )


def trimmed(path: Path) -> Log:
    """For each task and conditions, the fastest record, and those that are slower but smaller.

    The first guess stays too, since the others are compared with it.
    """
    log, kept = read_log(path), list[Record]()
    for first, *others in _grouped(log.records):
        passed = [record for record in (first, *others) if record.seconds is not None]
        if first.workload.kind == "CHAIN":  # A build combines the gains of all its trials.
            best = [r for r in passed if (r.seconds or 0) < (first.seconds or math.inf)]
        else:
            best = unbeaten(passed, lambda r: (r.seconds or 0, r.scratch_bytes, r.flash_bytes))
        kept += [first, *(record for record in best if record is not first)]
    return replace(log, records=kept)


def write_log(path: Path, log: Log) -> int:
    """Returns the number of lines. A log is replaced only by one that has all that it has."""
    old, lines = read_log(path) if path.exists() else Log(), log.lines()
    has_all_lines = set(replace(old, rejected=set()).lines()) <= set(lines)
    if not (has_all_lines and old.rejected <= log.rejected):
        raise InputError(
            f"{path} exists, and has records that would be lost.", "Choose another --out."
        )
    write_atomically(path, "".join(f"{line}\n" for line in lines))
    return len(lines)
