"""The sparse products in Thumb-2.

For several pixels, a word of the planes is x0 + (x1 << 23). Times w << 9, that adds x0's product to
the top 23 bits of a 64-bit sum's low word, and x1's to its high word. Each weight takes:

    ldr     four words of its plane
    smlal   low, high, word, weight        four times
    ldrb    gap, and ldrsb the next weight
    lsls    weight, weight, #9             which finds the row's end too

For one pixel, each group of four weights takes:

    ldrb    four places, and ldr the four weights
    ldrsb   four inputs
    pkhbt, sxtb16 and smlad                twice each
"""

from functools import cached_property

import numpy as np

from microtune.kernels.nests.sparse import SparseLayer, Strip
from microtune.kernels.schedule import INT8, Facts
from microtune.kernels.thumb2.epilogue import Scaling
from microtune.kernels.thumb2.layer import QuantizedLayer
from microtune.kernels.weights.sparse import GROUP, SEGMENT
from microtune.machine.assembler import Assembler
from microtune.machine.cursor import Cursor
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import Address, Register, at, lsl, lsr, post, ror
from microtune.targets.work import TURN, Work, ops
from microtune.tir.kernel import Routine

_FIELD_BITS = 23
_MIDDLE = 1 << _FIELD_BITS - 1  # The low sum starts from here, so that it never borrows.
_LONG_SEGMENT = 6  # Groups, from which a longer loop pays.


def _unroll_bits(groups: np.ndarray) -> int:
    return 2 if groups.mean() >= _LONG_SEGMENT else 1


class SparseConvolution(SparseLayer, QuantizedLayer):
    name = "dsp_sparse"
    types = INT8 | {("int8", "int16")}
    isa, pair_work, pair_datum = Thumb2Assembler, ops(alu=1), "int8"

    @cached_property
    def can_pair(self) -> bool:
        sizes = np.abs(self.conv.weights.astype(np.int64)).sum((1, 2, 3))
        return bool(128 * sizes.max() < _MIDDLE)

    def facts(self) -> Facts:
        return {**super().facts(), "pairs": self.can_pair}

    def pairer(self, asm: Assembler) -> list[Register]:
        return []

    def emit_pair(self, asm: Assembler, low: Register, high: Register, *more: Register) -> None:
        asm.add(low, low, lsl(high, _FIELD_BITS))

    def constants(self) -> tuple[np.ndarray, np.ndarray]:
        table = self.requantizer.table
        return table[:, 0], table[: 1 if self.requantizer.scales_alike else None, 1:]

    def table(self, rows: list[np.ndarray]) -> np.ndarray:
        return self.requantizer.table

    def _assembler(self, input_type: str, *more: str) -> Thumb2Assembler:
        pointers = f"const {input_type} *inputs", "const int32_t *rows"
        output = f"{self.conv.output.dtype}_t *output"
        return Thumb2Assembler("multiply_sparse", *pointers, output, "int32_t size", *more)

    def one_pixel_work(self, groups: np.ndarray) -> Work:
        group = ops(load=9, load_run=0.5, flash_run=0.5, simd=4, multiply=2)
        group += 0.5 ** (bits := _unroll_bits(groups)) * TURN
        segment = ops(load=1, alu=1 + bits, branch=0.5 * bits)
        if groups.shape[1] > 1:
            segment += ops(load=1, load_run=1, store=1, alu=2) + TURN
        row = ops(load=6, load_run=2, store=2) + TURN + self.requantizer.work
        return int(groups.sum()) * group + groups.size * segment + len(groups) * row

    def one_pixel(self, groups: np.ndarray) -> Routine:
        asm, requantizer, segments = self._assembler("int8_t"), self.requantizer, groups.shape[1]
        inputs, rows, output, size = asm.arguments
        asm.add(size, size, rows)
        outputs, end, shared = asm.spill(output), asm.spill(size), list[Address]()
        for name in Scaling._fields if requantizer.scales_alike else ():
            shared.append(asm.spill(asm.loaded(name, post(rows, 4))))
        total = asm.register("total")
        with asm.loop(most_turns=len(groups)):
            asm.remark("A row")
            if segments > 1:
                asm.ldr(total, post(rows, 4))
            with asm.repeat(segments), asm.borrow("groups") as (count,):
                if segments > 1:
                    asm.ldr(count, post(rows, 4))
                else:
                    asm.ldr(count, at(rows, 4))
                    asm.ldr(total, post(rows, 8))
                self._segment(asm, total, count, groups)
                asm.add_constant(inputs, inputs, SEGMENT * (segments > 1))
            asm.add_constant(inputs, inputs, -SEGMENT * segments * (segments > 1))
            with asm.borrow("output", "end", *Scaling._fields) as (output, last, *scaling):
                asm.ldr(output, outputs)
                asm.ldr(last, end)
                for number, register in enumerate(scaling):
                    asm.ldr(register, shared[number] if shared else post(rows, 4))
                requantizer.finish(asm, total, scaling, post(output, requantizer.output_bytes))
                asm.cmp(rows, last)
                asm.str(output, outputs)
        return asm.finish()

    def _segment(
        self, asm: Thumb2Assembler, total: Register, count: Register, groups: np.ndarray
    ) -> None:
        """The groups for the count's low bits, and a loop for the rest. They keep the flags."""
        for bit in range(bits := _unroll_bits(groups)):
            asm.lsrs(count, count, 1)
            asm.branch(skip := asm.label(), "cc")
            self._groups(asm, total, 1 << bit)
            asm.place(skip)
        asm.branch(end := asm.label(), "eq")
        with asm.count_down(count, most_turns=max(int(groups.max()) >> bits, 1)):
            for _ in range(1 << bits - 1):
                self._groups(asm, total, 2)
        asm.place(end)

    def _groups(self, asm: Thumb2Assembler, total: Register, count: int) -> None:
        inputs, rows = asm.arguments[:2]
        values = [asm.registers(*["input"] * GROUP) for _ in range(count)]
        words = asm.registers(*["weights"] * count)
        loads = [("ldr", word, 8 * number + 4) for number, word in enumerate(words)]
        loads += [
            ("ldrb", value, 8 * number + place)
            for number, group in enumerate(values)
            for place, value in enumerate(group)
        ]
        for mnemonic, register, offset in sorted(loads, key=lambda load: load[2] or 8 * count):
            asm.emit(mnemonic, register, at(rows, offset) if offset else post(rows, 8 * count))
        first, *others = (value for group in values for value in group)
        for value in (*others, first):
            asm.ldrsb(value, Address(inputs, index=lsl(value, 0)))
        for (a, b, c, d), word in zip(values, words, strict=True):
            asm.pkhbt(b, b, lsl(d, 16))
            asm.sxtb16(d, ror(word, 8))
            asm.pkhbt(a, a, lsl(c, 16))
            asm.sxtb16(word, word)
            asm.smlad(total, b, d, total)
            asm.smlad(total, a, word, total)
        asm.release(first, *others, *words)

    def several_pixels_work(self, strip: Strip, weights: int, from_flash: bool) -> Work:
        words, is_split = strip.words, strip.words > 1
        weight = ops(load=words + 2, multiply=words, load_run=1 + is_split, flash_run=from_flash)
        row = ops(load=11, load_run=3, flash_run=2, store=2, alu=3 * words + 8) + TURN
        row += strip.pixels * (self.requantizer.work + ops(store=1))
        return weights * (weight + ops(alu=1) + TURN) + self.conv.out_channels * row

    def several_pixels(self, strip: Strip, longest: int) -> Routine:
        asm, requantizer = self._assembler("int32_t", "const int32_t *table"), self.requantizer
        plane, rows, output, size = asm.arguments
        asm.add(size, size, rows)
        planes, outputs, end = map(asm.spill, (plane, output, size))
        with asm.loop(most_turns=self.conv.out_channels):
            asm.remark("A row")
            sums = [asm.registers("low", "high") for _ in range(strip.words)]
            self._sum_row(asm, strip, sums, planes, longest)
            with asm.borrow("pointer", "start", *Scaling._fields) as (pointer, start, *scaling):
                asm.ldr(pointer, asm.stacked[0])
                asm.load_words([start, *scaling], Cursor(asm, pointer), 0)
                asm.str(pointer, asm.stacked[0])
                asm.sub(start, start, _MIDDLE)
                asm.ldr(pointer, outputs)
                lows, highs = zip(*sums, strict=True)
                for low in lows[: strip.partner]:
                    asm.add(low, start, lsr(low, 32 - _FIELD_BITS))
                cursor = Cursor(asm, pointer)
                for pixel, total in enumerate(lows[: strip.partner] + highs):
                    requantizer.finish(asm, total, scaling, cursor.reach(pixel * strip.output_step))
                asm.ldr(start, end)
                cursor.move(requantizer.output_bytes)
                asm.str(pointer, outputs)
                asm.cmp(rows, start)
            asm.release(*lows, *highs)
        return asm.finish()

    def _sum_row(
        self,
        asm: Thumb2Assembler,
        strip: Strip,
        sums: list[list[Register]],
        planes: Address,
        longest: int,
    ) -> None:
        rows, end = asm.arguments[1], asm.label()
        plane, weight, *values = asm.registers("plane", "weight", *["pair"] * 3)
        gap, following = values[1:]

        def fetch() -> None:
            asm.ldrsb(following, at(rows, 1))
            asm.ldrb(gap, post(rows, 2))

        def move_on() -> None:
            asm.add(plane, plane, lsl(gap, strip.gap_bytes.bit_length() - 1))
            asm.lsls(weight, following, 32 - _FIELD_BITS)

        asm.ldr(weight, asm.stacked[0])
        asm.ldr(plane, planes)
        fetch()
        asm.ldr(sums[0][1], at(weight))
        for low, high in sums:
            asm.constant(low, 1 << 31)
            asm.move(high, sums[0][1])
        move_on()
        asm.branch(end, "eq")
        with asm.loop(most_turns=longest):
            # Three registers hold the words, and the next weight is fetched with the last of them.
            *early, (last, pair) = enumerate(sums)
            for (number, _), value in zip(early, values, strict=False):
                asm.ldr(value, at(plane, number * strip.word_step))
            for (_, earlier), value in zip(early, values, strict=False):
                asm.smlal(*earlier, value, weight)
            asm.ldr(values[0], at(plane, last * strip.word_step))
            fetch()
            asm.smlal(*pair, values[0], weight)
            move_on()
        asm.place(end)
        asm.release(plane, weight, *values)
