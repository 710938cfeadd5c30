"""The fewest and cheapest parts that have to be wider than the rest, to keep the answers.

Everything starts in float, which is sure to do. Parts then go down a type at a time while the goal
is still met: the costliest layers first, so that they get most of the error that is allowed. A
list that fails as a whole is tried again by halves, so k culprits take about 2k log n trials.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from microtune.accuracy.fidelity import Verdict
from microtune.model.graph import Node, Tensor
from microtune.quantizer import costs
from microtune.quantizer.conversion import converted
from microtune.quantizer.judging import worst
from microtune.quantizer.loops import turns_of
from microtune.quantizer.precision import FLOAT, WIDTHS, Part, Precision, is_layer
from microtune.quantizer.recipe import Recipe
from microtune.quantizer.trials import Trials

_MOST_TRIALS = 300  # After these, the parts that are left stay as they are.
_RESERVE_DB = 0.5  # What the layers leave for the other operators.

_Unit = tuple[Part, ...]  # Parts that have one type, such as the turns of a loop.


@dataclass(frozen=True)
class Widened:
    recipe: Recipe
    narrower: dict[Part, Verdict]  # What came of giving a part the next type down.

    @property
    def work(self) -> float:
        return costs.work(converted(self.recipe).graph)


def widened(
    recipe: Recipe,
    goals_db: Sequence[float | None],
    trials: Trials,
    count_done: Callable[[int, int], None],
) -> Widened:
    """An output that has no goal in decibels only has to stay sound."""
    search = _Search(recipe, goals_db, trials)
    units = _units(recipe)
    layers = [unit for unit in units if isinstance(unit[0], Node) and is_layer(unit[0])]
    others = [unit for unit in units if unit not in layers]
    turns = turns_of(recipe.graph)
    layers.sort(key=lambda u: -sum(turns[n] * costs.products(n) for n in u if isinstance(n, Node)))
    narrower = WIDTHS[WIDTHS.index(recipe.base) : -1]
    rounds = [(dtype, chosen) for dtype in reversed(narrower) for chosen in (layers, others)]
    done, total = 0, len(units) * (len(narrower) + 1)
    for dtype, chosen in rounds:
        search.begin_round(of_layers=chosen is layers)
        for settled in search.narrow(chosen, dtype):
            count_done(done := done + settled, total)
    for unit in units:
        search.tidy(unit)
        count_done(done := done + 1, total)
    return Widened(search.recipe, search.failures)


def _units(recipe: Recipe) -> list[_Unit]:
    """In running order."""
    graph, units = recipe.graph, defaultdict[Hashable, list[Part]](list)
    variables = (node.output for node in graph.nodes if node.kind == "ASSIGN_VARIABLE")
    precision = Precision(graph, recipe.base)
    parts: list[Part] = [*graph.inputs, *dict.fromkeys(variables), *graph.nodes]
    for part in parts:
        if precision.is_free(part) and part not in recipe.pins:
            key = part if isinstance(part, Tensor) else (part.indices, part.kind, part.output.size)
            units[key].append(part)
    return list(map(tuple, units.values()))


class _Search:
    def __init__(self, recipe: Recipe, goals_db: Sequence[float | None], trials: Trials) -> None:
        wishes = {part: FLOAT for unit in _units(recipe) for part in unit}
        self.recipe, self.failures = replace(recipe, wishes=wishes), dict[Part, Verdict]()
        self._trials, self._left = trials, _MOST_TRIALS
        self._goals_db, self._best = goals_db, trials.verdicts(self.recipe)
        self._reserve_db, self._before = 0.0, list[Verdict]()

    def begin_round(self, of_layers: bool) -> None:
        """A score that hardly varies is not worth a wider layer, but is worth a wider sigmoid."""
        self._reserve_db = _RESERVE_DB if of_layers else 0
        self._before = [] if of_layers else self._trials.verdicts(self.recipe)

    def narrow(self, units: Sequence[_Unit], dtype: str) -> Iterator[int]:
        """Yields how many units it has just settled."""
        if not units:
            return
        changed = self._with(units, dtype)
        missed = self._missed(changed, self._reserve_db)
        if missed and len(units) > 1 and self._left:
            middle = len(units) // 2
            yield from self.narrow(units[:middle], dtype)
            yield from self.narrow(units[middle:], dtype)
            return
        if not missed:
            self.recipe = changed
        elif len(units) == 1 and self._left:
            self.failures |= dict.fromkeys(units[0], worst(missed))
        yield len(units)

    def tidy(self, unit: _Unit) -> None:
        """A small part between wider ones may cost more in conversions than it saves."""
        if isinstance(unit[0], Tensor):
            # An input may have failed only for being rounded once, where it was rounded twice.
            changed = self._with([unit], self.recipe.base)
            if not self._missed(changed, -1):
                self.recipe = changed
        neighbours = _types_around(self.recipe, unit)
        for dtype in WIDTHS[WIDTHS.index(self.recipe.types[unit[0]]) + 1 :]:
            if dtype in neighbours:
                changed = self._with([unit], dtype)
                before, after = (costs.work(converted(x).graph) for x in (self.recipe, changed))
                if after < before and not self._missed(changed, 0):
                    self.recipe = changed

    def _with(self, units: Sequence[_Unit], dtype: str) -> Recipe:
        wishes = {part: dtype for unit in units for part in unit}
        return replace(self.recipe, wishes={**self.recipe.wishes, **wishes})

    def _missed(self, recipe: Recipe, reserve_db: float) -> list[Verdict]:
        """The answers that fall short."""
        if recipe.types == self.recipe.types:
            return []
        if not self._left:
            return self._best
        self._left -= 1
        verdicts = enumerate(self._trials.verdicts(recipe))
        return [found for number, found in verdicts if not self._meets(number, found, reserve_db)]

    def _meets(self, number: int, found: Verdict, reserve_db: float) -> bool:
        """If the user's pins put the goal out of reach, the best that they allow is the goal."""
        best, goal_db = self._best[number], self._goals_db[number]
        if best.is_sound and not found.is_sound:
            return False
        if goal_db is None:
            return True
        if (
            self._before
            and found.quiet_db < min(goal_db, self._before[number].quiet_db - 3) + reserve_db
        ):
            return False
        return found.snr_db >= min(goal_db, best.snr_db - 1) + reserve_db


def _types_around(recipe: Recipe, unit: _Unit) -> set[str]:
    """Those of the parts that write what it reads, or read what it writes."""
    tensors = {t for part in unit for t in _tensors(part) if not t.is_constant}
    return {dtype for part, dtype in recipe.types.items() if not tensors.isdisjoint(_tensors(part))}


def _tensors(part: Part) -> tuple[Tensor, ...]:
    return (part,) if isinstance(part, Tensor) else (*part.inputs, *part.outputs)
