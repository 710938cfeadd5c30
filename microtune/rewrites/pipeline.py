"""The rewrites, in the order in which each prepares the way for the next."""

from dataclasses import replace

from microtune.model.graph import Graph
from microtune.ops.convolution import as_dense
from microtune.rewrites import fusion
from microtune.rewrites.blocks import can_block, in_blocks
from microtune.rewrites.channels import drop_dead_channels
from microtune.rewrites.dilation import restore_dilation
from microtune.rewrites.hops import by_hops
from microtune.rewrites.lookups import tabulate
from microtune.rewrites.order import leanest_order
from microtune.rewrites.rings import histories_in_rings
from microtune.rewrites.sharing import share_weights
from microtune.rewrites.spectra import join_spectra
from microtune.rewrites.streams import is_window, keep_windows
from microtune.rewrites.table_order import move_tables
from microtune.rewrites.transposed import as_convolution


def rewrite(graph: Graph, may_grow: bool = True, with_views: bool = True) -> Graph:
    """`may_grow` allows the rewrites that buy speed with memory.

    Of those, a ring's views buy the least: they nearly double it, to save a copy.
    """
    graph = _rewrite_any(graph, may_grow, with_views)
    if not may_grow:
        return graph
    graph = keep_windows(graph)
    return in_blocks(histories_in_rings(graph) if with_views else graph)


def _rewrite_any(graph: Graph, may_grow: bool, with_views: bool = True) -> Graph:
    """A model, or a body of one of its nodes."""
    graph = restore_dilation(graph)
    nodes = [
        replace(node, bodies=tuple(_rewrite_any(body, may_grow) for body in node.bodies))
        if node.bodies
        else as_dense(node)
        for node in graph.nodes
    ]
    if may_grow:
        nodes = [part for node in nodes for part in as_convolution(node)]
    graph = join_spectra(replace(graph, nodes=tuple(nodes)))
    for rule in (
        fusion.merge_transposes,
        fusion.fold_padding,
        fusion.fold_affine,
        fusion.fold_temperature,
        fusion.fold_activation,
        fusion.fold_clamp,
        fusion.write_state_in_place,
    ):
        graph = fusion.fuse_pairs(graph, rule)
    for step in (
        fusion.free_transposes,
        fusion.read_state_in_place,
        tabulate,
        move_tables,
        drop_dead_channels,
    ):
        graph = step(graph)
    if may_grow and graph.stream:
        graph = fusion.free_transposes(by_hops(graph.pruned(), with_views))
    return leanest_order(share_weights(graph.pruned()))


def has_views(graph: Graph) -> bool:
    return any(tensor.view for node in graph.nodes for tensor in node.outputs)


def can_grow(graph: Graph) -> bool:
    has_windows = bool(graph.state) and any(map(is_window, graph.nodes))
    return has_windows or any(
        n.kind in ("TRANSPOSE_CONV", "CIRCULAR_PUSH") or can_block(n) for n in graph.all_nodes
    )
