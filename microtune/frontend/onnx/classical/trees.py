"""Tree ensembles: ONNX's lists of nodes as `Tree`s, and their sums as labels and scores."""

import math
from collections import defaultdict
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from typing import NamedTuple

import numpy as np

from microtune.frontend.graph_builder import GraphBuilder
from microtune.frontend.layers.movement import sliced
from microtune.frontend.onnx.call import Call, Converter
from microtune.frontend.onnx.classical import scores
from microtune.frontend.onnx.classical.scores import NUMBERS, float_list, floats
from microtune.model import limits
from microtune.model.graph import Tensor
from microtune.model.trees import Split, Tree, key
from microtune.ops.operator import UnsupportedError, require

_LEAST_KEY = -(2**31)  # No float is at or below it.
_MODES = {"LEAF", *(f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"))}

Weights = dict[int, float]  # A leaf's, by output.


class _Entry(NamedTuple):
    """A node of a tree, as ONNX lists it."""

    tree: int
    number: int
    mode: str
    feature: int
    value: float
    if_true: int
    if_false: int
    missing_is_true: int


def _entries(call: Call) -> list[_Entry]:
    call.attributes.ignore("nodes_hitrates", "nodes_hitrates_as_tensor")
    names = "treeids nodeids modes featureids truenodeids falsenodeids".split()
    columns = [call.attributes.get(f"nodes_{name}") for name in names]
    columns.insert(4, float_list(call, "nodes_values").tolist())
    missing = call.attributes.get("nodes_missing_value_tracks_true", [])
    columns.append(missing or [0] * len(columns[0]))
    require(len(set(map(len, columns))) == 1, "its lists of nodes differ in length")
    require(columns[0], "it has no trees")
    for mode in sorted(set(columns[2]) - _MODES):
        raise UnsupportedError(f"a node's mode cannot be {mode!r}")
    return list(map(_Entry, *columns))


def _weights(call: Call, prefix: str, outputs: int) -> Mapping[tuple[int, int], Weights]:
    """By tree and node."""
    columns = [call.attributes.get(f"{prefix}_{name}") for name in ("treeids", "nodeids", "ids")]
    columns.append(float_list(call, f"{prefix}_weights").tolist())
    require(len(set(map(len, columns))) == 1, "its lists of weights differ in length")
    found = defaultdict[tuple[int, int], Weights](dict)
    for tree, number, output, weight in zip(*columns, strict=True):
        require(0 <= output < outputs, "a leaf has a weight for an output that it lacks")
        require(output not in found[tree, number], "a leaf has two weights for one output")
        found[tree, number][output] = weight
    return found


def _from_root(entries: list[_Entry]) -> list[_Entry]:
    """Those that the first one leads to, with each before its children."""
    by_number = {entry.number: entry for entry in entries}
    require(len(by_number) == len(entries), "two nodes of a tree have the same id")
    children, waiting = dict[int, tuple[int, ...]](), [entries[0].number]
    while waiting:
        if (number := waiting.pop()) not in children:
            require(number in by_number, "a node's child is not in its tree")
            entry = by_number[number]
            children[number] = () if entry.mode == "LEAF" else (entry.if_true, entry.if_false)
            waiting += children[number]
    try:
        return [by_number[number] for number in TopologicalSorter(children).static_order()][::-1]
    except CycleError:
        raise UnsupportedError("a tree's nodes form a loop") from None


def _splits(entry: _Entry, position: int, if_true: int, if_false: int) -> list[Split]:
    """A test for equality takes two splits, and any other takes one."""
    test, feature = entry.mode.removeprefix("BRANCH_"), entry.feature
    missing = bool(entry.missing_is_true) or test == "NEQ"
    is_number = not math.isnan(entry.value)  # Only NEQ is true of NaN.
    at = key(entry.value) if is_number else _LEAST_KEY
    under = at - is_number
    if test in ("EQ", "NEQ"):
        equal, other = (if_true, if_false) if test == "EQ" else (if_false, if_true)
        return [
            Split(feature, under, other, position + 1, False),
            Split(feature, at, equal, other, missing and test == "EQ"),
        ]
    threshold = at if test in ("LEQ", "GT") else under
    if test in ("GT", "GTE") and is_number:
        return [Split(feature, threshold, if_false, if_true, not missing)]
    return [Split(feature, threshold, if_true, if_false, missing)]


def _tree(entries: list[_Entry], leaves: list[Weights], outputs: int) -> Tree:
    positions = {entry.number: ~i for i, entry in enumerate(e for e in entries if e.mode == "LEAF")}
    branches, count = [entry for entry in entries if entry.mode != "LEAF"], 0
    for entry in branches:
        positions[entry.number] = count
        count += 1 + entry.mode.endswith(("_EQ", "_NEQ"))
    splits = [
        split
        for e in branches
        for split in _splits(e, positions[e.number], positions[e.if_true], positions[e.if_false])
    ]
    values = np.zeros((len(leaves), outputs), np.float32)
    for row, weights in zip(values, leaves, strict=True):
        row[list(weights)] = list(weights.values())
    return Tree(tuple(splits) or (Split(0, 0, ~0, ~0, False),), values)


def _read(call: Call, prefix: str, outputs: int) -> tuple[list[Tree], list[list[Weights]]]:
    """The trees, and the weights that the file lists for each one's leaves."""
    entries, weights = _entries(call), _weights(call, prefix, outputs)
    limits.check_shape("leaves", (len(entries) // 2, outputs))
    groups = [_from_root(list(group)) for _, group in groupby(entries, lambda entry: entry.tree)]
    require(len({each[0].tree for each in groups}) == len(groups), "its trees' nodes are mixed up")
    leaves = [[weights[e.tree, e.number] for e in each if e.mode == "LEAF"] for each in groups]
    return [_tree(*pair, outputs) for pair in zip(groups, leaves, strict=True)], leaves


def summed(graph: GraphBuilder, rows: Tensor, trees: list[Tree]) -> Tensor:
    shape = rows.shape[0], trees[0].leaves.shape[1]
    return graph.add("TREES", [rows], shape, trees=tuple(trees))


def _with_base(graph: GraphBuilder, sums: Tensor, base: np.ndarray) -> Tensor:
    require(base.size in (0, sums.shape[1]), "its `base_values` do not fit its weights")
    return graph.elementwise("ADD", sums, floats(base)) if base.any() else sums


def _regressor(graph: GraphBuilder, call: Call) -> Tensor:
    trees, _ = _read(call, "target", call.attributes.get("n_targets"))
    sums = summed(graph, scores.feature_rows(graph, call), trees)
    if call.attributes.choice("aggregate_function", "SUM", "AVERAGE") == "AVERAGE":
        sums = graph.elementwise("DIV", sums, len(trees))
    return scores.transformed(graph, call, _with_base(graph, sums, float_list(call, "base_values")))


def _always_weighted(leaves: list[list[Weights]]) -> set[int]:
    """The classes that get a weight whatever the input."""
    return set().union(*(set(tree[0]).intersection(*tree) for tree in leaves))


def _classifier(graph: GraphBuilder, call: Call) -> tuple[Tensor, Tensor]:
    labels, base = scores.class_labels(call, "classlabels_int64s"), float_list(call, "base_values")
    has_one_score = len(labels) == 2 and set(call.attributes.get("class_ids")) == {0}
    trees, leaves = _read(call, "class", 1 if has_one_score else len(labels))
    raw = _with_base(graph, summed(graph, scores.feature_rows(graph, call), trees), base)
    are_shares = bool(np.all(float_list(call, "class_weights") >= 0))
    if has_one_score:
        label = scores.label_at(graph, labels, scores.is_above(graph, raw, 0.5 * are_shares))
        return label, scores.both_scores(graph, call, raw, are_shares)

    # ONNX Runtime passes over a class that got no weight. Here it scores 0, so it must not win.
    is_complete = len(_always_weighted(leaves)) == len(labels)
    if len(labels) > 2:
        has_winner = are_shares and any(tree.leaves.any(1).all() for tree in trees)
        require(base.size or is_complete or has_winner, "some inputs give a class no weight")
        return scores.best_label(graph, labels, raw), scores.transformed(graph, call, raw)
    # Here ONNX Runtime's label is not the best class, but whether the second's score is positive.
    problem = "with two classes, it takes weights for the first, or for both and no `base_values`"
    require(is_complete and not base.size, problem)
    second = sliced(graph, raw, {1: slice(1, 2)})
    label = scores.label_at(graph, (0, 1), scores.is_above(graph, second, 0))
    return label, scores.transformed(graph, call, raw)


CONVERTERS = {
    "TreeEnsembleClassifier": Converter(_classifier, NUMBERS),
    "TreeEnsembleRegressor": Converter(_regressor, NUMBERS),
}
