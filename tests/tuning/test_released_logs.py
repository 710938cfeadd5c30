"""Logs that the releases wrote. Never regenerate them: they stand for the logs that users have."""

import json
from pathlib import Path

import pytest

from microtune.errors import LogError
from microtune.jobs.builds import choose_build
from microtune.planning.limits import Limits
from microtune.tuning.log import read_log
from tests.support import models
from tests.support.devices import NUCLEO

FOLDER, SLOW = Path(__file__).parent, pytest.mark.slow
EVERY_FAMILY, SECOND = "format_1_every_family.jsonl", "format_1_second_release.jsonl"


@pytest.mark.parametrize("name", ["format_1.jsonl", EVERY_FAMILY, SECOND])
def test_every_line_is_read_and_written_back_whole(name):
    stored, lines = read_log(FOLDER / name), (FOLDER / name).read_text().splitlines()
    assert not stored.other_lines
    assert list(map(json.loads, stored.lines())) == list(map(json.loads, lines))


@pytest.mark.parametrize(
    ("name", "make", "profile"),
    [
        ("format_1.jsonl", models.small_network, f"extends: {NUCLEO}"),
        (SECOND, models.small_network, f"extends: {NUCLEO}"),
        pytest.param(EVERY_FAMILY, models.every_family, f"extends: {NUCLEO}", marks=SLOW),
        pytest.param(EVERY_FAMILY, models.every_family, "extends: host", marks=SLOW),
    ],
)
def test_it_covers_every_task_and_old_emulated_winners_give_way(name, make, profile, tmp_path):
    (board := tmp_path / "board.yaml").write_text(profile)
    chosen = choose_build(make(), board, log=FOLDER / name, require_tuned=True)
    assert chosen.kind == "tuned"
    if "host" not in profile:
        assert list(chosen.build.configs.values()) == list(
            choose_build(make(), board).build.configs.values()
        )


@pytest.mark.parametrize("limit", [3500, 4500])
def test_a_log_that_is_required_gets_the_chain_that_it_has(limit):
    model, log = models.wide_in_the_middle(), FOLDER / SECOND
    chosen = choose_build(model, NUCLEO, log=log, limits=Limits(limit), require_tuned=True)
    assert [call.node.kind for call in chosen.build.library.plan.calls] == ["CHAIN"]


@SLOW
def test_a_layer_that_could_not_be_tuned_then_asks_for_another_run(tmp_path):
    (board := tmp_path / "board.yaml").write_text(f"extends: {NUCLEO}\ncpu: cortex-m3")
    with pytest.raises(LogError, match=r"no record:\n  ADD 10x12x16 -> 10x12x16\nRun .* again"):
        choose_build(models.every_family(), board, log=FOLDER / EVERY_FAMILY, require_tuned=True)
