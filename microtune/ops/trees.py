"""TREES adds up the leaves that each row of features reaches in the option `trees`, in their order.

    trees    [first split, first leaf, first output]            for each tree
    splits   [threshold, above | below | feature | NaN's side]  the second in one word, or in two
    leaves   [width] floats, which are added to neighbouring outputs

An odd child is a leaf, counted from the tree's first, and an even one is a number of splits to go
forward. A boosted tree adds to one output, so its leaves have a width of 1. A forest's leaves have
a value for every class, and repeat a lot, so all its trees share them.
"""

from collections.abc import Sequence

import numpy as np

from microtune.model.graph import Node
from microtune.model.trees import Tree
from microtune.ops.expressions import rows_of
from microtune.ops.operator import Operator, require
from microtune.ops.routines import routine_kernel
from microtune.targets.work import TURN, Work, flash_lookups, ops
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Kernel

_SPLIT = ops(load=3, alu=11, branch=2, chained=4)


def _leaf_table(trees: Sequence[Tree]) -> tuple[np.ndarray, list[list[int]], list[int]]:
    """The table, the row in it of each tree's leaves, and each tree's first output."""
    outputs = trees[0].leaves.shape[1]
    used = [np.flatnonzero(tree.leaves.any(0)).tolist() or [0] for tree in trees]
    width = max(each[-1] - each[0] + 1 for each in used)
    firsts = [min(each[0], outputs - width) for each in used]
    rows: dict[tuple[int, bytes], int] = {}
    places = []
    for number, (tree, first) in enumerate(zip(trees, firsts, strict=True)):
        owner = number if width == 1 else 0
        leaves = (leaf.tobytes() for leaf in tree.leaves[:, first : first + width])
        places.append([rows.setdefault((owner, leaf), len(rows)) for leaf in leaves])
    table = np.frombuffer(b"".join(leaf for _, leaf in rows), np.int32)
    return table.reshape(-1, width), places, firsts


def _children(tree: Tree, places: list[int]) -> list[tuple[int, int]]:
    first = min(places)

    def encoded(child: int, parent: int) -> int:
        return 2 * (places[~child] - first) + 1 if child < 0 else 2 * (child - parent)

    return [(encoded(s.below, i), encoded(s.above, i)) for i, s in enumerate(tree.splits)]


def _work(trees: Sequence[Tree], width: int, table_bytes: int) -> Work:
    """For an average way through each tree."""
    splits = additions = 0.0
    for tree in trees:
        at_splits, at_leaves = tree.chances()
        splits += float(at_splits.sum())
        additions += float(at_leaves @ np.count_nonzero(tree.leaves, axis=1))
    work = splits * _SPLIT + additions * ops(floating=1, load=1, store=1)
    work += len(trees) * (ops(load=3, alu=8) + width * (ops(load=1, branch=1) + TURN))
    return work.compiled() + flash_lookups(table_bytes, splits + 2 * len(trees))


def _trees(node: Node, code: ComputeBuilder) -> Kernel:
    trees: Sequence[Tree] = node.options["trees"]
    rows, features = rows_of(node.inputs[0])
    splits = np.array([split for tree in trees for split in tree.splits], np.int64)
    feature, threshold, _, _, missing = splits.T
    require(
        0 <= feature.min() <= feature.max() < features, "it reads a feature that its input lacks"
    )
    leaves, places, firsts = _leaf_table(trees)
    pairs = [pair for each in zip(trees, places, strict=True) for pair in _children(*each)]
    below, above = np.array(pairs, np.int64).T

    low_bits = 1 + (features - 1).bit_length()
    needed_bits = low_bits + 2 * max(map(max, pairs)).bit_length()
    require(needed_bits <= 62, "its trees are too large")
    words = 1 if needed_bits <= 32 else 2
    child_bits = (min(32 * words, 62) - low_bits) // 2
    links = (above << child_bits | below) << low_bits | feature << 1 | missing
    packed = np.stack([threshold, links, links >> 32][: 1 + words], 1).astype(np.uint32)

    roots = np.cumsum([0, *(len(tree.splits) for tree in trees[:-1])])
    starts = np.stack([roots, [*map(min, places)], firsts], 1)
    starts = starts.astype(np.uint16 if starts.max() < 2**16 else np.uint32)
    tables = {"trees": starts, "splits": packed, "leaves": leaves}
    return routine_kernel(
        node,
        "add_trees",
        tables,
        work=rows * _work(trees, leaves.shape[1], packed.nbytes + leaves.nbytes),
        rows=rows,
        features=features,
        outputs=node.output.size // rows,
        width=leaves.shape[1],
        start_type=starts.dtype.name,
        words=words,
        low_bits=low_bits,
        child_bits=child_bits,
    )


OPERATORS = (Operator("TREES", ("float32",), _trees, is_internal=True),)
