"""Plans a model within its limits, or refuses it and names the least limits that work."""

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from functools import cache, cached_property

from microtune.boards.profile import Board
from microtune.errors import DoesNotFitError
from microtune.model.graph import Graph
from microtune.planning.chain_task import ChainTask
from microtune.planning.external_flash import choose_for_board, spilled, spilling
from microtune.planning.fused_tables import with_fused_tables
from microtune.planning.identity import ChainOutline
from microtune.planning.layout import Layout
from microtune.planning.limits import Limits, Room, weight_bytes
from microtune.planning.problem import Build, Problem, Slot
from microtune.planning.ram_weights import with_weights_in_ram
from microtune.planning.task import LayerTask, Task
from microtune.program.control import untuned_calls
from microtune.program.library import Library
from microtune.rewrites.pipeline import can_grow, has_views, rewrite
from microtune.rewrites.signals import has_signals, with_signals_turned

# A problem is built only if its lower bound beats the best so far by this factor.
_WORTH_BUILDING = 1.005


@dataclass(frozen=True)
class Plan:
    imported: Graph
    problem: Problem
    first_guess: Build

    @cached_property
    def tasks(self) -> list[Task]:
        """Each is left only the candidates that would fit, with its first guess first."""
        slots = defaultdict[LayerTask, list[Slot]](list)
        for slot in self.problem.layers:
            if slot.task.is_tunable:
                slots[slot.task].append(slot)
        guesses = self.first_guess.configs
        layers = [
            task.for_search({s.node: guesses[s.node] for s in its}, self.problem.admits(its))
            for task, its in slots.items()
        ]
        chains: dict[str, ChainTask] = {}
        for chain in self.problem.chains:
            new = ChainTask(chain, self.problem, [guesses[slot.layer] for slot in chain.slots])
            if (same := chains.setdefault(new.id, new)) is not new:
                same.chains.append(chain)
                same.nodes.append(chain.node)
        order = {node: position for position, node in enumerate(self.problem.graph.all_nodes)}
        return sorted([*layers, *chains.values()], key=lambda task: order[task.nodes[0]])


def prepare(graph: Graph, board: Board, limits: Limits | None = None, name: str = "model") -> Plan:
    return Planner(graph, board, name).plan(limits or Limits())


def untuned_build(graph: Graph, board: Board, limits: Limits, name: str) -> Build:
    """TVM's plain loop nests, on the graph as it was imported."""
    room = Room(board, limits, graph)
    room.check_least(0, weight_bytes(graph))
    library = room.library(name, graph, untuned_calls(graph))
    sizes = {key: len(key[1]) for key in library.constant_keys}
    library = library.with_places(spilling(library, room, sizes))
    if not room.holds(library):
        raise room.refusal(library.ram_bytes, library.flash_bytes, library)
    return Build(library, {})


def _with_ram_spent(plan: Plan) -> Plan:
    if not plan.problem.room.limits.max_ram:
        return plan
    build = with_weights_in_ram(plan.problem, plan.problem.costs_by_rule(), plan.first_guess)
    return replace(plan, first_guess=build)


class Planner:
    """Plans one model on one board, for any limits. Its plans share their estimates and kernels."""

    def __init__(
        self, graph: Graph, board: Board, name: str, chains: Set[ChainOutline] | None = None
    ) -> None:
        self._imported, self._board, self._name, self._chains = graph, board, name, chains
        self._layout, self.attempt = cache(self._new_layout), cache(self._attempt)

    def with_only(self, chains: Set[ChainOutline]) -> "Planner":
        return Planner(self._imported, self._board, self._name, chains)

    def plan(self, limits: Limits) -> Plan:
        plan = self._unfused(limits)
        return replace(plan, first_guess=with_fused_tables(plan.problem, plan.first_guess))

    def _unfused(self, limits: Limits) -> Plan:
        room = Room(self._board, limits, self._imported)
        room.check_least(0, 0)  # Before any work, in case even its buffers are too large.
        weights = weight_bytes(self._layout("rewritten", limits.io_in_arena).graph)
        room.check_least(0, weights)
        if plan := self.attempt(limits):
            return plan
        room.check_least(min(each.least_arena_bytes for each in self._layouts(limits)), weights)
        smallest = self.smallest(limits)
        problem = replace(smallest.problem, room=room)
        build = spilled(problem, problem.costs_by_rule(), smallest.first_guess)
        if room.holds(build.library):
            return _with_ram_spent(self._given_more(replace(smallest, first_guess=build), room))
        raise self._refusal(room, build.library)

    def _attempt(self, limits: Limits) -> Plan | None:
        """The fastest plan that fits. Unlike `plan`, it does not fall back on the smallest."""
        room, best = Room(self._board, limits, self._imported), None
        layouts = self._layouts(limits)
        first = next(layouts)
        if limits.max_ram or limits.max_flash:
            best = self._default_within(room, first)
        elif modest := first.modest_problem(room):
            best = self._better(None, modest)
        if not best or limits.max_ram:
            best = self._search(first, room, best)
        for layout in layouts:
            if best and (layout.graph is self._imported or not best.problem.is_short_of_ram):
                break
            best = self._search(layout, room, best)
        return best and _with_ram_spent(best)

    def _default_within(self, room: Room, layout: Layout) -> Plan | None:
        """The plan for no limits, if it fits. So a limit that it meets never slows the model."""
        unlimited = replace(room.limits, max_ram=None, max_flash=None)
        runs_whole = layout.modest_problem(Room(self._board, unlimited, self._imported))
        if not layout.may_fit(room) or (runs_whole and not layout.may_fit_whole(room)):
            return None
        default = self.attempt(unlimited)
        if not default or not room.holds(default.first_guess.library):
            return None
        favouring = replace(default.problem, favourites=default.first_guess.configs)
        return self._given_more(replace(default, problem=favouring), room)

    def _given_more(self, plan: Plan, room: Room) -> Plan:
        """Keeps the plan's chains, and takes faster kernels if the larger room allows."""
        problem = replace(plan.problem, room=room, is_tight=True)
        if room.limits.max_ram or plan.problem.room.limits.max_ram:
            arena_bytes = room.arena_bytes(problem.graph, plan.first_guess.library.stack_bytes)
            problem = replace(problem, arena_bytes=arena_bytes)
        return self._better(replace(plan, problem=problem), problem) or plan

    def _search(self, layout: Layout, room: Room, best: Plan | None) -> Plan | None:
        """Gaps in the arena can force slower kernels than estimated, so several cuts are built."""

        def could_win(cycles: float) -> bool:
            return not best or cycles * _WORTH_BUILDING < best.first_guess.cost

        for series in layout.problems(room):
            for problem in series:
                if could_win(problem.least_cycles):
                    best = self._better(best, problem)
                if not could_win(problem.least_cycles):
                    break  # The rest of the series has less memory to plan with.
        return best

    def _better(self, best: Plan | None, problem: Problem) -> Plan | None:
        build = choose_for_board(problem, problem.costs_by_rule())
        if problem.room.holds(build.library) and (not best or build.cost < best.first_guess.cost):
            return Plan(self._imported, problem, build)
        return best

    def smallest(self, limits: Limits) -> Plan:
        """The plan with the least RAM. `plan` falls back on it, so its size is a working limit."""
        room = self._unbounded(replace(limits, max_ram=1, max_flash=None))
        first, *others = self._layouts(limits)
        least = first.least_arena_bytes + first.state_bytes
        found = [first.smallest_build(room)]
        for layout in others:
            # The imported graph has the first one's chains, so it needs a lower bound to win.
            best = min(build.library.ram_bytes for _, build in found)
            to_beat = least if layout.graph is self._imported else best
            if layout.least_arena_bytes + layout.state_bytes < to_beat:
                found.append(layout.smallest_build(room))
        problem, build = min(found, key=lambda pair: pair[1].library.ram_bytes)
        return Plan(self._imported, problem, build)

    def _unbounded(self, limits: Limits) -> Room:
        """On a board that is large enough for anything."""
        large = self._board.model_copy(update={"ram_bytes": None, "flash_bytes": None})
        return Room(large, limits, self._imported)

    def _refusal(self, room: Room, smallest: Library) -> DoesNotFitError:
        ram, flash = smallest.ram_bytes, smallest.flash_bytes
        if ram <= room.ram_bytes or flash > room.flash_bytes:
            max_ram = room.limits.max_ram if ram <= room.ram_bytes else None
            starved = self._unbounded(replace(room.limits, max_ram=max_ram, max_flash=1))
            series = (s for layout in self._layouts(room.limits) for s in layout.problems(starved))
            problems = filter(None, (next(each, None) for each in series))
            built = (choose_for_board(each, each.costs_by_rule()).library for each in problems)
            sizes = (each.flash_bytes for each in built if each.ram_bytes <= starved.ram_bytes)
            flash = min([flash, *sizes])
        return room.refusal(ram, flash, smallest)

    def _layouts(self, limits: Limits) -> Iterator[Layout]:
        """From the fastest. Some rewrites buy speed with memory, so the last has none."""
        fastest = self._layout("rewritten", limits.io_in_arena).graph
        leaner = {"without views": has_views(fastest), "frugal": can_grow(self._imported)}
        for kind in ("rewritten", *filter(leaner.__getitem__, leaner)):
            yield (layout := self._layout(kind, limits.io_in_arena))
            if has_signals(layout.graph):
                yield self._layout(kind, limits.io_in_arena, is_turned=True)
        yield self._layout("imported", limits.io_in_arena)

    def _new_layout(self, kind: str, io_in_arena: bool, is_turned: bool = False) -> Layout:
        graph = self._imported
        if is_turned:
            graph = with_signals_turned(self._layout(kind, io_in_arena).graph)
        elif kind != "imported":
            graph = rewrite(graph, may_grow=kind != "frugal", with_views=kind == "rewritten")
        return Layout(self._name, graph, self._board.target, io_in_arena, self._chains)
