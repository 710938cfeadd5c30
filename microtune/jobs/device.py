"""Which device to measure on, and through which template."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from microtune.boards.catalog import load_board
from microtune.boards.profile import Board
from microtune.errors import InputError
from microtune.hardware.discovery import attached_serial_numbers
from microtune.project.choice import (
    emulator_template,
    firmware_template,
    hardware_template,
    template_folder,
)
from microtune.project.loader import AutoTvmModuleLoader, serial_numbers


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
        board = load_board(self.board)
        is_sketch = self.template == "arduino"
        return board.under_arduino(self.options.get("fqbn")) if is_sketch else board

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
        """For the board's own firmware."""
        return template_folder(self.profile, self._firmware_template)

    @property
    def _firmware_template(self) -> str:
        if self.template:
            return self.template
        if self.uses_hardware and not self.tracker:
            return hardware_template(self.profile, self.options)
        return firmware_template(self.profile)

    @property
    def _measuring_folder(self) -> str:
        if self.template or self.uses_hardware or self.tracker:
            return self.template_folder
        return template_folder(self.profile, emulator_template(self.profile))

    def each_board(self) -> list["Device"]:
        """One for each serial number that was given, or else for each attached board."""
        options = self.project_options
        numbers = serial_numbers(options)
        if self.uses_hardware and not numbers and self._firmware_template == "probe":
            from microtune.probe.discovery import probes_for  # Only this template loads pyOCD.

            numbers = [probe.unique_id for probe in probes_for(self.profile.probe.pyocd or "")]
        elif (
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
        return AutoTvmModuleLoader(self._measuring_folder, self.project_options)
