"""From a log's records to the costs by which a build is chosen."""

import math
from collections.abc import Sequence

from microtune.files import digest
from microtune.kernels.schedule import Config
from microtune.planning.chain_task import ChainTask, stage_configs
from microtune.planning.choice import choose
from microtune.planning.limits import Limits
from microtune.planning.planner import Plan
from microtune.planning.problem import Build, Costs, Option
from microtune.planning.task import Task
from microtune.tuning.history import History, trust
from microtune.tuning.log import Record

_LEAST_GAIN = 0.003  # Less than this can be lost to where the code happens to lie.
_CLEAR_GAIN = 1.1  # By rule. Less than this is not worth giving up a measured kernel.


def tuned_build(plan: Plan, history: History) -> Build:
    build = choose(plan.problem, costs_from(history, plan))
    return build if plan.problem.room.holds(build.library) else plan.first_guess


def costs_from(history: History, plan: Plan) -> Costs:
    costs, guesses = dict(plan.problem.costs_by_rule()), plan.first_guess.configs
    slots = {slot.node: slot for slot in plan.problem.layers}
    for task in plan.tasks:
        is_stale = is_outgrown(history, plan, task)
        if isinstance(task, ChainTask):
            costs |= {} if is_stale else _stage_costs(history, task, costs)
        else:
            guess, by_rule = guesses[task.nodes[0]], costs[slots[task.nodes[0]]]
            cycles = {} if is_stale else _measured_cycles(history, task, guess)
            options = _options(task, cycles, history.failures(task), by_rule)
            costs |= {slots[node]: options for node in task.nodes}
    return costs


def is_outgrown(history: History, plan: Plan, task: Task) -> bool:
    """Whether a tighter limit kept the search from a first guess that should beat its records."""
    records, limits = history.deciding(task), plan.problem.room.limits
    if not records or not all(_had_less_room(record, limits) for _, record in records):
        return False
    guess = task.config_in(plan.first_guess.configs, task.nodes[0])
    least = min(task.estimate(config).cycles for config, _ in records)
    return least > _CLEAR_GAIN * task.estimate(guess).cycles and guess not in history.failures(task)


def _had_less_room(record: Record, limits: Limits) -> bool:
    pairs = (record.max_ram, limits.max_ram), (record.max_flash, limits.max_flash)
    return any((then or math.inf) < (now or math.inf) for then, now in pairs)


def _stage_costs(history: History, task: ChainTask, by_rule: Costs) -> Costs:
    """A trial changes one stage of the first, so the difference in time is that stage's."""
    measured = _measured_cycles(history, task, next((c for c, _ in history.deciding(task)), None))
    if not measured:
        return {}
    (first, total), *trials = ((stage_configs(c), cycles) for c, cycles in measured.items())
    # Only differences matter within a slot, so each stage starts from the whole chain's time.
    cycles = [{config: total} for config in first]
    for configs, time in trials:
        changed = [number for number, config in enumerate(configs) if config != first[number]]
        if len(changed) == 1:
            cycles[changed[0]][configs[changed[0]]] = time
    return {
        slot: _options(slot.task, cycles[number], set(), by_rule[slot])
        for chain in task.chains
        for number, slot in enumerate(chain.slots)
    }


def _options(
    task: Task, cycles: dict[Config, float], failed: set[Config], by_rule: Sequence[Option]
) -> Sequence[Option]:
    unmeasured = [
        option for option in by_rule if option.config not in failed - cycles.keys()
    ] or by_rule
    # What was never measured is used only where no record fits.
    penalty = 100 * max(cycles.values(), default=0)
    return [Option(config, cost, task.estimate(config)) for config, cost in cycles.items()] + [
        Option(option.config, penalty + option.cost, option.estimate) for option in unmeasured
    ]


def _measured_cycles(history: History, task: Task, guess: Config | None) -> dict[Config, float]:
    """A rival to the first guess is given the benefit of no doubt."""
    cycles: dict[Config, float] = {}
    for config, record in history.deciding(task):
        if trust(record.conditions):
            doubt = 0 if config == guess else max(_LEAST_GAIN, record.spread or 0)
            cost = (record.seconds or 0) * (record.conditions.clock_hz or 1e9) * (1 + doubt)
            cycles[config] = min(cost, cycles.get(config, cost))
    return cycles


def build_id(plan: Plan, build: Build, history: History) -> str:
    """Names the kernels, the first guess's, and the conditions that they were chosen under."""
    return digest(
        *(
            f"{task.id} {task.label(task.config_in(each.configs, node))}"
            for each in (build, plan.first_guess)
            for task in plan.tasks
            for node in task.nodes
        ),
        *(r.conditions.model_dump_json() for t in plan.tasks for _, r in history.deciding(t)[:1]),
    )
