"""Linear classifiers and regressors, as dense layers."""

import numpy as np

from microtune.frontend.graph_builder import GraphBuilder
from microtune.frontend.layers.arithmetic import dense
from microtune.frontend.onnx.call import Call, Converter
from microtune.frontend.onnx.classical import scores
from microtune.frontend.onnx.classical.scores import NUMBERS, float_list, floats
from microtune.model.graph import Tensor
from microtune.ops.operator import require


def _products(graph: GraphBuilder, call: Call, intercepts: np.ndarray) -> Tensor:
    rows, coefficients = scores.feature_rows(graph, call), float_list(call, "coefficients")
    fits = 0 < coefficients.size == intercepts.size * rows.shape[1]
    require(fits, "its coefficients do not fit its input and its intercepts")
    return dense(graph, rows, floats(coefficients.reshape(intercepts.size, -1)), floats(intercepts))


def _classifier(graph: GraphBuilder, call: Call) -> tuple[Tensor, Tensor]:
    call.attributes.ignore("multi_class")  # It says only how the model was trained.
    labels = scores.class_labels(call, "classlabels_ints")
    raw = _products(graph, call, float_list(call, "intercepts"))
    if raw.shape[1] == 1 and len(labels) == 2:
        label = scores.label_at(graph, labels, scores.is_above(graph, raw, 0))
        return label, scores.both_scores(graph, call, raw, is_probability=True)
    return scores.best_label(graph, labels, raw), scores.transformed(graph, call, raw)


def _regressor(graph: GraphBuilder, call: Call) -> Tensor:
    targets, intercepts = call.attributes.get("targets", 1), float_list(call, "intercepts")
    fits = 0 < targets <= float_list(call, "coefficients").size and intercepts.size in (0, targets)
    require(fits, "its coefficients or intercepts do not fit its targets")
    raw = _products(graph, call, intercepts if intercepts.size else np.zeros(targets))
    return scores.transformed(graph, call, raw)


CONVERTERS = {
    "LinearClassifier": Converter(_classifier, NUMBERS),
    "LinearRegressor": Converter(_regressor, NUMBERS),
}
