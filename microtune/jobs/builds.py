"""Choosing one of a model's three builds."""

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
from microtune.planning.planner import Planner, prepare, untuned_build
from microtune.planning.problem import Build
from microtune.planning.task import Task
from microtune.program.harness import model_module
from microtune.program.module import Module
from microtune.project.generated import AnyPath, get_microtvm_template_projects
from microtune.report.schema import LogMatch
from microtune.tuning.applying import AppliedLog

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
    profile, name, limits = load_board(board), library_name(model, name), limits or Limits()
    applied = AppliedLog(log, profile.name) if log else None
    graph = load_for(model, profile, **model_options)
    if untuned:
        return Chosen(untuned_build(graph, profile, limits, name), "untuned")
    planner = Planner(graph, profile, name)
    if not applied:
        return Chosen(planner.plan(limits).first_guess, "first_guess")
    plan = applied.covered_plan(planner, limits) if require_tuned else planner.plan(limits)
    applied.check(plan, require_tuned)
    total, tuned = len(plan.tasks), applied.build(plan)
    match = LogMatch(matched=total - len(applied.unmatched(plan)), tasks=total)
    if tuned and (match.matched or not total):
        return Chosen(tuned, "tuned", match)
    return Chosen(plan.first_guess, "first_guess", match)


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
