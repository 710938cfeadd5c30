"""Integer depthwise convolutions, a channel at a time, from a plane of the input's type.

    record   [weights, a byte each][start][row of the requantizer]

A tile is some outputs of one row. A few weights stay in registers, and each input under them is
loaded once for all the outputs that it reaches. On Thumb-1 the totals are in the high registers:

    ldrb  x, [plane, #1]
    mov   t, x
    muls  t, w0, t
    add   total1, total1, t
    muls  x, w1, x
    add   total0, total0, x

Totals run downwards, as the requantiser wants. Thumb can neither subtract from a high register nor
cheaply load a signed byte, so its plane holds 127 - x, or for int16 32,767 - x.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from tvm import tirx

from microtune.kernels.nests.planes import PlanarLayer, Plane, PlaneCall
from microtune.kernels.schedule import INT8, INT16, Domains, Knobs, divisors
from microtune.kernels.thumb1_rv32.epilogue import Requantizer
from microtune.kernels.thumb1_rv32.layer import RequantizedLayer, assembler_for
from microtune.kernels.weights.layout import records
from microtune.machine.assembler import Assembler
from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.isa.thumb1 import JUMP_REACH
from microtune.machine.operands import DATUM_BYTES, Datum, Register
from microtune.model.convolution import Convolution
from microtune.targets.work import CALL, TURN, Work, flash_reads, ops
from microtune.tir.kernel import Expr, Routine
from microtune.tir.loops import Array, LoopBuilder, moved

_COPIED_AT_ONCE = 12
_MOST_UNROLLED_TAPS = 12  # The rows of a larger window are looped over.
_UNSIGNED: dict[int, Datum] = {1: "uint8", 2: "uint16", 4: "int32"}

Uses = dict[int, list[tuple[int, int]]]  # For an input's offset, each output and held weight.


class PlaneDepthwise(RequantizedLayer, PlanarLayer):
    """Its own knob: the `lanes` of a plane, channels that are copied together and stay together."""

    name = "small_depthwise"
    types = INT8 | INT16

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.is_depthwise and super().suits(conv)

    def own_domains(self) -> Domains:
        conv = self.conv
        most = math.gcd(conv.out_channels, 4 // conv.input.item_bytes)
        return {"lanes": divisors(most, most)}

    def plane(self, knobs: Knobs) -> Plane:
        return replace(super().plane(knobs), depth=knobs["lanes"])

    def filter(self, plane: Plane, knobs: Knobs) -> "SmallPlane":
        return SmallPlane(plane, assembler_for(self.target), self.requantizer)


@dataclass(frozen=True, eq=False)
class SmallPlane:
    """A `PlaneFilter`."""

    plane: Plane
    core: type[Assembler]
    requantizer: Requantizer

    @property
    def dtype(self) -> Datum:
        return self.requantizer.dtype

    @property
    def _size(self) -> int:
        """Of an input and of an output."""
        return DATUM_BYTES[self.dtype]

    @property
    def _spacing(self) -> int:
        """Bytes from one of the plane's pixels to the next."""
        return self._size * self.plane.depth

    @property
    def _follows_row(self) -> bool:
        """A strip of tiles goes down the image, unless that has only one row."""
        return self.plane.image.rows.output == 1

    def _repeated(self, value: int) -> int:
        """A word with that in every element."""
        return int(np.full(4 // self._size, value, self.dtype).view(np.int32)[0])

    @property
    def _flip(self) -> int:
        return 0 if self.core.loads_signed_bytes else np.iinfo(self.dtype).max

    @property
    def _taps(self) -> int:
        return self.plane.image.rows.taps * self.plane.image.columns.taps

    @property
    def _weight_bytes(self) -> int:
        return -(-self._taps // 4) * 4

    @property
    def _record_words(self) -> int:
        return self._weight_bytes // 4 + 1 + self.requantizer.words

    @property
    def _looped_rows(self) -> int:
        return self.plane.image.rows.taps if self._taps > _MOST_UNROLLED_TAPS else 1

    @cached_property
    def _groups(self) -> list[tuple[range, Uses]]:
        """For one row of the window: the taps that are held together, and their products."""
        columns, groups = self.plane.image.columns, []
        count = -(-columns.taps // (4 if self.core.overwrites_operand else 9))
        for number in range(count):
            taps = range(number * columns.taps // count, (number + 1) * columns.taps // count)
            uses: Uses = defaultdict(list)
            for output in range(self.plane.width):
                for held, tap in enumerate(taps):
                    uses[output * columns.stride + tap * columns.dilation].append((output, held))
            groups.append((taps, dict(sorted(uses.items()))))
        return groups

    @cached_property
    def _row_work(self) -> Work:
        taps = self.plane.image.columns.taps
        loads, products = sum(len(uses) for _, uses in self._groups), taps * self.plane.width
        moves = self.core.overwrites_operand * (products - loads + 1)
        stepping = loads * self.core.step_instructions(self._spacing) * (self._spacing > 2) / 2
        others = taps * bool(self._flip) + products + moves + stepping
        return ops(load=loads + taps, multiply=products, alu=others)

    @cached_property
    def _other_work(self) -> Work:
        """Of a tile, outside its products."""
        core, image = self.core, self.plane.image
        storing = 2 * core.overwrites_operand + core.step_instructions(image.output_steps[1])
        output = self.requantizer.work(core) + ops(alu=max(storing, 1))
        return self.plane.width * output + ops(word=self.requantizer.words, load=7, alu=3) + TURN

    @property
    def _loop_bytes(self) -> int:
        rows = self.plane.image.rows.taps // self._looped_rows
        tile = rows * self._row_work + self._other_work
        return int(self.core.instruction_bytes * (tile.operations + 30))

    @property
    def is_possible(self) -> bool:
        """The last of Thumb's high registers is needed for a long jump."""
        spare = len(self.core.banks["high"]) - self.plane.width
        return spare > 0 or (spare == 0 and self._loop_bytes < JUMP_REACH / 2)

    @property
    def flash_bytes(self) -> int:
        return 4 * self.plane.channels * self._record_words + self._loop_bytes + 500

    @property
    def work(self) -> Work:
        plane, image = self.plane, self.plane.image
        looping = (self._looped_rows > 1) * (ops(load=1, store=1, alu=2) + TURN)
        tile = image.rows.taps * (self._row_work + looping) + self._other_work
        calls = plane.strips
        if self._follows_row:
            calls = min(calls, 1 + bool(image.columns.output % plane.width))
        filtering = plane.strips * plane.band * tile.looped(self._loop_bytes) + 0.7 * calls * CALL
        step = image.input_steps[1] * self._size
        moving = bool(self._flip) + self.core.step_instructions(step)
        row = plane.copied_columns * ops(load=1, store=1, alu=moving) + ops(alu=2) + TURN
        copying = min(plane.rows, image.rows.input) * row + 0.3 * CALL
        return 1 / plane.depth * copying + filtering + flash_reads(4 * self._record_words)

    def pack(self, weights: np.ndarray) -> np.ndarray:
        taps, requantizer = weights.reshape(len(weights), -1), self.requantizer
        starts = requantizer.starts - self._flip * taps.sum(1, dtype=np.int64)
        rows = np.broadcast_to(requantizer.table, (len(taps), requantizer.words))
        return records(taps, starts, rows)

    def emit_fill(self, code: LoopBuilder, plane: Array, size: int, value: int) -> None:
        word = self._repeated(value ^ self._flip)
        code.call("mt_fill_with", plane.at(), word, size * self._size)

    def emit(self, code: LoopBuilder, call: PlaneCall) -> None:
        plane, columns, lanes = self.plane, self.plane.image.columns, self.plane.depth
        last = columns.output - plane.width

        def strip(x: Expr, tiles: Expr) -> None:
            code.call(
                self._filter(),
                moved(call.plane, x * columns.stride * lanes + lane),
                moved(call.weights, (group * lanes + lane) * self._record_words),
                moved(call.output, x * plane.image.output_steps[1] + group * lanes + lane),
                tiles,
            )

        with code.loop(plane.channels // lanes, "group") as group:
            code.call(self._copy(), moved(call.source, group * lanes), call.target, call.input_rows)
            with code.loop(lanes, "lane") as lane:
                if not self._follows_row:
                    with code.loop(plane.strips, "strip") as number:
                        strip(tirx.min(number * plane.width, last), call.output_rows)
                else:
                    strip(0, columns.output // plane.width)
                    if columns.output % plane.width:
                        strip(last, 1)

    def _copy(self) -> Routine:
        item, size = f"{self.dtype}_t", self._size
        asm = self.core("copy_plane", f"const {item} *source", f"{item} *target", "int32_t rows")
        source, target = (Cursor(asm, pointer) for pointer in asm.arguments[:2])
        row_step, step = (size * each for each in self.plane.image.input_steps)
        spacing, pixel = self._spacing, _UNSIGNED[self._spacing]
        flips = self._repeated(self._flip) % 2 ** (8 * spacing)
        flip = asm.constant_in("flip", flips) if flips else None

        def copy(count: int) -> None:
            with asm.borrow(*["value"] * 3) as values:
                for first in range(0, count, len(values)):
                    group = list(zip(range(first, count), values, strict=False))
                    for column, value in group:
                        source.load(value, column * step, pixel)
                    for column, value in group:
                        if flip:
                            asm.compute("xor", value, value, flip)
                        target.store(value, column * spacing, pixel)

        with asm.count_down(asm.arguments[2]):
            strides = {target: spacing, source: step}
            unrolled(asm, strides, self.plane.copied_columns, _COPIED_AT_ONCE, copy)
            source.step(row_step)
            target.step(self.plane.pitch * size)
        return asm.finish()

    def _filter(self) -> Routine:
        """A strip of tiles."""
        item, size = f"{self.dtype}_t", self._size
        parameters = f"const {item} *plane", "const int32_t *record", f"{item} *output"
        asm = self.core("filter_strip", *parameters, "int32_t tiles")
        plane, record, output = (Cursor(asm, pointer) for pointer in asm.arguments[:3])
        image, pitch, looped = self.plane.image, self.plane.pitch * size, self._looped_rows
        output_steps = [size * step for step in image.output_steps]
        to_inputs, to_outputs = image.rows.stride * pitch, output_steps[0]
        if self._follows_row:
            to_inputs = self.plane.width * image.columns.stride * self._spacing
            to_outputs = self.plane.width * output_steps[1]
        row_step, row_taps = image.rows.dilation * pitch, image.columns.taps
        output_slot = asm.spill(output.register)
        plane_slot = asm.slot()
        with asm.count_on_stack(asm.arguments[3]):
            totals = asm.registers(*(f"total {n}" for n in range(self.plane.width)), bank="high")
            with asm.borrow("start") as (start,):
                record.load(start, self._weight_bytes)
                for total in totals:
                    asm.move(total, start)
            if looped > 1:
                record.move(0)
            with asm.repeat(looped):
                for row in range(image.rows.taps // looped):
                    self._row(asm, (plane, row * row_step), (record, row * row_taps), totals)
                if looped > 1:
                    plane.step(row_step)
                    record.step(row_taps)
            if looped > 1:
                plane.position, record.position = looped * row_step, self._taps
            plane.step(to_inputs)
            asm.store(plane.register, plane_slot)
            with asm.lend(plane.register):
                output = Cursor(asm, asm.loaded("output", output_slot))
                places = [(total, n * output_steps[1]) for n, total in enumerate(totals)]
                self.requantizer.emit(asm, (record, self._weight_bytes + 4), output, places)
                output.move(to_outputs)
                asm.spill(output.register, output_slot)
                record.step(0)
            asm.load(plane.register, plane_slot)
        return asm.finish()

    def _row(
        self,
        asm: Assembler,
        inputs: tuple[Cursor, int],
        weights: tuple[Cursor, int],
        totals: list[Register],
    ) -> None:
        (plane, first_input), (record, first_weight) = inputs, weights
        ahead = 0 if asm.overwrites_operand else 1  # Inputs that are loaded before they are needed.
        for taps, uses in self._groups:
            held = asm.registers(*["weight"] * len(taps))
            values, product = asm.registers(*["input"] * (1 + ahead)), asm.register("product")
            for tap, weight in zip(taps, held, strict=True):
                record.load(weight, first_weight + tap, "int8")
            offsets = list(uses)
            for number in range(-ahead, len(offsets)):
                if (coming := number + ahead) < len(offsets):
                    offset = first_input + offsets[coming] * self._spacing
                    item = _UNSIGNED[self._size] if self._flip else self.dtype
                    plane.load(values[coming % len(values)], offset, item)
                value, products = values[number % len(values)], uses[offsets[number]]
                for output, tap in products if number >= 0 else ():
                    result = value if (output, tap) == products[-1] else product
                    asm.compute("mul", result, value, held[tap])
                    total = totals[output]
                    asm.compute("add" if self._flip else "sub", total, total, result)
            asm.release(*held, *values, product)
