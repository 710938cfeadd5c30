"""The routine that makes a `Strip`.

for each block of sixteen channels:
    interleave the strip's input rows
    for each four channels, and each tile:
        multiply, requantise and store
"""

from collections.abc import Sequence

import numpy as np

from microtune.cores.cortex_m55 import HELIUM_OVERLAP
from microtune.kernels.helium.epilogue import LANES
from microtune.kernels.helium.gather import VECTOR_BYTES
from microtune.kernels.helium.strips import BLOCK_LOADS, OPERAND_REGISTERS, Strip, product_turns
from microtune.kernels.helium.windows import SLOT_BYTES, SLOT_ROWS, Windows
from microtune.machine.isa.helium import HeliumAssembler, can_step
from microtune.machine.operands import Register, at, post
from microtune.tir.kernel import Routine


class StripFilter:
    """The sums take all the even registers, so what outlasts a tile is in the odd ones."""

    def __init__(self, strip: Strip) -> None:
        self.strip, self.windows, self.image = strip, strip.windows, strip.windows.image
        self.asm = asm = HeliumAssembler(
            "filter_strip",
            *("const int8_t *image", "int8_t *output", "int32_t *buffer", "int32_t top"),
            *("const int8_t *weights", "const int32_t *table"),
        )
        image, _, _, top = asm.arguments
        with asm.borrow("step") as (step,):
            asm.constant(step, self.image.input_steps[0])
            asm.mla(image, top, step, image)
        self.source, self.first_output, self.buffer, self.top = map(asm.spill, asm.arguments)
        self.output, self.count, self.weights, self.table, self.groups, self.step = asm.registers(
            "output", "count", "weights", "table", "groups", "step", bank="odd"
        )
        self.values = asm.registers(*["outputs"] * SLOT_ROWS, bank="q")
        *self.operands, self.patch = asm.registers(
            *["operand"] * OPERAND_REGISTERS, "patch", bank="q"
        )

    def routine(self) -> Routine:
        asm, strip = self.asm, self.strip
        asm.load_argument(self.weights, 4)
        asm.load_argument(self.table, 5)
        asm.add_constant(self.weights, self.weights, VECTOR_BYTES)
        asm.ldr(self.output, self.buffer)
        asm.emit("vldrw.u32", self.patch, post(self.table, VECTOR_BYTES))
        asm.emit("vadd.i32", self.patch, self.patch, self.output)
        self._pad_columns()
        with asm.repeat(len(strip.blocks)):
            for first in range(0, self.windows.lines, SLOT_ROWS):
                self._interleave(range(first, self.windows.lines)[:SLOT_ROWS])
            with asm.borrow("channel", "skipped") as (channel, skipped):
                for number, word in enumerate((channel, skipped, self.groups), start=1):
                    asm.ldr(word, at(self.table, 4 * number))
                asm.add_constant(self.table, self.table, 16)
                asm.ldr(self.output, self.first_output)
                asm.add(self.output, self.output, channel)
                asm.emit("vadd.i32", self.patch, self.patch, skipped)
            asm.constant(self.step, self._tile_bytes)
            with asm.count_down(self.groups):
                self._group()
            self._move_patch(-SLOT_BYTES)
        return asm.finish(HELIUM_OVERLAP)

    def _pad_columns(self) -> None:
        """No block overwrites them. The buffer's address is in `output`."""
        asm, columns, padding = self.asm, self.image.columns, self.values[0]
        column_bytes = self.windows.column_slots * SLOT_BYTES
        asm.emit("vldrw.u32", padding, post(self.table, VECTOR_BYTES))
        for count, gap in ((columns.before, self.strip.copied_columns), (columns.after, 0)):
            if count:
                with asm.times(count * self.windows.column_slots):
                    for _ in range(SLOT_BYTES // VECTOR_BYTES):
                        asm.emit("vstrw.32", padding, post(self.output, VECTOR_BYTES))
            asm.add_constant(self.output, self.output, gap * column_bytes)

    def _interleave(self, lines: range) -> None:
        """A line that is above or below the image reads the padding, and does not move."""
        asm, rows, target = self.asm, self.image.rows, self.output
        row_step, column_step = self.image.input_steps
        column_bytes = self.windows.column_slots * SLOT_BYTES
        last_top = (rows.output - self.windows.height) * rows.stride - rows.before
        pointers = asm.registers(*["line"] * len(lines), bank="low")
        source, top, padding = self.groups, self.count, self.output
        asm.ldr(source, self.source)
        asm.ldr(top, at(self.table))
        asm.add(source, source, top)
        steps: dict[Register, Register] = {}
        for line, pointer in zip(lines, pointers, strict=True):
            row = line * rows.dilation
            asm.add_constant(pointer, source, row * row_step)
            if row < rows.before or last_top + row >= rows.input:
                if not steps:
                    asm.load_argument(padding, 5)
                    asm.add_constant(padding, padding, VECTOR_BYTES)
                steps[pointer] = step = asm.register("step") if steps else self.step
                asm.ldr(top, self.top)
                asm.constant(step, rows.input)
                asm.add_constant(top, top, row)
                asm.cmp(top, step)
                asm.constant(step, column_step)
                asm.emit("mov", pointer, padding, condition="cs")
                asm.emit("mov", step, 0, condition="cs")
        asm.ldr(target, self.buffer)
        start = self.image.columns.before * column_bytes + lines[0] // SLOT_ROWS * SLOT_BYTES
        asm.add_constant(target, target, start)
        asm.constant(self.count, self.strip.copied_columns)
        with asm.counted(self.count):
            for vector, pointer in zip(self.values, pointers, strict=False):
                load = BLOCK_LOADS[self.strip.block_size]
                asm.walk(load, vector, pointer, 0 if pointer in steps else column_step)
                if pointer in steps:
                    asm.add(pointer, pointer, steps[pointer])
            for quarter in range(4):
                step_after = SLOT_BYTES * (quarter == 3)
                asm.emit(f"vst4{quarter}.8", tuple(self.values), post(target, step_after))
            asm.add_constant(target, target, column_bytes - SLOT_BYTES)
        asm.release(*pointers, *(step for step in steps.values() if step != self.step))

    @property
    def _tile_bytes(self) -> int:
        return self.windows.width * self.windows.pixel_slots * SLOT_BYTES

    def _move_patch(self, distance: int) -> None:
        with self.asm.borrow("distance") as (register,):
            self.asm.constant(register, distance)
            self.asm.emit("vadd.i32", self.patch, self.patch, register)

    def _group(self) -> None:
        """A row of tiles of four channels. Each is finished among the next one's first products."""
        asm, strip, ((whole, count), *rest) = self.asm, self.strip, self.strip.tiles
        self._tile(whole, None)
        if count > 2:
            with asm.count_down(self.count, count - 1):
                self._tile(whole, whole)
        for tile in [whole] * (count == 2) + [tile for tile, _ in rest]:
            self._tile(tile, whole)
        self._finish(strip.tiles[-1][0])
        moves = count - 1 + len(rest)
        self._move_patch(strip.group_inputs * strip.channel_bytes - moves * self._tile_bytes)
        row_bytes = self.image.columns.output * self.image.output_steps[1]
        asm.add_constant(self.output, self.output, LANES - row_bytes)
        asm.add_constant(self.weights, self.weights, LANES * whole.weight_bytes)
        asm.add_constant(self.table, self.table, len(strip.finish.table) * VECTOR_BYTES)

    def _tile(self, tile: Windows, previous: Windows | None) -> None:
        """It leaves the sums in `values`. A VMOV fills lanes 0 and 2, or 1 and 3."""
        asm = self.asm
        if previous:
            asm.emit("vadd.i32", self.patch, self.patch, self.step)
        with asm.borrow(*["sum"] * (2 * tile.pixels), bank="even") as sums:
            for lanes, channel in (("even", 0), ("odd", 1)):
                finishes = previous is not None and not channel  # That takes the last register.
                self._multiply(tile, channel, sums[::2], OPERAND_REGISTERS - finishes)
                self._multiply(tile, channel + 2, sums[1::2], OPERAND_REGISTERS - finishes)
                if previous and finishes:
                    self._finish(previous)
                for value, *pair in zip(self.values, sums[::2], sums[1::2], strict=False):
                    asm.emit(f"vmov.{lanes}", value, *pair)

    def _multiply(
        self, tile: Windows, channel: int, sums: Sequence[Register], registers: int
    ) -> None:
        asm, strip, started = self.asm, self.strip, set[int]()
        moved = 0  # The weights' pointer, where an offset would not reach.
        for product, loads, places in product_turns(tile.products, registers):
            for place, (field, amount) in loads.items():
                if field == "slot":
                    offset = (amount - strip.middle_slot) * SLOT_BYTES
                    address = at(
                        self.patch, offset + channel // strip.multiplier * strip.channel_bytes
                    )
                    asm.emit("vldrw.u32", self.operands[place], address)
                    continue
                offset = channel * self.windows.weight_bytes + amount - moved
                if not can_step("vldrb.u8", offset):
                    asm.add_constant(self.weights, self.weights, offset)
                    moved, offset = moved + offset, 0
                asm.emit("vldrb.u8", self.operands[place], at(self.weights, offset))
            mnemonic = "vmladava.s8" if product.pixel in started else "vmladav.s8"
            asm.emit(mnemonic, sums[product.pixel], *(self.operands[place] for place in places))
            started.add(product.pixel)
        asm.add_constant(self.weights, self.weights, -moved)

    def _finish(self, tile: Windows) -> None:
        asm, finish, values = self.asm, self.strip.finish, self.values[: tile.pixels]
        spares = self.operands[-1], self.operands[-2 if finish.needs_two_spares else -1]
        finish.emit_with_starts(asm, values, self.table, 0, spares)
        steps = self.image.output_steps
        places = [np.dot(pixel, steps) for pixel in np.ndindex(tile.height, tile.width)]
        for value, step in zip(values, np.diff([*places, tile.width * steps[1]]), strict=True):
            asm.walk(finish.store, value, self.output, int(step))
