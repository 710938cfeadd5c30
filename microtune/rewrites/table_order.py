"""Tables and per-channel scalings move to where they cost least.

MUL ADD MAX_POOL_2D      ->  MAX_POOL_2D MUL ADD       if they never fall, on fewer elements
CONV_2D RESHAPE MUL ADD  ->  CONV_2D MUL ADD RESHAPE   where the layer can take them in
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from microtune.kernels.c.channel_tables import table_input, table_of
from microtune.model.convolution import CONVOLUTION_KINDS
from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.expressions import fused_activation


def move_tables(graph: Graph) -> Graph:
    readers, runs = graph.readers(), dict[Tensor, list[Node]]()  # By each run's last output.
    for node in graph.nodes:
        source = _source(node)
        if source and not source.is_state and not node.output.is_state:
            is_private = len(readers[source]) == 1 and source not in graph.outputs
            runs[node.output] = [*(runs.pop(source, []) if is_private else []), node]
    from_layers = {node.output for node in graph.nodes if node.kind in CONVOLUTION_KINDS}
    moved = dict[Node, list[Node]]()
    for run in runs.values():
        if (order := _best_order(run, _source(run[0]) in from_layers)) != run:
            moved |= {node: [] for node in run} | {run[-1]: _rewired(run, order)}
    nodes = (each for node in graph.nodes for each in moved.get(node, [node]))
    return replace(graph, nodes=tuple(nodes)) if moved else graph


def _source(node: Node) -> Tensor | None:
    """What the node reads, if it is a table, or only picks among each channel's values."""
    data, output = node.inputs[0], node.output
    picks = node.kind == "RESHAPE" or (
        node.kind == "MAX_POOL_2D"
        and 2 * output.size <= data.size
        and fused_activation(node) == "NONE"
        and node.options["padding"] in ("SAME", "VALID")  # So no window is empty.
    )
    is_alike = (data.shape[-1:], data.quantization) == (output.shape[-1:], output.quantization)
    if picks and is_alike:
        return data
    # A scalar of higher rank adds axes, which a pool would lack if it went first.
    source = table_input(node)
    return source if source and source.shape == output.shape else None


def _best_order(run: list[Node], follows_layer: bool) -> list[Node]:
    tables, end = list[Node](), 0  # The tables before `end` go behind the pools there.
    for position, node in enumerate(run):
        tables += [node] * bool(table_input(node))
        if node.kind == "MAX_POOL_2D":
            if np.any(np.diff(table_of(*tables).astype(int)) < 0):
                break
            end = position + 1
    if end:
        return sorted(run[:end], key=lambda node: node in tables) + run[end:]
    if follows_layer and all(node.kind != "MAX_POOL_2D" for node in run):
        return sorted(run, key=lambda node: node not in tables)
    return run


def _rewired(run: Sequence[Node], order: Sequence[Node]) -> list[Node]:
    """A table keeps the shape that it is given, and the other nodes keep the scale."""
    data, nodes = _source(run[0]), []
    for node in order:
        source = _source(node)
        assert data and source
        if is_table := table_input(node):
            output = replace(node.output, shape=data.shape, signature_name=None)
        else:
            output = replace(node.output, quantization=data.quantization, signature_name=None)
        output = run[-1].output if node is order[-1] else output
        flat = {t: _flattened(t) for t in node.inputs if is_table and t.is_constant}
        nodes.append(node.substitute({**flat, source: data, node.output: output}))
        data = output
    return nodes


def _flattened(tensor: Tensor) -> Tensor:
    """So that it broadcasts to any rank."""
    return replace(tensor, shape=(tensor.size,), data=np.ravel(np.asarray(tensor.data)))
