"""The stand-in probe and its chip, in the place of a board."""

import re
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
from microtune.probe.connection import ChipName, MissingPackError, new_session
from microtune.probe.memory_map import layout_for, memories_of

_FLASH_START, _RAM_START = 0x0800_0000, 0x2000_0000
_SECTOR_BYTES = 2048
_BREAKPOINTS = 0xBE00_BE00
_MODELLED_TARGETS = re.compile(
    r"core\.target|(soc|coresight)_target|target_(kinetis|nRF52|rp2|STM32)"
)


class StandInBoard(ProbedBoard):
    is_real = False

    def __init__(self, board: Board, chip: ChipName, probe_id: str) -> None:
        no_waits = {"reset.post_delay": 0, "reset.hold_time": 0}
        super().__init__(StandInProbe(board, probe_id), chip, **no_waits)

    def _reserve(self, resources: ExitStack) -> Path:
        """An emulated flash ends with the process, so it needs no lock and no lasting backup."""
        resources.callback(self.probe.chip.close)
        return Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="mt")))


def emulated_chip(board: Board, chip: ChipName | None) -> ChipName:
    """The chip itself, if the stand-in can answer pyOCD as it would, and otherwise a plain one."""
    flash_bytes, ram_bytes = bare.flash_bytes(board), bare.ram_bytes(board)
    if chip and _has_memory_map(board, chip):
        if _connects_plainly(chip):
            return chip
        layout = layout_for(board, chip)
        flash_bytes, ram_bytes = layout.flash_end - layout.vectors, len(layout.ram)
    name = f"emulated_{flash_bytes}_{ram_bytes}"
    TARGET.setdefault(name, _plain_target(flash_bytes, ram_bytes))
    return ChipName(name)


def _has_memory_map(board: Board, chip: ChipName) -> bool:
    try:
        return bool(memories_of(chip).flash or board.probe.code_in_ram)
    except MissingPackError:
        if chip.pack:
            raise
        return False


def _connects_plainly(chip: ChipName) -> bool:
    """Other vendors' and packs' ways of connecting need registers that are not modelled."""
    kinds = type(new_session(chip).target).__mro__
    custom = [kind for kind in kinds if "create_init_sequence" in vars(kind)]
    return all(_MODELLED_TARGETS.search(kind.__module__) for kind in custom)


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
