"""A classifier's outputs as plain arrays: ZipMap goes, and each string becomes its class's index.

The ONNX graph itself is edited, so ONNX Runtime runs the same one when results are verified.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from microtune.frontend.onnx.standard import opsets_of
from microtune.frontend.refusals import Problem, unsupported_operators
from microtune.model.graph import Classes, Graph

_DOMAIN = "ai.onnx.ml"
_OPSET_FOR_IDENTITY = 13
_INTEGER_LABELS = {
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
}
# Their output holds only values of their first input.
_MOVING = "ArrayFeatureExtractor Cast Flatten Gather Identity Reshape Squeeze Unsqueeze".split()


def make_outputs_plain(model: Any) -> dict[str, Classes]:
    """Returns the classes of the outputs that are labels, by name."""
    graph = model.graph
    if not any(node.domain == _DOMAIN for node in graph.node):
        return {}
    indices = _Indices(graph)
    maps = {name for node in graph.node if _remove_zip_map(node) for name in node.output}
    if maps and "" not in opsets_of(model):
        model.opset_import.add(domain="", version=_OPSET_FOR_IDENTITY)
    texts = {tensor.name for tensor in graph.initializer if indices.replace_in_tensor(tensor)}
    for position, node in enumerate(graph.node):
        if indices.replace_in_node(node) or _passes_text_on(position, node, texts):
            texts.update(node.output[:1])
        elif node.op_type == "Identity" and maps.intersection(node.input):
            maps.update(node.output)
    for value in (*graph.input, *graph.output):
        if value.name in maps or value.name in texts:
            code = TensorProto.FLOAT if value.name in maps else TensorProto.INT64
            value.type.CopyFrom(helper.make_tensor_type_proto(code, None))
    if indices.names:
        graph.doc_string += repr(indices.names)  # They still count in the model's digest.
    return {
        value.name: indices.names if value.name in texts else _integer_classes(graph, value.name)
        for value in graph.output
    }


def with_classes(graph: Graph, classes: Mapping[str, Classes]) -> Graph:
    labels = {
        tensor: replace(tensor, classes=classes[tensor.name])
        for tensor in graph.outputs
        if classes.get(tensor.name) and not tensor.holds_reals
    }
    return replace(
        graph,
        outputs=tuple(labels.get(tensor, tensor) for tensor in graph.outputs),
        nodes=tuple(node.substitute(labels) for node in graph.nodes),
    )


def _attribute(node: Any, name: str) -> Any:
    return next((each for each in node.attribute if each.name == name), None)


def _remove_zip_map(node: Any) -> bool:
    if (node.domain, node.op_type) != (_DOMAIN, "ZipMap"):
        return False
    node.domain, node.op_type = "", "Identity"
    node.ClearField("attribute")
    return True


class _Indices:
    """One numbering for all the strings. The last classes come first, as they are the scores'."""

    def __init__(self, graph: Any) -> None:
        lists = (_attribute(node, "classlabels_strings") for node in reversed(graph.node))
        self._numbers: dict[bytes, int] = {}
        self._of([name for each in lists if each for name in each.strings])

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name.decode(errors="replace") for name in self._numbers)

    def _of(self, names: Any) -> list[int]:
        return [self._numbers.setdefault(name, len(self._numbers)) for name in names]

    def replace_in_tensor(self, tensor: Any) -> bool:
        if tensor.data_type != TensorProto.STRING:
            return False
        tensor.data_type, tensor.int64_data[:] = TensorProto.INT64, self._of(tensor.string_data)
        tensor.ClearField("string_data")
        return True

    def replace_in_node(self, node: Any) -> bool:
        """Whether its first output was strings of its own."""
        if node.op_type == "Constant" and (value := _attribute(node, "value")):
            return self.replace_in_tensor(value.t)
        names = _attribute(node, "classlabels_strings")
        if node.op_type not in _INTEGER_LABELS or not (names and names.strings):
            return False
        if unused := _attribute(node, _INTEGER_LABELS[node.op_type]):
            node.attribute.remove(unused)
        names.CopyFrom(
            helper.make_attribute(_INTEGER_LABELS[node.op_type], self._of(names.strings))
        )
        return True


def _passes_text_on(position: int, node: Any, texts: set[str]) -> bool:
    if texts.isdisjoint(node.input):
        return False
    to = _attribute(node, "to")
    if node.op_type not in (*_MOVING, "Concat") or (to and to.i != TensorProto.STRING):
        raise unsupported_operators(
            [Problem(position, node.op_type, "it cannot take strings", str(node.name))], "classical"
        )
    if to:
        to.i = TensorProto.INT64
    return True


def _integer_classes(graph: Any, name: str) -> tuple[int, ...]:
    """What a tensor's values are chosen from, if that is a classifier's labels or a constant."""
    for node in reversed(graph.node):
        if name in node.output[:1] and node.op_type in _INTEGER_LABELS:
            labels = _attribute(node, _INTEGER_LABELS[node.op_type])
            return tuple(labels.ints) if labels else ()
        if name in node.output and node.op_type in _MOVING and node.input:
            name = node.input[0]
    for tensor in graph.initializer:
        if tensor.name == name and tensor.data_type in (TensorProto.INT32, TensorProto.INT64):
            return tuple(dict.fromkeys(np.ravel(numpy_helper.to_array(tensor)).tolist()))
    return ()
