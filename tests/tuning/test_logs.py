import json
import re
import shutil

import pytest

from microtune.boards.catalog import load_board
from microtune.frontend.load import load_model
from microtune.planning.planner import prepare
from microtune.tuning.costs import tuned_build
from microtune.tuning.history import History, config_of
from microtune.tuning.log import read_log
from tests.support import needs
from tests.support.cli import microtune, microtune_json, records, refusal
from tests.support.devices import NUCLEO
from tests.support.models import one_layer, small_network

pytestmark = pytest.mark.xdist_group("logs")  # So that one worker makes the fixture.


@pytest.fixture(scope="module")
def tuned(model_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    microtune("run", model_file, "--board", NUCLEO, "--trials", 6, "--out", folder)
    return folder


@pytest.fixture
def export(model_file, tmp_path):
    return "export", model_file, "--board", NUCLEO, "--out", tmp_path / "library"


def _files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def _write(path, entries):
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_export_from_a_log_gives_the_runs_library_byte_for_byte(tuned, export, tmp_path, encoding):
    text = (tuned / "tuning.jsonl").read_text().replace("\n", "\r\n")
    (tmp_path / "copy").write_bytes(text.encode(encoding))
    assert (
        "matches 6 of 6 tasks"
        in microtune(*export, "--log", tmp_path / "copy", "--require-tuned").stderr
    )
    assert _files(tmp_path / "library") == _files(tuned / "library")


@pytest.mark.slow
def test_a_log_applies_after_retraining_and_hints_at_the_rest(tuned, tmp_path):
    log, retrained = tuned / "tuning.jsonl", tmp_path / "retrained.tflite"
    retrained.write_bytes(small_network(seed=1))
    assert (
        microtune_json("profile", retrained, "--board", NUCLEO, "--log", log)["log"]["matched"] >= 4
    )

    wider = prepare(load_model(small_network(channels=12)), load_board(NUCLEO)).tasks[0]
    stored = read_log(log).records
    best = min(
        (record for record in stored if record.task == stored[0].task),
        key=lambda record: record.seconds,
    )
    hint = History(stored).starting_points(wider, 1)[0]
    assert hint.schedule == best.schedule
    assert len(hint.knobs.items() - best.knobs.items()) <= 1 < len(hint.knobs)


def test_a_log_that_does_not_apply_is_an_error(tuned, export, model_file, tmp_path):
    (tmp_path / "other.tflite").write_bytes(one_layer())
    log = ("--log", tuned / "tuning.jsonl")
    assert "matches none" in refusal("profile", tmp_path / "other.tflite", "--board", NUCLEO, *log)
    assert "tuned for cortex-m4f, not host" in refusal(
        "profile", model_file, "--board", "host", *log
    )
    part = _write(tmp_path / "part", records(tuned)[:6])
    assert "matches 1 of 6 tasks" in microtune(*export, "--log", part).stderr
    assert "no record: DEPTHWISE_CONV_2D" in refusal(*export, "--log", part, "--require-tuned")


def test_hardware_records_outrank_faster_emulated_ones(tuned, model_file, tmp_path):
    emulated = records(tuned)[:6]
    conditions = emulated[0]["conditions"] | {"measured_on": "hardware", "timing": "cycles"}
    real = [
        record | {"conditions": conditions, "seconds": 9.0 - number}
        for number, record in enumerate(emulated[:4])
    ]
    stored = read_log(_write(tmp_path / "mixed", real + emulated)).records
    plan = prepare(load_model(model_file), load_board(NUCLEO))
    assert tuned_build(plan, History(stored)).configs[plan.problem.graph.nodes[0]] == config_of(
        stored[3]
    )


@pytest.mark.slow
def test_winners_that_lose_as_a_whole_stay_rejected(tuned, export, model_file, tmp_path):
    slowest = max(records(tuned)[:6], key=lambda record: record["seconds"])
    flattered = [r | {"seconds": 1e-9} if r == slowest else r for r in records(tuned)[:6]]
    (folder := tmp_path / "again").mkdir()
    log = _write(folder / "tuning.jsonl", flattered)
    run = "run", model_file, "--board", NUCLEO, "--trials", 1, "--out", folder
    for report in (microtune_json(*run), microtune_json(*run)):
        assert report["tuned"] == report["first_guess"] and "no faster" in report["notes"][0]
    assert records(folder)[:6] == flattered and log.read_text().count("rejected") == 1

    microtune("log", "best", log, "--out", tmp_path / "best")
    microtune("log", "merge", log, tmp_path / "best", "--out", tmp_path / "both")
    for each in (log, tmp_path / "best", tmp_path / "both"):
        assert "no faster" in microtune(*export, "--log", each).stderr
        assert _files(tmp_path / "library") == _files(folder / "library")


@pytest.mark.slow
def test_records_from_another_compiler_are_not_reused(tuned, model_file, tmp_path):
    _write(
        tmp_path / "tuning.jsonl",
        [r | {"conditions": r["conditions"] | {"compiler": "gcc 4.9.3"}} for r in records(tuned)],
    )
    assert (
        microtune_json("run", model_file, "--board", NUCLEO, "--trials", 1, "--out", tmp_path)[
            "trials"
        ]["reused"]
        == 0
    )


@pytest.mark.slow
def test_what_cannot_be_applied_is_kept_reported_and_never_run(tuned, model_file, tmp_path):
    first = records(tuned)[0]
    code = f"__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch()"
    odd = [
        first | {"schedule": code},
        first | {"knobs": first["knobs"] | {"unroll": code}},
        first | {"format": 2},
    ]
    before = _write(tmp_path / "tuning.jsonl", [*odd, *records(tuned)]).read_text()
    warnings = microtune(
        "run", model_file, "--board", NUCLEO, "--trials", 7, "--out", tmp_path
    ).stderr
    assert "1 lines of the log" in warnings
    assert (tmp_path / "tuning.jsonl").read_text().startswith(before) and not (
        tmp_path / "ran"
    ).exists()


def test_an_autotvm_log_is_refused_by_name(export):
    assert "is an AutoTVM log" in refusal(*export, "--log", needs.shared("notes/autotvm.log.txt"))


def test_show_merge_and_best(tuned, export, tmp_path):
    log, everything = tuned / "tuning.jsonl", records(tuned)
    shown = microtune_json("log", "show", log)["tasks"]
    assert sum(task["trials"] for task in shown) == len(everything)
    assert shown[0]["best_us"] == 1e6 * min(record["seconds"] for record in everything[:6])
    assert "CONV_2D 10x12x3 -> 10x12x8" in microtune("log", "show", log).stdout

    halves = _write(tmp_path / "a", everything[:20]), _write(tmp_path / "b", everything[10:])
    microtune("log", "merge", *halves, "--out", tmp_path / "tuning.jsonl")
    assert records(tmp_path) == everything
    assert "would be lost" in refusal("log", "best", log, "--out", tmp_path / "tuning.jsonl")

    microtune("log", "best", log, "--out", tmp_path / "best")
    assert len(read_log(tmp_path / "best").records) < len(everything)
    microtune(*export, "--log", tmp_path / "best", "--require-tuned")
    assert _files(tmp_path / "library") == _files(tuned / "library")


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--max-ram", "--max-flash"])
def test_a_limit_is_kept_and_the_smallest_that_is_named_works(tuned, model_file, tmp_path, flag):
    shutil.copy(tuned / "tuning.jsonl", tmp_path)
    run = ("run", model_file, "--board", NUCLEO, "--trials", 2, "--out", tmp_path)
    smallest = int(
        re.search(r"needs ([\d,]+) bytes.* allows 1,024", refusal(*run, flag, "1K"))[1].replace(
            ",", ""
        )
    )
    size = f"{flag.removeprefix('--max-')}_bytes"
    limited, free = (
        microtune_json(*run, flag, smallest)["tuned"],
        json.loads((tuned / "report.json").read_text())["tuned"],
    )
    assert (
        limited[size] <= smallest
        and limited[size] < free[size]
        and limited["cycles"] > free["cycles"]
    )


@pytest.mark.slow
def test_records_from_a_tighter_limit_do_not_displace_a_much_faster_first_guess(tmp_path):
    (model := tmp_path / "layer.tflite").write_bytes(one_layer())
    profile = ("profile", model, "--board", NUCLEO)
    least = re.search(r"needs ([\d,]+) bytes", refusal(*profile, "--max-ram", 16))[1]
    tight = ("--max-ram", least.replace(",", ""), "--trials", 2, "--out", tmp_path)
    slow = microtune_json("run", *profile[1:], *tight)["tuned"]["cycles"]
    with_log = microtune_json(*profile, "--log", tmp_path / "tuning.jsonl")
    assert with_log["cycles"] == microtune_json(*profile)["cycles"] < slow / 1.1
