"""Resizing images. Where each output row and column reads is worked out at compile time."""

import numpy as np
from tvm import te

from microtune.model.graph import Node
from microtune.ops.expressions import cast, int_call, real
from microtune.ops.operator import ACTIVATION_TYPES, Operator, require
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Expr

_LARGEST_SIZE = 2**20  # Each row and each column has an entry in a table.


def _steps(node: Node, axis: int) -> tuple[int, int]:
    """So many inputs span so many outputs."""
    source, output = node.inputs[0].shape, node.output.shape
    require(
        len(source) == len(output) == 4 and source[::3] == output[::3],
        "it can resize only rows and columns",
    )
    require(output[axis] <= _LARGEST_SIZE, f"it makes over {_LARGEST_SIZE:,} rows or columns")
    ends = int(node.options.get("align_corners", False) and output[axis] > 1)
    return source[axis] - ends, output[axis] - ends


def _positions(node: Node, axis: int) -> np.ndarray:
    inputs, outputs = _steps(node, axis)
    centre = np.float32(0.5 if node.options.get("half_pixel_centers") else 0)
    scale = np.float32(inputs) / np.float32(outputs)
    return (np.arange(node.output.shape[axis], dtype=np.float32) + centre) * scale


def nearest_sources(node: Node, axis: int) -> np.ndarray:
    rounding = 0.5 if node.options.get("align_corners") else 0
    nearest = np.floor(_positions(node, axis).astype(np.float64) + rounding)
    return np.minimum(nearest, node.inputs[0].shape[axis] - 1).astype(np.int32)


def _nearest(node: Node, code: ComputeBuilder) -> te.Tensor:
    data = code.read(node.inputs[0])
    rows, columns = (code.constant(nearest_sources(node, axis)) for axis in (1, 2))
    return code.compute(node.output.shape, lambda n, y, x, c: data[n, rows[y], columns[x], c])


def neighbours(node: Node, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The two inputs of each output, and the second one's weight. Integers weigh in 1,024ths."""
    is_centred = bool(node.options.get("half_pixel_centers"))
    if node.output.dtype == "float32":
        unit, positions = 1, _positions(node, axis) - np.float32(is_centred / 2)
    else:
        unit, (inputs, outputs) = 1024, _steps(node, axis)
        step = (unit * inputs + outputs // 2) // outputs
        positions = np.arange(node.output.shape[axis]) * step + is_centred * (step // 2 - 512)
    ends = np.stack([positions // unit, -(-positions // unit)], axis=1)
    ends = np.clip(ends, 0, node.inputs[0].shape[axis] - 1).astype(np.int32)
    weights = (positions - unit * ends[:, 0]).astype(np.float32 if unit == 1 else np.int32)
    return ends, weights


def resized_rows(node: Node) -> np.ndarray:
    """For each row of the output, the one or two that it reads."""
    if node.kind == "RESIZE_BILINEAR":
        return neighbours(node, 1)[0]
    return nearest_sources(node, 1)[:, None]


def _bilinear(node: Node, code: ComputeBuilder) -> te.Tensor:
    data, is_float = code.read(node.inputs[0]), node.output.dtype == "float32"
    rows, down, columns, across = map(code.constant, (*neighbours(node, 1), *neighbours(node, 2)))
    unit, dtype = (real(1), "float32") if is_float else (1024, "int32")
    if node.output.dtype == "int16":
        dtype = "int64"

    def blend(n: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
        def along(row: Expr) -> Expr:
            left, right = (cast(data[n, row, columns[x, side], c], dtype) for side in (0, 1))
            return left * (unit - across[x]) + right * across[x]

        total = along(rows[y, 0]) * (unit - down[y]) + along(rows[y, 1]) * down[y]
        if dtype == "int64":  # Halves go away from zero here too.
            return cast((total + 2**19 - cast(total < 0, dtype)) >> 20, "int16")
        return total if is_float else cast(int_call("mt_shift_rounding", total, 20), "int8")

    return code.compute(node.output.shape, blend)


OPERATORS = (
    Operator("RESIZE_NEAREST_NEIGHBOR", ACTIVATION_TYPES, _nearest),
    Operator("RESIZE_BILINEAR", ACTIVATION_TYPES, _bilinear),
)
