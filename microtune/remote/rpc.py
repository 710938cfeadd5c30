"""An RPC session in which no call can block for ever, and the byte channel that runs over it."""

import queue
import re
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

from tvm import rpc

from microtune.device.transport import DeviceStoppedError, Timeouts, Transport
from microtune.errors import DeviceError
from microtune.remote.tracker import Lease

T = TypeVar("T")

# A request to the far end is one of these letters, a 32-bit number, and data. The reply is a
# status byte, and data. `launcher.c` and `serve.py` both answer them.
EXCHANGE = b"X"  # Write the data, then wait that many milliseconds for bytes to read.
RESTART = b"R"
READ_FILE = b"F"
ALIVE, STOPPED = b"\0", b"\1"

_ANSWER_SECONDS = 30.0
_SESSION_SECONDS = 3600  # Frees the device if this client vanishes.


class DeviceLostError(DeviceError):
    """The server went away."""


class RemoteCallError(DeviceError):
    """The server is there, but the call raised an error."""


class RemoteSession:
    def __init__(self, lease: Lease) -> None:
        self.address = lease.address
        self._is_lost = False
        self._session = self._within(
            _ANSWER_SECONDS, rpc.connect, *lease.address, lease.match_key, _SESSION_SECONDS
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(DeviceError):
            self.call(lambda session: session._sess["CloseRPCConnection"](), 5.0)

    def call(self, action: Callable[[Any], T], seconds: float = _ANSWER_SECONDS) -> T:
        """Do something with TVM's session object."""
        return self._within(seconds, action, self._session)

    def _within(self, seconds: float, function: Callable[..., T], *arguments: Any) -> T:
        outcome = queue.SimpleQueue[tuple[Any, str | None]]()

        def work() -> None:
            try:
                outcome.put((function(*arguments), None))
            except Exception as error:  # TVM raises whichever type the far end names.
                outcome.put((None, str(error)))

        result, failure = None, None
        if not self._is_lost:
            threading.Thread(target=work, daemon=True).start()
            try:
                result, failure = outcome.get(timeout=seconds)
            except queue.Empty:
                self._is_lost = True
        if (
            failure is not None
            and re.search("RPC call|has no function", failure)
            and "Timeout" not in failure
        ):
            raise RemoteCallError(
                f"The device at {self.address} reported: {failure.strip().splitlines()[-1]}"
            )
        self._is_lost |= failure is not None
        if self._is_lost:
            raise DeviceLostError(
                f"The device at {self.address} was lost, or timed out.",
                "Check its server and the network.",
            )
        return result  # type: ignore[return-value]


class RemoteTransport(Transport):
    """`function` answers requests at the far end, where the firmware is already loaded."""

    def __init__(self, session: RemoteSession, function: Any, timeouts: Timeouts) -> None:
        self._session, self._function, self._timeouts = session, function, timeouts
        self._unsent = self._unread = b""

    def timeouts(self) -> Timeouts:
        return self._timeouts

    def request(
        self, command: bytes, number: int = 0, data: bytes = b"", seconds: float = _ANSWER_SECONDS
    ) -> bytes:
        message = command + struct.pack("<I", number) + data
        reply = self._session.call(lambda _: bytes(self._function(message)), seconds)
        if reply[:1] == STOPPED:
            raise DeviceStoppedError(reply[1:].decode("utf-8", "replace"))
        return reply[1:]

    def open(self) -> None:
        self._unsent = self._unread = b""

    def close(self) -> None:
        """The far end stops the firmware when the session ends."""

    def reset(self) -> None:
        self.open()
        self.request(RESTART, seconds=300.0)

    def write(self, data: bytes, timeout_sec: float) -> None:
        self._unsent += data  # It travels with the next read, which halves the round trips.

    def read(self, n: int, timeout_sec: float) -> bytes:
        if not self._unread:
            unsent, self._unsent = self._unsent, b""
            self._unread = self.request(
                EXCHANGE, int(1000 * timeout_sec), unsent, timeout_sec + _ANSWER_SECONDS
            )
        data, self._unread = self._unread[:n], self._unread[n:]
        return data
