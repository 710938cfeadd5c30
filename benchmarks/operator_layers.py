"""A small layer of every operator and type, for `operators.py`.

Those that take most of a model's time have ordinary shapes, which are written here. Any other is
the largest of some draws from its case in the tests, so a new operator needs nothing here.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from microtune.model.graph import Graph, Tensor
from microtune.ops.registry import OPERATORS
from tests.support import layers
from tests.support.layers import activations, constant, reshaped, single
from tests.support.operator_cases import CASES, fixed, stateful, types_of

Rng = np.random.Generator
_IMAGE, _ROWS = (1, 8, 8, 16), (16, 64)
_DRAWS = 40
_PLAIN = {"fused_activation_function": "NONE"}


def _conv(rng: Rng, kind: str, dtype: str, kernel: int = 3, **more: int) -> Graph:
    return layers.conv(rng, _IMAGE, 16, kernel, dtype=dtype, **more)


def _depthwise(rng: Rng, kind: str, dtype: str, shape: tuple[int, ...] = _IMAGE, **more) -> Graph:
    return layers.depthwise(rng, shape, dtype=dtype, **more)


def _dense(rng: Rng, kind: str, dtype: str) -> Graph:
    return layers.dense(rng, (1, 128), 64, dtype=dtype)


def _transposed(rng: Rng, kind: str, dtype: str) -> Graph:
    output, options = (1, 8, 8, 16), {"padding": "SAME", "stride_h": 2, "stride_w": 2}
    shapes = (1, 4, 4, 16), (16, 3, 3, 16), output
    (node,) = layers.weighted(rng, kind, *shapes, options, dtype=dtype).nodes
    data, filters, bias = node.inputs
    return single(kind, (constant(output), filters, data, bias), node.output, **node.options)


def _matmul(rng: Rng, kind: str, dtype: str) -> Graph:
    operands = activations(rng, (2, 16, 32), dtype), activations(rng, (2, 32, 16), dtype)
    output = activations(rng, (2, 16, 16), dtype, 60)
    return single(kind, operands, output, adj_x=False, adj_y=False)


def _lstm(rng: Rng, kind: str, dtype: str) -> Graph:
    return stateful.lstm(rng, dtype, batch=1, steps=4, depth=32, units=32)


def _svdf(rng: Rng, kind: str, dtype: str) -> Graph:
    return stateful.svdf(rng, dtype, batch=1, rank=1, depth=64, units=32, memory=8)


def _binary(rng: Rng, kind: str, dtype: str, other: tuple[int, ...] = _IMAGE) -> Graph:
    left = activations(rng, _IMAGE, dtype)
    if kind in ("MINIMUM", "MAXIMUM"):
        return single(kind, (left, reshaped(left, other)), reshaped(left, _IMAGE))
    options = {} if kind == "SQUARED_DIFFERENCE" else _PLAIN
    options = options | ({"pot_scale_int16": False} if kind in ("ADD", "SUB") else {})
    operands = left, activations(rng, other, dtype)
    return single(kind, operands, activations(rng, _IMAGE, dtype, 9), **options)


def _pool(rng: Rng, kind: str, dtype: str) -> Graph:
    return layers.pool(rng, kind, _IMAGE, dtype=dtype)


def _reduction(rng: Rng, kind: str, dtype: str, axes: tuple[int, ...] = (1, 2)) -> Graph:
    data, shape = activations(rng, _IMAGE, dtype), np.delete(_IMAGE, axes)
    output = reshaped(data, shape) if "REDUCE" in kind else activations(rng, shape, dtype, 9)
    return single(kind, (data, constant(axes)), output, keep_dims=False)


def _softmax(rng: Rng, kind: str, dtype: str) -> Graph:
    output = fixed(_ROWS, dtype, *((2**-15, 0) if dtype == "int16" else (2**-8, -128)))
    return single(kind, (activations(rng, _ROWS, dtype, 8),), output, beta=1.0)


def _normalization(rng: Rng, kind: str, dtype: str) -> Graph:
    output = fixed(_ROWS, dtype, *((2**-4, 127) if kind == "LOG_SOFTMAX" else (2**-7, 0)))
    return single(kind, (activations(rng, _ROWS, dtype, 8),), output)


def _position(rng: Rng, kind: str, dtype: str) -> Graph:
    operands = activations(rng, _ROWS, dtype), constant([1])
    return single(kind, operands, Tensor("output", _ROWS[:1], "int32"), output_type="INT32")


def _quantize(rng: Rng, kind: str, dtype: str) -> Graph:
    return single(kind, (activations(rng, _ROWS, dtype),), activations(rng, _ROWS, "int8"))


def _transpose(rng: Rng, kind: str, dtype: str) -> Graph:
    data = activations(rng, _ROWS, dtype)
    return single(kind, (data, constant([1, 0])), reshaped(data, _ROWS[::-1]))


def _concatenation(rng: Rng, kind: str, dtype: str) -> Graph:
    data = activations(rng, _IMAGE, dtype)
    return single(kind, (data, reshaped(data, _IMAGE)), reshaped(data, (1, 8, 8, 32)), axis=3)


def _pad(rng: Rng, kind: str, dtype: str) -> Graph:
    data, margins = activations(rng, _IMAGE, dtype), constant([[0, 0], [1, 1], [1, 1], [0, 0]])
    return single(kind, (data, margins), reshaped(data, (1, 10, 10, 16)))


def _resize(rng: Rng, kind: str, dtype: str) -> Graph:
    data = activations(rng, (1, 4, 4, 16), dtype)
    return single(kind, (data, constant([8, 8])), reshaped(data, _IMAGE), half_pixel_centers=True)


# By the operator, and what sets the layer apart.
_WRITTEN: dict[str, Callable[[Rng, str, str], Graph]] = {
    "CONV_2D 3x3": _conv,
    "CONV_2D 1x1": partial(_conv, kernel=1),
    "CONV_2D dilated": partial(_conv, dilation=2),
    "CONV_2D grouped": partial(_conv, groups=4),
    "DEPTHWISE_CONV_2D 3x3": _depthwise,
    "DEPTHWISE_CONV_2D strided": partial(_depthwise, stride=2),
    "DEPTHWISE_CONV_2D multiplied": partial(_depthwise, shape=(1, 8, 8, 4), multiplier=4),
    "DEPTHWISE_CONV_2D one row": partial(
        _depthwise, shape=(1, 9, 1, 64), kernel=(9, 1), padding="VALID"
    ),
    "FULLY_CONNECTED": _dense,
    "TRANSPOSE_CONV": _transposed,
    "BATCH_MATMUL": _matmul,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "SVDF": _svdf,
    **dict.fromkeys(("ADD", "SUB", "MUL", "MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE"), _binary),
    **dict.fromkeys(("ADD broadcast", "MUL broadcast"), partial(_binary, other=(1, 1, 1, 16))),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), _pool),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), _reduction),
    "MEAN of channels": partial(_reduction, axes=(3,)),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _position),
    "SOFTMAX": _softmax,
    **dict.fromkeys(("LOG_SOFTMAX", "L2_NORMALIZATION"), _normalization),
    "QUANTIZE to int8": _quantize,
    "TRANSPOSE": _transpose,
    "CONCATENATION": _concatenation,
    "PAD": _pad,
    **dict.fromkeys(("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"), _resize),
}


def _drawn(rng: Rng, kind: str, dtype: str) -> Graph:
    def size(graph: Graph) -> tuple[bool, int]:
        """One with no input would be folded away."""
        tensors = (tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs))
        return bool(graph.inputs), sum(tensor.size for tensor in tensors)

    return max((CASES[kind](rng, kind, dtype) for _ in range(_DRAWS)), key=size)


# The rest are views, or are folded away, and so take no time.
KINDS = [
    kind
    for kind in CASES
    if not OPERATORS[kind].is_view and (OPERATORS[kind].compute or OPERATORS[kind].expand)
]


def every_layer(kinds: Sequence[str]) -> Iterator[tuple[str, str, Graph]]:
    """The name, type and graph of each layer of those operators."""
    for kind in kinds:
        written = {name: make for name, make in _WRITTEN.items() if name.split()[0] == kind}
        for name, make in (written or {kind: _drawn}).items():
            dtypes = types_of(kind)
            # Where an operator takes activations, plain integers are only shapes and indices.
            for dtype in [each for each in dtypes if each not in ("int32", "int64")] or dtypes:
                yield name, dtype, make(np.random.default_rng(0), kind, dtype)
