"""The nest of elementwise layers. Its micro-kernel makes a run: elements that are evenly spaced.

Neighbouring axes along which the operands broadcast alike are merged. An image of 16x16x48 times
a factor for each channel then has two axes, and a run may follow either:

    axis   count   steps: image, factors, output
     0      256           48       0       48      the factor is held in a register
     1       48            1       1        1

    for (i = 0; i < 48; i++) run(&image[i], &factors[i], &output[i], constants);

The layer's scales are in `constants`, so layers that differ only in those share their code.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import ClassVar, NamedTuple

from microtune.kernels.schedule import Description, Domains, Facts, Knobs, Schedule
from microtune.model.graph import Node, Tensor
from microtune.model.quantization import activation_range
from microtune.ops.expressions import fused_activation
from microtune.ops.operator import in_place
from microtune.targets.work import CALL, TURN, Work, flash_lookups, flash_reads, ops
from microtune.tir.kernel import SAME_ADDRESS, Expr, Kernel, Routine
from microtune.tir.loops import LoopBuilder

FEWEST_ELEMENTS = 16  # A smaller layer is left to its plain loops.
_NEST_BYTES, _CONSTANT_BYTES = 160, 32


def has_only(node: Node, dtype: str) -> bool:
    return all(tensor.dtype == dtype for tensor in (*node.inputs, node.output))


def is_layer(node: Node, dtype: str, *kinds: str) -> bool:
    return node.kind in kinds and has_only(node, dtype) and node.output.size >= FEWEST_ELEMENTS


def is_int8_layer(node: Node, *kinds: str) -> bool:
    return is_layer(node, "int8", *kinds)


def output_range(node: Node) -> tuple[int, int]:
    return activation_range(fused_activation(node), node.output)


class Run(NamedTuple):
    length: int
    steps: tuple[int, ...]  # In elements, for each operand and then the output. 0 holds it.

    @property
    def moving(self) -> int:
        """How many of its pointers move."""
        return sum(map(bool, self.steps))


def runs_of(shapes: Sequence[Sequence[int]]) -> list[Run]:
    """The merged axes of operands with these shapes, from the outermost."""
    whole = max(map(len, shapes))
    columns = zip(*([1] * (whole - len(shape)) + list(shape) for shape in shapes), strict=True)
    axes = [(max(sizes), [size > 1 for size in sizes]) for sizes in columns if max(sizes) > 1]
    runs, sizes = list[Run](), [1] * (len(shapes) + 1)
    for varies, group in itertools.groupby(reversed(axes), key=lambda axis: [*axis[1], True]):
        length = math.prod(size for size, _ in group)
        steps = tuple(size * moves for size, moves in zip(sizes, varies, strict=True))
        runs.insert(0, Run(length, steps))
        sizes = [
            size * length if moves else size for size, moves in zip(sizes, varies, strict=True)
        ]
    return runs


@contextmanager
def each_start(code: LoopBuilder, runs: Sequence[Run], tensors: int) -> Iterator[list[Expr]]:
    """Repeat the body along all the runs, with the place that each tensor has reached."""
    starts: list[Expr] = [0] * tensors
    with ExitStack() as loops:
        for run in runs:
            index = loops.enter_context(code.loop(run.length))
            starts = [start + index * step for start, step in zip(starts, run.steps, strict=True)]
        yield starts


class Elementwise(Schedule):
    """Knobs: the `axis` that runs follow, and how many elements to `unroll` for each turn."""

    unrolls: ClassVar[Sequence[int]] = (1, 4, 8, 12)

    @property
    def operands(self) -> Sequence[Tensor]:
        """Those that have an element for each output, or broadcast to that."""
        return self.node.inputs

    @abstractmethod
    def tables(self, code: LoopBuilder) -> list[Expr]:
        """The micro-kernel's arguments after the operands and the output."""

    @abstractmethod
    def routine(self, run: Run, unroll: int) -> Routine: ...

    @abstractmethod
    def element_work(self, run: Run) -> Work: ...

    @property
    def table_bytes(self) -> int:
        return _CONSTANT_BYTES

    def can_follow(self, run: Run) -> bool:
        """A compiler makes vectors only of neighbours."""
        return run.steps[-1] == 1 or not self.has_vectors

    @property
    def has_vectors(self) -> bool:
        return bool(self.target.isa.vector_bytes) or "mve" in self.target.features

    @cached_property
    def runs(self) -> list[Run]:
        return runs_of([tensor.shape for tensor in self.operands])

    def facts(self) -> Facts:
        return {"has_constant": any(tensor.is_constant for tensor in self.operands)}

    def domains(self) -> Domains:
        axes = [axis for axis, run in enumerate(self.runs) if self.can_follow(run)]
        return {"axis": axes, "unroll": self.unrolls}

    def shortlist(self) -> list[Knobs]:
        return [knobs for knobs in self.space() if knobs["unroll"] == 1 or not self.has_vectors]

    def describe(self, knobs: Knobs) -> Description:
        run, unroll, size = self.runs[knobs["axis"]], knobs["unroll"], self.node.output.size
        each, written = self.element_work(run), unroll + run.length % unroll
        stepping = ops(alu=run.moving if unroll > 1 else 1)  # Single accesses step their pointers.
        turn = unroll * each.looped(4 * each.operations * unroll) + stepping + TURN
        code_bytes = _NEST_BYTES + round(6 * each.operations * written)
        constants = sum(tensor.nbytes for tensor in self.operands if tensor.is_constant)
        lookups = size if self.table_bytes > _CONSTANT_BYTES else 1
        waits = flash_reads(constants) + flash_lookups(self.table_bytes, lookups)
        return Description(
            size / unroll * turn + size // run.length * CALL + waits,
            0,
            code_bytes + self.table_bytes + constants,
            self._overlap_gap(run) if in_place(self.node) else None,
            code_bytes=code_bytes,
        )

    def build(self, knobs: Knobs) -> Kernel:
        code, run = LoopBuilder(), self.runs[knobs["axis"]]
        arrays = [code.tensor(tensor) for tensor in (*self.operands, self.node.output)]
        tables, others = self.tables(code), [each for each in self.runs if each is not run]
        with each_start(code, others, len(arrays)) as starts:
            pointers = (array.at(start) for array, start in zip(arrays, starts, strict=True))
            code.call(self.routine(run, knobs["unroll"]), *pointers, *tables)
        inputs = (tensor for tensor in in_place(self.node) if tensor in self.operands)
        return code.finish(dict.fromkeys(inputs, self._overlap_gap(run)))

    def _overlap_gap(self, run: Run) -> int:
        """Only runs along the last axis go through memory in order."""
        return 0 if run.steps[-1] == 1 else SAME_ADDRESS
