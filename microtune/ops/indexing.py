"""Operators that reach elements through indices, which may be known only when the model runs."""

import math
from dataclasses import replace

import numpy as np
from tvm import te

from microtune.model.graph import Node
from microtune.ops.expressions import int_call
from microtune.ops.operator import ALL_TYPES, Operator, axis_of, require
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import SAME_ADDRESS, Expr, Kernel
from microtune.tir.loops import LoopBuilder

_INDEX_TYPES = ("int32", "int64")
_SHORTEST_RUN = 32  # Bytes that are worth a call to copy them.


def _inside(index: Expr, last: int) -> Expr:
    """An index comes from the caller, so it must not reach outside the tensor."""
    return int_call("mt_index", index, last)


def _are_inside(node: Node, indices: np.ndarray) -> bool:
    shape = node.inputs[0].shape
    sizes = shape[: indices.shape[-1]] if node.kind == "GATHER_ND" else shape[node.options["axis"]]
    return bool(np.all((indices >= 0) & (indices < sizes)))


def _gather_shapes(node: Node) -> tuple[tuple[int, int, int, int], int]:
    """The input as (batch, outer, axis, inner), and the number of indices in each batch."""
    source, indices = node.inputs
    axis, batch_dims = axis_of(source, node.options["axis"]), node.options.get("batch_dims", 0)
    batch_dims += len(indices.shape) if batch_dims < 0 else 0
    fits = 0 <= batch_dims <= axis and source.shape[:batch_dims] == indices.shape[:batch_dims]
    require(fits and indices.dtype in _INDEX_TYPES, "its indices do not fit its input")
    batch, outer = math.prod(source.shape[:batch_dims]), math.prod(source.shape[batch_dims:axis])
    return (
        batch,
        outer,
        source.shape[axis],
        math.prod(source.shape[axis + 1 :]),
    ), indices.size // batch


def _gather(node: Node, code: ComputeBuilder) -> te.Tensor:
    (batch, outer, size, inner), count = _gather_shapes(node)
    data = code.read(node.inputs[0], (batch, outer, size, inner))
    indices = code.read(node.inputs[1], (batch, count))

    def gathered(n: Expr, i: Expr, j: Expr, k: Expr) -> Expr:
        return data[n, i, _inside(indices[n, j], size - 1), k]

    return code.compute((batch, outer, count, inner), gathered)


def _fold_gather(node: Node, values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    shape, count = _gather_shapes(node)
    return np.take_along_axis(values.reshape(shape), indices.reshape(-1, 1, count, 1), 2)


def _as_gather(node: Node) -> list[Node]:
    """An int8 table may have a float output."""
    gather = replace(node, kind="GATHER", operands=node.inputs[::-1], options={"axis": 0})
    table = node.inputs[1]
    if (table.dtype, node.output.dtype) != ("int8", "float32"):
        return [gather]
    rows = replace(node.output, dtype="int8", quantization=table.quantization)
    return [replace(gather, outputs=(rows,)), replace(node, kind="DEQUANTIZE", operands=(rows,))]


def _gather_nd(node: Node, code: ComputeBuilder) -> te.Tensor:
    source, indices = node.inputs
    rank = indices.shape[-1]
    fits = indices.dtype in _INDEX_TYPES and 0 < rank <= len(source.shape)
    require(fits, "its indices do not fit its input")
    sizes, inner, count = source.shape[:rank], math.prod(source.shape[rank:]), indices.size // rank
    data, rows = code.read(source, (*sizes, inner)), code.read(indices, (count, rank))

    def gathered(i: Expr, k: Expr) -> Expr:
        return data(*(_inside(rows[i, axis], size - 1) for axis, size in enumerate(sizes)), k)

    return code.compute((count, inner), gathered)


def moving_slice(node: Node, code: ComputeBuilder) -> te.Tensor | Kernel:
    """A SLICE whose start is known only when the model runs."""
    source, shape = node.inputs[0], node.output.shape
    room = [whole - part for whole, part in zip(source.shape, shape, strict=True)]
    require(min(room) >= 0 and node.inputs[1].size == len(room), "its bounds are outside its input")
    cut = [axis for axis, spare in enumerate(room) if spare]
    if len(cut) == 1 and math.prod(shape[: cut[0]]) == 1 and node.output.nbytes >= _SHORTEST_RUN:
        return _moving_run(node, cut[0], room[cut[0]])
    data, corner = code.read(source), code.read(node.inputs[1], (len(room),))
    return code.compute(
        shape, lambda *index: data(*(i + _inside(corner[a], room[a]) for a, i in enumerate(index)))
    )


def _moving_run(node: Node, axis: int, room: int) -> Kernel:
    code, (source, starts), output = LoopBuilder(), node.inputs[:2], node.output
    require(output.dtype == source.dtype, f"its output cannot be {output.dtype}")
    data, corner, result = map(code.tensor, (source, starts, output))
    start = _inside(corner[axis], room) * math.prod(source.shape[axis + 1 :])
    code.call("mt_copy", result.at(), data.at(start), output.nbytes)
    return code.finish()


def slice_is_inside(node: Node, starts: np.ndarray) -> bool:
    if node.inputs[1].is_constant:  # Its bounds were checked when it was compiled.
        return True
    return bool(
        np.all((starts >= 0) & (starts <= np.subtract(node.inputs[0].shape, node.output.shape)))
    )


def _update_slice(node: Node, builder: ComputeBuilder) -> Kernel:
    """Where the output has the input's memory, only the update is copied."""
    source, update, starts = node.inputs
    room = [whole - part for whole, part in zip(source.shape, update.shape, strict=True)]
    fits = min(room) >= 0 and starts.size == len(room) and starts.dtype in _INDEX_TYPES
    require(fits and update.dtype == source.dtype, "its update does not fit its input")
    require(node.output.nbytes == source.nbytes, "it changes size or type")
    code, strides = LoopBuilder(), [math.prod(source.shape[a + 1 :]) for a in range(len(room))]
    old, new, corner, result = map(code.tensor, (source, update, starts, node.output))
    code.call("mt_copy_if_apart", result.at(), old.at(), source.nbytes)
    last = max((axis for axis, spare in enumerate(room) if spare), default=0)
    run = math.prod(update.shape[last:])  # The axes after `last` are whole.
    with code.loop(update.size // run) as i:
        at = sum(
            _inside(corner[axis], spare) * strides[axis] for axis, spare in enumerate(room) if spare
        )
        for axis in range(last):
            at += i // math.prod(update.shape[axis + 1 : last]) % update.shape[axis] * strides[axis]
        code.call("mt_copy", result.at(at), new.at(i * run), run * source.item_bytes)
    return code.finish({} if source is update or source.is_constant else {source: SAME_ADDRESS})


OPERATORS = (
    Operator(
        "GATHER",
        ALL_TYPES,
        _gather,
        fold=_fold_gather,
        is_defined=_are_inside,
        domain_operands=(1,),
    ),
    Operator("GATHER_ND", ALL_TYPES, _gather_nd, is_defined=_are_inside, domain_operands=(1,)),
    Operator(
        "EMBEDDING_LOOKUP",
        ALL_TYPES,
        expand=_as_gather,
        data_operand=1,
        is_defined=lambda node, rows: _are_inside(_as_gather(node)[0], rows),
        domain_operands=(0,),
    ),
    Operator("DYNAMIC_UPDATE_SLICE", ALL_TYPES, _update_slice),
)
