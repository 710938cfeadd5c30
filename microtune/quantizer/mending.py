"""Search in simulation, check the file exactly, and aim higher while that finds an answer weak."""

import math
from dataclasses import dataclass

from microtune.frontend.load import load_model
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Graph
from microtune.quantizer.additions import with_linear_additions
from microtune.quantizer.checking import Check, check
from microtune.quantizer.conversion import converted
from microtune.quantizer.loops import rolled_up
from microtune.quantizer.portable.restating import APPROXIMATED, portable
from microtune.quantizer.recipe import Recipe
from microtune.quantizer.search import GOAL_DB, Outcome, Request, Search
from microtune.quantizer.simulation import Simulator
from microtune.quantizer.trials import Trials

DESCRIPTION = "Quantised by microtune."  # It marks the files that may be replaced.
_RISING_GOALS_DB = (GOAL_DB + 4, GOAL_DB + 16, math.inf)


@dataclass(frozen=True)
class Attempt:
    outcome: Outcome
    trials: Trials
    data: bytes
    result: Graph  # As it is read back from the data.
    check: Check


def mended(request: Request, simulator: Simulator) -> Attempt:
    """The first attempt whose answers are all sound, or else the last."""
    search = Search(request, request.batches.graph, simulator)
    goals_db = search.goals_db()
    attempt = attempted(request, search.outcome(goals_db), search.trials)
    # A trial compares with the restated graph, so it cannot see what an approximation loses.
    is_coarse = request.base == "int8" and any(
        n.kind in APPROXIMATED for n in request.model.all_nodes
    )
    for higher in _RISING_GOALS_DB:
        verdicts = attempt.check.verdicts
        if all(verdict.is_sound for verdict in verdicts):
            break
        if is_coarse:
            finer = portable(request.model, request.imported, "int16")
            search, is_coarse = Search(request, finer, simulator), False
        goals_db = [
            old if v.is_sound else higher for old, v in zip(goals_db, verdicts, strict=True)
        ]
        outcome = search.outcome(goals_db)
        if outcome.recipe.types != attempt.outcome.recipe.types:
            attempt = attempted(request, outcome, search.trials)
    return attempt


def file_of(recipe: Recipe) -> bytes:
    graph = with_linear_additions(converted(recipe).graph)
    return to_tflite(rolled_up(graph), DESCRIPTION, packs_nibbles=bool(recipe.nibbles))


def attempted(request: Request, outcome: Outcome, trials: Trials) -> Attempt:
    request.progress.stage("Checking the result")
    data = file_of(outcome.recipe)
    result = load_model(data)
    return Attempt(outcome, trials, data, result, check(result, request.model, request.batches))
