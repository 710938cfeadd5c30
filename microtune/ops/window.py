"""The taps of a sliding window, as TE reduction axes."""

from dataclasses import dataclass

from tvm import te, tirx

from microtune.model.graph import Node
from microtune.model.limits import MAX_TENSOR_ELEMENTS
from microtune.model.window import Axis
from microtune.ops.operator import require
from microtune.tir.kernel import Expr


@dataclass(frozen=True)
class Taps:
    axes: tuple[Expr, Expr]
    row: Expr
    column: Expr
    conditions: tuple[Expr, ...]  # All true where the tap is not in the padding.

    def or_else(self, value: Expr, in_padding: Expr) -> Expr:
        if not self.conditions:
            return value
        return tirx.if_then_else(tirx.all(*self.conditions), value, in_padding)


def taps(rows: Axis, columns: Axis, y: Expr, x: Expr) -> Taps:
    axes = te.reduce_axis((0, rows.taps), "ky"), te.reduce_axis((0, columns.taps), "kx")
    positions, conditions = [], []
    for axis, output, tap in zip((rows, columns), (y, x), axes, strict=True):
        positions.append(output * axis.stride + tap * axis.dilation - axis.before)
        conditions += [positions[-1] >= 0] if axis.before else []
        conditions += [positions[-1] < axis.input] if axis.after else []
    return Taps(axes, positions[0], positions[1], tuple(conditions))


def check_window(node: Node, rows: Axis, columns: Axis) -> None:
    data, output = node.inputs[0], node.output
    require(len(data.shape) == len(output.shape) == 4, "its tensors must have four dimensions")
    require(data.shape[0] == output.shape[0], "it changes the batch size")
    for axis in (rows, columns):
        is_valid = min(axis.taps, axis.stride, axis.dilation) > 0 and axis.span < 2**24
        require(is_valid and axis.stride < 2**24, "its window is invalid")
        covered = {"SAME": axis.input, "VALID": axis.input - axis.span + 1}.get(
            node.options["padding"]
        )
        fits = covered is None or axis.output == -(-covered // axis.stride)
        require(fits, f"its window does not give an output of shape {output.shape}")
    padded = (rows.extent * columns.extent - rows.input * columns.input) * data.shape[3]
    require(padded <= MAX_TENSOR_ELEMENTS, f"its padding has over {MAX_TENSOR_ELEMENTS:,} elements")
