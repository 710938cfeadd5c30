"""The matrix product of inputs and weights that are both in pairs, requantised and stored.

    block   [step 0: c0 c1 c2 c3][step 1: c0 c1 c2 c3] ...
    table   [offset in the output][offset of the lists][starts][rows of the requantiser]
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

from microtune.kernels.nests.patches import Patches
from microtune.kernels.thumb1_rv32 import pairs
from microtune.kernels.thumb1_rv32.tile import SmallTile, TileEmitter
from microtune.kernels.weights.layout import records
from microtune.machine.cursor import Cursor
from microtune.machine.operands import at
from microtune.targets.work import TURN, Work, ops
from microtune.tir.kernel import Routine


def _weight_pairs(patches: Patches, pairing: pairs.Pairing) -> np.ndarray:
    """As [channel][run][step][w0 or w1]."""
    matrix = patches.matrix(2, pairing.order).astype(np.int64)
    return matrix.reshape(len(matrix), patches.runs, -1, 2)


def excess_of(patches: Patches, pairing: pairs.Pairing) -> np.ndarray:
    """What is cut from each w0, as [channel][run][step]."""
    weights = _weight_pairs(patches, pairing)
    return weights[..., 0] - pairs.lightened(pairing.core, weights)


@dataclass(frozen=True, eq=False)
class PairedProduct(SmallTile):
    pairing: pairs.Pairing
    reads_pairs: bool  # Otherwise it reads a byte for each weight, and makes the pairs itself.
    heavy_pairs: int  # In the layer, at the most.

    @property
    def reads_ahead(self) -> bool:
        """Whether a word of packed weights has a register of its own, to be loaded early."""
        return not self.reads_pairs and not self.core.overwrites_operand

    @property
    def is_possible(self) -> bool:
        patches, banks = self.patches, self.core.banks
        working = self.pixels * (self.channels + 1) + 3 + 2 * (self.pixels > 1) + self.reads_ahead
        high = 2 + 2 * (not self.reads_pairs) + self.pairing.is_unfinished
        return (
            working + high * (banks["high"] == banks["r"]) <= len(banks["r"])
            and super().is_possible
            and 2 * (patches.runs - 1) * patches.run_step + 4 * self.steps < 2**16
        )

    @property
    def header_words(self) -> int:
        return 1 + bool(self.heavy_pairs)

    @cached_property
    def step_work(self) -> Work:
        words, products = self.channels // 2, self.pixels * self.channels
        others = self.pixels * (self.core.overwrites_operand + self.pairing.is_unfinished)
        others += 2 * products + words * (not self.reads_pairs) * pairs.split_instructions(
            self.core
        )
        weights = words * (1 + self.reads_pairs)
        return ops(load=self.pixels, list=words, word=weights, multiply=products, alu=others)

    @property
    def step_bytes(self) -> float:
        saved = self.channels // 2 * (self.reads_pairs and self.core.overwrites_operand)  # By LDM.
        return self.core.instruction_bytes * (self.step_work.operations - saved)

    @property
    def loop_bytes(self) -> int:
        lists = bool(self.heavy_pairs) * (self.channels * (3 * self.pixels + 11) + 5)
        return super().loop_bytes + self.core.instruction_bytes * lists

    def work(self, from_flash: bool) -> Work:
        lists = ops(load=3 + self.channels, branch=self.channels, alu=2 + self.channels)
        heavy = 0.7 * self.heavy_pairs * self.channels / self.patches.conv.out_channels
        pair = ops(load=self.pixels + 2, multiply=self.pixels, alu=self.pixels + 1) + TURN
        return super().work(from_flash) + bool(self.heavy_pairs) * lists + heavy * pair

    def pack(self, channels: np.ndarray) -> list[np.ndarray]:
        weights = _weight_pairs(self.patches, self.pairing)
        excess = excess_of(self.patches, self.pairing)
        first, second, lift = weights[..., 0] - excess, weights[..., 1], pairs.lift_of(self.core)
        # The lift, the borrows and the form of the excess's inputs all add constants.
        added = lift * first + (second > 0) * bool(lift)
        added += excess * (128 if self.pairing.is_unfinished else lift)
        starts = self.requantizer.starts + added.sum((1, 2))
        halves = np.stack([second, first], 1)[channels].reshape(
            len(channels), -1, 2, 2, first[0].size
        )
        tables, lists = [], list[int]()
        for number, block in enumerate(channels):
            to_lists = (len(channels) - number) * self.table_bytes + 2 * len(lists)
            tables.append(self.table_of(block, starts, *[to_lists] * bool(self.heavy_pairs)))
            for cuts in excess[block[: self.stored_channels]] if self.heavy_pairs else ():
                runs, steps = np.nonzero(cuts)
                offsets = 2 * self.patches.run_step * runs + 4 * steps
                lists += [*np.stack([cuts[runs, steps], offsets], 1).ravel(), 0]
        halfwords = np.array(lists + [0] * (len(lists) % 2), np.int64).astype("<i2")
        table = np.concatenate([*tables, halfwords.view("<i4")]).astype(np.int32)
        return [records(halves.transpose(0, 4, 1, 3, 2).astype(np.int8)), table]

    def routine(self, name: str) -> Routine:
        return _Emitter(self, name).emit().finish()


@dataclass(frozen=True, eq=False)
class StoredPairsProduct(PairedProduct):
    """Its weights are in pairs in flash too."""

    @property
    def block_bytes(self) -> int:
        return 2 * super().block_bytes

    def pack(self, channels: np.ndarray) -> list[np.ndarray]:
        blocks, table = super().pack(channels)
        return [pairs.in_pairs(blocks), table]


class _Emitter(TileEmitter):
    has_high_totals = False

    def __init__(self, product: PairedProduct, name: str) -> None:
        super().__init__(product, name, product.channels * (4 if product.reads_pairs else 2))
        self.product, asm = product, self.asm
        if not product.reads_pairs:
            self.mask = asm.constant_in("mask", pairs.EVEN_BYTES, "high")
            self.weight_bias = asm.constant_in("weights' bias", pairs.WEIGHT_BIAS, "high")
        if product.pairing.is_unfinished:
            self.input_bias = asm.constant_in(
                "inputs' bias", pairs.input_bias(product.core), "high"
            )

    def steps(self, count: int, weights: Cursor) -> None:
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
            if product.reads_pairs:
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

    def complete(self) -> None:
        if not self.product.heavy_pairs:
            return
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
