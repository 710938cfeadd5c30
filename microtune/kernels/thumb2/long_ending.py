"""Requantising and storing a long product's totals, a channel at a time.

A run of loads takes one cycle more, and a store straight after a load takes none. So each
channel's outputs wait for the loads of the next one's constants.
"""

from collections.abc import Sequence

from microtune.kernels.thumb2.epilogue import Requantizer
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import Address, Register, at, lsl


class TileEnding:
    """`offsets` are those of the tile's pixels and then of the next tile, from the pointer that
    is in the slot `output`."""

    def __init__(
        self,
        asm: Thumb2Assembler,
        requantizer: Requantizer,
        offsets: Sequence[int],
        output: Address,
    ) -> None:
        self._asm, self._requantizer, self._offsets, self._slot = asm, requantizer, offsets, output
        self._channels = 0
        self._waiting: list[tuple[Register, int]] = []

    def load(self, slots: Sequence[Address]) -> list[Register]:
        return [self._asm.loaded("word", slot) for slot in slots]

    def add_channel(self, totals: Sequence[Register], constants: Sequence[Address]) -> None:
        """Its constants are [bias][any gain][scaling]. The totals are released once stored."""
        asm, requantizer = self._asm, self._requantizer
        if self._channels == 1:
            (self._output,) = self.load([self._slot])
        first_scaling = len(constants) - requantizer.scaling_words
        is_one_run = asm.free_registers >= len(constants)
        words = self.load(constants if is_one_run else constants[:first_scaling])
        self._store(keeping=not is_one_run)
        bias, *gain = words[:first_scaling]
        for total in totals:
            if gain:
                asm.mla(total, total, *gain, bias)
            elif requantizer.common_gain_bits:
                asm.add(total, bias, lsl(total, requantizer.common_gain_bits))
            else:
                asm.add(total, total, bias)
        asm.release(bias, *gain)
        scaling = words[first_scaling:] or self.load(constants[first_scaling:])
        self._store()
        scaling += asm.registers(*["spare"] * requantizer.needs_spare)
        for total, offset in zip(totals, self._offsets, strict=False):
            requantizer.emit(asm, total, scaling)
            self._waiting.append((total, offset + self._channels * requantizer.output_bytes))
        asm.release(*scaling)
        self._channels += 1

    def finish(self, last_output: Address) -> None:
        """Moves the output on, and compares it with the one in that slot."""
        asm, (last,) = self._asm, self.load([last_output])
        self._store()
        asm.add_constant(self._output, self._output, self._offsets[-1])
        asm.str(self._output, self._slot)
        asm.cmp(self._output, last)
        asm.release(self._output, last)

    def _store(self, keeping: int = 0) -> None:
        """All that wait, but for so many."""
        count = max(len(self._waiting) - keeping, 0)
        ready, self._waiting = self._waiting[:count], self._waiting[count:]
        self._requantizer.store_all(self._asm, [(v, at(self._output, n)) for v, n in ready])
        self._asm.release(*(value for value, _ in ready))
