import math
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.stored_spaces import ESTIMATES, SPACES, shortfall
from microtune.boards.catalog import load_board
from microtune.frontend.load import load_model
from microtune.planning.chain_task import ChainTask, stage_configs
from microtune.planning.limits import Limits
from microtune.planning.planner import prepare
from microtune.planning.task import tasks_of
from microtune.targets.catalog import linux_host
from microtune.tuning.surrogate import Surrogate
from microtune.tuning.tuners import SurrogateTuner, TrialBudget, adaptive_budgets
from tests.support import layers, needs
from tests.support.cli import command, microtune_json, records
from tests.support.devices import NUCLEO
from tests.support.models import Chain, one_layer


def _tasks(model):
    return prepare(load_model(model), load_board(NUCLEO)).tasks


def test_identical_layers_are_one_task():
    chain = Chain((1, 6, 6, 4))
    for channels in (4, 4, 4, 6):
        chain.layer(layers.conv, channels)
    assert [len(task.nodes) for task in _tasks(chain.tflite())] == [3, 1]


def test_a_pool_that_clamps_is_not_the_same_task_as_one_that_does_not():
    def pool(zero_point):
        rng = np.random.default_rng(0)
        (node,) = layers.pool(rng, "MAX_POOL_2D", (1, 4, 4, 8), activation="RELU").nodes
        data = layers.activations(rng, (1, 4, 4, 8), zero_point=zero_point)
        return layers.single(
            node.kind, [data], layers.reshaped(data, node.output.shape), **node.options
        )

    assert len(_tasks(layers.side_by_side([pool(-128), pool(10)]))) == 2


def test_shared_weights_count_once_against_flash():
    def first_kernel(uses):
        chain = Chain((1, 4, 4, 16)).layer(layers.conv, 16).reshape(1, 256).layer(layers.dense, 256)
        for _ in range(uses - 1):
            operands = (chain.last, *chain.nodes[2].inputs[1:])
            chain.add("FULLY_CONNECTED", operands, layers.reshaped(chain.last, (1, 256)))
        plan = prepare(load_model(chain.graph()), load_board(NUCLEO), Limits(max_ram=100_000))
        return plan.first_guess.configs[plan.problem.graph.nodes[0]]

    assert first_kernel(40) == first_kernel(1)


def test_the_search_learns_a_knob_that_the_estimate_is_wrong_about():
    (task,) = _tasks(Chain((1, 12, 12, 16)).layer(layers.conv, 16).tflite())
    configs = [config for config in task.candidates if config.schedule == "dsp_matrix"][:256]
    seconds = {
        c: task.estimate(c).cycles * (1 if c.knobs["transposed"] else 3) * 1e-8 for c in configs
    }
    known = {config: seconds[config] for config in configs[:200:13]}
    proposed = Surrogate({c: task.estimate(c) for c in configs}, seed=0).propose(known, 12)
    assert len(proposed) == 12 and known.keys().isdisjoint(proposed)
    assert sum(config.knobs["transposed"] for config in proposed) >= 10
    assert 0.3 < sum(config.knobs["transposed"] for config in configs) / len(configs) < 0.7


@pytest.mark.parametrize("estimate", ESTIMATES)
@pytest.mark.parametrize("space", SPACES)
def test_the_default_budget_ends_near_the_best_point_whatever_the_estimate(space, estimate):
    assert shortfall(SurrogateTuner, space, estimate, seed=0) <= 0.03


def _replay(task, budget, seconds):
    tuner = SurrogateTuner(task)
    while batch := tuner.next_round(budget):
        for config in batch:
            time = seconds(config)
            tuner.records[config] = SimpleNamespace(seconds=time, error=None if time else "Wrong.")
    return tuner


def test_the_search_leaves_a_family_whose_trials_all_fail():
    (task,) = _tasks(one_layer())
    broken = task.candidates[0].schedule
    assert {config.schedule for config in task.candidates[:24]} == {broken}
    tuner = _replay(
        task,
        TrialBudget(24, 24),
        lambda c: None if c.schedule == broken else task.estimate(c).cycles,
    )
    assert len(tuner.records) == 24 and tuner.best_config.schedule != broken


def test_a_search_goes_on_only_while_it_has_something_to_gain():
    (task,) = _tasks(one_layer())
    budget, noise = TrialBudget(4, 40, least_gain=0.01), np.random.default_rng(0)
    right = _replay(task, budget, lambda c: task.estimate(c).cycles)
    wrong = _replay(task, budget, lambda c: task.estimate(c).cycles * noise.lognormal(0, 0.3))
    assert len(right.records) <= 12 < len(wrong.records)


def test_a_negligible_task_is_searched_only_if_its_first_guess_fails():
    model = Chain((1, 8, 8, 8)).layer(layers.conv, 16).layer(layers.conv, 1, kernel=1, stride=8)
    large, small = tasks = _tasks(model.tflite())
    budgets = adaptive_budgets(tasks)
    assert budgets[large].sure > 90
    assert list(_replay(small, budgets[small], lambda c: 1.0).records) == small.guesses
    assert _replay(small, budgets[small], lambda c: c not in small.guesses).best_config


def test_each_stage_of_a_chain_is_searched_for_its_own_best():
    model = Chain((1, 24, 8, 4)).layer(layers.conv, 32, kernel=1).layer(layers.depthwise)
    graph = load_model(model.layer(layers.conv, 4, kernel=1).graph())
    (task,) = prepare(graph, load_board(NUCLEO), Limits(max_ram=5000)).tasks
    assert isinstance(task, ChainTask)
    guesses, slots = stage_configs(task.candidates[0]), task.chains[0].slots

    def cycles(stage, config):
        """On this chip the guess's family is far slower than anyone thought."""
        slowdown = 50 if config.schedule == guesses[stage].schedule else 1
        return slowdown * slots[stage].calls * slots[stage].task.estimate(config).cycles

    tuner = _replay(
        task,
        adaptive_budgets([task])[task],
        lambda config: sum(cycles(*each) for each in enumerate(stage_configs(config))),
    )
    for stage in range(3):
        found, best = (
            min(cycles(stage, stage_configs(config)[stage]) for config in configs)
            for configs in (tuner.records, task.candidates)
        )
        assert found <= 1.03 * best < cycles(stage, guesses[stage])


@pytest.mark.slow
@pytest.mark.parametrize("tuner", ["evolutionary", "random"])
def test_a_seed_repeats_a_run_exactly(tmp_path, tuner):
    (tmp_path / "layer.tflite").write_bytes(one_layer())
    for folder, seed in (("first", 1), ("again", 1), ("other", 2)):
        microtune_json(
            "run",
            tmp_path / "layer.tflite",
            "--board",
            NUCLEO,
            "--trials",
            24,
            "--tuner",
            tuner,
            "--seed",
            seed,
            "--out",
            tmp_path / folder,
        )
    assert records(tmp_path / "first") == records(tmp_path / "again") != records(tmp_path / "other")


@pytest.mark.slow
def test_a_small_space_is_enumerated(tmp_path):
    model = Chain((1, 40)).layer(layers.dense, 8).tflite()
    (tmp_path / "dense.tflite").write_bytes(model)
    report = microtune_json(
        "run", tmp_path / "dense.tflite", "--board", NUCLEO, "--trials", 1000, "--out", tmp_path
    )
    assert report["trials"]["measured"] == len(_tasks(model)[0].candidates)
    assert math.isclose(
        report["tuned"]["cycles"],
        min(record["cycles"] for record in records(tmp_path)),
        rel_tol=0.05,
    )


@pytest.mark.slow
@pytest.mark.parametrize("board", ["host", NUCLEO])
def test_the_tutorial(board):
    printed = command(
        sys.executable,
        needs.CHECKOUT / "examples" / "autotune.py",
        environment={"TVM_MICRO_BOARD": board},
    ).stdout
    assert printed.count("Node Name") == printed.count("Total_time") == 2
    assert "Done." in printed and "The outputs agree." in printed


@pytest.mark.slow
def test_local_tuning_needs_no_fork_no_main_guard_and_no_socket(tmp_path, model_file):
    (tmp_path / "script.py").write_text(
        "import multiprocessing, sys\n"
        "multiprocessing.set_start_method('spawn')\n"
        "def forbid(event, arguments):\n"
        "    assert event not in ('socket.bind', 'socket.connect', 'os.fork', 'os.system'), event\n"
        "sys.addaudithook(forbid)\n"
        "import microtune\n"
        "report = microtune.run(sys.argv[1], microtune.Device('host'),"
        " search=microtune.Search(trials=12))\n"
        "print(report.verified, report.tuned.spread is not None)\n"
    )
    assert command(sys.executable, "script.py", model_file, cwd=tmp_path).stdout == "True True\n"


def test_the_first_round_on_x86_has_the_large_tiles_that_suit_avx512():
    graph = load_model(Chain((1, 16, 16, 32)).layer(layers.conv, 32).tflite())
    (task,) = tasks_of(graph, linux_host("x86_64"))
    task.guesses = task.candidates[:1]
    guess, *others = SurrogateTuner(task).next_round(TrialBudget(4, 8))
    assert guess.knobs["pixels"] * guess.knobs["vectors"] <= 6
    assert [each.knobs["pixels"] * each.knobs["vectors"] >= 16 for each in others] == [True] * 3
    assert not tasks_of(graph, linux_host("aarch64"))[0].other_guesses
