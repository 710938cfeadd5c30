"""What TFLite Micro runs without complaint, and gets wrong. LiteRT is the reference for these."""

import numpy as np

from microtune.model.graph import Node
from microtune.ops.binary import quotient_scaling
from microtune.ops.expressions import fused_activation

STALE_SHAPES = "it trusts the file's stored shapes, which do not follow from the inputs' shapes"
SPARSE_TENSORS = "it reads a sparse tensor as if it were dense"


def addition(node: Node) -> str | None:
    if node.output.dtype == "int32" and fused_activation(node) != "NONE":
        return "its int32 ADD leaves out the fused activation"
    return None


def division(node: Node) -> str | None:
    if node.output.dtype == "int8" and quotient_scaling(node)[1] < 7:
        return "its int8 DIV shifts by more than 31 bits where the quotient is nearly zero"
    return None


def greater(node: Node) -> str | None:
    is_wide = node.inputs[0].dtype == "int16"
    return "its int16 GREATER compares with scales that it never set" if is_wide else None


def space_to_batch(node: Node) -> str | None:
    is_padded = np.any(np.asarray(node.inputs[2].data))
    return "its SPACE_TO_BATCH_ND pads with uninitialised memory" if is_padded else None


def wide_bias(node: Node) -> str | None:
    bias = node.optional(3 if node.kind == "TRANSPOSE_CONV" else 2)
    if node.output.dtype == "int16" and bias and bias.dtype == "int32":
        return f"its int16 {node.kind} reads an int32 bias as int64"
    return None


def depthwise(node: Node) -> str | None:
    if node.options["depth_multiplier"] * node.inputs[0].shape[3] != node.output.shape[3]:
        return "it trusts a depth_multiplier that does not follow from the shapes"
    return wide_bias(node)


def padding(node: Node) -> str | None:
    if node.inputs[1].dtype == "int64":
        return "its PAD reads int64 paddings as int32"
    if node.output.dtype == "int16" and node.output.zero_point and not node.optional(2):
        return "its int16 PAD pads with 0, whatever the zero point"
    return None


def strided_slice(node: Node) -> str | None:
    is_short = node.inputs[1].size < len(node.inputs[0].shape)
    if is_short or any(node.options[name] for name in ("ellipsis_mask", "new_axis_mask", "offset")):
        return "its STRIDED_SLICE takes bounds for every axis, with no ellipsis, new axis or offset"
    return None
