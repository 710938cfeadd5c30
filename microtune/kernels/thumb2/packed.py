"""The SMLAD and SMLAL tiles and Winograd's method, on packed weights."""

from dataclasses import replace

import numpy as np

from microtune.kernels.nests.matrix_layer import Shape
from microtune.kernels.nests.packed import PackedMatrix, uses_of_each_weight
from microtune.kernels.nests.patches import Patches
from microtune.kernels.schedule import Knobs
from microtune.kernels.thumb2.convolution import (
    DilatedConvolution,
    LongConvolution,
    MatrixConvolution,
)
from microtune.kernels.thumb2.matrix import Product
from microtune.kernels.weights.packings import Lanes
from microtune.kernels.weights.storage import WeightFormat
from microtune.machine.cursor import Cursor
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.targets.work import TURN, Work, ops
from microtune.tir.kernel import Routine

_FEWEST_USES = 5  # For which `Borrowing` pays.
_WORDS_AT_ONCE = 8


class Borrowing(WeightFormat):
    """Staging turns the product's split form into its packed one, whose odd weights have lent to
    the negative even ones. Packing those would double the values that a format has to hold."""

    unit_bytes, growth = 4 * _WORDS_AT_ONCE, 1

    def unpacker(self) -> Routine:
        asm = Thumb2Assembler("borrow", "const int32_t *source", "int32_t *target", "int32_t units")
        source, target = (Cursor(asm, pointer) for pointer in asm.arguments[:2])
        odd, *words = asm.registers("odd", *["word"] * _WORDS_AT_ONCE)
        with asm.count_down(asm.arguments[2]):
            asm.load_words(words, source, 0)
            for word in words:
                asm.bic(odd, word, 0x00FF_00FF)
                asm.sxtab16(word, odd, word)
            asm.store_words(words, target, 0)
        return asm.finish()

    def work(self, size: int) -> Work:
        words = _WORDS_AT_ONCE * ops(load=1, alu=1, simd=1, store=1)
        return size / self.unit_bytes * (words + ops(load_run=1) + TURN)


class _BareProduct(Product):
    """Its blocks are in the split form, whichever form it multiplies in."""

    def pack(self, channels: np.ndarray) -> list[np.ndarray]:
        split = Product.pack(replace(self, is_packed=False), channels)
        return [split[0], super().pack(channels)[1]]


class PackedMatrixConvolution(PackedMatrix, MatrixConvolution):
    name = "dsp_packed_matrix"
    weight_format = Borrowing(Thumb2Assembler)

    def lanes(self, channels: int) -> Lanes:
        return Lanes(channels, 2, 2)

    def unpacks(self, patches: Patches, pixels: int) -> bool:
        return self._is_packed and uses_of_each_weight(patches, pixels) >= _FEWEST_USES

    def tile(self, shape: Shape, knobs: Knobs) -> Product:
        is_packed = self.unpacks(shape[0], knobs["pixels"])
        requantizer = super().tile(shape, knobs).requantizer
        return _BareProduct(*shape, self.gather, requantizer, is_packed, True, is_bare=True)


class PackedDilatedConvolution(PackedMatrixConvolution, DilatedConvolution):
    name = "dsp_packed_dilated_matrix"


class PackedLongConvolution(PackedMatrix, LongConvolution):
    name = "dsp_packed_long_matrix"

    def lanes(self, channels: int) -> Lanes:
        return Lanes(channels, channels, 1)

    def unpacks(self, patches: Patches, pixels: int) -> bool:
        return True
