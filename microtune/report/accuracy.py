"""What `evaluate` finds, as JSON and text. docs/accuracy.md describes the keys."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel
from rich.console import RenderableType

from microtune.accuracy.scores import SAME_DB, Difference
from microtune.project.template import MeasuredOn
from microtune.report.tables import table

_WIDEST_MATRIX = 12  # Classes that fit 80 columns.
_SHOWN_MISTAKES = 10


class Error(BaseModel):
    """In the output's real values."""

    mean_absolute: float
    root_mean_square: float
    largest: float
    snr_db: float

    @classmethod
    def of(cls, difference: Difference) -> "Error":
        return cls.model_validate(difference, from_attributes=True)


class LayerSignal(BaseModel):
    name: str
    indices: list[int]
    snr_db: float  # Against its variation from sample to sample.
    lost_channels: list[int]
    levels: int | None  # Of a quantised tensor: how many stored values its samples span.
    clipped: float | None  # Likewise: the share of values that its range cut off.


class Against(BaseModel):
    name: str
    accuracy: float | None
    error: Error | None
    agreement: float | None  # The share of answers in which both name the same class.
    difference: Error
    weakest_channel: int | None  # Of the output, unless it is judged as one.
    weakest_snr_db: float  # Against that channel's own variation.
    is_sound: bool
    is_lost: bool
    inputs: list[LayerSignal]
    operators: list[LayerSignal]
    signal_lost_at: str | None


class Evaluation(BaseModel):
    format: Literal[1] = 1
    name: str
    board: str
    measured_on: MeasuredOn
    samples: int
    accuracy: float | None
    classes: list[str] | None
    confusion: list[list[int]] | None  # A row for each true class.
    error: Error | None
    against: Against | None
    notes: list[str]


def evaluation_summary(found: Evaluation) -> Iterator[RenderableType]:
    if found.classes and found.confusion:
        yield from (_confusion(found.classes, found.confusion), "")
    if other := found.against:
        yield from (_signals(other), "")
    place = {"host": "the host", "emulator": f"an emulated {found.board}"}
    yield f"Ran {found.samples:,} samples on {place.get(found.measured_on, found.board)}."
    yield from _score(found.name, found.accuracy, found.error)
    if other:
        yield from _score(other.name, other.accuracy, other.error)
        if other.agreement is not None:
            yield f"The two name the same class in {other.agreement:.1%} of their answers."
        yield f"Their outputs differ by {_error(other.difference)}."
    yield from found.notes


def _score(name: str, accuracy: float | None, error: Error | None) -> Iterator[str]:
    if accuracy is not None:
        yield f"Accuracy of {name}: {accuracy:.1%}."
    if error:
        yield f"Error of {name}: {_error(error)}."


def _error(error: Error) -> str:
    return (
        f"{error.mean_absolute:.3g} on average, {error.root_mean_square:.3g} RMS and"
        f" {error.largest:.3g} at most"
    )


def _confusion(classes: list[str], matrix: list[list[int]]) -> RenderableType:
    if len(classes) > _WIDEST_MATRIX:
        mistakes = [
            (count, true, predicted)
            for true, row in zip(classes, matrix, strict=True)
            for predicted, count in zip(classes, row, strict=True)
            if count and true != predicted
        ]
        listing = table("Commonest mistakes", "Taken for", "Samples", text_columns=2)
        for count, true, predicted in sorted(mistakes, reverse=True)[:_SHOWN_MISTAKES]:
            listing.add_row(true, predicted, f"{count:,}")
        return listing
    listing = table("True \\ predicted", *map(str, range(len(classes))), "Right")
    for number, (name, row) in enumerate(zip(classes, matrix, strict=True)):
        right = f"{row[number] / sum(row):.0%}" if sum(row) else ""
        heading = name if name == str(number) else f"{number} {name}"
        listing.add_row(heading, *(str(count or ".") for count in row), right)
    return listing


def _signals(other: Against) -> RenderableType:
    listing = table("Layer", "Signal to noise", "Lost channels", "Levels used", "Clipped", "")
    for layer in (*other.inputs, *other.operators):
        listing.add_row(
            layer.name,
            "same" if layer.snr_db >= SAME_DB else f"{layer.snr_db:.1f} dB",
            str(len(layer.lost_channels) or ""),
            f"{layer.levels:,}" if layer.levels else "",
            "" if layer.clipped is None else f"{layer.clipped:.1%}",
            "<- lost here" * (layer.name == other.signal_lost_at),
        )
    return listing
