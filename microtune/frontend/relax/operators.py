"""Each supported Relax operator, as TFLite's operators."""

from typing import Any

import numpy as np

from microtune.frontend.graph_builder import GraphBuilder, ints
from microtune.frontend.layers import arithmetic, movement
from microtune.frontend.layers.arithmetic import affine, along
from microtune.frontend.relax import images
from microtune.frontend.relax.call import Converter, RelaxCall
from microtune.model.graph import Tensor, constant
from microtune.ops.operator import known, require

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _tensor(value: Any, dtype: str = "float32") -> Tensor:
    return value if isinstance(value, Tensor) else constant("scalar", np.array(value, dtype))


def _reduce(kind: str) -> Converter:
    def convert(graph: GraphBuilder, call: RelaxCall) -> Tensor:
        rank = len(call.data.shape)
        axes = range(rank) if call.attributes.get("axis") is None else call.integers("axis")
        keeps_axes = call.attributes.get("keepdims")
        return arithmetic.reduce(graph, kind, call.data, [a % rank for a in axes], keeps_axes)

    return convert


def _adaptive_pool(graph: GraphBuilder, call: RelaxCall) -> Tensor:
    axes = images.spatial_axes(call)
    call.attributes.ignore("output_size")
    require(all(call.shape[axis] == 1 for axis in axes), "only a global adaptive pool is supported")
    return arithmetic.reduce(graph, "MEAN", call.data, axes)


def _position(graph: GraphBuilder, call: RelaxCall) -> Tensor:
    require(call.attributes.get("axis") is not None, "it needs an axis")
    call.attributes.ignore("keepdims")
    kind, dtype = f"ARG_{call.name[3:].upper()}", call.results[0].dtype
    found = arithmetic.position_of_extreme(graph, kind, call.data, call.axis(), dtype)
    return graph.reshape(found, call.shape)


def _batch_norm(graph: GraphBuilder, call: RelaxCall) -> list[Tensor]:
    get, (data, gamma, beta, mean, variance) = call.attributes.get, call.arguments
    axis, momentum, epsilon = call.axis(), get("momentum"), get("epsilon")
    gamma, beta = gamma if get("scale") else None, beta if get("center") else None
    if not get("training"):
        statistics = (
            known(tensor, "statistics") if tensor else default
            for tensor, default in ((gamma, 1), (beta, 0), (mean, 0), (variance, 1))
        )
        return [arithmetic.batch_norm(graph, data, axis, statistics, epsilon), mean, variance]

    def moved(old: Tensor, new: Tensor) -> Tensor:
        change = graph.elementwise("SUB", graph.reshape(new, old.shape), old)
        return graph.elementwise("ADD", old, graph.elementwise("MUL", change, momentum))

    others = [other for other in range(len(data.shape)) if other != axis]
    result = arithmetic.standardized(graph, data, others, epsilon)
    vectors = (tensor and along(graph, tensor, data, axis) for tensor in (gamma, beta))
    return [
        affine(graph, result.values, *vectors),
        moved(mean, result.mean),
        moved(variance, result.variance),
    ]


def _layer_norm(graph: GraphBuilder, call: RelaxCall) -> Tensor:
    get, (data, gamma, beta) = call.attributes.get, call.arguments
    axes = [axis % len(call.shape) for axis in call.integers("axes")]
    require(axes == list(range(axes[0], len(call.shape))), "its axes must be the last ones")
    result = arithmetic.standardized(graph, data, axes, get("epsilon")).values
    return affine(graph, result, gamma if get("scale") else None, beta if get("center") else None)


def _permute(graph: GraphBuilder, call: RelaxCall) -> Tensor:
    rank = len(call.shape)
    axes = range(rank)[::-1] if call.attributes.get("axes") is None else call.integers("axes")
    return graph.transpose(call.data, [axis % rank for axis in axes])


def _reshape(graph: GraphBuilder, call: RelaxCall) -> Tensor:
    call.attributes.ignore("axis")
    return graph.reshape(call.data, call.shape)


def _strided_slice(graph: GraphBuilder, call: RelaxCall) -> Tensor:
    call.attributes.ignore("assume_inbound")
    axes, *bounds = call.arguments[1:]
    rows = zip(axes, *bounds, strict=True)
    slices = {axis % len(call.shape): slice(*ends) for axis, *ends in rows}
    return movement.sliced(graph, call.data, slices)


def _split(graph: GraphBuilder, call: RelaxCall) -> list[Tensor]:
    call.attributes.ignore("indices_or_sections")
    sizes = [result.shape[call.axis()] for result in call.results]
    return movement.split(graph, call.data, call.axis(), sizes)


def _pad(graph: GraphBuilder, call: RelaxCall) -> Tensor:
    widths = np.reshape(call.integers("pad_width"), (-1, 2))
    mode = _PAD_MODES[call.attributes.choice("pad_mode", *_PAD_MODES)]
    value = _tensor(call.attributes.get("pad_value"), call.data.dtype)
    return movement.pad(graph, call.data, widths, mode, value)


def _take(graph: GraphBuilder, call: RelaxCall) -> Tensor:
    indices, axis = _tensor(call.arguments[1], "int32"), call.axis()
    mode, size = call.attributes.choice("mode", "fast", "clip", "wrap"), call.data.shape[axis]
    if indices.is_constant or mode == "wrap":
        values = known(indices, "indices")
        indices = ints(np.clip(values, 0, size - 1) if mode == "clip" else values % size)
    return movement.gather(graph, call.data, indices, axis)


def _dropout(graph: GraphBuilder, call: RelaxCall) -> list[Tensor]:
    """As in inference: nothing is dropped, and the mask is all ones."""
    call.attributes.ignore("rate")
    return [call.data, movement.broadcast(graph, _tensor(1, call.data.dtype), call.shape)]


def _elementwise(kind: str) -> Converter:
    return lambda graph, call: graph.elementwise(kind, *call.arguments)


_RENAMED = {
    "multiply": "MUL",
    "divide": "DIV",
    "sigmoid": "LOGISTIC",
    "negative": "NEG",
}
_SAME_NAMED = """
    abs add ceil cos erf exp floor log maximum minimum relu relu6 rsqrt sin sqrt square tanh
""".split()

CONVERTERS: dict[str, Converter] = {
    **images.CONVERTERS,
    **{name: _elementwise(kind) for name, kind in _RENAMED.items()},
    **{name: _elementwise(name.upper()) for name in _SAME_NAMED},
    **dict.fromkeys(("adaptive_avg_pool1d", "adaptive_avg_pool2d"), _adaptive_pool),
    **dict.fromkeys(("argmax", "argmin"), _position),
    **dict.fromkeys(("reshape", "flatten", "batch_flatten", "squeeze", "expand_dims"), _reshape),
    **dict.fromkeys(
        ("softmax", "log_softmax"),
        lambda graph, call: arithmetic.softmax(graph, call.name.upper(), call.data, call.axis()),
    ),
    **dict.fromkeys(
        ("gelu", "gelu_tanh"),
        lambda graph, call: graph.elementwise("GELU", call.data, approximate=call.name != "gelu"),
    ),
    "astype": lambda graph, call: movement.cast(graph, call.data, call.results[0].dtype),
    "batch_norm": _batch_norm,
    "broadcast_to": lambda graph, call: movement.broadcast(graph, call.data, call.shape),
    "clip": lambda graph, call: arithmetic.clip(
        graph, *(_tensor(each, call.data.dtype) for each in call.arguments)
    ),
    "concat": lambda graph, call: movement.concatenate(
        graph, call.arguments[0], call.attributes.get("axis")
    ),
    "dropout": _dropout,
    "layer_norm": _layer_norm,
    "leakyrelu": lambda graph, call: graph.elementwise(
        "LEAKY_RELU", call.data, alpha=call.attributes.get("alpha")
    ),
    "matmul": lambda graph, call: arithmetic.matmul(graph, *call.arguments),
    "max": _reduce("REDUCE_MAX"),
    "mean": _reduce("MEAN"),
    "min": _reduce("REDUCE_MIN"),
    "pad": _pad,
    "permute_dims": _permute,
    "power": lambda graph, call: arithmetic.power(graph, *map(_tensor, call.arguments)),
    "prelu": lambda graph, call: graph.elementwise(
        "PRELU", call.data, along(graph, call.arguments[1], call.data, call.axis())
    ),
    "silu": lambda graph, call: graph.elementwise(
        "MUL", call.data, graph.elementwise("LOGISTIC", call.data)
    ),
    "split": _split,
    "stack": lambda graph, call: movement.stack(
        graph, call.arguments[0], call.attributes.get("axis")
    ),
    "strided_slice": _strided_slice,
    "subtract": lambda graph, call: arithmetic.subtract(graph, *call.arguments),
    "sum": _reduce("SUM"),
    "take": _take,
}
