"""Reading images and object files."""

import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile


@dataclass(frozen=True)
class FlashImage:
    """What a flasher would write."""

    start: int
    contents: bytes
    code: bytes  # The contents, as far as the end of the last instruction.
    external: Mapping[int, bytes] = field(default_factory=dict)  # By address.

    @classmethod
    def read(cls, image: Path, start: int, external_start: int | None = None) -> Self:
        contents, external = bytearray(), {}
        with image.open("rb") as file:
            elf = ELFFile(file)
            for segment in elf.iter_segments("PT_LOAD"):
                offset, data = segment["p_paddr"] - start, segment.data()
                if data and segment["p_paddr"] == external_start:
                    external[segment["p_paddr"]] = data
                elif data and offset >= 0:
                    contents = contents.ljust(offset, b"\xff")
                    contents[offset : offset + len(data)] = data
            code_end = max(
                section["sh_addr"] + section["sh_size"]
                for section in elf.iter_sections()
                if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR
            )
        return cls(start, bytes(contents), bytes(contents[: code_end - start]), external)


def flash_bytes(object_file: Path) -> int:
    """An object's code and initialised data, with each section padded to its alignment."""
    return sum(-(-size // alignment) * alignment for size, alignment in _sections(object_file))


def _sections(path: Path) -> Iterator[tuple[int, int]]:
    data = path.read_bytes()
    if data.startswith(b"\x7fELF"):
        with path.open("rb") as file:
            for section in ELFFile(file).iter_sections():
                is_unwinding = section.name.startswith((".ARM.exidx", ".eh_frame", ".note"))
                if (
                    section["sh_flags"] & SH_FLAGS.SHF_ALLOC
                    and section["sh_type"] != "SHT_NOBITS"
                    and not is_unwinding
                ):
                    yield section["sh_size"], max(section["sh_addralign"], 1)
    elif data.startswith(b"\xcf\xfa\xed\xfe"):  # Mach-O: one segment holds them all.
        yield struct.unpack_from("<Q", data, 32 + 48)[0], 1
    else:  # COFF
        for number in range(struct.unpack_from("<H", data, 2)[0]):
            size, *_, flags = struct.unpack_from("<4I2HI", data, 20 + 40 * number + 16)
            if flags & 0x60 and not flags & 0x0200_0000:  # Code or data, and not to be discarded.
                yield size, 1


def compiler_of(image: Path) -> str:
    """The name and version of the compiler that signed an ELF image."""
    with image.open("rb") as file:
        section = ELFFile(file).get_section_by_name(".comment")
        return compiler_name(section.data().decode("ascii", "replace") if section else "")


def compiler_name(banner: str) -> str:
    number = re.search(r"\d+\.\d+\.\d+", re.sub(r"\(.*?\)", "", banner))
    return f"{'clang' if 'clang' in banner else 'gcc'} {number[0] if number else '(unknown)'}"
