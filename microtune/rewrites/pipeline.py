"""The rewrites, in the order in which each prepares the way for the next."""

from dataclasses import replace

from microtune.model.graph import Graph
from microtune.ops.convolution import as_dense
from microtune.rewrites import fusion
from microtune.rewrites.channels import drop_dead_channels
from microtune.rewrites.dilation import restore_dilation
from microtune.rewrites.lookups import tabulate
from microtune.rewrites.order import leanest_order
from microtune.rewrites.sharing import share_weights
from microtune.rewrites.streams import is_window, keep_windows
from microtune.rewrites.transposed import as_convolution
from microtune.version import RELEASE


def rewrite(graph: Graph, may_grow: bool = True, release: int = RELEASE) -> Graph:
    """`may_grow` allows the rewrites that buy speed with memory.

    A log names the tasks that its own `release` made. So a new rewrite that changes any task runs
    only from the release that added it, and an older log applies through the graph without it.
    """
    graph = _rewrite_any(graph, may_grow, release)
    return keep_windows(graph) if may_grow and release >= 2 else graph


def _rewrite_any(graph: Graph, may_grow: bool, release: int) -> Graph:
    """A model, or a body of one of its nodes."""
    if release >= 2:
        graph = restore_dilation(graph)
    nodes = [
        replace(node, bodies=tuple(_rewrite_any(body, may_grow, release) for body in node.bodies))
        if node.bodies
        else as_dense(node)
        for node in graph.nodes
    ]
    if may_grow:
        nodes = [part for node in nodes for part in as_convolution(node)]
    graph = replace(graph, nodes=tuple(nodes))
    for rule in (
        fusion.merge_transposes,
        fusion.fold_padding,
        fusion.fold_affine,
        fusion.fold_activation,
        fusion.fold_clamp,
        fusion.write_state_in_place,
    ):
        graph = fusion.fuse_pairs(graph, rule)
    for step in (fusion.free_transposes, fusion.read_state_in_place, tabulate, drop_dead_channels):
        graph = step(graph)
    return leanest_order(share_weights(graph.pruned()))


def can_grow(graph: Graph) -> bool:
    has_windows = bool(graph.state) and any(map(is_window, graph.nodes))
    return has_windows or any(node.kind == "TRANSPOSE_CONV" for node in graph.all_nodes)
