"""How far each stage of a chain gets in each sweep, and so which rows have to be kept."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from microtune.kernels.schedule import Bands
from microtune.model.graph import Tensor
from microtune.program.chain import LineBuffer, Stage, row_bytes

_SWEEPS_TO_DRAIN = 96  # After the first stage has finished. A chain that needs more is not tried.


class Pace(NamedTuple):
    band: int  # Rows that the first stage makes in a sweep. Later ones keep up with it.
    multiple: int  # A stage waits until it can make a multiple of this many.


class Sweeps:
    """Grows a stage at a time, since a stage's progress depends only on those before it.

    Each array has an entry for before every sweep, and one for after the last.
    """

    def __init__(self, pace: Pace, rows: int) -> None:
        self.pace, self._rows = pace, rows
        self._count = np.arange(-(-rows // pace.band) + _SWEEPS_TO_DRAIN)
        self.stages: list[Stage] = []
        self.ends: list[np.ndarray] = []
        self.bands: list[Bands] = []
        self.calls: list[int] = []
        self.writers: dict[Tensor, int] = {}

    def add(self, stage: Stage) -> bool:
        """Returns whether the stage gets to its last row."""
        pace, rows, multiple = self.pace, stage.rows, self.pace.multiple
        inner = [
            reach.possible(self.ends[self.writers[tensor]])
            for tensor, reach in stage.reads.items()
            if tensor in self.writers
        ]
        if inner:
            possible = np.minimum.reduce(inner)
        else:  # All of its input is there, but running ahead would only fill buffers.
            possible = np.minimum(self._count * pace.band * rows // self._rows, rows)
        possible = np.where(possible == rows, rows, possible // multiple * multiple)
        # When its input ends, a stage could make several rows more at once, and need room for them.
        most = multiple * max(math.ceil(pace.band * rows / self._rows / multiple - 0.1), 1)
        possible[0] = 0
        ends = np.minimum.accumulate(possible - most * self._count) + most * self._count
        if ends[-1] < rows:
            return False
        made = np.diff(ends)
        self.writers[stage.layer.output] = len(self.stages)
        self.stages.append(stage)
        self.ends.append(ends)
        self.bands.append(Bands(int(made.max()), math.gcd(multiple, rows, 2)))
        self.calls.append(int(np.count_nonzero(made)))
        return True

    def first_needed(self, tensor: Tensor, readers: Sequence[int]) -> np.ndarray:
        """The first row that any of these stages has yet to read."""
        each = [self.stages[n].reads[tensor].first_needed(self.ends[n]) for n in readers]
        return np.minimum.reduce(each)

    def line_buffer(self, tensor: Tensor, readers: Sequence[int]) -> LineBuffer:
        ends = self.ends[self.writers[tensor]]
        origins = np.minimum(self.first_needed(tensor, readers), ends)
        # Kernels count on a tensor starting at a word, so the rows left out must be whole words.
        whole_words = 4 // math.gcd(row_bytes(tensor), 4)
        return LineBuffer(
            tensor, self.writers[tensor], max(readers), origins // whole_words * whole_words, ends
        )

    def overlap_gap(self, source: Tensor, readers: Sequence[int], writer: int) -> int:
        """How far below a whole input a whole output must start, to spare the rows still needed."""
        earlier = [self.first_needed(source, [n])[1:] for n in readers if n < writer]
        later = [self.first_needed(source, [n])[:-1] for n in readers if n >= writer]
        needed = np.minimum.reduce(earlier + later)
        written = self.ends[writer][1:] * row_bytes(self.stages[writer].layer.output)
        ahead = (written - needed * row_bytes(source))[(needed < source.shape[1]) & (written > 0)]
        return int(ahead.max(initial=0))
