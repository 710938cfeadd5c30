"""A chain as one C function, which goes through a table of steps and calls its stages' kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from microtune.c_text import render
from microtune.model.graph import Tensor, constant
from microtune.program.call import Call, Inner
from microtune.program.chain import Chain, LineBuffer, Move, Run, Stage, row_bytes
from microtune.program.module import Piece
from microtune.program.packing import Block, aligned, pack
from microtune.tir.kernel import BAND
from microtune.tir.loops import LoopBuilder

_MOVE = -1  # In the table, in place of a stage's number.


@dataclass(frozen=True, eq=False)
class ChainCall(Call):
    span: Tensor  # The argument that says which steps to run: from the first to past the last.
    pieces: tuple[Piece, ...]  # For each step, with stages numbered from 0.
    buffers: frozenset[Tensor]  # The tensors that lie in its scratch, a few rows at a time.


def chain_call(chain: Chain, calls: Sequence[Call], goal: float) -> ChainCall:
    """`calls` are the stages' kernels, and `goal` is the scratch that is small enough."""
    memory, node, code = _Memory(chain, calls, goal), chain.node, LoopBuilder()
    table, span = memory.table, constant("span", np.array([0, len(chain.steps)], np.int32))
    for tensor in (*node.inputs, *node.outputs, span):
        code.tensor(tensor)
    code.constant(table)
    kernel = code.finish(chain.overlaps)
    names = {tensor: f"tensor{i}" for i, tensor in enumerate((*node.inputs, *node.outputs))}
    table_type = f"{table.dtype}_t"
    parameters = [f"uint8_t *{name}" for name in names.values()]
    parameters += ["const int32_t *span", f"const {table_type} *steps"]
    parameters += ["uint8_t *scratch"] * bool(memory.size)
    inner = [
        Inner(call, memory.addresses(number, names), stage.layer.label)
        for number, (stage, call) in enumerate(zip(chain.stages, calls, strict=True))
    ]
    body = render(
        __package__,
        "chain.c",
        stages=zip(chain.stages, inner, strict=True),
        type=table_type,
        width=table.shape[1],
        has_moves=any(isinstance(step, Move) for step in chain.steps),
    )
    function = replace(
        kernel.lowered, parameters=tuple(parameters), body=body, scratch_bytes=memory.size
    )
    pieces = tuple(map(memory.piece, chain.steps))
    return ChainCall(
        node, kernel, function, span, pieces, frozenset(chain.buffers), inner=tuple(inner)
    )


class _Memory:
    """The chain's scratch, which holds line buffers, parked rows, and each stage's own scratch."""

    def __init__(self, chain: Chain, calls: Sequence[Call], goal: float) -> None:
        self._chain, self._calls, always = chain, calls, (0, len(calls) - 1)
        self._lines: dict[Tensor, Block] = {}
        self._parked: dict[Tensor, Block] = {}
        for tensor, buffer in chain.buffers.items():
            lasts = buffer.kept_bytes and not chain.parks
            lifetime = always if lasts else (buffer.first, buffer.last)
            self._lines[tensor] = Block("lines", aligned(buffer.nbytes), *lifetime)
            self._parked[tensor] = Block(
                "parked", aligned(buffer.kept_bytes) * chain.parks, *always
            )
        self._scratch = [
            Block("scratch", aligned(call.function.scratch_bytes), number, number)
            for number, call in enumerate(calls)
        ]
        blocks = (*self._lines.values(), *self._parked.values(), *self._scratch)
        self.size = pack([block for block in blocks if block.size], len(calls), goal)

    def _buffered(self, stage: Stage) -> list[Tensor]:
        return [t for t in (*stage.reads, stage.layer.output) if t in self._lines]

    def _row_zero(self, tensor: Tensor, step: Run) -> int:
        """Where the tensor's first row would be."""
        return self._lines[tensor].offset - step.origins[tensor] * row_bytes(tensor)

    def _place(self, buffer: LineBuffer, offset: int | None) -> int:
        block = (self._parked if offset is None else self._lines)[buffer.tensor]
        return block.offset + (offset or 0)

    @cached_property
    def table(self) -> np.ndarray:
        """A stage, its band and where its tensors would start; or a move's two ends and size."""
        rows = []
        for step in self._chain.steps:
            if isinstance(step, Move):
                places = (self._place(step.buffer, end) // 4 for end in (step.target, step.source))
                rows.append([_MOVE, *places, -(-step.nbytes // 4)])
            else:
                tensors = self._buffered(self._chain.stages[step.stage])
                rows.append([*step[:3], *(self._row_zero(tensor, step) // 4 for tensor in tensors)])
        width = max(map(len, rows))
        table = np.array([row + [0] * (width - len(row)) for row in rows], np.int32)
        return table.astype(np.int16) if np.abs(table).max() < 2**15 else table

    def addresses(self, number: int, names: dict[Tensor, str]) -> dict[Any, str]:
        """C for the arguments of a stage's kernel."""
        stage = self._chain.stages[number]
        buffered = enumerate(self._buffered(stage), start=3)
        starts = names | {t: f"mt_whole_tensor(scratch, step[{column}])" for column, t in buffered}
        addresses: dict[Any, str] = {BAND: "band"}
        addresses[self._calls[number]] = f"(scratch + {self._scratch[number].offset})"
        layer, node = stage.layer, stage.node
        for whole, own in zip(
            (*layer.inputs, layer.output), (*node.inputs, node.output), strict=True
        ):
            if own is not whole:
                addresses[own] = f"((uintptr_t){starts[whole]} + row * {own.nbytes}u)"
            elif not own.is_constant:
                addresses[own] = starts[whole]
        return addresses

    def piece(self, step: Run | Move) -> Piece:
        """A move counts as part of the layer whose rows it moves."""
        if isinstance(step, Move):
            return Piece(step.buffer.first, 0, 0)
        stage = self._chain.stages[step.stage]
        output = stage.layer.output
        if not stage.has_rows:
            return Piece(step.stage, 0, output.nbytes * (step.first + step.rows == stage.rows))
        start = self._row_zero(output, step) if output in self._lines else 0
        return Piece(
            step.stage, start + step.first * row_bytes(output), step.rows * row_bytes(output)
        )
