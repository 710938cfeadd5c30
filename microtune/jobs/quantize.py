"""Quantise a float model, mend it until it keeps its answers, and write a .tflite file."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from microtune.accuracy.state import check_state_is_named
from microtune.errors import InputError, ModelError, VerificationError
from microtune.files import write_atomically
from microtune.frontend.checking import checked
from microtune.frontend.load import ModelSource, read_model
from microtune.frontend.options import ModelOptions
from microtune.jobs.flash_budget import FlashBudget
from microtune.jobs.progress import Progress
from microtune.model.graph import Graph
from microtune.project.generated import AnyPath
from microtune.quantizer import costs
from microtune.quantizer.batches import Batches
from microtune.quantizer.conversion import converted
from microtune.quantizer.explaining import culprit, layer_name, wide_layers
from microtune.quantizer.judging import worst
from microtune.quantizer.mending import DESCRIPTION, Attempt, mended
from microtune.quantizer.narrowing import narrowed
from microtune.quantizer.outliers import screened
from microtune.quantizer.pins import Keep, operator_types
from microtune.quantizer.portable.restating import APPROXIMATED, portable
from microtune.quantizer.portable.unsigned import is_byte
from microtune.quantizer.search import Request
from microtune.quantizer.simulation import Simulator
from microtune.report.accuracy import Error
from microtune.report.quantization import Judgement, KeptLayer, Output, Quantized
from microtune.samples.reader import AnyPaths, open_samples
from microtune.samples.source import InputOptions
from microtune.verify.interpreter import MICRO

_FEW_SAMPLES = 20


def quantize(
    model: ModelSource,
    inputs: AnyPaths,
    out: AnyPath,
    *,
    activations: str = "int8",
    weights: str | None = None,
    max_flash: int | None = None,
    keep: Keep | None = None,
    allow_loss: bool = False,
    input_options: InputOptions | None = None,
    progress: Progress | None = None,
    **model_options: Unpack[ModelOptions],
) -> Quantized:
    """Weights become int8, and activations that type, but for the layers that need a wider one.

    `weights="int4"` takes 4 bits in every layer that can have them. With `max_flash`, only those
    that lose least do, until the compiled model fits; `weights="int8"` then forbids even that.
    `keep` gives layers a type, as in {"3": "float"}. If an answer is lost, this raises
    VerificationError and writes nothing, unless `allow_loss`.
    """
    path, progress = Path(out), progress or Progress()
    if activations not in ("int8", "int16"):
        raise InputError(f"--activations takes int8 or int16, not {activations!r}.")
    _check_weights(weights, activations)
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
    types = operator_types(graph, keep or {}, activations)
    samples = open_samples(inputs, graph.inputs, input_options)
    check_state_is_named(graph, samples)
    with Simulator() as simulator:
        batches = Batches(samples, portable(graph, imported, activations), progress.samples)
        progress.stage(f"Looking for outliers in {len(samples):,} samples")
        batches = screened(batches.graph, batches, simulator)
        takes_all = weights == "int4" and not max_flash
        request = Request(graph, imported, activations, types, batches, progress, takes_all)
        attempt, budget = mended(request, simulator), FlashBudget(max_flash) if max_flash else None
        if takes_all or (budget and weights != "int8"):
            fits = budget.holds_fast_kernels if budget else None
            attempt = narrowed(request, attempt, simulator, fits)
        flash_bytes = budget and budget.library_bytes(attempt.result, _way_to_fit(attempt))
        if not allow_loss and any(verdict.is_lost for verdict in attempt.check.verdicts):
            raise _loss(graph, attempt)
        if not allow_loss and not batches.vary:
            raise InputError(
                "There is only one distinct sample, so the ranges fit no other, and nothing can"
                " show whether the answers are kept. Nothing was written.",
                "Give a hundred or more different samples. --allow-loss writes it anyway.",
            )
    write_atomically(path, attempt.data)
    report = _report(path, graph, batches, attempt)
    if takes_all and not report.int4_layers:
        report.notes.append("No layer can have 4-bit weights.")
    return report.model_copy(update={"flash_bytes": flash_bytes})


def _check_weights(weights: str | None, activations: str) -> None:
    if weights not in (None, "int8", "int4"):
        raise InputError(f"--weights takes int8 or int4, not {weights!r}.")
    if (weights, activations) == ("int4", "int16"):
        raise InputError(
            "TFLite Micro has no kernels for int4 weights with int16 activations.",
            "Leave out --activations int16, and give --keep LAYER=int16 to the layers that need"
            " it. Those keep int8 weights.",
        )


def _way_to_fit(attempt: Attempt) -> str:
    if not attempt.outcome.recipe.nibbles:
        return (
            "Raise the limit. Or, for large convolutions and dense layers, try --weights int4,"
            " with int8 activations and no --keep."
        )
    return "Raise the limit, or prune the model: 4-bit weights are already used where they help."


def _loss(graph: Graph, attempt: Attempt) -> VerificationError:
    verdict = worst(attempt.check.verdicts)
    output = graph.named_output(attempt.check.verdicts.index(verdict))
    indices, is_pinned = culprit(attempt.outcome.recipe, graph, attempt.trials)
    remedy = (
        "Give that layer a wider type with --keep, or leave it out of --keep."
        if is_pinned
        else "It is lost even in TFLite Micro's float operators, so compile the model as it is."
    )
    if any(node.indices == indices for node in attempt.outcome.recipe.nibbles):
        remedy = f"--keep {indices[0]}=int8 leaves that layer's weights in 8 bits."
    return VerificationError(
        f"The quantised model loses the answer at layer {layer_name(graph, indices)}. Output"
        f" {output.label} has {Judgement.of(verdict)}. Nothing was written.",
        f"{remedy} --allow-loss writes it anyway.",
    )


def _report(path: Path, graph: Graph, batches: Batches, attempt: Attempt) -> Quantized:
    outcome, result, found = attempt.outcome, attempt.result, attempt.check
    recipe = outcome.recipe
    outputs = [
        Output(
            name=tensor.signature_name or tensor.name,
            dtype=result.outputs[i].dtype,
            written=Judgement.of(found.verdicts[i]),
            held_out=Judgement.of(outcome.held_out[i]) if outcome.held_out else None,
            plain=Judgement.of(outcome.plain_verdicts[i]),
        )
        for i, tensor in enumerate(graph.named_outputs)
    ]
    kept = [
        KeptLayer(
            name=layer_name(graph, layer.indices),
            indices=list(layer.indices),
            operators=layer.kinds,
            dtype=layer.dtype,
            reason=layer.reason,
            narrower=Judgement.of(layer.narrower) if layer.narrower else None,
            products=layer.products,
            weight_bytes=layer.weight_bytes,
        )
        for layer in wide_layers(outcome)
    ]
    in_four_bits = sorted({node.indices for node in recipe.nibbles})
    work, plain = (
        costs.work(converted(x).graph) for x in (recipe, replace(outcome.plain, pins={}))
    )
    return Quantized(
        path=str(path),
        activations=recipe.base,
        samples=len(batches.samples),
        held_out_samples=outcome.held_out_samples,
        left_out=sorted(batches.left_out),
        rare=sorted(batches.rare),
        file_bytes=len(attempt.data),
        input_types=[tensor.dtype for tensor in result.inputs],
        outputs=outputs,
        mends=outcome.mends,
        kept=kept,
        int4_layers=[layer_name(graph, indices) for indices in in_four_bits],
        relative_work=round(work / plain, 2) if plain else 1,
        float_operators=_float_kinds(result),
        differences=list(map(Error.of, found.differences)),
        checked_in_tflite_micro=MICRO.is_installed(),
        notes=_notes(graph, result, len(batches), outputs) + found.notes,
    )


def _check_replaceable(path: Path, model: ModelSource) -> None:
    if not path.exists():
        return
    is_model = isinstance(model, str | Path) and Path(model).exists() and path.samefile(model)
    if is_model or not path.is_file() or DESCRIPTION.encode() not in path.read_bytes():
        raise InputError(
            f"{path} already exists, and `microtune quantize` did not write it from this model.",
            "Delete it, or give --out another name.",
        )


def _float_kinds(graph: Graph) -> dict[str, int]:
    """How many of the model's operators of each kind compute in float."""
    indices = {
        index
        for node in graph.all_nodes
        for index in node.indices
        if node.kind != "QUANTIZE" and any(tensor.dtype == "float32" for tensor in node.inputs)
    }
    return dict(Counter(graph.kinds[index] for index in sorted(indices)))


def _notes(graph: Graph, result: Graph, count: int, outputs: list[Output]) -> list[str]:
    approximated = sorted({node.kind for node in graph.all_nodes}.intersection(APPROXIMATED))
    edges = (*graph.inputs, *graph.outputs)
    has_integers = any(t.quantization for node in result.all_nodes for t in node.outputs)
    notes: dict[str, object] = {
        f"TFLite Micro has no {' or '.join(approximated)}, so that is approximated.": approximated,
        "TFLite Micro takes no int64, so inputs and outputs of that type are now int32.": any(
            tensor.dtype == "int64" for tensor in edges
        ),
        "TFLite Micro takes no plain uint8, so inputs and outputs of that type are now quantised,"
        " with the same real values.": any(map(is_byte, edges)),
        "So few samples may miss the range of real data. A hundred or more is usual.": (
            count < _FEW_SAMPLES
        ),
        "New data goes beyond the ranges of these samples. Give more of them.": any(
            each.written.is_sound and each.held_out and not each.held_out.is_sound
            for each in outputs
        ),
        "Every operator has to be in float, so this file gains nothing.": not has_integers,
    }
    for tensor in graph.outputs:
        if names := [repr(name) for name in tensor.classes if isinstance(name, str)]:
            notes[f"Output {tensor.name} is an index into {', '.join(names)}."] = True
    for each in outputs:
        notes[
            f"Output {each.name} is {'lost' if each.written.is_lost else 'weak'}."
        ] = not each.written.is_sound
    return [note for note, applies in notes.items() if applies]
