"""A board's serial port."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import serial

from microtune.device.transport import Timeouts, Transport
from microtune.errors import DeviceError
from microtune.hardware.discovery import Attachment
from microtune.hardware.lock import lock_board

_APPEARING_SECONDS = 10.0  # A probe may leave the bus while it resets its target.
_POLL_SECONDS = 0.05


class SerialTransport(Transport):
    """`locate` is asked each time, since a port may come back under a new name."""

    def __init__(
        self, locate: Callable[[], Attachment], baud: int, reset: Callable[[], None]
    ) -> None:
        self._locate, self._baud, self._reset = locate, baud, reset
        self._resources = ExitStack()

    def timeouts(self) -> Timeouts:
        longest_exchange = 2 * 600 * 10 / self._baud
        return Timeouts(reply=0.2 + longest_exchange)

    def open(self) -> None:
        deadline = time.monotonic() + _APPEARING_SECONDS
        while True:
            try:
                attachment = self._locate()
                self._port = open_port(attachment.port, self._baud)
                break
            except DeviceError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)
        with ExitStack() as resources:
            resources.callback(self._port.close)
            resources.callback(lock_board(attachment).release)
            self._resources = resources.pop_all()

    def close(self) -> None:
        self._resources.close()

    def reset(self) -> None:
        self.close()
        self._reset()
        self.open()

    def read(self, n: int, timeout_sec: float) -> bytes:
        # Changing the port's timeout would configure the line again, so this polls.
        deadline = time.monotonic() + timeout_sec
        with self._reporting_loss():
            while not (data := self._port.read(1)) and time.monotonic() < deadline:
                pass
            return data + self._port.read(min(self._port.in_waiting, n - 1))

    def write(self, data: bytes, timeout_sec: float) -> None:
        with self._reporting_loss():
            try:
                self._port.write(data)
            except serial.SerialTimeoutException:
                self._port.reset_output_buffer()  # The device is not reading; the link will retry.

    @contextmanager
    def _reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DeviceError(
                f"The serial port {self._port.name} was lost: {error}", "Check the cable."
            ) from None


def open_port(name: str, baud: int) -> serial.Serial:
    try:
        port = serial.serial_for_url(
            name, baud, timeout=_POLL_SECONDS, exclusive=True, do_not_open=True
        )
        if not name.startswith("rfc2217:"):  # That back end has no such setting.
            port.write_timeout = 2.0
        port.open()
        return port
    except (OSError, ValueError) as error:
        raise _explained(name, error) from None


def _explained(name: str, error: Exception) -> DeviceError:
    number = getattr(error, "errno", None)
    # Windows opens a port for one program only, and tells the others that access is denied.
    if number in (errno.EBUSY, errno.EAGAIN) or "PermissionError(13" in str(error):
        return DeviceError(
            f"The serial port {name} is busy.", "Close the terminal or IDE that has it open."
        )
    if number in (errno.EACCES, errno.EPERM):
        return DeviceError(
            f"Permission to open {name} was denied.",
            "Run `sudo usermod -aG dialout $USER` (on Arch, uucp), then log in again.",
        )
    return DeviceError(
        f"Cannot open the serial port {name}: {error}",
        "Check --port, and that the board is attached.",
    )
