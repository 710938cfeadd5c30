"""int8 convolutions and dense layers that multiply by no weight of zero.

Each weight that is left is fetched once for a strip of a few pixels. The strip's inputs are first
spread into planes, two pixels to a word, so that one address finds them all:

    planes   [input 0: x0+x4  x1+x5  x2+x6  x3+x7][input 1: ...] ...

    for each strip of the output:
        gather(input, patches)        only for a window that is not one pixel
        spread(patches, planes)
        multiply(planes, rows, output)

A wider window makes each plane longer, and its taps start at later words. A strip of one pixel has
no planes: its inputs are read as they lie. `weights/sparse.py` has the rows.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from microtune.kernels.nests.direct import each_strip
from microtune.kernels.nests.image import Image, orientations
from microtune.kernels.nests.packed import FormatLayer
from microtune.kernels.nests.patches import Patches
from microtune.kernels.schedule import EITHER, Description, Domains, Knobs
from microtune.kernels.weights.formats import SPARSE
from microtune.kernels.weights.sparse import gap_entries, gap_rows, group_counts, grouped_rows
from microtune.kernels.weights.storage import Dense, Storage
from microtune.machine.assembler import Assembler
from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.operands import Datum, Register
from microtune.model.convolution import Convolution
from microtune.targets.work import CALL, TURN, Work, flash_reads, ops
from microtune.tir.kernel import Expr, Kernel, Routine
from microtune.tir.loops import LoopBuilder, moved

_MOST_PIXELS = 8
_AT_ONCE = 4  # Loads in a row, in a copy.


@dataclass(frozen=True)
class _Copying:
    """A `Gather` that leaves the bytes as they are."""

    isa: type[Assembler]
    depth: int
    dtype = "int8"

    @property
    def _item_bytes(self) -> int:
        return math.gcd(self.depth, 4)

    @cached_property
    def pixel_work(self) -> Work:
        items = self.depth // self._item_bytes
        return items * ops(load=1, load_run=0.25, store=1) + (1 + items // 8) * (TURN + ops(alu=2))

    def routine(self, target_step: int) -> Routine:
        parameters = "const int8_t *source", "int8_t *target", "int32_t columns", "int32_t step"
        asm, size = self.isa("gather", *parameters), self._item_bytes
        source, target = (Cursor(asm, pointer) for pointer in asm.arguments[:2])
        datum: Datum = "int32" if size == 4 else "uint16" if size == 2 else "uint8"

        def copy(count: int) -> None:
            with asm.borrow(*["value"] * min(_AT_ONCE, asm.free_registers - 1)) as values:
                for first in range(0, count, len(values)):
                    group = list(zip(range(first, count), values, strict=False))
                    for number, value in group:
                        source.load(value, size * number, datum)
                    for number, value in group:
                        target.store(value, size * number, datum)

        with asm.count_down(asm.arguments[2]):
            unrolled(asm, {source: size, target: size}, self.depth // size, 8, copy)
            source.step(0)
            asm.compute("add", source.register, source.register, asm.arguments[3])
            target.step(target_step)
        return asm.finish()


@dataclass(frozen=True, eq=False)
class Strip:
    """Where the inputs of one call of `multiply` are."""

    patches: Patches

    @property
    def pixels(self) -> int:
        return self.patches.width

    @property
    def words(self) -> int:
        """That hold the pixels. With an odd number, the middle one is in two of them."""
        return -(-self.pixels // 2)

    @property
    def partner(self) -> int:
        """Word n has pixel n in its low part, and the pixel this much later in its high part."""
        return self.pixels // 2

    @property
    def is_direct(self) -> bool:
        """Whether the input is read where it lies, and not from the patches."""
        axes = self.patches.image.rows, self.patches.image.columns
        return all(axis.taps == 1 and not axis.is_padded for axis in axes)

    @property
    def pixel_bytes(self) -> int:
        """From a pixel's window to the next one's, before they are spread."""
        image = self.patches.image
        direct = image.input_steps[1] * image.columns.stride
        return direct if self.is_direct else self.patches.pixel_step

    @property
    def _stride(self) -> int:
        return self.patches.pixel_step // self.patches.column_size

    @cached_property
    def _shared_words(self) -> int:
        """In a plane with a word for each column, which the taps share. 0 if that is longer."""
        columns = self.patches.image.columns
        words = (self.words - 1) * self._stride + columns.span
        return words if words < columns.taps * self.words else 0

    @property
    def plane_words(self) -> int:
        return self._shared_words or self.patches.image.columns.taps * self.words

    @property
    def word_step(self) -> int:
        """Bytes of a plane, from one of a tap's words to the next."""
        return 4 * (self._stride if self._shared_words else 1)

    @property
    def runs(self) -> tuple[int, int, int]:
        """A plane is spread in so many runs, each of so many words, from sources so far apart."""
        if self._shared_words:
            return 1, self._shared_words, self.patches.column_size
        return self.patches.image.columns.taps, self.words, self.pixel_bytes

    @property
    def gap_bytes(self) -> int:
        """What a gap of 1 stands for. It is a power of two."""
        step = 1 if self._shared_words else self.words
        return 4 * (step & -step)

    @property
    def output_step(self) -> int:
        """Bytes from a pixel to the next."""
        return self.patches.image.output_steps[1] * self.patches.conv.output.item_bytes

    def matrix(self) -> np.ndarray:
        """A row for each channel, with each weight at the place of its input."""
        patches, columns = self.patches, self.patches.image.columns
        weights = patches.matrix(1).reshape(-1, columns.taps, patches.column_size)
        tap, element = np.indices(weights.shape[1:])
        if self.pixels == 1:
            places = tap * patches.run_step + element
        else:
            first = tap * (columns.dilation if self._shared_words else self.words)
            places = 4 * (element * self.plane_words + first) // self.gap_bytes
        matrix = np.zeros((len(weights), places.max() + 1), np.int8)
        matrix[:, places] = weights
        return matrix


class SparseLayer(FormatLayer):
    """Knobs:

    pixels      Of a row, that each weight is fetched once for.
    transposed  Take strips along the image's columns instead of its rows.
    staged      Copy the rows to RAM first.

    Each `multiply` takes the inputs, the rows, the output and the rows' size in bytes. The one for
    several pixels also takes a table, with a row of words for each channel.
    """

    makes_bands = True
    formats = (SPARSE,)
    isa: ClassVar[type[Assembler]]
    pair_work: ClassVar[Work]  # Of `emit_pair`.
    pair_datum: ClassVar[Datum]
    start_words: ClassVar[int] = 1  # Of a row of the table, before its scaling.

    @abstractmethod
    def pairer(self, asm: Assembler) -> list[Register]:
        """Any constants that `emit_pair` needs."""

    @abstractmethod
    def emit_pair(self, asm: Assembler, low: Register, high: Register, *more: Register) -> None:
        """Make a word of the planes from two inputs, in the first's register."""

    @abstractmethod
    def constants(self) -> tuple[np.ndarray, np.ndarray]:
        """For one pixel: what each sum starts from, and one row of scaling or one for each."""

    @abstractmethod
    def table(self, rows: list[np.ndarray]) -> np.ndarray:
        """For several pixels, given each channel's gaps and weights."""

    @abstractmethod
    def one_pixel(self, groups: np.ndarray) -> Routine:
        """Given how many groups each row has in each segment."""

    @abstractmethod
    def several_pixels(self, strip: Strip, longest: int) -> Routine:
        """No row has more entries than the `longest`."""

    @abstractmethod
    def one_pixel_work(self, groups: np.ndarray) -> Work:
        """Without waits for flash."""

    @abstractmethod
    def several_pixels_work(self, strip: Strip, weights: int, from_flash: bool) -> Work: ...

    @property
    def can_pair(self) -> bool:
        """Whether the routine for several pixels is exact."""
        return True

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.groups == 1 and super().suits(conv)

    def domains(self) -> Domains:
        return {
            "pixels": range(_MOST_PIXELS if self.can_pair else 1, 0, -1),
            "transposed": orientations(self.conv, self.bands),
            "staged": EITHER,
            **super().domains(),
        }

    def is_possible(self, knobs: Knobs) -> bool:
        patches = self._strip(knobs).patches
        is_reused = patches.passes_per_call > 1
        return knobs["pixels"] <= patches.image.columns.output and is_reused >= knobs["staged"]

    def _strip(self, knobs: Knobs) -> Strip:
        image = Image.of(self.conv, knobs["transposed"], self.bands)
        return Strip(Patches(self.conv, image, knobs["pixels"], splits_taps=False))

    def _storage(self, size: int, knobs: Knobs) -> Storage:
        return Storage(size, Dense(self.isa), int(knobs["staged"]))

    @cached_property
    def _gather(self) -> _Copying:
        return _Copying(self.isa, self.conv.in_channels)

    def _overlap_gap(self, strip: Strip) -> int | None:
        """Strips that are read where they lie go row by row, and patches block by block."""
        patches = strip.patches
        is_in_order = strip.pixels > 1 and 1 in (patches.blocks, patches.strips)
        return patches.overlap_gap if is_in_order or not strip.is_direct else None

    def describe(self, knobs: Knobs) -> Description:
        strip, channels = self._strip(knobs), self.conv.out_channels
        patches, (_, scalings), matrix = strip.patches, self.constants(), strip.matrix()
        scratch = 16 + (0 if strip.is_direct else patches.buffer_size)
        each = CALL if strip.is_direct else CALL + patches.filling_work(self._gather)
        if strip.pixels == 1:
            groups, table_bytes, code_bytes = group_counts(matrix), 0, 700
            size = 4 * (channels + scalings.size + groups.size + 2 * int(groups.sum()))
            each += self.one_pixel_work(groups)
        else:
            entries, words = gap_entries(matrix), patches.column_size * strip.plane_words
            table_bytes, code_bytes = 4 * channels * (self.start_words + scalings.shape[1]), 1100
            size, scratch = 2 * entries, scratch + 4 * words
            each += self.several_pixels_work(strip, entries - channels, not knobs["staged"])
            word = ops(load=2, load_run=0.5, store=1, alu=0.75) + self.pair_work + 0.25 * TURN
            each += strip.runs[0] * CALL + strip.plane_words * ops(alu=10) + words * word
        storage, work = self._storage(size, knobs), patches.passes * each
        reads = patches.image.calls if knobs["staged"] else patches.passes
        if knobs["staged"]:
            work += reads * storage.staging_work(size)
        waits = reads * flash_reads(size) + patches.passes * flash_reads(table_bytes)
        return Description(
            work + waits.unless_cached(size + table_bytes),
            scratch + storage.ram_bytes,
            size + table_bytes + code_bytes + 150 * knobs["staged"] + 400 * (not strip.is_direct),
            self._overlap_gap(strip),
        )

    def build(self, knobs: Knobs) -> Kernel:
        strip, code = self._strip(knobs), LoopBuilder()
        matrix, patches = strip.matrix(), strip.patches
        if strip.pixels == 1:
            words, tables = grouped_rows(matrix, *self.constants()), []
            multiply, size = self.one_pixel(group_counts(matrix)), words.nbytes
        else:
            stream = np.concatenate(rows := gap_rows(matrix)).astype(np.uint8).ravel()
            words, size = np.pad(stream, (0, -len(stream) % 4)).view("<i4"), len(stream)
            multiply = self.several_pixels(strip, max(map(len, rows)))
            tables = [code.constant(self.table(rows)).at()]
            planes = code.scratch(patches.column_size * strip.plane_words, "int32", "planes")
        weights = self._storage(words.nbytes, knobs).place(code, words)(0, 1)
        with self._each_strip(code, strip) as (inputs, output):
            if strip.pixels > 1:
                with code.loop(strip.runs[0], "tap") as tap:
                    source = moved(inputs, tap * patches.run_step)
                    code.call(self._spreader(strip), source, planes.at(tap * strip.words))
                inputs = planes.at()
            code.call(multiply, inputs, weights, output, size, *tables)
        gap = self._overlap_gap(strip)
        return code.finish({} if gap is None else {self.conv.input: gap})

    @contextmanager
    def _each_strip(self, code: LoopBuilder, strip: Strip) -> Iterator[tuple[Expr, Expr]]:
        """With the addresses of its first window and its first output."""
        patches = strip.patches
        if strip.is_direct:
            with each_strip(code, self.node, patches.image, strip.pixels) as found:
                yield found.source, found.output
            return
        data, output = code.tensor(self.conv.input), code.tensor(self.conv.output)
        buffer = code.scratch(patches.buffer_size, "int8", "patches")
        with patches.fill(code, data, buffer, self._gather, 0) as first_output:
            yield buffer.at(), output.at(first_output)

    def _spreader(self, strip: Strip) -> Routine:
        """For one run of words. It makes the same word of every plane, and then the next."""
        asm = self.isa("spread", "const int8_t *source", "int32_t *target")
        lows, target = (Cursor(asm, pointer) for pointer in asm.arguments)
        highs, constants = Cursor(asm, asm.register("partners")), self.pairer(asm)
        (_, words, step), plane_bytes = strip.runs, 4 * strip.plane_words
        asm.add_constant(highs.register, lows.register, strip.partner * strip.pixel_bytes)

        def pair(count: int) -> None:
            at_once = 2 if asm.free_registers > 4 else 1
            for first in range(0, count, at_once):
                numbers = range(first, min(first + at_once, count))
                pairs = {number: asm.registers("low", "high") for number in numbers}
                for number, (low, high) in pairs.items():
                    lows.load(low, number, self.pair_datum)
                    highs.load(high, number, self.pair_datum)
                for number, (low, high) in pairs.items():
                    self.emit_pair(asm, low, high, *constants)
                    asm.release(high)
                    target.store(low, number * plane_bytes)
                    asm.release(low)

        with asm.repeat(words):
            strides = {lows: 1, highs: 1, target: plane_bytes}
            unrolled(asm, strides, strip.patches.column_size, _AT_ONCE, pair)
            lows.step(step)
            highs.step(step)
            target.step(4)
        return asm.finish()
