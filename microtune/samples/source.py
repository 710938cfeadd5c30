"""What the readers of all formats share."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from microtune.errors import InputError
from microtune.model.graph import Tensor

_LABEL_NAMES = ("label", "labels", "class", "target")


@dataclass(frozen=True)
class InputOptions:
    """How to read data files, where they leave it open.

    `values` says whether numbers are real values, or the integers that a quantised tensor stores.
    `range` gives the real values of the lowest and highest pixel or audio sample.
    `resize` stretches images to the model's size.
    `label_column` names the column or array that holds labels, and so is no input.
    `first_row` says whether a table's first row of numbers is a header or a sample.
    `skip_columns` names other columns that are no input, such as times.
    `column_axis` says which of an input's two axes a table's columns run along.
    `labels_by` says whether labels go to samples by their ids or by their order.
    `file_range` gives the numbers in the files that stand for the two ends of `range`.
    `sample_rate` is the model's, in hertz. Sound at another rate is resampled.
    """

    values: Literal["real", "stored"] | None = None
    range: tuple[float, float] | None = None
    resize: bool = False
    label_column: str | None = None
    first_row: Literal["header", "sample"] | None = None
    skip_columns: Sequence[str] = ()
    column_axis: Literal["first", "last"] | None = None
    labels_by: Literal["id", "order"] | None = None
    file_range: tuple[float, float] | None = None
    sample_rate: int | None = None

    def __post_init__(self) -> None:
        for option, given, words in (
            ("--input-values", self.values, ("real", "stored")),
            ("--first-row", self.first_row, ("header", "sample")),
            ("--column-axis", self.column_axis, ("first", "last")),
            ("--labels-by", self.labels_by, ("id", "order")),
        ):
            if given not in (None, *words):
                raise InputError(f"{option} takes {' or '.join(words)}, not {given!r}.")
        if self.range and self.values == "stored":
            raise InputError(
                "--input-range gives real values, and --input-values stored does not.",
                "Give only one of them.",
            )
        for option, ends in (("--input-range", self.range), ("--file-range", self.file_range)):
            if ends and not -np.inf < ends[0] < ends[1] < np.inf:
                raise InputError(f"{option} needs a lower number and a higher one, such as 0,1.")
        if self.file_range and not self.range:
            raise InputError(
                "--file-range needs the real values that its two numbers stand for.",
                "Give them with --input-range.",
            )
        if isinstance(self.skip_columns, str):
            raise InputError(f"skip_columns takes a list, such as [{self.skip_columns!r}].")
        if self.sample_rate is not None and not self.sample_rate >= 1:
            raise InputError("--sample-rate takes a rate in hertz, such as 16000.")

    def label_in(self, names: Sequence[str]) -> int | None:
        """Which of these columns or arrays holds labels, if any does."""
        wanted = [self.label_column.lower()] if self.label_column else _LABEL_NAMES
        return next((i for i, name in enumerate(names) if name.lower() in wanted), None)

    def label_at(self, width: int) -> int | None:
        """The column that `label_column` gives by number."""
        return column_at(self.label_column or "", width)


def column_at(text: str, width: int) -> int | None:
    """The position of a column that is given by number: 1 is the first, and -1 the last."""
    if not re.fullmatch(r"-?[0-9]{1,9}", text) or not 1 <= abs(number := int(text)) <= width:
        return None
    return number - 1 if number > 0 else width + number


@dataclass(frozen=True)
class Source:
    """One input's samples in one file. Nothing is held open, or in memory, until it is read.

    `read` yields an array with the tensor's size for each sample. Floats are real values, and
    integers are stored ones.
    """

    path: Path
    count: int
    read: Callable[[], Iterator[np.ndarray]]
    notes: tuple[str, ...] = ()  # What was assumed, for the user to check.
    unscaled: str | None = None  # The type of the file's numbers, if --input-range is yet to apply.
    rate: int | None = None  # Of sound, in hertz.
    full_scale: float | None = None  # Of sound, as a real value.
    ids: Callable[[], list[str]] | None = None  # Each sample's, if the file has them.
    headings: tuple[str, ...] = ()  # Of a table's columns of data.


def described(tensor: Tensor) -> str:
    return f"{tensor.label}, {tensor.dtype} {list(tensor.shape)}"


def expectation(tensors: Sequence[Tensor]) -> str:
    return f"The model expects: {'; '.join(map(described, tensors))}."


def long_axes(shape: Sequence[int]) -> tuple[int, ...]:
    """Files may leave out axes of length 1."""
    return tuple(size for size in shape if size != 1)


def names_of(tensor: Tensor, position: int) -> tuple[str, ...]:
    """All that an input can be called."""
    return tuple(filter(None, (tensor.name, tensor.signature_name, f"input{position}")))
