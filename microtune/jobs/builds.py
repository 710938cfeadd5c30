"""Choosing one of a model's three builds."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Unpack

from microtune.boards.catalog import load_board
from microtune.boards.profile import Board
from microtune.c_text import check_identifier, identifier
from microtune.errors import InputError
from microtune.frontend.load import ModelSource, load_model
from microtune.frontend.options import ModelOptions
from microtune.jobs.loading import load_for
from microtune.long_steps import long_step
from microtune.planning.limits import Limits
from microtune.planning.planner import prepare, untuned_build
from microtune.planning.problem import Build
from microtune.planning.task import Task
from microtune.program.harness import model_module
from microtune.program.module import Module
from microtune.project.generated import AnyPath, get_microtvm_template_projects
from microtune.report.schema import LogMatch
from microtune.tuning.applying import (
    Match,
    applied,
    check_match,
    warn_of_outgrown,
    warn_of_unusable,
)
from microtune.tuning.costs import build_id, tuned_build
from microtune.tuning.history import History
from microtune.tuning.log import Log, read_log

_log = logging.getLogger(__name__)
_applied_log: ContextVar[AnyPath | None] = ContextVar("applied_log", default=None)

BoardSource = str | os.PathLike[str] | Board


@dataclass(frozen=True)
class Chosen:
    build: Build
    kind: Literal["untuned", "first_guess", "tuned"]
    match: LogMatch | None = None


def library_name(model: ModelSource, name: str | None) -> str:
    if name is not None:
        return check_identifier(name)
    return identifier(name_source(model, name) or "model")


def name_source(model: ModelSource, name: str | None) -> str | None:
    """The file's stem, if the library is named after it."""
    return Path(model).stem if name is None and isinstance(model, str | os.PathLike) else None


@long_step("Choosing kernels, and planning their memory")
def choose_build(
    model: ModelSource,
    board: BoardSource,
    *,
    log: AnyPath | None = None,
    untuned: bool = False,
    name: str | None = None,
    limits: Limits | None = None,
    require_tuned: bool = False,
    **model_options: Unpack[ModelOptions],
) -> Chosen:
    if log and untuned:
        raise InputError("--log and --untuned ask for different builds.", "Give only one of them.")
    if require_tuned and not log:
        raise InputError("--require-tuned needs a log.", "Give one with --log.")
    profile, name, stored = (
        load_board(board),
        library_name(model, name),
        read_log(log) if log else None,
    )
    graph = load_for(model, profile, **model_options)
    if untuned:
        return Chosen(untuned_build(graph, profile, limits or Limits(), name), "untuned")
    if not stored:
        return Chosen(prepare(graph, profile, limits, name).first_guess, "first_guess")
    history = History(stored.records, profile.name)
    match = applied(graph, profile, limits or Limits(), name, history, require_tuned)
    check_match(match, stored, os.fspath(log or ""), require_tuned)
    warn_of_unusable(stored, history, match.plan.tasks)
    warn_of_outgrown(match.plan, history)
    return chosen_by_log(match, history, stored)


def chosen_by_log(match: Match, history: History, stored: Log) -> Chosen:
    tuned = tuned_build(match.plan, history)
    counts = LogMatch(matched=match.matched, tasks=len(match.tasks))
    if stored.rejected and build_id(match.plan, tuned, history) in stored.rejected:
        _log.info("Its winners were no faster as a whole, so this is the first guess.")
        return Chosen(match.plan.first_guess, "first_guess", counts)
    return Chosen(
        tuned, "first_guess" if match.unmatched and not match.matched else "tuned", counts
    )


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
    return model_module(
        choose_build(
            load_model(model, params, **model_options),
            target,
            log=log,
            untuned=untuned,
            name=name,
        ).build.library
    )
