"""Operators on more than four axes, restated on fewer, since TFLite Micro's kernels stop there."""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from microtune.model.graph import Node, Tensor
from microtune.ops.movement import sliced_ranges
from microtune.ops.operator import axis_of, integers
from microtune.ops.registry import OPERATORS
from microtune.quantizer.portable.writing import NodeWriter, ints, strided_slice

_MOST_AXES = 4


def with_few_axes(writer: NodeWriter, node: Node) -> None:
    rule = _elementwise if OPERATORS[node.kind].is_elementwise else _RULES.get(node.kind)
    if rule and any(len(t.shape) > _MOST_AXES for t in (*node.inputs, *node.outputs)):
        writer.reshape(rule(writer, node), node.output)
    else:
        writer.append(node)


def _runs(shape: Sequence[int], role: Callable[[int], Hashable]) -> list[list[int]]:
    """The axes that are longer than 1, with neighbours that have the same role together."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    return [list(run) for _, run in itertools.groupby(long, role)]


def _joined(shape: Sequence[int], runs: list[list[int]]) -> list[int]:
    return [math.prod(shape[axis] for axis in run) for run in runs] or [1]


def _around(writer: NodeWriter, data: Tensor, shape: Sequence[int], axis: int) -> Tensor:
    """Data of this shape, with one axis for those before `axis` and one for those after it."""
    return writer.view(data, (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])))


def _broadcasting(writer: NodeWriter, operands: Sequence[Tensor], output: Tensor) -> list[Tensor]:
    shapes = [(1,) * (len(output.shape) - len(t.shape)) + t.shape for t in operands]
    runs = _runs(output.shape, lambda axis: tuple(shape[axis] > 1 for shape in shapes))
    return [writer.view(t, _joined(shape, runs)) for t, shape in zip(operands, shapes, strict=True)]


def _elementwise(writer: NodeWriter, node: Node) -> Tensor:
    operands = _broadcasting(writer, node.inputs, node.output)
    return writer.add(node.kind, operands, node.output, **node.options)


def _broadcast(writer: NodeWriter, node: Node) -> Tensor:
    data, output = node.inputs[0], node.output
    shape = (1,) * (len(output.shape) - len(data.shape)) + data.shape
    runs = _runs(output.shape, lambda axis: shape[axis] > 1)
    operands = writer.view(data, _joined(shape, runs)), ints(_joined(output.shape, runs))
    return writer.add(node.kind, operands, output)


def _reduction(writer: NodeWriter, node: Node) -> Tensor:
    data = node.inputs[0]
    axes = {axis_of(data, axis) for axis in integers(node.inputs[1], "axes")}
    shape = list(data.shape)
    for run in _runs(shape, axes.__contains__):
        if run[0] in axes:
            before, after = math.prod(shape[: run[0]]), math.prod(shape[run[-1] + 1 :])
            rows = writer.view(data, (before, data.size // (before * after), after))
            data = writer.add(node.kind, [rows, ints([1])], node.output, keep_dims=True)
            shape = [1 if axis in run else size for axis, size in enumerate(shape)]
    return data


def _transpose(writer: NodeWriter, node: Node) -> Tensor:
    data = node.inputs[0]
    order = [axis_of(data, axis) for axis in integers(node.inputs[1], "permutation")]
    long = [axis for axis, size in enumerate(data.shape) if size > 1]
    places = {axis: place for place, axis in enumerate(x for x in order if x in long)}
    runs = _runs(data.shape, lambda axis: long.index(axis) - places[axis])
    wanted, sizes = (
        sorted(range(len(runs)), key=lambda i: places[runs[i][0]]),
        _joined(data.shape, runs),
    )
    if len(runs) <= _MOST_AXES + 1:  # This kernel alone has one more.
        return writer.add(node.kind, [writer.view(data, sizes), ints(wanted or [0])], data)
    left = list(range(len(runs)))
    for run in wanted:  # Each in turn passes those that are left before it.
        place = left.index(run)
        if place:
            passed, after = (
                math.prod(sizes[i] for i in part) for part in (left[:place], left[place + 1 :])
            )
            shape = data.size // (passed * sizes[run] * after), passed, sizes[run], after
            data = writer.add(node.kind, [writer.view(data, shape), ints([0, 2, 1, 3])], data)
        left.remove(run)
    return data


def _slice(writer: NodeWriter, node: Node) -> Tensor:
    data, shape = node.inputs[0], list(node.inputs[0].shape)
    for axis, taken in enumerate(sliced_ranges(node)):
        if taken != range(shape[axis]):
            rows = _around(writer, data, shape, axis)
            bounds, options = strided_slice([range(rows.shape[0]), taken, range(rows.shape[2])])
            data = writer.add("STRIDED_SLICE", [rows, *bounds], node.output, **options)
            shape[axis] = len(taken)
    return data


def _pad(writer: NodeWriter, node: Node) -> Tensor:
    data, widths, *value = node.inputs
    shape = list(data.shape)
    for axis, sides in enumerate(np.asarray(widths.data).reshape(-1, 2)):
        if sides.any():
            operands = [_around(writer, data, shape, axis), ints([(0, 0), sides, (0, 0)]), *value]
            data = writer.add(node.kind, operands, node.output, **node.options)
            shape[axis] = data.shape[1]
    return data


def _concatenate(writer: NodeWriter, node: Node) -> Tensor:
    axis = axis_of(node.output, node.options["axis"])
    parts = [_around(writer, part, part.shape, axis) for part in node.inputs]
    return writer.add(node.kind, parts, node.output, **{**node.options, "axis": 1})


_RULES: dict[str, Callable[[NodeWriter, Node], Tensor]] = {
    **dict.fromkeys(("MEAN", "REDUCE_ALL", "REDUCE_MAX", "REDUCE_MIN", "SUM"), _reduction),
    **dict.fromkeys(("MIRROR_PAD", "PAD", "PADV2"), _pad),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE"), _slice),
    "BROADCAST_TO": _broadcast,
    "CONCATENATION": _concatenate,
    "TRANSPOSE": _transpose,
}
