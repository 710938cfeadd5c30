"""Trying a recipe, in simulation, on a part of the samples that is held in memory."""

from collections.abc import Sequence

import numpy as np

from microtune.accuracy.fidelity import Verdict
from microtune.model.graph import Graph
from microtune.quantizer.batches import Batch
from microtune.quantizer.conversion import converted
from microtune.quantizer.judging import Judge, answers
from microtune.quantizer.recipe import Recipe
from microtune.quantizer.simulation import Simulator


class Trials:
    """`graph` gives the right answers. A recipe may be for a rewritten one."""

    def __init__(self, graph: Graph, batches: Sequence[Batch], simulator: Simulator) -> None:
        self._graph, self._batches, self._simulator = graph, batches, simulator
        self._expected = [found for _, found in simulator.run(graph, batches, answers(graph))]
        self.held_out = sum(int(batch.is_held_out.sum()) for batch in batches)

    def verdicts(self, recipe: Recipe, only_held_out: bool = False) -> list[Verdict]:
        conversion = converted(recipe)
        judge = Judge(self._graph, conversion.graph)
        runs = self._simulator.run(conversion, self._batches, answers(conversion.graph))
        for (batch, values), expected in zip(runs, self._expected, strict=True):
            rows = batch.is_held_out if only_held_out else np.ones_like(batch.is_rare)
            if rows.any():
                judge.add(
                    [x[rows] for x in values], [x[rows] for x in expected], batch.is_rare[rows]
                )
        return judge.verdicts()
