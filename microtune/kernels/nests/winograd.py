"""3x3 convolutions by Winograd's method. Flash holds the plain weights, not their factors.

    4x4 inputs   --transform-->  16 factors --+
                                              x--> 16 sums over the channels --> 2x2 outputs
    3x3 weights  --transform-->  16 factors --+

A tile of 4x4 outputs likewise has 6x6 inputs and 36 factors. A strip is a row of tiles.

    for each chunk of channels:                 or, where it `keeps_inputs`, for each part:
        transform_weights(chunk)                transform_inputs(the part's strips)
        for each strip:                         for each block of channels:
            transform_inputs(strip)                 transform_weights(block)
            multiply_factors(chunk)                 multiply_factors(the part's strips)

A CPU or a number type supplies `WinogradSteps`, in a subclass of `WinogradLayer`.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from tvm import tirx

from microtune.kernels.nests.image import Image, piece_sizes
from microtune.kernels.nests.patches import Gather, Patches
from microtune.kernels.schedule import (
    EITHER,
    ConvolutionSchedule,
    Description,
    Domains,
    Knobs,
    grid,
)
from microtune.kernels.weights.layout import channel_blocks
from microtune.kernels.weights.storage import Storage
from microtune.model.convolution import Convolution
from microtune.targets.work import CALL, Work, flash_reads
from microtune.tir.kernel import Expr, Kernel, Routine
from microtune.tir.loops import LoopBuilder


@dataclass(frozen=True)
class Step:
    routine: Callable[[], Routine]
    work: Work  # For one call.


@dataclass(frozen=True)
class WinogradSteps:
    """The routines for one width of strip. Factors, packed weights and tables are int32 words."""

    inputs: Step  # transform_inputs(patches, factors), for a strip.
    weights: Step  # transform_weights(weights, factors), for a block of channels.
    product: Step  # multiply_factors(inputs, weights, output, table), for a strip and a block.
    input_bytes: int  # Of a strip's factors.
    weight_bytes: int  # Of a block's factors.
    flash_bytes: tuple[int, int]  # Of a block's packed weights, and of its table.
    stack_bytes: int


def _parts(knobs: Knobs) -> int:
    return int(knobs.get("parts", 1))


def _kept_strips(knobs: Knobs, patches: Patches) -> int:
    return -(-patches.passes_per_call // _parts(knobs)) if knobs["keeps_inputs"] else 1


class WinogradLayer(ConvolutionSchedule):
    """Knobs, to which a subclass may add:

    width         Pixels of a strip whose inputs are transformed at once.
    staged        Blocks of channels whose weights are transformed at once.
    keeps_inputs  Transform the whole input once, instead of again for each chunk of weights.
    parts         Keep the input in so many parts, and transform the weights again for each.
                  Only a family that gives this a domain has it.
    """

    makes_bands = True
    tile: ClassVar[int] = 2  # Outputs along each axis.
    pixels: ClassVar[int]  # Of a row, that are summed at once.
    channels: ClassVar[int]  # In a block.
    alignment: ClassVar[int] = 1  # Of each input row's channels in the patches, in elements.

    @property
    @abstractmethod
    def gather(self) -> Gather: ...

    @abstractmethod
    def steps(self, patches: Patches, knobs: Knobs) -> WinogradSteps: ...

    @abstractmethod
    def pack(self, channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each block's weights and its table, given a row of channels for each."""

    def storage(self, block_bytes: int, knobs: Knobs) -> Storage:
        """From which `transform_weights` gets one block at a time."""
        return Storage(block_bytes)

    def own_domains(self) -> Domains:
        return {}

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        axes = conv.rows, conv.columns
        return (
            conv.groups == 1
            and all((axis.taps, axis.stride, axis.dilation) == (3, 1, 1) for axis in axes)
            and conv.rows.output >= cls.tile
            and conv.columns.output >= cls.pixels
            and conv.out_channels >= cls.channels
        )

    @property
    def _blocks(self) -> int:
        return -(-self.conv.out_channels // self.channels)

    def domains(self) -> Domains:
        return {
            "width": range(self.pixels, self.conv.columns.output + 1, self.pixels),
            "staged": range(1, self._blocks + 1),
            "keeps_inputs": EITHER,
            **self.own_domains(),
        }

    def is_possible(self, knobs: Knobs) -> bool:
        if _parts(knobs) > 1 and not knobs["keeps_inputs"]:
            return False
        return not self.bands or self.bands.multiple % self.tile == 0

    def space(self) -> Iterator[Knobs]:
        domains = self.domains()
        sizes = piece_sizes(self.conv.columns.output, self.pixels, (4, 8, 16, 32))
        widths, own = [width for width in sizes if width in domains["width"]], self.own_domains()
        stages = sorted({-(-self._blocks // parts) for parts in (1, 2, 3, 4, 8, self._blocks)})
        parts = {"parts": (1, 2, 3, 4, 8, 16)} if "parts" in domains else {}
        for keeps, staged in ((False, stages), (True, [1])):
            for knobs in grid(width=widths, staged=staged, keeps_inputs=[keeps], **own, **parts):
                strips = self._patches(knobs).passes_per_call
                if self.is_possible(knobs) and _parts(knobs) <= strips:
                    yield knobs

    def _patches(self, knobs: Knobs) -> Patches:
        image = Image.of(self.conv, bands=self.bands)
        return Patches(
            self.conv, image, knobs["width"], False, height=self.tile, line_alignment=self.alignment
        )

    def _overlap_gap(self, knobs: Knobs, patches: Patches) -> int | None:
        if knobs["keeps_inputs"] and _parts(knobs) == 1:
            return None if self.bands else 0
        reads_once = knobs["keeps_inputs"] or knobs["staged"] == self._blocks
        return patches.overlap_gap if reads_once else None

    def describe(self, knobs: Knobs) -> Description:
        patches, blocks = self._patches(knobs), self._blocks
        steps, keeps = self.steps(patches, knobs), knobs["keeps_inputs"]
        multiplying = blocks * (CALL + steps.product.work)
        filling = patches.filling_work(self.gather) + CALL + steps.inputs.work
        fillings = 1 if keeps else -(-blocks // knobs["staged"])
        kept = _kept_strips(knobs, patches)
        parts = -(-patches.passes_per_call // kept) if keeps else 1
        block_bytes, table_bytes = steps.flash_bytes
        storage, staging = self.storage(block_bytes, knobs), steps.weights.work
        if storage.staged:  # The step's own work has the waits for a block of plain bytes.
            saved = block_bytes - storage.stored_bytes(block_bytes)
            staging += storage.staging_work(block_bytes) + flash_reads(-saved)
        weight_bytes = round(storage.stored_bytes(blocks * block_bytes))
        return Description(
            patches.passes * (multiplying + fillings * filling)
            + patches.image.calls * parts * blocks * staging,
            patches.buffer_size * np.dtype(self.gather.dtype).itemsize
            + (steps.input_bytes + 4 * keeps) * kept
            + steps.weight_bytes * knobs["staged"]
            + storage.ram_bytes
            + 16 * (1 + keeps),
            weight_bytes + blocks * table_bytes + storage.code_bytes + 3100,
            self._overlap_gap(knobs, patches),
            weight_bytes,
            steps.stack_bytes,
        )

    def build(self, knobs: Knobs) -> Kernel:
        conv, code, staged = self.conv, LoopBuilder(), knobs["staged"]
        patches = self._patches(knobs)
        steps, blocks = self.steps(patches, knobs), self._blocks
        input_words, weight_words = steps.input_bytes // 4, steps.weight_bytes // 4
        last = conv.out_channels - self.channels  # The last block is moved back to start here.
        packed, tables = self.pack(channel_blocks(conv.out_channels, self.channels))
        data, output = code.tensor(conv.input), code.tensor(conv.output)
        fetch = self.storage(packed[0].nbytes, knobs).place(code, packed)
        table = code.constant(tables)
        buffer = code.scratch(patches.buffer_size, self.gather.dtype, "patches")
        kept = _kept_strips(knobs, patches)
        inputs = code.scratch(kept * input_words, "int32", "inputs")
        factors = code.scratch(staged * weight_words, "int32", "factors")
        transform = steps.inputs.routine()

        def stage(block: Expr, slot: Expr) -> None:
            code.call(steps.weights.routine(), fetch(block, 1), factors.at(slot * weight_words))

        def multiply(block: Expr, slot: Expr, filling: Expr, first_output: Expr) -> None:
            operands = inputs.at(filling * input_words), factors.at(slot * weight_words)
            target = output.at(first_output + tirx.min(block * self.channels, last))
            code.call(steps.product.routine(), *operands, target, table.at(block * tables[0].size))

        if knobs["keeps_inputs"]:
            # Where each kept strip's outputs go, and after those how many there are.
            places = code.scratch(kept + 1, "int32", "places")
            held = places[kept]

            def multiply_held() -> None:
                with code.loop(blocks, "record") as block:
                    stage(block, 0)
                    with code.loop(held, "strip") as strip:
                        multiply(block, 0, strip, places[strip])
                code.store(places, kept, 0)

            code.store(places, kept, 0)
            with patches.fill(code, data, buffer, self.gather, 0) as first:
                code.call(transform, buffer.at(), inputs.at(held * input_words))
                code.store(places, held, first)
                code.store(places, kept, held + 1)
                if _parts(knobs) > 1:
                    with code.when(tirx.EQ(held, kept)):
                        multiply_held()
            with code.when(held > 0):
                multiply_held()
        else:
            with code.loop(-(-blocks // staged), "chunk") as chunk:
                count = tirx.min(staged, blocks - chunk * staged)
                with code.loop(count) as slot:
                    stage(chunk * staged + slot, slot)
                with patches.fill(code, data, buffer, self.gather, 0) as first:
                    code.call(transform, buffer.at(), inputs.at())
                    with code.loop(count) as slot:
                        multiply(chunk * staged + slot, slot, 0, first)
        gap = self._overlap_gap(knobs, patches)
        return code.finish({} if gap is None else {conv.input: gap})
