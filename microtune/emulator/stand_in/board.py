"""The stand-in probe and its chip, in the place of a board."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pyocd.core.memory_map import FlashRegion, MemoryMap, RamRegion
from pyocd.coresight.coresight_target import CoreSightTarget
from pyocd.target import TARGET

from microtune.boards.profile import Board
from microtune.emulator.chips import bare
from microtune.emulator.stand_in.probe import StandInProbe
from microtune.probe.board import ProbedBoard
from microtune.probe.connection import ChipName, MissingPackError
from microtune.probe.memory_map import memories_of

_FLASH_START, _RAM_START = 0x0800_0000, 0x2000_0000
_SECTOR_BYTES = 2048
_BREAKPOINTS = 0xBE00_BE00


class StandInBoard(ProbedBoard):
    is_real = False

    def __init__(self, board: Board, chip: ChipName, probe_id: str) -> None:
        no_waits = {"reset.post_delay": 0, "reset.hold_time": 0}
        super().__init__(StandInProbe(board, probe_id), chip, **no_waits)

    def _reserve(self, resources: ExitStack) -> Path:
        """Its flash ends with it, so there is nothing to lock or to keep."""
        resources.callback(self.probe.chip.close)
        return Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="mt")))


def emulated_chip(board: Board, chip: ChipName | None) -> ChipName:
    """The chip itself if pyOCD knows it, and otherwise a plain one with the profile's memories."""
    try:
        if chip and (memories_of(chip).flash or board.probe.code_in_ram):
            return chip
    except MissingPackError:
        if chip and chip.pack:
            raise
    flash_bytes, ram_bytes = bare.flash_bytes(board), bare.ram_bytes(board)
    name = f"emulated_{flash_bytes}_{ram_bytes}"
    TARGET.setdefault(name, _plain_target(flash_bytes, ram_bytes))
    return ChipName(name)


def _plain_target(flash_bytes: int, ram_bytes: int) -> type:
    functions = ("pc_init", "pc_unInit", "pc_erase_sector", "pc_program_page")
    algorithm = {  # StandInFlash carries out its calls, so it needs only their addresses.
        "load_address": _RAM_START,
        "instructions": [_BREAKPOINTS] * (len(functions) + 1),
        **{name: _RAM_START + 4 * number + 1 for number, name in enumerate(functions, start=1)},
        "static_base": _RAM_START + 0x20,
        "begin_stack": _RAM_START + 0x100,
        "page_buffers": [_RAM_START + 0x100],
        "analyzer_supported": False,
    }

    class PlainTarget(CoreSightTarget):
        def __init__(self, session: Any) -> None:
            flash = FlashRegion(
                start=_FLASH_START,
                length=-(-flash_bytes // _SECTOR_BYTES) * _SECTOR_BYTES,
                blocksize=_SECTOR_BYTES,
                is_boot_memory=True,
                algo=algorithm,
            )
            super().__init__(
                session, MemoryMap(flash, RamRegion(start=_RAM_START, length=ram_bytes))
            )

    return PlainTarget
