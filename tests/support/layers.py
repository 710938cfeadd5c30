"""Random layers as one-node graphs, quantised so that their outputs are well spread.

Every function takes a numpy Generator. Shapes are NHWC, and a size given as one number holds for
rows and columns alike. `padding` is "SAME", "VALID" or (top, left, bottom, right); the last is
what rewrites leave, and has no .tflite form.
"""

import dataclasses
import math

import numpy as np

from microtune.model.graph import Graph, Node, Quantization, Tensor


def quantization(scale, zero_point=0):
    return Quantization((float(np.float32(scale)),), (int(zero_point),))


def activations(rng, shape, dtype="int8", reach=None, zero_point=None, name="tensor"):
    """A tensor computed at run time. Its real values span about -reach to reach."""
    shape = tuple(int(size) for size in shape)
    if dtype not in ("int8", "uint8", "int16"):
        return Tensor(name, shape, dtype)
    if zero_point is None:
        middle = 128 if dtype == "uint8" else 0
        zero_point = 0 if dtype == "int16" else middle + rng.integers(-40, 41)
    scale = (reach or rng.uniform(1, 6)) / 2 ** (np.iinfo(dtype).bits - 1)
    return Tensor(name, shape, dtype, quantization(scale, zero_point))


def constant(values, dtype="int32", quantized=None):
    data = np.array(values, dtype)
    return Tensor("constant", data.shape, dtype, quantized, data)


def reshaped(tensor, shape):
    """A new run-time tensor with the same type and quantisation."""
    return Tensor("output", tuple(int(size) for size in shape), tensor.dtype, tensor.quantization)


def frozen(rng, tensor):
    """The tensor as a random constant."""
    return dataclasses.replace(tensor, data=random_values(rng, tensor))


def random_values(rng, tensor):
    """Floats in [-1, 1), small plain integers, or the whole range of a narrow type."""
    if tensor.dtype == "float32":
        return rng.uniform(-1, 1, tensor.shape).astype("float32")
    if tensor.dtype == "bool":
        return np.asarray(rng.integers(0, 2, tensor.shape), "bool")
    limits = np.iinfo(tensor.dtype)
    low, high = max(limits.min, -32768), min(limits.max, 32767)
    return np.asarray(rng.integers(low, high + 1, tensor.shape), tensor.dtype)


def single(kind, operands, outputs, **options):
    """A graph of one node, whose inputs are the operands that are neither constant nor state."""
    outputs = (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)
    node = Node(kind, tuple(operands), outputs, options, (0,))
    inputs = dict.fromkeys(t for t in node.inputs if t.data is None and not t.is_state)
    return Graph(tuple(inputs), outputs, (node,))


def side_by_side(graphs):
    """Independent graphs as one, so that many cases share a build."""
    graphs = list(graphs)
    nodes = (node for graph in graphs for node in graph.nodes)
    return Graph(
        tuple(tensor for graph in graphs for tensor in graph.inputs),
        tuple(tensor for graph in graphs for tensor in graph.outputs),
        tuple(dataclasses.replace(node, indices=(i,)) for i, node in enumerate(nodes)),
    )


def conv(rng, shape, channels, kernel=3, stride=1, dilation=1, padding="SAME", groups=1, **more):
    """CONV_2D. `more` is as for `weighted`."""
    extent, options = _window(shape, kernel, stride, dilation, padding)
    filters = (channels, *_pair(kernel), shape[3] // groups)
    return weighted(rng, "CONV_2D", shape, filters, (shape[0], *extent, channels), options, **more)


def depthwise(rng, shape, multiplier=1, kernel=3, stride=1, dilation=1, padding="SAME", **more):
    """DEPTHWISE_CONV_2D. `more` is as for `weighted`."""
    extent, options = _window(shape, kernel, stride, dilation, padding)
    options["depth_multiplier"] = multiplier
    channels = shape[3] * multiplier
    filters, output = (1, *_pair(kernel), channels), (shape[0], *extent, channels)
    return weighted(rng, "DEPTHWISE_CONV_2D", shape, filters, output, options, **more)


def dense(rng, shape, units, per_channel=False, **more):
    """FULLY_CONNECTED along the last axis. `more` is as for `weighted`."""
    shapes = shape, (units, shape[-1]), (*shape[:-1], units)
    options = {"keep_num_dims": len(shape) != 2}
    return weighted(rng, "FULLY_CONNECTED", *shapes, options, per_channel=per_channel, **more)


def weighted(
    rng,
    kind,
    input_shape,
    filter_shape,
    output_shape,
    options,
    *,
    dtype="int8",
    activation="NONE",
    bias=True,
    per_channel=True,
    bias_dtype=None,
    output_dtype=None,
    input_zero_point=None,
    output_zero_point=None,
    gain=1.0,
):
    """A layer with filters. A `gain` above 1 makes more outputs saturate."""
    channels = output_shape[-1]
    depth = math.prod(filter_shape) // channels
    data = activations(rng, input_shape, dtype, rng.uniform(3.5, 4.5), input_zero_point, "input")
    output = activations(
        rng, output_shape, output_dtype or dtype, 7 / gain, output_zero_point, "output"
    )
    if dtype == "float32":
        filters = constant(rng.normal(0, 4 / math.sqrt(depth), filter_shape), dtype)
        biases = constant(rng.normal(0, 1, channels), dtype)
    else:
        count = channels if per_channel else 1
        scales = (rng.uniform(0.6, 1.4, count) / (73 * math.sqrt(depth))).astype("float32")
        axis = 3 if kind == "DEPTHWISE_CONV_2D" else 0
        filters = constant(
            rng.integers(-127, 128, filter_shape),
            "int8",
            Quantization(tuple(scales.tolist()), (0,) * count, axis),
        )
        products = scales * np.float32(data.scale)
        biases = constant(
            rng.normal(0, 1, channels) / products,
            bias_dtype or ("int64" if dtype == "int16" else "int32"),
            Quantization(tuple(products.tolist()), (0,) * count),
        )
    operands = (data, filters, biases) if bias else (data, filters)
    return single(kind, operands, output, fused_activation_function=activation, **options)


def add(rng, shape, other_shape=None, dtype="int8", activation="NONE"):
    left = activations(rng, shape, dtype, name="left")
    right = activations(rng, shape if other_shape is None else other_shape, dtype, name="right")
    shape = np.broadcast_shapes(left.shape, right.shape)
    output = activations(rng, shape, dtype, rng.uniform(4, 9), name="output")
    return single("ADD", (left, right), output, fused_activation_function=activation)


def pool(rng, kind, shape, kernel=2, stride=None, padding="VALID", dtype="int8", activation="NONE"):
    """AVERAGE_POOL_2D or MAX_POOL_2D. The stride defaults to the kernel's size."""
    extent, window = _window(shape, kernel, stride or kernel, 1, padding)
    options = {key: value for key, value in window.items() if not key.startswith("dilation")}
    options["filter_height"], options["filter_width"] = _pair(kernel)
    data = activations(rng, shape, dtype, rng.uniform(4, 9), name="input")
    output = reshaped(data, (shape[0], *extent, shape[3]))
    return single(kind, (data,), output, fused_activation_function=activation, **options)


def _pair(size):
    return tuple(int(n) for n in np.broadcast_to(size, 2))


def _window(shape, kernel, stride, dilation, padding):
    """The output's rows and columns, and the options that say so."""
    sizes = np.array(shape[1:3])
    spans = (np.array(_pair(kernel)) - 1) * _pair(dilation) + 1
    if padding == "SAME":
        sizes += spans - 1
    elif padding != "VALID":
        sizes += np.add(padding[:2], padding[2:])
        padding = tuple(padding[:2])
    options = {"padding": padding}
    options["stride_h"], options["stride_w"] = _pair(stride)
    options["dilation_h_factor"], options["dilation_w_factor"] = _pair(dilation)
    return _pair((sizes - spans) // _pair(stride) + 1), options
