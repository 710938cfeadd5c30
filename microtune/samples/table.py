"""CSV and other text as rows of cells, without the titles, comments and empty rows around them."""

import csv
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from microtune.errors import InputError
from microtune.files import open_text

MAX_LINE_CHARACTERS = 2**22
_FLAGS = {"false": "0", "true": "1"}
_SEPARATORS = "\t;|, "  # The earlier wins a tie. A space stands for any run of white space.
_HEAD_CHARACTERS = 2**16
_MOST_TITLE_ROWS = 100
# A comment, unless it is a spreadsheet's error value such as #N/A.
_COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|//|```)")
_NUMBER = re.compile(r"\s*[-+]?(\d+(\.\d*|,\d+)?|[.,]\d+)(e[-+]?\d+)?\s*", re.I)
# What a cell of data looks like, even a damaged one. Such a row must never pass for a header.
_VALUE = re.compile(r"[\W_]*\d[\W\de_]*|[-+]?(nan|inf\w*)|#?n/?a|#\S+[!?]|null|true|false", re.I)


class Table:
    """Only the start of the file is read until `rows` is called."""

    def __init__(self, path: Path) -> None:
        self.path = path
        head, room = [], _HEAD_CHARACTERS
        for _, line in itertools.islice(self._lines(), 2 * _MOST_TITLE_ROWS):
            head.append(line[:_HEAD_CHARACTERS])
            if (room := room - len(line)) < 0 and len(head) > 2:
                break
        self._separator = max(_SEPARATORS, key=lambda separator: _fitness(head, separator))

    def _lines(self) -> Iterator[tuple[int, str]]:
        with open_text(self.path) as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"Line {number} of {self.path} is over the limit of"
                        f" {MAX_LINE_CHARACTERS:,} characters.",
                        "Put one sample on each line, or save the data as .npy.",
                    )
                if (line := line.strip("\ufeff\0\x1a\n")).strip() and not _COMMENT.match(line):
                    yield number, line

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, after its line number. Empty cells at its end are dropped."""
        for number, line in self._lines():
            try:
                cells = _cells(line, self._separator)
            except csv.Error as error:
                raise InputError(f"Line {number} of {self.path} is not CSV: {error}.") from None
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells

    def start(self) -> tuple[list[str], int, list[str]]:
        """The header of words, if any, and the first row of numbers after its line number."""
        above: list[list[str]] = []
        for number, cells in itertools.islice(self.rows(), _MOST_TITLE_ROWS):
            if 2 * sum(map(bool, map(_VALUE.fullmatch, cells[:999]))) < len(cells[:999]):
                above.append(cells)
                continue
            as_wide = [row for row in above if len(row) == len(cells)]
            return (as_wide or above or [[]])[-1], number, cells
        raise InputError(
            f"{self.path} has no rows of numbers.",
            "Separate the numbers with commas, semicolons, tabs or spaces, one sample on a line.",
        )


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.split())
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return list(map(str.strip, cells))


def _fitness(lines: Iterable[str], separator: str) -> tuple[int, int]:
    """How many numbers splitting at the separator gives, and then how many cells.

    Spaces that divide few of the lines are more likely to be part of their text.
    """
    try:
        rows = [_cells(line, separator) for line in lines]
    except csv.Error:
        return -1, 0
    cells = [cell for row in rows for cell in row]
    numbers = sum(len(cell) < 99 and bool(_NUMBER.fullmatch(cell)) for cell in cells)
    if separator == " " and 2 * sum(len(row) > 1 for row in rows) < len(rows):
        numbers = sum(bool(_NUMBER.fullmatch(row[0][:99])) for row in rows if len(row) == 1)
    return numbers, len(cells) * (separator != " " and not numbers)


def as_number(cell: str) -> float:
    """NaN if it is none."""
    try:
        return float(_FLAGS.get(cell.lower(), cell).replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return math.nan
