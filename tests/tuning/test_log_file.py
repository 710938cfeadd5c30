"""The log as a file: whatever happened to it, no whole record is lost."""

import json
import random
import sys
from pathlib import Path

import pytest

from microtune.errors import LogError
from microtune.tuning.log import append_records, prepare_for_appending, read_log, set_rejected
from microtune.tuning.log_tools import trimmed
from tests.support.cli import microtune, microtune_json
from tests.support.devices import NUCLEO

RELEASED = Path(__file__).with_name("format_1.jsonl")
LINES, RECORDS = RELEASED.read_text().splitlines(), read_log(RELEASED).records


@pytest.fixture
def log(tmp_path):
    return tmp_path / "tuning.jsonl"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n", "\x85", "\u2028", ""])
def test_any_line_ends_and_encoding(log, end, encoding):
    log.write_bytes(end.join(LINES).encode(encoding))
    assert prepare_for_appending(log).records == RECORDS
    append_records(log, RECORDS[:1])
    set_rejected(log, {"build"})
    set_rejected(log, set())
    found = read_log(log)
    assert (found.records, found.other_lines, found.rejected) == (RECORDS + RECORDS[:1], [], set())


@pytest.mark.slow
def test_a_run_reuses_a_log_with_carriage_returns(log, model_file):
    run = ("run", model_file, "--board", NUCLEO, "--out", log.parent, "--trials")
    measured = microtune_json(*run, 1)["trials"]["measured"]
    log.write_bytes(saved := log.read_bytes().replace(b"\n", b"\r"))
    assert microtune_json(*run, 0)["trials"]["reused"] == measured
    assert log.read_bytes() == saved


@pytest.mark.parametrize("end", ["\n", "\r"])
def test_only_a_torn_last_line_is_dropped(log, end):
    whole = (LINES[0] + end).encode()
    for length in range(1, len(LINES[1])):
        log.write_bytes(whole + LINES[1][:length].encode() + bytes(length % 3))
        prepare_for_appending(log)
        assert log.read_bytes() == whole


@pytest.mark.parametrize(
    "last", [LINES[1][:50] + LINES[2], LINES[1] + " caf\xe9", LINES[1].replace(",", ";", 5), "note"]
)
def test_a_last_line_that_is_damaged_in_another_way_is_kept(log, last):
    log.write_bytes(saved := f"{LINES[0]}\n{last}".encode("latin-1"))
    assert len(prepare_for_appending(log).other_lines) == 1
    assert log.read_bytes() == saved + b"\n"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_a_log_that_is_torn_within_a_character(log, encoding):
    log.write_bytes(f"{LINES[0]}\n{LINES[1][:50]}".encode(encoding)[:-1])
    assert read_log(log).records == prepare_for_appending(log).records == RECORDS[:1]


def test_an_unusable_line_is_explained(log):
    log.write_text(f"{LINES[0]}\n{LINES[1].replace('emulator', 'Emulator')}\n")
    assert "conditions.measured_on: Input should be" in microtune("log", "best", log).stderr


@pytest.mark.parametrize("count", [0, 2])
def test_zeros_from_a_power_cut(log, count):
    log.write_bytes(bytes(701) + "".join(f"{line}\n" for line in LINES[:count]).encode())
    assert prepare_for_appending(log).records == RECORDS[:count]


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_a_linked_log_stays_linked(log, tmp_path):
    (tmp_path / "kept").write_text(LINES[0])
    log.symlink_to(tmp_path / "kept")
    prepare_for_appending(log)
    append_records(log, RECORDS[1:])
    assert read_log(tmp_path / "kept").records == RECORDS


@pytest.mark.parametrize(("size", "message"), [(2**29, "not a tuning log"), (2**31, "the limit")])
def test_a_large_file_is_refused_by_its_start(log, size, message):
    with log.open("wb") as file:
        file.truncate(size)
    with pytest.raises(LogError, match=message):
        prepare_for_appending(log)
    assert log.stat().st_size == size


def test_best_keeps_the_first_guess_and_the_records_that_no_faster_one_matches_in_size(log):
    draw, first = random.Random(0).randrange, json.loads(LINES[0])
    sizes = [(scratch := draw(30), 30 - scratch + draw(12)) for _ in range(400)]
    log.write_text(
        "\n".join(
            json.dumps(first | {"seconds": rank, "scratch_bytes": scratch, "flash_bytes": flash})
            for rank, (scratch, flash) in reversed(list(enumerate(sizes)))
        )
    )
    assert [record.seconds for record in trimmed(log).records] == [len(sizes) - 1] + [
        rank
        for rank, (scratch, flash) in enumerate(sizes)
        if not any(other <= scratch and its <= flash for other, its in sizes[:rank])
    ]
