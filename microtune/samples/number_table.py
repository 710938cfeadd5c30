"""A table of numbers: its header, its rows, and which of its columns may be data."""

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from microtune.errors import InputError
from microtune.samples.columns import (
    are_stamps_or_codes,
    is_clock,
    is_index,
    is_named_times_or_ids,
    is_out_of_place,
    may_count,
    names_ids,
    names_times,
)
from microtune.samples.headers import is_like_a_header, is_ramp, mostly_ramps
from microtune.samples.source import InputOptions, column_at
from microtune.samples.table import Table, as_number

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_HEAD_ROWS, _HEAD_CELLS = 1000, 2**17
_LONG_COUNT = 8  # A first row that counts 0, 1, 2 this far, unlike the others, is a header.


class NumberTable:
    """A table's rows of data. `columns` leaves out an index, labels and skipped columns."""

    def __init__(self, path: Path, options: InputOptions) -> None:
        self.path, self._table, self._options = path, Table(path), options
        header, self._first_line, first = self._table.start()
        self.width = len(first)
        self.header = header if len(header) == self.width else []
        self._repeated_header = self.header  # Joined files have it again.
        if options.first_row == "header":
            # Where the header is words, the option is for other files of the same command.
            self._has_numbers_above = not self.header or self._is_like_a_header(range(self.width))
        else:
            self._has_numbers_above = not (options.first_row or self.header) and self._is_header()
        if self._has_numbers_above:
            self._skip_first_row(first)
        elif 1 < len(header) != self.width:
            raise self._error(
                self._first_line,
                f"has {self.width} cells, and the header above it has {len(header)}",
                "Give every column a name and a value. Write decimals with a point.",
            )
        self.label_column = options.label_in(self.header)
        if self.label_column is None:
            self.label_column = options.label_at(self.width)
        self.index = 0 if self.header and is_index(self.header[0]) else None
        self.skipped = list(map(self._named, options.skip_columns))
        no_data = (self.label_column, self.index, *self.skipped)
        self.columns = [i for i in range(self.width) if i not in no_data]

    @property
    def has_names(self) -> bool:
        """pandas's 0, 1, 2 name nothing."""
        return not all(heading.isdigit() for heading in self.header if heading)

    def _named(self, name: str) -> int:
        headings = [heading.lower() for heading in self.header]
        if name.lower() in headings and not name.isdigit():
            return headings.index(name.lower())
        if (column := column_at(name, self.width)) is None:
            raise InputError(
                f"{self.path} has no column {name!r}.",
                f"Give --skip-column a heading, or a number from 1 to {self.width}.",
            )
        return column

    @cached_property
    def _head(self) -> list[list[str]]:
        """The first rows, which show what the columns are like."""
        count = max(min(_HEAD_ROWS, _HEAD_CELLS // self.width), 4)
        return [cells for _, cells in itertools.islice(self.rows(), count)]

    def _head_values(self, columns: Sequence[int]) -> np.ndarray:
        return np.array([[as_number(row[column]) for column in columns] for row in self._head])

    def _is_header(self) -> bool:
        """Whether the first row of numbers cannot be a sample."""
        first, *rest = self._head
        if not rest:
            return False
        names = first[not first[0] :]
        if names == list(map(str, range(len(names)))):  # As pandas names columns.
            if not first[0] or (len(names) > 2 and not all(map(str.isdigit, rest[0]))):
                return True
            return len(names) >= _LONG_COUNT and self._is_like_a_header(range(self.width))
        # Such as id,400,405,410,label.
        values = np.array(list(map(as_number, first)))
        words, numbers = np.flatnonzero(np.isnan(values)).tolist(), values[~np.isnan(values)]
        return (
            len(numbers) > 1
            and is_ramp(numbers)
            and any(
                self._is_heading(first[i], i) and all(row[i] != first[i] for row in rest)
                for i in words
            )
        )

    def _is_heading(self, word: str, column: int) -> bool:
        if not word or any(map(str.isdigit, word)):  # A missing value, or an id such as id_7.
            return is_index(word) and column == 0
        is_label = 0 in (self._options.label_in([word]), InputOptions().label_in([word]))
        return is_label or names_ids(word) or names_times(word)

    def _skip_first_row(self, first: list[str]) -> None:
        if all(row == first for row in self._head):
            raise InputError(f"{self.path} has no rows below its header.", "Check --first-row.")
        may_be_a_sample = self.width < _LONG_COUNT and all(map(str.isdigit, first + self._head[1]))
        self.header, self._repeated_header = first, [] if may_be_a_sample else first
        self._first_line = next(itertools.islice(self.rows(), int(may_be_a_sample), None))[0]
        del self._head

    def _is_like_a_header(self, columns: Sequence[int]) -> bool:
        first = np.array([as_number(self._head[0][column]) for column in columns])
        if not mostly_ramps(first[np.isfinite(first)]):  # Most tables need no closer look.
            return False
        values = self._head_values(columns)
        values = values[:, np.isfinite(values).all(axis=0)]
        return bool(values.size) and is_like_a_header(values[0], values[1:], bool(self.header))

    def check_first_row(self, columns: Sequence[int]) -> None:
        """Refuse to guess whether it is a sample."""
        is_settled = self._options.first_row or self._has_numbers_above
        if not is_settled and self._is_like_a_header(columns):
            shown = ", ".join(self._head[0][column][:12] for column in columns[:4])
            raise self._error(
                self._first_line,
                f"({shown}{', ...' * (len(columns) > 4)}) rises or falls steadily and is unlike the"
                " rows below it, so it could be a header",
                "Say which it is with --first-row header or --first-row sample.",
            )

    def times_and_ids(self) -> list[int]:
        """Those of `columns` that look like times or ids, by their headings or else their cells."""
        values, found = self._head_values(self.columns).T, []
        for column, numbers in zip(self.columns, values, strict=True):
            heading = self.header[column] if self.header else "0"
            cells, is_text = [row[column] for row in self._head], np.isnan(numbers).any()
            if is_named_times_or_ids(heading, cells) or (is_text and are_stamps_or_codes(cells)):
                found.append(column)
        # With a heading such as x, a column that rises is a sweep. So it may be in a lone pair.
        if found or len(values) < 3 or self.has_names:
            return found
        clocks = [i for i, numbers in enumerate(values) if is_clock(numbers)]
        if [i for i in clocks if (values[i] % 1 == 0).all()] == [0]:
            clocks = [0]  # A count in front of readings that drift.
        return [self.columns[i] for i in clocks]

    def doubtful_channels(self, rows_each: int) -> list[int]:
        """Those of `columns` that may be times or ids, even on slight evidence."""
        values = self._head_values(self.columns).T
        counting = [i for i, x in zip(self.columns, values, strict=True) if may_count(x, rows_each)]
        named = self.times_and_ids() if self.has_names else []
        return named or (counting if len(counting) < len(self.columns) else [])

    def check_times_and_ids(self, columns: Sequence[int]) -> None:
        """Leaving them out must not turn a row of totals into a sample."""
        for line, row in self.rows() if columns else ():
            for column in columns:
                if is_out_of_place(row[column], self._head[0][column]):
                    raise self._error(
                        line,
                        f"has {row[column][:30]!r} among the times or ids of column {column + 1}",
                        f"Delete the row. If it is a sample, give --skip-column {column + 1}.",
                    )

    def _error(self, line: int, problem: str, remedy: str) -> InputError:
        return InputError(f"Line {line} of {self.path} {problem}.", remedy)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        for line, cells in self._table.rows():
            if line < self._first_line or cells == self._repeated_header:
                continue
            if len(cells) != self.width:
                raise self._error(
                    line,
                    f"has {len(cells)} cells, and line {self._first_line} has {self.width}",
                    f"It starts {cells[0][:30]!r}. Complete the line, or delete it.",
                )
            yield line, cells

    def numbers(self, columns: Sequence[int]) -> Iterator[np.ndarray]:
        """Each row's values. Decimal commas are taken where they cannot separate thousands."""
        with_point, with_comma, is_decimal = None, None, False
        for line, row in self.rows():
            cells = [row[column] for column in columns]
            joined = "".join(cells)
            with_point = with_point or ("." in joined and line)
            if "," in joined:
                with_comma = with_comma or (line, next(cell for cell in cells if "," in cell))
                is_decimal |= any("," in x and not _THOUSANDS.fullmatch(x) for x in cells)
            try:
                values = np.array(list(map(float, cells)))
            except ValueError:
                values = np.array(list(map(as_number, cells)))
            if not np.isfinite(values).all():
                bad = np.isfinite(values).argmin()
                raise self._error(
                    line,
                    f"has {cells[bad][:30]!r} in column {columns[bad] + 1}, which is not a number",
                    "Correct it, or delete the row. Name a column that is no input with"
                    " --label-column or --skip-column. For a header, give --first-row header.",
                )
            yield values
        if with_comma and (with_point or not is_decimal):
            raise self._error(
                with_comma[0],
                f"has {with_comma[1]!r}, whose comma could mark decimals or thousands",
                "Write decimals with a point, and thousands with no separator.",
            )
