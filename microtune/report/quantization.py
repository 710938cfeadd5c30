"""What `quantize` did, as JSON and text. docs/quantizing.md describes the keys."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import BaseModel
from rich.console import RenderableType

from microtune.accuracy.fidelity import Verdict
from microtune.accuracy.scores import SAME_DB
from microtune.quantizer.explaining import Reason
from microtune.report.accuracy import Error
from microtune.report.tables import table

_SHOWN_SAMPLES = 12
_SHOWN_LAYERS = 24
_WHY = {
    "asked": "--keep",
    "no_kernel": "no integer kernel",
    "ruined": "rounding would ruin it",
    "beside": "saves converting",
}


class Judgement(BaseModel):
    snr_db: float  # Of the weakest channel, against its own variation.
    channel: int | None
    changed: float | None  # The share of a classifier's answers.
    is_sound: bool
    is_lost: bool

    @classmethod
    def of(cls, verdict: Verdict) -> "Judgement":
        return cls.model_validate(verdict, from_attributes=True)

    def __str__(self) -> str:
        ratio = "no error that counts" if self.snr_db >= SAME_DB else f"{self.snr_db:.0f} dB"
        if self.channel is not None and self.snr_db < SAME_DB:
            ratio += f" in its weakest channel ({self.channel})"
        return ratio if self.changed is None else f"{self.changed:.1%} of answers change, {ratio}"


class Output(BaseModel):
    name: str
    dtype: str
    written: Judgement  # Bit for bit, on all the samples.
    held_out: Judgement | None  # Simulated, on samples that set no range.
    plain: Judgement  # Simulated, before anything was mended.


class KeptLayer(BaseModel):
    name: str
    indices: list[int]  # In the float model.
    operators: list[str]  # What it has become. Its other operators, if any, are narrow.
    dtype: str
    reason: Reason
    narrower: Judgement | None  # With the next type down, where the reason is "needed".
    products: int
    weight_bytes: int


class Quantized(BaseModel):
    format: Literal[1] = 1
    path: str
    activations: str
    samples: int
    held_out_samples: int
    left_out: list[int]  # Samples, counted from 0.
    rare: list[int]
    file_bytes: int
    input_types: list[str]
    outputs: list[Output]
    mends: list[Literal["equalised", "biases", "standardised", "widened"]]
    kept: list[KeptLayer]
    int4_layers: list[str] = []
    flash_bytes: int | None = None  # With --max-flash: its library's, estimated for a Cortex-M4.
    relative_work: float  # An estimate, beside the model as it was before mending and --keep.
    float_operators: dict[str, int]  # By kind.
    differences: list[Error]  # From the float model, for each output as a whole.
    checked_in_tflite_micro: bool
    notes: list[str]


def quantization_summary(found: Quantized) -> Iterator[RenderableType]:
    if found.kept:
        yield from (_kept(found.kept), "")
    but = ", but for the layers above" if found.kept else ""
    weights = "int4 or int8" if found.int4_layers else "int8"
    yield (
        f"Wrote {found.path}: {found.file_bytes:,} bytes, from {found.samples:,} samples, with"
        f" {weights} weights and {found.activations} activations{but}."
    )
    if narrow := found.int4_layers:
        more = f" and {len(narrow) - _SHOWN_LAYERS} more" * (len(narrow) > _SHOWN_LAYERS)
        yield f"In 4 bits: {', '.join(narrow[:_SHOWN_LAYERS])}{more}."
    if found.flash_bytes:
        yield f"Under that limit, its library takes {found.flash_bytes:,} bytes on a Cortex-M4."
    if found.left_out:
        yield f"Left out of the ranges and the figures, as outliers: {_listed(found.left_out)}."
    if found.rare:
        yield f"Unusually large, and kept since the answer depends on it: {_listed(found.rare)}."
    yield from _mends(found)
    for output in found.outputs:
        yield f"Output {output.name}: {output.written}."
        if output.held_out:
            yield f"  On {found.held_out_samples} samples that set no range: {output.held_out}."
        if not output.plain.is_sound and found.mends:
            yield f"  Before mending: {output.plain}."
    yield from found.notes
    if found.checked_in_tflite_micro:
        yield "TFLite Micro runs it, and agrees on each operator."
    else:
        yield "It was not tried in TFLite Micro, since the package tflite-micro is not installed."
    yield "Next: check its accuracy on other samples, with `microtune evaluate`."


def _mends(found: Quantized) -> Iterator[str]:
    done = {
        "equalised": "equalised channels across layers",
        "biases": "corrected biases",
        "standardised": "standardised channels at the model's edges",
    }
    if steps := [words for mend, words in done.items() if mend in found.mends]:
        yield f"It {', and '.join(steps)}."
    if "widened" in found.mends or any(layer.reason == "asked" for layer in found.kept):
        yield (
            f"It does about {found.relative_work:.1f} times the work of the plain conversion."
            " `microtune profile` gives its time on a board."
        )
    inputs, outputs = found.input_types, [output.dtype for output in found.outputs]
    if {*inputs, *outputs} != {found.activations}:
        yield f"It takes {', '.join(inputs)} and gives {', '.join(outputs)}."


def _listed(numbers: Sequence[int]) -> str:
    shown = ", ".join(map(str, numbers[:_SHOWN_SAMPLES]))
    more = f" and {len(numbers) - _SHOWN_SAMPLES:,} more" if len(numbers) > _SHOWN_SAMPLES else ""
    return f"sample{'s' * (len(numbers) > 1)} {shown}{more}, counting from 0"


def _kept(layers: Sequence[KeptLayer]) -> RenderableType:
    listing = table("Layer", "As", "Kept in", "Why", "Products", "Weight bytes", text_columns=4)
    for layer in layers[:_SHOWN_LAYERS]:
        listing.add_row(
            layer.name,
            ", ".join(layer.operators),
            layer.dtype.removesuffix("32"),
            _WHY.get(layer.reason)
            or f"narrower gives {layer.narrower and layer.narrower.snr_db:.0f} dB",
            f"{layer.products:,}" if layer.products else "",
            f"{layer.weight_bytes:,}" if layer.weight_bytes else "",
        )
    if len(layers) > _SHOWN_LAYERS:
        listing.add_row(f"and {len(layers) - _SHOWN_LAYERS} more", "", "", "--json lists them")
    return listing
