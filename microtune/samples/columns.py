"""Recognising columns of times and ids, which go with samples but are not data."""

import math
import re
from collections.abc import Sequence

import numpy as np

from microtune.samples.table import as_number

_ID_WORDS = {
    *("id", "ids", "uid", "uuid", "guid", "key", "index", "idx", "unnamed"),
    *("file", "filename", "fname", "filepath", "path", "name"),
}
_ID_NAMES = {"", "#", "i", "n", "no", "nr", "row", "sample", "record", "image", "img", "clip"}
_TIME_WORDS = {"time", "timestamp", "date", "datetime", "epoch", "elapsed", "millis", "micros"}
_TIME_NAMES = {"t", "ts", "tick", "ticks", "step", "frame", "seq", "count", "counter", "utc"}
_TIME_UNITS = {"s", "sec", "secs", "seconds", "ms", "us", "ns"}
_SURE_WORDS = {"id", "uid", "idx", "filename", "timestamp", "date", "datetime"}
_CLASS_WORDS = {"class", "label", "category", "target"}
_FILLERS = {"no", "nr", "num", "number"}
_STAMP = re.compile(r"\d:\d\d|\d[-/.]\w+[-/.]\d|\d{8}T\d")
_CODE = re.compile(r"[^\W\d].*\d|\w\.[a-z]{3,4}$|^[0-9a-f-]{16,}$", re.I)
_SUMMARY = re.compile(r"(grand |sub)?(total|sum|mean|average|avg|median|min|max|std)\W*", re.I)
_FEWEST_EVEN, _FEWEST_RISING = 4, 10  # Rows that it takes to tell a clock from chance.


def _words(heading: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower()
    return re.findall(r"[^\W_]+|#", spaced)


def names_ids(heading: str) -> bool:
    """Such as id, SampleID, file_name or row_no, and the empty heading of pandas's index."""
    words = _words(heading)
    if _CLASS_WORDS.intersection(words) or (heading and not words):  # Such as class_id, or %.
        return False
    stem = " ".join(words[:-1] if words[1:] and words[-1] in _FILLERS else words)
    return stem in _ID_NAMES or bool(_ID_WORDS.intersection(words[:1] + words[-1:]))


def names_times(heading: str) -> bool:
    """Such as Timestamp, time (s), t_ms or seconds."""
    words = _words(heading)
    stem = " ".join(word for word in words if word not in _TIME_UNITS | _FILLERS)
    return bool(_TIME_WORDS.intersection(words)) or stem in _TIME_NAMES or bool(words and not stem)


def is_named_times_or_ids(heading: str, cells: Sequence[str]) -> bool:
    """A vague heading counts only if the cells fit it: t may be a temperature, and n nitrogen."""
    is_id = names_ids(heading)
    if not is_id and not names_times(heading):
        return False
    words, values = _words(heading), list(map(as_number, cells))
    if words in ([], ["time"]) or _SURE_WORDS.intersection(words) or any(map(math.isnan, values)):
        return True
    steps = np.diff(values)
    if (steps >= 0).all() or (steps <= 0).all() or np.mean(steps > 0) > 0.7:  # Clocks restart.
        return True
    return is_id and len(set(values)) == len(values) and all(x % 1 == 0 for x in values)


def is_index(heading: str) -> bool:
    """As pandas writes it."""
    return heading in ("", "Unnamed: 0")


def are_stamps_or_codes(cells: Sequence[str]) -> bool:
    """Text such as 2024-05-01, 10:00:01.5, S017 or a.png."""
    return all(len(cell) < 300 and (_STAMP.search(cell) or _CODE.search(cell)) for cell in cells)


def is_out_of_place(cell: str, first: str) -> bool:
    """Whether a cell such as Total shows that its row is no sample, given the column's first."""
    if any(map(str.isdigit, cell)):
        return False
    return bool(_SUMMARY.fullmatch(cell) or _STAMP.search(first)) or not math.isnan(
        as_number(first)
    )


def is_clock(values: np.ndarray) -> bool:
    """Whether a column counts or keeps time: in even steps, or always forward for many rows."""
    if len(values) < _FEWEST_EVEN or not np.isfinite(values).all():
        return False
    steps = np.diff(values)
    if len(values) >= _FEWEST_RISING:
        is_shuffled_count = bool((np.diff(np.sort(values)) == 1).all())
        return bool((steps > 0).all() or (steps < 0).all()) or is_shuffled_count
    return bool(np.ptp(steps) < 0.1 * abs(steps.mean()))


def may_count(values: np.ndarray, rows_each: int) -> bool:
    """A looser test: a clock that restarts or is coarse, or a number for each sample's rows."""
    steps = np.diff(values)
    if len(values) < _FEWEST_RISING or not np.isfinite(values).all() or not steps.any():
        return False
    if not np.delete(steps, np.s_[rows_each - 1 :: rows_each]).any():
        return bool((values % 1 == 0).all())
    usual = np.median(steps[steps != 0])
    is_usual = np.abs(steps - usual) < 0.25 * abs(usual)
    return bool(is_usual.mean() > 0.9 or (steps.min() == 0 and np.mean(steps > 0) > 0.3))
