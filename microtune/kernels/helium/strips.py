"""A strip of a depthwise layer's output rows: its blocks, tiles, constants and cost.

The table starts with two vectors: the offsets of a patch's words, and the padding. Then for each
block come its first input and output channels, the bytes of a slot to skip, a count of groups of
four outputs, and a `Finish`'s rows for each of those.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microtune.kernels.helium.epilogue import LANES, Finish
from microtune.kernels.helium.gather import VECTOR_BYTES
from microtune.kernels.helium.windows import PATCH_SLOTS, SLOT_BYTES, SLOT_ROWS, Product, Windows
from microtune.model.convolution import Convolution
from microtune.targets.work import CALL, TURN, Work, ops

BLOCK_LOADS = {16: "vldrb.u8", 8: "vldrb.s16", 4: "vldrb.s32"}  # By the channels in a block.
REACH_SLOTS = 7  # Of a gather's offset, either way.
OPERAND_REGISTERS = 3  # Vector registers for patches and weights.
Operand = tuple[str, int]  # A patch or some weights, by the field of a `Product` that names it.


@dataclass(frozen=True, eq=False)
class Strip:
    windows: Windows
    channels: int  # Of the input.
    multiplier: int  # Outputs for each of them. It divides the lanes.
    finish: Finish

    @property
    def group_inputs(self) -> int:
        """The channels that a vector of outputs reads."""
        return LANES // self.multiplier

    @property
    def block_size(self) -> int:
        return next(size for size in BLOCK_LOADS if size <= self.channels)

    @property
    def channel_bytes(self) -> int:
        """Of a slot. A smaller block's channels are loaded into wider lanes."""
        return SLOT_BYTES // self.block_size

    @cached_property
    def blocks(self) -> list[tuple[int, int]]:
        """Each one's first channel, and how many to skip. The last is moved back to fit."""
        size, starts = self.block_size, range(0, self.channels, self.block_size)
        firsts = (min(start, self.channels - size) for start in starts)
        pairs, each = zip(firsts, starts, strict=True), self.group_inputs
        return [(first, (start - first) // each * each) for first, start in pairs]

    @property
    def groups(self) -> int:
        return -(-self.channels // self.group_inputs)

    @cached_property
    def tiles(self) -> list[tuple[Windows, int]]:
        """The whole ones and how many, and then any narrower one."""
        whole = self.windows
        count, rest = divmod(whole.image.columns.output, whole.width)
        return [(whole, count)] + [(Windows(whole.image, whole.height, rest), 1)] * bool(rest)

    @property
    def copied_columns(self) -> int:
        columns = self.windows.image.columns
        return min(columns.input, columns.extent - columns.before)

    @property
    def buffer_bytes(self) -> int:
        """The last patch may reach past the last column, where its weights are zero."""
        slots = self.windows.image.columns.extent * self.windows.column_slots
        return (slots + PATCH_SLOTS - 1) * SLOT_BYTES

    @property
    def middle_slot(self) -> int:
        """Of a tile's, to which its gathers are relative."""
        return max(max(product.slot for product in self.windows.products) - REACH_SLOTS, 0)

    def tile_instructions(self, tile: Windows) -> int:
        loads = sum(len(loads) for _, loads, _ in product_turns(tile.products))
        finishing = tile.pixels * (3 + self.finish.instructions) + len(self.finish.table)
        return LANES * (loads + len(tile.products)) + finishing

    @property
    def code_bytes(self) -> int:
        tiles = sum(min(n, 2) * (self.tile_instructions(tile) + 6) for tile, n in self.tiles)
        return 4 * tiles + 160 * self.windows.column_slots + 200

    @property
    def work(self) -> Work:
        windows = self.windows
        column = ops(vector=windows.lines + SLOT_ROWS * windows.column_slots)
        block = self.copied_columns * column + windows.column_slots * ops(alu=20) + ops(alu=16)
        tiles = sum(count * (self.tile_instructions(tile) + 5) for tile, count in self.tiles)
        group = ops(alu=tiles + 12).looped(self.code_bytes) + (1 + self.tiles[0][1]) * TURN
        return 2 * CALL + len(self.blocks) * block + self.groups * group

    def pack(self, conv: Convolution) -> tuple[np.ndarray, np.ndarray]:
        """The weights and the table."""
        weights = conv.weights[..., 0]
        weights = weights.transpose(0, 2, 1) if self.windows.image.is_transposed else weights
        offsets = SLOT_BYTES * (self.middle_slot + np.arange(PATCH_SLOTS))
        padding = np.full(VECTOR_BYTES, conv.input.zero_point, np.int8).view(np.int32)
        table: list[np.ndarray] = [offsets, padding]
        order: list[int] = []
        for first, skipped in self.blocks:
            start, end = np.multiply((first + skipped, first + self.block_size), self.multiplier)
            channels = np.arange(start, end).reshape(-1, LANES)
            rows = self.finish.table[:, channels].transpose(1, 0, 2)
            table += (
                np.array([first, start, skipped * self.channel_bytes, len(channels)]),
                rows.ravel(),
            )
            order += channels.ravel().tolist()
        return self.windows.spread(weights[order]), np.concatenate(table).astype(np.int32)


def product_turns(
    products: Sequence[Product], registers: int = OPERAND_REGISTERS
) -> list[tuple[Product, dict[int, Operand], list[int]]]:
    """The order with the fewest loads: each product, what to load first, and its two registers."""

    def turns(ordered: list[Product]) -> Iterator[tuple[Product, dict[int, Operand], list[int]]]:
        wanted = [(("slot", each.slot), ("shift", each.shift)) for each in ordered]
        held: list[Operand | None] = [None] * registers
        for number, pair in enumerate(wanted):
            later, loads = [each for pair in wanted[number:] for each in pair], {}
            for operand in (each for each in pair if each not in held):
                waits = [later.index(each) if each in later else len(later) for each in held]
                place = waits.index(max(waits))
                held[place] = loads[place] = operand
            yield ordered[number], loads, [held.index(each) for each in pair]

    orders = (sorted(products, key=lambda each: each[field]) for field in (1, 2))
    return min((list(turns(each)) for each in orders), key=lambda t: sum(len(n[1]) for n in t))
