"""Run a compiled model over a data set, and score its answers."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from microtune.accuracy.answers import Answers, Classifier
from microtune.accuracy.scores import Confusion, Difference, Score
from microtune.accuracy.signal import MOST_SAMPLES, Signal, compare_layers
from microtune.device.executor import Executor
from microtune.device.session import DEFAULT_TIMEOUT
from microtune.errors import InputError
from microtune.frontend.load import ModelSource, load_model
from microtune.frontend.options import ModelOptions
from microtune.frontend.tflite.signature import NoSuchSignatureError
from microtune.jobs.builds import choose_build
from microtune.jobs.device import Device
from microtune.jobs.progress import Progress
from microtune.model.graph import Graph
from microtune.program.harness import model_module
from microtune.project.generated import AnyPath
from microtune.project.template import MeasuredOn
from microtune.report.accuracy import Against, Error, Evaluation, LayerSignal
from microtune.samples.labels import open_labels
from microtune.samples.reader import AnyPaths, Samples, as_paths, open_samples
from microtune.samples.source import InputOptions, long_axes
from microtune.samples.values import dequantized

_LOST_DB = 12.0  # The error is then a quarter of the signal, and answers start to change.
_SOUND_DB = 20.0  # An output that is this good has lost nothing on the way.
_FEW_LEVELS = 16


def evaluate(
    model: ModelSource,
    inputs: AnyPaths,
    labels: AnyPath | None = None,
    *,
    against: ModelSource | None = None,
    device: Device | None = None,
    input_options: InputOptions | None = None,
    classes: Sequence[str] = (),
    output: int = 0,
    keep_state: bool = False,
    log: AnyPath | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Progress | None = None,
    **model_options: Unpack[ModelOptions],
) -> Evaluation:
    """Score one output against labels, and against another model, which runs on the host.

    Without `labels`, they come from the samples' own files or folders, if those have any.
    """
    options, progress = input_options or InputOptions(), progress or Progress()
    host = Device("host", hardware=False)
    device, (graph, other) = device or host, _load_both(model, against, model_options)
    _check_fit(graph, other, output)
    label_path = None if labels is None else Path(labels)
    is_apart = label_path is not None and label_path not in as_paths(inputs)
    samples = open_samples(
        inputs, graph.inputs, replace(options, label_column=None) if is_apart else options
    )
    given = open_labels(label_path, samples, options)
    classifiers = [Classifier(each, each.outputs[output]) for each in (graph, other or graph)]
    answers = Answers(given, classifiers[0], classes) if given else None
    ours, theirs = (Score(classifier, answers) for classifier in classifiers)
    agreement, difference = Confusion(), Difference()

    progress.stage("Building, and starting the device")
    with ExitStack() as running:
        run, place = running.enter_context(_runner(graph, device, log, output, keep_state, timeout))
        if other:
            run_other, _ = running.enter_context(
                _runner(other, host, None, output, keep_state, timeout)
            )
            other_samples = samples.for_inputs(other.inputs)
        progress.stage(f"Running {len(samples):,} samples")
        expected = iter(answers or ())
        for done, sample in enumerate(samples, 1):
            result, answer = run(sample), next(expected, None)
            if answer is not None:
                ours.add(result, answer)
            if other:
                reference = run_other(next(other_samples))
                if answer is not None:
                    theirs.add(reference, answer)
                difference.add(result, reference)
                agreement.add(ours.classifier.predict(result), theirs.classifier.predict(reference))
            progress.samples(done, len(samples))

    notes, compared = _notes(graph, answers, ours.classifier, classes, keep_state), None
    notes += ours.shifts()
    if other:
        progress.stage("Comparing the layers")
        signals = compare_layers(graph, other, samples)
        layers = [_layer(graph, signal) for signal in signals]
        # A tensor that is nearly 0, such as the mean of centred values, is noisy and harmless.
        suspects = layers if difference.snr_db < _SOUND_DB else []
        lost = next((layer for layer in suspects if layer.snr_db < _LOST_DB), None)
        notes += [_diagnosis(lost, layers[len(graph.inputs) :])] if lost else []
        compared = Against(
            name=_name(against),
            accuracy=theirs.accuracy,
            error=Error.of(theirs.error) if theirs.error else None,
            agreement=agreement.accuracy if ours.names_classes else None,
            difference=Error.of(difference),
            inputs=layers[: len(graph.inputs)],
            operators=layers[len(graph.inputs) :],
            signal_lost_at=lost.name if lost else None,
        )
    else:
        notes += _narrow_inputs(graph, samples)
    return Evaluation(
        name=_name(model),
        board=device.profile.name,
        measured_on=place,
        samples=len(samples),
        accuracy=ours.accuracy,
        classes=ours.class_names,
        confusion=ours.matrix,
        error=Error.of(ours.error) if ours.error else None,
        against=compared,
        notes=notes,
    )


def _name(model: ModelSource) -> str:
    return Path(model).name if isinstance(model, str | os.PathLike) else "the model"


def _load_both(
    model: ModelSource, against: ModelSource | None, options: ModelOptions
) -> tuple[Graph, Graph | None]:
    """One may lack the signature, if it has no others to choose from. `quantize` writes such."""
    if against is None:
        return load_model(model, **options), None
    graphs, lacking = [], 0
    for source in (model, against):
        try:
            graphs.append(load_model(source, **options))
        except NoSuchSignatureError as error:
            lacking += 1
            if error.has_choices or lacking == 2:
                raise
            unsigned: ModelOptions = {**options, "signature": None}
            graphs.append(load_model(source, **unsigned))
    return graphs[0], graphs[1]


def _check_fit(graph: Graph, other: Graph | None, output: int) -> None:
    if output not in range(len(graph.outputs)):
        raise InputError(f"The model's outputs are 0 to {len(graph.outputs) - 1}, not {output}.")

    def shapes(each: Graph) -> list[tuple[int, ...]]:
        return [long_axes(t.shape) for t in (*each.inputs, *each.outputs[output : output + 1])]

    if other and shapes(other) != shapes(graph):
        raise InputError(
            f"The two models' inputs and output have different shapes: {shapes(graph)} and"
            f" {shapes(other)}.",
            "Give --against another version of the same model.",
        )


@contextmanager
def _runner(
    graph: Graph, device: Device, log: AnyPath | None, output: int, keep_state: bool, timeout: float
) -> Iterator[tuple[Callable[[Sequence[np.ndarray]], np.ndarray], MeasuredOn]]:
    """A function from a sample to the output's real values, and where it runs."""
    with device.loader() as loader:
        loader.check()
        library = choose_build(graph, device.profile, log=log).build.library
        module, resets = model_module(library, compact=True), graph.state and not keep_state
        with loader(module) as connection:
            executor = Executor(module.programs[0], connection.session, timeout)

            def run(sample: Sequence[np.ndarray]) -> np.ndarray:
                if resets:
                    executor.reset()
                for position, values in enumerate(sample):
                    executor.set_input(position, values)
                executor.run()
                return dequantized(executor.get_output(output), graph.outputs[output])

            yield run, connection.conditions.measured_on


def _layer(graph: Graph, signal: Signal) -> LayerSignal:
    indices = signal.node.indices if signal.node else ()
    name = f"input {signal.tensor.signature_name or signal.tensor.name}"
    return LayerSignal(
        name=f"{indices[0]} {graph.kinds[indices[0]]}" if indices else name,
        indices=list(indices),
        snr_db=signal.difference.snr_db,
        levels=signal.levels,
        clipped=signal.clipped,
    )


def _diagnosis(lost: LayerSignal, operators: list[LayerSignal]) -> str:
    where = (
        lost.name if lost.indices or not operators else f"{lost.name}, before {operators[0].name}"
    )
    if lost.levels and lost.levels < _FEW_LEVELS:
        cause = (
            f"These samples span only {lost.levels} of its stored values, so its range is far too"
            " wide for them. Quantise again, on samples that are scaled as these are."
        )
    elif lost.clipped and lost.clipped > 0.01:
        cause = (
            f"Its range cuts off {lost.clipped:.0%} of its values. Quantise again, on samples that"
            " cover the same range as these."
        )
    elif lost.levels:
        cause = "It needs more precision: try `microtune quantize --activations int16`."
    else:
        cause = "The two models compute different things there."
    return f"The signal is lost at {where}. {cause}"


def _narrow_inputs(graph: Graph, samples: Samples) -> Iterator[str]:
    """This much of a bad calibration shows without another model."""
    some = list(itertools.islice(samples.for_inputs(graph.inputs), MOST_SAMPLES))
    for tensor, values in zip(graph.inputs, zip(*some, strict=True), strict=True):
        levels = int(np.max(values)) - int(np.min(values)) + 1 if tensor.quantization else None
        if levels and levels < _FEW_LEVELS:
            yield (
                f"These samples span only {levels} stored values of input {tensor.label}, so the"
                " model may have been calibrated on differently scaled ones. --against the float"
                " model shows each layer's loss."
            )


def _notes(
    graph: Graph,
    answers: Answers | None,
    classifier: Classifier,
    classes: Sequence[str],
    keep_state: bool,
) -> list[str]:
    is_classified = bool(answers and answers.are_classes)
    is_binary = is_classified and classifier.scores == 1 and not classifier.is_index
    notes = {
        "There are no labels, so this says nothing of accuracy. Give them with --labels.": (
            not answers
        ),
        "The classes were numbered in alphabetical order. --classes gives another.": (
            bool(answers and answers.names and not classes)
        ),
        f"Class 1 is an output above {0.5 if classifier.is_probability else 0}.": is_binary,
        "Each sample started from the initial state. For a stream, give --keep-state.": (
            bool(graph.state and not keep_state)
        ),
    }
    return list(filter(notes.__getitem__, notes))
