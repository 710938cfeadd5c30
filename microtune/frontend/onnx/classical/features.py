"""The steps of a pipeline that prepare features: scaling, filling in, choosing and encoding."""

import math
from typing import Any

import numpy as np
from onnx import numpy_helper

from microtune.frontend.graph_builder import GraphBuilder
from microtune.frontend.layers import movement
from microtune.frontend.layers.arithmetic import reduce
from microtune.frontend.layers.movement import cast, select
from microtune.frontend.onnx.call import Call, Converter, for_any_type
from microtune.frontend.onnx.classical.scores import (
    NUMBERS,
    feature_rows,
    float_list,
    floats,
    is_above,
)
from microtune.frontend.onnx.classical.trees import summed
from microtune.model.graph import Tensor, constant
from microtune.model.trees import Split, Tree, key
from microtune.ops.operator import UnsupportedError, require

_EXACT_IN_FLOAT = 2**24


def _by_feature(call: Call, values: np.ndarray, name: str) -> Tensor:
    require(values.size in (1, call.data.shape[-1]), f"its `{name}` does not fit its input")
    return constant(name, values)


def _scaler(graph: GraphBuilder, call: Call) -> Tensor:
    """It stays two steps, since a tree that follows can tell how they were rounded."""
    require(len(call.data.shape) <= 2, "its input must be a row or a matrix")
    offset, scale = (_by_feature(call, float_list(call, x), x) for x in ("offset", "scale"))
    centred = graph.elementwise("SUB", cast(graph, call.data, "float32"), offset)
    return graph.elementwise("MUL", centred, scale)


def _normalizer(graph: GraphBuilder, call: Call) -> Tensor:
    rows, norm = feature_rows(graph, call), call.attributes.choice("norm", "MAX", "L1", "L2")
    if norm == "MAX":  # Of the values, and not of their sizes.
        norms = reduce(graph, "REDUCE_MAX", rows, [1])
    elif norm == "L1":
        norms = reduce(graph, "SUM", graph.elementwise("ABS", rows), [1])
    else:
        squares = reduce(graph, "SUM", graph.elementwise("SQUARE", rows), [1])
        norms = graph.elementwise("SQRT", squares)
    divisors = select(graph, graph.elementwise("EQUAL", norms, 0, dtype="bool"), floats(1), norms)
    return graph.reshape(graph.elementwise("DIV", rows, divisors), call.data.shape)


def _imputer(graph: GraphBuilder, call: Call) -> Tensor:
    data, kind = call.data, "float" if call.data.dtype == "float32" else "int64"
    require(len(data.shape) <= 2, "its input must be a row or a matrix")
    call.attributes.ignore("replaced_value_float", "replaced_value_int64")
    name, missing = f"imputed_value_{kind}s", call.attributes.get(f"replaced_value_{kind}", 0)
    fillers = _by_feature(call, np.array(call.attributes.get(name), data.dtype), name)
    other = data if math.isnan(missing) else constant("missing", np.array(missing, data.dtype))
    is_missing = graph.elementwise(
        "NOT_EQUAL" if other is data else "EQUAL", data, other, dtype="bool"
    )
    return select(graph, is_missing, fillers, data)


def _binarizer(graph: GraphBuilder, call: Call) -> Tensor:
    return cast(graph, is_above(graph, call.data, call.attributes.get("threshold", 0.0)), "float32")


def _extractor(graph: GraphBuilder, call: Call) -> Tensor:
    data, indices = call.data, call.tensor(1)
    rows = graph.reshape(data, (1, *data.shape)) if len(data.shape) == 1 else data
    indices, axis = graph.reshape(indices, [indices.size]), len(rows.shape) - 1
    if indices.data is not None:
        return movement.take(graph, rows, indices.data, axis)
    if data.data is not None and np.array_equal(data.data, np.arange(data.size)):
        return graph.reshape(cast(graph, indices, data.dtype), (1, indices.size))  # Plain classes.
    return movement.gather(graph, rows, indices, axis)


def _vectorizer(graph: GraphBuilder, call: Call) -> Tensor:
    parts = [feature_rows(graph, call.given(tensor)) for tensor in call.tensors()]
    fits = call.attributes.get("inputdimensions") == [part.shape[1] for part in parts]
    require(fits, "its `inputdimensions` are not those of its inputs")
    return movement.concatenate(graph, parts, 1)


def _one_hot(graph: GraphBuilder, call: Call) -> Tensor:
    """Where `zeros` is 0, an unknown category is an error in ONNX Runtime, and all zeros here."""
    call.attributes.ignore("zeros")
    categories = constant("categories", np.array(call.attributes.get("cats_int64s"), np.int64))
    column = graph.reshape(call.data, (*call.data.shape, 1))
    matches = graph.elementwise("EQUAL", cast(graph, column, "int64"), categories, dtype="bool")
    if column.dtype == "float32":  # As an integer, NaN would be 0.
        is_number = graph.elementwise("EQUAL", column, column, dtype="bool")
        matches = graph.elementwise("LOGICAL_AND", matches, is_number)
    return cast(graph, matches, "float32")


def _encoder_list(call: Call, role: str) -> np.ndarray:
    if (tensor := call.attributes.get(f"{role}_tensor", None)) is not None:
        return np.ravel(numpy_helper.to_array(tensor))
    for suffix, dtype in (("floats", np.float32), ("int64s", np.int64)):
        if (values := call.attributes.get(f"{role}_{suffix}", None)) is not None:
            return np.array(values, dtype)
    raise UnsupportedError(f"its {role} must be numbers")


def _search_tree(keys: np.ndarray, values: np.ndarray) -> Tree:
    """A binary search. The last value is the default, and of equal keys the first counts."""
    leaves = {key(each): ~position for position, each in reversed(list(enumerate(keys)))}
    edges = sorted({*leaves, *(each - 1 for each in leaves)})
    splits: list[Any] = []

    def node(low: int, high: int) -> int:
        """For inputs above `edges[low - 1]` and up to `edges[high]`. NaN is above all."""
        if low == high:
            return leaves.get(edges[high], ~len(keys)) if high < len(edges) else ~len(keys)
        position, middle = len(splits), (low + high) // 2
        splits.append(None)
        splits[position] = Split(0, edges[middle], node(low, middle), node(middle + 1, high), False)
        return position

    node(0, len(edges))
    return Tree(tuple(splits), values.astype(np.float32)[:, None])


def _label_encoder(graph: GraphBuilder, call: Call) -> Tensor:
    keys, values = _encoder_list(call, "keys"), _encoder_list(call, "values")
    require(0 < keys.size == values.size, "it needs a value for each key")
    require(values.dtype in (*NUMBERS, "int16"), f"its values cannot have the type {values.dtype}")
    require(keys.dtype == call.data.dtype, f"its keys must be {call.data.dtype}, like its input")
    is_exact = ~np.isnan(keys) if keys.dtype.kind == "f" else np.abs(keys * 1.0) < _EXACT_IN_FLOAT
    require(is_exact.all(), "a key is NaN, or an integer of over 24 bits")
    call.attributes.ignore("default_float", "default_int64", "default_string")
    is_float = values.dtype.kind == "f"
    default = call.attributes.get(*(("default_float", 0.0) if is_float else ("default_int64", -1)))
    if (tensor := call.attributes.get("default_tensor", None)) is not None:
        default = numpy_helper.to_array(tensor).item()
    values = np.append(values, values.dtype.type(default))

    column = graph.reshape(cast(graph, call.data, "float32"), (call.data.size, 1))
    tree = _search_tree(keys, values if is_float else np.arange(values.size))
    found = summed(graph, column, [tree])
    if not is_float:
        found = movement.gather(graph, constant("values", values), cast(graph, found, "int32"), 0)
    return graph.reshape(found, call.data.shape)


CONVERTERS = {
    "ArrayFeatureExtractor": for_any_type(_extractor),
    "Binarizer": Converter(_binarizer),
    "FeatureVectorizer": Converter(_vectorizer, NUMBERS),
    "Imputer": Converter(_imputer, ("float32", "int64")),
    "LabelEncoder": Converter(_label_encoder, NUMBERS),
    "Normalizer": Converter(_normalizer, NUMBERS),
    "OneHotEncoder": Converter(_one_hot, NUMBERS),
    "Scaler": Converter(_scaler, NUMBERS),
}
