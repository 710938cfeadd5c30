"""What a user can say about how a model is read. Every function that takes a model takes these."""

from collections.abc import Sequence
from typing import TypedDict

from microtune.frontend.input_shapes import InputShapes
from microtune.frontend.state import StatePairs


class ModelOptions(TypedDict, total=False):
    input_shapes: InputShapes | None  # Of inputs that have open sizes, by name.
    signature: str | None  # Which of a TFLite file's signatures.
    cut: Sequence[str] | None  # The tensors at which the model ends.
    state: StatePairs | None  # The outputs that are fed back, each with the input that it becomes.
    stream: int | None  # The hop: how many elements along the time axis each run takes.
    stream_axis: int | None
    hop_seconds: float | None  # How long a hop of the signal lasts.
