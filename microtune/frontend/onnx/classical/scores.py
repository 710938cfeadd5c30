"""What the estimators share: rows of features in, and labels and scores out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import numpy_helper

from microtune.frontend.graph_builder import GraphBuilder
from microtune.frontend.layers import arithmetic, movement
from microtune.frontend.onnx.call import Call
from microtune.model.graph import Tensor, constant
from microtune.ops.operator import require

NUMBERS = ("float32", "int32", "int64")


def floats(values: Any) -> Tensor:
    return constant("floats", np.asarray(values, np.float32))


def float_list(call: Call, name: str) -> np.ndarray:
    """An attribute that is a list or a tensor. It is empty if it is absent."""
    tensor = call.attributes.get(f"{name}_as_tensor", None)
    values = call.attributes.get(name, []) if tensor is None else numpy_helper.to_array(tensor)
    require(tensor is None or values.dtype == np.float32, f"its `{name}` must be float32")
    return np.asarray(values, np.float32).ravel()


def feature_rows(graph: GraphBuilder, call: Call) -> Tensor:
    require(len(call.data.shape) in (1, 2), "its input must be a row or a matrix")
    return graph.reshape(movement.cast(graph, call.data, "float32"), (1, *call.data.shape)[-2:])


def class_labels(call: Call, name: str) -> list[int]:
    """`classes.py` has replaced strings by their indices."""
    labels = list(call.attributes.get(name))
    require(len(labels) >= 2, "it has fewer than two classes")
    return labels


def label_at(graph: GraphBuilder, labels: Sequence[int], index: Tensor) -> Tensor:
    """`index` has a class's position for each row, or a truth value for the second of two."""
    index = movement.cast(graph, graph.reshape(index, [index.size]), "int64")
    if list(labels) == list(range(len(labels))):
        return index
    return movement.gather(graph, constant("labels", np.array(labels, np.int64)), index, 0)


def best_label(graph: GraphBuilder, labels: Sequence[int], scores: Tensor) -> Tensor:
    """Of equal scores, the first wins."""
    require(len(labels) == scores.shape[1], "it does not have a score for each class")
    best = arithmetic.position_of_extreme(graph, "ARG_MAX", scores, 1, "int64")
    return label_at(graph, labels, best)


def is_above(graph: GraphBuilder, values: Tensor, threshold: float) -> Tensor:
    return graph.elementwise("GREATER", values, threshold, dtype="bool")


def post_transform(call: Call) -> str:
    return str(call.attributes.choice("post_transform", "NONE", "LOGISTIC", "SOFTMAX"))


def transformed(graph: GraphBuilder, call: Call, scores: Tensor) -> Tensor:
    """ONNX Runtime leaves a single score as it is."""
    if (transform := post_transform(call)) == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "SOFTMAX":
        return arithmetic.softmax(graph, "SOFTMAX", scores, 1)
    return graph.elementwise("LOGISTIC", scores)


def both_scores(graph: GraphBuilder, call: Call, second: Tensor, is_probability: bool) -> Tensor:
    """Those of two classes, from the second's: a probability, or else a margin."""
    is_logit = post_transform(call) == "LOGISTIC"
    first = graph.elementwise("SUB", float(is_probability and not is_logit), second)
    both = movement.concatenate(graph, [first, second], 1)
    return graph.elementwise("LOGISTIC", both) if is_logit else both
