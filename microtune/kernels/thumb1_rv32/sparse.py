"""The sparse products for small cores. A `Requantizer` takes the products away from its start.

For several pixels, a word of the planes is (128 - x0) + (-x1 << 16). One multiply gives both
products. They are summed as they are, and the upper one is summed apart too:

    muls  word, weight        The lower product fits 16 bits, and its first factor is positive.
    add   both, word          So it borrows from the upper one just where the weight is negative,
    asrs  word, word, #16     which the table allows for.
    add   upper, word

At the row's end, the lower sum is both - (upper << 16).
"""

from typing import ClassVar

import numpy as np

from microtune.kernels.nests.sparse import SparseLayer, Strip
from microtune.kernels.schedule import INT8
from microtune.kernels.thumb1_rv32.layer import RequantizedLayer
from microtune.kernels.weights.layout import records
from microtune.kernels.weights.sparse import GROUP, SEGMENT
from microtune.machine.assembler import Assembler
from microtune.machine.cursor import Cursor
from microtune.machine.isa.rv32 import RiscVAssembler
from microtune.machine.isa.thumb1 import Thumb1Assembler
from microtune.machine.operands import Address, Register, at, lsl
from microtune.targets.work import TURN, Work, ops
from microtune.tir.kernel import Routine

_HIGH_SUMS = 6  # Thumb-1 has so many high registers, and the other sums take low ones.


class _Sparse(SparseLayer, RequantizedLayer):
    types = INT8
    pair_work, pair_datum, start_words = ops(alu=4), "uint8", 2
    group_work: ClassVar[Work]

    def pairer(self, asm: Assembler) -> list[Register]:
        flips = asm.constant_in("flips", 0x7F_007F)  # They make 127 - x of each byte.
        return [flips, asm.constant_in("bias", 1 - (127 << 16), "high")]

    def emit_pair(self, asm: Assembler, low: Register, high: Register, *more: Register) -> None:
        asm.shift("lsl", high, high, 16)
        asm.compute("add", low, low, high)
        asm.compute("xor", low, low, more[0])
        asm.compute("add", low, low, more[1])

    def constants(self) -> tuple[np.ndarray, np.ndarray]:
        return self.requantizer.starts, self.requantizer.table

    def table(self, rows: list[np.ndarray]) -> np.ndarray:
        starts, scalings = self.constants()
        sums = np.array([row[:, 1].sum() for row in rows])
        borrows = np.array([np.count_nonzero(row[:, 1] < 0) for row in rows])
        scalings = np.broadcast_to(scalings, (len(rows), scalings.shape[1]))
        return records(starts + (starts << 16) - 128 * sums, starts + borrows, scalings)

    def _assembler(self, input_type: str, *more: str) -> Assembler:
        pointers = f"const {input_type} *inputs", "const int32_t *rows", "int8_t *output"
        return self.isa("multiply_sparse", *pointers, "int32_t size", *more)

    def emit_group(self, asm: Assembler, inputs: Register, rows: Register, total: Register) -> None:
        """Take four products from the total, and move past the group."""
        with asm.borrow("input", "weight") as (value, weight):
            for number in range(GROUP):
                asm.load(value, at(rows, number), "uint8")
                asm.load(weight, at(rows, GROUP + number), "int8")
                asm.compute("add", value, value, inputs)
                asm.load(value, at(value), "int8")
                asm.compute("mul", value, value, weight)
                asm.compute("sub", total, total, value)
        asm.add_constant(rows, rows, 2 * GROUP)

    def one_pixel_work(self, groups: np.ndarray) -> Work:
        segment = ops(load=1, alu=5) + (groups.shape[1] > 1) * ops(load=1, store=1, alu=4, branch=1)
        row = ops(load=2, list=1, word=self.requantizer.words, alu=3) + TURN
        row += self.requantizer.work(self.isa)
        group = self.group_work + TURN
        return int(groups.sum()) * group + groups.size * segment + len(groups) * row

    def one_pixel(self, groups: np.ndarray) -> Routine:
        asm, scaler, segments = self._assembler("int8_t"), self.requantizer, groups.shape[1]
        inputs, rows, output, size = asm.arguments
        end, outputs, shared = (asm.register(name, "high") for name in ("end", "output", "scaling"))
        asm.compute("add", size, size, rows)
        for target, source in ((end, size), (outputs, output), (shared, rows)):
            asm.move(target, source)
        asm.release(output, size)
        asm.add_constant(rows, rows, 4 * scaler.words * scaler.scales_alike)
        top, longest = asm.place(asm.label(len(groups))), max(int(groups.max()), 1)
        asm.remark("A row")
        total = asm.loaded("total", at(rows))
        asm.add_constant(rows, rows, 4)
        with asm.repeat(segments):
            count = asm.loaded("groups", at(rows))
            asm.add_constant(rows, rows, 4)
            with asm.when(count, "ne", 0), asm.count_down(count, most_turns=longest):
                self.emit_group(asm, inputs, rows, total)
            asm.release(count)
            asm.add_constant(inputs, inputs, SEGMENT * (segments > 1))
        asm.add_constant(inputs, inputs, -SEGMENT * segments * (segments > 1))
        with asm.borrow("output", "scaling") as (output, scaling):
            asm.move(output, outputs)
            asm.move(scaling, shared if scaler.scales_alike else rows)
            scaler.emit(asm, (Cursor(asm, scaling), 0), Cursor(asm, output), [(total, 0)])
            asm.add_constant(output, output, 1)
            asm.move(outputs, output)
        asm.add_constant(rows, rows, 4 * scaler.words * (not scaler.scales_alike))
        asm.branch_if(rows, "ne", end, top)
        return asm.finish()

    def several_pixels_work(self, strip: Strip, weights: int, from_flash: bool) -> Work:
        fetch = ops(load=2, alu=3 + (not self.isa.loads_signed_bytes))
        weight = fetch + strip.words * ops(load=1, multiply=1, alu=3) + ops(branch=1)
        weight += ops(alu=self.isa.has_carry)
        row = fetch + ops(load=9 + self.requantizer.words, store=3, alu=5 * strip.words + 6) + TURN
        stepping = ops(alu=1 + self.isa.step_instructions(strip.output_step))
        row += strip.pixels * (self.requantizer.work(self.isa) + stepping)
        return weights * weight + self.conv.out_channels * row

    def several_pixels(self, strip: Strip, longest: int) -> Routine:
        asm, scaler = self._assembler("int32_t", "const int32_t *table"), self.requantizer
        plane, rows, output, size = asm.arguments
        asm.compute("add", size, size, rows)
        planes, outputs, end = map(asm.spill, (plane, output, size))
        (tables,), next_row = asm.stacked, asm.slot()
        top = asm.place(asm.label(self.conv.out_channels))
        asm.remark("A row")
        banks = ["r"] * (2 * strip.words - _HIGH_SUMS) + ["high"] * _HIGH_SUMS
        sums = [asm.register("sum", bank) for bank in banks[: 2 * strip.words]]
        boths, uppers = sums[: strip.words], sums[strip.words :]
        with asm.borrow("table", "start") as (table, start):
            asm.load(table, tables)
            for number, totals in enumerate((boths, uppers)):
                asm.load(start, at(table, 4 * number))
                for total in totals:
                    asm.move(total, start)
        self._sum_row(asm, strip, list(zip(boths, uppers, strict=True)), planes, longest)
        asm.store(rows, next_row)
        with asm.lend(rows):
            with asm.borrow("upper", "lower") as (upper, lower):
                for both, high in zip(boths[: strip.partner], uppers, strict=False):
                    asm.move(upper, high)
                    asm.move(lower, both)
                    asm.shift("lsl", upper, upper, 16)
                    asm.compute("sub", lower, lower, upper)
                    asm.move(both, lower)
            asm.release(*boths[strip.partner :])
            table, output = asm.loaded("table", tables), asm.loaded("output", outputs)
            pixels = enumerate(boths[: strip.partner] + uppers)
            placed = [(total, pixel * strip.output_step) for pixel, total in pixels]
            scaler.emit(asm, (Cursor(asm, table), 8), Cursor(asm, output), placed)
            asm.release(table, output)
            asm.advance(tables, 8 + 4 * scaler.words)
            asm.advance(outputs, 1)
        asm.load(rows, next_row)
        last = asm.loaded("end", end)
        asm.branch_if(rows, "ne", last, top)
        return asm.finish()

    def _sum_row(
        self,
        asm: Assembler,
        strip: Strip,
        sums: list[tuple[Register, Register]],
        planes: Address,
        longest: int,
    ) -> None:
        rows, plane = asm.arguments[1], Cursor(asm, asm.loaded("plane", planes))
        weight, value = asm.registers("weight", "pair")

        def fetch() -> None:
            asm.load(value, at(rows), "uint8")
            asm.load(weight, at(rows, 1), "int8")
            asm.shift("lsl", value, value, strip.gap_bytes.bit_length() - 1)
            asm.compute("add", plane.register, plane.register, value)
            asm.add_constant(rows, rows, 2)

        fetch()
        with asm.when(weight, "ne", 0):
            top = asm.place(asm.label(longest))
            for number, (both, upper) in enumerate(sums):
                plane.load(value, number * strip.word_step)
                asm.compute("mul", value, value, weight)
                asm.compute("add", both, both, value)
                asm.shift("asr", value, value, 16)
                asm.compute("add", upper, upper, value)
            plane.move(0)
            fetch()
            asm.branch_if(weight, "ne", 0, top)
        asm.release(plane.register, weight, value)


class SparseThumb1Convolution(_Sparse):
    name = "thumb1_sparse"
    isa, group_work = Thumb1Assembler, ops(list=1, word=2, load=4, multiply=4, alu=16)

    def emit_group(self, asm: Assembler, inputs: Register, rows: Register, total: Register) -> None:
        """A load takes two cycles here, so the bytes are taken out of words."""
        with asm.borrow("places", "weights", "input", "weight") as (places, weights, value, weight):
            asm.load_words([places, weights], Cursor(asm, rows), 0)
            for number in range(GROUP):
                if number < GROUP - 1:
                    asm.uxtb(value, places)
                    asm.sxtb(weight, weights)
                    asm.lsrs(places, places, 8)
                    asm.asrs(weights, weights, 8)
                else:
                    value, weight = places, weights
                asm.ldrsb(value, Address(inputs, index=lsl(value, 0)))
                asm.compute("mul", value, value, weight)
                asm.compute("sub", total, total, value)


class SparseRiscVConvolution(_Sparse):
    name = "riscv_sparse"
    isa, group_work = RiscVAssembler, ops(load=12, multiply=4, alu=9)
