"""Keeping a history in a ring, so that its rows are not shifted on every run."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.rings import FIRST_VIEW, Ring, rows_to_repeat, whole_pushes

# A view saves copying its rows on every run, and takes up to as much RAM again.
_LARGEST_VIEW_BYTES = 2048


class View(NamedTuple):
    like: Tensor
    back: int  # How far before the end of the newest rows it starts.


def can_view(view: View, ring: Ring) -> bool:
    """Kernels need their operands in one piece, and aligned to a word."""
    row_bytes = ring.inner * view.like.item_bytes
    steps = (ring.shift, view.back) if ring.period == 1 else (1,)
    is_aligned = all(rows * row_bytes % 4 == 0 for rows in steps)
    return ring.outer == 1 and is_aligned and view.like.nbytes <= _LARGEST_VIEW_BYTES


def ring_push(
    fresh: Tensor, first: int, ring: Ring, initial: np.ndarray, views: Sequence[View]
) -> Node:
    """Pushes rows of `fresh`, from `first` on. The ring's capacity may be any number of rows.

    `initial` has the newest rows, shaped (outer, rows, inner). Older ones are like its first.
    """
    sizes = [(view.back, view.like.size // ring.inner) for view in views]
    ring = replace(
        ring,
        capacity=whole_pushes(ring.capacity, ring.shift),
        repeated=max((rows_to_repeat(ring.shift, *size) for size in sizes), default=0),
    )
    in_order = np.pad(initial, [(0, 0), (ring.capacity - initial.shape[1], 0), (0, 0)], "edge")
    laid_out = in_order.take(np.arange(ring.length) - ring.shift, axis=1, mode="wrap")
    values = np.broadcast_to(laid_out, (ring.period, *laid_out.shape))
    rows = Tensor(f"ring of {fresh.name}", values.shape, fresh.dtype, data=values, is_state=True)
    zeros = np.zeros(FIRST_VIEW + len(views), np.int32)
    cursor = Tensor("its cursor", zeros.shape, "int32", data=zeros, is_state=True)
    seen = [
        replace(like, data=np.zeros(like.shape, like.dtype), is_state=True, view=(rows, cursor, at))
        for at, (like, _) in enumerate(views, FIRST_VIEW)
    ]
    options = {"ring": ring, "first": first, "views": [view.back for view in views]}
    return Node("RING_PUSH", (fresh, rows, cursor), (rows, cursor, *seen), options)


def histories_in_rings(graph: Graph) -> Graph:
    """For each CIRCULAR_PUSH whose history is only read after it, and whole."""
    writes = Counter(tensor for node in graph.nodes for tensor in node.outputs)
    readers, views, nodes = graph.readers(), dict[Tensor, Tensor](), []
    for node in graph.nodes:
        is_only = writes[node.output] == 1 and readers[node.output][:1] == [node]
        if node.kind == "CIRCULAR_PUSH" and is_only and "time_axis" not in node.options:
            new, history = node.inputs
            inner = math.gcd(new.size, history.size)
            ring = Ring(1, inner, new.size // inner, history.size // inner)
            if ring.capacity > ring.shift and can_view(view := View(history, ring.capacity), ring):
                initial = np.asarray(history.data).reshape(1, -1, inner)
                push = ring_push(new, 0, ring, initial, [view])
                node, views[history] = replace(push, indices=node.indices), push.outputs[2]
        nodes.append(node.substitute(views))
    return replace(graph, nodes=tuple(nodes))
