"""From a log's records to the costs by which a build is chosen."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from microtune.files import digest
from microtune.kernels.schedule import Config
from microtune.planning.chain_task import ChainTask, config_in, stage_configs
from microtune.planning.external_flash import choose_for_board
from microtune.planning.fused_tables import with_fused_tables
from microtune.planning.pareto import unbeaten
from microtune.planning.planner import Plan
from microtune.planning.problem import CLEAR_GAIN, Build, Option, Slot
from microtune.planning.ram_weights import with_weights_in_ram
from microtune.planning.task import Task
from microtune.tuning.history import Entry, History, is_real

_NOISE = 0.003  # A smaller gain than this may only come from the code's alignment.
_PENALTY = 100  # A kernel with no measurement is used only where no measured one fits.


class _Timed(NamedTuple):
    """A slot's kernel, and the trial that ran it: alone, or as a stage of a chain."""

    kernel: Config
    entry: Entry

    @property
    def cycles(self) -> float:
        record = self.entry.record
        return (record.seconds or 0) * (record.conditions.clock_hz or 1e9)


def tuned_build(plan: Plan, history: History) -> Build:
    by_rule, costs = plan.problem.costs_by_rule(), dict[Slot, Sequence[Option]]()
    for task in plan.tasks:
        failed, alike = history.failures(task), dict[Hashable, Sequence[Option]]()
        for slot, is_measured, trials in _trials_by_slot(plan, task, history.deciding(task)):
            guess = plan.first_guess.configs[slot.layer]
            key = slot if isinstance(task, ChainTask) else (guess, slot.footprint)
            if key not in alike:
                passed = [t for t in trials if t.entry.record.seconds is not None]
                sound = [trial for trial in passed if trial.entry.config not in failed]
                others = [o for o in by_rule[slot] if o.config not in failed] or by_rule[slot]
                logged = (_measured if is_measured else _hinted)(slot, guess, sound)
                penalty = is_measured * _PENALTY * max((o.cost for o in logged), default=0)
                alike[key] = logged + [replace(o, cost=o.cost + penalty) for o in others]
            costs[slot] = alike[key]
    if all(options == by_rule[slot] for slot, options in costs.items()):
        return plan.first_guess
    costs = {**by_rule, **costs}
    build = choose_for_board(plan.problem, costs)
    if not plan.problem.room.holds(build.library):
        return plan.first_guess
    return with_fused_tables(plan.problem, with_weights_in_ram(plan.problem, costs, build))


def _trials_by_slot(
    plan: Plan, task: Task, entries: Sequence[Entry]
) -> Iterator[tuple[Slot, bool, list[_Timed]]]:
    """Each of the task's slots, whether its first guess was measured, and its kernels' trials."""
    for node in task.nodes if entries else ():
        guess = config_in(plan.first_guess, node)
        is_measured = any(entry.config == guess and entry.is_measurement() for entry in entries)
        if not isinstance(task, ChainTask):
            yield plan.problem.slot_of[node], is_measured, [_Timed(e.config, e) for e in entries]
            continue
        # Each trial changed one stage of the first, so a difference in time is that stage's.
        first = stage_configs(guess if is_measured else entries[0].config)
        changes = [(stage_configs(entry.config), entry) for entry in entries]
        for number, slot in enumerate(task.chain_of(node).slots):
            trials = [
                _Timed(stages[number], entry)
                for stages, entry in changes
                if [*stages[:number], first[number], *stages[number + 1 :]] == first
            ]
            yield slot, is_measured, trials


def _measured(slot: Slot, guess: Config, trials: Sequence[_Timed]) -> list[Option]:
    """Adds a noise margin to every candidate except the first guess.

    Checking a digest builds the kernel, so those that a faster one beats in size are left out.
    """

    def option(trial: _Timed) -> Option:
        noise = 0 if trial.kernel == guess else max(_NOISE, trial.entry.record.spread or 0)
        return Option(trial.kernel, trial.cycles * (1 + noise), slot.task.estimate(trial.kernel))

    def costs(trial: _Timed) -> tuple[float, ...]:
        sizes = slot.task.estimate(trial.kernel)
        return option(trial).cost, slot.bytes_with(sizes), sizes.stack_bytes, sizes.flash_bytes

    return list(map(option, unbeaten(trials, costs, lambda trial: trial.entry.is_measurement())))


def _hinted(slot: Slot, guess: Config, trials: Sequence[_Timed]) -> list[Option]:
    """The hints that beat the first guess on today's estimates, in the order that they were timed.

    A hint from real hardware may be estimated 10% slower. Any other must be 10% faster.
    """
    options, least = list[Option](), 0.0
    for trial in sorted(trials, key=lambda trial: trial.cycles):
        estimate = slot.task.estimate(trial.kernel)
        margin = 1 / CLEAR_GAIN if is_real(trial.entry.record.conditions) else CLEAR_GAIN
        cycles = max(margin * estimate.cycles, least)
        if cycles < slot.task.estimate(guess).cycles:
            options.append(Option(trial.kernel, slot.calls * cycles, estimate))
            least = cycles * (1 + 2 * _NOISE)
    return options


def build_id(plan: Plan, build: Build, history: History) -> str:
    """Names the kernels, the first guess's, and the conditions that they were chosen under."""
    configs = (config for each in (build, plan.first_guess) for config in each.configs.values())
    deciding = (entry for task in plan.tasks for entry in history.deciding(task)[:1])
    return digest(
        *(task.id for task in plan.tasks),
        *(f"{config.schedule} {sorted(config.knobs.items())}" for config in configs),
        *(entry.record.conditions.model_dump_json() for entry in deciding),
    )
