"""IF and WHILE. What is decided when the model is read disappears, and the rest gets `bodies`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from microtune.frontend.tflite.schema import OPAQUE
from microtune.model import limits
from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.control import branch, loop
from microtune.ops.operator import require

if TYPE_CHECKING:
    from microtune.frontend.tflite.importer import Importer

# Operators, of about 40 bytes of code each. That is little beside float weights, but not int8 ones.
_MOST_UNROLLED = 512
_MOST_COUNTED_TURNS = 4096


def _add_if(importer: "Importer", node: Node) -> Sequence[Tensor]:
    flag, *given = node.inputs
    graphs = [
        importer.subgraph(node.options[f"{side}_subgraph_index"]) for side in ("then", "else")
    ]
    _check_flag(flag)
    if flag.is_constant:
        taken = graphs[0 if np.any(np.asarray(flag.data)) else 1]
        return _returned(importer, node, importer.inline(taken, given, node))
    bodies = []
    for graph in graphs:
        with importer.apart() as nodes:
            results = _returned(importer, node, importer.inline(graph, given, node))
        bodies.append(Graph((), tuple(results), tuple(nodes)))
    shapes = [[tensor.shape for tensor in body.outputs] for body in bodies]
    require(shapes[0] == shapes[1], "its branches give different shapes")
    outputs = [
        replace(tensor, shape=shape) for tensor, shape in zip(node.outputs, shapes[0], strict=True)
    ]
    importer.emit(branch(flag, bodies, outputs, node.indices))
    return outputs


def _add_while(importer: "Importer", node: Node) -> Sequence[Tensor]:
    test, body = (
        importer.subgraph(node.options[f"{part}_subgraph_index"]) for part in ("cond", "body")
    )
    require(len(test.outputs) == 1, "its condition must have one output")
    require(len(body.outputs) == len(node.inputs), "its body changes the number of values")
    turns = _count_turns(importer, node, test, body)
    is_quantized = any(tensor.quantization for each in body.nodes for tensor in each.inputs)
    if turns is None or turns * len(body.nodes) > (0 if is_quantized else _MOST_UNROLLED):
        with importer.apart() as nodes:
            outputs = _add_loop(importer, node, test, body, turns)
        # If a shape changes from turn to turn, the loop has to be unrolled.
        if outputs is not None and (turns is None or not _has_problems(nodes)):
            importer.emit(*nodes)
            return outputs
        require(turns is not None, "a value changes its shape from one turn to the next")
    values = list(node.inputs)
    for _ in range(turns or 0):
        with importer.apart() as nodes:
            values = importer.inline(body, values, node)
        importer.emit(*nodes)
        if _has_problems(nodes):
            return node.outputs
    return _returned(importer, node, values)


def _add_loop(
    importer: "Importer", node: Node, test: Graph, body: Graph, turns: int | None
) -> Sequence[Tensor] | None:
    """A value that the body hands on unchanged is not carried, so weights stay constants."""
    carried = [
        position
        for position, (before, after) in enumerate(zip(body.inputs, body.outputs, strict=True))
        if before is not after and before.dtype != OPAQUE
    ]
    values = list(node.inputs)
    for position in carried:
        values[position] = replace(values[position], data=None, is_state=False)
    variables = tuple(values[position] for position in carried)
    with importer.apart() as nodes:
        results = importer.inline(body, values, node)
    bodies = [Graph(variables, tuple(results[position] for position in carried), tuple(nodes))]
    if not _has_problems(nodes) and [t.size for t in bodies[0].outputs] != [
        t.size for t in variables
    ]:
        return None
    if turns is None:
        with importer.apart() as nodes:
            (flag,) = importer.inline(test, values, node)
        _check_flag(flag)
        bodies.append(Graph(variables, (flag,), tuple(nodes)))
        importer.note(
            f"Operator {node.indices[0]} has a loop that may not end. It is stopped after"
            f" {limits.MAX_TURNS:,} turns, and the run then returns 1."
            " Its time is that of the input that was timed."
        )
    for position in carried:
        values[position] = replace(values[position])
    initial, final = ([side[position] for position in carried] for side in (node.inputs, values))
    importer.emit(loop(initial, bodies, final, turns, node.indices))
    return _returned(importer, node, values)


def _count_turns(importer: "Importer", node: Node, test: Graph, body: Graph) -> int | None:
    """By running what the condition depends on, for as long as all of that is constant."""
    if any(each.kind == "ASSIGN_VARIABLE" for each in test.nodes):
        return None
    test = test.pruned()
    needed = _inputs_read(test)
    while True:
        outputs = (
            body.outputs[i] if i in needed else body.inputs[i] for i in range(len(body.inputs))
        )
        counter = replace(body, outputs=tuple(outputs)).pruned()
        if (
            read := _inputs_read(replace(counter, outputs=tuple(body.outputs[i] for i in needed)))
        ) <= needed:
            break
        needed |= read
    values = list(node.inputs)
    with importer.apart():
        for turn in range(_MOST_COUNTED_TURNS + 1):
            (flag,) = importer.inline(test, values, node)
            _check_flag(flag)
            if not flag.is_constant:
                return None
            if not np.any(np.asarray(flag.data)):
                return turn
            values = importer.inline(counter, values, node)
    return None


def _inputs_read(graph: Graph) -> set[int]:
    read = {*graph.outputs, *(tensor for node in graph.nodes for tensor in node.inputs)}
    return {position for position, tensor in enumerate(graph.inputs) if tensor in read}


def _returned(importer: "Importer", node: Node, values: Sequence[Tensor]) -> list[Tensor]:
    require(len(values) == len(node.outputs), "its outputs are not those of its subgraph")
    pairs = zip(values, node.outputs, strict=True)
    return [importer.passed(*pair, node, renames=True) for pair in pairs]


def _check_flag(flag: Tensor) -> None:
    require((flag.dtype, flag.size) == ("bool", 1), "its condition must be one bool")


def _has_problems(nodes: Sequence[Node]) -> bool:
    return any(node.problem or any(_has_problems(b.nodes) for b in node.bodies) for node in nodes)


IMPORTERS: dict[str, Callable[["Importer", Node], Sequence[Tensor]]] = {
    "IF": _add_if,
    "WHILE": _add_while,
}
