"""Matrix products, reductions, and the layers that are made of them."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from microtune.frontend.graph_builder import GraphBuilder, ints
from microtune.frontend.layers.movement import sliced
from microtune.frontend.pivots import MOVES_PIVOT
from microtune.model import limits
from microtune.model.bands import is_banded
from microtune.model.graph import Tensor, constant
from microtune.ops.operator import integers, require

_POWERS: dict[object, str] = {2: "SQUARE", 0.5: "SQRT", -0.5: "RSQRT"}
# In deviations. Beyond it, x * factor - mean * factor cancels, so the mean is subtracted first.
_FARTHEST_MEAN = 256


def dense(graph: GraphBuilder, data: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """The weights have a row for each output."""
    require(data.shape[-1] == weights.shape[1], "its matrices do not fit each other")
    shape = (*data.shape[:-1], weights.shape[0])
    if data.data is not None and weights.data is not None:
        limits.check_shape(graph.name, shape)
        product = constant(graph.name, data.data @ weights.data.T)
        return graph.elementwise("ADD", product, bias) if bias else product
    if weights.data is not None and (shuffled := graph.shuffled_columns(data)):
        data, columns = shuffled
        weights = constant(weights.name, weights.data[:, columns], weights.quantization)
    options: dict[str, Any] = {"keep_num_dims": len(shape) != 2}
    if not bias:
        return graph.add("FULLY_CONNECTED", [data, weights], shape, **options)
    options["fused_activation_function"] = "NONE"
    return graph.add("FULLY_CONNECTED", [data, weights, bias], shape, **options)


def matmul(graph: GraphBuilder, left: Tensor, right: Tensor) -> Tensor:
    """As NumPy's: a vector is a row on the left or a column on the right, and batches broadcast."""
    rows, columns = left.shape[-2:-1], right.shape[-1:] if len(right.shape) > 1 else ()
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left = left if rows else graph.reshape(left, (1, *left.shape))
    right = right if columns else graph.reshape(right, (*right.shape, 1))
    if right.is_constant and right.size == right.shape[-2] * right.shape[-1]:
        weights = graph.transpose(graph.reshape(right, right.shape[-2:]), (1, 0))
        result = dense(graph, left, weights)
    elif left.size == left.shape[-2] * left.shape[-1] and is_banded(left):
        # A dense layer can skip its zeros, and a spectrum is made with its bins last anyway.
        last = len(right.shape) - 1
        swap = (*range(last - 1), last, last - 1)
        weights = graph.reshape(left, left.shape[-2:])
        result = graph.transpose(dense(graph, graph.transpose(right, swap), weights), swap)
    else:
        require(left.shape[-1] == right.shape[-2], "its matrices do not fit each other")
        result = graph.add("BATCH_MATMUL", [left, right], (*batch, left.shape[-2], right.shape[-1]))
    return graph.reshape(result, (*batch, *rows, *columns))


def reduce(
    graph: GraphBuilder, kind: str, data: Tensor, over: Iterable[int], keeps_axes: bool = True
) -> Tensor:
    axes, rank = sorted(set(over)), len(data.shape)
    if not axes:
        return data
    kept = [axis for axis in range(rank) if keeps_axes or axis not in axes]
    shape = [1 if axis in axes else data.shape[axis] for axis in kept]
    if graph.is_image(data) and axes == list(range(2, rank)):
        operands = [graph.channels_last(data), ints(range(1, rank - 1))]
        return graph.add(kind, operands, shape, keep_dims=keeps_axes)
    (source,), order = graph.aligned(data)
    is_of_pairs = axes == [rank - 1] and data.shape[-1] == 2  # Such as complex numbers.
    if kind in ("MEAN", "SUM") and not graph.is_quantized and (source is data or not is_of_pairs):
        # The user's order is kept, so that existing tuning logs still match.
        return graph.add(kind, [data, ints(axes)], shape, keep_dims=keeps_axes)
    moved = sorted(order[axis] for axis in axes)
    inner = [1 if axis in moved else size for axis, size in enumerate(source.shape)]
    result = graph.add(kind, [source, ints(moved)], inner, keep_dims=True)
    return graph.reshape(graph.restored(result, order), shape)


def position_of_extreme(
    graph: GraphBuilder, kind: str, data: Tensor, axis: int, dtype: str
) -> Tensor:
    """The result keeps the axis, with a length of 1."""
    (source,), order = graph.aligned(data)
    before, after = source.shape[: order[axis]], source.shape[order[axis] + 1 :]
    operands = [source, ints([order[axis]])]
    result = graph.add(kind, operands, (*before, *after), dtype, output_type=dtype.upper())
    return graph.restored(graph.reshape(result, (*before, 1, *after)), order)


def softmax(graph: GraphBuilder, kind: str, data: Tensor, axis: int) -> Tensor:
    """SOFTMAX or LOG_SOFTMAX, which work along the last axis."""
    (source,), order = graph.aligned(data)
    swap = list(range(len(order)))
    swap[order[axis]], swap[-1] = swap[-1], swap[order[axis]]
    rows = graph.transpose(source, swap)
    options: dict[str, Any] = {"beta": 1.0} if kind == "SOFTMAX" else {}
    result = graph.add(kind, [rows], rows.shape, **options)
    return graph.restored(result, tuple(swap[axis] for axis in order))


def centre(graph: GraphBuilder, data: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The data less its mean, and the mean. `frontend/pivots.py` has the method."""
    if graph.is_quantized or data.is_constant:
        mean = reduce(graph, "MEAN", data, axes)
        return graph.elementwise("SUB", data, mean), mean
    pivot = sliced(graph, data, dict.fromkeys(axes, slice(1)))
    near_zero = graph.elementwise("SUB", data, pivot, **{MOVES_PIVOT: True})
    rest = reduce(graph, "MEAN", near_zero, axes)
    mean = graph.elementwise("ADD", rest, pivot, **{MOVES_PIVOT: True})
    return graph.elementwise("SUB", near_zero, rest), mean


def subtract(graph: GraphBuilder, left: Tensor, right: Tensor) -> Tensor:
    """A normalisation that the model spells out is centred like any other."""
    may_be_mean = not (graph.is_quantized or right.is_constant) and right.size < left.size
    writers = (node for node in reversed(graph.nodes) if node.output is right)
    if may_be_mean and (mean := next(writers, None)) and mean.kind == "MEAN":
        source, axes = mean.inputs[0], integers(mean.inputs[1], "axes")
        if source is not left and graph.is_image(left) and source is graph.channels_last(left):
            source, axes = left, list(range(2, len(left.shape)))
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(left.shape))
        if source is left and kept == (1,) * (len(kept) - len(right.shape)) + right.shape:
            return centre(graph, left, axes)[0]
    return graph.elementwise("SUB", left, right)


class Standardized(NamedTuple):
    values: Tensor  # With a mean of 0 and a variance of 1.
    mean: Tensor
    variance: Tensor
    factor: Tensor  # What the centred values were multiplied by.


def standardized(
    graph: GraphBuilder, data: Tensor, axes: Sequence[int], epsilon: float
) -> Standardized:
    centred, mean = centre(graph, data, axes)
    variance = reduce(graph, "MEAN", graph.elementwise("SQUARE", centred), axes)
    factor = graph.elementwise("RSQRT", graph.elementwise("ADD", variance, epsilon))
    return Standardized(graph.elementwise("MUL", centred, factor), mean, variance, factor)


def affine(
    graph: GraphBuilder, data: Tensor, factors: Tensor | None, offsets: Tensor | None
) -> Tensor:
    scaled = graph.elementwise("MUL", data, factors) if factors else data
    return graph.elementwise("ADD", scaled, offsets) if offsets else scaled


def along(graph: GraphBuilder, values: Tensor, data: Tensor, axis: int) -> Tensor:
    """A vector, shaped so that it broadcasts along one axis of the data."""
    return graph.reshape(values, [values.size if i == axis else 1 for i in range(len(data.shape))])


def batch_norm(
    graph: GraphBuilder, data: Tensor, axis: int, statistics: Iterable[Any], epsilon: float
) -> Tensor:
    """The statistics are arrays: the scale, the offset, the mean and the variance."""
    scale, offset, mean, variance = statistics
    deviation = np.sqrt(variance + epsilon)
    factors = scale / deviation

    def vector(values: np.ndarray) -> Tensor:
        return along(graph, constant(graph.name, values.astype(np.float32)), data, axis)

    if not graph.is_quantized and np.any(np.abs(mean) > _FARTHEST_MEAN * deviation):
        data, mean = graph.elementwise("ADD", data, vector(-mean)), 0
    return affine(graph, data, vector(factors), vector(offset - mean * factors))


def clip(graph: GraphBuilder, data: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    if data.dtype == "float32" and low and high and (low.data, high.data) == (0, 6):
        return graph.elementwise("RELU6", data)
    data = graph.elementwise("MAXIMUM", data, low) if low else data
    return graph.elementwise("MINIMUM", data, high) if high else data


def power(graph: GraphBuilder, base: Tensor, exponent: Tensor | float) -> Tensor:
    value = exponent
    if isinstance(exponent, Tensor) and exponent.data is not None and exponent.size == 1:
        base = graph.reshape(base, np.broadcast_shapes(base.shape, exponent.shape))
        value = exponent.data.item()
    if value == 1:
        return base
    if value in _POWERS:
        return graph.elementwise(_POWERS[value], base)
    if value == 3:
        return graph.elementwise("MUL", graph.elementwise("SQUARE", base), base)
    if value == -1:
        return graph.elementwise("DIV", 1.0, base)
    return graph.elementwise("POW", base, exponent)
