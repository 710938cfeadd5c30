"""Quantise a float model on samples, check the result, and write it as a .tflite file."""

import itertools
from collections import Counter
from pathlib import Path
from typing import Unpack

import numpy as np

from microtune.accuracy.scores import Difference
from microtune.errors import InputError, ModelError, VerificationError
from microtune.files import write_atomically
from microtune.frontend.checking import checked
from microtune.frontend.load import ModelSource, load_model, read_model
from microtune.frontend.options import ModelOptions
from microtune.frontend.tflite.writer import to_tflite
from microtune.jobs.progress import Progress
from microtune.model.graph import Graph, Tensor
from microtune.project.generated import AnyPath
from microtune.quantizer.conversion import in_integers
from microtune.quantizer.portable.restating import portable
from microtune.quantizer.portable.unsigned import BYTE_RANGE, is_byte
from microtune.quantizer.ranges import measure_ranges
from microtune.report.accuracy import Error, Quantized
from microtune.samples.reader import AnyPaths, Samples, open_samples
from microtune.samples.source import InputOptions
from microtune.samples.values import dequantized, quantized
from microtune.verify.interpreter import MICRO
from microtune.verify.reference import reference_outputs
from microtune.verify.runtimes import hold_to_runtimes

_DESCRIPTION = "Quantised by microtune."  # It marks the files that may be replaced.
_CHECKED_SAMPLES = 32
_FEW_SAMPLES = 20
_POOR_DB = 20.0
_APPROXIMATED = ("GELU", "ERF")


def quantize(
    model: ModelSource,
    inputs: AnyPaths,
    out: AnyPath,
    *,
    activations: str = "int8",
    input_options: InputOptions | None = None,
    progress: Progress | None = None,
    **model_options: Unpack[ModelOptions],
) -> Quantized:
    """Weights become int8. Float inputs and outputs get the type of the activations."""
    path, progress = Path(out), progress or Progress()
    if activations not in ("int8", "int16"):
        raise InputError(f"--activations takes int8 or int16, not {activations!r}.")
    _check_replaceable(path, model)
    # A graph that has been checked has lost its composite operators, and its file has not.
    source = (model.flatbuffer or model) if isinstance(model, Graph) else model
    imported = read_model(source, **model_options)
    graph = checked(imported)
    if not _float_kinds(graph):
        raise ModelError(
            "The model has no float operators, so it is quantised already.",
            "Give the float model that it came from.",
        )
    samples = open_samples(inputs, graph.inputs, input_options)
    restated = portable(graph, imported, activations)
    progress.stage(f"Measuring the tensors on {len(samples):,} samples")
    ranges = measure_ranges(restated, samples, lambda done: progress.samples(done, len(samples)))
    ends = zip((*graph.inputs, *graph.outputs), (*restated.inputs, *restated.outputs), strict=True)
    ranges |= {new: BYTE_RANGE for old, new in ends if is_byte(old)}
    data = to_tflite(in_integers(restated, ranges, activations), _DESCRIPTION)

    progress.stage("Checking the result")
    result = load_model(data)
    differences, remarks = _compare(result, graph, samples)
    write_atomically(path, data)
    return Quantized(
        path=str(path),
        activations=activations,
        samples=len(samples),
        file_bytes=len(data),
        float_operators=_float_kinds(result),
        differences=list(map(Error.of, differences)),
        checked_in_tflite_micro=MICRO.is_installed(),
        notes=_notes(graph, len(samples), min(each.snr_db for each in differences)) + remarks,
    )


def _check_replaceable(path: Path, model: ModelSource) -> None:
    if not path.exists():
        return
    is_model = isinstance(model, str | Path) and Path(model).exists() and path.samefile(model)
    if is_model or not path.is_file() or _DESCRIPTION.encode() not in path.read_bytes():
        raise InputError(
            f"{path} already exists, and `microtune quantize` did not write it from this model.",
            "Delete it, or give --out another name.",
        )


def _float_kinds(graph: Graph) -> dict[str, int]:
    """How many of the model's operators of each kind compute in float."""
    indices = {
        index
        for node in graph.nodes
        for index in node.indices
        if node.kind != "QUANTIZE" and any(tensor.dtype == "float32" for tensor in node.inputs)
    }
    return dict(Counter(graph.kinds[index] for index in sorted(indices)))


def _compare(
    result: Graph, original: Graph, samples: Samples
) -> tuple[list[Difference], list[str]]:
    """How far each output is from the float model's, and notes on how TFLite Micro agrees."""
    step = 1 if original.state else max(len(samples) // _CHECKED_SAMPLES, 1)
    real = list(
        itertools.islice(samples.for_inputs(original.inputs), 0, step * _CHECKED_SAMPLES, step)
    )
    stored = [list(map(_stored, sample, original.inputs, result.inputs)) for sample in real]
    ours, expected = reference_outputs(result, stored), reference_outputs(original, real)
    differences = [Difference() for _ in result.outputs]
    for position, difference in enumerate(differences):
        for first, second in zip(ours, expected, strict=True):
            difference.add(
                dequantized(first[position], result.outputs[position]),
                dequantized(second[position], original.outputs[position]),
            )
    if not MICRO.is_installed():
        return differences, []
    values = [dict(zip(result.outputs, run, strict=True)) for run in ours]
    verdict = hold_to_runtimes(result, stored, values)
    if verdict.runtime is not MICRO:
        raise VerificationError(
            f"The quantised model is not fit for TFLite Micro. {verdict.notes[0]}",
            "Nothing was written. Please report it, with the model.",
        )
    return differences, verdict.notes


def _stored(values: np.ndarray, old: Tensor, new: Tensor) -> np.ndarray:
    if new.quantization:
        return quantized(dequantized(values, old), new)[0]
    return values.astype(new.dtype)


def _notes(graph: Graph, count: int, snr_db: float) -> list[str]:
    approximated = sorted({node.kind for node in graph.nodes}.intersection(_APPROXIMATED))
    notes = {
        f"TFLite Micro has no {' or '.join(approximated)}, so that is approximated.": approximated,
        "TFLite Micro takes no int64, so inputs and outputs of that type are now int32.": any(
            tensor.dtype == "int64" for tensor in (*graph.inputs, *graph.outputs)
        ),
        "TFLite Micro takes no plain uint8, so inputs and outputs of that type are now quantised,"
        " with the same real values.": any(map(is_byte, (*graph.inputs, *graph.outputs))),
        "So few samples may miss the range of real data. A hundred or more is usual.": (
            count < _FEW_SAMPLES
        ),
        "That is a large error. `microtune evaluate --against` shows the layer that causes it.": (
            snr_db < _POOR_DB
        ),
    }
    return [note for note, applies in notes.items() if applies]
