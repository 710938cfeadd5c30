"""Layers as a .tflite file has them: with a bias, and with padding that is SAME or VALID."""

from dataclasses import replace

import numpy as np

from microtune.model.convolution import Convolution
from microtune.model.graph import Node, Tensor, constant
from microtune.model.window import Axis
from microtune.ops.convolution import cropped_before
from microtune.ops.pooling import pool_axes
from microtune.quantizer.portable.writing import NodeWriter, ints

_LOWEST = np.finfo(np.float32).min


def _bias(node: Node, position: int, channels: int) -> Tensor:
    """Some builds of TFLite Micro cannot do without one."""
    dtype = {"float32": "float32", "int8": "int32"}.get(node.output.dtype, "int64")
    bias = node.optional(position) or constant("bias", np.zeros(channels, dtype))
    return bias if bias.data is None else constant(bias.name, bias.data.ravel(), bias.quantization)


def _padding_name(axes: tuple[Axis, Axis]) -> str | None:
    if not any(axis.is_padded for axis in axes):
        return "VALID"
    is_same = all(
        axis.output == -(-axis.input // axis.stride)
        and axis.before == replace(axis, before=0).after // 2
        for axis in axes
    )
    return "SAME" if is_same else None


def _sides(axes: tuple[Axis, Axis]) -> Tensor:
    return ints([(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)])


def dense(writer: NodeWriter, node: Node) -> None:
    data, weights = node.inputs[:2]
    options = {**node.options, "keep_num_dims": len(data.shape) == len(node.output.shape) != 2}
    options["keep_num_dims"] &= data.shape[-1:] == weights.shape[1:]
    operands = data, weights, _bias(node, 2, weights.shape[0])
    writer.append(replace(node, operands=operands, options=options))


def convolution(writer: NodeWriter, node: Node) -> None:
    conv, (data, filters) = Convolution.of(node), node.inputs[:2]
    if not (padding := _padding_name((conv.rows, conv.columns))):
        data = writer.add("PAD", [data, _sides((conv.rows, conv.columns))], data)
    options = {**node.options, "padding": padding or "VALID"}
    options["depth_multiplier"] = conv.out_channels // conv.in_channels
    is_float = filters.is_constant and filters.dtype == "float32"
    if node.kind == "CONV_2D" and conv.groups > 1 and conv.group_depth == 1 and is_float:
        node = replace(node, kind="DEPTHWISE_CONV_2D")
        filters = constant(filters.name, conv.weights.transpose(3, 1, 2, 0))
    operands = data, filters, _bias(node, 2, conv.out_channels)
    writer.append(replace(node, operands=operands, options=options))


def pool(writer: NodeWriter, node: Node) -> None:
    data, axes = node.inputs[0], pool_axes(node)
    options = {**node.options, "padding": _padding_name(axes) or "VALID"}
    if _padding_name(axes):
        writer.append(replace(node, options=options))
    elif node.kind == "MAX_POOL_2D":
        padded = writer.add(
            "PADV2", [data, _sides(axes), constant("lowest", np.array([_LOWEST]))], data
        )
        writer.append(replace(node, operands=(padded,), options=options))
    else:
        # The zeros that pad it are counted, so the averages at the edges have to be scaled up.
        activation = {"fused_activation_function": options.pop("fused_activation_function", "NONE")}
        padded = writer.add("PAD", [data, _sides(axes)], data)
        means = writer.add(node.kind, [padded], data, **options)
        factors = np.outer(*map(_edge_factors, axes)).astype(np.float32)[None, :, :, None]
        writer.append(Node("MUL", (means, constant("edges", factors)), node.outputs, activation))


def _edge_factors(axis: Axis) -> np.ndarray:
    starts = np.arange(axis.output) * axis.stride - axis.before
    return axis.taps / (np.minimum(starts + axis.taps, axis.input) - np.maximum(starts, 0))


def transposed_convolution(writer: NodeWriter, node: Node) -> None:
    (_, filters, data), shape = node.inputs[:3], node.output.shape
    operands = [filters, data, _bias(node, 3, shape[3])]
    sizes, taps = np.array(shape[1:3]), np.array(filters.shape[1:3])
    strides = np.array([node.options["stride_h"], node.options["stride_w"]])
    for padding, lost in (("VALID", taps), ("SAME", 1)):
        named = replace(node, options={**node.options, "padding": padding})
        # LiteRT works back from the output's size, and has to arrive at the input's.
        is_consistent = tuple((sizes - lost) // strides + 1) == data.shape[1:3]
        if is_consistent and cropped_before(named) == cropped_before(node):
            writer.append(replace(named, operands=(ints(shape), *operands)))
            return
    start = [0, *cropped_before(node), 0]
    options = {**node.options, "padding": "VALID"}
    whole = [0, *(np.subtract(data.shape[1:3], 1) * strides + taps), 0]
    uncropped = ints(np.maximum(np.add(shape, start), whole))
    larger = writer.add(node.kind, [uncropped, *operands], node.output, **options)
    writer.append(Node("SLICE", (larger, ints(start), ints(shape)), node.outputs))
