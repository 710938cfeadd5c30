"""The files that tell firmware about its board."""

from collections.abc import Mapping
from typing import Any

from microtune.boards.profile import Board
from microtune.boards.registers import as_c
from microtune.emulator.chips.external_flash import EXTERNAL_START, external_bytes
from microtune.files import digest, write_atomically
from microtune.project.options import Options
from microtune.project.template import Template

_NOTICE = "/* Generated from the board profile before each build. */\n"


def definitions_header(options: Options, board: Board) -> str:
    """A header, so that no build tool has to quote the user's text."""
    pairs = (word.removeprefix("-D").partition("=") for word in options.compile_definitions)
    lines = [f"#define {name} {value if equals else 1}" for name, equals, value in pairs]
    ours = {
        "MT_BAUD": options.baud_rate,
        "MT_PROFILE_CLOCK_HZ": board.clock_hz or 0,
        "MT_BEFORE_RUN": as_c(board.probe.before_run),
    }
    return "\n".join([*(f"#define {name} {value}" for name, value in ours.items()), *lines, ""])


def cache_digest(board: Board) -> str:
    """Of how firmware that includes `definitions_header` empties the caches."""
    return digest("mt_empty_caches", as_c(board.probe.before_run))


def write_layout(
    template: Template[Any],
    macros: Mapping[str, object],
    flash: tuple[int, int],
    ram: tuple[int, int],
    others: Mapping[str, tuple[int, int]] | None = None,
    commands: str = "",
) -> None:
    """Write board.h and memory.ld. Each memory is given by its start and its size."""
    defines = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    write_atomically(template.folder / "board.h", _NOTICE + defines)
    if (external := template.board.external_flash) and template.maps_external_flash:
        others = {
            **(others or {}),
            "EXTERNAL_FLASH": (EXTERNAL_START, external_bytes(template.board)),
        }
        commands += f"SECTIONS {{ .external : {{ *({external.section}) }} > EXTERNAL_FLASH }}\n"
    more = "".join(
        f"    {name} (rwx) : ORIGIN = {start:#x}, LENGTH = {size}\n"
        for name, (start, size) in (others or {}).items()
    )
    write_atomically(
        template.build_folder / "memory.ld",
        f"{_NOTICE}MEMORY {{\n"
        f"    FLASH (rx) : ORIGIN = {flash[0]:#x}, LENGTH = {flash[1]}\n"
        f"    RAM (rw) : ORIGIN = {ram[0]:#x}, LENGTH = {ram[1]}\n"
        f"{more}}}\nmt_stack_size = {template.stack_bytes};\n{commands}",
    )
