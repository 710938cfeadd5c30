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
from microtune.model.graph import Graph

_DOMAIN = "ai.onnx.ml"
_OPSET_FOR_IDENTITY = 13
_INTEGER_LABELS = {
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
}
# Their output holds only values of their first input.
_MOVING = "ArrayFeatureExtractor Cast Flatten Gather Identity Reshape Squeeze Unsqueeze".split()
# Detectors of outliers make their labels, -1 and 1, with these.
_DECIDING = {"Less": (0, 1), "Sign": (-1, 1)}
_ARITHMETIC = {"Add": np.add, "Mul": np.multiply}


def make_outputs_plain(model: Any) -> dict[str, tuple[str, ...]]:
    """Returns the names that each output of strings is now an index into."""
    graph = model.graph
    if not _is_classical(graph):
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
    return {value.name: indices.names for value in graph.output if value.name in texts}


def with_classes(graph: Graph, model: Any, names: Mapping[str, tuple[str, ...]]) -> Graph:
    """`graph` was read from `model`. Its outputs that are labels are told their classes."""
    if not _is_classical(model.graph):
        return graph
    labels = {
        t: replace(t, classes=names.get(t.name) or _integer_classes(model.graph, t.name))
        for t in graph.outputs
        if t.dtype in ("int32", "int64")
    }
    return replace(
        graph,
        outputs=tuple(labels.get(tensor, tensor) for tensor in graph.outputs),
        nodes=tuple(node.substitute(labels) for node in graph.nodes),
    )


def _is_classical(graph: Any) -> bool:
    return any(node.domain == _DOMAIN for node in graph.node)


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
        if node.op_type == "LabelEncoder" and (names := _attribute(node, "values_strings")):
            names.CopyFrom(helper.make_attribute("values_int64s", self._of(names.strings) or [-1]))
            return True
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
    """The values that a label can have, or none if the graph does not list them."""
    integers = {
        tensor.name: tensor
        for tensor in graph.initializer
        if tensor.data_type in (TensorProto.INT32, TensorProto.INT64)
    }

    def values_of(name: str) -> Any:
        return np.ravel(numpy_helper.to_array(integers[name])) if name in integers else ()

    steps: list[tuple[Any, Any]] = []
    for node in reversed(graph.node):
        kind = node.op_type
        if name not in node.output[:1]:
            continue
        if kind in _INTEGER_LABELS or kind in _DECIDING:
            labels = _attribute(node, _INTEGER_LABELS.get(kind, ""))
            values = np.array(labels.ints if labels else _DECIDING.get(kind, ()), np.int64)
            for step, operand in reversed(steps):
                values = step(values, operand)
            return tuple(sorted(set(values.tolist())) if steps else values.tolist())
        if kind in _ARITHMETIC and len(operand := values_of(node.input[1])) == 1:
            steps.append((_ARITHMETIC[kind], operand))
        elif kind not in _MOVING:
            return ()
        name = node.input[0]
    return () if steps else tuple(dict.fromkeys(map(int, values_of(name))))
