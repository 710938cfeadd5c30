"""How each kind of operator reads along the time axis, and how it makes only some of its rows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from microtune.model.convolution import Convolution
from microtune.model.graph import Node, Tensor, constant
from microtune.model.window import Axis
from microtune.ops.movement import joining_axis, paddings_of, sliced_ranges
from microtune.ops.operator import axis_of, integers, require
from microtune.ops.pooling import pool_axes
from microtune.ops.registry import OPERATORS

_ALL_AT_ONCE = "it takes the whole window at once"

# The node, changed to make the first range of its output's rows from the second of its input's.
Narrowing = Callable[[range, range], Node]


@dataclass(frozen=True)
class Rule:
    axis: int  # Time, in the outputs.
    window: Axis  # The input rows under each output row.
    narrowed: Narrowing
    spread: int = 1  # Each such row is this many along the axis, after a reshape.
    margin: int = 0  # The input rows that a padded end needs.

    @property
    def has_separate_rows(self) -> bool:
        """Whether rows from different places can be laid end to end, and made in one go."""
        window = self.window
        return window.span == window.stride and not window.before and not window.after


def rule_for(node: Node, axes: Mapping[Tensor, int]) -> Rule:
    """`axes` has the time axis of each operand that slides. Raises UnsupportedError, with why."""
    others = [tensor for tensor in node.inputs if tensor not in axes]
    has_state = any(tensor.is_state for tensor in (*others, *node.outputs))
    require(not has_state and not node.bodies, "it carries state or has a loop")
    require(all(t.is_constant for t in others), "another of its operands changes with every hop")
    if OPERATORS[node.kind].is_elementwise:
        return _elementwise(node, axes)
    require(node.kind in _RULES, _ALL_AT_ONCE)
    return _RULES[node.kind](node, axes)


def _only(node: Node, axes: Mapping[Tensor, int], position: int = 0) -> tuple[Tensor, int]:
    require(list(axes) == [node.inputs[position]], _ALL_AT_ONCE)
    return next(iter(axes.items()))


def _row_by_row(node: Node, source: Tensor, axis: int, new_axis: int | None = None) -> Rule:
    """Without `new_axis`, time is wherever the output has as many elements before it."""
    rows = source.shape[axis]
    if new_axis is None:
        new_axis = _axis_after(math.prod(source.shape[:axis]), node.output)
    require(node.output.shape[new_axis] == rows, _ALL_AT_ONCE)
    return Rule(new_axis, Axis(rows, rows), lambda made, read: node)


def _axis_after(outer: int, tensor: Tensor) -> int:
    shape = tensor.shape
    found = [a for a, size in enumerate(shape) if size > 1 and math.prod(shape[:a]) == outer]
    require(found, "it mixes time with another axis")
    return found[0]


def _elementwise(node: Node, axes: Mapping[Tensor, int]) -> Rule:
    if len(node.inputs) == 1 or node.kind == "LOOKUP":
        return _row_by_row(node, *_only(node, axes))
    rank = len(node.output.shape)
    from_end = {axis - len(tensor.shape) for tensor, axis in axes.items()}
    require(len(from_end) == 1, "it mixes time with another axis")
    (back,) = from_end
    for tensor in node.inputs:
        is_alike = tensor in axes or len(tensor.shape) < -back or tensor.shape[back] == 1
        require(is_alike, "it has a constant for each position in the window")
    return _row_by_row(node, *next(iter(axes.items())), rank + back)


def _reshape(node: Node, axes: Mapping[Tensor, int]) -> Rule:
    source, axis = _only(node, axes)
    new_axis = _axis_after(math.prod(source.shape[:axis]), node.output)
    old, new = source.shape[axis], node.output.shape[new_axis]
    require(old % new == 0 or new % old == 0, "it mixes time with another axis")
    joined = max(old // new, 1)
    window = Axis(old, old // joined, joined, joined)
    return Rule(new_axis, window, lambda made, read: node, spread=max(new // old, 1))


def _transpose(node: Node, axes: Mapping[Tensor, int]) -> Rule:
    source, axis = _only(node, axes)
    order = [axis_of(source, each) for each in integers(node.inputs[1], "permutation")]
    return _row_by_row(node, source, axis, order.index(axis))


def _sliding(node: Node, axes: Mapping[Tensor, int]) -> Rule:
    """A convolution or a pool."""
    source, axis = _only(node, axes)
    require(axis != 3, _ALL_AT_ONCE)
    if axis == 0:
        return _row_by_row(node, source, axis, axis)
    conv = Convolution.of(node) if node.kind.endswith("CONV_2D") else None
    windows = (conv.rows, conv.columns) if conv else pool_axes(node)
    window = windows[axis - 1]

    def narrowed(made: range, read: range) -> Node:
        before = [each.before for each in windows]
        before[axis - 1] += read.start - made.start * window.stride
        return replace(node, options={**node.options, "padding": tuple(before)})

    return Rule(axis, window, narrowed)


def _dense(node: Node, axes: Mapping[Tensor, int]) -> Rule:
    source, axis = _only(node, axes)
    require(math.prod(source.shape[axis + 1 :]) % node.inputs[1].shape[1] == 0, _ALL_AT_ONCE)
    return _row_by_row(node, source, axis)


def _product(node: Node, axes: Mapping[Tensor, int]) -> Rule:
    """BATCH_MATMUL with a constant, on either side."""
    position = int(node.inputs[0].is_constant)
    source, axis = _only(node, axes, position)
    back, is_turned = axis - len(source.shape), bool(node.options.get(("adj_x", "adj_y")[position]))
    summed = -1 if position == is_turned else -2
    require(back != summed and math.prod(node.inputs[1 - position].shape[:-2]) == 1, _ALL_AT_ONCE)
    new_back = back if back < -2 else (-2, -1)[position]
    return _row_by_row(node, source, axis, len(node.output.shape) + new_back)


def _along_last_axis(node: Node, axes: Mapping[Tensor, int]) -> Rule:
    source, axis = _only(node, axes)
    require(axis < len(source.shape) - 1, "it normalises over the window")
    return _row_by_row(node, source, axis)


def _transform(node: Node, axes: Mapping[Tensor, int]) -> Rule:
    """A Fourier transform along the last axis. A SPECTRUM may cut frames from that first."""
    source, axis = _only(node, axes)
    if axis < len(source.shape) - 1:
        return _row_by_row(node, source, axis, axis)
    require(node.kind == "SPECTRUM", _ALL_AT_ONCE)
    size, step = node.options["frame_size"], node.options["frame_step"]
    window = Axis(source.shape[axis], node.output.shape[axis], size, step)
    return Rule(axis, window, lambda made, read: node)


def _reduction(node: Node, axes: Mapping[Tensor, int]) -> Rule:
    source, axis = _only(node, axes)
    reduced = {axis_of(source, each) for each in integers(node.inputs[1], "axes")}
    require(axis not in reduced, _ALL_AT_ONCE)
    outer = math.prod(size for a, size in enumerate(source.shape[:axis]) if a not in reduced)
    return _row_by_row(node, source, axis, _axis_after(outer, node.output))


def _join_or_split(node: Node, axes: Mapping[Tensor, int]) -> Rule:
    source, axis = next(iter(axes.items()))
    is_joining = node.kind in ("CONCATENATION", "PACK")
    are_alike = set(axes.values()) == {axis} and (not is_joining or set(node.inputs) == set(axes))
    along = axis_of(node.output if is_joining else source, joining_axis(node))
    require(are_alike and (along != axis or node.kind == "PACK"), "it cuts or joins along time")
    moved = {"PACK": along <= axis, "UNPACK": -(along < axis)}.get(node.kind, 0)
    return _row_by_row(node, source, axis, axis + moved)


def _slice(node: Node, axes: Mapping[Tensor, int]) -> Rule:
    source, axis = _only(node, axes)
    taken = sliced_ranges(node)
    require(all(each.step > 0 for each in taken), _ALL_AT_ONCE)
    times = taken[axis]

    def narrowed(made: range, read: range) -> Node:
        ranges = [*taken[:axis], range(0, len(read), times.step), *taken[axis + 1 :]]
        bounds = np.array([(each.start, each.stop, each.step) for each in ranges], np.int32).T
        operands = (source, *(constant("bounds", each) for each in bounds))
        return replace(node, kind="STRIDED_SLICE", operands=operands, options={})

    outer = math.prod(map(len, taken[:axis]))
    new_axis = _axis_after(outer, node.output) if len(times) > 1 else 0
    return Rule(
        new_axis, Axis(source.shape[axis], len(times), 1, times.step, 1, -times.start), narrowed
    )


def _pad(node: Node, axes: Mapping[Tensor, int]) -> Rule:
    source, axis = _only(node, axes)
    paddings, rows = paddings_of(node), source.shape[axis]
    before, after = paddings[axis]

    def narrowed(made: range, read: range) -> Node:
        ahead = read.start + before - made.start
        edges = [*paddings[:axis], [ahead, len(made) - len(read) - ahead], *paddings[axis + 1 :]]
        operands = source, constant("paddings", np.array(edges, np.int32)), *node.operands[2:]
        return replace(node, operands=operands)

    margin = 1 + max(before, after) * (node.kind == "MIRROR_PAD")
    return Rule(axis, Axis(rows, before + rows + after, before=before), narrowed, margin=margin)


def _gather(node: Node, axes: Mapping[Tensor, int]) -> Rule:
    """Along time, it has to cut frames: each is the one before, moved on."""
    source, axis = _only(node, axes)
    along, indices = axis_of(source, node.options["axis"]), np.asarray(node.inputs[1].data)
    require(not node.options.get("batch_dims"), _ALL_AT_ONCE)
    if along != axis:
        return _row_by_row(node, source, axis, axis + (indices.ndim - 1) * (along < axis))
    require(indices.min() >= 0 and indices.max() < source.shape[axis], _ALL_AT_ONCE)
    frames, step = _frames(indices)
    first, span = int(frames[0].min()), int(np.ptp(frames[0])) + 1

    def narrowed(made: range, read: range) -> Node:
        moved = (frames[: len(made)] - first).reshape((-1, *indices.shape[1:])[: indices.ndim])
        return replace(node, operands=(source, constant("frames", moved)))

    window = Axis(source.shape[axis], len(frames), span, step, 1, -first)
    return Rule(axis, window, narrowed, spread=max(math.prod(indices.shape[:1]) // len(frames), 1))


def _frames(indices: np.ndarray) -> tuple[np.ndarray, int]:
    """As many frames as can be found, and the step from each to the next. They may be flattened."""
    rows = math.prod(indices.shape[:1])
    for count in (count for count in range(rows, 1, -1) if rows % count == 0):
        steps = np.unique(np.diff(indices.reshape(count, -1), axis=0))
        if len(steps) == 1 and steps[0] > 0:
            return indices.reshape(count, -1), int(steps[0])
    return indices.reshape(1, -1), 1


_RULES = {
    kind: rule
    for kinds, rule in {
        "RESHAPE SQUEEZE EXPAND_DIMS READ_VARIABLE": _reshape,
        "TRANSPOSE": _transpose,
        "CONV_2D DEPTHWISE_CONV_2D AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": _sliding,
        "FULLY_CONNECTED": _dense,
        "BATCH_MATMUL": _product,
        "SOFTMAX LOG_SOFTMAX L2_NORMALIZATION": _along_last_axis,
        "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD ARG_MAX ARG_MIN": _reduction,
        "CONCATENATION PACK SPLIT SPLIT_V UNPACK": _join_or_split,
        "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL SELECT_V2": _elementwise,
        "SLICE STRIDED_SLICE": _slice,
        "PAD PADV2 MIRROR_PAD": _pad,
        "GATHER": _gather,
        "SIGNAL_RFFT SIGNAL_IRFFT SPECTRUM": _transform,
    }.items()
    for kind in kinds.split()
}
