"""Every run of steps that could be a chain, with the memory that it would take at each pace."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microtune.model.graph import Node, Tensor
from microtune.ops.running import in_two_parts
from microtune.planning.identity import ChainOutline
from microtune.planning.stages import is_image, running_stage, stage_of
from microtune.planning.sweeps import Pace, Sweeps
from microtune.program.chain import Chain, LineBuffer, Stage
from microtune.program.memory import Footprint, Lifetimes
from microtune.program.packing import Block, aligned
from microtune.targets.target import Target
from microtune.targets.work import CALL, ops


@dataclass(frozen=True, eq=False)
class Segment:
    first: int
    last: int
    sweeps: Sweeps  # It may go on past this segment's stages.
    buffers: dict[Tensor, LineBuffer]
    parks: bool
    overlaps: dict[Tensor, int]
    outer_bytes: int  # Of the whole tensors in the arena while it runs.
    inner_bytes: np.ndarray  # For each stage, of the line buffers and parked rows.
    cycles: float  # Of calling and moving, beyond the kernels' own.
    finish: Node | None  # What follows, if it ends in running totals.

    @cached_property
    def least_bytes(self) -> int:
        return self.outer_bytes + int(self.inner_bytes.max())

    @property
    def outline(self) -> ChainOutline:
        count = self.last - self.first + 1
        output = self.sweeps.stages[count - 1].layer.output
        return ChainOutline(output.shape, count, self.sweeps.pace, self.parks)

    @cached_property
    def chain(self) -> Chain:
        count = self.last - self.first + 1
        stages, ends = self.sweeps.stages[:count], self.sweeps.ends[:count]
        return Chain(tuple(stages), tuple(ends), self.buffers, self.parks, self.overlaps)


class Segments:
    def __init__(self, lifetimes: Lifetimes, outputs: tuple[Tensor, ...], target: Target) -> None:
        self.step_cycles, self.byte_cycles = target.cycles(CALL), target.cycles(ops(copy=1))
        self.lifetimes, self.nodes = lifetimes, list(lifetimes.steps)
        self.stages = list(map(stage_of, self.nodes))
        self.tails = list(map(self._tail, self.nodes))
        self.kept = {lifetimes.owners.get(tensor, tensor) for tensor in outputs}

    def _tail(self, node: Node) -> tuple[Stage, Node] | None:
        image = self.lifetimes.owners.get(node.inputs[0], node.inputs[0])
        parts = in_two_parts(node, image) if is_image(image) and image.data is None else None
        return (running_stage(parts[0]), parts[1]) if parts else None

    def starting_at(self, first: int, pace: Pace, longest: int) -> Iterator[Segment]:
        """From the shortest."""
        if (stage := self.stages[first]) and pace.band < stage.rows:
            growing = _Growing(self, first, Sweeps(pace, stage.rows))
            for step in range(first, min(first + longest, len(self.nodes))):
                stage, finish = self.stages[step], None
                if not stage and (tail := self.tails[step]):
                    stage, finish = tail
                if not stage or not growing.add(stage):
                    return
                yield from growing.segments(finish)
                if finish:
                    return


class _Growing:
    """A segment that is lengthened a step at a time."""

    def __init__(self, owner: Segments, first: int, sweeps: Sweeps) -> None:
        self._lifetimes, self._kept = owner.lifetimes, owner.kept
        self._step_cycles, self._byte_cycles = owner.step_cycles, owner.byte_cycles
        self._first, self._last, self._sweeps = first, first - 1, sweeps
        self._readers = defaultdict[Tensor, list[int]](list)
        self._read_whole: set[Block | None] = set()
        self._buffers: dict[Tensor, LineBuffer] = {}
        self._outer = self._lifetimes.bytes_before(first)
        self._inner: dict[bool, list[int]] = {False: [], True: []}  # By whether rows are parked.
        self._lasting = {False: 0, True: 0}
        self._calls, self._moves = 0.0, 0.0

    def add(self, stage: Stage) -> bool:
        sweeps, lifetimes, number = self._sweeps, self._lifetimes, len(self._sweeps.stages)
        for tensor in stage.layer.inputs:
            owner = lifetimes.owners.get(tensor, tensor)
            if tensor not in stage.reads or owner is not tensor:
                if owner in sweeps.writers:  # It would have to be whole before this stage starts.
                    return False
                self._read_whole.add(lifetimes.block_of(tensor))
        is_tail_of_nothing = not stage.has_rows and stage.layer.inputs[0] not in sweeps.writers
        if is_tail_of_nothing or not sweeps.add(stage):
            return False
        self._last += 1
        self._calls += self._step_cycles * (stage.rows if stage.one_row else sweeps.calls[-1])
        output = stage.layer.output
        if lifetimes.block_of(output) or not stage.has_rows:
            self._outer += aligned(output.nbytes)
        for inner in self._inner.values():
            inner.append(0)
        for tensor in stage.reads:
            self._readers[tensor].append(number)
            block = lifetimes.block_of(tensor)
            is_done = block and block.last == self._last and tensor not in self._kept
            if is_done and tensor in sweeps.writers:
                self._keep_only_lines(sweeps.line_buffer(tensor, self._readers[tensor]))
        return True

    def _keep_only_lines(self, buffer: LineBuffer) -> None:
        self._buffers[buffer.tensor] = buffer
        self._outer -= aligned(buffer.tensor.nbytes)
        if kept := buffer.kept_bytes:
            each_move = self._step_cycles + self._byte_cycles * kept
            self._moves += self._sweeps.calls[buffer.first] * each_move
            self._lasting[False] += aligned(buffer.nbytes)
            self._lasting[True] += aligned(kept)
        for parks in (True,) if kept else (False, True):
            for number in range(buffer.first, buffer.last + 1):
                self._inner[parks][number] += aligned(buffer.nbytes)

    def segments(self, finish: Node | None) -> Iterator[Segment]:
        overlaps, saved = self._best_overlap()
        for parks in (False, True) if self._moves else (False,):
            yield Segment(
                self._first,
                self._last,
                self._sweeps,
                dict(self._buffers),
                parks,
                overlaps,
                self._outer - saved,
                np.array(self._inner[parks]) + self._lasting[parks],
                self._calls + self._moves * (1 + parks),
                finish,
            )

    def _best_overlap(self) -> tuple[dict[Tensor, int], int]:
        """The last output may replace an input that the chain consumes. With the bytes saved."""
        stage, best = self._sweeps.stages[-1], (dict[Tensor, int](), 0)
        output = self._lifetimes.block_of(stage.layer.output) if stage.has_rows else None
        for tensor, readers in self._readers.items() if output else ():
            block = self._lifetimes.block_of(tensor)
            is_consumed = block and block.last <= self._last and block not in self._read_whole
            if block and output and is_consumed and tensor not in self._sweeps.writers:
                gap = self._sweeps.overlap_gap(tensor, readers, len(self._sweeps.stages) - 1)
                saved = -Footprint(0, output.size, block.size).bytes_with(gap)
                best = ({tensor: gap}, saved) if saved > best[1] else best
        return best
