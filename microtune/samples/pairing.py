"""Which rows of a list of labels belong to which samples, where the list has ids."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from microtune.errors import InputError
from microtune.samples.columns import is_index, is_named_times_or_ids
from microtune.samples.ids import BY_ENDING, BY_NUMBER, Matcher, is_number, number_in
from microtune.samples.reader import Samples
from microtune.samples.source import InputOptions

_BY_ORDER = "If the rows are in the samples' order, give --labels-by order."


@dataclass(frozen=True)
class IdColumn:
    """A column that may have ids."""

    heading: str | None
    cells: list[str]
    place: int = 0

    @cached_property
    def is_named(self) -> bool:
        return self.heading is not None and is_named_times_or_ids(self.heading, self.cells)

    @property
    def is_index(self) -> bool:
        return self.heading is not None and is_index(self.heading)

    @cached_property
    def is_numeric(self) -> bool:
        return all(map(is_number, self.cells))

    @property
    def numbers(self) -> list[int]:
        """The number in each id, if each has one of its own."""
        found = [number for number in map(number_in, self.cells) if number is not None]
        return found if len(set(found)) == len(self.cells) else []


@dataclass(frozen=True)
class Pair:
    """The rows that list a file or a sample, and how many samples that is."""

    rows: list[int]
    samples: int


def rows_by_id(
    path: Path, columns: Sequence[IdColumn], samples: Samples, options: InputOptions
) -> tuple[IdColumn, list[Pair]] | None:
    """In the samples' order. None if the rows go by their order."""
    if options.labels_by == "order":
        return None
    found = _by_name(path, columns, samples) or _by_row_number(path, columns, samples, options)
    if not found and options.labels_by == "id":
        raise InputError(
            f"{path} has no column of ids that match the samples.",
            "List the files' names, or the ids in the samples' own column.",
        )
    return found


def _by_name(
    path: Path, columns: Sequence[IdColumn], samples: Samples
) -> tuple[IdColumn, list[Pair]] | None:
    """By the samples' own ids, or else by the names of their files."""
    if not columns:
        return None
    sources = samples.sources[0]
    own = [name for source in sources if source.ids for name in source.ids()]
    ways = [(own, [1] * len(own), columns)] if len(set(own)) == len(samples) else []
    # Numbers for each of many samples in a file are not the numbers of the files.
    are_files = len(sources) == len(samples) or len(columns[0].cells) != len(samples)
    for_files = [x for x in columns if not x.is_numeric or (are_files and len(sources) > 1)]
    ways += [([str(x.path.absolute()) for x in sources], [x.count for x in sources], for_files)]
    for names, counts, candidates in ways:
        matcher = Matcher(names)
        matches = [(column, _matches(column, matcher)) for column in candidates]
        keys = [(column, rows) for column, rows in matches if _is_key(column, rows, len(names))]
        if keys:
            column, rows = max(keys, key=lambda key: _merit(*key))
            _require_one_each(path, column, rows, names)
            return column, [Pair(rows[i], count) for i, count in enumerate(counts)]
    return None


def _matches(column: IdColumn, matcher: Matcher) -> dict[int, list[int]]:
    """Each sample's rows. An id that fits many samples is for those that no closer id fits."""
    rows_of = defaultdict[str, list[int]](list)
    for row, cell in enumerate(column.cells):
        rows_of[cell].append(row)
    matches = defaultdict[int, list[int]](list)
    found = [(*matcher.find(cell), rows) for cell, rows in rows_of.items()]
    closest: dict[int, int] = {}
    for closeness, positions, rows in sorted(found, key=lambda each: -each[0]):
        if closeness == BY_NUMBER and not (column.is_named or column.is_numeric):
            continue  # The class c7 does not name 7.png.
        for position in [i for i in positions if i not in matches] or positions:
            # A rough match is for some other file, if this one is listed in full.
            if closeness > BY_ENDING or closest.get(position, closeness) == closeness:
                matches[position] += rows
                closest.setdefault(position, closeness)
    return matches


def _is_key(column: IdColumn, matches: dict[int, list[int]], count: int) -> bool:
    if column.is_index and column.is_numeric:
        # pandas numbers rows whatever they are, so its index may fit some samples by chance.
        return len(matches) == count
    if column.is_named:
        return bool(matches)
    if column.is_numeric:  # It may be a column of classes or values.
        return len(matches) > max(count / 2, 2) and 2 * len(set(column.cells)) > len(column.cells)
    return bool(matches) and not all(map(_is_decimal, column.cells))


def _is_decimal(cell: str) -> bool:
    return not cell.strip("0123456789.,+-eE")


def _merit(column: IdColumn, matches: dict[int, list[int]]) -> tuple[bool, bool, int, bool]:
    """Names beat numbers, which may only count the rows."""
    is_distinct = 2 * len(set(column.cells)) > len(column.cells)
    return is_distinct and not column.is_numeric, not column.is_index, len(matches), column.is_named


def _require_one_each(
    path: Path, column: IdColumn, matches: dict[int, list[int]], names: Sequence[str]
) -> None:
    owners: dict[int, str] = {}
    for position, name in enumerate(names):
        if position not in matches:
            raise InputError(
                f"{path} has no label for {name}.", f"Add one, or remove the sample. {_BY_ORDER}"
            )
        row = matches[position][0]
        if owners.setdefault(row, name) != name:
            raise InputError(
                f"{column.cells[row]!r} in {path} could be {owners[row]} or {name}.",
                f"List each file with its folder and suffix. {_BY_ORDER}",
            )


def _by_row_number(
    path: Path, columns: Sequence[IdColumn], samples: Samples, options: InputOptions
) -> tuple[IdColumn, list[Pair]] | None:
    """For ids that name no sample. If sorted they are ignored, and if shuffled they may be the
    samples' numbers."""
    sources = samples.sources[0]
    has_names = len(sources) == len(samples) > 1 or any(source.ids for source in sources)
    for column in columns:
        numbers, is_named = column.numbers, column.is_named and not column.is_index
        if len(column.cells) != len(samples) or (numbers and numbers == sorted(numbers)):
            continue
        is_count = bool(numbers) and max(numbers) - min(numbers) == len(numbers) - 1
        if is_count and min(numbers) < 2 and (options.labels_by or (is_named and not has_names)):
            rows = sorted(range(len(numbers)), key=numbers.__getitem__)
            return column, [Pair([row], 1) for row in rows]
        is_shuffled = is_count and (column.is_named or (column.heading is None and numbers[2:]))
        is_unmatched = is_named and has_names and column.cells != sorted(column.cells)
        is_repeated = (
            is_named
            and column.heading in ("id", "Id", "ID")
            and len(set(column.cells)) < len(samples)
        )
        if is_shuffled or is_unmatched or is_repeated:
            raise InputError(
                f"{path} has ids such as {column.cells[0]!r}, which are out of order or repeated,"
                " and name no sample.",
                f"{_BY_ORDER} If they number the samples from 0 or 1, give --labels-by id.",
            )
    return None
