import json
import sys
from pathlib import Path

import numpy as np
import pytest

from microtune.frontend.load import load_model
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Tensor
from microtune.verify.cases import References
from tests.support import layers
from tests.support.cli import MICROTUNE, command, microtune, microtune_json, records, refusal
from tests.support.devices import NUCLEO
from tests.support.models import Chain, small_network
from tests.support.oracle import oracle_outputs, random_samples


@pytest.mark.parametrize(
    ("board", "measured_on"),
    [(NUCLEO, "emulator"), pytest.param("host", "host", marks=pytest.mark.slow)],
)
def test_the_main_job_with_only_python_on_the_path(tmp_path, model_file, board, measured_on):
    environment = {
        "PATH": str(Path(sys.executable).parent),
        "TVM_MICRO_BOARD": board,
        "TVM_MICRO_USE_HW": "0",
    }
    result = command(
        *MICROTUNE,
        "run",
        model_file,
        "--trials",
        3,
        "--json",
        cwd=tmp_path,
        environment=environment,
    )
    folder = tmp_path / "microtune-out" / f"small-{board}"
    report = json.loads(result.stdout)
    assert report == json.loads((folder / "report.json").read_text())
    assert {
        "format": 1,
        "board": board,
        "measured_on": measured_on,
        "verified": True,
    }.items() <= report.items()
    assert (
        report["trials"]["measured"] == len(records(folder))
        and "ziglang" in report["conditions"]["compiler"]
    )
    for build in (report["untuned"], report["first_guess"], report["tuned"]):
        assert min(build["time_us"], build["ram_bytes"], build["flash_bytes"]) > 0
        assert (build["cycles"] is None) == (board == "host")
        assert build["operators"][0]["name"] == "0 CONV_2D"
    assert report["tuned"]["time_us"] <= report["first_guess"]["time_us"]
    assert (folder / "library" / "small.h").exists() and (folder / "report.html").exists()


def test_with_no_model_it_takes_the_tutorials_convolution(tmp_path):
    result = microtune("run", "--board", NUCLEO, "--trials", 2, "--out", tmp_path)
    table = result.stdout.split("Report:")[0]
    assert max(map(len, table.splitlines())) <= 80 and "\x1b" not in result.stdout + result.stderr
    assert all(
        words in result.stdout
        for words in ("Untuned", "First guess", "not measured on silicon", "conv2d_run()")
    )
    assert "CONV2D_INPUT0_SIZE 300" in (tmp_path / "library" / "conv2d.h").read_text()


@pytest.mark.slow
def test_an_untuned_build_that_does_not_fit_is_null(tmp_path):
    chain = (
        Chain((1, 24, 24, 2))
        .layer(layers.conv, 32, kernel=1)
        .layer(layers.depthwise)
        .layer(layers.conv, 2, kernel=1)
    )
    (tmp_path / "net.tflite").write_bytes(chain.tflite())
    (tmp_path / "board.yaml").write_text(f"extends: {NUCLEO}\nram: 32K\n")
    report = microtune_json(
        "run",
        tmp_path / "net.tflite",
        "--board",
        tmp_path / "board.yaml",
        "--trials",
        0,
        "--out",
        tmp_path / "out",
    )
    assert report["untuned"] is None and report["verified"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--board", "nucleo_l4r5z"), "Did you mean nucleo_l4r5zi"),
        (("--board", "host", "--name", "2 fast"), "cannot name a C library"),
        (("--board", "host", "--tuner", "randm"), "Did you mean random"),
        (("--board", "host", "--max-ram", "plenty"), "not a size"),
        (("--board", "host", "--template", "baremetal"), "does not support host"),
        (("--board", "host", "--toolchain", "icc"), "toolchain"),
        (("--board", "host", "--key", "pi"), "go together"),
        (("--board", "host", "--trials", "-1"), "--trials"),
        ((), "--board"),
    ],
)
def test_bad_usage(model_file, tmp_path, words, message):
    assert message in refusal("run", model_file, "--out", tmp_path / "out", *words)


def test_only_verbose_shows_a_traceback():
    assert (
        "Traceback"
        in microtune("inspect", "missing", "--board", "host", "--verbose", status=2).stderr
    )


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".bin"])
def test_your_own_inputs_give_the_oracles_outputs(model_file, tmp_path, suffix):
    samples = random_samples(load_model(model_file), 3)
    stack, source, target = (
        np.concatenate([sample[0] for sample in samples]),
        tmp_path / f"in{suffix}",
        tmp_path / f"out{suffix}",
    )
    {".npy": np.save, ".npz": np.savez, ".bin": lambda path, values: values.tofile(path)}[suffix](
        source, stack
    )
    profile = ("profile", model_file, "--board", NUCLEO, "--inputs", source, "--outputs", target)
    assert microtune_json(*profile)["verification"]["inputs"] == 3
    saved = {
        ".npy": np.load,
        ".npz": lambda path: np.load(path)["output0"],
        ".bin": lambda path: np.fromfile(path, "int8"),
    }[suffix](target)
    assert saved.ravel().tolist() == np.ravel(oracle_outputs(small_network(), samples)).tolist()
    assert "already exists" in refusal(*profile)


def test_several_inputs_are_taken_by_name(tmp_path):
    graph = layers.add(np.random.default_rng(0), (1, 4), (1,), "float32")
    (tmp_path / "add.tflite").write_bytes(to_tflite(graph))
    np.savez(tmp_path / "in.npz", right=[10.0], left=[1.0, 2.0, 3.0, 4.0])
    microtune(
        "profile",
        tmp_path / "add.tflite",
        "--board",
        "host",
        "--inputs",
        tmp_path / "in.npz",
        "--outputs",
        tmp_path / "out.npy",
    )
    assert np.load(tmp_path / "out.npy").tolist() == [[[11, 12, 13, 14]]]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.zeros((3, 10, 12), "int8"), "int8 [1, 10, 12, 3], and was given int8 [3, 10, 12]"),
        (np.zeros((10, 12, 3), "int64"), "--input-values real or --input-values stored"),
        (np.array([{}]), "does not hold plain arrays"),
    ],
)
def test_a_wrong_input_says_what_was_expected(model_file, tmp_path, values, message):
    np.save(tmp_path / "in.npy", values)
    assert message in refusal(
        "profile", model_file, "--board", "host", "--inputs", tmp_path / "in.npy"
    )


def test_a_model_that_needs_positive_inputs_is_verified_on_those(tmp_path):
    chain = Chain((1, 9), "float32").unary("SQRT").unary("RELU").layer(layers.dense, 3)
    (tmp_path / "features.tflite").write_bytes(chain.tflite())
    profile = microtune_json("profile", tmp_path / "features.tflite", "--board", "host")
    assert (profile["verified"], profile["notes"], profile["name"]) == (True, [], "model_features")


def test_flags_are_made_up_afresh_for_each_input_and_checked_when_given(tmp_path):
    left, right, both = (Tensor("flags", (40,), "bool") for _ in range(3))
    model = tmp_path / "and.tflite"
    model.write_bytes(to_tflite(layers.single("LOGICAL_AND", (left, right), both)))
    cases = References(load_model(model)).cases
    assert len({values.tobytes() for case in cases for values in case.inputs}) == 2 * len(cases)
    profile = ("profile", model, "--board", NUCLEO)
    assert microtune_json(*profile)["verified"]
    (tmp_path / "in.bin").write_bytes(bytes(range(80)))
    assert "0 or 1" in refusal(*profile, "--inputs", tmp_path / "in.bin")


@pytest.mark.slow
def test_max_time_is_a_gate(model_file):
    profile = ("profile", model_file, "--board", NUCLEO, "--max-time")
    microtune(*profile, "1 s")
    assert "--max-time allows 10.0 us" in refusal(*profile, "10us", status=1)
    assert "with its unit" in refusal(*profile, "10")
