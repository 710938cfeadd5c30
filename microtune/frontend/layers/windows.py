"""Convolutions and pools, over tensors shaped (batch, channels, [[planes,] rows,] columns).

TFLite's slide over rows and columns. A signal becomes one row, and planes join the batch.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from microtune.frontend.graph_builder import GraphBuilder, ints
from microtune.frontend.layers import movement
from microtune.model import limits
from microtune.model.graph import Tensor, constant
from microtune.model.window import Axis
from microtune.ops.operator import known, require

Window = Sequence[Axis]  # One for each axis that it slides along.


def _on_image(
    graph: GraphBuilder,
    data: Tensor,
    window: Window,
    channels: int,
    build: Callable[[Tensor, list[int], Axis, Axis], Tensor],
    has_channels_last: bool,
) -> Tensor:
    """Calls `build` with an NHWC input, its output's shape, and the rows and the columns."""
    require(len(window) in (1, 2), "its window must have one or two dimensions")
    require(all(axis.output > 0 for axis in window), "its window is larger than its input")
    source = data if has_channels_last else graph.channels_last(data)
    rows, columns = [Axis(), *window][-2:]
    batch = source.shape[0]
    source = graph.reshape(source, (batch, rows.input, columns.input, source.shape[-1]))
    result = build(source, [batch, rows.output, columns.output, channels], rows, columns)
    result = graph.reshape(result, (batch, *(axis.output for axis in window), channels))
    return result if has_channels_last else graph.channels_first(result)


def _options(rows: Axis, columns: Axis) -> dict[str, Any]:
    return {
        "padding": (rows.before, columns.before),
        "stride_h": rows.stride,
        "stride_w": columns.stride,
        "dilation_h_factor": rows.dilation,
        "dilation_w_factor": columns.dilation,
    }


def _as_ohwi(graph: GraphBuilder, filters: Tensor) -> Tensor:
    count, depth, *taps = filters.shape
    moved = graph.transpose(filters, [0, *range(2, len(filters.shape)), 1])
    return graph.reshape(moved, (count, *[1, *taps][-2:], depth))


def _joined(graph: GraphBuilder, data: Tensor, axis: int) -> Tensor:
    """With one axis in place of this one and the next."""
    shape = data.shape
    return graph.reshape(data, (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))


def _stacked_planes(graph: GraphBuilder, data: Tensor, planes: Axis) -> Tensor:
    """An image for each plane of the output, whose channels hold all the planes that it reads."""
    require(planes.output > 0, "its window is larger than its input")
    widths = np.array([(0, 0), (0, 0), (planes.before, planes.after), (0, 0), (0, 0)])
    output, tap = np.divmod(movement.positions(planes.output * planes.taps), planes.taps)
    read = (output * planes.stride + tap * planes.dilation).reshape(planes.output, -1)
    stacks = movement.gather(graph, movement.pad(graph, data, widths), ints(read), 2)
    return _joined(graph, _joined(graph, graph.transpose(stacks, (0, 2, 1, 3, 4, 5)), 2), 0)


def _from_batch(graph: GraphBuilder, images: Tensor, batch: int) -> Tensor:
    apart = graph.reshape(images, (batch, images.shape[0] // batch, *images.shape[1:]))
    return graph.transpose(apart, (0, 2, 1, 3, 4))


def convolution(
    graph: GraphBuilder,
    data: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    window: Window,
    groups: int,
    has_channels_last: bool = False,
) -> Tensor:
    """The filters are shaped (outputs, inputs of a group, [[planes,] rows,] columns)."""
    if len(window) == 3:
        stacks, flat = _stacked_planes(graph, data, window[0]), _joined(graph, filters, 1)
        result = convolution(graph, stacks, flat, bias, window[1:], groups)
        return _from_batch(graph, result, data.shape[0])

    def build(source: Tensor, shape: list[int], rows: Axis, columns: Axis) -> Tensor:
        require(source.shape[3] == groups * filters.shape[1], "its weights do not fit its input")
        operands, options = [source, _as_ohwi(graph, filters)], _options(rows, columns)
        # As the fusion of an ADD would leave it, so that existing tuning logs still match.
        if bias and len(window) == 2:
            options["fused_activation_function"] = "NONE"
        return graph.add("CONV_2D", [*operands, bias] if bias else operands, shape, **options)

    return _on_image(graph, data, window, filters.shape[0], build, has_channels_last)


def transposed_convolution(
    graph: GraphBuilder,
    data: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    window: Window,
    groups: int,
    has_channels_last: bool = False,
) -> Tensor:
    """The filters are shaped (inputs, outputs of a group, [rows,] columns).

    In the window, `before` is how much is cropped from the start of the output.
    """
    if groups > 1 or any(axis.dilation > 1 for axis in window):
        filters = _spread_filters(filters, window, groups)
        window = [replace(axis, taps=axis.span, dilation=1) for axis in window]
    is_valid = all(0 <= axis.before < axis.taps for axis in window)
    require(is_valid, "its padding must be smaller than its kernel, and not negative")
    swapped = graph.transpose(filters, [1, 0, *range(2, len(filters.shape))])

    def build(source: Tensor, shape: list[int], rows: Axis, columns: Axis) -> Tensor:
        operands, options = [ints(shape), _as_ohwi(graph, swapped), source], _options(rows, columns)
        # One without strides becomes a convolution, which an ADD would be fused into. This keeps
        # existing tuning logs matching.
        if bias and len(window) == 2 and rows.stride == columns.stride == 1:
            options["fused_activation_function"] = "NONE"
        operands += [bias] if bias else []
        return graph.add("TRANSPOSE_CONV", operands, shape, source.dtype, **options)

    return _on_image(graph, data, window, swapped.shape[0], build, has_channels_last)


def _spread_filters(filters: Tensor, window: Window, groups: int) -> Tensor:
    """TFLite's transposed convolution has no groups or dilation, so zeros stand in for both."""
    values, (inputs, outputs) = known(filters, "weights"), filters.shape[:2]
    shape = (inputs, groups * outputs, *(axis.span for axis in window))
    limits.check_shape(filters.name, shape)
    spread, taps = np.zeros(shape, values.dtype), [slice(None, None, a.dilation) for a in window]
    for group, part in enumerate(np.split(values, groups)):
        rows = slice(group * len(part), (group + 1) * len(part))
        spread[(rows, slice(group * outputs, (group + 1) * outputs), *taps)] = part
    return constant(filters.name, spread, filters.quantization)


def _taps_side_by_side(axis: Axis) -> np.ndarray:
    """What each window reads, in turn. In place of padding it reads one of its own taps again."""
    require(axis.output > 0, "its window is larger than its input")
    output, tap = np.divmod(movement.positions(axis.output * axis.taps), axis.taps)
    read = (output * axis.stride + tap * axis.dilation - axis.before).reshape(axis.output, -1)
    is_inside = (read >= 0) & (read < axis.input)
    return np.where(is_inside, read, np.where(is_inside, read, -1).max(1, keepdims=True)).ravel()


def pool(
    graph: GraphBuilder,
    kind: str,
    data: Tensor,
    window: Window,
    counted_after: Sequence[int] | None = None,
    has_channels_last: bool = False,
) -> Tensor:
    """An average that counts the padding is told how much of it there is after each axis."""
    window = list(window)
    for number, axis in enumerate(window):
        if axis.dilation > 1:
            require(
                kind == "MAX_POOL_2D" or not axis.is_padded, "a dilated average cannot be padded"
            )
            taps = _taps_side_by_side(axis)
            data = movement.take(graph, data, taps, number + (1 if has_channels_last else 2))
            window[number] = Axis(len(taps), axis.output, axis.taps, axis.taps)
    if len(window) == 3:  # Each plane is pooled, and then each pixel across the planes.
        planes = _joined(graph, graph.transpose(data, (0, 2, 1, 3, 4)), 0)
        planes = pool(graph, kind, planes, window[1:], counted_after and counted_after[1:])
        pixels = _joined(graph, _from_batch(graph, planes, data.shape[0]), 3)
        across = [window[0], Axis(pixels.shape[3], pixels.shape[3])]
        result = pool(graph, kind, pixels, across, counted_after and [counted_after[0], 0])
        return graph.reshape(result, (*result.shape[:3], *planes.shape[2:]))

    def build(source: Tensor, shape: list[int], rows: Axis, columns: Axis) -> Tensor:
        if counted_after is not None:
            bottom, right = [0, *counted_after][-2:]
            sides = np.array([(0, 0), (rows.before, bottom), (columns.before, right), (0, 0)])
            if sides.any():
                source = graph.add("PAD", [source, ints(sides)], source.shape + sides.sum(1))
                rows = replace(rows, input=source.shape[1], before=0)
                columns = replace(columns, input=source.shape[2], before=0)
        reaches_input = all(max(axis.before, axis.after) < axis.taps for axis in (rows, columns))
        require(reaches_input, "its padding must be smaller than its kernel")
        sizes: dict[str, Any] = {"filter_height": rows.taps, "filter_width": columns.taps}
        return graph.add(kind, [source], shape, **sizes, **_options(rows, columns))

    channels = data.shape[-1 if has_channels_last else 1]
    return _on_image(graph, data, window, channels, build, has_channels_last)
