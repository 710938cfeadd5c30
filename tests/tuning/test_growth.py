"""A log keeps applying when families are added and costs change."""

import dataclasses

import pytest

from microtune.boards.catalog import load_board
from microtune.frontend.load import load_model
from microtune.kernels import registry
from microtune.kernels.c.plain import PlainLoops
from microtune.kernels.schedule import Config
from microtune.kernels.thumb2.convolution import MatrixConvolution
from microtune.planning.limits import Limits
from microtune.targets.memory import MemoryCosts
from microtune.tuning.applying import best_match
from microtune.tuning.costs import tuned_build
from microtune.tuning.history import History
from microtune.tuning.log import read_log
from tests.support import models
from tests.support.devices import NUCLEO
from tests.tuning.test_released_logs import RELEASED


class Newcomer(PlainLoops):
    """It applies to every node, claims to be the fastest, and proves a fact of its own."""

    name = "newcomer"

    def facts(self):
        return {"is_new": True}

    def estimate(self, knobs):
        return dataclasses.replace(super().estimate(knobs), cycles=1)


def applied(board):
    history = History(read_log(RELEASED).records)
    match = best_match(load_model(models.every_family()), board, Limits(), "model", history)
    assert not match.unmatched and not history.stale_records(match.plan.tasks)
    build = tuned_build(match.plan, history)
    usable = {task.id: len(history.records(task)) for task in match.tasks}
    return usable, [build.configs[task.nodes[0]] for task in match.tasks], match.plan


@pytest.fixture(scope="module")
def before():
    return applied(load_board(NUCLEO))


def test_a_new_family_with_a_new_fact_hides_no_record(before, monkeypatch):
    tiers = registry._tiers
    monkeypatch.setattr(registry, "_tiers", lambda target: [(Newcomer,), *tiers(target)])
    usable, configs, plan = applied(load_board(NUCLEO))
    assert {config.schedule for config in plan.first_guess.configs.values()} == {"newcomer"}
    assert (usable, configs) == before[:2]
    assert plan.tasks[0].facts_of(Config("newcomer", {})) == {"is_new": True}


def test_a_changed_cost_drops_no_record(before, monkeypatch):
    monkeypatch.setattr(MemoryCosts, "loop_bytes", 200)
    usable, _, plan = applied(load_board(NUCLEO))
    assert plan.first_guess.cost > before[2].first_guess.cost
    assert usable == before[0]


def test_a_record_applies_even_where_the_space_no_longer_lists_it(before, monkeypatch):
    space = MatrixConvolution.space
    monkeypatch.setattr(MatrixConvolution, "space", lambda self: [next(iter(space(self)))])
    assert applied(load_board(NUCLEO))[0] == before[0]


@pytest.mark.parametrize(
    "change", [{"pixels": 7}, {"width": 10**9}, {"unroll": "1"}, {"transposed": 1}, {"new": 1}]
)
def test_knobs_that_would_be_wrong_are_not_accepted(before, change):
    task = before[2].tasks[0]
    knobs = next(c.knobs for c in task.shortlist if c.schedule == "dsp_matrix")
    assert task.config_for("dsp_matrix", knobs)
    assert task.config_for("dsp_matrix", {**knobs, **change}) is None
