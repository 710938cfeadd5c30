"""The routine of depthwise and thin layers: one output channel's window slides over a plane.

    for each word of the input's channels, or once for all of a thin layer's:
        copy a band of them to the planes
        for each plane, and each output channel that reads it:
            stage its record on the stack
            for each tile of the band: sum, requantise and store, in a straight line

The weights are int16, and hold the requantiser's gains.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from microtune.kernels.nests.planes import Plane, PlaneCall
from microtune.kernels.thumb2.epilogue import Requantizer
from microtune.kernels.thumb2.loads import Word
from microtune.kernels.thumb2.plane_copies import PlaneCopy
from microtune.kernels.thumb2.sliding_plan import (
    LIMIT,
    REQUANTIZE,
    ROW_BYTES,
    SlidingPlan,
    SlidingTile,
    plan_tile,
)
from microtune.kernels.thumb2.timetable import Step
from microtune.kernels.weights.layout import records
from microtune.machine.isa.thumb import SP
from microtune.machine.isa.thumb2 import LONGEST_OFFSET, Thumb2Assembler
from microtune.machine.operands import Address, Register, at
from microtune.model.window import Axis
from microtune.targets.work import Work, flash_reads, ops, refetch
from microtune.tir.kernel import Routine
from microtune.tir.loops import Array, LoopBuilder

_REGISTERS = 12  # Beside the pointers to the plane and the output.
_WIDEST_BORDER = 8  # Elements of a row that are filled one by one.
_OTHER_BYTES = 150  # Of the loops round a tile.


@dataclass(frozen=True, eq=False)
class SlidingFilter:
    """A `PlaneFilter`."""

    copy: PlaneCopy
    groups: int
    channels: int  # Of a tile.
    is_staged: bool  # Records are copied to the stack, which also frees a register.
    requantizer: Requantizer
    dtype: ClassVar[str] = "int16"

    @property
    def plane(self) -> Plane:
        return self.copy.plane

    @property
    def output_steps(self) -> tuple[int, int]:
        """In bytes, for a row and for a column."""
        row_step, column_step = self.plane.image.output_steps
        return row_step * self.requantizer.output_bytes, column_step * self.requantizer.output_bytes

    @property
    def plane_steps(self) -> tuple[int, int]:
        """Likewise, from one output's window to the next one's."""
        plane, image = self.plane, self.plane.image
        return 2 * plane.pitch * image.rows.stride, 2 * plane.depth * image.columns.stride

    @property
    def is_possible(self) -> bool:
        plane, (rows, columns) = self.plane, (self.plane.image.rows, self.plane.image.columns)
        corner = plane.height - 1, plane.width - 1
        window = 2 * plane.pitch * (rows.span - 1) + 2 * plane.depth * columns.span
        reaches = np.dot(corner, self.plane_steps) + window, np.dot(corner, self.output_steps) + 4
        is_near = max(*reaches, self.copy.column_bytes * (plane.count > 1)) <= LONGEST_OFFSET
        return bool(is_near) and plane.channels // self.groups % self.channels == 0

    @cached_property
    def plan(self) -> SlidingPlan:
        plane, requantizer = self.plane, self.requantizer
        axes = plane.image.rows, plane.image.columns
        rows, columns = (Axis(taps=a.taps, stride=a.stride, dilation=a.dilation) for a in axes)
        shape = plane.depth, plane.height, plane.width, self.channels
        constants = requantizer.scaling_words, int(requantizer.needs_spare)
        registers = _REGISTERS - (not self.is_staged)
        is_looped = plane.strips > 1 or plane.band > plane.height
        flags = is_looped, requantizer.epilogue.table is not None
        return plan_tile(SlidingTile(rows, columns, *shape, *constants, registers, *flags))

    @property
    def _outputs(self) -> int:
        return self.plane.height * self.plane.width * self.channels

    @property
    def _arithmetic(self) -> int:
        """Instructions of a tile."""
        return len(self.plan.timetable.steps) + self._outputs * (self.requantizer.instructions - 1)

    @property
    def _tile_bytes(self) -> int:
        return 4 * (self._arithmetic + self._outputs) + int(3.5 * self.plan.timetable.load_count)

    @property
    def staged_words(self) -> int:
        return self.is_staged * (not self.plan.resident) * self.channels * self.plan.record_words

    @property
    def flash_bytes(self) -> int:
        code_bytes = self._tile_bytes + 7 * self.staged_words + self.copy.code_bytes + _OTHER_BYTES
        return 4 * self.plan.record_words * self.plane.channels + code_bytes

    @property
    def work(self) -> Work:
        plane, image, timetable = self.plane, self.plane.image, self.plan.timetable
        strips, tiers = plane.strips, -(-plane.band // plane.height)
        unaligned = 0.0
        if strips > 1 and self.plane_steps[1] % 4:  # Some strips then start between words.
            unaligned = 0.5 if plane.width % 2 else image.columns.output % 2 / strips
        tile = self._outputs * self.requantizer.work + ops(
            multiply=len(timetable.steps) - self._outputs,
            load=timetable.load_count,
            # A store straight after a load takes no cycle. The stalls include a table's.
            load_run=timetable.stalls - (1 + timetable.looks_up) * self._outputs,
            flash_run=0 if self.is_staged else 0.6 * len(timetable.loads),
            unaligned=0.6 * unaligned * timetable.load_count,
            store=self._outputs,
            alu=5 * (strips * tiers > 1),
        )
        tier = strips * tile.looped(self._tile_bytes + 24, share=0.8) + ops(alu=12 * (strips > 1))
        record_bytes = 4 * self.channels * self.plan.record_words
        block_bytes = self._tile_bytes + 7 * self.staged_words + _OTHER_BYTES - 50
        block = tiers * tier + ops(load=self.staged_words, store=self.staged_words, alu=24)
        block += flash_reads(record_bytes, 1 if self.is_staged else strips * tiers)
        copying = min(plane.rows, image.rows.input) * self.copy.row_work + ops(alu=30)
        copying += refetch(block_bytes + self.copy.code_bytes + 50, inner_bytes=block_bytes)
        copies = -(-self.groups // plane.count) / plane.channels
        return 1 / self.channels * (block + refetch(block_bytes)) + copies * copying

    def pack(self, weights: np.ndarray) -> np.ndarray:
        taps, requantizer = np.array(self.plan.weight_words).reshape(-1, 2), self.requantizer
        pixels = weights.reshape(*weights.shape[:2], -1, self.plane.depth)[..., self.copy.order]
        ordered = pixels.reshape(weights.shape)[:, taps[:, 0], taps[:, 1]]
        return records((ordered * requantizer.gains[:, None]).astype("<i2"), requantizer.table)

    def emit_fill(self, code: LoopBuilder, plane: Array, size: int, value: int) -> None:
        """Only the borders, where those are narrow and the band's last row is known."""
        shape, rows, pitch = self.plane, self.plane.image.rows, self.plane.pitch
        left = shape.image.columns.before * shape.depth
        sides = [*range(left), *range(left + shape.copied_columns * shape.depth, pitch)]
        if shape.image.bands or len(sides) > min(_WIDEST_BORDER, pitch // 3):
            code.call("mt_fill16", plane.at(), value, size)
            return
        above, below = min(rows.before, shape.rows), min(rows.after, shape.rows)
        for first, count in ((0, above), (shape.rows - below, below)):
            if count:
                with code.loop(shape.count, "plane") as number:
                    start = plane.at((number * shape.rows + first) * pitch)
                    code.call("mt_fill16", start, value, count * pitch)
        if sides:
            with code.loop(shape.count * shape.rows, "row") as row:
                for column in sides:
                    code.store(plane, row * pitch + column, value)

    def emit(self, code: LoopBuilder, call: PlaneCall) -> None:
        pointers = call.source, call.target, call.output, call.weights, call.plane
        last_tier = (call.output_rows - self.plane.height) * self.plane_steps[0]
        code.call(_Emitter(self).finish(), *pointers, call.input_rows, last_tier)


class _Emitter:
    def __init__(self, filter: SlidingFilter) -> None:
        self.filter, self.plane, self.requantizer = filter, filter.plane, filter.requantizer
        self.asm = asm = Thumb2Assembler(
            "slide",
            f"const int{8 * filter.copy.item_bytes}_t *source",
            "int16_t *target",
            f"{self.requantizer.epilogue.output.dtype}_t *output",
            "const int32_t *records",
            *("const int16_t *planes", "int32_t rows", "int32_t last_tier"),
        )
        asm.stores_are_final = True
        self.record_words = filter.channels * filter.plan.record_words
        self.staged = [asm.slot() for _ in range(filter.staged_words)]
        self.source, self.target, self.output, self.records = map(asm.spill, asm.arguments)
        self.next_plane, self.blocks = asm.slot(), asm.slot()
        self.limit = self.blocks  # Of the innermost sweep, once there is one,
        self.loaded_limit: Register | None = None  # which the tile loads.

    def finish(self) -> Routine:
        whole, rest = divmod(self.filter.groups, self.plane.count)
        asm = self.asm
        with asm.count_on_stack(asm.constant_in("count", whole + bool(rest))) as words_left:
            self._copy(-rest % self.plane.count, words_left)
            self._planes()
        return asm.finish()

    def _copy(self, excess: int, words_left: Address) -> None:
        """The last word of channels is moved back by the `excess`, whose planes are skipped."""
        asm, plane, item_bytes = self.asm, self.plane, self.filter.copy.item_bytes
        source, target, rows = asm.registers("source", "target", "rows")
        with asm.borrow("first", "planes", "spare") as (first, planes, spare):
            asm.ldr(target, self.target)
            asm.load_argument(first, 4)
            asm.load_argument(rows, 5)
            asm.load_and_advance(source, self.source, plane.count * plane.depth * item_bytes, spare)
            asm.constant(planes, plane.count)
            if excess:
                asm.ldr(spare, words_left)
                with asm.when(spare, "eq", 1):
                    asm.add_constant(source, source, -excess * item_bytes)
                    asm.add_constant(first, first, excess * 2 * plane.rows * plane.pitch)
                    asm.constant(planes, plane.count - excess)
            asm.str(first, self.next_plane)
            asm.str(planes, self.blocks)
        self.filter.copy.emit(asm, source, target, rows)

    def _planes(self) -> None:
        asm, plane, filter = self.asm, self.plane, self.filter
        with asm.loop():
            with asm.repeat(plane.channels // filter.groups // filter.channels):
                self._block()
            with asm.borrow("plane", "left") as (pointer, left):
                asm.ldr(pointer, self.next_plane)
                asm.ldr(left, self.blocks)
                asm.add_constant(pointer, pointer, 2 * plane.rows * plane.pitch)
                asm.subs(left, left, 1)
                asm.str(pointer, self.next_plane)
                asm.str(left, self.blocks)

    def _block(self) -> None:
        """A tile's worth of channels, over the whole band."""
        asm, plane, filter = self.asm, self.plane, self.filter
        self.inputs, self.outputs, weights = asm.registers("inputs", "output", "records")
        with asm.borrow("spare", *["word"] * 10) as (spare, *words):
            asm.ldr(self.inputs, self.next_plane)
            asm.ldr(self.outputs, self.output)
            asm.load_and_advance(weights, self.records, 4 * self.record_words, spare)
            asm.add(spare, self.outputs, filter.channels * self.requantizer.output_bytes)
            asm.str(spare, self.output)
            for start in range(0, len(self.staged), len(words)):
                pairs = list(zip(words, self.staged[start:], strict=False))
                for word, slot in pairs:
                    asm.ldr(word, at(weights, slot.offset))
                for word, slot in pairs:
                    asm.str(word, slot)
        self.record = asm.registers(*["record"] * self.record_words * bool(filter.plan.resident))
        for number, word in enumerate(self.record):
            asm.ldr(word, at(weights, 4 * number))
        if filter.is_staged:
            asm.release(weights)
        columns = plane.image.columns.output
        with self._sweep(0, plane.band, plane.height):
            with self._sweep(1, columns, plane.width):
                self._tile(SP if filter.is_staged else weights)
            if plane.strips > 1 and plane.band > plane.height:
                self._step(1, -(columns - -columns % plane.width))
        asm.release(self.inputs, self.outputs, *self.record, *[weights] * (not filter.is_staged))

    def _step(self, axis: int, outputs: int) -> None:
        self.asm.add_constant(self.inputs, self.inputs, outputs * self.filter.plane_steps[axis])
        self.asm.add_constant(self.outputs, self.outputs, outputs * self.filter.output_steps[axis])

    @contextmanager
    def _sweep(self, axis: int, extent: int, size: int) -> Iterator[None]:
        """Repeat the body along the rows (0) or the columns. The last turn is moved back."""
        asm = self.asm
        if extent == size:
            yield
            return
        slot, top = asm.slot(), asm.label()
        with asm.borrow("last") as (last,):
            if axis:
                asm.add_constant(last, self.inputs, (extent - size) * self.filter.plane_steps[1])
            else:
                asm.load_argument(last, 6)
                asm.add(last, last, self.inputs)
            asm.str(last, slot)
        asm.place(top)
        self.limit = slot
        yield
        self._step(axis, size)
        last, self.loaded_limit = self.loaded_limit or asm.loaded("last", slot), None
        asm.cmp(self.inputs, last)
        asm.branch(top, "ls")
        if excess := -extent % size:
            self._step(axis, -excess)
            asm.cmp(self.inputs, last)
            asm.branch(top, "eq")
        asm.release(last)

    def _tile(self, weights: Register) -> None:
        asm, plane, filter = self.asm, self.plane, self.filter

        whole_steps = iter(filter.plan.resident or filter.plan.timetable.steps)

        def address(word: Word) -> Address:
            if word.pointer != "inputs":
                return self.limit if word == LIMIT else at(weights, word.offset)
            row, offset = divmod(word.offset, ROW_BYTES)
            return at(self.inputs, 2 * row * plane.pitch + offset)

        def work(step: Step, total: Register, operands: list[Register]) -> None:
            given = dict(zip(step.reads, operands, strict=False))
            operands = [
                given.get(word) or self.record[word.offset // 4]
                for word in next(whole_steps).reads
                if word != LIMIT
            ] + operands[len(step.reads) :]
            if step.action == REQUANTIZE:
                self.requantizer.emit(asm, total, operands)
            else:
                asm.emit(step.action, total, *[*operands, total][:3])

        def place(result: int) -> Address:
            pixel, channel = divmod(result, filter.channels)
            offset = int(np.dot(divmod(pixel, plane.width), filter.output_steps))
            return at(self.outputs, offset + channel * self.requantizer.output_bytes)

        def store(totals: dict[int, Register]) -> None:
            self.requantizer.store_all(asm, [(total, place(n)) for n, total in totals.items()])

        asm.remark("A tile")
        self.loaded_limit = filter.plan.timetable.emit(asm, address, work, store).get(LIMIT)
