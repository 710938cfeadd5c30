"""Samples in CSV or other text: one in each row, or one in each run of rows."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from microtune.errors import InputError
from microtune.model.graph import Tensor
from microtune.samples.columns import names_ids, names_times
from microtune.samples.number_table import NumberTable
from microtune.samples.source import (
    InputOptions,
    Source,
    described,
    expectation,
    long_axes,
    names_of,
)
from microtune.samples.values import number_decoder


def text_sources(path: Path, inputs: Sequence[Tensor], options: InputOptions) -> list[Source]:
    table = NumberTable(path, options)
    if len(inputs) == 1:
        each = [_data_columns(table, inputs[0], options)]
    else:
        each = _columns_of_each(table, inputs)
    used = sorted(itertools.chain(*each))
    table.check_first_row(used)
    spare = sorted(set(table.columns).difference(used))
    table.check_times_and_ids(spare)
    return [
        _source(table, columns, spare, tensor, options)
        for columns, tensor in zip(each, inputs, strict=True)
    ]


def _is_in_order(width: int, tensor: Tensor, options: InputOptions) -> bool:
    """Whether rows of this width fill the tensor's last axes."""
    axes = long_axes(tensor.shape)
    if options.column_axis == "first" and len(axes) == 2:
        return False
    return width in (math.prod(axes[start:]) for start in range(len(axes) + 1))


def _is_transposed(width: int, tensor: Tensor, options: InputOptions) -> bool:
    """A log has a row for each instant, even where the model puts its few channels first."""
    axes = long_axes(tensor.shape)
    if len(axes) != 2 or width != axes[0]:
        return False
    return options.column_axis == "first" if options.column_axis else axes[0] < axes[1]


def _data_columns(table: NumberTable, tensor: Tensor, options: InputOptions) -> list[int]:
    """The table's columns, less those of times or ids if the tensor has no room for them."""
    width, axes = len(table.columns), long_axes(tensor.shape)
    is_in_order = _is_in_order(width, tensor, options)
    is_settled = options.column_axis or table.skipped
    if is_in_order and (is_settled or not _is_transposed(width - 1, tensor, options)):
        return table.columns
    spare = table.times_and_ids()
    rest = [column for column in table.columns if column not in spare]
    if is_in_order or _is_transposed(width, tensor, options):
        # Every column has a place, but perhaps only because one of them is the time.
        is_doubtful = len(spare) == 1 and (bool(table.header) or spare == table.columns[:1])
        if not is_doubtful:  # One reading transposes the table, so slight evidence is enough.
            is_doubtful = bool(spare := table.doubtful_channels(axes[1]))
        if is_doubtful and not is_settled:
            raise InputError(
                f"{table.path} fits {described(tensor)} only if {_called(table, spare)} is data,"
                " and that looks like times or ids.",
                f"If it is data, give --column-axis {'last' if is_in_order else 'first'}."
                f" If not, give --skip-column {spare[0] + 1}.",
            )
        return table.columns
    if len(spare) > 1 and not table.has_names:
        return table.columns  # Several columns that rise are more likely to be data.
    if len(rest) == 1 and len(axes) > 1:
        return table.columns  # One column fits any tensor, so that proves nothing.
    fits = _is_in_order(len(rest), tensor, options) or _is_transposed(len(rest), tensor, options)
    return rest if fits else table.columns


def _columns_of_each(table: NumberTable, inputs: Sequence[Tensor]) -> list[list[int]]:
    """With several inputs, a header names each column's input, as in `gyro` or `gyro_x`."""
    if table.has_names:
        owners = [_owner(table, table.header[column], inputs) for column in table.columns]
        columns = table.columns
    else:
        owners = [number for number, tensor in enumerate(inputs) for _ in range(tensor.size)]
        spare = table.times_and_ids() if len(table.columns) == len(owners) + 1 else []
        columns = [column for column in table.columns if column not in spare]
        if len(owners) != len(columns):
            raise _misfit(table, table.columns, inputs)
    pairs = list(zip(columns, owners, strict=True))
    return [[column for column, owner in pairs if owner == i] for i in range(len(inputs))]


def _owner(table: NumberTable, heading: str, inputs: Sequence[Tensor]) -> int | None:
    """None for a column of times or ids."""
    matches = [
        (len(name), number)
        for number, tensor in enumerate(inputs)
        for name in names_of(tensor, number)
        if re.match(rf"{re.escape(name)}($|[\W_\d])", heading, re.I)
    ]
    if not matches and (names_times(heading) or names_ids(heading)):
        return None
    if not matches:
        raise InputError(
            f"The column {heading!r} in {table.path} matches no input.",
            f"Start each column's name with its input's, or give --skip-column."
            f" {expectation(inputs)}",
        )
    return max(matches)[1]


def _source(
    table: NumberTable, columns: list[int], spare: list[int], tensor: Tensor, options: InputOptions
) -> Source:
    width = len(columns)
    is_in_order = _is_in_order(width, tensor, options)
    is_transposed = _is_transposed(width, tensor, options)
    rows, is_whole = 0, True
    for values in table.numbers(columns):
        rows, is_whole = rows + 1, is_whole and bool((values == np.floor(values)).all())
        if rows > 1 and not (is_in_order or is_transposed):
            raise _misfit(table, columns, [tensor])
    if not width or rows * width % tensor.size:
        raise _misfit(table, columns, [tensor], f"{rows:,} row{'s' * (rows > 1)} of ")
    decode = number_decoder(table.path, tensor, options, np.dtype(np.float64), is_whole)

    def read() -> Iterator[np.ndarray]:
        pending = []
        for values in table.numbers(columns):
            pending.append(values)
            if len(pending) * width >= tensor.size:
                block, pending = np.array(pending), []
                yield from decode(block.T if is_transposed else block).reshape(-1, tensor.size)

    names = _headings(table, columns)
    notes = {
        f"Below the header, columns were taken in this order: {names}.": bool(names),
        f"As times or ids, {_called(table, spare)} was left out.": bool(spare),
        f"The table was transposed: each column is one of the {width} channels of"
        f" {described(tensor)}.": is_transposed,
    }
    return Source(
        table.path,
        rows * width // tensor.size,
        read,
        tuple(filter(notes.__getitem__, notes)),
        unscaled="text" if options.range else None,
        ids=_ids(table, spare, tensor.size // width),
        headings=tuple(table.header[column].lower() for column in columns if table.header),
    )


def _ids(table: NumberTable, spare: list[int], rows_each: int) -> Callable[[], list[str]] | None:
    """Reads each sample's id from its first row."""
    columns = [*spare, *table.skipped, *([] if table.index is None else [table.index])]
    if not columns or not rows_each:
        return None
    column = next((i for i in columns if table.header and names_ids(table.header[i])), columns[0])
    return lambda: [row[column] for _, row in itertools.islice(table.rows(), 0, None, rows_each)]


def _called(table: NumberTable, columns: list[int]) -> str:
    names = (repr(table.header[i][:20]) if table.has_names else str(i + 1) for i in columns)
    return f"column {' and '.join(names)}"


def _headings(table: NumberTable, columns: list[int]) -> str:
    if not table.header:
        return ""
    names = [table.header[column][:20] for column in columns]
    return ", ".join(names if len(names) < 9 else [*names[:6], "...", names[-1]])


def _misfit(
    table: NumberTable, columns: list[int], inputs: Sequence[Tensor], rows: str = "rows of "
) -> InputError:
    names, axes = _headings(table, columns), long_axes(inputs[0].shape)
    remedy = (
        "Leave out a column of times or ids with --skip-column, one of labels with --label-column,"
        " and a header of numbers with --first-row header. Write decimals with a point."
    )
    if len(axes) == 2 and axes[0] == len(columns):
        remedy += " To transpose the table, give --column-axis first."
    return InputError(
        f"{table.path} has {rows}{len(columns):,} numbers{f' ({names})' * bool(names)}, and a"
        f" sample has {sum(tensor.size for tensor in inputs):,}. {expectation(inputs)}",
        remedy,
    )
