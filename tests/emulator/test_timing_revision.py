"""Records made under the first timing rules still apply, and give way to newer ones."""

import json

import pytest

from microtune.tuning.log import read_log
from tests.support.cli import microtune, microtune_json
from tests.support.devices import NUCLEO


@pytest.mark.slow
def test_older_records_do_not_outrank_newer_ones(model_file, tmp_path):
    run = "run", model_file, "--board", NUCLEO, "--trials", 3, "--out", tmp_path
    assert microtune_json(*run)["conditions"]["timing_revision"] > 0
    log = tmp_path / "tuning.jsonl"
    older = [record.model_dump() for record in read_log(log).records]
    for record in older:
        del record["conditions"]["timing_revision"]
        record["seconds"] = 1e-12 / record["seconds"]  # The slowest now looks the fastest.
    older_lines = "".join(json.dumps(record) + "\n" for record in older)

    def exported(text):
        (tmp_path / "other.jsonl").write_text(text)
        options = "--board", NUCLEO, "--log", tmp_path / "other.jsonl", "--require-tuned"
        microtune("export", model_file, *options, "--out", tmp_path / "exported")
        return {path.name: path.read_bytes() for path in (tmp_path / "exported").glob("*.[cS]")}

    newer = exported(log.read_text())
    assert exported(log.read_text() + older_lines) == newer != exported(older_lines)
