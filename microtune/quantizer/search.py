"""From the plain recipe to the cheapest one that keeps the answers.

1. Equalise channels and correct biases, where trials show a gain. Neither costs any time.
2. If an answer is still weak, widen some parts, with and without standardised edges.
3. Try the result with ranges that some samples did not set, and give it room if it needs that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from microtune.accuracy.fidelity import SOUND_DB, Verdict
from microtune.model.graph import Graph
from microtune.quantizer.batches import Batches
from microtune.quantizer.biases import corrected_biases
from microtune.quantizer.calibration import Calibration, calibrated
from microtune.quantizer.equalising import equalised
from microtune.quantizer.extents import Extents
from microtune.quantizer.nibbles import can_have_nibbles
from microtune.quantizer.pins import pins_for
from microtune.quantizer.portable.unsigned import BYTE_RANGE, is_byte
from microtune.quantizer.precision import Part
from microtune.quantizer.recipe import Recipe
from microtune.quantizer.simulation import Simulator
from microtune.quantizer.standardising import standardised
from microtune.quantizer.trials import Trials
from microtune.quantizer.widening import widened

# Other data will score a little differently, so both leave a margin above what counts as sound.
MENDED_UNDER_DB = SOUND_DB + 1
GOAL_DB = SOUND_DB + 4

Mend = Literal["equalised", "biases", "standardised", "widened"]

_EQUALISING_GAIN_DB = 1  # Its tensors can no longer be compared with the float model's.
_AMPLE_DB = 60
_HEADROOM = 1.5


@dataclass(frozen=True)
class Outcome:
    recipe: Recipe
    plain: Recipe
    plain_verdicts: list[Verdict]
    held_out: list[Verdict] | None
    held_out_samples: int
    mends: list[Mend]
    narrower: Mapping[Part, Verdict]  # As `Widened` has them.
    fitted: Extents  # The recipe's, without the samples that are held out.


class Progress(Protocol):
    def stage(self, description: str) -> None: ...

    def trials(self, done: int, total: int, best_us: float | None) -> None: ...


@dataclass(frozen=True)
class Request:
    """What the user gave."""

    model: Graph  # Checked.
    imported: Graph  # The same, as it was read.
    base: str
    operator_types: Mapping[int, str]
    batches: Batches
    progress: Progress
    all_in_four_bits: bool = False  # Then mending must leave those layers in int8.


class Search:
    """`graph` is the model, restated to be portable."""

    def __init__(self, request: Request, graph: Graph, simulator: Simulator) -> None:
        self._request, self._simulator = request, simulator
        model, batches = request.model, request.batches
        ends = zip((*model.inputs, *model.outputs), (*graph.inputs, *graph.outputs), strict=True)
        self._known_ranges = {new: BYTE_RANGE for old, new in ends if is_byte(old)}
        self._calibrations: dict[Graph, Calibration] = {}
        self._plain = self._recipe(graph, f"Measuring the tensors on {len(batches):,} samples")
        self.trials = Trials(graph, batches.for_trials(), simulator)
        self._plain_verdicts = self.trials.verdicts(self._plain)
        self._free, self._verdicts = self._improved_for_free()

    def goals_db(self) -> list[float | None]:
        """For each answer that needs mending."""
        return [GOAL_DB if _is_weak(verdict) else None for verdict in self._verdicts]

    def outcome(self, goals_db: Sequence[float | None]) -> Outcome:
        recipe, narrower = self._free, dict[Part, Verdict]()
        if any(goals_db):
            self._request.progress.stage("Finding the layers that need a wider type")
            found = [widened(recipe, goals_db, self.trials, self._count_done)]
            if graph := standardised(recipe.graph, self._calibrations[recipe.graph].fitted):
                other = self._recipe(graph, "Trying again with standardised inputs and outputs")
                other = self._corrected(other) if recipe.biases else other
                found.append(widened(other, goals_db, self.trials, self._count_done))
            best = min(found, key=lambda each: each.work)
            recipe, narrower = best.recipe, best.narrower
        recipe, held_out = self._on_new_data(recipe)
        done: dict[Mend, object] = {
            "equalised": self._free.graph is not self._plain.graph,
            "biases": recipe.biases,
            "standardised": recipe.graph is not self._free.graph,
            "widened": any(dtype != recipe.base for dtype in recipe.wishes.values()),
        }
        mends = [mend for mend, is_done in done.items() if is_done]
        return Outcome(
            recipe,
            self._plain,
            self._plain_verdicts,
            held_out,
            self.trials.held_out,
            mends,
            narrower,
            self._calibrations[recipe.graph].fitted,
        )

    def _recipe(self, graph: Graph, description: str) -> Recipe:
        self._request.progress.stage(description)
        self._calibrations[graph] = calibration = calibrated(
            graph, self._request.batches, self._simulator
        )
        pins = pins_for(graph, self._request.operator_types)
        if self._request.all_in_four_bits:
            pins = {node: "int8" for node in graph.nodes if can_have_nibbles(node)} | pins
        inputs = zip(graph.inputs, self._request.batches.samples.sources, strict=True)
        sounds = {tensor: first.full_scale for tensor, (first, *_) in inputs if first.full_scale}
        ranges = calibration.whole, self._known_ranges, sounds
        return Recipe(graph, self._request.base, *ranges, pins)

    def _count_done(self, done: int, total: int) -> None:
        self._request.progress.trials(done, total, None)

    def _corrected(self, recipe: Recipe) -> Recipe:
        extents = self._calibrations[recipe.graph].fitted
        return replace(recipe, biases=corrected_biases(recipe.graph, extents))

    def _improved_for_free(self) -> tuple[Recipe, list[Verdict]]:
        recipe, verdicts = self._plain, self._plain_verdicts
        if graph := equalised(recipe.graph, self._calibrations[recipe.graph].fitted):
            other = self._recipe(graph, "Trying it with equalised channels")
            found = self.trials.verdicts(other)
            if _score(found) > _score(verdicts, _EQUALISING_GAIN_DB):
                recipe, verdicts = other, found
        other = self._corrected(recipe)
        found = self.trials.verdicts(other)
        return (other, found) if _score(found) > _score(verdicts) else (recipe, verdicts)

    def _on_new_data(self, recipe: Recipe) -> tuple[Recipe, list[Verdict] | None]:
        """Tries the recipe with ranges that leave out the held-out samples, unlike the file's."""
        if not self.trials.held_out:
            return recipe, None

        def held_out(each: Recipe) -> list[Verdict]:
            twin = replace(each, extents=self._calibrations[each.graph].fitted)
            return self.trials.verdicts(twin, only_held_out=True)

        verdicts = held_out(recipe)
        if not all(verdict.is_sound for verdict in verdicts):
            roomy = replace(recipe, headroom=_HEADROOM)
            found = held_out(roomy)
            if _score(found) > _score(verdicts, 1) and not any(
                map(_is_weak, self.trials.verdicts(roomy))
            ):
                return roomy, found
        return recipe, verdicts


def _is_weak(verdict: Verdict) -> bool:
    return not verdict.is_sound or (verdict.changed is None and verdict.snr_db < MENDED_UNDER_DB)


def _score(verdicts: Sequence[Verdict], bonus_db: float = 0) -> tuple[int, float]:
    """How many answers are sound, and then their mean in decibels."""
    mean_db = np.mean([min(verdict.snr_db, _AMPLE_DB) for verdict in verdicts])
    return sum(verdict.is_sound for verdict in verdicts), float(mean_db) + bonus_db
