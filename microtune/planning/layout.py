"""One rewritten graph, as the problems that it poses for any amount of memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from microtune.model.graph import Graph, Node, Tensor
from microtune.planning.chains import ChainFinder
from microtune.planning.limits import Room
from microtune.planning.problem import ChainSlots, Problem, Slot
from microtune.planning.segments import Segment, Segments
from microtune.planning.task import LayerTasks
from microtune.program.memory import Footprint, Lifetimes
from microtune.targets.target import Target

# With no limit given, speed may cost at most this much RAM beyond the tensors.
_MODEST_SCRATCH_BYTES, _COMPUTER_SCRATCH_BYTES = 11 * 1024, 512 * 1024
LEAST_STACK_BYTES, _TYPICAL_STACK_BYTES, _CHAINED_STACK_BYTES = 256, 400, 448
# The cuts cannot foresee the packer's gaps. Where they do not fit, these shares are left spare.
_MARGINS = (0, 0.015, 0.04, 0.1)


def _footprints(lifetimes: Lifetimes, outer_bytes: int = 0) -> Iterator[tuple[Node, Footprint]]:
    """Of each node that needs a kernel. One in a body also has all that is live around that."""
    for node in lifetimes.steps:
        footprint = lifetimes.footprint(node)
        live_bytes = outer_bytes + footprint.live_bytes
        if not node.bodies:
            yield node, replace(footprint, live_bytes=live_bytes)
        for body in node.bodies:
            yield from _footprints(Lifetimes(body), live_bytes)


class Layout:
    def __init__(
        self, name: str, graph: Graph, target: Target, io_in_arena: bool, may_chain: bool
    ) -> None:
        self.name, self.graph, self._target = name, graph, target
        self._may_chain = may_chain and not any(node.bodies for node in graph.nodes)
        self._lifetimes = Lifetimes(graph, io_in_arena)
        self._footprints = dict(_footprints(self._lifetimes))
        self._tasks = LayerTasks(target)

    @cached_property
    def least_arena_bytes(self) -> int:
        """No choice of kernels needs less. Finding this builds and estimates nothing."""
        alone = [footprint.bytes_with(0) for footprint in self._footprints.values()]
        return self._finder.least_bytes(alone) if self._may_chain else max(alone)

    def may_fit(self, room: Room) -> bool:
        arena = room.arena_bytes(LEAST_STACK_BYTES)
        return self._whole_bytes <= arena or self.least_arena_bytes <= arena

    @property
    def _whole_bytes(self) -> int:
        return max(footprint.bytes_with(None) for footprint in self._footprints.values())

    @cached_property
    def _finder(self) -> ChainFinder:
        return ChainFinder(Segments(self._lifetimes, self.graph.outputs), self._tasks)

    @cached_property
    def _slots(self) -> list[Slot]:
        steps = {
            node: step for step in self.graph.nodes for b in step.bodies for node in b.all_nodes
        }
        return [self._slot(*item, steps.get(item[0])) for item in self._footprints.items()]

    def _slot(self, node: Node, footprint: Footprint, step: Node | None = None) -> Slot:
        return Slot(node, node, step or node, self._tasks.of(node), footprint)

    @cached_property
    def _least_unchained(self) -> int:
        return max(min(map(slot.bytes_with, slot.task.front)) for slot in self._slots)

    def problems(self, room: Room) -> Iterator[list[Problem]]:
        """Groups to try in turn. The problems of a group are rivals, of which the fastest wins."""
        arena = room.arena_bytes(_TYPICAL_STACK_BYTES)
        is_small = self._target.is_microcontroller
        modest = self._whole_bytes + (
            _MODEST_SCRATCH_BYTES if is_small else _COMPUTER_SCRATCH_BYTES
        )
        is_plentiful = not room.limits.max_ram and modest < arena
        if is_plentiful and not room.limits.max_flash:
            yield [Problem(self.name, self.graph, room, self._slots, modest, math.inf, False)]
        # A kernel with an array on the stack takes that much from the arena of every other.
        fronts = (estimate for slot in self._slots for estimate in slot.task.front)
        stacks = sorted({0, *(estimate.stack_bytes for estimate in fronts)})
        whole = [
            Problem(
                self.name,
                self.graph,
                room,
                self._slots,
                min(arena - stack, modest) if is_plentiful else arena - stack,
                stack,
                True,
            )
            for stack in stacks
            if room.arena_bytes(LEAST_STACK_BYTES + stack) >= self._least_unchained
        ]
        if is_plentiful or not self._may_chain:
            yield whole
            return
        for margin in _MARGINS:
            chained = (self._chained(room, stack, margin) for stack in stacks)
            yield [*whole, *filter(None, chained)]
            whole = []

    def _chained(self, room: Room, stack: int, margin: float) -> Problem | None:
        arena = room.arena_bytes(_CHAINED_STACK_BYTES + stack)
        segments = self._finder.cuts(self._slots, arena * (1 - margin), stack)
        if not segments:
            return None
        chains = list(map(self._chain_slots, segments))
        inside = {step for segment in segments for step in range(segment.first, segment.last + 1)}
        layers = [slot for step, slot in enumerate(self._slots) if step not in inside]
        for segment in segments:
            if segment.finish:
                after = (
                    self._lifetimes.bytes_before(segment.last + 1) + segment.finish.inputs[0].nbytes
                )
                layers.append(self._slot(segment.finish, Footprint(after)))
        cycles = sum(segment.cycles for segment in segments)
        return Problem(
            self.name, self._cut(segments), room, layers, arena, stack, True, chains, cycles
        )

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
