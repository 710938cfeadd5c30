"""A global pool or a dense layer in two parts, so that it can take its input a few rows at a time.

RUNNING_TOTALS adds rows into a total for each output, and FINISH_TOTALS makes the outputs of those.
Both have the layer that they stand for as their option `layer`.
"""

import math
from dataclasses import replace

import numpy as np
from tvm import te, tirx

from microtune.c_text import c_type, literal
from microtune.model.convolution import Convolution
from microtune.model.graph import Node, Tensor
from microtune.ops.convolution import epilogue
from microtune.ops.expressions import cast, is_quantized
from microtune.ops.operator import ACTIVATION_TYPES, Operator, axis_of, integers
from microtune.ops.pooling import pool_axes, pooled, summed
from microtune.targets.work import NOTHING, TURN, ops
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Kernel, Routine
from microtune.tir.loops import LoopBuilder

_MAXIMA = ("MAX_POOL_2D", "REDUCE_MAX")
_LANES = 4  # Totals that are kept in registers at once.


def in_two_parts(layer: Node, image: Tensor) -> tuple[Node, Node] | None:
    """If the layer reduces the whole `image`, which is its input, or its input before a reshape."""
    if image.dtype not in ACTIVATION_TYPES:
        return None
    dtype, weights = "float32" if image.dtype == "float32" else "int32", list[Tensor]()
    if layer.kind == "FULLY_CONNECTED":
        conv = Convolution.matching(layer, *ACTIVATION_TYPES)
        if not conv or conv.in_channels != image.size:
            return None
        dtype, weights = conv.accumulator, [layer.inputs[1]]
    elif layer.inputs[0].shape != image.shape or not _is_global_pool(layer):
        return None
    totals = Tensor("totals", (layer.output.size,), dtype)
    first = Node("RUNNING_TOTALS", (image, *weights), (totals,), {"layer": layer}, layer.indices)
    return first, replace(first, kind="FINISH_TOTALS", operands=(totals,), outputs=layer.outputs)


def _is_global_pool(node: Node) -> bool:
    if node.kind in ("MEAN", "SUM", "REDUCE_MAX"):
        return {axis_of(node.inputs[0], axis) for axis in integers(node.inputs[1], "axes")} == {
            1,
            2,
        }
    return node.kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D") and all(
        axis.taps == axis.input and not axis.is_padded for axis in pool_axes(node)
    )


def running_totals(node: Node, is_stage: bool) -> Kernel:
    """As a stage, its band counts rows of the input, since the output has none."""
    (image, *weights), code, layer = node.inputs, LoopBuilder(), node.options["layer"]
    rows, pitch, outputs = image.shape[1], image.size // image.shape[1], node.output.size
    data, totals = code.tensor(image), code.tensor(node.output)
    first, count = code.band() if is_stage else (0, rows)
    value, total = c_type(image.dtype), c_type(node.output.dtype)
    parameters = f"const {value} *x, {total} *totals, int32_t count, int32_t is_first"
    arguments = [
        data.at(first * pitch),
        totals.at(),
        count * pitch,
        cast(tirx.EQ(first, 0), "int32"),
    ]
    lanes = math.gcd(outputs, _LANES)
    start, first_k, step, update = "0", "i", outputs, "total{j} += x[k + {j}];"
    if weights:
        parameters += f", const {c_type(weights[0].dtype)} *w"
        arguments.append(code.tensor(weights[0]).at(first * pitch))
        first_k, step = "0", 1
        update = f"total{{j}} += (x[k] - {image.zero_point}) * w[(i + {{j}}) * {image.size} + k];"
    elif layer.kind in _MAXIMA:
        start = literal(-np.inf) if image.dtype == "float32" else "INT32_MIN"
        update = "total{j} = x[k + {j}] > total{j} ? x[k + {j}] : total{j};"

    def each(statement: str) -> str:
        return " ".join(statement.format(j=j) for j in range(lanes))

    source = f"""static void add_rows({parameters}) {{
    for (int32_t i = 0; i < {outputs}; i += {lanes}) {{
        {each(f"{total} total{{j}} = is_first ? {start} : totals[i + {{j}}];")}
        for (int32_t k = {first_k}; k < count; k += {step}) {{ {each(update)} }}
        {each("totals[i + {j}] = total{j};")}
    }}
}}"""
    add = ops(floating=1) if image.dtype == "float32" else ops(alu=1)
    multiply = ops(floating=1) if image.dtype == "float32" else ops(multiply=1)
    term = ops(load=1, alu=0.5) + add + (multiply if weights else NOTHING)
    turn = lanes * term + TURN + (ops(load=1, load_run=1) + add if weights else NOTHING)
    work = (weights[0].size if weights else image.size) / lanes * turn
    code.call(Routine("add_rows", source, work=work), *arguments)
    return code.finish()


def _finish(node: Node, code: ComputeBuilder) -> te.Tensor:
    layer, totals = node.options["layer"], code.read(node.inputs[0])
    count = layer.inputs[0].size // layer.output.size
    if layer.kind == "FULLY_CONNECTED":
        factors = Convolution.of(layer).factors if is_quantized(layer.output) else None
        finish = epilogue(layer, code, layer.optional(2), factors)
        return code.compute(totals.shape, lambda i: finish(totals(i), i))
    if layer.kind == "REDUCE_MAX":
        return code.compute(totals.shape, lambda i: cast(totals(i), layer.output.dtype))
    output_of = summed if layer.kind in ("MEAN", "SUM") else pooled
    return code.compute(totals.shape, lambda i: output_of(layer, totals(i), count))


OPERATORS = (
    Operator(
        "RUNNING_TOTALS",
        ACTIVATION_TYPES,
        lambda node, code: running_totals(node, is_stage=False),
        macs=lambda node: sum(weights.size for weights in node.inputs[1:]),
        is_internal=True,
    ),
    Operator("FINISH_TOTALS", ("int32", "int64", "float32"), _finish, is_internal=True),
    # Its option `layers` are the nodes that it runs a few rows at a time: see program/chain.py.
    Operator("CHAIN", ACTIVATION_TYPES, is_internal=True),
)
