"""A record is a measurement of the code that it names, and otherwise a hint."""

import dataclasses

import pytest

from microtune.boards.catalog import load_board
from microtune.frontend.load import load_model
from microtune.kernels import orders
from microtune.kernels.schedule import Config
from microtune.planning.planner import prepare
from microtune.tuning.costs import tuned_build
from microtune.tuning.history import History
from microtune.tuning.log import read_log
from microtune.tuning.trial import Trial
from tests.support.devices import NUCLEO
from tests.support.models import one_layer
from tests.tuning.test_released_logs import FOLDER

EMULATED = read_log(FOLDER / "format_1.jsonl").records[0].conditions
REAL = EMULATED.model_copy(update={"measured_on": "hardware", "timing": "cycles"})


def new_plan():
    return prepare(load_model(one_layer()), load_board(NUCLEO))


@pytest.fixture(scope="module")
def plan():
    return new_plan()


def rival(task, slowdown):
    """The first shortlisted kernel that is estimated to be that much slower than the guess."""
    least = slowdown * task.estimate(task.shortlist[0]).cycles
    return next(config for config in task.shortlist if task.estimate(config).cycles > least)


def log_of(plan, winner, conditions=EMULATED, **changes):
    """The first guess, and a winner that took half its time."""
    (task,) = plan.tasks
    configs = {task.guesses[0]: 2.0, winner: 1.0}
    return [
        Trial.of(task, config)
        .record(conditions, "")
        .model_copy(update={"seconds": seconds, "error": None, **changes})
        for config, seconds in configs.items()
    ]


def chosen(plan, records):
    (config,) = tuned_build(plan, History(records)).configs.values()
    return config


def test_a_measurement_wins_whatever_the_estimates_say(plan):
    winner = rival(plan.tasks[0], 1.3)
    assert chosen(plan, log_of(plan, winner)) == winner


@pytest.mark.parametrize("code", [None, "0123456789abcdef"])
def test_an_emulated_hint_does_not_displace_a_first_guess_that_should_be_faster(plan, code):
    records = log_of(plan, rival(plan.tasks[0], 1.04), code=code)
    assert History(records).covers(plan.tasks[0])
    assert tuned_build(plan, History(records)) is plan.first_guess


def test_a_winner_of_other_code_is_no_measurement_beside_a_measured_first_guess(plan):
    guess, winner = log_of(plan, rival(plan.tasks[0], 1.3))
    assert chosen(plan, [guess, winner.model_copy(update={"code": guess.code})]) == chosen(plan, [])


def test_a_change_to_a_generator_turns_its_records_into_hints(plan, monkeypatch):
    records, build = log_of(plan, rival(plan.tasks[0], 1.3)), orders.build

    def changed(family, knobs):
        kernel = build(family, knobs)
        first, *rest = kernel.routines
        longer = dataclasses.replace(first, source=f"{first.source}\nnop")
        return dataclasses.replace(kernel, routines=(longer, *rest))

    monkeypatch.setattr(orders, "build", changed)
    later = new_plan()
    assert tuned_build(later, History(records)) is later.first_guess


@pytest.mark.parametrize(("slowdown", "stays"), [(1.04, True), (1.15, False)])
def test_a_winner_on_hardware_stays_unless_it_is_clearly_behind(plan, slowdown, stays):
    winner = rival(plan.tasks[0], slowdown)
    assert (chosen(plan, log_of(plan, winner, REAL, code=None)) == winner) == stays


def test_a_hint_is_among_the_first_trials(plan):
    winner = rival(plan.tasks[0], 1.3)
    assert History(log_of(plan, winner, code=None)).starting_points(plan.tasks[0], 1) == [winner]


def test_a_record_of_a_family_that_is_gone_still_covers_its_task(plan):
    history = History(log_of(plan, rival(plan.tasks[0], 1.3), schedule="long_gone"))
    assert history.covers(plan.tasks[0]) and tuned_build(plan, history) is plan.first_guess


def test_a_record_applies_when_its_family_has_gained_or_lost_a_knob(plan):
    (task,) = plan.tasks
    config = task.shortlist[0]
    _, *kept = config.knobs.items()
    assert task.config_for(Config(config.schedule, {**dict(kept), "gone": 1})) == config


@pytest.mark.parametrize(
    "change", [{"pixels": 7}, {"width": 10**9}, {"unroll": "1"}, {"transposed": 1}]
)
def test_knobs_that_would_be_wrong_are_not_accepted(plan, change):
    (task,) = plan.tasks
    knobs = next(c.knobs for c in task.shortlist if c.schedule == "dsp_matrix")
    assert task.config_for(Config("dsp_matrix", knobs))
    assert task.config_for(Config("dsp_matrix", {**knobs, **change})) is None
