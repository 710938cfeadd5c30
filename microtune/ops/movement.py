"""Operators that move elements about and compute nothing."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from tvm import te, tirx

from microtune.model.graph import Node
from microtune.ops.expressions import cast, element
from microtune.ops.indexing import moving_slice, slice_is_inside
from microtune.ops.operator import ALL_TYPES, Operator, axis_of, integers, known, require
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Expr, Kernel
from microtune.tir.loops import LoopBuilder


def _copy(node: Node, builder: ComputeBuilder) -> Kernel:
    code, source, output = LoopBuilder(), node.inputs[0], node.output
    require((source.size, source.dtype) == (output.size, output.dtype), "it changes size or type")
    data = code.tensor(source)
    code.call("mt_copy", code.tensor(output).at(), data.at(), source.nbytes)
    return code.finish()


def _view(kind: str) -> Operator:
    return Operator(kind, ALL_TYPES, _copy, fold=lambda node, x, *_: x, is_view=True)


def _transpose(node: Node, code: ComputeBuilder) -> te.Tensor:
    source = node.inputs[0]
    order = [axis_of(source, axis) for axis in integers(node.inputs[1], "permutation")]
    require(sorted(order) == list(range(len(source.shape))), "its permutation is invalid")
    data = code.read(source)
    shape = [source.shape[axis] for axis in order]
    return code.compute(shape, lambda *index: data(*[index[i] for i in np.argsort(order)] or [0]))


def sliced_ranges(node: Node) -> list[range]:
    """What a SLICE or STRIDED_SLICE takes of each axis."""
    shape = node.inputs[0].shape
    begin, *others = (integers(tensor, "bounds") for tensor in node.inputs[1:])
    if node.kind == "SLICE":
        ends = [
            size if n < 0 else b + n for b, n, size in zip(begin, others[0], shape, strict=True)
        ]
        is_inside = all(
            0 <= b < end <= size for b, end, size in zip(begin, ends, shape, strict=True)
        )
        require(is_inside, "its bounds are outside its input")
        return list(map(range, begin, ends))

    def flag(name: str, position: int) -> bool:
        return bool(node.options.get(f"{name}_mask", 0) >> position & 1)

    ranges: list[range] = []
    for i, (start, end, step) in enumerate(zip(begin, *others, strict=True)):
        if flag("ellipsis", i):
            later = sum(not flag("new_axis", j) for j in range(i + 1, len(begin)))
            ranges += map(range, shape[len(ranges) : len(shape) - later])
        elif not flag("new_axis", i):
            end += start if node.options.get("offset") else 0
            bounds = slice(
                None if flag("begin", i) else start, None if flag("end", i) else end, step
            )
            whole = range(shape[len(ranges)])
            ranges.append(
                whole[bounds.start : None : step][:1] if flag("shrink_axis", i) else whole[bounds]
            )
    return ranges + [range(size) for size in shape[len(ranges) :]]


def _slice_runs(node: Node, axis: int, taken: range) -> Kernel:
    """A slice along one axis is a run of memory for each index before that axis."""
    code, source, output = LoopBuilder(), node.inputs[0], node.output
    outer, inner = math.prod(source.shape[:axis]), math.prod(source.shape[axis + 1 :])
    fits = (output.size, output.dtype) == (outer * len(taken) * inner, source.dtype)
    require(fits, f"its operands do not give an output of shape {output.shape}")
    data, result = code.tensor(source), code.tensor(output)
    with code.loop(outer) as i:
        start = data.at((i * source.shape[axis] + taken.start) * inner)
        code.call("mt_copy", result.at(i * len(taken) * inner), start, output.nbytes // outer)
    return code.finish()


def _slice(node: Node, code: ComputeBuilder) -> te.Tensor | Kernel:
    if node.kind == "SLICE" and not node.inputs[1].is_constant:
        return moving_slice(node, code)
    ranges, shape = sliced_ranges(node), node.inputs[0].shape
    cut = [axis for axis, taken in enumerate(ranges) if taken != range(shape[axis])]
    if len(cut) == 1 and ranges[cut[0]].step == 1:
        return _slice_runs(node, cut[0], ranges[cut[0]])
    data = code.read(node.inputs[0])
    return code.compute(
        [len(taken) for taken in ranges],
        lambda *index: data(*(r.start + i * r.step for r, i in zip(ranges, index, strict=True))),
    )


def _fold_slice(node: Node, values: np.ndarray, *bounds: np.ndarray) -> np.ndarray:
    return values[np.ix_(*sliced_ranges(node))]


def _copy_blocks(node: Node, axis: int) -> Kernel:
    """Join or split: for each index before `axis`, the whole holds a block of each part."""
    is_joining = node.kind in ("CONCATENATION", "PACK")
    whole = node.output if is_joining else node.inputs[node.kind == "SPLIT"]
    parts = node.inputs if is_joining else node.outputs
    outer = math.prod(whole.shape[: axis_of(whole, axis)])
    require(all(part.dtype == whole.dtype for part in parts), "its tensors differ in type")
    fits = sum(part.size for part in parts) == whole.size and not any(p.size % outer for p in parts)
    require(fits, "its parts do not make up the whole")
    code = LoopBuilder()
    joined, blocks = (
        code.tensor(whole),
        [(code.tensor(p), p.size // outer) for p in parts if p.size],
    )
    starts = itertools.accumulate((length for _, length in blocks), initial=0)
    with code.loop(outer) as i:
        for (part, length), start in zip(blocks, starts, strict=False):
            ends = joined.at(i * (whole.size // outer) + start), part.at(i * length)
            code.call("mt_copy", *ends[:: 1 if is_joining else -1], length * whole.item_bytes)
    return code.finish()


def _join_or_split(node: Node, code: ComputeBuilder) -> Kernel:
    activation = node.options.get("fused_activation_function", "NONE")
    require(activation == "NONE", "it cannot have a fused activation")
    return _copy_blocks(node, joining_axis(node))


def joining_axis(node: Node) -> int:
    if node.kind in ("SPLIT", "SPLIT_V"):
        return integers(node.inputs[0 if node.kind == "SPLIT" else 2], "axis")[0]
    return node.options["axis"]


def _fold_split(node: Node, *values: np.ndarray) -> list[np.ndarray]:
    whole = values[node.kind == "SPLIT"]
    outer = math.prod(whole.shape[: joining_axis(node)])
    ends = np.cumsum([part.size // outer for part in node.outputs])
    return np.split(whole.reshape(outer, -1), ends[:-1], axis=1)


def paddings_of(node: Node) -> list[list[int]]:
    paddings = known(node.inputs[1], "padding").reshape(len(node.inputs[0].shape), 2)
    require(paddings.min() >= 0, "its padding is negative")
    return paddings.tolist()


def _padded(
    data: te.Tensor, index: Sequence[Expr], paddings: Sequence[Sequence[int]], filler: Expr
) -> Expr:
    inner = [i - before for i, (before, _) in zip(index, paddings, strict=True)]
    inside = [i >= 0 for i, (before, _) in zip(inner, paddings, strict=True) if before]
    inside += [i < n for i, n, (_, after) in zip(inner, data.shape, paddings, strict=True) if after]
    return tirx.if_then_else(tirx.all(*inside), data(*inner), filler) if inside else data(*inner)


def _pad(node: Node, code: ComputeBuilder) -> te.Tensor:
    source, paddings = node.inputs[0], paddings_of(node)
    data, shape = code.read(source), np.add(source.shape, np.sum(paddings, 1)).tolist()
    if node.kind != "MIRROR_PAD":
        value = node.optional(2)
        filler = code.read(value, (1,))[0] if value else node.output.zero_point
        return code.compute(
            shape, lambda *i: _padded(data, i, paddings, cast(filler, source.dtype))
        )

    edge = int(node.options["mode"] == "SYMMETRIC")
    require(np.all(np.max(paddings, 1) < np.add(source.shape, edge)), "its padding is too wide")

    def mirrored(index: Expr, padding: Sequence[int], size: int) -> Expr:
        inner = tirx.max(index - padding[0], padding[0] - edge - index)
        return tirx.min(inner, 2 * size - 2 + edge - inner)

    return code.compute(shape, lambda *index: data(*map(mirrored, index, paddings, source.shape)))


def space_blocks(node: Node) -> tuple[list[int], list[list[int]], list[int]]:
    """The block, the margins and the input's shape, with a 1-D case made 2-D."""
    block, shape = integers(node.inputs[1], "block shape"), list(node.inputs[0].shape)
    margins = known(node.inputs[2], "padding").reshape(-1, 2).tolist()
    is_valid = (
        min(block) > 0 and np.min(margins) >= 0 and len(shape) - 2 == len(block) == len(margins)
    )
    require(is_valid and len(block) <= 2, "its block shape or padding is invalid")
    if len(block) == 1:
        return [*block, 1], [*margins, [0, 0]], [*shape[:2], 1, shape[2]]
    return block, margins, shape


def _space_to_batch(node: Node, code: ComputeBuilder) -> te.Tensor:
    (high, wide), margins, (batch, *sizes, depth) = space_blocks(node)
    data = code.read(node.inputs[0], (batch, *sizes, depth))
    rows, columns = (size + sum(margin) for size, margin in zip(sizes, margins, strict=True))
    filler, paddings = cast(node.output.zero_point, node.output.dtype), [[0, 0], *margins, [0, 0]]
    return code.compute(
        (high, wide, batch, rows // high, columns // wide, depth),
        lambda i, j, n, y, x, c: _padded(
            data, (n, y * high + i, x * wide + j, c), paddings, filler
        ),
    )


def _batch_to_space(node: Node, code: ComputeBuilder) -> te.Tensor:
    (high, wide), ((top, bottom), (left, right)), (batches, rows, columns, depth) = space_blocks(
        node
    )
    batch = batches // (high * wide)
    data = code.read(node.inputs[0], (high, wide, batch, rows, columns, depth))

    def moved(n: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
        y, x = y + top, x + left
        return data[y % high, x % wide, n, y // high, x // wide, c]

    shape = (batch, rows * high - top - bottom, columns * wide - left - right, depth)
    require(min(shape) > 0, "it crops everything")
    return code.compute(shape, moved)


def _exchange_depth(node: Node, code: ComputeBuilder) -> te.Tensor:
    """DEPTH_TO_SPACE and its inverse both swap a block's rows with the columns of blocks."""
    block, deep = (
        node.options["block_size"],
        node.inputs[0] if node.kind == "DEPTH_TO_SPACE" else node.output,
    )
    batch, rows, columns, depth = deep.shape
    require(
        block > 0 and depth % block**2 == 0 and deep.size == node.inputs[0].size,
        "its block size does not fit",
    )
    first, second = (columns, block) if node.kind == "DEPTH_TO_SPACE" else (block, columns)
    data = code.read(node.inputs[0], (batch * rows, first, second, depth // block))
    return code.compute(
        (batch * rows, second, first, depth // block), lambda y, j, i, c: data[y, i, j, c]
    )


def _interleave(node: Node, code: ComputeBuilder) -> te.Tensor:
    """DEPTH_TO_SPACE with a block of any shape, and cropped."""
    (high, wide), (top, left) = node.options["strides"], node.options["offsets"]
    source, shape = node.inputs[0], node.output.shape
    data = code.read(source, (*source.shape[:3], high, wide, shape[3]))

    def moved(n: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
        y, x = y + top, x + left
        return data[n, y // high, x // wide, y % high, x % wide, c]

    return code.compute(shape, moved)


def interleaved_rows(node: Node) -> np.ndarray:
    """For each row of the output, the one that it reads."""
    rows = np.arange(node.output.shape[1])[:, None] + node.options["offsets"][0]
    return rows // node.options["strides"][0]


def _broadcast(node: Node, code: ComputeBuilder) -> te.Tensor:
    shape, data = node.output.shape, code.read(node.inputs[0])
    require(
        np.broadcast_shapes(node.inputs[0].shape, shape) == shape, "its shapes do not broadcast"
    )
    return code.compute(shape, lambda *index: element(data, index))


def _tile(node: Node, code: ComputeBuilder) -> te.Tensor:
    shape, counts = node.inputs[0].shape, integers(node.inputs[1], "counts")
    data, pairs = code.read(node.inputs[0]), zip(counts, shape, strict=True)
    return code.compute([n for pair in pairs for n in pair], lambda *i: data(*i[1::2] or [0]))


def _reverse(node: Node, code: ComputeBuilder) -> te.Tensor:
    source, data = node.inputs[0], code.read(node.inputs[0])
    axes = {axis_of(source, axis) for axis in integers(node.inputs[1], "axes")}

    def reversed_at(*index: Expr) -> Expr:
        return data(*(source.shape[a] - 1 - i if a in axes else i for a, i in enumerate(index)))

    return code.compute(source.shape, reversed_at)


def _fill(node: Node, code: ComputeBuilder) -> te.Tensor:
    value = code.read(node.inputs[1], (1,))
    return code.compute((node.output.size,), lambda _: value[0])


def _joined(join: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda node, *parts: join(parts, node.options["axis"])


OPERATORS = (
    *map(_view, ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")),
    Operator("READ_VARIABLE", ALL_TYPES, _copy),
    Operator("ASSIGN_VARIABLE", ALL_TYPES, _copy),
    Operator("TRANSPOSE", ALL_TYPES, _transpose, fold=lambda node, x, order: x.transpose(order)),
    Operator(
        "SLICE",
        ALL_TYPES,
        _slice,
        fold=_fold_slice,
        is_defined=slice_is_inside,
        domain_operands=(1,),
    ),
    Operator("STRIDED_SLICE", ALL_TYPES, _slice, fold=_fold_slice),
    Operator("CONCATENATION", ALL_TYPES, _join_or_split, fold=_joined(np.concatenate)),
    Operator("PACK", ALL_TYPES, _join_or_split, fold=_joined(np.stack)),
    Operator("SPLIT", ALL_TYPES, _join_or_split, _fold_split, data_operand=1),
    Operator("SPLIT_V", ALL_TYPES, _join_or_split, _fold_split),
    Operator("UNPACK", ALL_TYPES, _join_or_split, _fold_split),
    *(Operator(kind, ALL_TYPES, _pad) for kind in ("PAD", "PADV2", "MIRROR_PAD")),
    Operator(
        "BROADCAST_TO",
        ALL_TYPES,
        _broadcast,
        fold=lambda node, x, *_: np.broadcast_to(x, node.output.shape),
    ),
    Operator("REVERSE_V2", ALL_TYPES, _reverse),
    Operator("TILE", ALL_TYPES, _tile, fold=lambda node, x, counts: np.tile(x, counts)),
    Operator("SPACE_TO_BATCH_ND", ALL_TYPES, _space_to_batch),
    Operator("BATCH_TO_SPACE_ND", ALL_TYPES, _batch_to_space),
    Operator("SPACE_TO_DEPTH", ALL_TYPES, _exchange_depth),
    Operator("DEPTH_TO_SPACE", ALL_TYPES, _exchange_depth),
    Operator("INTERLEAVE", ALL_TYPES, _interleave, is_internal=True),
    Operator(
        "FILL",
        ALL_TYPES,
        _fill,
        fold=lambda node, shape, value: np.broadcast_to(value.reshape(()), node.output.shape),
        data_operand=1,
    ),
    Operator("SHAPE", ALL_TYPES, fold=lambda node, values: np.array(values.shape)),
    Operator(
        "BROADCAST_ARGS",
        ("int32", "int64"),
        fold=lambda node, x, y: np.array(np.broadcast_shapes(tuple(x), tuple(y))),
    ),
    Operator(
        "RANGE",
        ("int32", "int64", "float32"),
        fold=lambda node, start, _, step: start + step * np.arange(node.output.size),
    ),
    Operator("ZEROS_LIKE", ALL_TYPES, fold=lambda node, values: np.zeros_like(values)),
)
