"""Choosing one of a model's three builds."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Unpack

from microtune.boards.catalog import load_board
from microtune.boards.profile import Board
from microtune.c_text import check_identifier, identifier
from microtune.errors import InputError
from microtune.frontend.load import ModelSource
from microtune.frontend.options import ModelOptions
from microtune.jobs.loading import load_for
from microtune.long_steps import long_step
from microtune.planning.limits import Limits
from microtune.planning.planner import Planner, untuned_build
from microtune.planning.problem import Build
from microtune.project.generated import AnyPath
from microtune.report.schema import LogMatch
from microtune.tuning.applying import AppliedLog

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
