"""Weights go to RAM where --max-ram has room, and to an external flash where they do not fit."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest

import microtune
from microtune.boards.profile import Board
from microtune.errors import DoesNotFitError, InputError
from microtune.frontend.tflite.writer import to_tflite
from microtune.planning.knapsack import knapsack
from microtune.planning.limits import Limits
from microtune.planning.planner import Planner
from microtune.program.harness import model_module
from microtune.project.generated import generate_project, get_microtvm_template_projects
from tests.support import layers, needs
from tests.support.devices import NUCLEO
from tests.support.models import Chain

slow = pytest.mark.slow
EXTERNAL = {"size": "1 MiB", "start": 0x9000_0000, "wait_states": 70, "section": ".qspi"}


@pytest.fixture(scope="module")
def graph():
    """Three layers, with about 16, 8 and 4 KB of weights."""
    net = Chain((1, 128)).layer(layers.dense, 128).layer(layers.dense, 64).layer(layers.dense, 64)
    return microtune.load_model(net.tflite())


def changed(board, **settings):
    return Board.model_validate(microtune.load_board(board).model_dump() | settings)


def planned(graph, board, **limits):
    return Planner(graph, microtune.load_board(board), "model").plan(Limits(**limits)).first_guess


def profiled(graph, board, **limits):
    return microtune.profile(
        graph, microtune.Device(board, hardware=False), limits=Limits(**limits)
    )


def test_the_knapsack_finds_the_best_set():
    rng = np.random.default_rng(0)
    for _ in range(30):
        sizes, values = 32 * rng.integers(1, 40, 7), rng.uniform(-1, 9, 7)
        capacity = int(rng.integers(-40, sizes.sum()))
        sets = np.array(list(itertools.product((0, 1), repeat=7)))
        best = (sets @ values)[sets @ sizes <= max(capacity, 0)].max()
        taken = knapsack(sizes.tolist(), values.tolist(), capacity)
        assert sizes[taken].sum() <= max(capacity, 0) and values[taken].sum() == pytest.approx(best)


def test_each_step_of_ram_takes_more_weights_and_is_faster(graph):
    planner = Planner(graph, microtune.load_board("rpi_pico"), "model")
    default = planner.plan(Limits()).first_guess
    assert not default.library.places.moved
    limits = [default.library.ram_bytes + more for more in (0, 6000, 11_000, 20_000, 40_000)]
    builds = [planner.plan(Limits(limit)).first_guess for limit in limits]
    for limit, build, before in zip(limits[1:], builds[1:], builds, strict=False):
        assert before.library.places.ram_bytes < build.library.places.ram_bytes
        assert build.cost < before.cost and build.library.ram_bytes <= limit
    assert builds[-1].library.places.ram_bytes == builds[-1].library.constant_bytes


def test_ram_is_not_spent_for_nothing_or_taken_from_the_firmware(graph):
    assert not planned(graph, "cortex-m4", max_ram=2**20).library.places.moved
    library = planned(graph, changed(NUCLEO, ram="32K"), max_ram=2**20).library
    assert library.places.ram_bytes and library.ram_bytes <= 20 * 1024


def test_the_weights_that_are_read_most_often_come_first():
    """The last two layers share theirs, and there is room for only one set."""
    net = Chain((1, 96)).layer(layers.dense, 96).layer(layers.dense, 96).layer(layers.dense, 96)
    first, second, third = (graph := net.graph()).nodes
    third = third.substitute({third.inputs[1]: second.inputs[1]})
    graph = microtune.load_model(to_tflite(replace(graph, nodes=(first, second, third))))
    library = planned(graph, NUCLEO, max_ram=14_000).library
    places = [library.places.of(*call.kernel.constants) for call in library.plan.calls]
    assert places == ["flash", "ram", "ram"]


@pytest.mark.parametrize("board", [NUCLEO, pytest.param("nucleo_h7a3zi_q", marks=slow)])
def test_weights_in_ram_are_counted_twice_and_wait_less(graph, board):
    needs.tool("arm-none-eabi-gcc")
    default, roomy = profiled(graph, board), profiled(graph, board, max_ram=64 * 1024)
    assert [layer.memory for layer in (*default.operators, *roomy.operators)] == [
        *["flash"] * 3,
        *["ram"] * 3,
    ]
    assert min(roomy.ram_bytes, roomy.flash_bytes) > roomy.ram_weight_bytes > 28_000
    assert roomy.cycles < 0.9 * default.cycles


@slow
@pytest.mark.parametrize("board", [NUCLEO, "rpi_pico"])
def test_the_emulator_times_external_flash(graph, board):
    quick, late = (
        profiled(
            graph, changed(board, external_flash=EXTERNAL | {"wait_states": n}), max_flash=size
        )
        for n, size in ((300, 20_000), (400, 20_000))
    )
    assert late.flash_bytes <= 20_000 and 12_000 < late.external_flash_bytes < 20_000
    assert late.external_flash_bytes == sum(each.external_flash_bytes for each in late.operators)
    rows = late.external_flash_bytes / 16
    assert late.cycles - quick.cycles == pytest.approx(100 * rows, rel=0.1)


@slow
def test_helium_reads_external_flash(graph):
    needs.emulator_for("cortex-m55")
    board = changed("cortex-m55", external_flash=EXTERNAL)
    assert profiled(graph, board, max_flash=20_000).external_flash_bytes


def test_external_flash_is_left_alone_while_the_model_fits(graph):
    without, beside = (
        planned(graph, NUCLEO),
        planned(graph, changed(NUCLEO, external_flash=EXTERNAL)),
    )
    assert beside.library.files() == without.library.files()


def test_a_refusal_names_a_limit_that_works_with_a_small_external_flash(graph):
    board = changed(NUCLEO, external_flash=EXTERNAL | {"size": "12K"})
    with pytest.raises(DoesNotFitError, match="beside the 12,288 bytes of external") as refusal:
        planned(graph, board, max_flash=8000)
    library = planned(graph, board, max_flash=refusal.value.flash_bytes).library
    assert 8000 < library.places.external_bytes <= 12_288


@slow
def test_an_export_names_the_section_and_a_real_board_is_refused(graph, tmp_path):
    board = changed(NUCLEO, flash="24K", external_flash=EXTERNAL)
    report = microtune.export(graph, board, tmp_path / "out", verify=False).report
    assert report.external_flash_bytes and report.flash_bytes < 20 * 1024
    assert re.search(r"\.qspi.*0x90000000", " ".join(report.notes))
    assert "*(.qspi)" in (tmp_path / "out" / "README.md").read_text()
    assert 'section(".qspi")' in (tmp_path / "out" / "model_weights.c").read_text()

    module = model_module(planned(graph, board).library)
    for template in ("baremetal", "probe", "zephyr"):
        folder, options = (
            get_microtvm_template_projects(template),
            {"board": board, "hardware": True},
        )
        with pytest.raises(InputError, match=f"external flash, which the {template} template"):
            generate_project(folder, module, tmp_path / template, options)


@slow
def test_a_run_leaves_out_an_untuned_build_that_its_template_cannot_write(tmp_path):
    """Only as sparse weights does the model fit inside."""

    def pruned(weights, _):
        weights *= np.random.default_rng(0).random(weights.shape) < 0.03

    model = Chain((1, 512)).layer(layers.dense, 160, edit=pruned).tflite()
    board = changed(NUCLEO, flash="64K", external_flash=EXTERNAL)
    device, search = microtune.Device(board, "probe", hardware=False), microtune.Search(trials=1)
    report = microtune.run(model, device, out=tmp_path, search=search)
    assert report.untuned is None and not report.tuned.external_flash_bytes
