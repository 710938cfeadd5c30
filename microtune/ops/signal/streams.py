"""Operators that keep the recent past of a stream.

    history   [ oldest ... newest ]    moves down by a step, and the new values go on its end

Where one has no result yet, its output is all zeros and its flag is false.
"""

import math

import numpy as np

from microtune.model import limits
from microtune.model.graph import Node, Tensor
from microtune.ops.operator import Operator, require
from microtune.ops.routines import routine_kernel
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Kernel


def zeroed_state(name: str, size: int, dtype: str) -> Tensor:
    require(size > 0, "it keeps nothing")
    limits.check_shape(name, [size])
    zeros = np.broadcast_to(np.zeros(1, dtype), size)
    return Tensor(name, (size,), dtype, data=zeros, is_state=True)


def _rows(tensor: Tensor, inner_axes: int = 1) -> int:
    return math.prod(tensor.shape[:-inner_axes])


def delay_state(node: Node) -> list[Tensor]:
    length = node.options["delay_length"]
    require(length >= 0, "its delay is negative")
    return [zeroed_state("delayed", _rows(node.inputs[0]) * length or 1, "int16")]


def _delay(node: Node, code: ComputeBuilder) -> Kernel:
    return routine_kernel(node, "delay", rows=_rows(node.output), size=node.output.shape[-1])


def _kept_by_framer(node: Node) -> int:
    """Without `prefill`, frames start at whole steps from the stream's start."""
    size, step = node.options["frame_size"], node.options["frame_step"]
    require(0 < step <= size, "its step must be from 1 to its frame size")
    return size if node.options["prefill"] else -(-size // step) * step


def framer_state(node: Node) -> list[Tensor]:
    history = zeroed_state("history", _rows(node.inputs[0]) * _kept_by_framer(node), "int16")
    return [history, zeroed_state("samples", 1, "int32")]


def _framer(node: Node, code: ComputeBuilder) -> Kernel:
    source = node.inputs[0]
    frames, rest = divmod(source.shape[-1], node.options["frame_step"])
    require(not rest, "its input is no whole number of steps")
    return routine_kernel(
        node, "framer", rows=_rows(source), frames=frames, kept=_kept_by_framer(node)
    )


def overlap_state(node: Node) -> list[Tensor]:
    source = node.inputs[0]
    return [zeroed_state("overlap", _rows(source, 2) * source.shape[-1], source.dtype)]


def _overlap_add(node: Node, code: ComputeBuilder) -> Kernel:
    source = node.inputs[0]
    frames, size = source.shape[-2:]
    require(0 < node.options["frame_step"] <= size, "its step must be from 1 to its frame size")
    return routine_kernel(
        node, "overlap_add", dtype=source.dtype, rows=_rows(source, 2), frames=frames, size=size
    )


def stacked_frames(node: Node) -> int:
    left, right = node.options["stacker_left_context"], node.options["stacker_right_context"]
    require(min(left, right) >= 0, "its context is negative")
    return left + 1 + right


def stacker_state(node: Node) -> list[Tensor]:
    history = zeroed_state("stack", node.inputs[0].size * stacked_frames(node), "int16")
    return [history, zeroed_state("awaited", 1, "int32")]


def _stacker(node: Node, code: ComputeBuilder) -> Kernel:
    require(
        node.options["num_channels"] == node.inputs[0].size, "its channels do not fit its input"
    )
    require(0 < node.options["stacker_step"] <= stacked_frames(node), "its step is out of range")
    return routine_kernel(node, "stacker", frames=stacked_frames(node))


OPERATORS = (
    Operator("SIGNAL_DELAY", ("int16",), _delay),
    Operator("SIGNAL_FRAMER", ("int16",), _framer),
    Operator("SIGNAL_OVERLAP_ADD", ("int16", "float32"), _overlap_add),
    Operator("SIGNAL_STACKER", ("int16",), _stacker),
)
