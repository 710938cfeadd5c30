"""Which layers get 4-bit weights: all that can, or the fewest that meet a limit on flash."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace

from microtune.frontend.load import load_model
from microtune.kernels.weights.formats import shrinks_in_four_bits
from microtune.model.graph import Graph
from microtune.quantizer.mending import Attempt, attempted, file_of
from microtune.quantizer.nibbles import Nibbles, can_have_nibbles, in_four_bits
from microtune.quantizer.recipe import Recipe
from microtune.quantizer.search import Request
from microtune.quantizer.simulation import Simulator
from microtune.quantizer.trials import Trials


def narrowed(
    request: Request, attempt: Attempt, simulator: Simulator, fits: Callable[[Graph], bool] | None
) -> Attempt:
    """It follows the mending, which would otherwise win the loss back with wider types."""
    outcome, recipe, trials = attempt.outcome, attempt.outcome.recipe, attempt.trials
    nodes = [
        node
        for node in filter(can_have_nibbles, recipe.graph.nodes)
        if recipe.types[node] == "int8" and request.operator_types.keys().isdisjoint(node.indices)
    ]
    if fits:  # The others would lose accuracy, and save nothing.
        nodes = list(filter(shrinks_in_four_bits, nodes))
    if not nodes or (fits and fits(attempt.result)):
        return attempt
    request.progress.stage("Rounding weights to 4 bits")
    layers = in_four_bits(recipe.graph, nodes, request.batches, simulator)
    if fits:
        request.progress.stage("Finding the layers that lose least")
        layers = _from_least_loss(recipe, layers, trials)

        def is_enough(count: int) -> bool:
            return fits(load_model(file_of(_with(recipe, layers[:count]))))

        layers = layers[: bisect.bisect_left(range(len(layers)), True, 1, key=is_enough)]
    recipe = _with(recipe, layers)
    twin = replace(recipe, extents=outcome.fitted)
    held_out = trials.verdicts(twin, only_held_out=True) if trials.held_out else None
    return attempted(request, replace(outcome, recipe=recipe, held_out=held_out), trials)


def _with(recipe: Recipe, layers: Sequence[Nibbles]) -> Recipe:
    biases = {node: bias for layer in layers for node, bias in layer.biases.items()}
    nibbles = {node: layer.weights for layer in layers for node in layer.biases}
    return replace(recipe, biases={**recipe.biases, **biases}, nibbles=nibbles)


def _from_least_loss(recipe: Recipe, layers: list[Nibbles], trials: Trials) -> list[Nibbles]:
    """By the noise that each adds to the answers alone, for each byte that it saves."""

    def noise(each: Recipe) -> float:
        return sum(10 ** (-verdict.snr_db / 10) for verdict in trials.verdicts(each))

    before = noise(recipe)
    # An apparent gain is only noise, so it counts as a small loss.
    added = {each: max(noise(_with(recipe, [each])) - before, before / 100) for each in layers}
    return sorted(layers, key=lambda each: added[each] / each.weights.size)
