"""Run a compiled model over a data set, and score its answers."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from microtune.accuracy.answers import Answers, Classifier
from microtune.accuracy.diagnosis import Diagnosis, label_of, narrow_inputs
from microtune.accuracy.fidelity import Fidelity
from microtune.accuracy.scores import Confusion, Difference, Score
from microtune.accuracy.signal import Signal, compare_layers
from microtune.accuracy.state import check_state_is_named
from microtune.device.executor import Executor
from microtune.device.session import DEFAULT_TIMEOUT
from microtune.errors import InputError
from microtune.frontend.load import ModelSource, load_model
from microtune.frontend.options import ModelOptions
from microtune.frontend.tflite.signature import NoSuchSignatureError
from microtune.jobs.builds import choose_build
from microtune.jobs.device import Device
from microtune.jobs.progress import Progress
from microtune.model.graph import Classes, Graph
from microtune.program.harness import model_module
from microtune.project.generated import AnyPath
from microtune.project.template import MeasuredOn
from microtune.report.accuracy import Against, Error, Evaluation, LayerSignal
from microtune.samples.labels import open_labels
from microtune.samples.reader import AnyPaths, as_paths, open_samples
from microtune.samples.source import InputOptions, long_axes
from microtune.samples.values import dequantized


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

    Without `labels`, they come from the samples' own files or folders, if those have any. With
    `state`, the samples are a stream, and each model is fed its own state.
    """
    options, progress = input_options or InputOptions(), progress or Progress()
    host = Device("host", hardware=False)
    device, (graph, other) = device or host, _load_both(model, against, model_options)
    _check_fit(graph, other, output)
    keep_state = keep_state or bool(model_options.get("state"))
    label_path = None if labels is None else Path(labels)
    is_apart = label_path is not None and label_path not in as_paths(inputs)
    samples = open_samples(
        inputs, graph.inputs, replace(options, label_column=None) if is_apart else options
    )
    check_state_is_named(graph, samples)
    given = open_labels(label_path, samples, options)
    both = graph, other or graph
    classifiers = [Classifier(each, each.outputs[output], _classes(both, output)) for each in both]
    answers = Answers(given, classifiers[0], classes) if given else None
    ours, theirs = (Score(classifier, answers) for classifier in classifiers)
    agreement, difference = Confusion(), Difference()
    truth = other or graph
    fidelity = Fidelity(truth, truth.outputs[output], graph.outputs[output].scale)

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
                fidelity.add(result, reference)
                agreement.add(ours.classifier.predict(result), theirs.classifier.predict(reference))
            progress.samples(done, len(samples))

    notes, compared = _notes(graph, answers, ours.classifier, classes, keep_state), None
    notes += ours.shifts()
    if other:
        progress.stage("Comparing the layers")
        carries_state = keep_state and bool(graph.state or other.state)
        signals, verdict = compare_layers(graph, other, samples, carries_state), fidelity.verdict()
        diagnosis = Diagnosis(graph, other, samples, signals, carries_state)
        lost = None if verdict.is_sound else diagnosis.lost_layer(graph.outputs[output])
        notes += diagnosis.notes(verdict, lost)
        compared = Against(
            name=_name(against),
            accuracy=theirs.accuracy,
            error=Error.of(theirs.error) if theirs.error else None,
            agreement=agreement.accuracy if ours.names_classes else None,
            difference=Error.of(difference),
            weakest_channel=verdict.channel,
            weakest_snr_db=verdict.snr_db,
            is_sound=verdict.is_sound,
            is_lost=verdict.is_lost,
            inputs=[_layer(graph, signal) for signal in signals if not signal.pair.node],
            operators=[_layer(graph, signal) for signal in signals if signal.pair.node],
            signal_lost_at=label_of(graph, lost) if lost else None,
        )
    else:
        notes += narrow_inputs(graph, samples)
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


def _classes(graphs: Sequence[Graph], output: int) -> Classes:
    """Those of the output, or for scores, of the label beside them. A quantised model has none."""
    tensors = [graph.outputs[output] for graph in graphs]
    if tensors[0].holds_reals:
        tensors = [tensor for graph in graphs for tensor in graph.outputs]
    return next((tensor.classes for tensor in tensors if tensor.classes), ())


def _name(model: ModelSource) -> str:
    return Path(model).name if isinstance(model, str | os.PathLike) else "the model"


def _load_both(
    model: ModelSource, against: ModelSource | None, options: ModelOptions
) -> tuple[Graph, Graph | None]:
    """A model with only one signature, as `quantize` writes, need not have the named one."""
    if against is None:
        return _load(model, options), None
    graphs, lacking = [], 0
    for source in (model, against):
        try:
            graphs.append(_load(source, options))
        except NoSuchSignatureError as error:
            lacking += 1
            if error.has_choices or lacking == 2:
                raise
            graphs.append(_load(source, {**options, "signature": None}))
    return graphs[0], graphs[1]


def _load(model: ModelSource, options: ModelOptions) -> Graph:
    """A model that `quantize --state` wrote has its state inside, and no longer has those names."""
    try:
        return load_model(model, **options)
    except InputError:
        if not options.get("state"):
            raise
        without_state: ModelOptions = {**options, "state": None}
        if not (graph := load_model(model, **without_state)).state:
            raise
        return graph


def _check_fit(graph: Graph, other: Graph | None, output: int) -> None:
    if output not in range(len(graph.outputs)):
        raise InputError(f"The model's outputs are 0 to {len(graph.outputs) - 1}, not {output}.")

    def shapes(each: Graph) -> list[tuple[int, ...]]:
        return [long_axes(t.shape) for t in (*each.inputs, *each.outputs[output : output + 1])]

    if other and shapes(other) != shapes(graph):
        remedy = "Give --against another version of the same model."
        if len(graph.inputs) != len(other.inputs) and (graph.state or other.state):
            remedy = "One has its state inside. Name the other's with --state OUTPUT=INPUT."
        raise InputError(
            f"The two models' inputs and output have different shapes: {shapes(graph)} and"
            f" {shapes(other)}.",
            remedy,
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
    return LayerSignal(
        name=label_of(graph, signal),
        indices=list(signal.pair.node.indices if signal.pair.node else ()),
        snr_db=signal.snr_db,
        lost_channels=signal.lost_channels,
        levels=signal.levels,
        clipped=signal.clipped,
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
            bool(answers and answers.names and not (classes or classifier.known))
        ),
        f"Class 1 is an output above {0.5 if classifier.is_probability else 0}.": is_binary,
        "Each sample started from the initial state. For a stream, give --keep-state.": (
            bool(graph.state and not keep_state)
        ),
    }
    return list(filter(notes.__getitem__, notes))
