"""What the templates for microcontrollers share: reaching a board, real or emulated."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from microtune.boards.profile import Board
from microtune.device.transport import Transport
from microtune.errors import FlashError, InputError
from microtune.hardware.discovery import Attachment, find_board
from microtune.hardware.flashers import Flasher, check_version
from microtune.hardware.lock import lock_board
from microtune.hardware.serial_transport import SerialTransport, open_port
from microtune.processes import Command, run_tool
from microtune.project.template import MeasuredOn, OptionsT, Template, TimingKind

_log = logging.getLogger(__name__)
_FLASH_SECONDS = 180.0


class MicrocontrollerTemplate(Template[OptionsT]):
    _has_flashed = False

    @property
    @abstractmethod
    def flasher(self) -> Flasher: ...

    @abstractmethod
    def flash_command(self, serial_number: str | None) -> Command: ...

    def reset_command(self, serial_number: str | None) -> Command:
        return self.flash_command(serial_number)

    @abstractmethod
    def find_emulator(self) -> str | Path: ...

    @abstractmethod
    def emulated_transport(self) -> Transport: ...

    @property
    def emulated_timing(self) -> TimingKind:
        return "instructions"

    @property
    def environment(self) -> dict[str, str]:
        """Added to that of the tools that are run."""
        return {}

    def needs_hardware(self) -> InputError:
        return InputError(
            f"{self.board.name} has no emulator, so running on it needs hardware.",
            "Attach one and give --hardware. `microtune export` works without it.",
        )

    def checks(self) -> dict[str, Callable[[], object]]:
        if self.options.hardware:
            return super().checks() | {
                "board": self._try_port,
                "flasher": lambda: check_version(self.flasher),
            }
        return super().checks() | {"emulator": self.find_emulator}

    @property
    def measured_on(self) -> MeasuredOn:
        return "hardware" if self.options.hardware else "emulator"

    @property
    def timing(self) -> TimingKind:
        return "cycles" if self.options.hardware else self.emulated_timing

    @cached_property
    def attachment(self) -> Attachment:
        return self.locate(self.options.serial_number)

    @property
    def usb_identity(self) -> Board:
        """The board, as it appears on USB while it runs this firmware."""
        return self.board

    def locate(self, serial_number: str | None) -> Attachment:
        """A port may come back under a new name, so this looks again each time."""
        return find_board(self.usb_identity, serial_number, self.options.port)

    @property
    def is_attached(self) -> bool:
        return self.options.hardware

    @contextmanager
    def reserve(self) -> Iterator[None]:
        with ExitStack() as held:
            if self.options.hardware:
                held.callback(lock_board(self.attachment).release)
            yield

    def flash(self) -> None:
        if self.options.hardware:
            if not self._has_flashed:
                _log.warning(
                    "Replacing the firmware of the %s on %s.", self.board.name, self.attachment
                )
            self._has_flashed = True
            self._run_flasher(self.flash_command)

    def transport(self) -> Transport:
        if not self.options.hardware:
            return self.emulated_transport()
        serial_number = self.attachment.serial_number
        return SerialTransport(
            lambda: self.locate(serial_number),
            self.options.baud_rate,
            lambda: self._run_flasher(self.reset_command),
        )

    def _run_flasher(self, command_for: Callable[[str | None], Command]) -> None:
        lock = lock_board(self.attachment)
        try:
            command = command_for(self.attachment.serial_number)
            run_tool(
                command,
                cwd=self.build_folder,
                environment=self.environment,
                timeout=_FLASH_SECONDS,
                error=FlashError,
            )
        finally:
            lock.release()

    def _try_port(self) -> Attachment:
        lock = lock_board(self.attachment)
        try:
            open_port(self.attachment.port, self.options.baud_rate).close()
        finally:
            lock.release()
        return self.attachment
