"""A verdict on each of a model's answers."""

from collections.abc import Sequence

import numpy as np

from microtune.accuracy.fidelity import Fidelity, Verdict
from microtune.model.graph import Graph, Tensor


def answers(graph: Graph) -> list[Tensor]:
    """The outputs. A detector's list changes its order, so it goes by the boxes and scores in."""
    producers, found = graph.producers(), list[Tensor]()
    for output in graph.outputs:
        node = producers.get(output)
        is_listed = node and node.kind == "DETECTION_POSTPROCESS"
        found.append(
            node.inputs[min(node.outputs.index(output), 1)] if node and is_listed else output
        )
    return found


class Judge:
    """`graph` is the float model, and `result` a quantised one."""

    def __init__(self, graph: Graph, result: Graph) -> None:
        pairs = list(zip(answers(graph), answers(result), strict=True))
        # Rare large samples would hide the ordinary ones, which are therefore judged alone too.
        self._all, self._ordinary = (
            [Fidelity(graph, old, new.scale) for old, new in pairs] for _ in range(2)
        )

    def add(
        self, values: Sequence[np.ndarray], expected: Sequence[np.ndarray], is_rare: np.ndarray
    ) -> None:
        """Real values, with a row for each sample."""
        for number, (ours, theirs) in enumerate(zip(values, expected, strict=True)):
            self._all[number].add(ours, theirs)
            if not is_rare.all():
                self._ordinary[number].add(ours[~is_rare], theirs[~is_rare])

    def verdicts(self) -> list[Verdict]:
        sides = self._all, self._ordinary
        return [worst([each.verdict() for each in both]) for both in zip(*sides, strict=True)]


def worst(verdicts: Sequence[Verdict]) -> Verdict:
    return min(verdicts, key=lambda each: (not each.is_lost, each.is_sound, each.snr_db))
