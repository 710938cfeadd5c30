"""Convolutions and pools."""

import math
from dataclasses import replace

import numpy as np

from microtune.frontend.graph_builder import GraphBuilder
from microtune.frontend.layers import arithmetic, movement, windows
from microtune.frontend.onnx.call import Call, Converter
from microtune.model.graph import Tensor
from microtune.model.window import Axis
from microtune.ops.operator import require


def _axes(call: Call, taps: list[int]) -> tuple[list[Axis], list[int], str]:
    """The window without its outputs, the padding after each axis, and the `auto_pad`."""
    get, count = call.attributes.get, len(taps)
    require(count in (1, 2, 3), "its window must have one to three dimensions")
    require(list(get("kernel_shape", taps)) == taps, "its `kernel_shape` is not its weights'")
    mode = call.attributes.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")
    pads = get("pads", [0] * 2 * count)
    require(mode in ("NOTSET", "") or not any(pads), "it has both `pads` and `auto_pad`")
    require(min(pads) >= 0, "its padding is negative")
    strides, dilations = get("strides", [1] * count), get("dilations", [1] * count)
    require(min(*taps, *strides, *dilations) > 0, "its window is invalid")
    rows = zip(call.data.shape[2:], taps, strides, dilations, pads[:count], strict=True)
    return [Axis(size, 0, *others) for size, *others in rows], pads[count:], mode


def _before(total: int, mode: str) -> int:
    return total // 2 if mode == "SAME_UPPER" else total - total // 2


def _window(call: Call, taps: list[int], rounds_up: bool = False) -> tuple[list[Axis], list[int]]:
    """The window, and the padding that is asked for after each axis."""
    axes, afters, mode = _axes(call, taps)
    for number, axis in enumerate(axes):
        if mode.startswith("SAME"):
            axis = replace(axis, output=-(-axis.input // axis.stride))
            axes[number] = replace(axis, before=_before(axis.after, mode))
            afters[number] = axes[number].after
            continue
        room = axis.before + axis.input + afters[number] - axis.span
        steps = room // axis.stride
        # A last window that sticks out counts, unless it would start in the padding.
        if rounds_up:
            steps = -(-room // axis.stride)
            steps -= steps * axis.stride >= axis.before + axis.input
        axes[number] = replace(axis, output=steps + 1)
    return axes, afters


def convolution(graph: GraphBuilder, call: Call) -> Tensor:
    data, filters = call.data, call.tensor(1)
    window, afters = _window(call, list(filters.shape[2:]))
    is_automatic = call.attributes.get("auto_pad", "").startswith("SAME")
    # It pads in a separate node, so that existing tuning logs still match.
    if is_automatic and len(window) == 1 and not graph.is_quantized:
        data = movement.pad(graph, data, np.array([(0, 0), (0, 0), (window[0].before, *afters)]))
        window = [replace(window[0], input=data.shape[2], before=0)]
    groups = call.attributes.get("group", 1)
    return windows.convolution(graph, data, filters, call.optional(2), window, groups)


def _transposed_convolution(graph: GraphBuilder, call: Call) -> Tensor:
    filters = call.tensor(1)
    axes, afters, mode = _axes(call, list(filters.shape[2:]))
    extras = call.attributes.get("output_padding", [0] * len(axes))
    sizes = call.attributes.get("output_shape", [None] * len(axes))[-len(axes) :]
    window = []
    for axis, after, extra, size in zip(axes, afters, extras, sizes, strict=True):
        whole = axis.stride * (axis.input - 1) + extra + axis.span
        if size is None and mode.startswith("SAME"):
            size = min(axis.input * axis.stride, whole)
        if size is None:
            window.append(replace(axis, output=whole - axis.before - after))
        else:
            window.append(replace(axis, output=size, before=_before(max(whole - size, 0), mode)))
    groups = call.attributes.get("group", 1)
    return windows.transposed_convolution(
        graph, call.data, filters, call.optional(2), window, groups
    )


def _pool_window(call: Call) -> tuple[list[Axis], list[int]]:
    rounds_up = bool(call.attributes.get("ceil_mode", 0))
    return _window(call, call.attributes.get("kernel_shape"), rounds_up)


def max_pool(graph: GraphBuilder, call: Call) -> Tensor:
    call.attributes.ignore("storage_order")  # It applies to the output of indices only.
    return windows.pool(graph, "MAX_POOL_2D", call.data, _pool_window(call)[0])


def average_pool(graph: GraphBuilder, call: Call) -> Tensor:
    window, afters = _pool_window(call)
    counted = afters if call.attributes.get("count_include_pad", 0) else None
    return windows.pool(graph, "AVERAGE_POOL_2D", call.data, window, counted)


def _lp_pool(graph: GraphBuilder, call: Call) -> Tensor:
    window, afters = _pool_window(call)
    afters = [max(after, axis.after) for after, axis in zip(afters, window, strict=True)]
    exponent = call.attributes.get("p", 2)
    terms = arithmetic.power(graph, graph.elementwise("ABS", call.data), exponent)
    means = windows.pool(graph, "AVERAGE_POOL_2D", terms, window, afters)
    sums = graph.elementwise("MUL", means, math.prod(axis.taps for axis in window))
    return arithmetic.power(graph, sums, 1 / exponent)


def _local_response(graph: GraphBuilder, call: Call) -> Tensor:
    """The squares are pooled across the channels, as the rows of an image."""
    data, get = call.data, call.attributes.get
    (batch, channels, *sizes), size = data.shape, get("size")
    width = math.prod(sizes)
    squares = graph.reshape(graph.elementwise("SQUARE", data), (batch, 1, channels, width))
    window = [Axis(channels, channels, size, before=(size - 1) // 2), Axis(width, width)]
    means = windows.pool(graph, "AVERAGE_POOL_2D", squares, window, [size // 2, 0])
    scaled = graph.elementwise("MUL", graph.reshape(means, data.shape), get("alpha", 1e-4))
    base = graph.elementwise("ADD", scaled, get("bias", 1.0))
    return graph.elementwise("DIV", data, arithmetic.power(graph, base, get("beta", 0.75)))


CONVERTERS = {
    "AveragePool": Converter(average_pool),
    "Conv": Converter(convolution),
    "ConvTranspose": Converter(_transposed_convolution),
    "LRN": Converter(_local_response),
    "LpPool": Converter(_lp_pool),
    "MaxPool": Converter(max_pool),
}
