"""Which built-in template serves a board."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from microtune.boards.profile import Board
from microtune.errors import InputError
from microtune.hardware.flashers import ARDUINO_CLI, FLASHERS
from microtune.project.generated import get_microtvm_template_projects
from microtune.project.zephyr_workspace import locate_zephyr

_EMULATED = "emulated"
_FOR_HARDWARE = ("zephyr", "arduino", "probe")
_SERIAL_OPTIONS = ("port", "baud", "flasher")


def _supported(board: Board) -> tuple[str, ...]:
    """Those in its profile. Any microcontroller's core can also be emulated."""
    emulated = [_EMULATED] if board.cpu.is_microcontroller else []
    return tuple(dict.fromkeys([*board.templates, *emulated]))


def template_folder(board: Board, template: str) -> str:
    """From a built-in template's name, or a folder's."""
    if Path(template, "template.py").is_file():
        return template
    folder = get_microtvm_template_projects(template)
    is_open = not board.templates or (template == "arduino" and board.cpu.is_microcontroller)
    is_open |= template == "probe" and board.cpu.isa.system.architecture == "thumb"
    if not is_open and template not in _supported(board):
        raise InputError(
            f"The {template} template does not support {board.name}.",
            f"Use: {', '.join(_supported(board))}.",
        )
    return folder


def hardware_template(board: Board, options: Mapping[str, Any]) -> str:
    """For a board that is attached: one whose tools are installed, or else `probe`."""
    if "zephyr" in board.templates and locate_zephyr(options.get("zephyr_base")):
        return "zephyr"
    if not board.probe.pyocd or any(map(options.get, _SERIAL_OPTIONS)):
        return firmware_template(board)
    tools = {"baremetal": FLASHERS["openocd"], "arduino": ARDUINO_CLI}
    return next((name for name in board.templates if name in tools and tools[name].find()), "probe")


def firmware_template(board: Board) -> str:
    """For firmware that is meant for the board itself, where there is such a board."""
    names = sorted(_supported(board), key=lambda name: name == _EMULATED)
    if not names:
        raise InputError(
            f"The profile of {board.name} lists no templates.", "Add `templates: [crt]` to it."
        )
    return names[0]


def emulator_template(board: Board) -> str:
    """For measuring without hardware: the first one listed, unless nothing could run that."""
    first = next(iter(board.templates), None) or firmware_template(board)
    can_run = first == "zephyr" and (board.qemu or board.chip) and not board.external_flash
    return _EMULATED if first in _FOR_HARDWARE and not can_run else first
