"""What each amount of RAM buys: the builds that no other beats in both RAM and time."""

import os
from collections.abc import Iterable
from typing import Unpack

from microtune.boards.profile import Board
from microtune.device.session import DEFAULT_TIMEOUT
from microtune.frontend.load import ModelSource
from microtune.frontend.options import ModelOptions
from microtune.jobs.bench import bench
from microtune.jobs.builds import chosen_by_log, library_name
from microtune.jobs.device import Device
from microtune.jobs.loading import load_for
from microtune.jobs.progress import Progress
from microtune.jobs.summary import common_fields
from microtune.model.graph import Graph
from microtune.planning.front import ram_front, rough_front
from microtune.planning.limits import Limits
from microtune.planning.planner import Plan, Planner
from microtune.planning.problem import Build
from microtune.project.generated import AnyPath
from microtune.report.schema import EstimatedTradeoff, Tradeoff, Tradeoffs
from microtune.tuning.applying import best_match, check_match
from microtune.tuning.history import History
from microtune.tuning.log import read_log
from microtune.verify.cases import References

_MOST_ESTIMATES = 5
_PLANNED_LAYERS = 400  # Over all the estimates, so that a long model's run is not held up.


def tradeoffs(
    model: ModelSource,
    device: Device,
    *,
    log: AnyPath | None = None,
    io_in_arena: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Progress | None = None,
    **model_options: Unpack[ModelOptions],
) -> Tradeoffs:
    """Each build is verified and timed, and is the one that `profile` gives for its `max_ram`."""
    name, board, progress = library_name(model, None), device.profile, progress or Progress()
    graph = load_for(model, board, **model_options)
    with device.loader() as loader:
        loader.check()
        progress.stage("Planning for each amount of RAM")
        plans = ram_front(Planner(graph, board, name), Limits(io_in_arena=io_in_arena))
        builds = {limit: plan.first_guess for limit, plan in plans.items()}
        if log:
            builds = _tuned(graph, board, name, log, [Limits(n, None, io_in_arena) for n in plans])
        progress.stage(f"Verifying and timing {len(builds)} builds")
        references = References(graph)
        results = {
            limit: bench(build, loader, references, timeout) for limit, build in builds.items()
        }
    measured = (
        Tradeoff(
            max_ram=limit,
            chains=len({operator.chain for operator in result.report.operators} - {None}),
            **dict(result.report),
        )
        for limit, result in results.items()
    )
    common = common_fields(name, board, results[max(results)], references)
    return Tradeoffs(io_in_arena=io_in_arena, builds=_unbeaten(measured), **common)


def estimated_tradeoffs(plan: Plan, first_guess_us: float) -> list[EstimatedTradeoff]:
    """A few other first guesses for a run's report, timed by scaling the one that was measured."""
    room, layers = plan.problem.room, len(plan.problem.slots)
    if not room.target.is_microcontroller or not plan.first_guess.cost:
        return []
    steps = min(max(_PLANNED_LAYERS // layers, 2), _MOST_ESTIMATES)
    front = rough_front(Planner(plan.imported, room.board, plan.problem.name), room.limits, steps)
    return [
        EstimatedTradeoff(
            max_ram=limit,
            ram_bytes=each.first_guess.library.ram_bytes,
            time_us=round(first_guess_us * each.first_guess.cost / plan.first_guess.cost, 3),
        )
        for limit, each in front.items()
    ]


def _tuned(
    graph: Graph, board: Board, name: str, log: AnyPath, limits: list[Limits]
) -> dict[int, Build]:
    stored = read_log(log)
    history = History(stored.records, board.name)
    matches = {each.max_ram or 0: best_match(graph, board, each, name, history) for each in limits}
    closest = max(matches.values(), key=lambda match: match.matched)
    check_match(closest, stored, os.fspath(log), require_tuned=False)
    return {limit: chosen_by_log(match, history, stored).build for limit, match in matches.items()}


def _unbeaten(builds: Iterable[Tradeoff]) -> list[Tradeoff]:
    kept: list[Tradeoff] = []
    for build in sorted(builds, key=lambda build: (build.ram_bytes, build.time_us)):
        if not kept or build.time_us < kept[-1].time_us:
            kept.append(build)
    return kept
