"""Applying a log to a model, and saying how much of the model it covers."""

import logging
import os

from microtune.errors import LogError
from microtune.planning.limits import Limits
from microtune.planning.planner import Plan, Planner
from microtune.planning.problem import Build
from microtune.planning.task import Task
from microtune.tuning.costs import build_id, tuned_build
from microtune.tuning.history import History
from microtune.tuning.log import Log, read_log

_log = logging.getLogger(__name__)


class AppliedLog:
    def __init__(self, path: str | os.PathLike[str], board: str) -> None:
        self._path, self._stored = os.fspath(path), read_log(path)
        self._history = History(self._stored.records, board)

    def unmatched(self, plan: Plan) -> list[Task]:
        return [task for task in plan.tasks if not self._history.covers(task)]

    def covered_plan(self, planner: Planner, limits: Limits) -> Plan:
        """Where the best plan has chains that the log lacks, it tries those that the log has."""
        plan = planner.plan(limits)
        if self.unmatched(plan) and (plan.problem.chains or self._history.chains):
            other = planner.with_only(self._history.chains).attempt(limits)
            return other if other and not self.unmatched(other) else plan
        return plan

    def check(self, plan: Plan, require_tuned: bool) -> None:
        unmatched, total = self.unmatched(plan), len(plan.tasks)
        matched = total - len(unmatched)
        knows_a_layer = any(self._history.covers(slot.task) for slot in plan.problem.slots)
        if unmatched and not matched and not knows_a_layer:
            raise LogError(
                f"{self._path} matches none of the model's {total} tasks.{self._why_not(plan)}",
                "Tune this model for this board and these limits with `microtune run`, or leave"
                " out --log.",
            )
        if unmatched and require_tuned:
            listed = "".join(f"\n  {task.name}" for task in unmatched)
            raise LogError(
                f"{self._path} matches {matched} of {total} tasks. These have no record:{listed}",
                "Run `microtune run` again, with --out set to the log's folder, to tune the rest.",
            )
        rest = " The rest use the first guess." * bool(unmatched)
        _log.info("The log matches %d of %d tasks.%s", matched, total, rest)
        if hinted := sum(self._has_only_hints(task) for task in plan.tasks):
            _log.info(
                "For %d of them it timed other code than this version's, so its records are hints."
                " `microtune run` measures them again.",
                hinted,
            )
        warn_of_other_lines(self._stored)

    def _has_only_hints(self, task: Task) -> bool:
        entries = self._history.deciding(task)
        return self._history.covers(task) and not any(e.is_measurement() for e in entries)

    def _why_not(self, plan: Plan) -> str:
        room, records = plan.problem.room, self._stored.records
        cpus = sorted({record.conditions.cpu for record in records})
        if cpus and room.target.name not in cpus:
            return f" It was tuned for {', '.join(cpus)}, not {room.target.name}."
        limit = next((record.max_ram for record in records if record.max_ram), None)
        return f" It was tuned with --max-ram {limit}." * (limit not in (None, room.limits.max_ram))

    def build(self, plan: Plan) -> Build | None:
        """None if `run` found it slower than the first guess."""
        tuned, rejected = tuned_build(plan, self._history), self._stored.rejected
        if rejected and build_id(plan, tuned, self._history) in rejected:
            _log.info("Its winners were no faster as a whole, so this is the first guess.")
            return None
        return tuned


def warn_of_other_lines(stored: Log) -> None:
    if stored.other_lines:
        _log.warning(
            "%d lines of the log are damaged or from a later version. They are kept, and not used.",
            len(stored.other_lines),
        )
