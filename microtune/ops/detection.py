"""An SSD's last step: boxes from their anchors, and suppression of those that overlap.

The outputs are the boxes (top, left, bottom, right), their classes, their scores and their number.
Slots beyond that number are zero. The time that it takes depends on the scores.
"""

from microtune.model.graph import Node
from microtune.ops.operator import Operator, require
from microtune.ops.routines import routine_kernel
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Kernel


def _detect(node: Node, code: ComputeBuilder) -> Kernel:
    (encodings, scores, anchors), options = node.inputs, node.options
    (batch, count, code_size), columns = encodings.shape, scores.shape[2]
    fits = batch == 1 and code_size >= 4 and scores.shape[:2] == (1, count)
    require(fits and anchors.shape == (count, 4), "its boxes, scores and anchors do not fit")
    has_classes = options["num_classes"] > 0 and columns - options["num_classes"] in (0, 1)
    require(has_classes, "its num_classes does not fit its scores")
    require(0 < options["nms_iou_threshold"] <= 1, "its nms_iou_threshold is out of range")
    require(0 < options["detections_per_class"] < 2**31, "its detections_per_class is out of range")
    scratch = {
        "corners": (4 * count, "float32"),
        "rank": (count, "float32"),
        "open": (count, "int8"),
    }
    return routine_kernel(
        node, "detect", None, scratch, count=count, code_size=code_size, columns=columns
    )


OPERATORS = (Operator("DETECTION_POSTPROCESS", ("float32",), _detect),)
