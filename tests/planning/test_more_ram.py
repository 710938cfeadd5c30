"""More RAM never gives a build that is much slower, for models, cores and limits that are drawn."""

import itertools

import numpy as np
import pytest

import microtune
from microtune.planning.limits import Limits
from microtune.planning.planner import Planner
from tests.planning.test_chains import random_network
from tests.support import layers
from tests.support.devices import NUCLEO
from tests.support.models import Chain
from tests.support.operator_cases import pick
from tests.support.operator_cases.stateful import lstm

BOARDS = NUCLEO, "nucleo_g0b1re", "nucleo_h7a3zi_q", "rv32imc", "cortex-m55", "nucleo_u575zi_q"
SLOW = pytest.mark.slow


def mobile_network(rng):
    """Its outputs overlap their inputs, which leaves the packer gaps that no cut foresees."""
    net = Chain((1, *[pick(rng, 16, 24, 32)] * 2, 3)).layer(layers.conv, 8, stride=2)
    for _ in range(rng.integers(1, 4)):
        net.layer(layers.depthwise, stride=pick(rng, 1, 1, 2))
        net.layer(layers.conv, pick(rng, 8, 16, 32), kernel=1)
    return net.graph()


def drawn(seed, count):
    """A planner, and limits from the smallest that works to beyond what the default takes."""
    rng = np.random.default_rng(seed)
    model = random_network(rng, pick(rng, "int8", "float32")) if seed % 3 else mobile_network(rng)
    graph, board = microtune.load_model(model), BOARDS[seed % len(BOARDS)]
    planner = Planner(graph, microtune.load_board(board), "model")
    unlimited = Limits(io_in_arena=pick(rng, False, True))
    plans = planner.smallest(unlimited), planner.plan(unlimited)
    least, default = (plan.first_guess.library.ram_bytes for plan in plans)
    between = least * (default / least) ** rng.uniform(0, 1, count)
    sizes = sorted({least, *map(int, between), default, 4 * default})
    limits = [Limits(size, None, unlimited.io_in_arena) for size in sizes if size >= least]
    return graph, board, planner, unlimited, limits


def check(limits, times, default_bytes, default_time):
    for best, time in zip(itertools.accumulate(times, min), times, strict=True):
        assert time <= 1.03 * best
    for limit, time in zip(limits, times, strict=True):
        assert time <= default_time or limit.max_ram < default_bytes


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=SLOW) for seed in range(1, 8))])
def test_by_estimate(seed):
    _, _, planner, unlimited, limits = drawn(seed, 8 if seed else 4)
    default, *builds = (planner.plan(each).first_guess for each in (unlimited, *limits))
    assert all(b.library.ram_bytes <= each.max_ram for b, each in zip(builds, limits, strict=True))
    check(limits, [build.cost for build in builds], default.library.ram_bytes, default.cost)


@SLOW
def test_on_the_emulator():
    graph, board, planner, unlimited, limits = drawn(1, 2)
    device = microtune.Device(board, hardware=False)
    default, *times = (
        microtune.profile(graph, device, limits=each).cycles for each in (unlimited, *limits)
    )
    check(limits, times, planner.plan(unlimited).first_guess.library.ram_bytes, default)


@SLOW
def test_cached_recurrent_weights_do_not_mislead_the_choice():
    """Each step's estimate has its waits for flash, which only the first step really has."""
    model = lstm(np.random.default_rng(0), "int8", batch=1, steps=28, depth=28, units=20)
    planner = Planner(microtune.load_model(model), microtune.load_board("rpi_pico2"), "model")
    default = planner.plan(Limits()).first_guess
    roomy = planner.plan(Limits(default.library.ram_bytes + 1000)).first_guess
    families = ({config.schedule for config in each.configs.values()} for each in (default, roomy))
    assert next(families) == next(families)
