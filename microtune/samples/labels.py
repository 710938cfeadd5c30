"""The right answer for each sample: from an array, a column of text, or the names of folders."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from microtune.errors import InputError
from microtune.files import decode_text
from microtune.samples.arrays import Array, archived_arrays, as_text, ids_in
from microtune.samples.columns import is_index, names_ids, names_times
from microtune.samples.formats import format_of, named_format
from microtune.samples.number_table import NumberTable
from microtune.samples.pairing import IdColumn, Pair, rows_by_id
from microtune.samples.reader import Samples, reporting_failure
from microtune.samples.source import InputOptions, Source
from microtune.samples.table import Table

_Read = Callable[[], Iterator[Sequence[str] | np.ndarray]]


@dataclass(frozen=True)
class Labels:
    """A flat array for each sample, of numbers or else of names. They are read as they are used."""

    origin: Path
    read: _Read
    folders: frozenset[str] = frozenset()  # Their names, if the labels are those.

    def __iter__(self) -> Iterator[np.ndarray]:
        with reporting_failure(self.origin):
            yield from map(_typed, self.read())


def _typed(label: Sequence[str] | np.ndarray) -> np.ndarray:
    array = np.asarray(label)
    if array.dtype.kind not in "SU":
        return array.astype(np.float64)
    text = np.array([*map(decode_text, array.tolist())]) if array.dtype.kind == "S" else array
    try:
        numbers = np.strings.replace(text, ",", ".").astype(np.float64)
    except ValueError:
        return text
    return numbers if np.isfinite(numbers).all() else text  # "Nan" and "Infinity" may be names.


def open_labels(path: Path | None, samples: Samples, options: InputOptions) -> Labels | None:
    """From a file of their own, or else from the samples' files or folders, if they have any."""
    sources = samples.sources[0]
    if path and not any(map(path.resolve().__eq__, map(Path.resolve, samples.paths))):
        with reporting_failure(path):
            return Labels(path, _from_file(path, samples, options))
    inside = [_inside(source, options) for source in sources]
    if all(inside):
        return Labels(samples.paths[0], lambda: (x for read in inside if read for x in read()))
    if (path and not path.is_dir()) or options.label_column:
        raise InputError(
            f"{samples.paths[0]} has no column or array {options.label_column or 'label'!r}.",
            "Name the one that holds the labels with --label-column.",
        )
    if names := _folder_names(samples.paths[0], sources):
        return Labels(
            samples.paths[0],
            lambda: _repeated(([name] for name in names), sources),
            frozenset(names),
        )
    return None


def _repeated(labels: Iterator[list[str]], sources: Sequence[Source]) -> Iterator[list[str]]:
    for label, source in zip(labels, sources, strict=True):
        yield from itertools.repeat(label, source.count)


def _folder_names(root: Path, sources: Sequence[Source]) -> list[str] | None:
    """Each file's class is the first folder on its way that not all the files are in."""
    if not root.is_dir() or not all(source.path.is_relative_to(root) for source in sources):
        return None
    ways = [source.path.relative_to(root).parts[:-1] for source in sources]
    levels = list(zip(*ways, strict=False))
    return next((list(names) for names in levels if len(set(names)) > 1), None) or (
        list(levels[-1]) if levels else None
    )


def _inside(source: Source, options: InputOptions) -> _Read | None:
    """The labels that a file of samples holds itself."""
    kind = format_of(source.path, is_stored=True) if source.path.is_file() else None
    if kind == "npz":
        arrays = archived_arrays(source.path)
        found = options.label_in(list(arrays)) if len(arrays) > 1 else None
        return None if found is None else _from_array([*arrays.values()][found], source.count)
    if kind != "text" or (table := NumberTable(source.path, options)).label_column is None:
        return None
    column, rows_each = table.label_column, max(sum(1 for _ in table.rows()) // source.count, 1)

    def read() -> Iterator[list[str]]:
        """A sample that takes many rows has the commonest of their labels."""
        cells = (row[column] for _, row in table.rows())
        while votes := Counter(itertools.islice(cells, rows_each)):
            yield [votes.most_common(1)[0][0]]

    return read


def _from_file(path: Path, samples: Samples, options: InputOptions) -> _Read:
    kind = format_of(path)
    if kind == "npy":
        return _from_array(Array(path), len(samples))
    if kind == "npz":
        arrays = archived_arrays(path)
        name = ids_in(arrays)
        ids = [IdColumn(name, as_text(arrays.pop(name)))] if name else []
        found = 0 if len(arrays) == 1 else options.label_in(list(arrays))
        if found is None:
            raise _no_column(path, list(arrays))
        array = [*arrays.values()][found]
        if paired := rows_by_id(path, ids, samples, options):
            labels = list(_from_array(array, len(ids[0].cells))())
            return _paired(path, labels, *paired)
        return _from_array(array, len(samples))
    if kind == "text":
        return _from_table(Table(path), samples, options)
    raise InputError(f"{path} cannot hold labels.", "Give a .npy, .npz, CSV or text file.")


def _from_array(array: Array, count: int) -> _Read:
    if array.dtype.kind not in "biufSU" or not array.size:
        raise InputError(f"{array.path} holds neither numbers nor names.")
    if count > 1 and (held := next((size for size in array.shape if size > 1), 1)) != count:
        raise _miscounted(array.path, held, count)
    return lambda: array.pieces(array.size // count)


def _from_table(table: Table, samples: Samples, options: InputOptions) -> _Read:
    head = [cells for _, cells in itertools.islice(table.rows(), 100)]
    if not head:
        raise _miscounted(table.path, 0, len(samples))
    width = Counter(map(len, reversed(head))).most_common(1)[0][0]
    start = next(number for number, cells in enumerate(head) if len(cells) == width)  # Past titles.
    if start and options.label_in(head[start - 1][width:]) is not None:
        raise InputError(f"The column of labels in {table.path} is empty.", "Fill it in.")
    first, column = head[start], options.label_in(head[start])
    start += column is not None
    column = options.label_at(width) if column is None else column

    def rows() -> Iterator[list[str]]:
        for line, cells in itertools.islice(table.rows(), start, None):
            if len(cells) != width:
                raise InputError(
                    f"Line {line} of {table.path} has {len(cells)} cells, not {width}."
                )
            yield cells

    is_headed = head[start - 1] is first if start else False
    if not is_headed and width > 1 and _is_header(first, head[start + 1 :]):
        start, is_headed = start + 1, True
    held = sum(1 for _ in rows())
    if held == 1 and width == len(samples) and not is_headed:
        return lambda: ([cell] for cell in next(rows()))
    if held == len(samples) + 1 and not is_headed:
        # A header has a word that no row below it has.
        has_word = _typed(first).dtype.kind == "U"
        is_alone = not any(cells == first for cells in itertools.islice(rows(), 1, None))
        if options.first_row == "header" or (width == 1 and has_word and is_alone):
            start, held = start + 1, held - 1
    if column is None and (options.label_column or [*map(str.lower, first)] == ["id"]):
        raise _no_column(table.path, first)

    # A wide table has the output's values, and could have ids only at its ends.
    places = [i for i in range(width) if i != column and (width < 16 or i in (0, 1, width - 1))]
    if is_headed:
        places += [i for i in range(width) if i not in (column, *places) and names_ids(first[i])]
    ids = [
        IdColumn(first[i] if is_headed else None, [cells[i] for cells in rows()], i)
        for i in places
        if width > 1
    ]
    paired = rows_by_id(table.path, ids, samples, options)
    no_labels = [each.place for each in ids if each.is_named or (paired and each is paired[0])]
    kept = [i for i in range(width) if i not in no_labels] if column is None else [column]
    # In id,name the names are the labels.
    kept = kept or [i for i in range(width) if not paired or i != paired[0].place][-1:]
    if paired:
        return _paired(table.path, [[cells[i] for i in kept] for cells in rows()], *paired)
    if held != len(samples):
        raise _miscounted(table.path, held, len(samples))
    return lambda: ([cells[i] for i in kept] for cells in rows())


def _is_header(first: list[str], below: list[list[str]]) -> bool:
    """Whether a cell of the first row names ids, or is a word above a column of numbers."""
    if first[0].lower() not in ("", "id") and any(
        x.isdigit() or named_format(Path(x)) for x in first
    ):
        return False  # In a.wav,no the second word is a label.
    for place, cell in enumerate(first):
        column = [cells[place] for cells in below if len(cells) == len(first)]
        if not column or cell in column:
            continue
        if is_index(cell):
            return True
        is_plain_word = not any(character.isdigit() or character in "./" for character in cell)
        if is_plain_word and (names_ids(cell) or names_times(cell)):
            return True
        if _typed([cell]).dtype.kind == "U" != _typed(column).dtype.kind:
            return True
    return False


def _paired(
    path: Path, labels: Sequence[Sequence[str] | np.ndarray], ids: IdColumn, pairs: Sequence[Pair]
) -> _Read:
    for pair in pairs:
        given = [labels[row] for row in pair.rows]
        for other in given[1:]:
            if not np.array_equal(_typed(given[0]), _typed(other)):
                one, two = (" ".join(map(str, label[:8])) for label in (given[0], other))
                raise InputError(
                    f"{path} lists {ids.cells[pair.rows[0]]} twice, with the labels {one} and"
                    f" {two}.",
                    "Delete the wrong row. If the rows are for the samples in order, give"
                    " --labels-by order.",
                )
    return lambda: (labels[pair.rows[0]] for pair in pairs for _ in range(pair.samples))


def _no_column(path: Path, names: Sequence[str]) -> InputError:
    return InputError(
        f"It is not clear where {path} has its labels. It has: {', '.join(names[:12])}.",
        "Name one with --label-column.",
    )


def _miscounted(path: Path, held: int, count: int) -> InputError:
    return InputError(
        f"{path} has {held:,} labels, and there are {count:,} samples.",
        "Give one label for each sample, in the same order. For a header of numbers, give"
        " --first-row header. For the names of classes, use --classes.",
    )
