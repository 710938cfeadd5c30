"""The written model, run bit for bit on all the samples, beside the float one as it was read."""

import itertools
from dataclasses import dataclass

import numpy as np

from microtune.accuracy.fidelity import Verdict
from microtune.accuracy.scores import Difference
from microtune.errors import VerificationError
from microtune.model.graph import Graph, Tensor
from microtune.quantizer.batches import Batch, Batches
from microtune.quantizer.judging import Judge, answers
from microtune.samples.values import dequantized, quantized
from microtune.verify.interpreter import MICRO
from microtune.verify.reference import Reference, Sample
from microtune.verify.runtimes import hold_to_runtimes

_SAMPLES_IN_TFLITE_MICRO = 32


@dataclass(frozen=True)
class Check:
    verdicts: list[Verdict]
    differences: list[Difference]
    notes: list[str]  # On how TFLite Micro agrees.


def check(result: Graph, original: Graph, batches: Batches) -> Check:
    judge, differences = Judge(batches.graph, result), [Difference() for _ in result.outputs]
    ours, theirs = ([*answers(graph), *graph.outputs] for graph in (result, original))
    count = len(result.outputs)
    with Reference(result, ours) as quantised, Reference(original, theirs) as reference:
        for number, batch in enumerate(batches):
            stored = _samples(batch, original, result)
            values = _real(quantised.values(stored, not number), ours)
            expected = _real(
                reference.values(_samples(batch, original, original), not number), theirs
            )
            judge.add(values[:count], expected[:count], batch.is_rare)
            for difference, *pair in zip(
                differences, values[count:], expected[count:], strict=True
            ):
                difference.add(*pair)
        notes = _held_to_micro(result, original, batches, quantised) if MICRO.is_installed() else []
    return Check(judge.verdicts(), differences, notes)


def _held_to_micro(result: Graph, original: Graph, batches: Batches, build: Reference) -> list[str]:
    step = 1 if original.state else max(len(batches) // _SAMPLES_IN_TFLITE_MICRO, 1)
    chosen = batches.only(range(0, step * _SAMPLES_IN_TFLITE_MICRO, step))
    stored = list(itertools.chain(*(_samples(batch, original, result) for batch in chosen)))
    values = [{tensor: run[tensor] for tensor in result.outputs} for run in build.values(stored)]
    verdict = hold_to_runtimes(result, stored, values)
    if verdict.runtime is not MICRO:
        raise VerificationError(
            f"The quantised model is not fit for TFLite Micro. {verdict.notes[0]}",
            "Nothing was written. Please report it, with the model.",
        )
    return verdict.notes


def _samples(batch: Batch, original: Graph, graph: Graph) -> list[Sample]:
    """As that graph's inputs hold them."""
    return list(zip(*map(_stored, batch.inputs, original.inputs, graph.inputs), strict=True))


def _stored(values: np.ndarray, old: Tensor, new: Tensor) -> np.ndarray:
    if new.quantization:
        return quantized(dequantized(values, old), new)[0]
    return values.astype(new.dtype)


def _real(runs: list[dict[Tensor, np.ndarray]], tensors: list[Tensor]) -> list[np.ndarray]:
    return [dequantized(np.stack([run[tensor] for run in runs]), tensor) for tensor in tensors]
