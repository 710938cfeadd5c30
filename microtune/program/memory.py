"""The static memory plan: where each tensor and each kernel's scratch lives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.registry import OPERATORS
from microtune.program.call import Call
from microtune.program.packing import Block, aligned, by_step, pack
from microtune.tir.kernel import SAME_ADDRESS


@dataclass(frozen=True)
class Place:
    area: Literal["input", "output", "state", "arena"]
    position: int  # Which input, output or state tensor; in the arena, an offset.


@dataclass(frozen=True)
class MemoryPlan:
    calls: tuple[Call, ...]  # Without the views that need no copy.
    places: dict[Tensor, Place]
    scratch: dict[Call, Place]
    blocks: tuple[Block, ...]
    arena_bytes: int

    def bytes_in_use(self) -> list[int]:
        """At each step, how much of the arena holds something."""
        totals = []
        for live in by_step(self.blocks, len(self.calls)):
            total = end = 0
            for block in sorted(live, key=lambda block: block.offset):
                total += max(block.offset + block.size - max(block.offset, end), 0)
                end = max(end, block.offset + block.size)
            totals.append(total)
        return totals

    def nodes_reaching_past(self, offset: float) -> set[Node]:
        """The nodes that run while something lies beyond that offset in the arena."""
        return {
            call.node
            for block in self.blocks
            if block.offset + block.size > offset
            for call in self.calls[max(block.first, 0) : block.last + 1]
        }


@dataclass(frozen=True)
class Footprint:
    """The tensors in the arena while a node runs."""

    live_bytes: int
    output_bytes: int = 0
    dying_bytes: int = 0  # Of an input that nothing reads later, so the output could replace it.

    def bytes_with(self, overlap_gap: int | None) -> int:
        if overlap_gap is None:
            return self.live_bytes
        shared = min(self.dying_bytes, self.output_bytes - aligned(max(overlap_gap, 0)))
        return self.live_bytes - max(shared, 0)


class Lifetimes:
    """When each tensor needs memory, whichever kernels are chosen."""

    def __init__(self, graph: Graph, io_in_arena: bool = False) -> None:
        self.fixed = {tensor: Place("input", i) for i, tensor in enumerate(graph.inputs)}
        self.fixed |= {tensor: Place("output", i) for i, tensor in enumerate(graph.outputs)}
        self.fixed |= {tensor: Place("state", i) for i, tensor in enumerate(graph.state)}
        self.fixed |= {t: self.fixed[t.view[0]] for n in graph.nodes for t in n.outputs if t.view}
        nodes, self.owners = _merge_views(graph.nodes, self.fixed)
        self.steps = {node: step for step, node in enumerate(nodes)}
        self.blocks: dict[Tensor, Block] = {}
        edges = {
            t: self.fixed.pop(t).area for t in list(self.fixed) if io_in_arena and not t.is_state
        }
        for tensor in graph.inputs if io_in_arena else ():
            self.blocks[tensor] = Block(tensor.name, aligned(tensor.nbytes), -1, 0)
        for node, step in self.steps.items():
            for tensor in (*node.inputs, *node.outputs):
                owner = self.owners.get(tensor, tensor)
                if owner not in self.fixed and not owner.is_constant:
                    self.blocks.setdefault(
                        owner, Block(owner.name, aligned(owner.nbytes), step, step)
                    ).last = step
        for tensor, area in edges.items():
            if area == "output" and tensor in self.blocks:  # It outlasts the last step.
                self.blocks[tensor].last = len(nodes)
        self._by_step = by_step(self.blocks.values(), len(nodes))

    def bytes_before(self, step: int) -> int:
        """Of the tensors that are in the arena as a step starts."""
        return sum(
            b.size for live in self._by_step[step : step + 1] for b in live if b.first < step
        )

    def block_of(self, tensor: Tensor) -> Block | None:
        return self.blocks.get(self.owners.get(tensor, tensor))

    def footprint(self, node: Node) -> Footprint:
        step, output = self.steps[node], self.block_of(node.output)
        sources = node.inputs if OPERATORS[node.kind].is_elementwise else node.inputs[:1]
        blocks = filter(None, map(self.block_of, sources))
        dying = max((block.size for block in blocks if block.last == step), default=0)
        return Footprint(
            sum(block.size for block in self._by_step[step]), output.size if output else 0, dying
        )


def plan_memory(graph: Graph, calls: Sequence[Call], goal: float, io_in_arena: bool) -> MemoryPlan:
    """`goal` is the size of arena that is small enough."""
    lifetimes = Lifetimes(graph, io_in_arena)
    places, blocks, owners = lifetimes.fixed, lifetimes.blocks, lifetimes.owners
    kept = [call for call in calls if call.node in lifetimes.steps]
    for step, call in enumerate(kept):
        _allow_overlaps(call, step, lifetimes.block_of)
    scratch = {
        call: Block("scratch", aligned(call.function.scratch_bytes), step, step)
        for step, call in enumerate(kept)
        if call.function.scratch_bytes
    }

    blocks |= _resident_blocks(kept)
    everything = [*blocks.values(), *scratch.values()]
    arena_bytes = pack(everything, len(kept), goal)
    places |= {tensor: Place("arena", block.offset) for tensor, block in blocks.items()}
    places |= {tensor: places[owner] for tensor, owner in owners.items() if owner in places}
    scratch_places = {call: Place("arena", block.offset) for call, block in scratch.items()}
    return MemoryPlan(tuple(kept), places, scratch_places, tuple(everything), arena_bytes)


def _resident_blocks(calls: Sequence[Call]) -> dict[Tensor, Block]:
    """What a call's setup makes lasts until the last kernel that is given it."""
    blocks: dict[Tensor, Block] = {}
    for step, call in enumerate(calls):
        for copy in (each.node.output for each in call.setup):
            blocks[copy] = Block(copy.name, aligned(copy.nbytes), step, step)
        for argument in call.kernel.arguments:
            if isinstance(argument, Tensor) and argument in blocks:
                blocks[argument].last = step
    return blocks


def _merge_views(
    nodes: Sequence[Node], fixed: dict[Tensor, Place]
) -> tuple[list[Node], dict[Tensor, Tensor]]:
    """The nodes that must run, and the tensor whose memory each view shares.

    Where a view is one of the model's outputs, its owner's place in `fixed` becomes that buffer.
    """
    kept, owners = [], dict[Tensor, Tensor]()
    for node in nodes:
        source, view = node.inputs[0], node.output
        owner = owners.get(source, source)
        can_share = OPERATORS[node.kind].is_view and source.data is None and not view.is_state
        if not can_share or (view in fixed and owner in fixed):
            kept.append(node)
            continue
        owners[view] = owner
        if view in fixed:
            fixed[owner] = fixed[view]
    return kept, owners


def _allow_overlaps(call: Call, step: int, block_of: Callable[[Tensor], Block | None]) -> None:
    output = block_of(call.node.output)
    if not output or output.first != step:
        return
    for tensor, gap in call.kernel.overlaps.items():
        block = block_of(tensor)
        # One block may come in twice, as a view of itself that is read in another order.
        uses = [other for other in call.node.inputs if block_of(other) is block]
        if (
            block
            and block.last == step
            and all(call.kernel.overlaps.get(use) == gap for use in uses)
        ):
            output.overwrites[block] = gap if gap == SAME_ADDRESS else aligned(gap)
