"""What each amount of RAM buys: the builds that no other beats in both RAM and time."""

from typing import Unpack

from microtune.device.session import DEFAULT_TIMEOUT
from microtune.frontend.load import ModelSource
from microtune.frontend.options import ModelOptions
from microtune.jobs.bench import bench
from microtune.jobs.builds import library_name
from microtune.jobs.device import Device
from microtune.jobs.loading import load_for
from microtune.jobs.progress import Progress
from microtune.jobs.summary import common_fields
from microtune.planning.front import ram_front, rough_front
from microtune.planning.limits import Limits
from microtune.planning.pareto import unbeaten
from microtune.planning.planner import Plan, Planner
from microtune.project.generated import AnyPath
from microtune.report.schema import EstimatedTradeoff, Tradeoff, Tradeoffs
from microtune.tuning.applying import AppliedLog
from microtune.verify.cases import References

_MOST_ESTIMATES = 5


def tradeoffs(
    model: ModelSource,
    device: Device,
    *,
    log: AnyPath | None = None,
    io_in_arena: bool = False,
    yield_every: int | None = None,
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
        limits = Limits(io_in_arena=io_in_arena, yield_every=yield_every)
        plans = ram_front(Planner(graph, board, name), limits)
        builds = {limit: plan.first_guess for limit, plan in plans.items()}
        if log:
            applied = AppliedLog(log, board.name)
            best_covered = max(
                plans.values(), key=lambda p: len(p.tasks) - len(applied.unmatched(p))
            )
            applied.check(best_covered, require_tuned=False)
            builds = {limit: applied.build(plan) or builds[limit] for limit, plan in plans.items()}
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
    best = unbeaten(measured, lambda build: (build.ram_bytes, build.time_us))
    return Tradeoffs(io_in_arena=io_in_arena, builds=best, **common)


def estimated_tradeoffs(plan: Plan, first_guess_us: float) -> list[EstimatedTradeoff]:
    """A few other first guesses for a run's report, timed by scaling the one that was measured."""
    if not plan.problem.room.target.is_microcontroller or not plan.first_guess.cost:
        return []
    scale = first_guess_us / plan.first_guess.cost
    return [
        EstimatedTradeoff(max_ram=size, ram_bytes=size, time_us=round(scale * cycles, 3))
        for size, cycles in rough_front(plan, _MOST_ESTIMATES).items()
    ]
