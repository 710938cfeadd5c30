"""The ways in which tuning goes wrong in the field."""

import errno
import io
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from microtune.jobs.run import _exclusively
from microtune.planning.task import LayerTask
from microtune.tuning.trial import Trial
from tests.support.cli import MICROTUNE, microtune, microtune_json, records, refusal
from tests.support.devices import NUCLEO
from tests.support.models import one_layer
from tests.support.planted import overrunning, planted


@pytest.fixture
def run(tmp_path):
    (tmp_path / "layer.tflite").write_bytes(one_layer())
    return (
        "run",
        tmp_path / "layer.tflite",
        "--board",
        NUCLEO,
        "--out",
        tmp_path / "out",
        "--tuner",
        "grid",
    )


def plant(monkeypatch, faults):
    """`faults` takes a trial's number and its honest call, and may return another call."""
    build, built = Trial.of, []

    def sabotaged(task, config):
        built.append(build(task, config))
        return Trial(task, config, faults(len(built) - 1, built[-1].call) or built[-1].call)

    monkeypatch.setattr(Trial, "of", sabotaged)


def test_each_bad_candidate_fails_alone_with_its_reason(run, tmp_path, monkeypatch):
    bad = {1: "wrong", 3: "crash", 4: "hang", 6: "stack", 9: "unbuildable"}

    def faults(number, call):
        if number == 10:
            return planted(call.node, "wrong", flash_bytes=2 * 1024 * 1024)
        if number == 11:
            return planted(call.node, "static volatile int8_t large[700000]; output[0] = large[9];")
        return (
            overrunning(call)
            if number == 2
            else planted(call.node, bad[number])
            if number in bad
            else None
        )

    plant(monkeypatch, faults)
    report = microtune_json(*run, "--trials", 14, "--timeout", 2)
    errors = {
        number: record["error"]
        for number, record in enumerate(records(tmp_path / "out"))
        if record["error"]
    }
    reasons = {
        1: "wrong",
        2: "outside",
        3: "crashed",
        4: "--timeout",
        6: "stack",
        9: "failed",
        10: "FLASH",
        11: "RAM",
    }
    assert errors.keys() == reasons.keys()
    assert all(reasons[number] in error for number, error in errors.items()), errors
    assert report["verified"] and (report["trials"]["measured"], report["trials"]["failed"]) == (
        14,
        8,
    )
    passed = [record for record in records(tmp_path / "out") if not record["error"]]
    winner = report["tuned"]["operators"][0]["schedule"]
    assert any(
        all(f"{knob}={value}" in winner for knob, value in record["knobs"].items())
        for record in passed
    )


@pytest.mark.slow
def test_a_candidate_that_wrecks_the_runtime_does_not_take_its_neighbours_along(
    run, tmp_path, monkeypatch
):
    wreck = "for (uint32_t at = 0x20001000; at < 0x20010000; at++) *(volatile char *)at = 0x55;"
    plant(monkeypatch, lambda number, call: planted(call.node, wreck) if number == 1 else None)
    microtune(*run, "--trials", 8)
    assert [
        number for number, record in enumerate(records(tmp_path / "out")) if record["error"]
    ] == [1]


def test_if_every_trial_fails_so_does_the_run(run, monkeypatch):
    plant(monkeypatch, lambda number, call: planted(call.node, "crash"))
    assert "All 3 trials failed. The first error was: The program crashed" in refusal(
        *run, "--trials", 3, status=1
    )


def test_a_wrong_library_is_not_written_and_the_operator_is_named(
    model_file, tmp_path, monkeypatch
):
    call = LayerTask.call
    monkeypatch.setattr(
        LayerTask,
        "call",
        lambda task, config, node: (
            planted(node, "wrong") if node.indices == (2,) else call(task, config, node)
        ),
    )
    message = refusal(
        "run", model_file, "--board", "host", "--trials", 0, "--out", tmp_path, status=1
    )
    assert "first operator that differs is 2 CONV_2D" in message
    assert not (tmp_path / "library").exists()


@pytest.mark.slow
def test_a_run_resumes_from_a_torn_line_and_measures_nothing_twice(run, tmp_path):
    microtune(*run, "--trials", 5)
    log = tmp_path / "out" / "tuning.jsonl"
    log.write_bytes(log.read_bytes()[:-100])
    trials = microtune_json(*run, "--trials", 9)["trials"]
    assert (trials["reused"], trials["measured"]) == (4, 5)
    assert len({json.dumps(record["knobs"]) for record in records(tmp_path / "out")}) == 9
    assert microtune_json(*run, "--trials", 9)["trials"]["measured"] == 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_keeps_the_log_and_says_how_to_resume(model_file, tmp_path):
    words = [*MICROTUNE, "run", model_file, "--board", NUCLEO, "--out", tmp_path, "--trials", "300"]
    log = tmp_path / "tuning.jsonl"
    with subprocess.Popen(
        words,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not (log.exists() and log.stat().st_size):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        message = process.communicate(timeout=60)[1]
    assert (
        process.returncode == 130
        and "same command to resume" in message
        and "Traceback" not in message
    )
    assert records(tmp_path) and not any(record["error"] for record in records(tmp_path))


def test_two_runs_cannot_share_a_folder(run, tmp_path):
    with _exclusively(tmp_path / "out"):
        assert "Another run is using" in refusal(*run)


def test_a_full_disk_loses_no_earlier_record(run, tmp_path, monkeypatch):
    class Filling(io.FileIO):
        def write(self, data):
            if self.tell() > 2500:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data[:100])

    opened = Path.open
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, mode="r", *more, **options: (
            Filling(path, mode) if mode == "ab" else opened(path, mode, *more, **options)
        ),
    )
    assert "No space left on device. Its earlier records are safe" in refusal(
        *run, "--trials", 9, status=1
    )
    assert 2 <= len(records(tmp_path / "out")) < 9


@pytest.mark.parametrize(
    "name", ["report.json", "library/layer.c", "library/README.md", "tuning.jsonl"]
)
def test_nothing_of_the_users_is_overwritten(run, tmp_path, name):
    precious = tmp_path / "out" / name
    precious.parent.mkdir(parents=True)
    precious.write_text("mine")
    assert str(precious) in refusal(*run)
    assert precious.read_text() == "mine"
