"""Write a profile for the chip at the end of a debug probe."""

import json
import os
import re
import textwrap
from pathlib import Path

from pydantic import BaseModel

from microtune.boards.catalog import list_boards, load_board, name_from
from microtune.boards.profile import FORMAT, Board
from microtune.errors import InputError
from microtune.files import digest, write_atomically
from microtune.jobs.device import requested_serial_number
from microtune.probe.board import locked
from microtune.probe.connection import ChipName
from microtune.probe.discovery import attached_probes, built_in_target, choose_probe
from microtune.probe.families import family_of
from microtune.probe.identify import identify
from microtune.probe.memory_map import Memories, memories_of
from microtune.project.generated import AnyPath

_ANY_CORE = "cortex_m"  # pyOCD's target for a chip that it knows nothing about.


class Detection(BaseModel):
    profile: Path
    serial_number: str
    target: str | None
    core: str
    fpu: str | None
    vector_unit: str | None
    cpu: str  # The best whose code this core can run.
    flash_bytes: int | None
    ram_bytes: int | None
    unknown: list[str]  # What could not be read, and what the profile does about it.


def detect(
    out: AnyPath,
    *,
    target: str | None = None,
    pack: AnyPath | None = None,
    serial_number: str | None = None,
) -> Detection:
    """The chip is only read. Without `target`, the probe is asked which board it is part of."""
    path = Path(out)
    if path.is_dir() or path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{path} cannot be a profile.", "Give a name such as my_board.yaml.")
    pack_path = str(Path(pack).expanduser().resolve()) if pack else None
    wanted = serial_number or requested_serial_number().get("serial_number")
    probe = choose_probe(attached_probes(), wanted)
    chip = ChipName(_normalised(target or built_in_target(probe) or _ANY_CORE), pack_path)
    memories = memories_of(chip)
    with locked(probe):
        core = identify(probe, chip)

    alike = next(
        (
            each
            for each in reversed(list_boards())
            if memories.flash and each.probe.pyocd == chip.target
        ),
        None,
    )
    flash_bytes, ram_bytes = _sizes(chip, memories, alike)
    found = Detection(
        profile=path,
        serial_number=probe.unique_id,
        target=None if chip.target == _ANY_CORE else chip.target,
        core=core.name,
        fpu=core.fpu,
        vector_unit=core.vector_unit,
        cpu=core.cpu,
        flash_bytes=flash_bytes,
        ram_bytes=ram_bytes,
        unknown=_unknown(chip, memories, alike),
    )
    text = _profile_text(found, pack_path, alike)
    if path.exists() and not _is_unedited(path.read_bytes()):
        raise InputError(
            f"{path} already exists, and may hold your own settings.",
            "Choose another --out, or delete it.",
        )
    write_atomically(path, _heading(text) + text)
    load_board(path)
    return found


def _heading(text: str | bytes) -> str:
    return f"# Written by `microtune detect`, as {digest(text)[:8]}. Once edited, it is kept.\n"


def _is_unedited(contents: bytes) -> bool:
    text = contents.partition(b"\n")[2]
    return contents in (b"", _heading(text).encode() + text)


def _normalised(target: str) -> str:
    """As pyOCD spells its targets."""
    return re.sub(r"[^a-z0-9_]+", "_", target.lower())


def _sizes(
    chip: ChipName, memories: Memories, alike: Board | None
) -> tuple[int | None, int | None]:
    flash = len(memories.flash) if memories.flash else None
    ram = len(memories.rams[0]) if memories.rams else None
    if alike and family_of(chip.target).has_serial_flash:
        flash = alike.flash_bytes
    if alike and alike.probe.ram_start is not None:
        ram = alike.ram_bytes
    return flash, ram


def _unknown(chip: ChipName, memories: Memories, alike: Board | None) -> list[str]:
    if not memories.flash:
        return [
            "Which chip this is, and so its memories and how to flash it. This profile serves the"
            " emulator and `export`. For --hardware, detect again with --target NAME, from `pyocd"
            " list --targets` or `pyocd pack find`.",
            "Its clock, flash wait states and caches.",
        ]
    if alike:
        unknown = [
            f"The clock, flash wait states and caches that your product uses. Those of {alike.name}"
            " are assumed. If yours differ, give `clock`, `memory`, and `setup` under `probe`."
        ]
    else:
        unknown = [
            "The clock that your product uses. Until you give `clock`, cycles are counted, and"
            " shown as times at a nominal 100 MHz.",
            "Its flash wait states and caches. Until you give `setup` and `before_run` under"
            " `probe`, the chip is timed as a reset leaves it, and may favour other kernels than"
            " your product would. Describe them in `memory` too.",
        ]
    if family_of(chip.target).has_serial_flash:
        unknown.append("The size of the flash, which is a chip of its own. Check `flash`.")
    unknown.append(
        "How much flash and RAM your own firmware needs. Lower `flash` and `ram` by that."
    )
    if others := memories.rams[1:]:
        listed = ", ".join(f"{_size(len(ram))} at {ram.start:#x}" for ram in others)
        unknown.append(
            f"Whether to use other RAM: {listed}. For that, give `ram_start` under `probe`."
        )
    return unknown


def _size(size: int) -> str:
    return str(size) if size % 1024 else f"{size // 1024} KiB"


def _profile_text(found: Detection, pack: str | None, alike: Board | None) -> str:
    units = f"FPU: {found.fpu or 'none'}. Vector unit: {found.vector_unit or 'none'}."
    lines = ["# It could not know:"]
    for point in found.unknown:
        lines += textwrap.wrap(point, 100, initial_indent="# - ", subsequent_indent="#   ")
    lines += [f"format: {FORMAT}", *([f"extends: {alike.name}"] if alike else [])]
    lines += [f'name: "{name_from(found.profile)}"', f"cpu: {found.cpu} # {found.core}. {units}"]
    for key, size in (("flash", found.flash_bytes), ("ram", found.ram_bytes)):
        lines += [f"{key}: {_size(size)} # From what pyOCD knows of the chip."] if size else []
    if not alike:
        lines += ["# clock: 100 MHz", "# memory: {flash_wait_states: 3, code_cache: 1 KiB}"]
    if found.target:
        lines += ["templates: [probe]", "probe:", f'  pyocd: "{found.target}"']
    if found.target and pack:
        beside = Path(pack).is_relative_to(folder := found.profile.parent.resolve())
        name = os.path.relpath(pack, folder) if beside else pack
        lines.append(f"  pack: {json.dumps(name, ensure_ascii=False)}")
    return "\n".join([*lines, ""])
