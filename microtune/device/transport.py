"""A byte channel to one device."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

from microtune.errors import DeviceError


class DeviceStoppedError(DeviceError):
    """The device is known to have stopped: its process died, or its CPU locked up."""


@dataclass(frozen=True)
class Timeouts:
    """How long a healthy device may take, in seconds."""

    start: float = 10.0  # From open() or reset() until it answers.
    reply: float = 1.0  # To answer one frame, before the frame is sent again.


class Transport(ABC):
    """It is made closed, and may be opened again after closing. A lost link raises DeviceError."""

    # Set by the project, so that a session accepts no other firmware.
    build_id: int | None = None

    def timeouts(self) -> Timeouts:
        return Timeouts()

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def read(self, n: int, timeout_sec: float) -> bytes:
        """Up to `n` bytes, as soon as there are any.

        No bytes means that the time is up, or that the device is known to be waiting for input.
        """

    @abstractmethod
    def write(self, data: bytes, timeout_sec: float) -> None: ...

    def whereabouts(self) -> str:
        """A sentence on where silent firmware is, if that can be seen. It may stop the firmware."""
        return ""

    def reset(self) -> None:
        """Restart the firmware, whatever it is doing. The transport stays open."""
        self.close()
        self.open()

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
