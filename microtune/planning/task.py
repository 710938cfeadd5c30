"""A task is what the search tunes: a chain, or all the layers that have the same kernels."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from microtune.files import digest
from microtune.kernels import orders
from microtune.kernels.c.plain import PlainLoops
from microtune.kernels.registry import schedules_for
from microtune.kernels.schedule import Bands, Config, Estimate, Knobs, Schedule
from microtune.model.graph import Graph, Node
from microtune.planning.identity import Workload, workload_name, workload_of
from microtune.planning.pareto import unbeaten
from microtune.program.call import Call
from microtune.targets.memory import MemoryCosts
from microtune.targets.target import Target
from microtune.targets.work import Work

_OTHER_GUESSES = 3


class Task(ABC):
    """Identical parts of a model, its `nodes`, share one."""

    def __init__(self, node: Node, target: Target, workload: Workload, *facts: object) -> None:
        """`facts` tell apart tasks that have the same geometry."""
        self.nodes, self.target, self.workload = [node], target, workload
        self.guesses: list[Config] = []  # What the first guess has for its nodes.
        self.id = digest(repr([workload, *facts]))

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    @property
    def name(self) -> str:
        return workload_name(self.workload)

    @property
    @abstractmethod
    def candidates(self) -> list[Config]:
        """What may be searched: the first guess, then the rest from the most promising."""

    @cached_property
    def other_guesses(self) -> list[Config]:
        """Candidates that would be best on a CPU that the estimates were not made for."""
        return []

    @cached_property
    def trial_node(self) -> Node:
        """What a trial runs."""
        return self.nodes[0]

    @abstractmethod
    def estimate(self, config: Config) -> Estimate: ...

    @abstractmethod
    def config_for(self, recorded: Config) -> Config | None:
        """A record's config for today's families, or None if it gives no correct kernel."""

    def code_digest(self, config: Config) -> str:
        """Of the code that a trial runs, without its constants."""
        parts = self.call(config, self.trial_node).parts
        routines = (routine.source for part in parts for routine in part.kernel.routines)
        return digest(*(part.function.body for part in parts), *routines)

    @abstractmethod
    def call(self, config: Config, node: Node) -> Call: ...


class LayerTask(Task):
    """One node's kernel. A node that no family has kernels for has only its plain loops."""

    def __init__(
        self, node: Node, target: Target, bands: Bands | None = None, is_plain: bool = False
    ) -> None:
        tiers = [] if is_plain else schedules_for(node, target, bands)
        self.bands, self.is_tunable = bands, bool(tiers)
        self._tiers: list[list[Schedule]] = [*tiers, [PlainLoops(node, target, bands)]]
        self._families = {family.name: family for tier in self._tiers for family in tier}
        self.first_tier = {family.name for family in self._tiers[0]}
        facts = {name: family.facts() for name, family in self._families.items()}
        super().__init__(node, target, workload_of(node), facts, node.options.get("shares_weights"))
        self._estimates: dict[Config, Estimate] = {}
        self._work: dict[Config, Work] = {}
        self._calls: dict[tuple[Config, Node], Call] = {}
        self._fits: Callable[[Estimate], bool] = lambda estimate: True

    @cached_property
    def shortlist(self) -> list[Config]:
        """The first tier's, from which the first guess comes where memory is plentiful."""
        return self._ranked(self._tiers[0], lambda family: family.shortlist())

    @cached_property
    def fallbacks(self) -> list[Config]:
        """The other tiers' shortlists."""
        others = (family for tier in self._tiers[1:] for family in tier)
        return self._ranked(others, lambda family: family.shortlist())

    @cached_property
    def whole_space(self) -> list[Config]:
        """Tier by tier, and within each from the best estimate."""
        return [
            config
            for tier in self._tiers
            for config in self._ranked(tier, lambda family: family.space(), every_order=True)
        ]

    @cached_property
    def front(self) -> list[Estimate]:
        """The shortlisted kernels that no other beats in both time and RAM."""

        def costs(each: Estimate) -> tuple[float, ...]:
            gap = math.inf if each.overlap_gap is None else each.overlap_gap
            return each.cycles, each.scratch_bytes, each.stack_bytes, gap

        return unbeaten(map(self.estimate, self.shortlist + self.fallbacks), costs)

    def for_search(
        self, guesses: Mapping[Node, Config], fits: Callable[[Estimate], bool]
    ) -> "LayerTask":
        """For those nodes, with only the candidates that fit. Other plans share this task."""
        task = copy.copy(self)
        task.nodes, task._fits = list(guesses), fits
        task.guesses = list(dict.fromkeys(guesses.values()))
        return task

    @cached_property
    def candidates(self) -> list[Config]:
        fitting = (c for c in self.whole_space if self._fits(self.estimate(c)))
        return list(dict.fromkeys([*self.guesses, *fitting]))

    @cached_property
    def other_guesses(self) -> list[Config]:
        wider = self.target.with_avx512
        best = LayerTask(self.nodes[0], wider, self.bands).shortlist if wider else []
        return [config for config in best[:_OTHER_GUESSES] if config in self.candidates]

    def _ranked(
        self,
        families: Iterable[Schedule],
        points: Callable[[Schedule], Iterable[Knobs]],
        every_order: bool = False,
    ) -> list[Config]:
        configs = (
            Config(family.name, ordered)
            for family in families
            for knobs in points(family)
            for ordered in orders.choices(family, knobs)[: None if every_order else 1]
        )
        estimates = {config: self.estimate(config) for config in configs}
        if self.nodes[0].options.get("shares_weights"):
            estimates = {c: e for c, e in estimates.items() if e.weight_bytes} or estimates
        return sorted(estimates, key=lambda c: (estimates[c].cycles, estimates[c].scratch_bytes))

    def estimate(self, config: Config) -> Estimate:
        if (found := self._estimates.get(config)) is None:
            family = self._families[config.schedule]
            found = self._estimates[config] = orders.estimate(family, config.knobs)
        return found

    def waits(self, config: Config, memory: MemoryCosts) -> float:
        """For the kernel's constants, if they were in that memory."""
        if config not in self._work:
            self._work[config] = orders.work(self._families[config.schedule], config.knobs)
        return self._work[config].waits(memory)

    def config_for(self, recorded: Config) -> Config | None:
        """Knobs that the family has lost are dropped. Those that it has gained are guessed."""
        if not (family := self._families.get(recorded.schedule)):
            return None
        configs = self.shortlist if family.name in self.first_tier else self.fallbacks
        typical = next((c.knobs for c in configs if c.schedule == family.name), recorded.knobs)
        knobs = {name: recorded.knobs.get(name, value) for name, value in typical.items()}
        return Config(family.name, knobs) if orders.accepts(family, knobs) else None

    @cached_property
    def trial_node(self) -> Node:
        """The first of the layers, with its state as ordinary buffers."""
        node = self.nodes[0]
        states = [tensor for tensor in (*node.inputs, *node.outputs) if tensor.is_state]
        buffers = {t: replace(t, data=None, is_state=False, view=None) for t in states}
        return node.substitute(buffers) if states else node

    def call(self, config: Config, node: Node) -> Call:
        if (config, node) not in self._calls:
            kernel = orders.build(self.family_for(config, node), config.knobs)
            self._calls[config, node] = Call.of(node, kernel)
        return self._calls[config, node]

    def family_for(self, config: Config, node: Node) -> Schedule:
        family = self._families[config.schedule]
        return family if node is family.node else type(family)(node, self.target, self.bands)


class LayerTasks:
    """Finds each node's task, and keeps one for all nodes that are alike."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._by_key: dict[Hashable, LayerTask] = {}
        self._by_node: dict[Node, LayerTask] = {}
        self._stages: dict[tuple[LayerTask, Bands], LayerTask] = {}

    def of(self, node: Node, is_plain: bool = False) -> LayerTask:
        if node not in self._by_node:
            new = LayerTask(node, self._target, None, is_plain)
            # Plain loops have no `facts`, so are never shared.
            key = new.id if new.is_tunable else node
            task = self._by_node[node] = self._by_key.setdefault(key, new)
            task.nodes += [node] * (task is not new)
        return self._by_node[node]

    def of_stage(self, node: Node, bands: Bands) -> LayerTask:
        """For the layer's kernels that make a band of rows at a time."""
        if (key := (self.of(node), bands)) not in self._stages:
            self._stages[key] = LayerTask(node, self._target, bands)
        return self._stages[key]


def tasks_of(graph: Graph, target: Target) -> list[LayerTask]:
    """Those that can be tuned, whatever the memory."""
    layers = (node for node in graph.all_nodes if not node.bodies)
    tasks = dict.fromkeys(map(LayerTasks(target).of, layers))
    return [task for task in tasks if task.is_tunable]
