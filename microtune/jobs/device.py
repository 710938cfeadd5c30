"""Which device to measure on, and through which template."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from microtune.boards.catalog import load_board
from microtune.boards.profile import Board
from microtune.errors import InputError
from microtune.hardware.discovery import attached_serial_numbers
from microtune.project.generated import get_microtvm_template_projects
from microtune.project.loader import AutoTvmModuleLoader, serial_numbers
from microtune.project.zephyr_workspace import locate_zephyr


def hardware_is_requested() -> bool:
    return os.environ.get("TVM_MICRO_USE_HW", "").strip().lower() not in (
        "",
        "0",
        "false",
        "no",
        "off",
    )


def requested_serial_number() -> dict[str, str]:
    """As a project option."""
    number = os.environ.get("TVM_MICRO_SERIAL", "").strip()
    return {"serial_number": number} if number else {}


@dataclass(frozen=True)
class Device:
    """A board, and how to reach it. `options` are the template's, such as `toolchain` or `port`.

    `hardware` defaults to TVM_MICRO_USE_HW, and the option `serial_number` to TVM_MICRO_SERIAL.
    """

    board: str | os.PathLike[str] | Board
    template: str | None = None  # A built-in template's name, or a folder.
    hardware: bool | None = None
    tracker: str | None = None  # HOST:PORT
    key: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def profile(self) -> Board:
        return load_board(self.board)

    @property
    def uses_hardware(self) -> bool:
        return hardware_is_requested() if self.hardware is None else self.hardware

    @property
    def project_options(self) -> dict[str, Any]:
        return {
            "board": self.profile,
            "hardware": self.uses_hardware,
            **requested_serial_number(),
            **self.options,
        }

    @property
    def template_folder(self) -> str:
        if self.template and Path(self.template, "template.py").is_file():
            return self.template
        board, name = self.profile, self.template
        if not board.templates and not name:
            raise InputError(
                f"The profile of {board.name} lists no templates.",
                "Add `templates: [zephyr]` to it.",
            )
        if not name:
            has_zephyr = "zephyr" in board.templates and locate_zephyr(
                self.options.get("zephyr_base")
            )
            name = (
                "zephyr"
                if self.uses_hardware and has_zephyr and not self.tracker
                else board.templates[0]
            )
        folder = get_microtvm_template_projects(name)
        if board.templates and name not in board.templates:
            raise InputError(
                f"The {name} template does not support {board.name}.",
                f"Use: {', '.join(board.templates)}.",
            )
        return folder

    def each_board(self) -> list["Device"]:
        """One for each serial number that was given, or else for each attached board."""
        options = self.project_options
        numbers = serial_numbers(options)
        if (
            self.uses_hardware
            and not numbers
            and not options.get("port")
            and not self.profile.serial.usb_ids
        ):
            numbers = attached_serial_numbers(self.profile)
        return [
            replace(self, options={**self.options, "serial_number": number}) for number in numbers
        ] or [self]

    def loader(self) -> AutoTvmModuleLoader:
        if bool(self.tracker) != bool(self.key):
            raise InputError(
                "--tracker and --key go together.",
                "Give both, such as --tracker 127.0.0.1:9190 --key pi.",
            )
        if self.tracker and self.key:
            from microtune.remote.loader import RemoteModuleLoader  # Local work never loads RPC.

            return RemoteModuleLoader(
                self.template_folder,
                self.project_options,
                self.tracker,
                self.key,
                self.uses_hardware,
            )
        return AutoTvmModuleLoader(self.template_folder, self.project_options)
