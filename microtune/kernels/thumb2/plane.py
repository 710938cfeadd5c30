"""The depthwise routine. For each channel, it widens a band of the input into a plane whose border
already holds the padding, and then runs tiles down the plane, a strip at a time."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from microtune.kernels.nests.planes import Plane, PlaneCall
from microtune.kernels.thumb2.epilogue import Requantizer, Scaling
from microtune.kernels.thumb2.filter_plan import FilterPlan, plan_filter
from microtune.kernels.thumb2.loads import Operation, Sums, emit_operations
from microtune.machine.cursor import Cursor
from microtune.machine.isa.thumb import SP
from microtune.machine.isa.thumb2 import LONGEST_OFFSET, Thumb2Assembler
from microtune.machine.operands import Address, Register, at, post
from microtune.targets.work import TURN, Work, flash_reads, ops
from microtune.tir.kernel import Routine
from microtune.tir.loops import Array, LoopBuilder

_BYTES_AT_ONCE = 8
_CONSTANT_WORDS = 4  # The bias and the scaling, after the weights.


@dataclass(frozen=True, eq=False)
class WidenedPlane:
    """A `PlaneFilter`."""

    plane: Plane
    is_staged: bool  # A channel's weights are copied to the stack, which also frees a register.
    requantizer: Requantizer
    dtype: ClassVar[str] = "int16"

    @property
    def operand_registers(self) -> int:
        return 11 + self.is_staged - self.plane.height * self.plane.width

    @property
    def is_possible(self) -> bool:
        plane, image = self.plane, self.plane.image
        rows, columns, (row_step, column_step) = image.rows, image.columns, image.output_steps
        reach = 2 * plane.pitch * ((plane.height - 1) * rows.stride + rows.span - 1)
        reach += 2 * ((plane.width - 1) * columns.stride + columns.span)
        last_output = (plane.height - 1) * row_step + (plane.width - 1) * column_step
        fits = self.operand_registers >= 3 and max(reach, last_output) <= LONGEST_OFFSET
        return fits and rows.taps * columns.taps <= 200

    @cached_property
    def plan(self) -> FilterPlan:
        plane = self.plane
        tile = plane.height, plane.width, plane.pitch, self.operand_registers
        return plan_filter(plane.image.rows, plane.image.columns, *tile)

    @property
    def constant_words(self) -> int:
        """For each channel."""
        return len(self.plan.weight_words) + _CONSTANT_WORDS

    @property
    def _other_instructions(self) -> int:
        """Those of a tile that are not loads."""
        outputs = self.plane.height * self.plane.width
        return len(self.plan.terms) + outputs * (self.requantizer.instructions + 1) + 9

    @property
    def _code_bytes(self) -> int:
        return 4 * (self.plan.cost.loads + self._other_instructions + self.constant_words) + 240

    @property
    def flash_bytes(self) -> int:
        return 4 * self.constant_words * self.plane.channels + self._code_bytes

    @property
    def work(self) -> Work:
        plane, image, cost = self.plane, self.plane.image, self.plan.cost
        outputs = plane.height * plane.width
        tile = cost.work(not self.is_staged) + ops(multiply=len(self.plan.terms), alu=9) + TURN
        tile += outputs * (self.requantizer.work + ops(store=1))
        if plane.strips > 1 and image.columns.stride % 2:  # Some strips then start between words.
            share = 0.5 if plane.width % 2 else image.columns.output % 2 / plane.strips
            tile += ops(unaligned=share * cost.loads * 0.6)
        row = plane.copied_columns * ops(load=1, load_run=0.3, store=1) + ops(alu=5)
        staged = self.constant_words * self.is_staged
        work = min(plane.rows, image.rows.input) * row + ops(load=staged, store=staged, alu=25)
        work += plane.strips * (plane.band // plane.height * tile + ops(alu=10))
        return (work + flash_reads(4 * self.constant_words)).looped(self._code_bytes - 96, 0.5)

    def pack(self, weights: np.ndarray) -> np.ndarray:
        taps = np.array(self.plan.weight_words).reshape(-1, 2)
        words = np.ascontiguousarray(weights[:, taps[:, 0], taps[:, 1]], "<i2").view("<i4")
        return np.concatenate([words, self.requantizer.table], axis=1).reshape(-1)

    def emit_fill(self, code: LoopBuilder, plane: Array, size: int, value: int) -> None:
        code.call("mt_fill16", plane.at(), value, size)

    def emit(self, code: LoopBuilder, call: PlaneCall) -> None:
        arguments = [
            call.source,
            call.target,
            call.output,
            call.weights,
            call.plane,
            call.input_rows,
        ]
        if self.plane.image.bands:
            arguments += [call.output_rows * step for step in self.row_bytes]
        code.call(_Emitter(self).finish(), *arguments)

    @property
    def row_bytes(self) -> tuple[int, int]:
        """How far the next row of outputs is, in the plane and in the output."""
        image = self.plane.image
        return 2 * self.plane.pitch * image.rows.stride, image.output_steps[0]


class _Emitter:
    def __init__(self, filter: WidenedPlane) -> None:
        self.filter, self.plane = filter, filter.plane
        self.asm = asm = Thumb2Assembler(
            "filter",
            *(
                "const int8_t *source",
                "int16_t *target",
                "int8_t *output",
                "const int32_t *records",
            ),
            *("const int16_t *plane", "int32_t rows"),
            *(("int32_t plane_bytes", "int32_t output_bytes") if filter.plane.image.bands else ()),
        )
        self.staged = [
            asm.slot() for _ in range(self.filter.constant_words * self.filter.is_staged)
        ]
        self.source, self.target, self.output, self.records = map(asm.spill, asm.arguments)
        self.last_input, self.strips_left = asm.slot(), asm.slot()

    def finish(self) -> Routine:
        with self.asm.repeat(self.plane.channels):
            self._widen()
            self._filter()
        return self.asm.finish()

    def _take(self, register: Register, slot: Address, step: int) -> None:
        with self.asm.borrow("next") as (following,):
            self.asm.load_and_advance(register, slot, step, following)

    def _widen(self) -> None:
        asm, plane = self.asm, self.plane
        row_step, column_step = plane.image.input_steps
        most = min(_BYTES_AT_ONCE, LONGEST_OFFSET // column_step + 1)
        with asm.borrow("source", "target", "rows", "count", *["value"] * most) as (
            source,
            target,
            rows,
            count,
            *values,
        ):

            def copy(columns: int, then: tuple[int, int]) -> None:
                for column, value in enumerate(values[:columns]):
                    asm.ldrsb(value, at(source, column * column_step))
                for column, value in enumerate(values[:columns]):
                    asm.strh(value, at(target, 2 * column))
                asm.add_constant(source, source, then[0])
                asm.add_constant(target, target, then[1])

            asm.ldr(target, self.target)
            asm.load_argument(rows, 5)
            self._take(source, self.source, 1)
            rounds, rest = divmod(plane.copied_columns - 1, most)
            with asm.count_down(rows):
                if rounds > 1:
                    with asm.count_down(count, rounds):
                        copy(most, (most * column_step, 2 * most))
                elif rounds:
                    copy(most, (most * column_step, 2 * most))
                done = rounds * most
                copy(rest + 1, (row_step - done * column_step, 2 * (plane.pitch - done)))

    def _stage(self) -> None:
        asm = self.asm
        with asm.borrow("records", *["word"] * 10) as (records, *words):
            asm.ldr(records, self.records)
            for start in range(0, len(self.staged), len(words)):
                pairs = list(zip(words, self.staged[start:], strict=False))
                for word, _ in pairs:
                    asm.ldr(word, post(records, 4))
                for word, slot in pairs:
                    asm.str(word, slot)
            asm.str(records, self.records)

    def _filter(self) -> None:
        asm, plane, image = self.asm, self.plane, self.plane.image
        if self.filter.is_staged:
            self._stage()
        weights = SP if self.filter.is_staged else asm.register("weights")
        inputs, output = asm.registers("inputs", "output")
        asm.load_argument(inputs, 4)
        self._take(output, self.output, 1)
        if not self.filter.is_staged:
            self._take(weights, self.records, 4 * self.filter.constant_words)
        operands = asm.registers(*["operand"] * self.filter.operand_registers)
        totals = asm.registers(*["total"] * (plane.height * plane.width))
        spare = operands[0]
        down = self.filter.row_bytes
        across = 2 * image.columns.stride, image.output_steps[1]
        tiles = plane.band // plane.height

        def step(rows: int, columns: int) -> None:
            for pointer, row_step, column_step in zip((inputs, output), down, across, strict=True):
                asm.add_constant(pointer, pointer, rows * row_step + columns * column_step)

        def strip() -> None:
            if tiles == 1:
                return self._tile(inputs, weights, output, operands, totals)
            if image.bands:
                asm.load_argument(spare, 6)
                asm.add(spare, spare, inputs)
            else:
                asm.add_constant(spare, inputs, plane.band * down[0])
            asm.str(spare, self.last_input)
            with asm.loop():
                self._tile(inputs, weights, output, operands, totals)
                asm.ldr(spare, self.last_input)
                step(plane.height, 0)
                asm.cmp(inputs, spare)
            return None

        if plane.strips == 1:
            strip()
        else:
            asm.constant(spare, plane.strips)
            with asm.loop():
                asm.str(spare, self.strips_left)
                strip()
                asm.ldr(spare, self.strips_left)
                if image.bands and tiles > 1:
                    for position, pointer in ((6, inputs), (7, output)):
                        asm.load_argument(operands[1], position)
                        asm.sub(pointer, pointer, operands[1])
                step(-plane.band if tiles > 1 and not image.bands else 0, plane.width)
                if excess := plane.strips * plane.width - image.columns.output:
                    asm.remark("The last strip is moved back, to end where the row does.")
                    skip = asm.label()
                    asm.cmp(spare, 2)
                    asm.branch(skip, "ne")
                    step(0, -excess)
                    asm.place(skip)
                asm.subs(spare, spare, 1)
        asm.release(
            inputs, output, *operands, *totals, *([] if self.filter.is_staged else [weights])
        )

    def _tile(
        self,
        inputs: Register,
        weights: Register,
        output: Register,
        operands: list[Register],
        totals: list[Register],
    ) -> None:
        asm, plane, terms = self.asm, self.plane, self.filter.plan.terms
        constants, sums = 4 * len(self.filter.plan.weight_words), Sums(asm)
        asm.remark("A tile")
        sums.start(
            [totals[output] for output in dict.fromkeys(term.output for term in terms)],
            at(weights, constants),
        )
        operations = [
            Operation(term[2:], partial(sums.accumulate, term.mnemonic, totals[term.output]))
            for term in terms
        ]
        emit_operations(
            asm,
            operations,
            operands,
            {"inputs": Cursor(asm, inputs), "weights": Cursor(asm, weights)},
        )
        scaling = Scaling(*operands[:3])
        for number, register in enumerate(scaling, start=1):
            asm.ldr(register, at(weights, constants + 4 * number))
        row_step, column_step = plane.image.output_steps
        for number, total in enumerate(totals):
            self.filter.requantizer.emit(asm, total, scaling)
            asm.strb(
                total,
                at(output, number // plane.width * row_step + number % plane.width * column_step),
            )
