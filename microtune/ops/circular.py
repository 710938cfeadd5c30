"""CIRCULAR_BUFFER: the last rows of a streaming convolution's input, and its stride in time.

With a stride, the operators after it run only when its gate opens. frontend/gates.py sees to that.
"""

import math
from dataclasses import replace

import numpy as np

from microtune.model.graph import Node, Tensor
from microtune.ops.operator import ALL_TYPES, Operator, require
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder


def stride_of(node: Node) -> int:
    if node.options["cycles_max"] > 0:
        return int(node.options["cycles_max"])
    # Old files give none. TFLite Micro then infers it from the shape, and for one shape its result
    # is unspecified.
    require(node.output.shape[2:] != (2, 96), "it needs its option cycles_max")
    return 1 if node.output.shape[1] in (5, 13, 25) else 2


def buffer_state(node: Node) -> list[Tensor]:
    output = node.output
    zeros = np.broadcast_to(np.int8(0), output.shape)
    rows = output if output.is_state else replace(output, data=zeros, is_state=True)
    return [rows, Tensor("runs", (1,), "int32", data=np.zeros(1, np.int32), is_state=True)]


def _expand(node: Node) -> list[Node]:
    (row, rows, runs), output, stride = node.inputs, node.output, stride_of(node)
    fits = row.shape[:2] == (1, 1) and (1, output.shape[1], *row.shape[2:]) == output.shape
    require(fits, "its input must be one row of its output")
    nodes = [Node("CIRCULAR_PUSH", (row, rows), (rows,), {}, node.indices)]
    if output is not rows:
        nodes.append(Node("READ_VARIABLE", (rows,), (output,), {}, node.indices))
    if stride > 1:
        flag = Tensor("is_open", (), "bool")
        nodes.append(Node("GATE", (runs,), (flag, runs), {"stride": stride}, node.indices))
    return nodes


def _push(node: Node, builder: ComputeBuilder) -> Kernel:
    code, (newest, history) = LoopBuilder(), node.inputs
    row, rows = code.tensor(newest), code.tensor(history)
    outer = math.prod(history.shape[: node.options.get("time_axis", 0)])
    new, whole, item = newest.size // outer, history.size // outer, history.item_bytes
    with code.loop(outer) as i:
        if kept := whole - new:
            code.call("mt_move_down", rows.at(i * whole), rows.at(i * whole + new), kept * item)
        code.call("mt_copy", rows.at(i * whole + kept), row.at(i * new), new * item)
    return code.finish()


def _gate(node: Node, builder: ComputeBuilder) -> Kernel:
    code = LoopBuilder()
    runs, flag = code.tensor(node.inputs[0]), code.tensor(node.output)
    code.store(runs, 0, (runs[0] + 1) % node.options["stride"])
    code.store(flag, 0, runs[0] == 0)
    return code.finish()


OPERATORS = (
    Operator("CIRCULAR_BUFFER", ("int8",), expand=_expand),
    Operator("CIRCULAR_PUSH", ALL_TYPES, _push, is_internal=True),
    Operator("GATE", ("int32",), _gate, is_internal=True),
)
