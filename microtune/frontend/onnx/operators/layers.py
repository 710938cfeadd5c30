"""Matrix products, reductions and normalisations."""

import math
import string
from collections.abc import Callable

import numpy as np

from microtune.frontend.graph_builder import GraphBuilder, ints
from microtune.frontend.layers import arithmetic, movement
from microtune.frontend.layers.arithmetic import affine, along, reduce, standardized
from microtune.frontend.onnx.call import FLOAT, Call, Convert, Converter
from microtune.model.graph import Tensor
from microtune.ops.operator import axis_of, known, require

Reduction = Callable[[GraphBuilder, Tensor, list[int], bool], Tensor]


def gemm(graph: GraphBuilder, call: Call) -> Tensor:
    left, right, bias = call.data, call.tensor(1), call.optional(2)
    call.attributes.ignore("broadcast")
    if (alpha := call.attributes.get("alpha", 1.0)) != 1:
        left = graph.elementwise("MUL", left, alpha)
    if (beta := call.attributes.get("beta", 1.0)) != 1 and bias:
        bias = graph.elementwise("MUL", bias, beta) if beta else None
    if call.attributes.get("transA", 0):
        axes = list(range(len(left.shape)))
        left = graph.transpose(left, axes[:-2] + axes[-2:][::-1])
    has_rows = call.attributes.get("transB", 0)
    if not right.is_constant:
        right = graph.transpose(right, (1, 0)) if has_rows else right
        return affine(graph, arithmetic.matmul(graph, left, right), None, bias)
    weights = right if has_rows else graph.transpose(right, (1, 0))
    if bias and bias.is_constant and bias.shape[-1:] == (bias.size,) == weights.shape[:1]:
        return arithmetic.dense(graph, left, weights, graph.reshape(bias, [bias.size]))
    return affine(graph, arithmetic.dense(graph, left, weights), None, bias)


def _einsum_terms(equation: str, operands: list[Tensor]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with digits for the axes of an ellipsis."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = [
        term.replace("...", string.digits[10 - (len(tensor.shape) - len(term) + 3) :])
        for term, tensor in zip(given.split(","), operands, strict=True)
    ]
    letters = "".join(terms)
    batch = "".join(sorted(set(filter(str.isdigit, letters))))
    lone = "".join(sorted(x for x in letters if x.isalpha() and letters.count(x) == 1))
    return terms, result.replace("...", batch) if arrow else batch + lone


def _einsum(graph: GraphBuilder, call: Call) -> Tensor:
    operands = call.tensors()
    terms, result = _einsum_terms(call.attributes.get("equation"), operands)
    require(all(len(set(term)) == len(term) for term in terms), "a diagonal is not supported")
    sizes: dict[str, int] = {}
    for term, tensor in zip(terms, operands, strict=True):
        for letter, size in zip(term, tensor.shape, strict=True):
            require(sizes.setdefault(letter, size) == size, "broadcasting is not supported")

    def arranged(tensor: Tensor, term: str, *groups: str) -> Tensor:
        """With an axis for each group of letters, and summed over the other letters."""
        wanted = "".join(groups)
        others = [axis for axis, letter in enumerate(term) if letter not in wanted]
        kept = [letter for letter in term if letter in wanted]
        summed = reduce(graph, "SUM", tensor, others, keeps_axes=False)
        moved = graph.transpose(summed, map(kept.index, wanted))
        return graph.reshape(moved, [math.prod(map(sizes.__getitem__, each)) for each in groups])

    left, term = operands[0], terms[0]
    for position, (right, other) in enumerate(zip(operands[1:], terms[1:], strict=True), 2):
        needed = result + "".join(terms[position:])
        batch = "".join(x for x in term if x in other and x in needed)
        depth = "".join(x for x in term if x in other and x not in needed)
        rows = "".join(x for x in term if x not in other and x in needed)
        columns = "".join(x for x in other if x not in term and x in needed)
        left = arranged(left, term, batch, rows, depth)
        product = arithmetic.matmul(graph, left, arranged(right, other, batch, depth, columns))
        term = batch + rows + columns
        left = graph.reshape(product, [sizes[letter] for letter in term])
    return arranged(left, term, *result)


def _reducing(reduction: Reduction) -> Convert:
    def convert(graph: GraphBuilder, call: Call) -> Tensor:
        data, axes = call.data, call.setting(1, "axes", [])
        if not call.attributes.get("noop_with_empty_axes", 0):
            axes = axes or range(len(data.shape))
        keeps_axes = bool(call.attributes.get("keepdims", 1))
        return reduction(graph, data, [axis_of(data, axis) for axis in axes], keeps_axes)

    return convert


def _reduction(kind: str, before: str = "", after: str = "") -> Reduction:
    """With elementwise operators before and after it, which apply even if no axis is reduced."""

    def reduced(graph: GraphBuilder, data: Tensor, axes: list[int], keeps_axes: bool) -> Tensor:
        terms = graph.elementwise(before, data) if before else data
        result = reduce(graph, kind, terms, axes, keeps_axes)
        return graph.elementwise(after, result) if after else result

    return reduced


def _log_sum_exp(graph: GraphBuilder, data: Tensor, axes: list[int], keeps_axes: bool) -> Tensor:
    # The largest is taken out, so that nothing overflows. It has to be finite for that.
    top = reduce(graph, "REDUCE_MAX", data, axes)
    largest = float(np.finfo(np.float32).max)
    top = graph.elementwise("MINIMUM", graph.elementwise("MAXIMUM", top, -largest), largest)
    drops = graph.elementwise("SUB", data, top)
    logs = _reduction("SUM", "EXP", "LOG")(graph, drops, axes, keeps_axes)
    return graph.elementwise("ADD", logs, graph.reshape(top, logs.shape))


def _extreme(kind: str) -> Reduction:
    def reduced(graph: GraphBuilder, data: Tensor, axes: list[int], keeps_axes: bool) -> Tensor:
        """TFLite starts from the lowest finite float, and so misses a mask's row of -inf.

        If the values are halved and the result is doubled, only that start overflows to -inf.
        The output of a convolution or a pool is no mask, so it is spared the work.
        """
        if graph.is_quantized or graph.is_image(data) or data.dtype != "float32":
            return reduce(graph, kind, data, axes, keeps_axes)
        halves = reduce(graph, kind, graph.elementwise("MUL", data, 0.5), axes, keeps_axes)
        return graph.elementwise("MUL", halves, 2)

    return reduced


_NORMS = {1: _reduction("SUM", "ABS"), 2: _reduction("SUM", "SQUARE", "SQRT")}


def _globally(reduction: Reduction) -> Convert:
    return lambda graph, call: reduction(
        graph, call.data, list(range(2, len(call.data.shape))), True
    )


def _lp_normalization(graph: GraphBuilder, call: Call) -> Tensor:
    norms = _NORMS[call.attributes.choice("p", 2, 1)](graph, call.data, [call.axis(-1)], True)
    least = float(np.finfo(np.float32).tiny)  # A row of zeros stays as it is.
    return graph.elementwise("DIV", call.data, graph.elementwise("MAXIMUM", norms, least))


def _position(kind: str) -> Convert:
    def convert(graph: GraphBuilder, call: Call) -> Tensor:
        data, axis = call.data, call.axis(0)
        call.attributes.ignore("keepdims")
        if data.dtype != "int8":
            data = movement.cast(graph, data, "float32")
        if not call.attributes.get("select_last_index", 0):
            found = arithmetic.position_of_extreme(graph, kind, data, axis, "int64")
            return graph.reshape(found, call.shape)
        backwards = movement.sliced(graph, data, {axis: slice(None, None, -1)})
        found = arithmetic.position_of_extreme(graph, kind, backwards, axis, "int32")
        found = graph.elementwise("SUB", ints(data.shape[axis] - 1), found)
        return graph.reshape(movement.cast(graph, found, "int64"), call.shape)

    return convert


def _running_sum(graph: GraphBuilder, call: Call) -> Tensor:
    (axis,) = call.setting(1, "axis")
    options = {name: bool(call.attributes.get(name, 0)) for name in ("exclusive", "reverse")}
    operands = [call.data, ints(axis_of(call.data, axis))]
    return graph.add("CUMSUM", operands, call.data.shape, "float32", None, **options)


def softmax(kind: str) -> Convert:
    def convert(graph: GraphBuilder, call: Call) -> Tensor:
        """Before opset 13, all the axes from the given one count as one."""
        data, axis = call.data, call.axis(-1 if call.opset >= 13 else 1)
        if call.opset >= 13:
            return arithmetic.softmax(graph, kind, data, axis)
        rows = graph.reshape(data, (*data.shape[:axis], math.prod(data.shape[axis:])))
        return graph.reshape(arithmetic.softmax(graph, kind, rows, axis), data.shape)

    return convert


def _epsilon(call: Call) -> float:
    call.attributes.choice("stash_type", 1)
    return float(call.attributes.get("epsilon", 1e-5))


def _batch_norm(graph: GraphBuilder, call: Call) -> Tensor:
    is_training = call.attributes.get("training_mode", 0) or call.output_count > 1
    require(not is_training, "training is not supported")
    call.attributes.ignore("is_test", "momentum")
    call.attributes.choice("spatial", 1)
    statistics = [known(tensor, "statistics").astype(np.float32) for tensor in call.tensors()[1:]]
    axis = min(1, len(call.data.shape) - 1)
    return arithmetic.batch_norm(graph, call.data, axis, statistics, _epsilon(call))


def _layer_norm(graph: GraphBuilder, call: Call) -> tuple[Tensor, ...]:
    axes = range(call.axis(-1), len(call.data.shape))
    result, mean, _, factor = standardized(graph, call.data, axes, _epsilon(call))
    return affine(graph, result, call.tensor(1), call.optional(2)), mean, factor


def _skip_layer_norm(graph: GraphBuilder, call: Call) -> tuple[Tensor, ...]:
    total = affine(
        graph, graph.elementwise("ADD", call.data, call.tensor(1)), None, call.optional(4)
    )
    epsilon = call.attributes.get("epsilon", 1e-12)
    result, mean, _, factor = standardized(graph, total, [len(total.shape) - 1], epsilon)
    return affine(graph, result, call.tensor(2), call.optional(3)), mean, factor, total


def _mean_variance_norm(graph: GraphBuilder, call: Call) -> Tensor:
    """Not by the standard's definition, whose E[x^2] - E[x]^2 cancels."""
    axes = [axis_of(call.data, axis) for axis in call.attributes.get("axes", (0, 2, 3))]
    centred, _ = arithmetic.centre(graph, call.data, axes)
    deviation = _reduction("MEAN", "SQUARE", "SQRT")(graph, centred, axes, True)
    return graph.elementwise("DIV", centred, graph.elementwise("ADD", deviation, 1e-9))


def _group_norm(graph: GraphBuilder, call: Call, groups: int) -> Tensor:
    data, (batch, channels, *sizes) = call.data, call.data.shape
    grouped = graph.reshape(data, (batch, groups, channels // groups, math.prod(sizes)))
    result = graph.reshape(standardized(graph, grouped, [2, 3], _epsilon(call)).values, data.shape)

    def by_channel(values: Tensor) -> Tensor:
        """Before opset 21 there is one for each group."""
        table = movement.positions(channels) // (channels // values.size)
        return along(graph, movement.take(graph, values, table, 0), data, 1)

    return affine(graph, result, by_channel(call.tensor(1)), by_channel(call.tensor(2)))


global_average = _globally(_reduction("MEAN"))

_ON_FLOATS: dict[str, Convert] = {
    "BatchNormalization": _batch_norm,
    "CumSum": _running_sum,
    "Einsum": _einsum,
    "Gemm": gemm,
    "GlobalAveragePool": global_average,
    "GlobalLpPool": lambda graph, call: _globally(_NORMS[call.attributes.choice("p", 2, 1)])(
        graph, call
    ),
    "GlobalMaxPool": _globally(_reduction("REDUCE_MAX")),
    "GroupNormalization": lambda graph, call: _group_norm(
        graph, call, call.attributes.get("num_groups")
    ),
    "InstanceNormalization": lambda graph, call: _group_norm(graph, call, call.data.shape[1]),
    "LayerNormalization": _layer_norm,
    "LogSoftmax": softmax("LOG_SOFTMAX"),
    "LpNormalization": _lp_normalization,
    "MatMul": lambda graph, call: arithmetic.matmul(graph, *call.tensors()),
    "MeanVarianceNormalization": _mean_variance_norm,
    "ReduceL1": _reducing(_NORMS[1]),
    "ReduceL2": _reducing(_NORMS[2]),
    "ReduceLogSum": _reducing(_reduction("SUM", after="LOG")),
    "ReduceLogSumExp": _reducing(_log_sum_exp),
    "ReduceMean": _reducing(_reduction("MEAN")),
    "ReduceProd": _reducing(_reduction("REDUCE_PROD")),
    "ReduceSumSquare": _reducing(_reduction("SUM", "SQUARE")),
    "Softmax": softmax("SOFTMAX"),
    "com.microsoft.SkipLayerNormalization": _skip_layer_norm,
}

_WITH_INDICES = ("float32", "int32", "int64")

CONVERTERS = {
    **{name: Converter(convert, FLOAT) for name, convert in _ON_FLOATS.items()},
    "ArgMax": Converter(_position("ARG_MAX"), ("float32", "int8", "uint8")),
    "ArgMin": Converter(_position("ARG_MIN"), ("float32", "int8", "uint8")),
    "ReduceMax": Converter(_reducing(_extreme("REDUCE_MAX")), _WITH_INDICES),
    "ReduceMin": Converter(_reducing(_extreme("REDUCE_MIN")), _WITH_INDICES),
    "ReduceSum": Converter(_reducing(_reduction("SUM")), _WITH_INDICES),
}
