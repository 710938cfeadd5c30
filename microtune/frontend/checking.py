"""Fold what is known, expand what is composite, and refuse whatever cannot be compiled."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from microtune.errors import ModelError
from microtune.frontend.cuts import Dataflow
from microtune.frontend.folding import Folder
from microtune.frontend.gates import gated
from microtune.frontend.refusals import Problem, unsupported_operators
from microtune.frontend.tflite import cutting
from microtune.frontend.tflite.reader import damaged
from microtune.long_steps import long_step
from microtune.model import limits
from microtune.model.convolution import CONVOLUTION_KINDS
from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.control import with_checked_bodies
from microtune.ops.operator import (
    ALL_TYPES,
    TENSOR_TYPES,
    UnsupportedError,
    problems_named,
    require,
)
from microtune.ops.registry import OPERATORS

_QUANTISE_FULLY = (
    "Convert it again with a representative_dataset, and with target_spec.supported_ops set to"
    " [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]."
)
_WITH_WEIGHTS = CONVOLUTION_KINDS | {"SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BATCH_MATMUL"}


@dataclass(frozen=True)
class Review:
    """What becomes of a model's operators."""

    nodes: tuple[Node, ...]
    constants: Mapping[Tensor, Tensor]  # The tensors that were computed at compile time.
    problems: Mapping[Node, str]


def checked(graph: Graph) -> Graph:
    """The graph, ready to compile. All unsupported operators are reported together."""
    if graph.is_checked:
        return graph
    refuse_whole_model(graph)
    found = review(graph)
    if found.problems:
        raise unsupported_operators(_in_users_terms(graph, found.problems), flow=_dataflow(graph))
    _check_edges(graph)
    return gated(_completed(graph, found))


def _completed(graph: Graph, found: Review) -> Graph:
    nodes, outputs = list(found.nodes), []
    written = {tensor for node in nodes for tensor in node.outputs if not tensor.is_state}
    for position, output in enumerate(graph.outputs):
        if output in written:
            written.remove(output)
        else:  # An input, a constant, state or a repeat: the caller's buffer gets a copy.
            source, output = (
                found.constants.get(output, output),
                replace(graph.named_output(position), data=None, is_state=False),
            )
            nodes.append(Node("RESHAPE", (source,), (output,)))
        outputs.append(output)
    _check_order(graph.inputs, nodes)
    named = {index: node.kind for node in graph.nodes for index in node.indices}
    kinds = graph.kinds or tuple(
        named.get(index, "") for index in range(max(named, default=-1) + 1)
    )
    return replace(
        graph, outputs=tuple(outputs), nodes=tuple(nodes), kinds=kinds, is_checked=True
    ).pruned()


def refuse_whole_model(graph: Graph) -> None:
    """Some faults are in how the model was converted, not in any one operator."""
    if any(node.kind == "CUSTOM(ethos-u)" for node in graph.nodes):
        raise ModelError(
            "The model was compiled by Vela for an Ethos-U NPU, so its layers cannot be read.",
            "Give the .tflite file that went into Vela.",
        )
    for node in graph.nodes:
        types = tuple(tensor.dtype for tensor in node.inputs[:2])
        if node.kind in _WITH_WEIGHTS and types[1:] == ("uint8",):
            raise ModelError(
                "The model uses TensorFlow 1's legacy uint8 quantisation, as in operator"
                f" {node.label}.",
                _QUANTISE_FULLY,
            )


@long_step("Checking the model's operators")
def review(graph: Graph) -> Review:
    nodes: list[Node] = []
    constants: dict[Tensor, Tensor] = {}
    problems: dict[Node, str] = {}
    folder = Folder()
    for original in graph.nodes:
        try:
            require(not original.problem, original.problem or "")
            with problems_named():
                node = original.substitute(constants)
                node = node if node.is_folded else folder.folded(node)
                if node.is_folded:
                    constants.update(zip(original.outputs, node.outputs, strict=True))
                else:
                    nodes += _compilable(node)
        except UnsupportedError as problem:
            problems[original] = str(problem)
        limits.check_limit(limits.UNROLLED, len(nodes), limits.MAX_OPERATORS)
    return Review(tuple(nodes), constants, problems)


def _dataflow(graph: Graph) -> Dataflow | None:
    flatbuffer = (graph.provenance.original or graph).flatbuffer
    return cutting.dataflow(flatbuffer) if flatbuffer else None


def _in_users_terms(graph: Graph, problems: Mapping[Node, str]) -> Iterator[Problem]:
    for node, reason in problems.items():
        for index in node.indices:
            kind = graph.kinds[index] if graph.kinds else node.kind
            name = graph.operator_names[index] if graph.operator_names else ""
            yield Problem(index, kind, reason, name)


def _checked_body(body: Graph) -> Graph:
    found = review(body)
    for problem in found.problems.values():
        raise UnsupportedError(problem)
    require(
        all(node.kind != "GATE" for node in found.nodes), "a CIRCULAR_BUFFER in it has a stride"
    )
    require(
        all(t.dtype in TENSOR_TYPES and t.size for t in body.outputs),
        "a value is empty or not numbers",
    )
    return _completed(body, found)


def _compilable(node: Node) -> Iterator[Node]:
    if node.bodies:
        yield with_checked_bodies(node, [_checked_body(body) for body in node.bodies])
        return
    operator = OPERATORS[node.kind]
    dtype = node.inputs[operator.data_operand].dtype
    require(dtype in operator.dtypes, f"it takes {', '.join(operator.dtypes)}, but not {dtype}")
    for tensor in (*node.inputs, *node.outputs):
        require(tensor.dtype in TENSOR_TYPES, f"tensor {tensor.name!r} has an unsupported type")
    require(all(tensor.size for tensor in node.outputs), "its output is empty")
    if operator.is_view:  # The second operand only repeats the output's shape.
        node = replace(node, operands=node.operands[:1])
    require(
        node.kind == "CONCATENATION" or all(t.size for t in node.inputs[:1]), "its input is empty"
    )
    parts = operator.expand(node) if operator.expand else [node]
    for part in {(part.kind, len(part.inputs)): part for part in parts}.values():
        OPERATORS[part.kind].kernel(part)
    yield from parts


def _check_edges(graph: Graph) -> None:
    if not graph.outputs:
        raise damaged("it has no outputs")
    if len(set(graph.inputs)) < len(graph.inputs) or any(t.data is not None for t in graph.inputs):
        raise damaged("an input is repeated or constant")
    for tensor in (*graph.inputs, *graph.outputs):
        if tensor.dtype not in TENSOR_TYPES or not tensor.size:
            raise ModelError(
                f"The model's input or output {tensor.label} is empty, or has an unsupported type.",
                f"Convert the model with one of these types there: {', '.join(ALL_TYPES)}.",
            )

        if tensor.quantization and len(tensor.quantization.scales) > 1:
            raise ModelError(
                f"The model's input or output {tensor.label} is quantised by channel.",
                "Quantise it with one scale.",
            )


def _check_order(inputs: tuple[Tensor, ...], nodes: list[Node]) -> None:
    available = set(inputs)
    for node in nodes:
        for tensor in node.inputs:
            if tensor.data is None and tensor not in available:
                raise damaged(f"tensor {tensor.name!r} is read before anything writes it")
        for tensor in node.outputs:
            is_repeated = tensor in available and node.kind != "LSTM_STEP"
            if tensor.is_constant or (is_repeated and not tensor.is_state):
                raise damaged(f"tensor {tensor.name!r} is written twice, or is a constant")
            available.add(tensor)
