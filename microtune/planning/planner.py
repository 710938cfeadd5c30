"""From a model and its limits to a problem with a first guess, or to a refusal that is true."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from microtune.boards.profile import Board
from microtune.errors import DoesNotFitError
from microtune.model.graph import Graph
from microtune.planning.chain_task import ChainTask
from microtune.planning.choice import choose
from microtune.planning.layout import LEAST_STACK_BYTES, Layout
from microtune.planning.limits import Limits, Room, weight_bytes
from microtune.planning.problem import Build, Problem, Slot
from microtune.planning.task import LayerTask, Task
from microtune.program.control import untuned_calls
from microtune.program.library import Library
from microtune.rewrites.pipeline import can_grow, rewrite
from microtune.version import RELEASE

_LIMIT_STEP = 0.01  # Between the limits that are tried, in the search for the smallest.


@dataclass(frozen=True)
class Plan:
    imported: Graph
    problem: Problem
    first_guess: Build
    release: int

    @cached_property
    def tasks(self) -> list[Task]:
        """Each is left only the candidates that would fit, with its first guess first."""
        slots = defaultdict[LayerTask, list[Slot]](list)
        for slot in self.problem.layers:
            if slot.task.is_tunable:
                slots[slot.task].append(slot)
        for task, its_slots in slots.items():
            task.nodes = [slot.node for slot in its_slots]
            task.restrict(self.first_guess.configs[task.nodes[0]], self.problem.admits(its_slots))
        chains: dict[str, ChainTask] = {}
        for chain in self.problem.chains:
            new = ChainTask(
                chain, self.problem, [self.first_guess.configs[s.layer] for s in chain.slots]
            )
            if (same := chains.setdefault(new.id, new)) is not new:
                same.chains.append(chain)
                same.nodes.append(chain.node)
        order = {node: position for position, node in enumerate(self.problem.graph.all_nodes)}
        return sorted([*slots, *chains.values()], key=lambda task: order[task.nodes[0]])


def prepare(graph: Graph, board: Board, limits: Limits | None = None, name: str = "model") -> Plan:
    return Planner(graph, board, name).plan(limits or Limits())


def untuned_build(graph: Graph, board: Board, limits: Limits, name: str) -> Build:
    """TVM's plain loop nests, on the graph as it was imported."""
    room = Room(board, limits, graph)
    room.check_least(0, weight_bytes(graph))
    library = Library(
        name, graph, board.target, untuned_calls(graph), io_in_arena=limits.io_in_arena
    )
    if not room.holds(library):
        raise room.refusal(library.ram_bytes, library.flash_bytes, library)
    return Build(library, {})


class Planner:
    """One model on one board. With an earlier `release`, it uses only the rewrites that one had."""

    def __init__(
        self, graph: Graph, board: Board, name: str, release: int = RELEASE, may_chain: bool = True
    ) -> None:
        self._imported, self._board, self._name, self._release = graph, board, name, release
        self._may_chain = may_chain
        self._layouts: dict[tuple[str, bool], Layout] = {}

    def plan(self, limits: Limits) -> Plan:
        room = Room(self._board, limits, self._imported)
        room.check_least(0, 0)  # Before any work, in case even its buffers are too large.
        weights = weight_bytes(self._layout("rewritten", limits).graph)
        room.check_least(0, weights)
        if plan := self._fitting(room):
            return plan
        room.check_least(self._least_arena_bytes(limits), weights)
        ram, smallest = self.smallest(limits)
        if room.holds(smallest.first_guess.library):
            return replace(smallest, problem=replace(smallest.problem, room=room))
        raise self._refusal(room, ram, smallest.first_guess.library)

    def attempt(self, limits: Limits) -> Plan | None:
        """Without the search for the smallest build, which a refusal takes."""
        return self._fitting(Room(self._board, limits, self._imported))

    def smallest(self, limits: Limits) -> tuple[int, Plan]:
        """The lowest --max-ram that works, with flash to spare, and what it gives.

        No limit below the bound can work, and those above it are tried in small steps. `plan` falls
        back on this one, so every limit that it fits works.
        """
        limit = self._least_arena_bytes(limits) + self._room(limits).state_bytes + LEAST_STACK_BYTES
        while not (
            plan := self._fitting(self._room(replace(limits, max_ram=limit, max_flash=None)))
        ):
            limit += math.ceil(_LIMIT_STEP * limit)
        return plan.first_guess.library.ram_bytes, plan

    def _room(self, limits: Limits) -> Room:
        """On a board that is large enough for anything."""
        large = self._board.model_copy(update={"ram_bytes": None, "flash_bytes": None})
        return Room(large, limits, self._imported)

    def _refusal(self, room: Room, ram: int, smallest: Library) -> DoesNotFitError:
        if ram > room.ram_bytes and smallest.flash_bytes <= room.flash_bytes:
            return room.refusal(ram, smallest.flash_bytes, smallest)
        max_ram = room.limits.max_ram if ram <= room.ram_bytes else None
        starved = self._room(replace(room.limits, max_ram=max_ram, max_flash=1))
        libraries = [plan.first_guess.library for group in self._plans(starved) for plan in group]
        fitting = [each for each in libraries if each.ram_bytes <= starved.ram_bytes] or [smallest]
        return room.refusal(ram, min(each.flash_bytes for each in fitting), smallest)

    def _fitting(self, room: Room) -> Plan | None:
        for group in self._plans(room):
            if fitting := [plan for plan in group if room.holds(plan.first_guess.library)]:
                return min(fitting, key=lambda plan: plan.first_guess.cost)
        return None

    def _plans(self, room: Room) -> Iterator[list[Plan]]:
        for layout in self._each_layout(room.limits):
            if layout.may_fit(room):
                for group in layout.problems(room):
                    yield [
                        Plan(self._imported, p, choose(p, p.costs_by_rule()), self._release)
                        for p in group
                    ]

    def _least_arena_bytes(self, limits: Limits) -> int:
        return min(layout.least_arena_bytes for layout in self._each_layout(limits))

    def _each_layout(self, limits: Limits) -> Iterator[Layout]:
        """From the fastest. Some rewrites buy speed with memory, so the last has none."""
        yield self._layout("rewritten", limits)
        if can_grow(self._imported):
            yield self._layout("frugal", limits)
        yield self._layout("imported", limits)

    def _layout(self, kind: str, limits: Limits) -> Layout:
        if (key := (kind, limits.io_in_arena)) not in self._layouts:
            graph = self._imported
            if kind != "imported":
                graph = rewrite(graph, may_grow=kind == "rewritten", release=self._release)
            target = self._board.target
            self._layouts[key] = Layout(
                self._name, graph, target, limits.io_in_arena, self._may_chain
            )
        return self._layouts[key]
