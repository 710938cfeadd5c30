"""Splits a rewritten graph into layers and chains, for each RAM limit."""

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import cached_property
from itertools import groupby, takewhile

from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.control import repeats
from microtune.planning.allowance import allowances, least_allowance, paying_allowance
from microtune.planning.chains import ChainFinder
from microtune.planning.choice import leanest_kernels
from microtune.planning.identity import ChainOutline
from microtune.planning.limits import Room, state_bytes
from microtune.planning.problem import Build, ChainSlots, Problem, Slot
from microtune.planning.segments import Segment, Segments
from microtune.planning.task import LayerTasks
from microtune.program.memory import Footprint, Lifetimes
from microtune.targets.target import Target

_LEAST_STACK_BYTES, _TYPICAL_STACK_BYTES, _CHAINED_STACK_BYTES = 256, 400, 448
# Packing leaves gaps, so chains are cut with each of these shares of the arena left spare.
_MARGINS = (0, 0.01, 0.02, 0.035, 0.05, 0.07, 0.1, 0.14, 0.2)
_MOST_KERNELS_BUILT = 200  # The search for the smallest build tries no more cuts after these.


def _footprints(lifetimes: Lifetimes, outer_bytes: int = 0) -> Iterator[tuple[Node, Footprint]]:
    """Of each node that needs a kernel. One in a body also has all that is live around that."""
    for node in lifetimes.steps:
        footprint = lifetimes.footprint(node)
        live_bytes = outer_bytes + footprint.live_bytes
        if not node.bodies:
            yield node, replace(footprint, live_bytes=live_bytes)
        blocks = node.options.get("blocks")
        for body in node.bodies:
            yield from _footprints(Lifetimes(body), live_bytes + (blocks.nbytes if blocks else 0))


class Layout:
    def __init__(
        self,
        name: str,
        graph: Graph,
        target: Target,
        io_in_arena: bool,
        chains: Set[ChainOutline] | None = None,
    ) -> None:
        """If `chains` are given, it makes no others."""
        self.name, self.graph, self._target, self._chains = name, graph, target, chains
        self._lifetimes = Lifetimes(graph, io_in_arena)
        self._footprints = dict(_footprints(self._lifetimes))
        self._tasks, self.state_bytes = LayerTasks(target), state_bytes(graph)

    @cached_property
    def least_arena_bytes(self) -> int:
        """No choice of kernels needs less. Finding this builds and estimates nothing."""
        return self._finder.least_bytes(self._least_alone)

    def may_fit(self, room: Room) -> bool:
        arena = room.arena_bytes(self.graph, _LEAST_STACK_BYTES)
        return self._whole_bytes <= arena or self.least_arena_bytes <= arena

    def may_fit_whole(self, room: Room) -> bool:
        """Whether there may be room to run every layer alone, with no chains."""
        return max(self._least_alone) <= room.arena_bytes(self.graph, _LEAST_STACK_BYTES)

    @cached_property
    def _least_alone(self) -> list[int]:
        return [
            max((self._footprints[node].bytes_with(0) for node in nodes), default=0)
            for nodes in self._within.values()
        ]

    @cached_property
    def _within(self) -> dict[Node, list[Node]]:
        """The nodes with kernels that each step runs: itself, or those in its bodies."""
        return {
            step: [node for node in (step, *repeats(step)) if node in self._footprints]
            for step in self._lifetimes.steps
        }

    @property
    def _whole_bytes(self) -> int:
        return max(footprint.bytes_with(None) for footprint in self._footprints.values())

    @cached_property
    def _finder(self) -> ChainFinder:
        segments = Segments(self._lifetimes, self.graph.outputs, self._target)
        return ChainFinder(segments, self._tasks, self._chains)

    @cached_property
    def _slots_by_step(self) -> list[list[Slot]]:
        def slots(step: Node, nodes: list[Node]) -> list[Slot]:
            times = {step: 1} | repeats(step)
            return [
                Slot(node, node, step, self._tasks.of(node), self._footprints[node], times[node])
                for node in nodes
            ]

        return [slots(*item) for item in self._within.items()]

    @cached_property
    def _slots(self) -> list[Slot]:
        return [slot for slots in self._slots_by_step for slot in slots]

    @cached_property
    def _least_unchained(self) -> int:
        return max(min(map(slot.bytes_with, slot.task.front)) for slot in self._slots)

    def modest_problem(self, room: Room) -> Problem | None:
        """Whole layers with a modest allowance for scratch, if the room has more than that."""
        arena = least_allowance(self._whole_bytes, self._target)
        room_bytes = room.arena_bytes(self.graph, _TYPICAL_STACK_BYTES)
        if room.limits.max_ram or arena >= room_bytes:
            return None
        sizes = allowances(arena, room_bytes)
        arena = paying_allowance(sizes, self._slots)
        problem = Problem(self.name, self.graph, room, self._slots, arena, math.inf, False)
        return replace(problem, allowances=sizes)

    def problems(self, room: Room) -> Iterator[Iterator[Problem]]:
        """Series of alternative problems. Within one, each is cut for less RAM than the last."""
        if modest := self.modest_problem(room):
            yield iter([replace(modest, is_tight=True)])
        elif self.may_fit(room):
            # A kernel with an array on the stack takes that much from the arena of every other.
            fronts = (estimate for slot in self._slots for estimate in slot.task.front)
            for stack in sorted({0, *(estimate.stack_bytes for estimate in fronts)}, reverse=True):
                arena = room.arena_bytes(self.graph, _CHAINED_STACK_BYTES + stack)
                budgets = (arena * (1 - margin) for margin in _MARGINS)
                cuts = (self._finder.cuts(self._slots_by_step, budget, stack) for budget in budgets)
                found = takewhile(lambda segments: segments is not None, cuts)
                chained = (segments for segments, _ in groupby(found) if segments)
                if (
                    room.arena_bytes(self.graph, _LEAST_STACK_BYTES + stack)
                    >= self._least_unchained
                ):
                    whole = room.arena_bytes(self.graph, _TYPICAL_STACK_BYTES + stack)
                    yield iter([self._problem([], room, whole, stack)])
                yield (self._problem(segments, room, arena, stack) for segments in chained)

    def smallest_build(self, room: Room) -> tuple[Problem, Build]:
        """Tries the cuts for the least arena, and for larger ones that might pack better."""
        found: dict[tuple[Segment, ...], tuple[Problem, Build]] = {}
        arena, least_ram = self.least_arena_bytes, math.inf
        while arena + self.state_bytes + _LEAST_STACK_BYTES < least_ram:
            is_whole = arena >= self._least_unchained
            segments = [] if is_whole else self._finder.cuts(self._slots_by_step, arena, 0)
            if segments is not None and tuple(segments) not in found:
                problem = self._problem(segments, room, arena, 0)
                found[tuple(segments)] = problem, (build := leanest_kernels(problem))
                least_ram = min(least_ram, build.library.ram_bytes)
            if is_whole or len(found) * len(self._slots) > _MOST_KERNELS_BUILT:
                break
            arena += math.ceil(_MARGINS[1] * (arena + _LEAST_STACK_BYTES))
        return min(found.values(), key=lambda pair: pair[1].library.ram_bytes)

    def _problem(self, segments: list[Segment], room: Room, arena: float, stack: int) -> Problem:
        chains = list(map(self._chain_slots, segments))
        inside = {step for segment in segments for step in range(segment.first, segment.last + 1)}
        whole = (slots for step, slots in enumerate(self._slots_by_step) if step not in inside)
        layers = [slot for slots in whole for slot in slots]
        for segment in segments:
            if last := segment.finish:
                after = self._lifetimes.bytes_before(segment.last + 1) + last.inputs[0].nbytes
                layers.append(Slot(last, last, last, self._tasks.of(last), Footprint(after)))
        cycles = sum(segment.cycles for segment in segments)
        graph = self._cut(segments) if segments else self.graph
        return Problem(self.name, graph, room, layers, arena, stack, True, chains, cycles)

    def _chain_slots(self, segment: Segment) -> ChainSlots:
        chain, slots = segment.chain, []
        for stage, bands, inner in zip(
            chain.stages, segment.sweeps.bands, segment.inner_bytes, strict=False
        ):
            task, calls = self._finder.task_of(stage, bands), stage.rows if stage.one_row else 1
            footprint = Footprint(segment.outer_bytes + int(inner))
            slots.append(Slot(stage.layer, stage.node, chain.node, task, footprint, calls))
        return ChainSlots(chain, segment.sweeps.pace, segment.outer_bytes, slots)

    def _cut(self, segments: Sequence[Segment]) -> Graph:
        """The graph with a node for each chain. A view takes no step, and goes where it is used."""
        steps = list(self._lifetimes.steps)
        replacements: dict[Node, list[Node]] = {}
        for segment in segments:
            replacements |= {node: [] for node in steps[segment.first : segment.last + 1]}
            replacements[steps[segment.first]] = [
                segment.chain.node,
                *filter(None, [segment.finish]),
            ]
        views = {
            node.output: node for node in self.graph.nodes if node not in self._lifetimes.steps
        }
        nodes: list[Node] = []

        def view_for(tensor: Tensor) -> None:
            if view := views.pop(tensor, None):
                view_for(view.inputs[0])
                nodes.append(view)

        for node in (new for step in steps for new in replacements.get(step, [step])):
            for tensor in node.inputs:
                view_for(tensor)
            nodes.append(node)
        for tensor in self.graph.outputs:
            view_for(tensor)
        return replace(self.graph, nodes=tuple(nodes))
