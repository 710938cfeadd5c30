"""Holding an ONNX model's reference results to ONNX Runtime.

A float model is compared as a whole. In a quantised one, a difference of one step can grow from
layer to layer. So it is cut wherever it is quantised, ONNX Runtime is given our values at the cuts,
and each piece has to be within one step of ours.

If they differ, ONNX Runtime's own errors may be the cause. They are compared again with more cuts,
which keep those errors from growing, and with an allowance for its rounding.
"""

import copy
import importlib.util
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from microtune.errors import ModelError, VerificationError
from microtune.frontend.checking import checked
from microtune.model.graph import Graph, Node
from microtune.ops.operator import integers
from microtune.verify import onnx_pieces as pieces
from microtune.verify.comparison import APPROXIMATION_ERROR, Values, agree
from microtune.verify.noise import after_jumps, allowances
from microtune.verify.reference import Reference, Sample, reference_outputs

NAME = "ONNX Runtime"

_INTEGER_PRODUCTS = {"MatMulInteger", "QGemm", "QLinearConv", "QLinearMatMul"}
_UINT8 = 2  # Its code in ONNX.

Arrays = dict[str, np.ndarray]  # By the names that tensors have in the ONNX file.


class Verdict(NamedTuple):
    held_to: str | None = None  # None if ONNX Runtime could not be asked.
    notes: tuple[str, ...] = ()


class _CannotRunError(Exception):
    """Why ONNX Runtime cannot run the model."""


def hold_to_onnx_runtime(
    graph: Graph, samples: Sequence[Sample], expected: Sequence[Values]
) -> Verdict:
    """Raises VerificationError if the two disagree."""
    if not importlib.util.find_spec("onnxruntime"):
        return Verdict(notes=(f"{NAME} is not installed, so it was not used as a reference.",))
    try:
        try:
            is_quantized = _compare(graph, samples, expected, in_detail=False)
        except VerificationError as disagreement:
            try:
                is_quantized = _compare(graph, samples, expected, in_detail=True)
            except (ModelError, _CannotRunError):  # It cannot be cut there.
                raise disagreement from None
    except _CannotRunError as reason:
        return Verdict(notes=(f"{NAME} cannot run the model, so it was not a reference: {reason}",))
    return Verdict(f"{NAME}, with each operator within one step" if is_quantized else NAME)


def inexact_sums(graph: Graph) -> list[Node]:
    """ONNX Runtime adds these integers in double precision, and saturates where we wrap round."""
    sums = (node for node in graph.nodes if node.kind == "SUM" and not node.output.holds_reals)
    return list(sums) if graph.onnx else []


def sums_exactly(node: Node, terms: np.ndarray) -> bool:
    axes = tuple(integers(node.inputs[1], "axes"))
    bound = np.abs(terms.astype(np.float64)).sum(axes).max()
    return bool(bound < min(2**53, np.iinfo(node.output.dtype).max))


def _compare(
    graph: Graph, samples: Sequence[Sample], expected: Sequence[Values], in_detail: bool
) -> bool:
    """Raises VerificationError if the two disagree. Returns whether the model is quantised."""
    import onnx
    import onnx.inliner

    from microtune.frontend.onnx.file import nodes_within

    model = onnx.load_model_from_string(graph.onnx)
    if in_detail:
        model = onnx.inliner.inline_local_functions(model)
    whole = copy.deepcopy(model) if in_detail else model
    feeds = [_by_name(graph.inputs, sample) for sample in samples]
    ours = [_by_name(graph.outputs, [run[t] for t in graph.outputs]) for run in expected]
    inputs, constants = set(feeds[0]), {tensor.name for tensor in model.graph.initializer}
    rounded = pieces.rounded_tensors(model.graph, inputs)
    approximated = pieces.approximated_nodes(model, inputs) if in_detail else []
    summed = pieces.summed_tensors(model.graph, inputs) if in_detail and not rounded else []
    centrings = pieces.centrings(model.graph, inputs) if in_detail else []
    inexact = [name for node in approximated for name in node.output if name]
    operands = [name for node in approximated for name in node.input[:1] if name not in constants]
    normalised = [name for each in centrings for name in (each.name, each.nodes[-1].output[0])]
    edges = dict.fromkeys([*rounded, *inexact, *operands, *summed, *normalised])
    cuts = [name for name in edges if name and name not in inputs]
    wanted = [*cuts, *(name for each in centrings for name in each.operands)]
    probe, known = _probed(wanted, whole, samples, ours) if wanted else (graph, ours)

    given = [feed | values for feed, values in zip(feeds, known, strict=True)]
    for number, each in enumerate(centrings):
        centred = [each.centred(values) for values in given]
        fed = pieces.feed(model, each.nodes, {each.name: centred[0]}, f"centred {number}")
        for feed, data in zip(feeds, centred, strict=True):
            feed[fed[each.name]] = data
    examples = {name: known[0][name] for name in cuts}
    fed = pieces.feed(model, nodes_within(model.graph), examples, "from microtune")
    for feed, values in zip(feeds, known, strict=True):
        feed |= {new: values[name] for name, new in fed.items()}
    names = list(dict.fromkeys([*cuts, *ours[0]]))
    run, rows = _runner(model, list(feeds[0]), names), [list(feed.values()) for feed in feeds]

    allowed: list[dict[str, float]] = [{} for _ in rows]
    if in_detail:
        allowed = allowances(run, rows, {t.name for t in after_jumps(probe) & {*probe.outputs}})
        _allow_for_our_sums(allowed, probe, summed, samples)
    for mine, theirs, limits in zip(known, run(rows), allowed, strict=True):
        for name, other in theirs.items():
            allowance = max(limits.get(name, 0), APPROXIMATION_ERROR * (name in inexact))
            is_alike = mine[name].shape == other.shape
            if not (is_alike and agree(mine[name], other, name in rounded, allowance)):
                raise _disagreement(model.graph, name)
    return bool(rounded)


def _allow_for_our_sums(
    allowed: list[dict[str, float]], probe: Graph, names: list[str], samples: Sequence[Sample]
) -> None:
    """A sum may be taken in any order. Elsewhere, nothing is allowed for our own rounding
    errors."""
    if sums := [tensor for tensor in probe.outputs if tensor.name in names]:
        with Reference(probe, sums) as reference:
            ours = allowances(reference.values, samples, after_jumps(probe))
        for limits, own in zip(allowed, ours, strict=True):
            limits |= {t.name: max(limits[t.name], limit) for t, limit in own.items()}


def _by_name(tensors: Sequence[Any], arrays: Sequence[np.ndarray]) -> Arrays:
    pairs = zip(tensors, arrays, strict=True)
    return {t.name: np.asarray(values, t.dtype).reshape(t.shape) for t, values in pairs}


def _add_outputs(model: Any, names: Sequence[str]) -> None:
    present = {value.name for value in model.graph.output}
    for name in dict.fromkeys(names):
        if name not in present:
            model.graph.output.add(name=name)


def _probed(
    names: list[str], model: Any, samples: Sequence[Sample], finals: list[Arrays]
) -> tuple[Graph, list[Arrays]]:
    """The model is given these outputs too, and read again."""
    from microtune.frontend.onnx.reader import graph_of

    _add_outputs(model, names)
    probe = checked(graph_of(model))
    runs = [_by_name(probe.outputs, run) for run in reference_outputs(probe, samples)]
    for run, final in zip(runs, finals, strict=True):
        for name, values in final.items():
            if not agree(run[name], values):
                raise _disagreement(model.graph, name)
    return probe, [run | final for run, final in zip(runs, finals, strict=True)]


def _runner(
    model: Any, inputs: list[str], outputs: list[str]
) -> Callable[[Sequence[Sample]], list[Arrays]]:
    _add_outputs(model, outputs)
    session = cache(lambda: _session(model))

    def run(rows: Sequence[Sample]) -> list[Arrays]:
        try:
            runs = [session().run(outputs, dict(zip(inputs, row, strict=True))) for row in rows]
        except Exception as error:  # Its errors share no other base.
            raise _CannotRunError(str(error).strip()[:300]) from None
        return [dict(zip(outputs, arrays, strict=True)) for arrays in runs]

    return run


def _session(model: Any) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    kinds = {node.op_type for node in model.graph.node}
    if any(kind.startswith("TreeEnsemble") for kind in kinds):
        # Threads add the trees in another order, which can change the winner of a tie.
        options.intra_op_num_threads = 1
    has_unsigned = any(each.type.tensor_type.elem_type == _UINT8 for each in model.graph.input)
    if has_unsigned and kinds & _INTEGER_PRODUCTS:
        # Products of uint8 and int8 saturate on an x86 without VNNI, unless it may rewrite them.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        _unshare_weights(model.graph)
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _unshare_weights(graph: Any) -> None:
    """That rewriting fails on a constant that two products read, so each gets its own copy."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for number, node in enumerate(graph.node):
        for position, name in enumerate(node.input):
            if node.op_type in _INTEGER_PRODUCTS and name in weights:
                copy = graph.initializer.add()
                copy.CopyFrom(weights[name])
                node.input[position] = copy.name = f"{name} ({number}, {position})"


def _disagreement(graph: Any, name: str) -> VerificationError:
    writers = [f", from {node.op_type} {node.name!r}" for node in graph.node if name in node.output]
    return VerificationError(
        f"microtune's reference and {NAME} disagree on tensor {name!r}{''.join(writers)}.",
        "This is a fault in one of the two. Please report it, with the model.",
    )
