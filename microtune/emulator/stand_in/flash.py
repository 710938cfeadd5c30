"""The stand-in chip's flash.

A vendor's flash algorithm drives a controller that is not modelled. So pyOCD loads the algorithm
and calls it as usual, and each call is carried out here by what CMSIS says that it does.
"""

from collections.abc import Callable, Sequence
from typing import Any

from microtune.probe.families import family_of

_BLOCK_BYTES = 128  # No chip's sectors are smaller.
_ENTRY_POINTS = ("pc_init", "pc_unInit", "pc_erase_sector", "pc_program_page")


class StandInFlash:
    def __init__(self) -> None:
        self._blocks: dict[int, bytearray] = {}  # Those that are not blank, by number.
        self._erased = 0xFF
        self.bytes_erased = self.bytes_programmed = 0

    def describe(self, target: Any) -> None:
        self._target = target
        erased = family_of(target.session.options["target_override"]).erased_byte
        self._erased = 0xFF if erased is None else erased

    def read(self, address: int, size: int) -> bytes:
        first, offset = divmod(address, _BLOCK_BYTES)
        blank = bytes([self._erased]) * _BLOCK_BYTES
        numbers = range(first, (address + size - 1) // _BLOCK_BYTES + 1)
        return b"".join(self._blocks.get(each, blank) for each in numbers)[offset : offset + size]

    def store(self, address: int, data: bytes) -> None:
        while data:
            number, offset = divmod(address, _BLOCK_BYTES)
            part, data = data[: _BLOCK_BYTES - offset], data[_BLOCK_BYTES - offset :]
            blank = bytearray([self._erased]) * _BLOCK_BYTES
            self._blocks.setdefault(number, blank)[offset : offset + len(part)] = part
            address += len(part)

    def call(
        self, pc: int, arguments: Sequence[int], read: Callable[[int, int], bytes]
    ) -> int | None:
        """The result of the algorithm's function at `pc`, or None if there is none there."""
        algorithms = [each.algo for each in self._target.memory_map if each.is_flash and each.algo]
        functions = {
            each[name] | 1: name for each in algorithms for name in _ENTRY_POINTS if name in each
        }
        name, (address, size, buffer) = functions.get(pc | 1), arguments
        if name == "pc_erase_sector":
            return self.erase(address)
        if name == "pc_program_page":
            return self.program(address, read(buffer, size))
        return 0 if name else None

    def erase(self, address: int) -> int:
        flash = self._target.memory_map.get_region_for_address(address).flash
        size = flash.get_sector_info(address).size
        for number in range(address // _BLOCK_BYTES, (address + size) // _BLOCK_BYTES):
            self._blocks.pop(number, None)
        self.bytes_erased += size
        return 0

    def program(self, address: int, data: bytes) -> int:
        """Like flash with ECC, it refuses a page that has not been erased."""
        if self.read(address, len(data)).strip(bytes([self._erased])):
            return 1
        self.store(address, data)
        self.bytes_programmed += len(data)
        return 0
