"""The matrix product in plain C, on packed weights. It serves the CPUs that have no other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microtune.c_text import c_type, render
from microtune.kernels import simd
from microtune.kernels.c.formula import c_routine
from microtune.kernels.nests.matrix_layer import MatrixTile, Shape
from microtune.kernels.nests.packed import PackedMatrix
from microtune.kernels.schedule import INTEGERS, Facts, Knobs
from microtune.kernels.weights.layout import records
from microtune.kernels.weights.packings import Lanes
from microtune.targets.work import TURN, Work, ops
from microtune.tir.kernel import Routine

_LONGEST_UNROLL = 4


@dataclass(frozen=True)
class _Copying:
    """A `Gather`."""

    depth: int
    dtype: str

    @property
    def pixel_work(self) -> Work:
        return ops(alu=12, move=self.depth * np.dtype(self.dtype).itemsize) + TURN

    def routine(self, target_step: int) -> Routine:
        values = {"type": c_type(self.dtype), "depth": self.depth, "target_step": target_step}
        return Routine("gather", render(simd.__name__, "gather.c", **values), stack_bytes=32)


class _Product(MatrixTile):
    """A step is one input of each run. A block's table is its first channel, and then each
    channel's bias, multiplier and shift."""

    @property
    def steps(self) -> int:
        return self.patches.run_size

    @property
    def is_possible(self) -> bool:
        return self.unroll <= _LONGEST_UNROLL

    @property
    def block_bytes(self) -> int:
        return self.patches.runs * self.steps * self.channels

    @property
    def table_bytes(self) -> int:
        return 4 + 12 * self.channels

    @property
    def _step_work(self) -> Work:
        products = self.pixels * self.channels
        return ops(load=self.pixels + self.channels, load_run=1, multiply=products, alu=products)

    @property
    def loop_bytes(self) -> int:
        return int(4 * (self.lead + self.unroll) * self._step_work.operations) + 400

    def work(self, from_flash: bool) -> Work:
        run = self.steps * self._step_work + self.rounds * (TURN + ops(alu=2))
        output = ops(load=4, high_multiply=1, saturate=1, alu=20, store=2) + TURN
        return (self.patches.runs * run + self.pixels * self.channels * output).compiled()

    def pack(self, channels: np.ndarray) -> list[np.ndarray]:
        weights, epilogue = self.patches.matrix(1)[channels].transpose(0, 2, 3, 1), self.epilogue
        table = np.column_stack([epilogue.bias, epilogue.multipliers, epilogue.shifts])
        return [records(weights), records(channels[:, 0], table[channels])]

    def routine(self, name: str) -> Routine:
        return c_routine("multiply_bytes", name, tile=self, conv=self.patches.conv)


class PackedPlainConvolution(PackedMatrix):
    name = "c_packed_matrix"
    types = INTEGERS
    shapes, widths, weight_format = ((2, 4), (1, 4)), (8, 32), None

    @cached_property
    def gather(self) -> _Copying:
        return _Copying(self.conv.group_depth, self.conv.input.dtype)

    def facts(self) -> Facts:
        return {**super().facts(), "wide": self.epilogue.is_wide}

    def lanes(self, channels: int) -> Lanes:
        return Lanes(channels, channels, 1)

    def tile(self, shape: Shape, knobs: Knobs) -> _Product:
        return _Product(*shape)

    def is_worth_trying(self, pixels: int, channels: int, columns: int) -> bool:
        return pixels > 1 or columns <= 3

    def belongs_in_space(self, knobs: Knobs) -> bool:
        """No load is shared between pixels, so only dilation calls for separate runs."""
        return knobs["shares_inputs"] == (self._images[knobs["transposed"]].columns.dilation > 1)
