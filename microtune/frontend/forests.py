"""Joining single trees, and the arithmetic on their leaves, into one ensemble.

An isolation forest is exported as some thirty nodes for each tree: it picks its features, gives the
number of its leaf, and works out a path length from that. Whatever depends on nothing but one
tree's leaf is computed here for each leaf, and a sum of such trees becomes one node.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from microtune.model.graph import Graph, Node, Tensor
from microtune.model.trees import Tree
from microtune.ops.operator import integers, known

_FUNCTIONS: dict[str, Any] = {
    "ADD": np.add,
    "DIV": np.divide,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "LOG": np.log,
    "MAXIMUM": np.maximum,
    "MUL": np.multiply,
    "SUB": np.subtract,
}


class _ByLeaf(NamedTuple):
    """A tensor with one element for each row, which that row's leaf in one tree decides."""

    source: Node
    values: np.ndarray


def with_joined_trees(graph: Graph) -> Graph:
    if not any(node.kind == "TREES" for node in graph.nodes):
        return graph
    writers, by_leaf, nodes = dict[Tensor, Node](), dict[Tensor, _ByLeaf](), []
    readers = graph.readers()
    for node in graph.nodes:
        if found := _computed(node, by_leaf):
            by_leaf[node.output] = found
        elif node.kind == "TREES":
            node = _without_gather(node, writers.get(node.inputs[0]))
            tree, *others = node.options["trees"]
            if not others and tree.leaves.shape[1] == 1:
                by_leaf[node.output] = _ByLeaf(node, tree.leaves[:, 0])
        elif node.kind == "ADD" and all(len(readers[tensor]) == 1 for tensor in node.inputs):
            terms = (
                _as_tree(t, by_leaf[t]) if t in by_leaf else writers.get(t) for t in node.inputs
            )
            node = _joined(node, *terms)
        writers |= dict.fromkeys(node.outputs, node)
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes)).pruned()


def _computed(node: Node, by_leaf: dict[Tensor, _ByLeaf]) -> _ByLeaf | None:
    sources = {by_leaf[tensor].source for tensor in node.inputs if tensor in by_leaf}
    are_known = all(t in by_leaf or (t.is_constant and t.size == 1) for t in node.inputs)
    if len(sources) != 1 or not are_known:
        return None
    source, dtype = sources.pop(), node.output.dtype
    operands = [
        by_leaf[t].values if t in by_leaf else known(t, "operand").ravel() for t in node.inputs
    ]
    if node.output.size != source.output.size or node.output.quantization:
        return None
    if node.kind == "TREES":  # A LabelEncoder is one.
        tree, *others = node.options["trees"]
        if others or node.inputs[0].shape[-1] > 1 or any(split.feature for split in tree.splits):
            return None
        return _ByLeaf(source, np.concatenate([*map(tree.leaf_for, operands[0][:, None])]))
    if node.kind == "RESHAPE" or (node.kind == "CAST" and _casts_alike(operands[0], dtype)):
        return _ByLeaf(source, operands[0].astype(dtype))
    if node.kind in _FUNCTIONS and node.inputs[0].dtype == "float32":
        return _ByLeaf(source, _FUNCTIONS[node.kind](*operands))
    return None


def _casts_alike(values: np.ndarray, dtype: str) -> bool:
    """Whether no value is rounded or out of range, where NumPy and a kernel could differ."""
    return bool(np.array_equal(values.astype(dtype), values))


def _as_tree(tensor: Tensor, found: _ByLeaf) -> Node:
    (tree,) = found.source.options["trees"]
    options = {"trees": (replace(tree, leaves=found.values[:, None]),)}
    return replace(found.source, outputs=(tensor,), options=options)


def _without_gather(node: Node, gather: Node | None) -> Node:
    """The trees read the columns where they are, and not from a copy."""
    if not gather or gather.kind != "GATHER" or not gather.inputs[1].is_constant:
        return node
    columns, trees = integers(gather.inputs[1], "indices"), node.options["trees"]
    features = {split.feature for tree in trees for split in tree.splits}
    if gather.options["axis"] != 1 or not features <= set(range(len(columns))):
        return node

    def renumbered(tree: Tree) -> Tree:
        splits = (split._replace(feature=columns[split.feature]) for split in tree.splits)
        return replace(tree, splits=tuple(splits))

    options = {"trees": tuple(map(renumbered, trees))}
    return replace(node, operands=gather.operands[:1], options=options)


def _joined(node: Node, first: Node | None, second: Node | None) -> Node:
    """The second has to be a single tree, so that the terms are added in the same order."""
    if not (first and second and first.kind == second.kind == "TREES"):
        return node
    are_alike = first.inputs == second.inputs and first.output.shape == second.output.shape
    if not are_alike or len(second.options["trees"]) > 1 or node.output.dtype != "float32":
        return node
    options = {"trees": first.options["trees"] + second.options["trees"]}
    indices = (*first.indices[:1], *node.indices)  # Reports name the first tree and the sum.
    return Node("TREES", first.operands, node.outputs, options, indices)
