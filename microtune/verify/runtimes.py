"""Holding a .tflite model to TFLite Micro, or to LiteRT where TFLite Micro cannot serve."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from microtune.errors import ModelError, VerificationError
from microtune.frontend.tflite.hybrid import HYBRID_KINDS
from microtune.frontend.tflite.operators import CONTRACTS
from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.normalization import exponentials_of_drops
from microtune.verify.comparison import Values, all_agree, differing_operators
from microtune.verify.interpreter import LITERT, MICRO, Interpreter, InterpreterError, Runtime
from microtune.verify.reference import Sample

_MOST_BYTES_BETWEEN_OPERATORS = 2**27  # Over all the samples that are compared there.


@dataclass
class Verdict:
    runtime: Runtime | None = None  # The one that agreed.
    notes: list[str] = field(default_factory=list)


class _DisagreementError(Exception):
    """Where a runtime's results differ. It finishes the sentence "They disagree ..."."""


def wide_softmaxes(graph: Graph) -> list[Node]:
    """Those in a TFLite file that have enough classes for the runtimes to crash or wrap."""
    return [
        node
        for node in (graph.nodes if graph.flatbuffer else ())
        if node.kind in ("SOFTMAX", "LOG_SOFTMAX")
        and node.inputs[0].dtype == "int8"
        and node.output.shape[-1] >= _most_likely_classes(node)
    ]


def _most_likely_classes(node: Node) -> int:
    return 512 if (node.kind, node.output.dtype) == ("SOFTMAX", "int8") else 4096


def has_few_likely_classes(node: Node, logits: np.ndarray) -> bool:
    powers = (exponentials_of_drops(node)[0].astype(np.int64) + 2**11) >> 12
    drops = logits.max(axis=-1, keepdims=True).astype(np.int64) - logits
    totals = powers[np.minimum(drops, len(powers) - 1)].sum(axis=-1)
    return bool(totals.max() < _most_likely_classes(node) << 19)


def hold_to_runtimes(graph: Graph, samples: Sequence[Sample], ours: Sequence[Values]) -> Verdict:
    """Raises ModelError if both runtimes refuse the file.

    Raises VerificationError if one disagrees with `ours`, and the other does not agree with it
    either.
    """
    verdict, refusals, disagreements = Verdict(), [], list[str]()
    if flaw := graph.provenance.micro_flaw:
        verdict.notes.append(f"TFLite Micro was not used as a reference: {flaw}.")
    runtimes = [LITERT] if flaw else [MICRO, LITERT]
    for runtime in filter(Runtime.is_installed, runtimes):
        try:
            with Interpreter(runtime) as interpreter:
                # To overrule TFLite Micro, LiteRT has to agree outright.
                verdict.notes += _compare(interpreter, graph, samples, ours, not disagreements)
        except InterpreterError as error:
            refusals += [error.problem] if error.is_refusal else []
            verdict.notes.append(error.problem)
        except _DisagreementError as where:
            disagreements.append(f"microtune's reference and {runtime.name} disagree {where}.")
            verdict.notes.append(disagreements[-1])
        else:
            verdict.runtime = runtime
            return verdict
    if disagreements:
        raise VerificationError(
            "\n".join(verdict.notes),
            "This is a fault in microtune or in that runtime. Please report it, with the model.",
        )
    if len(refusals) == 2:
        raise ModelError(
            "\n  ".join(["Both TFLite runtimes refuse the model.", *refusals]),
            "Convert it again, with a current converter.",
        )
    missing = " or ".join(runtime.package for runtime in runtimes if not runtime.is_installed())
    remedy = f" The Python package {missing} would." if missing else ""
    verdict.notes.append(f"No outside runtime has checked how microtune reads this model.{remedy}")
    return verdict


def _compare(
    interpreter: Interpreter,
    graph: Graph,
    samples: Sequence[Sample],
    ours: Sequence[Values],
    may_round: bool,
) -> list[str]:
    """Notes on how the runtime agrees, if it does."""
    logits = [t for t in ours[0] if t in graph.provenance.tensor_indices and t not in graph.outputs]
    if all_agree(ours, _run(interpreter, graph, samples, logits)):
        return []
    indices = graph.provenance.tensor_indices
    between = [t for t in graph.producers() if t in indices and not t.is_state]
    count = max(_MOST_BYTES_BETWEEN_OPERATORS // (1 + sum(t.nbytes for t in between)), 1)
    theirs = [
        {**dict(zip(graph.inputs, sample, strict=True)), **values}
        for sample, values in zip(
            samples, _run(interpreter, graph, samples[:count], between), strict=False
        )
    ]
    if misfit := next((t for t, values in theirs[0].items() if values.size != t.size), None):
        raise _DisagreementError(f"on the shape of tensor {misfit.label}")

    unlike: dict[str, None] = {}

    def steps(node: Node) -> int:
        contract = CONTRACTS.get(graph.kinds[node.indices[0]]) if node.indices else None
        if interpreter.runtime is MICRO or not node.indices:
            return 0
        allowed = contract.litert_steps if contract else 1
        if allowed is None:
            unlike[_named(graph, node).split()[-1]] = None
        return 2**16 if allowed is None else allowed

    rounded, wrong = differing_operators(graph, theirs, steps)
    if wrong or (rounded and not may_round):
        raise _DisagreementError(f"on operator {_named(graph, (wrong or rounded)[0])}")
    if not rounded:
        raise _DisagreementError("on the outputs, though on no one operator")
    kinds = dict.fromkeys(_named(graph, node).split()[-1] for node in rounded)
    return [
        f"{interpreter.runtime.name} rounds {', '.join(kinds)} in another way, so its outputs"
        f" differ. Given the same operands, each operator agreed with it, on {len(theirs)} inputs."
        + "".join(
            f" A quantised {kind} was left out: LiteRT has another method for it."
            for kind in unlike
        )
    ]


def _run(
    interpreter: Interpreter, graph: Graph, samples: Sequence[Sample], extra: Sequence[Tensor]
) -> list[Values]:
    indices = [graph.provenance.tensor_indices[tensor] for tensor in extra]
    hybrid = HYBRID_KINDS if graph.provenance.is_hybrid else ()
    runs = interpreter.run(graph.flatbuffer or b"", samples, indices, hybrid)
    return [dict(zip((*graph.outputs, *extra), arrays, strict=True)) for arrays in runs]


def _named(graph: Graph, node: Node) -> str:
    return f"{node.indices[0]} {graph.kinds[node.indices[0]]}" if node.indices else node.kind
