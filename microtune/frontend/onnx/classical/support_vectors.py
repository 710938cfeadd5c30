"""Support vector machines. As in libsvm, a classifier has a score for each pair of classes."""

from itertools import combinations

import numpy as np

from microtune.frontend.graph_builder import GraphBuilder
from microtune.frontend.layers import arithmetic, movement
from microtune.frontend.layers.arithmetic import dense
from microtune.frontend.onnx.call import Call, Converter
from microtune.frontend.onnx.classical import scores
from microtune.frontend.onnx.classical.scores import NUMBERS, float_list, floats
from microtune.model import limits
from microtune.model.graph import Tensor
from microtune.ops.operator import require

# With more, most of a matrix of all pairs by all vectors would be zeros.
_MOST_CLASSES_IN_ONE_MATRIX = 3


def _kernel_type(call: Call) -> str:
    return str(call.attributes.choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID"))


def _vectors(call: Call, count: int) -> np.ndarray:
    vectors = float_list(call, "support_vectors")
    require(count > 0, "it has no support vectors")
    require(vectors.size == count * call.data.shape[-1], "its support vectors do not fit its input")
    return vectors.reshape(count, -1)


def _kernel_values(graph: GraphBuilder, call: Call, vectors: np.ndarray) -> Tensor:
    rows, kind = scores.feature_rows(graph, call), _kernel_type(call)
    gamma, constant_term, degree = float_list(call, "kernel_params").tolist()
    if kind == "RBF":
        shape = rows.shape[0], len(vectors)
        distances = graph.add("SQUARED_DISTANCES", [rows, floats(vectors)], shape)
        return graph.elementwise("EXP", graph.elementwise("MUL", distances, -gamma))
    inner = dense(graph, rows, floats(gamma * vectors), floats([constant_term] * len(vectors)))
    if kind == "SIGMOID":
        return graph.elementwise("TANH", inner)
    return arithmetic.power(graph, inner, degree)


def _decisions(
    graph: GraphBuilder, call: Call, vectors: np.ndarray, weights: np.ndarray, rho: np.ndarray
) -> Tensor:
    """`weights` has a row for each score. With a linear kernel, the vectors are summed now."""
    if _kernel_type(call) == "LINEAR":
        call.attributes.ignore("kernel_params")
        summed = floats(weights.astype(np.float64) @ vectors)
        return dense(graph, scores.feature_rows(graph, call), summed, floats(rho))
    return dense(graph, _kernel_values(graph, call, vectors), floats(weights), floats(rho))


def _pair_scores(graph: GraphBuilder, call: Call, pairs: np.ndarray, classes: int) -> Tensor:
    """In the pair (i, j), the vectors of i take row j - 1 of the coefficients, and j's row i."""
    counts, rho = call.attributes.get("vectors_per_class", []), float_list(call, "rho")
    vectors, coefficients = _vectors(call, sum(counts)), float_list(call, "coefficients")
    fits = len(counts) == classes and min(counts) >= 0 and rho.size == len(pairs)
    fits = fits and coefficients.size == (classes - 1) * len(vectors)
    require(fits, "its coefficients, `rho` or `vectors_per_class` do not fit its classes")
    coefficients = coefficients.reshape(classes - 1, -1)
    ends = np.cumsum(counts).tolist()
    spans = [slice(end - count, end) for end, count in zip(ends, counts, strict=True)]
    if classes <= _MOST_CLASSES_IN_ONE_MATRIX or _kernel_type(call) == "LINEAR" or 0 in counts:
        limits.check_shape(graph.name, (len(pairs), len(vectors)))
        weights = np.zeros((len(pairs), len(vectors)), np.float32)
        for row, (i, j) in zip(weights, pairs, strict=True):
            row[spans[i]], row[spans[j]] = coefficients[j - 1, spans[i]], coefficients[i, spans[j]]
        return _decisions(graph, call, vectors, weights, rho)

    by_class = movement.split(graph, _kernel_values(graph, call, vectors), 1, counts)
    parts = [
        dense(graph, values, floats(coefficients[:, span]))
        for values, span in zip(by_class, spans, strict=True)
    ]
    sums, (i, j) = movement.concatenate(graph, parts, 1), pairs.T
    firsts = movement.take(graph, sums, i * (classes - 1) + j - 1, 1)
    seconds = movement.take(graph, sums, j * (classes - 1) + i, 1)
    return graph.elementwise("ADD", graph.elementwise("ADD", firsts, seconds), floats(rho))


def _votes(graph: GraphBuilder, raw: Tensor, pairs: np.ndarray, classes: int) -> Tensor:
    """A pair's vote is its second class's, and a positive score moves it to the first."""
    first, second = (np.eye(classes)[:, side] for side in pairs.T)
    wins = movement.cast(graph, scores.is_above(graph, raw, 0), "float32")
    return dense(graph, wins, floats(first - second), floats(second.sum(1)))


def _classifier(graph: GraphBuilder, call: Call) -> tuple[Tensor, Tensor]:
    labels = scores.class_labels(call, "classlabels_ints")
    classes = len(labels)
    limits.check_shape(graph.name, (classes, classes, classes // 2))
    pairs = np.array([*combinations(range(classes), 2)])
    raw = _pair_scores(graph, call, pairs, classes)
    label = scores.best_label(graph, labels, _votes(graph, raw, pairs, classes))
    slopes, offsets = float_list(call, "prob_a"), float_list(call, "prob_b")
    if slopes.size or offsets.size:
        fits = slopes.size == offsets.size == len(pairs)
        require(fits, "its `prob_a` and `prob_b` do not fit its classes")
        logits = arithmetic.affine(graph, raw, floats(-slopes), floats(-offsets))
        wins = graph.elementwise("LOGISTIC", logits)
        raw = graph.add("COUPLE_PAIRS", [wins], (raw.shape[0], classes))
    elif classes == 2:
        return label, scores.both_scores(graph, call, raw, scores.post_transform(call) != "NONE")
    return label, scores.transformed(graph, call, raw)


def _regressor(graph: GraphBuilder, call: Call) -> Tensor:
    vectors = _vectors(call, call.attributes.get("n_supports", 0))
    coefficients, rho = float_list(call, "coefficients"), float_list(call, "rho")
    fits = (coefficients.size, rho.size) == (len(vectors), 1)
    require(fits, "its coefficients or `rho` do not fit its support vectors")
    raw = scores.transformed(graph, call, _decisions(graph, call, vectors, coefficients[None], rho))
    if not call.attributes.get("one_class", 0):
        return raw
    return movement.select(graph, scores.is_above(graph, raw, 0), floats(1), floats(-1))


CONVERTERS = {
    "SVMClassifier": Converter(_classifier, NUMBERS),
    "SVMRegressor": Converter(_regressor, NUMBERS),
}
