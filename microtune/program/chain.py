"""A chain: layers that take turns to make a few rows each, so that no tensor between them is whole.

Each turn of all the layers is a sweep. The first layer makes a band of rows, and each later one
makes whatever rows that has made possible. Nothing is computed twice. For a 3x3 layer B after A:

    sweep    A makes    A's rows in RAM    B makes
      0       0 1        0 1                0
      1       2 3        0 1 2 3            1 2
      2       4 5            2 3 4 5        3 4

A's rows live in a line buffer, and two of them have to be kept from each sweep to the next. Either
the buffer lasts and they slide to its start, or they are parked elsewhere, so that the buffers of
different layers can share memory. Either way a kernel sees its rows in order and with no wrap.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from microtune.model.graph import Graph, Node, Tensor
from microtune.model.window import Reach

FUSED_LAYERS = "fused_layers"  # The option of a node that holds those that it stands for.


def row_bytes(tensor: Tensor) -> int:
    return tensor.nbytes // tensor.shape[1]


@dataclass(frozen=True, eq=False)
class Stage:
    """A layer that can make some of its rows."""

    layer: Node
    rows: int  # How many it goes through in all.
    reads: Mapping[Tensor, Reach]  # The inputs that it takes by rows, and which rows of them.
    one_row: Node | None = None  # If it works within a row: the node whose kernel is run for each.

    @property
    def node(self) -> Node:
        """What its kernel is built for."""
        return self.one_row or self.layer

    @property
    def has_rows(self) -> bool:
        """Running totals go through their input's rows, and their output has none."""
        return self.layer.kind != "RUNNING_TOTALS"


@dataclass(frozen=True, eq=False)
class LineBuffer:
    """The rows of a tensor that only the chain's own stages read."""

    tensor: Tensor
    first: int  # The stage that writes it.
    last: int  # The last that reads it.
    origins: np.ndarray  # Before each sweep and after the last, the first row that is still needed.
    ends: np.ndarray  # Likewise, how many rows have been made.

    @cached_property
    def nbytes(self) -> int:
        return int((self.ends[1:] - self.origins[:-1]).max()) * row_bytes(self.tensor)

    @cached_property
    def kept_bytes(self) -> int:
        """From one sweep to the next, at the most."""
        return int((self.ends - self.origins).max()) * row_bytes(self.tensor)

    def kept_at(self, sweep: int) -> int:
        return int(self.ends[sweep] - self.origins[sweep]) * row_bytes(self.tensor)


class Run(NamedTuple):
    """A stage makes some rows."""

    stage: int
    first: int
    rows: int
    origins: Mapping[Tensor, int]  # The row at the start of each line buffer.


class Move(NamedTuple):
    """Kept rows go from one place to another. A place is an offset in the buffer, or None where
    they are parked."""

    buffer: LineBuffer
    source: int | None
    target: int | None
    nbytes: int


@dataclass(frozen=True, eq=False)
class Chain:
    stages: tuple[Stage, ...]
    ends: tuple[np.ndarray, ...]  # Of each stage, as in LineBuffer.
    buffers: Mapping[Tensor, LineBuffer]
    parks: bool
    overlaps: Mapping[Tensor, int]  # As a kernel's.

    @cached_property
    def node(self) -> Node:
        """The chain as one node, whose first output is its last layer's."""
        layers = tuple(stage.layer for stage in self.stages)
        made = [layer.output for layer in reversed(layers)]
        read = (t for layer in layers for t in layer.inputs if not t.is_constant and t not in made)
        return Node(
            "CHAIN",
            tuple(dict.fromkeys(read)),
            tuple(tensor for tensor in made if tensor not in self.buffers),
            {"layers": layers},
            tuple(sorted({index for layer in layers for index in layer.indices})),
        )

    @cached_property
    def steps(self) -> list[Run | Move]:
        origins = dict.fromkeys(self.buffers, 0)
        sweeps = range(len(self.ends[0]) - 1)
        return [
            step for sweep in sweeps for step in self._sweep(sweep, origins) if _does_work(step)
        ]

    def _sweep(self, sweep: int, origins: dict[Tensor, int]) -> Iterator[Run | Move]:
        unparked: list[LineBuffer] = []
        for number, (stage, ends) in enumerate(zip(self.stages, self.ends, strict=True)):
            first, end = map(int, ends[sweep : sweep + 2])
            used = (self.buffers.get(t) for t in (*stage.reads, stage.layer.output) if end > first)
            for buffer in filter(None, used):
                tensor, origin = buffer.tensor, int(buffer.origins[sweep])
                if self.parks and buffer not in unparked:
                    unparked.append(buffer)
                    yield Move(buffer, None, 0, buffer.kept_at(sweep))
                    origins[tensor] = origin
                elif not self.parks and buffer.first == number:
                    source = (origin - origins[tensor]) * row_bytes(tensor)
                    yield Move(buffer, source, 0, buffer.kept_at(sweep))
                    origins[tensor] = origin
            yield Run(number, first, end - first, dict(origins))
            for buffer in (buffer for buffer in unparked if buffer.last == number):
                passed = int(buffer.origins[sweep + 1] - buffer.origins[sweep])
                yield Move(
                    buffer, passed * row_bytes(buffer.tensor), None, buffer.kept_at(sweep + 1)
                )


def _does_work(step: Run | Move) -> bool:
    return (
        step.rows > 0 if isinstance(step, Run) else step.nbytes > 0 and step.source != step.target
    )


def layers_of(node: Node) -> tuple[Node, ...]:
    """The nodes that a chain stands for. Any other node stands for itself."""
    return node.options["layers"] if node.kind == "CHAIN" else (node,)


def unchained(graph: Graph) -> Graph:
    """With plain operators in place of its chains, and of its layers with a fused table."""
    layers = (layer for node in graph.nodes for layer in layers_of(node))
    parts = (part for layer in layers for part in layer.options.get(FUSED_LAYERS, [layer]))
    return replace(graph, nodes=tuple(parts))
