"""What is left to decide once the graph and the room are settled: a kernel for each slot."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from microtune.kernels.schedule import Config, Estimate
from microtune.model.convolution import CONVOLUTION_KINDS
from microtune.model.graph import Graph, Node, Tensor
from microtune.planning.limits import Room
from microtune.planning.sweeps import Pace
from microtune.planning.task import LayerTask
from microtune.program.call import Call
from microtune.program.chain import Chain
from microtune.program.chain_call import chain_call
from microtune.program.control import calls_of
from microtune.program.library import Library, stack_bytes_of
from microtune.program.memory import Footprint
from microtune.program.packing import aligned
from microtune.program.residence import with_resident_weights

# How much faster one kernel's estimate must be than another's, for the gain to be believed.
CLEAR_GAIN, _CLEAR_GAIN_WITHIN_A_FAMILY = 1.1, 1.02


@dataclass(frozen=True, eq=False)
class Slot:
    """One kernel to choose: a whole layer's, or a stage's."""

    layer: Node
    node: Node  # What the kernel is built for: the layer, or one row of it.
    step: Node  # What runs it: the layer, its chain, or the IF or WHILE that holds it.
    task: LayerTask
    footprint: Footprint  # What else is in the arena while it runs.
    calls: int = 1  # Of `node`, to make the layer.

    def bytes_with(self, estimate: Estimate) -> int:
        return self.footprint.bytes_with(estimate.overlap_gap) + aligned(estimate.scratch_bytes)


@dataclass(frozen=True, eq=False)
class ChainSlots:
    chain: Chain
    pace: Pace
    outer_bytes: int  # Of the arena, outside the chain's own scratch.
    slots: list[Slot]

    @property
    def node(self) -> Node:
        return self.chain.node

    def call(self, configs: Sequence[Config], arena_bytes: float) -> Call:
        calls = [s.task.call(config, s.node) for s, config in zip(self.slots, configs, strict=True)]
        return chain_call(self.chain, calls, arena_bytes - self.outer_bytes)


@dataclass(frozen=True)
class Option:
    config: Config
    cost: float  # In cycles, or in proportion to them.
    estimate: Estimate


# For each slot, what it could be. Slots that are alike should be given the very same list.
Costs = Mapping[Slot, Sequence[Option]]


@dataclass(frozen=True)
class Build:
    library: Library
    configs: dict[Node, Config]  # By layer. Empty for the untuned build.
    cost: float = 0


@dataclass(frozen=True, eq=False)
class Problem:
    name: str
    graph: Graph  # As it will run.
    room: Room
    layers: list[Slot]  # Those that run whole.
    arena_bytes: float  # What any one slot may take.
    stack_bytes: float  # The largest array that a kernel may keep on the stack.
    is_tight: bool  # Memory may be short, so slow kernels are worth weighing too.
    chains: Sequence[ChainSlots] = ()
    chain_cycles: float = 0  # What the chains cost beyond their kernels.
    favourites: Mapping[Node, Config] = field(default_factory=dict)  # The default build's kernels.
    allowances: Sequence[int] = ()  # With no limit, arenas that resident weights may pay for.

    @cached_property
    def slots(self) -> list[Slot]:
        return self.layers + [slot for chain in self.chains for slot in chain.slots]

    @cached_property
    def slot_of(self) -> dict[Node, Slot]:
        return {slot.node: slot for slot in self.layers}

    @cached_property
    def least_cycles(self) -> float:
        """A lower bound, which ignores gaps in the arena and limits on flash."""

        def fastest(slot: Slot) -> float:
            fitting = list(filter(self.admits([slot]), slot.task.front)) or slot.task.front
            return slot.calls * fitting[0].cycles

        return self.chain_cycles + sum(map(fastest, self.slots))

    @property
    def is_short_of_ram(self) -> bool:
        """Whether it has chains, or a layer with no room for its fastest kernel."""
        fastest = (self.admits([slot])(slot.task.front[0]) for slot in self.slots)
        return self.is_tight and (bool(self.chains) or not all(fastest))

    def costs_by_rule(self) -> Costs:
        @cache
        def options(
            task: LayerTask, calls: int, favourite: Config | None, cached_share: float
        ) -> list[Option]:
            configs = task.shortlist + (task.fallbacks if self.is_tight else [])

            def cycles(config: Config) -> float:
                """No kernel may win by waits that the cache takes away from them all."""
                own, memory = task.estimate(config).cycles, self.room.target.memory
                if cached_share:
                    own += cached_share * (
                        task.waits(configs[0], memory) - task.waits(config, memory)
                    )
                return own

            return [
                Option(
                    config,
                    calls * cycles(config) * _doubt(config, favourite),
                    task.estimate(config),
                )
                for config in configs
            ]

        cached = self._cached_shares if self.is_tight else {}
        return {
            s: options(s.task, s.calls, self.favourites.get(s.layer), cached.get(s, 0))
            for s in self.slots
        }

    @cached_property
    def _cached_shares(self) -> dict[Slot, float]:
        """The share of a recurrent layer's steps that find their weights in the cache."""
        layers = (slot for slot in self.layers if slot.node.kind in CONVOLUTION_KINDS)
        weights, calls = {slot: slot.node.inputs[1] for slot in layers}, Counter[Tensor]()
        for slot, tensor in weights.items():
            calls[tensor] += slot.calls
        cache_bytes = self.room.target.memory.data_cache_bytes
        return {s: 1 - 1 / max(calls[t], 1) for s, t in weights.items() if t.nbytes <= cache_bytes}

    def admits(self, slots: Sequence[Slot]) -> Callable[[Estimate], bool]:
        """Whether a kernel would fit in any of these slots."""
        return lambda estimate: (
            estimate.stack_bytes <= self.stack_bytes
            and any(slot.bytes_with(estimate) <= self.arena_bytes for slot in slots)
        )

    def build(self, chosen: Mapping[Slot, Option], arena_bytes: float) -> Build:
        """The packer works harder until the arena is within `arena_bytes` and the room."""
        calls = {slot.node: slot.task.call(chosen[slot].config, slot.node) for slot in self.layers}
        for chain in self.chains:
            calls[chain.node] = chain.call([chosen[s].config for s in chain.slots], arena_bytes)
        ordered = calls_of(self.graph, calls)
        goal = min(
            arena_bytes, self.room.arena_bytes(self.graph, stack_bytes_of(self.graph, ordered))
        )
        return Build(
            self.room.library(self.name, self.graph, ordered, goal),
            {slot.layer: option.config for slot, option in chosen.items()},
            self.chain_cycles + sum(option.cost for option in chosen.values()),
        )

    def with_resident_weights(self, build: Build, arena_bytes: float) -> Build:
        """Copies often-read weights to whatever the chosen kernels leave of such an arena."""
        room, old = self.room, build.library
        arena_bytes = min(arena_bytes, room.arena_bytes(self.graph, old.stack_bytes))
        if calls := with_resident_weights(old.plan, room.target.memory, arena_bytes):
            new = room.library(self.name, self.graph, calls, arena_bytes)
            return replace(build, library=new) if room.holds(new) else build
        return build


def _doubt(config: Config, favourite: Config | None) -> float:
    """A margin for the estimates' error, on every kernel except the default build's."""
    if favourite is None or config == favourite:
        return 1
    return _CLEAR_GAIN_WITHIN_A_FAMILY if config.schedule == favourite.schedule else CLEAR_GAIN
