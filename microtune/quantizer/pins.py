"""--keep: the types that the user gives layers, which go by the float model's names and numbers."""

import re
from collections.abc import Mapping

from microtune.errors import InputError
from microtune.model.graph import Graph, Tensor
from microtune.quantizer import rules
from microtune.quantizer.precision import FLOAT, WIDTHS, Part

Keep = Mapping[str | int, str]
_TYPES = {"int8": "int8", "int16": "int16", "float": FLOAT}


def operator_types(model: Graph, keep: Keep, base: str) -> dict[int, str]:
    """By the operator's index in the model."""
    types: dict[int, str] = {}
    for layer, word in keep.items():
        allowed = list(_TYPES)[WIDTHS.index(base) :]
        if word not in allowed:
            raise InputError(f"--keep takes {' or '.join(allowed)} for a type, not {word!r}.")
        types |= dict.fromkeys(_indices(model, str(layer)), _TYPES[word])
    return types


def _indices(model: Graph, layer: str) -> list[int]:
    """A number, a range of them, `all`, or the name of an operator or of its output."""
    count = len(model.kinds)
    if numbers := re.fullmatch(r"(\d+)(?:-(\d+))?", layer):
        first, last = int(numbers[1]), int(numbers[2] or numbers[1])
        if first <= last < count:
            return list(range(first, last + 1))
    named = [index for index, name in enumerate(model.operator_names) if name == layer]
    writing = [
        index
        for node in model.nodes
        if any(layer in (tensor.name, tensor.signature_name) for tensor in node.outputs)
        for index in node.indices
    ]
    if layer == "all":
        return list(range(count))
    if not layer or not (named or writing):
        raise InputError(
            f"The model has no layer {layer!r}.",
            f"Give --keep an operator's number, from 0 to {count - 1}, or a range such as 0-3, or"
            " the name of an operator or of its output. `microtune inspect` lists them.",
        )
    return named or writing


def pins_for(graph: Graph, types: Mapping[int, str]) -> dict[Part, str]:
    """An input or a variable is as wide as a pinned layer that reads it, or that would be idle."""
    pins: dict[Part, str] = {}
    needs: dict[Tensor, str] = {}
    for node in reversed(graph.nodes):
        if asked := [types[index] for index in node.indices if index in types]:
            pins[node] = max(asked, key=WIDTHS.index)
        elif node.kind in rules.MOVING:
            asked = [needs[tensor] for tensor in node.outputs if tensor in needs]
        for tensor in node.inputs if asked else ():
            needs[tensor] = max([*asked, needs.get(tensor, WIDTHS[0])], key=WIDTHS.index)
    edges = (t for t in (*graph.inputs, *graph.state) if t in needs and t.dtype == FLOAT)
    return pins | {tensor: needs[tensor] for tensor in edges}
