"""Which layers can be stages of a chain, and which rows of their inputs they read."""

from dataclasses import replace

from microtune.model.convolution import Convolution
from microtune.model.graph import Node, Tensor
from microtune.model.window import Axis, Reach
from microtune.ops.movement import interleaved_rows, paddings_of
from microtune.ops.operator import ACTIVATION_TYPES
from microtune.ops.pooling import pool_axes
from microtune.ops.registry import OPERATORS
from microtune.ops.resize import resized_rows
from microtune.program.chain import Stage

_ALONG_THE_LAST_AXIS = ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "FULLY_CONNECTED")


def is_image(tensor: Tensor) -> bool:
    """Whether it has rows to go through."""
    return len(tensor.shape) == 4 and tensor.shape[0] == 1 and tensor.shape[1] > 1


def stage_of(node: Node) -> Stage | None:
    output, source = node.output, node.inputs[0]
    if len(node.outputs) > 1 or not is_image(output):
        return None
    if any(tensor.is_state for tensor in (*node.inputs, output)):
        return None
    rows = output.shape[1]
    # An operand that is broadcast along the rows is read whole, like weights.
    aligned = [t for t in node.inputs if len(t.shape) == 4 and t.shape[:2] == (1, rows)]
    reads = {tensor: Axis(rows, rows).reach for tensor in aligned if not tensor.is_constant}
    if window := _window(node):
        is_read_once = not source.is_constant and node.inputs.count(source) == 1
        return Stage(node, rows, reads | {source: window}) if is_read_once else None
    if not reads or not _works_within_a_row(node):
        return None
    if any(len(t.shape) > 3 and t.shape[-3] > 1 and t not in reads for t in node.inputs):
        return None
    if any(len(t.shape) == 3 and t.shape[0] > 1 for t in node.inputs):
        return None
    lines = {t: replace(t, shape=(1, 1, *t.shape[2:])) for t in (*reads, output)}
    return Stage(node, rows, reads, node.substitute(lines))


def running_stage(totals: Node) -> Stage:
    image = totals.inputs[0]
    rows = image.shape[1]
    return Stage(totals, rows, {image: Axis(rows, rows).reach})


def _window(node: Node) -> Reach | None:
    if node.kind in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        conv = Convolution.matching(node, *ACTIVATION_TYPES)
        return conv.rows.reach if conv else None
    if node.kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
        return pool_axes(node)[0].reach
    if node.kind in ("PAD", "PADV2") and any(rows := paddings_of(node)[1]):
        return Axis(node.inputs[0].shape[1], node.output.shape[1], before=rows[0]).reach
    if node.kind in ("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR", "INTERLEAVE"):
        sources = interleaved_rows(node) if node.kind == "INTERLEAVE" else resized_rows(node)
        return Reach(sources[:, 0], sources[:, -1] + 1, node.inputs[0].shape[1])
    return None


def _works_within_a_row(node: Node) -> bool:
    if node.kind == "CONCATENATION":
        return node.options["axis"] % 4 > 1
    if node.kind in _ALONG_THE_LAST_AXIS:
        return node.inputs[0].shape[:-1] == node.output.shape[:-1]
    return node.kind in ("PAD", "PADV2") or OPERATORS[node.kind].is_elementwise
