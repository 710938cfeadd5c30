"""The parts of a report that are worked out from results and records."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from microtune.boards.profile import Board
from microtune.jobs.bench import Result
from microtune.planning.task import Task
from microtune.report.schema import BoardMemory, EmulatorError, Verification
from microtune.tuning.history import config_of
from microtune.tuning.log import Record
from microtune.verify.cases import References


def board_memory(board: Board) -> BoardMemory:
    return BoardMemory(ram_bytes=board.ram_bytes, flash_bytes=board.flash_bytes)


def common_fields(
    name: str, board: Board, result: Result, references: References, notes: Sequence[str] = ()
) -> dict[str, Any]:
    """What a run's report and a profile share. There is a result only once it has been verified."""
    conditions, chip = result.conditions, result.chip_setup
    streamed = result.streaming.sentences() if result.streaming else ()
    return {
        "name": name,
        "board": board.name,
        "measured_on": conditions.measured_on,
        "verified": True,
        "conditions": conditions,
        "chip_setup": chip,
        "streaming": result.streaming,
        "timing": conditions.summary,
        "limits": conditions.limits,
        "verification": Verification(
            references=references.names,
            held_to=references.held_to,
            inputs=len(references.cases),
            checked_logits=result.checked_logits,
        ),
        "board_memory": board_memory(board),
        "notes": [*([chip.summary] if chip else []), *streamed, *references.notes, *notes],
    }


class BestTimes:
    """Each task's best time so far, as records come in."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._layers = {task.id: len(task.nodes) for task in tasks}
        self._first: dict[str, float] = {}
        self._best: dict[str, float] = {}
        self._gains: list[float] = []

    def add(self, record: Record) -> None:
        if record.seconds is not None:
            time_us = 1e6 * record.seconds * self._layers[record.task]
            self._first.setdefault(record.task, time_us)
            self._best[record.task] = min(time_us, self._best.get(record.task, math.inf))
        self._gains.append(sum(self._first.values()) - sum(self._best.values()))

    @property
    def total_us(self) -> float | None:
        return sum(self._best.values()) if len(self._best) == len(self._layers) else None

    @property
    def curve(self) -> list[float]:
        """The total after each trial. A task with no trial yet counts at its first trial's time."""
        return [round(sum(self._first.values()) - gain, 3) for gain in self._gains]


def emulator_error(records: Sequence[Record]) -> EmulatorError | None:
    def times(timing: str) -> dict[Any, int]:
        return {
            (r.task, config_of(r)): r.cycles
            for r in records
            if r.cycles and r.conditions.timing == timing
        }

    real, modelled = times("cycles"), times("modelled cycles")
    errors = [modelled[key] / real[key] - 1 for key in real if key in modelled]
    if not errors:
        return None
    return EmulatorError(
        candidates=len(errors), mean=statistics.fmean(errors), largest=max(errors, key=abs)
    )
