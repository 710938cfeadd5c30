"""The names of microTVM's tuning tutorial, over the product's own interfaces.

docs/microtvm.md sets them beside microTVM's. Nothing else in the package imports this module.
"""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Unpack

from pydantic import TypeAdapter

from microtune.boards.catalog import load_board
from microtune.boards.profile import Board
from microtune.device.executor import DebugExecutor, Executor
from microtune.device.session import Session
from microtune.errors import InputError
from microtune.frontend.load import ModelSource, load_model
from microtune.frontend.options import ModelOptions
from microtune.jobs.builds import BoardSource, choose_build, library_name
from microtune.ops.registry import OPERATORS
from microtune.planning.planner import prepare
from microtune.planning.task import Task
from microtune.program.chain import layers_of
from microtune.program.harness import model_module
from microtune.program.module import Module, Program
from microtune.project.generated import AnyPath, get_microtvm_template_projects
from microtune.tuning import tuners
from microtune.tuning.log import Record, append_records, prepare_for_appending
from microtune.tuning.measure import Runner
from microtune.tuning.tuners import Callback

_applied_log: ContextVar[AnyPath | None] = ContextVar("applied_log", default=None)

LocalRunner = Runner


class LocalBuilder:
    """It has nothing to do, as candidates are compiled with the image that carries them."""


def measure_option(builder: LocalBuilder, runner: Runner) -> Runner:
    return runner


class _Tuner(tuners.Tuner):
    def tune(
        self, n_trial: int, measure_option: Runner, callbacks: Iterable[Callback] = ()
    ) -> None:
        """Measure up to `n_trial` more candidates."""
        trials = len(self.records) + n_trial
        tuners.tune({self: tuners.TrialBudget(trials, trials)}, measure_option, callbacks)


class GATuner(_Tuner, tuners.SurrogateTuner):
    """The default search. It is led by a model of the trials, and is not a genetic algorithm."""


class RandomTuner(_Tuner, tuners.RandomTuner):
    pass


class GridSearchTuner(_Tuner, tuners.GridTuner):
    pass


def log_to_file(file_out: str | os.PathLike[str]) -> Callback:
    """Append each record to a log."""
    prepare_for_appending(file_out)
    return lambda task, record: append_records(file_out, [record])


def progress_bar(total: int, prefix: str = "", si_prefix: str = "G") -> Callback:
    """Print the latest and the best speed, the trials done, and the time taken."""
    unit = 1000.0 ** "_kMGT".index(si_prefix or "_")
    speeds: list[float] = []
    start = time.monotonic()

    def show(task: Task, record: Record) -> None:
        macs = sum(OPERATORS[layer.kind].macs(layer) for layer in layers_of(task.nodes[0]))
        flop = 2 * macs or task.nodes[0].inputs[0].size
        speeds.append(flop / record.seconds / unit if record.seconds else 0.0)
        is_last = len(speeds) == min(total, len(task.candidates))
        line = (
            f"{prefix} Current/Best: {speeds[-1]:7.2f}/{max(speeds):7.2f} {si_prefix}FLOPS"
            f" | Progress: ({len(speeds)}/{total}) | {time.monotonic() - start:.2f}"
            f" s{' Done.' * is_last}"
        )
        print(line.strip(), end="\r" if sys.stdout.isatty() and not is_last else "\n", flush=True)

    return show


def get_target(platform: str, board: BoardSource | None = None) -> Board:
    """The board to build for, as microTVM asked for it: `crt` alone means this computer."""
    get_microtvm_template_projects(platform)
    if platform == "crt":
        return (
            load_board(board)
            if board and "crt" in load_board(board).templates
            else load_board("host")
        )
    if board is None:
        raise InputError(
            f"The {platform} platform needs a board.", "`microtune boards` lists them."
        )
    return load_board(board)


def extract_tasks(
    model: ModelSource,
    target: BoardSource,
    params: Mapping[str, Any] | None = None,
    **model_options: Unpack[ModelOptions],
) -> list[Task]:
    """A task for each distinct layer that can be tuned."""
    return prepare(load_model(model, params, **model_options), load_board(target)).tasks


@contextmanager
def apply_history_best(log: AnyPath) -> Iterator[None]:
    """Within this, `build` uses the log's fastest records."""
    token = _applied_log.set(log)
    try:
        yield
    finally:
        _applied_log.reset(token)


def build(
    model: ModelSource,
    target: BoardSource,
    params: Mapping[str, Any] | None = None,
    *,
    untuned: bool = False,
    name: str | None = None,
    **model_options: Unpack[ModelOptions],
) -> Module:
    """The model as a module for `generate_project`: tuned within `apply_history_best`."""
    log, name = None if untuned else _applied_log.get(), library_name(model, name)
    graph = load_model(model, params, **model_options)
    chosen = choose_build(graph, target, log=log, untuned=untuned, name=name)
    return model_module(chosen.build.library)


def create_local_debug_executor(
    graph_json_str: str | Module, mod: Session, device: object = None
) -> DebugExecutor:
    """Takes a module and a session, or microTVM's three arguments."""
    return DebugExecutor(_program(graph_json_str), mod)


def create_local_graph_executor(
    graph_json_str: str | Module, mod: Session, device: object = None
) -> Executor:
    """Likewise."""
    return Executor(_program(graph_json_str), mod)


def _program(source: str | Module) -> Program:
    if isinstance(source, Module):
        return source.programs[0]
    return TypeAdapter(Program).validate_python(json.loads(source))
