"""The integer matrix product. VMLADAVA adds sixteen products, or eight of int16, to one register.

    inputs   [x0 ... x15][x16 ... x31] ...            for each pixel
    weights  [channel 0: w0 ... w15][channel 1] ...   for each step

Each load runs beside a product, in another pipe:

    vldrw.u32    w, [weights], #16
    vmladava.s8  pixel0, x0, w
    vmladava.s8  pixel1, x1, w

A tile's sums then move to vectors, and are finished among the first products of the next tile.
"""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from microtune.kernels.helium.epilogue import LANES
from microtune.kernels.helium.gather import VECTOR_BYTES
from microtune.kernels.helium.tile import Pointers, VectorTile
from microtune.machine.isa.helium import HeliumAssembler
from microtune.machine.operands import Register
from microtune.targets.work import Work, ops


class DotTile(VectorTile):
    """A step is a vector of inputs from each run."""

    pointer_bank = "odd"

    @property
    def _depth(self) -> int:
        return VECTOR_BYTES // self.input_bytes

    @property
    def steps(self) -> int:
        return -(-self.patches.run_size // self._depth)

    @property
    def weighted_channels(self) -> int:
        return self.stored_channels

    @property
    def block_bytes(self) -> int:
        return self.steps * self.patches.runs * self.weighted_channels * self._depth

    @property
    def _finishing(self) -> int:
        """Instructions."""
        return self.vectors * (3 + self.finish.instructions) + self.groups * len(self.finish.table)

    @property
    def _step(self) -> tuple[int, int]:
        """Its products and its loads."""
        pixels, channels, runs = self.pixels, self.weighted_channels, self.patches.runs
        return runs * pixels * channels, runs * (pixels + channels)

    @property
    def loop_bytes(self) -> int:
        instructions = self.written_steps * sum(self._step) + self._finishing + 8
        return 4 * instructions * (1 + (self.tiles > 1))

    def work(self, from_flash: bool) -> Work:
        """The busiest pipe sets the pace of the loop, and issuing may set that of the rest."""
        busiest, finishing = max(self._step), self._finishing
        piped = self.lead * busiest + 2 * self.vectors
        issued = self.lead * sum(self._step) + finishing
        lead = ops(vector=piped) if 2 * piped > issued else ops(alu=issued)
        looping = 3 * self.rounds + 4 * bool(self.rounds) + 4
        alone = finishing / 3 / self.tiles  # The last tile's overlaps no products.
        return lead + ops(vector=(self.steps - self.lead) * busiest, alu=looping + alone)

    def weights(self) -> np.ndarray:
        matrix = self.patches.matrix(self._depth)
        by_step = matrix.reshape(*matrix.shape[:2], -1, self._depth).transpose(0, 2, 1, 3)
        return by_step.reshape(len(matrix), -1, self._depth)

    def emit_tiles(self, asm: HeliumAssembler, pointers: Pointers) -> None:
        _Emitter(self, asm, pointers).emit()


class _Emitter:
    def __init__(self, tile: DotTile, asm: HeliumAssembler, pointers: Pointers) -> None:
        self.tile, self.asm, self.pointers = tile, asm, pointers
        self.sums = asm.registers(*["sum"] * (tile.pixels * tile.channels), bank="even")
        self.values = asm.registers(*["outputs"] * tile.vectors, bank="q")
        self.inputs, self.weights, self.spares = (
            asm.registers(name, name, bank="q") for name in ("inputs", "weights", "constants")
        )

    def emit(self) -> None:
        tile, asm = self.tile, self.asm
        self._lead()
        self._rest()
        if tile.tiles > 1:
            with asm.repeat(tile.tiles - 1) if tile.rounds else asm.times(tile.tiles - 1):
                self._collect()
                self._lead()
                self._finish()
                self._rest()
        self._collect()
        self._finish()
        asm.release(*self.sums)

    def _lead(self) -> None:
        self._steps(self.tile.lead, starts=True, ends=not self.tile.rounds)

    def _rest(self) -> None:
        tile, asm = self.tile, self.asm
        if tile.rounds:
            with asm.times(tile.rounds):
                self._steps(tile.unroll)
            for pointer in self.pointers.inputs:
                asm.add_constant(pointer, pointer, self._to_next_tile)
            asm.add_constant(self.pointers.weights, self.pointers.weights, -tile.block_bytes)

    @property
    def _to_next_tile(self) -> int:
        return self.tile.tile_step - self.tile.steps * VECTOR_BYTES

    def _steps(self, count: int, starts: bool = False, ends: bool = False) -> None:
        tile, asm, runs = self.tile, self.asm, self.tile.patches.runs
        is_wide, run_step = tile.input_bytes > 1, tile.patches.run_step * tile.input_bytes
        free_inputs, free_weights = cycle(self.inputs), cycle(self.weights)
        for turn in range(count * runs):
            is_last = ends and turn == count * runs - 1
            step = run_step if (turn + 1) % runs else VECTOR_BYTES - (runs - 1) * run_step
            inputs = [next(free_inputs) for _ in self.pointers.inputs]
            for vector, pointer in zip(inputs, self.pointers.inputs, strict=True):
                load = "vldrh.s16" if is_wide else "vldrb.u8"
                asm.walk(load, vector, pointer, step + is_last * self._to_next_tile)
            product = f"vmladav{'a' * (turn > 0 or not starts)}.s{8 * tile.input_bytes}"
            for channel, weights in zip(range(tile.weighted_channels), free_weights, strict=False):
                back = tile.block_bytes * (is_last and channel == tile.weighted_channels - 1)
                load = "vldrb.s16" if is_wide else "vldrw.u32"
                asm.walk(load, weights, self.pointers.weights, (8 if is_wide else 16) - back)
                for total, vector in zip(self.sums[channel :: tile.channels], inputs, strict=True):
                    asm.emit(product, total, vector, weights)

    def _collect(self) -> None:
        last = min(self.tile.weighted_channels, LANES) - 1
        for lanes, first in (("even", 0), ("odd", 1)):
            for number, value in enumerate(self.values):
                sums = (self.sums[LANES * number + min(lane, last)] for lane in (first, first + 2))
                self.asm.emit(f"vmov.{lanes}", value, *sums)

    def _finish(self) -> None:
        tile, asm, table = self.tile, self.asm, self.pointers.table
        for group in range(tile.groups):
            values: Sequence[Register] = self.values[group :: tile.groups]
            offset = tile.constants_offset(group)
            tile.finish.emit_with_starts(asm, values, table, offset, self.spares)
        tile.store(asm, self.values, self.pointers, self.spares[0])
