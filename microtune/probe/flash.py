"""Reading and writing whole sectors of a halted chip's flash."""

from collections.abc import Iterator, Mapping
from typing import Any

from pyocd.core.exceptions import FlashFailure, TransferFaultError
from pyocd.flash.eraser import FlashEraser
from pyocd.flash.loader import FlashLoader

from microtune.probe.backup import Sectors
from microtune.probe.connection import ProtectedChipError
from microtune.probe.families import Family
from microtune.probe.memory_map import sector_at


class ChipFlash:
    def __init__(self, session: Any, family: Family) -> None:
        self._session, self._target, self._family = session, session.target, family
        boot = self._target.memory_map.get_boot_memory()
        self._boot = boot if boot and boot.is_flash and boot.flash else None
        usual = self._boot.erased_byte_value if self._boot else 0
        self.erased: int = usual if family.erased_byte is None else family.erased_byte

    @property
    def needs_waking(self) -> bool:
        boot = self._boot
        return bool(
            boot
            and (self._family.has_serial_flash or boot.is_external or not boot.is_powered_on_boot)
        )

    def wake(self) -> None:
        """After a reset, make flash readable where a boot ROM would have had to."""
        if self._boot and self.needs_waking:
            algorithm = self._boot.flash
            try:
                algorithm.init(algorithm.Operation.VERIFY)
            except FlashFailure:  # Some algorithms know only the other two operations.
                algorithm.init(algorithm.Operation.ERASE)
            algorithm.cleanup()

    def check_readable(self) -> None:
        """A copy of protected flash would be worthless. Some chips fault, and some give zeros."""
        if self._boot and not any(self.read(self._boot.start, 64)) and self.erased != 0:
            raise ProtectedChipError("its vector table reads as zeros")

    def read(self, start: int, size: int) -> bytes:
        region = self._target.memory_map.get_region_for_address(start)
        hides_erased_pages = region.is_flash and not region.are_erased_sectors_readable
        data = b""
        for page in (
            self._pages(start, size) if hides_erased_pages else [range(start, start + size)]
        ):
            try:
                data += bytes(self._target.read_memory_block8(page.start, len(page)))
            except TransferFaultError:
                if not hides_erased_pages:
                    raise ProtectedChipError(f"reading it at {page.start:#010x} faults") from None
                data += bytes([self.erased]) * len(page)
        return data

    def sectors_under(self, pieces: Mapping[int, bytes]) -> dict[range, dict[int, bytes]]:
        """The pieces, cut up by the sectors that they fall in."""
        sectors: dict[range, dict[int, bytes]] = {}
        for start, data in pieces.items():
            at = start
            while at < start + len(data):
                sector = sector_at(self._target, at)
                sectors.setdefault(sector, {})[at] = data[at - start : sector.stop - start]
                at = sector.stop
        return sectors

    def write(self, sectors: Sectors, skips_blank_pages: bool) -> None:
        """Blank pages are best left erased, since flash with ECC can be programmed only once."""
        loader = FlashLoader(
            self._session, chip_erase="sector", smart_flash=False, keep_unwritten=False
        )
        blank: list[tuple[int, int]] = []
        for start, data in sectors.items():
            pages = self._pages_in_use(start, data) if skips_blank_pages else {start: data}
            for address, contents in pages.items():
                loader.add_data(address, contents)
            blank += [] if pages else [(start, start + len(data))]
        if blank:
            FlashEraser(self._session, FlashEraser.Mode.SECTOR).erase(blank)
        if len(blank) < len(sectors):
            loader.commit()

    def first_difference(self, sectors: Sectors, includes_blank_pages: bool) -> int | None:
        for start, data in sectors.items():
            parts = {start: data} if includes_blank_pages else self._pages_in_use(start, data)
            for address, part in parts.items():
                if self.read(address, len(part)) != part:
                    return address
        return None

    def _pages_in_use(self, start: int, data: bytes) -> dict[int, bytes]:
        if not self._target.memory_map.get_region_for_address(start).is_flash:
            return {start: data}
        pages = self._pages(start, len(data))
        contents = {page.start: data[page.start - start : page.stop - start] for page in pages}
        return {at: page for at, page in contents.items() if page.strip(bytes([self.erased]))}

    def _pages(self, start: int, size: int) -> Iterator[range]:
        flash = self._target.memory_map.get_region_for_address(start).flash
        step, end = flash.get_page_info(start).size, start + size
        return (range(at, min(at + step, end)) for at in range(start, end, step))
