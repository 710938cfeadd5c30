"""The commands, on a model that has to run as a chain."""

import dataclasses

import numpy as np
import pytest

import microtune as api
from microtune.jobs.builds import choose_build
from microtune.planning.task import LayerTask
from microtune.program.harness import model_module
from microtune.verify.reference import reference_values
from tests.support.cli import microtune, microtune_json, records, refusal
from tests.support.devices import NUCLEO, loader_for
from tests.support.models import difference, wide_in_the_middle
from tests.support.oracle import random_samples

LIMIT = 3500  # Less than one of the middle tensors.


@pytest.fixture
def words(tmp_path):
    (tmp_path / "wide.tflite").write_bytes(wide_in_the_middle())
    return tmp_path / "wide.tflite", "--board", NUCLEO


@pytest.mark.slow
def test_a_chain_is_tuned_whole_and_its_log_gives_the_same_library(words, tmp_path):
    limit, out = ("--max-ram", LIMIT), tmp_path / "out"
    tuned = microtune_json("run", *words, *limit, "--trials", 4, "--out", out)["tuned"]
    assert tuned["ram_bytes"] <= LIMIT
    assert [(each["indices"], each["chain"]) for each in tuned["operators"]] == [
        ([index], 0) for index in range(3)
    ]
    assert sum(each["cycles"] for each in tuned["operators"]) == pytest.approx(
        tuned["cycles"], rel=0.25
    )
    assert {(each["workload"]["kind"], each["error"]) for each in records(out)} == {("CHAIN", None)}
    log = "--log", out / "tuning.jsonl", "--require-tuned"
    microtune("export", *words, *limit, *log, "--out", tmp_path / "again")
    for file in (out / "library").glob("*.[cS]"):
        assert file.read_bytes() == (tmp_path / "again" / file.name).read_bytes()


def test_each_layer_of_a_chain_can_be_read():
    graph = api.load_model(wide_in_the_middle())
    library = choose_build(graph, NUCLEO, limits=api.Limits(LIMIT)).build.library
    module, (sample,) = model_module(library), random_samples(graph, 1)
    (expected,) = reference_values(graph, [node.output for node in graph.nodes], [sample])
    with loader_for(NUCLEO) as loader, loader(module) as connection:
        executor = api.create_local_debug_executor(module, connection.session)
        executor.set_input(0, sample[0])
        for number, node in enumerate(graph.nodes):
            np.testing.assert_array_equal(executor.debug_get_output(number), expected[node.output])


@pytest.mark.slow
def test_the_first_wrong_layer_of_a_chain_is_named(words, monkeypatch):
    call = LayerTask.call

    def sabotaged(task, config, node):
        honest = call(task, config, node)
        if node.indices != (1,):
            return honest
        filters = node.inputs[1]
        wrong = node.substitute({filters: dataclasses.replace(filters, data=filters.data // 2)})
        return dataclasses.replace(call(task, config, wrong), node=node)

    monkeypatch.setattr(LayerTask, "call", sabotaged)
    message = refusal("profile", *words, "--max-ram", LIMIT, status=1)
    assert "first operator that differs is 1 DEPTHWISE_CONV_2D" in message


def test_a_refusal_names_the_layer_at_the_peak_of_a_chain(words, tmp_path):
    message = refusal("export", *words, "--max-ram", 500, "--out", tmp_path / "out")
    assert "peaks at operator 0 CONV_2D" in message and "chain of operators 0 to 2" in message


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--io-in-arena",)])
def test_each_tradeoff_is_what_its_limit_selects(words, tmp_path, flags):
    if flags:
        microtune("run", *words, *flags, "--trials", 6, "--out", tmp_path)
        flags = (*flags, "--log", tmp_path / "tuning.jsonl")
    builds = microtune_json("tradeoffs", *words, *flags)["builds"]
    rams, cycles = ([build[key] for build in builds] for key in ("ram_bytes", "cycles"))
    assert rams == sorted(set(rams)) and cycles == sorted(set(cycles), reverse=True)
    assert 2 * rams[0] < rams[-1]
    for build in (builds[0], builds[len(builds) // 2], builds[-1]):
        found = microtune_json("profile", *words, *flags, "--max-ram", build["max_ram"])
        assert all(found[key] == build[key] for key in ("ram_bytes", "flash_bytes", "cycles"))
        assert build["ram_bytes"] <= build["max_ram"]


def test_a_model_with_nothing_to_trade_has_one_row(tmp_path):
    (tmp_path / "tiny.tflite").write_bytes(difference())
    table = microtune("tradeoffs", tmp_path / "tiny.tflite", "--board", NUCLEO).stdout
    assert table.count("1.00x") == 1 and "not measured on silicon" in table
