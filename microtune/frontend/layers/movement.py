"""Layers that move elements about. Each works in the order that its input is already in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from microtune.frontend.graph_builder import GraphBuilder, ints, inverse
from microtune.model import limits
from microtune.model.graph import Node, Quantization, Tensor, constant
from microtune.ops.operator import axis_of, require


def positions(count: int) -> np.ndarray:
    """The start of a table of indices, which the library will hold."""
    limits.check_limit("The length of a table of indices", count, limits.MAX_TABLE_ENTRIES)
    return np.arange(count)


def cast(graph: GraphBuilder, data: Tensor, dtype: str) -> Tensor:
    if data.dtype == dtype:
        return data
    if data.data is not None:
        return constant(data.name, data.data.astype(dtype))
    return graph.elementwise("CAST", data, dtype=dtype)


def with_scale(graph: GraphBuilder, data: Tensor, quantization: Quantization | None) -> Tensor:
    """The same stored values, taken to mean something else."""
    if data.quantization == quantization or data.dtype == "float32":
        return data
    if data.is_constant:
        return replace(data, quantization=quantization)
    return graph.elementwise("RESHAPE", data, dtype=data.dtype, quantization=quantization)


def select(graph: GraphBuilder, condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return graph.elementwise("SELECT_V2", condition, first, second, dtype=first.dtype)


def sliced(graph: GraphBuilder, data: Tensor, slices: Mapping[int, slice]) -> Tensor:
    wanted = [slices.get(axis, slice(None)) for axis in range(len(data.shape))]
    if data.data is not None:
        return constant(data.name, data.data[tuple(wanted)])
    ranges = [range(size)[part] for size, part in zip(data.shape, wanted, strict=True)]
    if ranges == list(map(range, data.shape)):
        return data
    if not all(ranges):
        return constant(data.name, np.empty(list(map(len, ranges)), data.dtype))
    (source,), order = graph.aligned(data)
    ranges = [ranges[axis] for axis in inverse(order)]
    steps = [taken.step if len(taken) > 1 else 1 for taken in ranges]
    ends = [taken[-1] + np.sign(step) for taken, step in zip(ranges, steps, strict=True)]
    # A backward slice that takes element 0 has to end before it, and -1 would mean the last.
    ends = [end if end >= 0 else -1 - size for end, size in zip(ends, source.shape, strict=True)]
    bounds = map(ints, ([taken.start for taken in ranges], ends, steps))
    return graph.restored(graph.add("STRIDED_SLICE", [source, *bounds], map(len, ranges)), order)


def split(graph: GraphBuilder, data: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    fits = sum(sizes) == data.shape[axis] and min(sizes) >= 0
    require(fits, "its parts do not make up the whole")
    ends = np.cumsum(sizes).tolist()
    return [
        sliced(graph, data, {axis: slice(end - size, end)})
        for end, size in zip(ends, sizes, strict=True)
    ]


def split_columns(graph: GraphBuilder, data: Tensor, count: int) -> tuple[Tensor, ...]:
    """Equal parts of a matrix, from a single node."""
    rows, columns = data.shape
    parts = tuple(Tensor(graph.name, (rows, columns // count), data.dtype) for _ in range(count))
    graph.append(Node("SPLIT", (ints(1), data), parts, {"num_splits": count}))
    return parts


def concatenate(graph: GraphBuilder, parts: Sequence[Tensor], axis: int) -> Tensor:
    axis, parts = axis_of(parts[0], axis), [part for part in parts if part.size] or parts[:1]
    limits.check_limit("The number of operands of one operator", len(parts), limits.MAX_OPERANDS)
    if len(parts) == 1:
        return parts[0]
    others = {part.shape[:axis] + part.shape[axis + 1 :] for part in parts}
    require(len(others) == 1, "its inputs differ in shape")
    if all(part.is_constant for part in parts):
        return constant(graph.name, np.concatenate([np.asarray(p.data) for p in parts], axis))
    scale = next((part.quantization for part in parts if part.quantization), None)
    sources, order = graph.aligned(*(with_scale(graph, part, scale) for part in parts))
    shape, axis = list(sources[0].shape), order[axis]
    shape[axis] = sum(source.shape[axis] for source in sources)
    return graph.restored(graph.add("CONCATENATION", sources, shape, axis=axis), order)


def stack(graph: GraphBuilder, parts: Sequence[Tensor], axis: int) -> Tensor:
    axis = axis_of(parts[0], axis, 1)
    widened = [graph.reshape(part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts]
    return concatenate(graph, widened, axis)


def gather(graph: GraphBuilder, data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Indices must not be negative. One that is known only when the model runs is clamped."""
    shape = (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])
    limits.check_shape(graph.name, shape)
    if indices.data is not None:
        is_inside = np.all((indices.data >= 0) & (indices.data < data.shape[axis]))
        require(is_inside, "an index is outside its input")
        if data.data is not None:
            return constant(data.name, np.asarray(np.take(data.data, indices.data, axis)))
        indices = ints(indices.data)
    (source,), order = graph.aligned(data)
    inner = list(source.shape)
    inner[order[axis]] = indices.size
    operands = [source, graph.reshape(indices, [indices.size])]
    result = graph.add("GATHER", operands, inner, axis=order[axis])
    return graph.reshape(graph.restored(result, order), shape)


def take(graph: GraphBuilder, data: Tensor, indices: np.ndarray, axis: int) -> Tensor:
    if np.array_equal(indices, positions(data.shape[axis])):
        return data
    return gather(graph, data, ints(indices), axis)


def broadcast(graph: GraphBuilder, data: Tensor, shape: Sequence[int]) -> Tensor:
    if data.size == np.prod(shape):
        return graph.reshape(data, shape)
    return graph.add("BROADCAST_TO", [data, ints(shape)], shape)


def pad(
    graph: GraphBuilder,
    data: Tensor,
    widths: np.ndarray,
    mode: str = "constant",
    value: Tensor | None = None,
) -> Tensor:
    """`widths` has a row of (before, after) for each axis, and a negative one crops.

    The modes are NumPy's: constant, reflect, edge and wrap.
    """
    if widths.min(initial=0) < 0:
        crops = {
            i: slice(a, -b or None) for i, (a, b) in enumerate(np.maximum(-widths, 0).tolist())
        }
        if mode == "constant":  # This way round, a crop may reach into the other side's padding.
            return sliced(graph, pad(graph, data, np.maximum(widths, 0), mode, value), crops)
        return pad(graph, sliced(graph, data, crops), np.maximum(widths, 0), mode)
    fits_mirror = mode == "reflect" and np.all(widths.max(1, initial=0) < data.shape)
    if mode != "constant" and not fits_mirror:
        for axis, sides in enumerate(widths):
            inside = positions(data.shape[axis] + sides.sum())[: data.shape[axis]]
            data = take(graph, data, np.pad(inside, sides, mode), axis)  # type: ignore[call-overload]
        return data

    value = value or constant("zero", np.zeros((), data.dtype))
    is_zero = value.data is not None and value.data.item() == data.zero_point
    if mode == "constant" and is_zero and len(widths) > 2 and not widths[:2].any():
        # A convolution can absorb this one.
        source, sides = graph.channels_last(data), np.roll(widths, -1, 0)
        return graph.channels_first(
            graph.add("PAD", [source, ints(sides)], source.shape + sides.sum(1))
        )
    if not widths.any():
        return data
    (source,), order = graph.aligned(data)
    sides = widths[list(inverse(order))]
    operands, shape = [source, ints(sides)], source.shape + sides.sum(1)
    if fits_mirror:
        result = graph.add("MIRROR_PAD", operands, shape, mode="REFLECT")
    elif is_zero and graph.is_quantized:
        # A float one is kept out of a convolution, so that existing tuning logs still match.
        result = graph.add("PAD", operands, shape)
    else:
        filler = with_scale(graph, graph.reshape(value, ()), data.quantization)
        result = graph.add("PADV2", [*operands, filler], shape)
    return graph.restored(result, order)
