"""For each operator, a function from a random generator and a type to a one-node graph."""

import dataclasses
import math

import numpy as np

from microtune.model.graph import Graph, Node, Quantization, Tensor
from tests.support import layers
from tests.support.layers import activations, constant, frozen, quantization, reshaped, single

CASES = {}


def case(*kinds):
    def register(function):
        CASES.update(dict.fromkeys(kinds, function))
        return function

    return register


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_shape(rng, rank=None, largest=5):
    return tuple(rng.integers(1, largest + 1, rank or rng.integers(1, 5)).tolist())


def fused(rng):
    return pick(rng, "NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")


def fixed(shape, dtype, scale, zero_point=0):
    """An output whose quantisation TFLite prescribes."""
    return Tensor(
        "output", shape, dtype, None if dtype == "float32" else quantization(scale, zero_point)
    )


def random_window(rng):
    """An image's rows and columns, and the window options that fit it."""
    kernel, stride = random_shape(rng, 2, 4), random_shape(rng, 2, 3)
    dilation = pick(rng, (1, 1), (1, 1), random_shape(rng, 2, 3))
    padding = pick(rng, "SAME", "VALID")
    least = (np.array(kernel) - 1) * dilation + 1 if padding == "VALID" else np.ones(2, int)
    sizes = tuple((least + rng.integers(0, 7, 2)).tolist())
    return sizes, {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": padding}


def _weighted_options(rng, dtype):
    options = {"dtype": dtype, "activation": fused(rng), "bias": rng.random() < 0.8}
    return options | ({"bias_dtype": pick(rng, "int32", "int64")} if dtype == "int16" else {})


@case("CONV_2D")
def _conv(rng, kind, dtype):
    (sizes, window), groups = random_window(rng), pick(rng, 1, 1, 2, 3)
    batch, depth, channels = pick(rng, 1, 2), *(groups * n for n in random_shape(rng, 2))
    options = window | _weighted_options(rng, dtype)
    return layers.conv(rng, (batch, *sizes, depth), channels, groups=groups, **options)


@case("DEPTHWISE_CONV_2D")
def _depthwise(rng, kind, dtype):
    (sizes, window), options = random_window(rng), _weighted_options(rng, dtype)
    options.pop("bias_dtype", None)
    shape = (pick(rng, 1, 2), *sizes, *random_shape(rng, 1))
    return layers.depthwise(rng, shape, pick(rng, 1, 1, 3), **window, **options)


@case("FULLY_CONNECTED")
def _dense(rng, kind, dtype):
    shape = (*random_shape(rng, pick(rng, 1, 3), 3), rng.integers(1, 40))
    per_channel = dtype == "int8" and rng.random() < 0.5
    return layers.dense(
        rng, shape, rng.integers(1, 9), per_channel, **_weighted_options(rng, dtype)
    )


@case("TRANSPOSE_CONV")
def _transposed(rng, kind, dtype):
    kernel, stride, padding = (
        random_shape(rng, 2, 4),
        random_shape(rng, 2, 3),
        pick(rng, "SAME", "VALID"),
    )
    shape, channels = (pick(rng, 1, 2), *random_shape(rng, 3)), pick(rng, 1, 3)
    extra = np.maximum(np.subtract(kernel, stride), 0) * (padding == "VALID")
    output = (shape[0], *(np.multiply(shape[1:3], stride) + extra).tolist(), channels)
    options = {"padding": padding, "stride_h": stride[0], "stride_w": stride[1]}
    more = {"dtype": dtype, "activation": fused(rng), "bias": rng.random() < 0.7}
    (node,) = layers.weighted(
        rng, kind, shape, (channels, *kernel, shape[3]), output, options, **more
    ).nodes
    data, filters, *bias = node.inputs
    return single(kind, (constant(output), filters, data, *bias), node.output, **node.options)


@case("BATCH_MATMUL")
def _matmul(rng, kind, dtype):
    batch, rows, depth, columns = random_shape(rng, 4)
    adj_x, adj_y = (bool(flag) for flag in rng.integers(0, 2, 2))
    left = activations(rng, (batch, *((depth, rows) if adj_x else (rows, depth))), dtype)
    right = activations(
        rng, (pick(rng, 1, batch), *((columns, depth) if adj_y else (depth, columns))), dtype
    )
    right = frozen(rng, right) if rng.random() < 0.5 else right
    output = activations(rng, (batch, rows, columns), dtype, 20)
    return single(kind, (left, right), output, adj_x=adj_x, adj_y=adj_y)


@case("ADD", "SUB", "MUL", "DIV", "MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE", "PRELU")
def _binary(rng, kind, dtype):
    shape = random_shape(rng, 4 if kind == "PRELU" else None, 7)
    other = pick(rng, shape, shape[-1:], (1,), tuple(pick(rng, 1, size) for size in shape))
    left, output = activations(rng, shape, dtype), activations(rng, shape, dtype, 9)
    right = activations(rng, other, "int8" if (kind, dtype) == ("PRELU", "int16") else dtype)
    if kind in ("MINIMUM", "MAXIMUM"):
        right, output = reshaped(left, other), reshaped(left, shape)
    if kind == "DIV" and dtype != "float32":  # TFLite Micro aborts on a zero.
        values = layers.random_values(rng, right)
        right = dataclasses.replace(right, data=np.where(values == right.zero_point, 99, values))
        output = activations(rng, shape, dtype, left.scale / right.scale)  # See its `oracle_flaw`.
    has_activation = kind in ("ADD", "SUB", "MUL", "DIV")
    options = {"fused_activation_function": fused(rng)} if has_activation else {}
    options |= {"pot_scale_int16": False} if kind in ("ADD", "SUB") else {}
    can_swap = kind not in ("DIV", "PRELU") and rng.random() < 0.3
    return single(kind, (right, left) if can_swap else (left, right), output, **options)


@case(
    "ABS",
    "NEG",
    "SQUARE",
    "SQRT",
    "LOG",
    "FLOOR",
    "CEIL",
    "ROUND",
    "RSQRT",
    "EXP",
    "RELU",
    "RELU6",
    "LEAKY_RELU",
    "ELU",
    "HARD_SWISH",
)
def _unary(rng, kind, dtype):
    data = activations(
        rng,
        (1, 700),
        dtype,
        rng.uniform(1, 12),
        -128 if (kind, dtype) == ("RSQRT", "int8") else None,
    )
    if (kind, dtype) == ("RSQRT", "int16"):  # TFLite Micro aborts on a negative input.
        data = dataclasses.replace(data, data=rng.integers(0, 2**15, data.shape).astype(dtype))
    output = reshaped(data, data.shape) if kind == "RELU6" else activations(rng, data.shape, dtype)
    options = {"alpha": pick(rng, 0.01, 0.3, 1.5)} if kind == "LEAKY_RELU" else {}
    return single(kind, (data,), output, **options)


@case("LOGISTIC", "TANH")
def _sigmoid(rng, kind, dtype):
    data = activations(rng, (1, 1500), dtype, pick(rng, 8, 16, rng.uniform(0.5, 30)))
    scale, zero_point = (
        (2**-15, 0) if dtype == "int16" else (2**-7, 0) if kind == "TANH" else (2**-8, -128)
    )
    return single(kind, (data,), fixed(data.shape, dtype, scale, zero_point))


@case("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION")
def _normalization(rng, kind, dtype):
    data = activations(rng, (*random_shape(rng, 2), rng.integers(1, 30)), dtype, rng.uniform(1, 40))
    if kind != "SOFTMAX":
        return single(
            kind,
            (data,),
            fixed(data.shape, dtype, *((2**-4, 127) if kind == "LOG_SOFTMAX" else (2**-7, 0))),
        )
    wide = fixed(data.shape, "int16", 2**-16, -32768)
    output = fixed(data.shape, dtype, *((2**-15, 0) if dtype == "int16" else (2**-8, -128)))
    return single(
        kind,
        (data,),
        pick(rng, output, wide) if dtype == "int8" else output,
        beta=pick(rng, 1.0, 0.7),
    )


@case("QUANTIZE", "DEQUANTIZE", "CAST")
def _conversion(rng, kind, dtype):
    targets = {
        "float32": ("int8", "int16"),
        "int8": ("int8", "uint8", "int16", "int32"),
        "int16": ("int8", "int16", "int32"),
        "int32": ("int8", "int16"),
        "uint8": ("int8",),
    }
    if kind == "CAST":
        target = pick(rng, "int8", "int16", "int32", "float32")
        return single(kind, (Tensor("input", (40,), dtype),), Tensor("output", (40,), target))

    def tensor(dtype):
        if dtype == "int32":
            return Tensor("wide", (300,), dtype, quantization(rng.uniform(1e-9, 3e-9)))
        return activations(rng, (300,), dtype)

    target = pick(rng, *targets[dtype]) if kind == "QUANTIZE" else "float32"
    output = fixed((300,), target, 1e-4) if target == "int32" else tensor(target)
    return single(kind, (tensor(dtype),), output)


@case("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool(rng, kind, dtype):
    sizes, window = random_window(rng)
    window.pop("dilation")
    return layers.pool(
        rng, kind, (pick(rng, 1, 2), *sizes, 3), dtype=dtype, activation=fused(rng), **window
    )


@case("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "ARG_MAX", "ARG_MIN")
def _reduction(rng, kind, dtype):
    data = activations(rng, random_shape(rng, pick(rng, 2, 3, 4), 6), dtype)
    rank = len(data.shape)
    axes = rng.permutation(rank)[: 1 if "ARG" in kind else rng.integers(1, rank)]
    keep_dims = "ARG" not in kind and rng.random() < 0.5
    shape = np.zeros(data.shape).sum(tuple(axes), keepdims=keep_dims).shape
    operands = data, constant(axes - pick(rng, 0, rank))
    if "ARG" in kind:
        return single(kind, operands, Tensor("output", shape, "int32"), output_type="INT32")
    output = reshaped(data, shape) if "REDUCE" in kind else activations(rng, shape, dtype, 9)
    return single(kind, operands, output, keep_dims=keep_dims)


@case("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
def _view(rng, kind, dtype):
    shape = tuple(size + 1 for size in random_shape(rng, 2))
    data = activations(rng, (1, *shape), dtype)
    if kind == "SQUEEZE":
        return single(kind, (data,), reshaped(data, shape), squeeze_dims=(0,))
    if kind == "EXPAND_DIMS":
        return single(kind, (data, constant([3])), reshaped(data, (1, *shape, 1)))
    return single(kind, (data, constant(shape[::-1])), reshaped(data, shape[::-1]))


@case("BROADCAST_TO", "REVERSE_V2", "ADD_N")
def _same_shape(rng, kind, dtype):
    data = activations(rng, (2, 1, *random_shape(rng, 1)), dtype)
    if kind == "ADD_N":
        return single(kind, [reshaped(data, data.shape) for _ in range(3)], data)
    if kind == "REVERSE_V2":
        return single(
            kind, (data, constant(pick(rng, [0], [2], [1, 2]))), reshaped(data, data.shape)
        )
    shape = (2, 2, 3, data.shape[2])
    return single(kind, (data, constant(shape)), reshaped(data, shape))


@case("TRANSPOSE")
def _transpose(rng, kind, dtype):
    data = activations(rng, random_shape(rng), dtype)
    order = rng.permutation(len(data.shape))
    return single(kind, (data, constant(order)), reshaped(data, np.array(data.shape)[order]))


@case("SLICE", "STRIDED_SLICE")
def _slice(rng, kind, dtype):
    data = activations(rng, random_shape(rng, pick(rng, 2, 3, 4), 7), dtype)
    begin = rng.integers(0, data.shape)
    end = rng.integers(begin + 1, np.add(data.shape, 1))
    if kind == "SLICE":
        is_whole = rng.random(len(begin)) < 0.6
        begin, end = np.where(is_whole, 0, begin), np.where(is_whole, data.shape, end)
        sizes = np.where(end == data.shape, -1, end - begin)
        return single(kind, (data, constant(begin), constant(sizes)), reshaped(data, end - begin))
    steps = rng.choice([1, 1, 2, -1, -2], len(begin))
    masks = {
        name: int(rng.integers(0, 2 ** len(begin))) & ~1 for name in ("begin_mask", "end_mask")
    }
    masks["shrink_axis_mask"], steps[0] = pick(rng, 0, 1), 1
    begin, end = (
        np.where(steps > 0, begin, end - 1),
        np.where(steps > 0, end, begin - 1 - data.shape),
    )
    index = [
        slice(
            None if masks["begin_mask"] >> i & 1 else b,
            None if masks["end_mask"] >> i & 1 else e,
            s,
        )
        for i, (b, e, s) in enumerate(zip(begin, end, steps, strict=True))
    ]
    index[0] = begin[0] if masks["shrink_axis_mask"] else index[0]
    output = reshaped(data, np.zeros(data.shape)[tuple(index)].shape)
    return single(kind, (data, *map(constant, (begin, end, steps))), output, **masks)


@case("CONCATENATION", "PACK", "SPLIT", "SPLIT_V", "UNPACK")
def _join_or_split(rng, kind, dtype):
    shape = random_shape(rng, pick(rng, 2, 3))
    axis, count, like = (
        int(rng.integers(len(shape))),
        pick(rng, 2, 3),
        activations(rng, shape, dtype),
    )
    sizes = (
        random_shape(rng, count) if kind in ("CONCATENATION", "SPLIT_V") else (shape[axis],) * count
    )
    parts = [reshaped(like, (*shape[:axis], size, *shape[axis + 1 :])) for size in sizes]
    join = np.stack if "PACK" in kind else np.concatenate
    whole = reshaped(like, join([np.zeros(part.shape) for part in parts], axis).shape)
    return {
        "CONCATENATION": lambda: single(kind, parts, whole, axis=axis - pick(rng, 0, len(shape))),
        "PACK": lambda: single(kind, parts, whole, axis=axis, values_count=count),
        "UNPACK": lambda: single(kind, (whole,), parts, axis=axis, num=count),
        "SPLIT": lambda: single(kind, (constant(axis), whole), parts, num_splits=count),
        "SPLIT_V": lambda: single(
            kind, (whole, constant(sizes), constant(axis)), parts, num_splits=count
        ),
    }[kind]()


@case("PAD", "PADV2", "MIRROR_PAD")
def _pad(rng, kind, dtype):
    data = activations(rng, np.add(random_shape(rng, largest=3), 2), dtype)
    paddings = rng.integers(0, 3, (len(data.shape), 2))
    value = [frozen(rng, reshaped(data, (1,)))] if kind == "PADV2" else []
    options = {"mode": pick(rng, "REFLECT", "SYMMETRIC")} if kind == "MIRROR_PAD" else {}
    return single(
        kind,
        (data, constant(paddings), *value),
        reshaped(data, data.shape + paddings.sum(1)),
        **options,
    )


@case("GATHER")
def _gather(rng, kind, dtype):
    data = activations(rng, random_shape(rng, 3), dtype)
    axis = int(rng.integers(3))
    batch_dims = int(rng.integers(axis + 1))
    indices = rng.integers(0, data.shape[axis], (*data.shape[:batch_dims], 4))
    output = reshaped(data, (*data.shape[:axis], 4, *data.shape[axis + 1 :]))
    return single(kind, (data, constant(indices)), output, axis=axis, batch_dims=batch_dims)


@case("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def _batch_blocks(rng, kind, dtype):
    axes = pick(rng, 1, 2, 2)
    block, blocks = np.array(random_shape(rng, axes, 3)), np.add(random_shape(rng, axes, 3), 2)
    margins = rng.integers(0, 2, (axes, 2)) * (kind == "BATCH_TO_SPACE_ND")  # See `oracle_flaw`.
    space = activations(rng, (2, *(block * blocks - margins.sum(1)), 3), dtype)
    batch = reshaped(space, (2 * block.prod(), *blocks, 3))
    source, output = (space, batch) if kind == "SPACE_TO_BATCH_ND" else (batch, space)
    return single(kind, (source, constant(block), constant(margins)), output)


@case("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def _depth_blocks(rng, kind, dtype):
    batch, rows, columns, depth = random_shape(rng, 4, 3)
    block = pick(rng, 2, 3)
    space = activations(rng, (batch, rows * block, columns * block, depth), dtype)
    deep = reshaped(space, (batch, rows, columns, depth * block**2))
    source, output = (space, deep) if kind == "SPACE_TO_DEPTH" else (deep, space)
    return single(kind, (source,), output, block_size=block)


@case("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR")
def _resize(rng, kind, dtype):
    data, sizes = activations(rng, random_shape(rng, 4), dtype), random_shape(rng, 2, 11)
    options = pick(rng, {}, {"align_corners": True}, {"half_pixel_centers": True})
    output = reshaped(data, (data.shape[0], *sizes, data.shape[3]))
    return single(kind, (data, constant(sizes)), output, **options)


@case("FILL", "SHAPE", "ZEROS_LIKE")
def _from_shape(rng, kind, dtype):
    data = activations(rng, random_shape(rng), dtype, zero_point=0)
    if kind == "SHAPE":
        return single(kind, (data,), Tensor("shape", (len(data.shape),), "int32"), out_type="INT32")
    operands = (constant(data.shape), reshaped(data, ())) if kind == "FILL" else (data,)
    return single(kind, operands, reshaped(data, data.shape))


@case("READ_VARIABLE", "ASSIGN_VARIABLE")
def _variable(rng, kind, dtype):
    """Each run gives back the input of the one before."""
    data = activations(rng, random_shape(rng), dtype)
    state, output = (
        dataclasses.replace(frozen(rng, data), is_state=True),
        reshaped(data, data.shape),
    )
    nodes = Node("READ_VARIABLE", (state,), (output,)), Node("ASSIGN_VARIABLE", (data,), (state,))
    return Graph((data,), (output,), nodes)


def _state(like):
    return dataclasses.replace(
        like, data=np.full(like.shape, like.zero_point, like.dtype), is_state=True
    )


def _weights(rng, shape, dtype):
    if dtype == "float32":
        return constant(rng.normal(0, 1 / math.sqrt(shape[-1]), shape), dtype)
    return frozen(rng, activations(rng, shape, dtype, rng.uniform(1, 2) / math.sqrt(shape[-1]), 0))


def _bias(rng, size, data, weights):
    if data.dtype == "float32":
        return constant(rng.normal(0, 1, size), "float32")
    scale = data.scale * weights.scale
    dtype = "int64" if (data.dtype, weights.dtype) == ("int16", "int8") else "int32"
    return constant(rng.normal(0, 0.5, size) / scale, dtype, quantization(scale))


@case("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(rng, kind, dtype):
    batch, steps, depth, units = pick(rng, 1, 2), *random_shape(rng, 3, 6)
    time_major, narrow = bool(rng.integers(2)), "float32" if dtype == "float32" else "int8"
    outer = (steps, batch) if time_major else (batch, steps)
    data, output = (
        activations(rng, (*outer, depth), dtype),
        activations(rng, (*outer, units), dtype, 1.1),
    )
    cell = Tensor("cell", (batch, units), "float32")
    if dtype != "float32":
        cell = Tensor(
            "cell", cell.shape, "int16", Quantization((2.0 ** -pick(rng, 11, 12, 13),), (0,))
        )
    forward = [_weights(rng, (units, depth), narrow) for _ in range(4)]
    back = [_weights(rng, (units, units), narrow) for _ in range(4)]
    biases = [_bias(rng, units, data, weights) for weights in forward]
    states = _state(reshaped(output, cell.shape)), _state(cell)
    operands = (data, *forward, *back, *[None] * 3, *biases, None, None, *states, *[None] * 4)
    options = {"fused_activation_function": "TANH", "cell_clip": pick(rng, 0.0, 0.8, 10.0)}
    return single(kind, operands, output, time_major=time_major, **options)


@case("SVDF")
def _svdf(rng, kind, dtype):
    batch, rank, (depth, units, memory) = pick(rng, 1, 2), pick(rng, 1, 2), random_shape(rng, 3, 9)
    data, kept = (
        activations(rng, (batch, depth), dtype),
        dtype if dtype == "float32" else pick(rng, "int8", "int16"),
    )
    state = _state(activations(rng, (batch, units * rank * memory), kept, 40))
    times = _weights(rng, (units * rank, memory), kept)
    operands = (
        data,
        _weights(rng, (units * rank, depth), dtype),
        times,
        _bias(rng, units, state, times),
        state,
    )
    output = activations(rng, (batch, units), dtype, 5)
    return single(kind, operands, output, rank=rank, fused_activation_function="RELU")
