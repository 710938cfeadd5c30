"""The matrix product of inputs and weights that are both in pairs, requantised and stored.

    block   [step 0: c0 c1 c2 c3][step 1: c0 c1 c2 c3] ...
    table   [offset in the output][offset of the lists][starts][rows of the staircase]
    lists   for each channel, (excess, offset in the patch) for each heavy pair, and then 0

The lists follow the last table, and a layer with no heavy pairs has none. Each pair takes:

    Thumb-1                       RISC-V
    ldm   weights!, {a, b}        mul   t, x, a
    muls  a, x, a                 srai  t, t, 16
    asrs  a, a, #16               add   total, total, t
    adcs  total, total, a
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microtune.kernels.nests.matrix_layer import MatrixTile
from microtune.kernels.nests.patches import Patches
from microtune.kernels.thumb1_rv32 import pairs
from microtune.kernels.thumb1_rv32.epilogue import Staircase
from microtune.kernels.weights.layout import records
from microtune.machine.assembler import Assembler
from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.operands import Register, at
from microtune.targets.work import TURN, Work, ops
from microtune.tir.kernel import Routine

_LONGEST_BODY_BYTES = 640  # A longer loop gains under 2%, and every layer pays for it in flash.


def _weight_pairs(patches: Patches, pairing: pairs.Pairing) -> np.ndarray:
    """As [channel][run][step][w0 or w1]."""
    matrix = patches.matrix(2, pairing.order).astype(np.int64)
    return matrix.reshape(len(matrix), patches.runs, -1, 2)


def excess_of(patches: Patches, pairing: pairs.Pairing) -> np.ndarray:
    """What is cut from each w0, as [channel][run][step]."""
    weights = _weight_pairs(patches, pairing)
    return weights[..., 0] - pairs.lightened(pairing.core, weights)


@dataclass(frozen=True, eq=False)
class PairedProduct(MatrixTile):
    """Its `channels` are even."""

    pairing: pairs.Pairing
    staircase: Staircase
    is_staged: bool
    heavy_pairs: int  # In the layer, at the most.

    @property
    def core(self) -> type[Assembler]:
        return self.pairing.core

    @property
    def steps(self) -> int:
        return -(-self.patches.run_size // 2)

    @property
    def reads_ahead(self) -> bool:
        """Whether a word of packed weights has a register of its own, to be loaded early."""
        return not self.is_staged and not self.core.overwrites_operand

    @property
    def is_possible(self) -> bool:
        patches, banks = self.patches, self.core.banks
        working = self.pixels * (self.channels + 1) + 3 + 2 * (self.pixels > 1) + self.reads_ahead
        high = 2 + 2 * (not self.is_staged) + self.pairing.is_unfinished
        reach = 2 * (self.pixels - 1) * patches.pixel_step + 8 * self.unroll
        return (
            working + high * (banks["high"] == banks["r"]) <= len(banks["r"])
            and (self.pixels == 1 or self.core.reaches(reach, "int32"))
            and (self.unroll == 1 or self.unroll * self._step_bytes <= _LONGEST_BODY_BYTES)
            and (patches.runs == 1 or patches.image.columns.dilation > 1)
            and 2 * (patches.runs - 1) * patches.run_step + 4 * self.steps < 2**16
        )

    @property
    def block_bytes(self) -> int:
        return 2 * self.patches.runs * self.steps * self.channels

    @property
    def header_words(self) -> int:
        return 1 + bool(self.heavy_pairs)

    @property
    def _rows(self) -> int:
        return 1 if self.staircase.scales_alike else self.channels

    @property
    def table_bytes(self) -> int:
        return 4 * (self.header_words + self.channels + self._rows * self.staircase.words)

    @cached_property
    def _step_work(self) -> Work:
        words, products = self.channels // 2, self.pixels * self.channels
        others = self.pixels * (self.core.overwrites_operand + self.pairing.is_unfinished)
        others += 2 * products + words * (not self.is_staged) * pairs.split_instructions(self.core)
        weights = words * (1 + self.is_staged)
        return ops(load=self.pixels, list=words, word=weights, multiply=products, alu=others)

    @property
    def _step_bytes(self) -> float:
        saved = self.channels // 2 * (self.is_staged and self.core.overwrites_operand)  # By LDM.
        return self.core.instruction_bytes * (self._step_work.operations - saved)

    @cached_property
    def _other_work(self) -> Work:
        """Of a tile, outside its steps and its heavy pairs."""
        outputs, has_lists = self.pixels * self.stored_channels, bool(self.heavy_pairs)
        rows = self.stored_channels if self.core.overwrites_operand else self._rows
        loads = 8 + has_lists * (3 + self.channels)
        others = ops(load=loads, branch=1 + has_lists * self.channels, alu=outputs + 3)
        constants = rows * self.staircase.words * ops(word=1, list=0.5)
        lists = has_lists * ops(alu=2 + self.channels)
        return outputs * self.staircase.work(self.core) + constants + others + lists

    @property
    def loop_bytes(self) -> int:
        written = self.steps - max(self.rounds - 1, 0) * self.unroll
        lists = bool(self.heavy_pairs) * self.channels * (3 * self.pixels + 8)
        others = self.core.instruction_bytes * (self._other_work.operations + lists + 45)
        return int(written * self._step_bytes + others)

    def work(self, from_flash: bool) -> Work:
        runs, turns = self.patches.runs, (self.rounds + 1) * bool(self.rounds)
        turns += 2 * (runs > 1)
        run = self.steps * self._step_work + turns * (ops(load=1) + TURN)
        heavy = 0.7 * self.heavy_pairs * self.channels / self.patches.conv.out_channels
        pair = ops(load=self.pixels + 2, multiply=self.pixels, alu=self.pixels + 1) + TURN
        return runs * run + heavy * pair + self._other_work

    def pack(self, channels: np.ndarray) -> list[np.ndarray]:
        weights = _weight_pairs(self.patches, self.pairing)
        excess = excess_of(self.patches, self.pairing)
        first, second, lift = weights[..., 0] - excess, weights[..., 1], pairs.lift_of(self.core)
        # The lift, the borrows and the form of the excess's inputs all add constants.
        added = lift * first + (second > 0) * bool(lift)
        added += excess * (128 if self.pairing.is_unfinished else lift)
        starts, rows = self.staircase.starts + added.sum((1, 2)), self.staircase.table
        halves = np.stack([second, first], 1)[channels].reshape(
            len(channels), -1, 2, 2, first[0].size
        )
        tables, lists = [], list[int]()
        for number, block in enumerate(channels):
            to_lists = (len(channels) - number) * self.table_bytes + 2 * len(lists)
            scalings = rows if self.staircase.scales_alike else rows[block]
            tables += [[block[0], to_lists][: self.header_words], starts[block], scalings.ravel()]
            for cuts in excess[block[: self.stored_channels]] if self.heavy_pairs else ():
                runs, steps = np.nonzero(cuts)
                offsets = 2 * self.patches.run_step * runs + 4 * steps
                lists += [*np.stack([cuts[runs, steps], offsets], 1).ravel(), 0]
        halfwords = np.array(lists + [0] * (len(lists) % 2), np.int64).astype("<i2")
        table = np.concatenate([*tables, halfwords.view("<i4")]).astype(np.int32)
        return [records(halves.transpose(0, 4, 1, 3, 2).astype(np.int8)), table]

    def routine(self, name: str) -> Routine:
        return _Emitter(self, name).finish()


class _Emitter:
    def __init__(self, product: PairedProduct, name: str) -> None:
        self.product, self.patches = product, product.patches
        self.asm = asm = product.assembler(product.core, name, "int16")
        self.first_input, self.weights, self.first_output = map(asm.spill, asm.arguments[:3])
        (self.table,), self.output = asm.stacked, asm.slot()
        self.inputs = Cursor(asm, asm.register("inputs", "high"))
        self.step_bytes = product.channels * (4 if product.is_staged else 2)
        if not product.is_staged:
            self.mask = asm.constant_in("mask", pairs.EVEN_BYTES, "high")
            self.weight_bias = asm.constant_in("weights' bias", pairs.WEIGHT_BIAS, "high")
        if product.pairing.is_unfinished:
            self.input_bias = asm.constant_in(
                "inputs' bias", pairs.input_bias(product.core), "high"
            )

    def finish(self) -> Routine:
        asm, product, last_input = self.asm, self.product, self.asm.slot()
        tile_bytes = 2 * product.pixels * self.patches.pixel_step
        if product.tiles > 1:
            last = asm.loaded("last input", self.first_input)
            asm.add_constant(last, last, product.tiles * tile_bytes)
            asm.spill(last, last_input)
        with asm.count_on_stack(asm.arguments[3]):
            asm.remark("A block")
            offset, inputs = asm.loaded("offset", self.table), asm.loaded("input", self.first_input)
            asm.load(offset, at(offset))
            output = asm.loaded("output", self.first_output)
            asm.move(self.inputs.register, inputs)
            asm.compute("add", output, output, offset)
            asm.release(offset, inputs)
            asm.spill(output, self.output)
            top = asm.place(asm.label())
            self._tile()
            if product.tiles > 1:
                last = asm.loaded("last input", last_input)
                self.inputs.step(tile_bytes)
                asm.branch_if(self.inputs.register, "ne", last, top)
                asm.release(last)
            asm.advance(self.weights, self.patches.runs * product.steps * self.step_bytes)
            asm.advance(self.table, product.table_bytes)
        return asm.finish()

    def _tile(self) -> None:
        asm, product, runs = self.asm, self.product, self.patches.runs
        asm.remark("A tile")
        self.totals = [
            asm.registers(*(f"channel {c} of pixel {pixel}" for c in range(product.channels)))
            for pixel in range(product.pixels)
        ]
        table = Cursor(asm, asm.loaded("table", self.table))
        weights = Cursor(asm, asm.loaded("weights", self.weights))
        asm.load_words(self.totals[0], table, 4 * product.header_words)
        asm.release(table.register)
        for totals in self.totals[1:]:
            for total, start in zip(totals, self.totals[0], strict=True):
                asm.move(total, start)
        with asm.repeat(runs):
            strides = {weights: self.step_bytes, self.inputs: 4}
            unrolled(asm, strides, product.steps, product.unroll, lambda n: self._steps(n, weights))
            if runs > 1:
                weights.step(product.steps * self.step_bytes)
                self.inputs.step(2 * self.patches.run_step)
        self.inputs.position += 2 * runs * self.patches.run_step * (runs > 1)
        asm.release(weights.register)
        if product.heavy_pairs:
            self._heavy_pairs()
        self._outputs()

    def _steps(self, count: int, weights: Cursor) -> None:
        asm, product, words = self.asm, self.product, self.product.channels // 2
        inputs, both = asm.registers(*["input"] * product.pixels), asm.registers("even", "odd")
        spares = asm.registers(*["product"] * 2 * (product.pixels > 1))
        early = asm.registers(*["word"] * product.reads_ahead)
        if early:
            asm.load_words(early, weights, 0)
        for number in range(count * words):
            step, word = divmod(number, words)
            for pixel, value in enumerate(inputs if word == 0 else ()):
                self.inputs.load(value, 4 * step + 2 * pixel * self.patches.pixel_step)
            if product.is_staged:
                asm.load_words(both, weights, 8 * number)
            else:
                if not early:
                    asm.load_words(both[1:], weights, 4 * number)
                pairs.split(asm, (early or both)[-1], both, self.mask, self.weight_bias)
                if early and number + 1 < count * words:
                    asm.load_words(early, weights, 4 * number + 4)
            for value, totals in zip(inputs, self.totals, strict=True):
                if word == 0 and product.pairing.is_unfinished:
                    asm.compute("add", value, value, self.input_bias)
                results = both if value == inputs[-1] else spares
                for result, pair in zip(results, both, strict=True):
                    asm.compute("mul", result, pair, value)
                for total, result in zip(totals[2 * word :], results, strict=False):
                    asm.shift("asr", result, result, 16)
                    asm.emit("adcs" if asm.has_carry else "add", total, total, result)
        asm.release(*inputs, *both, *spares, *early)

    def _heavy_pairs(self) -> None:
        asm, pixels = self.asm, self.product.pixels
        asm.remark("The excess of heavy pairs")
        entry, excess = asm.loaded("list", self.table), asm.register("excess")
        with asm.lend(excess):
            self.inputs.move(0)
        asm.load(excess, at(entry, 4))
        asm.compute("add", entry, entry, excess)
        source, *values = asm.registers("source", *["input"] * pixels)
        for channel in range(self.product.stored_channels):
            top, end = asm.label(), asm.label()
            asm.load(excess, at(entry), "int16")
            asm.add_constant(entry, entry, 2)
            asm.branch_if(excess, "eq", 0, end)
            asm.place(top)
            asm.load(source, at(entry), "uint16")
            asm.add_constant(entry, entry, 4)
            asm.compute("add", source, source, self.inputs.register)
            for pixel, value in enumerate(values):
                asm.load(value, at(source, 2 * pixel * self.patches.pixel_step), "int16")
            for value in values:
                asm.compute("mul", value, value, excess)
            next_entry = Cursor(asm, entry)
            next_entry.load(excess, -2, "int16")
            for value, totals in zip(values, self.totals, strict=True):
                asm.compute("sub", totals[channel], totals[channel], value)
            next_entry.move(0)
            asm.branch_if(excess, "ne", 0, top)
            asm.place(end)
        asm.release(entry, excess, source, *values)

    def _outputs(self) -> None:
        asm, product, stairs = self.asm, self.product, self.product.staircase
        table = Cursor(asm, asm.loaded("table", self.table))
        output = Cursor(asm, asm.loaded("output", self.output))
        step, stored = self.patches.image.output_steps[1], range(product.stored_channels)
        asm.release(*(total for totals in self.totals for total in totals[len(stored) :]))
        first_row = 4 * (product.header_words + product.channels)
        at_once = stairs.scales_alike and asm.free_registers > stairs.words
        for channels in [list(stored)] if at_once else [[channel] for channel in stored]:
            row = first_row + 4 * stairs.words * channels[0] * (not stairs.scales_alike)
            places: list[tuple[Register, int]] = [
                (totals[channel], pixel * step + channel)
                for pixel, totals in enumerate(self.totals)
                for channel in channels
            ]
            stairs.emit(asm, (table, row), output, places)
        asm.release(table.register)
        if product.tiles > 1:
            output.move(product.pixels * step)
            asm.store(output.register, self.output)
        asm.release(output.register)
