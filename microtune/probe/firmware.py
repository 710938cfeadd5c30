"""The probe template's image, as the host sees it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile


@dataclass(frozen=True)
class Firmware:
    pieces: dict[int, bytes]  # What goes in flash, by address. The gaps are left alone.
    symbols: dict[str, range]

    @classmethod
    def read(cls, image: Path) -> Self:
        with image.open("rb") as file:
            elf = ELFFile(file)
            pieces = {
                segment["p_paddr"] + section["sh_offset"] - segment["p_offset"]: section.data()
                for section in elf.iter_sections("SHT_PROGBITS")
                if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_size"]
                for segment in elf.iter_segments("PT_LOAD")
                if segment.section_in_segment(section)
            }
            symbols = {}
            for symbol in elf.get_section_by_name(".symtab").iter_symbols():
                is_thumb = symbol["st_info"]["type"] == "STT_FUNC"
                start = symbol["st_value"] & ~1 if is_thumb else symbol["st_value"]
                symbols[symbol.name] = range(start, start + symbol["st_size"])
        return cls(pieces, symbols)

    def address(self, symbol: str) -> int:
        return self.symbols[symbol].start

    def function_at(self, pc: int) -> str | None:
        return next((name for name, extent in self.symbols.items() if pc in extent), None)
