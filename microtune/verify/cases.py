"""What a model's outputs should be: our reference lowering, held to other people's runtimes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microtune.errors import VerificationError
from microtune.frontend.checking import checked
from microtune.long_steps import long_step
from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.registry import OPERATORS
from microtune.verify.comparison import Values, agree
from microtune.verify.inputs import made_up_inputs, samples_of
from microtune.verify.logits import logits_of
from microtune.verify.noise import after_jumps, allowances
from microtune.verify.onnx_runtime import hold_to_onnx_runtime, inexact_sums, sums_exactly
from microtune.verify.reference import Reference, Sample
from microtune.verify.runtimes import has_few_likely_classes, hold_to_runtimes, wide_softmaxes

__all__ = ["Case", "References", "agree"]

_OWN_REFERENCE = "microtune's reference lowering, on the host"


@dataclass(frozen=True)
class Case:
    inputs: Sample
    seeds: Sequence[int | None]  # With a seed, the device can make the input itself.
    expected: Values

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(values).all() for values in self.inputs)


class References:
    """A sequence of cases, to be run in order from the model's initial state.

    `names` lists all that agreed on them, and `held_to` is the one that decides what is correct.
    """

    @long_step("Checking the model against the reference runtimes")
    def __init__(self, graph: Graph, samples: Sequence[Sample] | None = None) -> None:
        self.graph, self.logits = graph, logits_of(graph)
        self.names, self.notes = [_OWN_REFERENCE], list(graph.notes)
        self.held_to = "microtune's own reference alone"
        self._results = [*graph.outputs, *self.logits]
        self._partial = [node for node in graph.nodes if OPERATORS[node.kind].domain_operands]
        operands = [tensor for node in self._partial for tensor in _domain_operands(node)]
        self._sums = inexact_sums(graph)
        self._softmaxes = wide_softmaxes(graph)
        operands += [node.inputs[0] for node in (*self._sums, *self._softmaxes)]
        inner = _inner_inputs(graph)
        with Reference(graph, [*self._results, *operands, *inner]) as self._reference:
            seeds: list[list[int | None]] = [[None] * len(graph.inputs) for _ in samples or ()]
            if samples is None:
                runs = made_up_inputs(graph, self._sound_results)
                samples, seeds = samples_of(runs), [[each.seed for each in run] for run in runs]
            values = self._reference.values(samples)
        expected = [self._only_results(run) for run in values]
        self.cases = list(map(Case, samples, seeds, expected))
        if not _are_finite(expected):
            self.notes.append(
                "Some outputs are infinite or NaN, and prove little. Check your own data with"
                " `profile --inputs`."
            )
        count = self._count_defined(values)
        try:
            self._hold(samples[:count], expected[:count])
        except VerificationError:
            first = next((i for i, case in enumerate(self.cases[:count]) if not case.is_finite), -1)
            if first < 0:
                raise
            self._hold(samples[:first], expected[:first])
            self.notes.append(
                f"Input {first} holds NaN or infinity, on which runtimes differ. None was asked"
                " about it or later inputs."
            )
        if original := graph.provenance.original:
            self._hold_original(original, values)

    def accepts(self, number: int, tensor: Tensor, actual: np.ndarray) -> bool:
        """Whether this is right for an output or a logit, in the case with that number."""
        expected = self.cases[number].expected[tensor]
        return agree(actual, expected) or (
            tensor.dtype == "float32"
            and agree(actual, expected, allowance=self._allowances[number][tensor])
        )

    @cached_property
    @long_step("Measuring the model's rounding noise")
    def _allowances(self) -> list[dict[Tensor, float]]:
        with Reference(self.graph, self._results) as reference:
            samples = [case.inputs for case in self.cases]
            return allowances(reference.values, samples, after_jumps(self.graph))

    def _hold(self, samples: Sequence[Sample], expected: Sequence[Values]) -> None:
        if samples and self.graph.flatbuffer:
            verdict = hold_to_runtimes(self.graph, samples, expected)
            self.notes += verdict.notes
            if verdict.runtime:
                self.names.append(verdict.runtime.name)
                self.held_to = f"{verdict.runtime.name}'s reference kernels"
        if samples and self.graph.onnx:
            held_to, notes = hold_to_onnx_runtime(self.graph, samples, expected)
            self.notes += notes
            if held_to:
                self.names.append("ONNX Runtime")
                self.held_to = held_to

    def _hold_original(self, original: Graph, values: Sequence[Values]) -> None:
        """The runtimes know only the file, so they get what its own inputs held in each run."""
        samples = [
            [run.get(t, np.zeros(t.shape, t.dtype)) for t in original.inputs] for run in values
        ]
        held = References(checked(original), samples)
        self.names, self.held_to = held.names, held.held_to
        self.notes = list(dict.fromkeys([*self.notes, *held.notes]))

    def _only_results(self, values: Values) -> Values:
        return {tensor: values[tensor] for tensor in self._results}

    def _undefined(self, values: Values) -> Node | None:
        """The first node that is given operands for which no runtime defines a result."""
        for node in self._partial:
            if not OPERATORS[node.kind].is_defined(node, *map(values.get, _domain_operands(node))):
                return node
        for node in self._softmaxes:
            if not has_few_likely_classes(node, values[node.inputs[0]]):
                return node
        return next((n for n in self._sums if not sums_exactly(n, values[n.inputs[0]])), None)

    def _sound_results(self, samples: Sequence[Sample]) -> list[Values] | None:
        values = self._reference.values(samples)
        results = [self._only_results(run) for run in values]
        return results if _are_finite(results) and not any(map(self._undefined, values)) else None

    def _count_defined(self, values: Sequence[Values]) -> int:
        for number, run in enumerate(values):
            if node := self._undefined(run):
                self.notes.append(
                    f"On input {number}, operator {node.label} gets an operand out of range."
                    " Other runtimes fail there, so none was asked about it or later inputs."
                )
                return number
        return len(values)


def _inner_inputs(graph: Graph) -> list[Tensor]:
    """The inputs of the graph that this one is built round, as far as they are read."""
    original, readers = graph.provenance.original, graph.readers()
    return [tensor for tensor in original.inputs if readers[tensor]] if original else []


def _domain_operands(node: Node) -> list[Tensor]:
    return [node.inputs[position] for position in OPERATORS[node.kind].domain_operands]


def _are_finite(runs: Sequence[Values]) -> bool:
    return all(np.isfinite(values).all() for run in runs for values in run.values())
