"""Where firmware can go on a chip, from pyOCD's memory map."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from microtune.boards.profile import Board
from microtune.errors import BoardError
from microtune.probe.connection import ChipName, new_session

_EXTERNAL_RAM_START = 0x6000_0000  # What lies beyond needs a controller that nothing has set up.
_RAM_SECTOR_BYTES = 4096
# Where flash starts at 0, these vendors' chips may take their security settings from these bytes.
_SETTINGS, _VENDORS_WITH_SETTINGS = range(0x400, 0x440), ("NXP", "Freescale", "Renesas")


@dataclass(frozen=True)
class Memories:
    """A chip's memories, with regions that lie end to end joined."""

    flash: range | None  # The flash that it boots from.
    rams: tuple[
        range, ...
    ]  # The flash algorithm's comes first, since it works straight from reset.
    untouchable: range  # The sectors that hold security settings. It may be empty.


@dataclass(frozen=True)
class Layout:
    """Where the firmware goes."""

    vectors: int
    code_start: int | None  # Where there has to be a gap after the vectors.
    flash_end: int
    ram: range


@functools.cache
def memories_of(chip: ChipName) -> Memories:
    target = new_session(chip).target
    target.create_flash()  # A pack gives its sector sizes only with its algorithms.
    regions = [region for region in target.memory_map if not region.attributes.get("alias")]
    boot = target.memory_map.get_boot_memory()
    rams = _joined(each for each in regions if each.is_ram and each.start < _EXTERNAL_RAM_START)
    if not (boot and boot.is_flash and boot.flash):
        return Memories(None, (), range(0))
    flashes = _joined(each for each in {*regions, boot} if each.is_flash and each.flash)
    flash = range(boot.start, next(each for each in flashes if boot.start in each).stop)
    algorithm = (boot.algo or {}).get("load_address", -1)
    rams.sort(key=lambda ram: (algorithm not in ram, -len(ram)))
    untouchable = range(0)
    if not flash.start and target.vendor.startswith(_VENDORS_WITH_SETTINGS):
        first, last = (sector_at(target, at) for at in (_SETTINGS[0], _SETTINGS[-1]))
        untouchable = range(first.start, last.stop)
    return Memories(flash, tuple(rams), untouchable)


def _joined(regions: Iterable[Any]) -> list[range]:
    runs: list[range] = []
    for region in sorted(regions, key=lambda region: region.start):
        start = runs.pop().start if runs and runs[-1].stop == region.start else region.start
        runs.append(range(start, region.start + region.length))
    return runs


def sector_at(target: Any, address: int) -> range:
    """The least that can be erased and written again."""
    region, size = target.memory_map.get_region_for_address(address), _RAM_SECTOR_BYTES
    if region is None:
        raise BoardError(
            f"pyOCD knows of no memory at {address:#010x}.", "Build the project for this chip."
        )
    if region.is_flash:
        flash = region.flash
        size = max(flash.get_sector_info(address).size, flash.get_page_info(address).size)
    start = address // size * size
    return range(start, start + size)


def layout_for(board: Board, chip: ChipName) -> Layout:
    """The profile's sizes are limits, within the memories that pyOCD lists."""
    memories, probe = memories_of(chip), board.probe
    flash = range(board.flash_bytes or 0) if probe.code_in_ram else memories.flash
    if not flash:
        raise BoardError(
            f"pyOCD has no flash algorithm for the target {chip.target!r}.",
            "Name the chip itself: `microtune detect --target NAME` writes its profile.",
        )
    if probe.ram_start is not None and board.ram_bytes:
        ram = range(probe.ram_start, probe.ram_start + board.ram_bytes)
    elif memories.rams:
        roomy = (each for each in memories.rams if len(each) >= (board.ram_bytes or 0))
        ram = next(roomy, max(memories.rams, key=len))[: board.ram_bytes]
    else:
        raise BoardError(
            f"pyOCD lists no RAM for {chip.target}.",
            "Give the profile `ram`, and `ram_start` under `probe`.",
        )
    end, skipped = flash[: board.flash_bytes].stop, memories.untouchable
    if not skipped:
        return Layout(flash.start, None, end, ram)
    if skipped.start > flash.start:
        return Layout(flash.start, skipped.stop, end, ram)
    if board.cpu.name == "cortex-m0":  # It cannot move its vectors, and no such chip has settings.
        return Layout(flash.start, _SETTINGS.stop, end, ram)
    return Layout(skipped.stop, None, end, ram)
