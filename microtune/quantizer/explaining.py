"""Which of the user's layers are wider than the rest, and why."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from microtune.accuracy.fidelity import Verdict
from microtune.model.graph import Graph, Node
from microtune.ops.registry import OPERATORS
from microtune.quantizer import costs, rules
from microtune.quantizer.judging import worst
from microtune.quantizer.loops import turns_of
from microtune.quantizer.portable.restating import APPROXIMATED
from microtune.quantizer.precision import FLOAT, Part, Precision, has_kernel, is_layer
from microtune.quantizer.recipe import Recipe
from microtune.quantizer.search import Outcome
from microtune.quantizer.trials import Trials

Reason = Literal["asked", "needed", "no_kernel", "ruined", "beside"]

_REASONS: tuple[Reason, ...] = ("asked", "needed", "no_kernel", "ruined", "beside")


@dataclass(frozen=True)
class WideLayer:
    indices: tuple[int, ...]
    kinds: list[str]  # Of the nodes that are wide, which may be only some of the layer's.
    dtype: str
    reason: Reason
    narrower: Verdict | None  # What came of the next type down, if that is the reason.
    products: int
    weight_bytes: int


def layer_name(model: Graph, indices: tuple[int, ...]) -> str:
    return " + ".join(f"{index} {model.kinds[index]}" for index in indices)


def wide_layers(outcome: Outcome) -> list[WideLayer]:
    recipe, groups = outcome.recipe, defaultdict[tuple[tuple[int, ...], str], list[Node]](list)
    precision = Precision(recipe.graph, recipe.base)
    for node in recipe.graph.nodes:
        computes = any(t.dtype == FLOAT for t in node.inputs) and not OPERATORS[node.kind].is_view
        if computes and node.indices and recipe.types[node] != recipe.base:
            groups[node.indices, recipe.types[node]].append(node)

    narrower = _with_followers(recipe, outcome.narrower)

    def reason(node: Node) -> Reason:
        if recipe.pins.get(node, recipe.base) != recipe.base:
            return "asked"
        if node in narrower:
            return "needed"
        if not has_kernel(node, recipe.base):
            return "no_kernel"
        return "ruined" if precision.is_ruined(node) else "beside"

    found, turns = [], turns_of(recipe.graph)
    for (indices, dtype), nodes in groups.items():
        failures = [narrower[node] for node in nodes if node in narrower]
        weights = {n.inputs[1] for n in nodes if n.kind in rules.LAYERS and n.inputs[1].is_constant}
        found.append(
            WideLayer(
                indices,
                list(dict.fromkeys(node.kind for node in nodes)),
                dtype,
                min(map(reason, nodes), key=_REASONS.index),
                worst(failures) if failures else None,
                sum(turns[node] * costs.products(node) for node in nodes),
                sum(t.size for t in weights) * (4 if dtype == FLOAT else 1),
            )
        )
    return found


def _with_followers(recipe: Recipe, narrower: Mapping[Part, Verdict]) -> dict[Part, Verdict]:
    """Where an input or a variable has to be wide, so have the operators that first work on it."""
    found, precision = dict(narrower), Precision(recipe.graph, recipe.base)
    for node in recipe.graph.nodes:
        causes = [found[tensor] for tensor in node.inputs if tensor in found]
        if causes and recipe.types[node] != recipe.base and not precision.is_ruined(node):
            found.setdefault(node, worst(causes))
            if not is_layer(node):
                found |= {tensor: worst(causes) for tensor in node.outputs}
    return found


def culprit(recipe: Recipe, model: Graph, trials: Trials) -> tuple[tuple[int, ...], bool]:
    """The layer that does the most harm alone, and whether the user pinned it."""
    graph = recipe.graph
    recipe = replace(recipe, pins=dict.fromkeys(recipe.nibbles, "int8") | dict(recipe.pins))
    pinned = dict.fromkeys(
        node.indices for node in graph.nodes if recipe.pins.get(node, FLOAT) != FLOAT
    )
    floats = dict.fromkeys(recipe.types, FLOAT)

    def alone(indices: tuple[int, ...]) -> float:
        nodes = (node for node in graph.nodes if node.indices == indices and node in recipe.pins)
        pins: dict[Part, str] = {node: recipe.pins[node] for node in nodes}
        return worst(trials.verdicts(replace(recipe, pins=pins, wishes=floats))).snr_db

    if pinned:
        return min(pinned, key=alone), True
    # All the rest can be in float, so what is left is an operator that had to be restated.
    restated = [node for node in model.nodes if node.kind in (*APPROXIMATED, "POW")]
    return (restated or [node for node in model.nodes if node.indices][-1:])[0].indices, False
