"""A depthwise window as a dot product: VMLADAV sums sixteen taps of one channel at once.

VST4 interleaves four rows of a pixel's channels, so that each word of the buffer is four rows of
one channel. Such a `slot` is kept for each column, and a gather of four words is a patch of 4x4:

    slots    column 0  [channel 0: r0 r1 r2 r3][channel 1: r0 r1 r2 r3] ...
             column 1  [channel 0: r0 r1 r2 r3] ...

    patch    [r0 r1 r2 r3][r0 r1 r2 r3][r0 r1 r2 r3][r0 r1 r2 r3]
    weights  [w  w  w  0 ][w  w  w  0 ][w  w  w  0 ][0  0  0  0 ]

That patch holds four 3x3 windows. The same weights, loaded a byte or a word earlier, meet the
others. A strip with more than four rows has several slots for each column.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from microtune.kernels.helium.gather import VECTOR_BYTES
from microtune.kernels.nests.image import Image

SLOT_ROWS, SLOT_BYTES = 4, 64
PATCH_SLOTS = 4


class Product(NamedTuple):
    pixel: int  # Of the tile, by rows.
    slot: int  # The patch's first.
    shift: int  # The byte of the channel's weights that meets the patch's first.


@dataclass(frozen=True)
class Windows:
    """Those of a tile of outputs."""

    image: Image
    height: int
    width: int

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def lines(self) -> int:
        """The input rows of a strip. With dilation, only those that a tap reads."""
        return (self.height - 1) * self.image.rows.stride + self.image.rows.taps

    @property
    def column_slots(self) -> int:
        return -(-self.lines // SLOT_ROWS)

    @property
    def pixel_slots(self) -> int:
        """From a window to the next in its row."""
        return self.image.columns.stride * self.column_slots

    @cached_property
    def _taps(self) -> np.ndarray:
        """Each one's byte among a channel's slots, as [row][column]."""
        rows, columns = np.indices((self.image.rows.taps, self.image.columns.taps))
        return np.asarray(rows + SLOT_ROWS * self.column_slots * columns)

    @cached_property
    def products(self) -> list[Product]:
        """A window shares the patches of earlier ones, unless it would then need more of them."""
        products: list[Product] = []
        for pixel, (y, x) in enumerate(np.ndindex(self.height, self.width)):
            start = y * self.image.rows.stride + SLOT_ROWS * x * self.pixel_slots
            slots = np.unique((start + self._taps) // SLOT_ROWS).tolist()
            known = {product.slot for product in products}
            patches = min(_cover(slots, known), _cover(slots, set()), key=len)
            products += (Product(pixel, slot, SLOT_ROWS * slot - start) for slot in patches)
        return products

    @property
    def weight_bytes(self) -> int:
        """For a channel. A load that starts before them, or ends after, finds only zeros there."""
        shifts = [product.shift for product in self.products]
        return max(int(self._taps.max()) + 1 - min(shifts), max(shifts) + VECTOR_BYTES)

    def spread(self, weights: np.ndarray) -> np.ndarray:
        """From [channel][row][column], with a vector of zeros before the first channel."""
        spread = np.zeros((len(weights), self.weight_bytes), np.int8)
        spread[:, self._taps] = weights
        return np.pad(spread.ravel(), (VECTOR_BYTES, 0))


def _cover(slots: list[int], known: set[int]) -> list[int]:
    """The first slots of patches that hold each of these once, from the known ones if possible."""
    patches, end = list[int](), 0
    for slot in slots:
        if slot >= end:
            usable = (first for first in known if max(end, slot - PATCH_SLOTS + 1) <= first <= slot)
            patches.append(max(usable, default=slot))
            end = patches[-1] + PATCH_SLOTS
    return patches
