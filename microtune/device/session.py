"""A conversation with the runtime on one device."""

import struct
import threading
from dataclasses import dataclass
from typing import Self

import numpy as np

from microtune.device.link import Kind, Link, LongFrameError, NoReplyError
from microtune.device.samples import DIGEST_WORDS, digest_matches, top_exponent
from microtune.device.transport import DeviceStoppedError, Timeouts, Transport
from microtune.errors import DeviceError, ProgramFaultError, ProgramTimeoutError

PROTOCOL_VERSION = 1
DEFAULT_TIMEOUT = 60.0
_WHOLE_PROGRAM = 0xFFFF_FFFF
_UNKNOWN = 0xFF
_ARGUMENTS = struct.Struct("<4I")
_GREETING = struct.Struct("<9I")


@dataclass(frozen=True)
class Greeting:
    """What the firmware says of itself. None is a setting that it does not have or know."""

    build_id: int
    payload_bytes: int
    clock_hz: int | None
    tick_hz: int
    slow_tick_hz: int
    wait_states: int | None
    prefetch: bool | None
    flash_banks: int | None


@dataclass(frozen=True)
class Timing:
    """Of one run, averaged if there were several."""

    ticks: float
    seconds: float
    stack_bytes: int


class Session:
    """A context manager that opens the transport and greets the firmware.

    After a ProgramError the device has been restarted, and the session can go on.
    """

    def __init__(
        self,
        transport_context_manager: Transport,
        session_name: str = "microtune",
        timeout_override: Timeouts | None = None,
        interrupted: threading.Event | None = None,
    ) -> None:
        self.name = session_name
        self._transport = transport_context_manager
        self._timeouts = timeout_override or self._transport.timeouts()
        self._link = Link(self._transport, self._timeouts, interrupted or threading.Event())
        self._greeting: Greeting | None = None
        self._piece_limits: dict[Kind, int] = {}  # Learnt from a link that loses long frames.

    def __enter__(self) -> Self:
        self._transport.open()
        try:
            self._greet()
        except BaseException:
            self._transport.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._greeting = None
        self._transport.close()

    @property
    def greeting(self) -> Greeting:
        if not self._greeting:
            raise DeviceError("The session is not open.", "Use it in a `with` statement.")
        return self._greeting

    @property
    def device(self) -> Self:
        """For code written for microTVM, where the device and its library were separate objects."""
        return self

    def get_system_lib(self) -> Self:
        return self

    def write(self, program: int, buffer: int, data: bytes) -> None:
        self._transfer(Kind.WRITE, program, buffer, range(len(data)), data)

    def read(self, program: int, buffer: int, size: int, start: int = 0) -> bytes:
        return self._transfer(Kind.READ, program, buffer, range(start, start + size))

    def _transfer(
        self, kind: Kind, program: int, buffer: int, left: range, data: bytes = b""
    ) -> bytes:
        """In pieces, which are halved for the rest of the session when one keeps failing."""
        room = self.greeting.payload_bytes - _ARGUMENTS.size * (kind == Kind.WRITE)
        received = bytearray()
        while left:
            piece = left[: self._piece_limits.get(kind, room)]
            payload = _ARGUMENTS.pack(program, buffer, piece.start, len(piece))
            payload += data[piece.start : piece.stop]
            try:
                received += self._link.ask(
                    kind, payload, self._timeouts.start, transfer_bytes=len(piece)
                )
                left = left[len(piece) :]
            except LongFrameError:
                self._piece_limits[kind] = len(piece) // 2
        return bytes(received)

    def fill(self, program: int, buffer: int, seed: int, dtype: str) -> None:
        """Make `seeded_values` on the device."""
        self._ask(Kind.FILL, program, buffer, seed, dtype == "float32")

    def checksum(self, program: int, first_buffer: int, count: int = 1) -> int:
        """zlib's CRC-32 of some buffers, end to end."""
        return int.from_bytes(self._ask(Kind.CHECKSUM, program, first_buffer, count), "little")

    def holds_floats(self, program: int, buffer: int, expected: np.ndarray) -> bool:
        """Compare a buffer with the values it should have, by a digest."""
        reply = self._ask(Kind.DIGEST, program, buffer, top_exponent(expected))
        outliers, *sums = struct.unpack(f"<{DIGEST_WORDS + 1}I", reply)
        return not outliers and digest_matches(sums, expected)

    def reset_state(self, program: int = 0) -> None:
        self._ask(Kind.RESET, program)

    def run(
        self,
        program: int = 0,
        step: int | None = None,
        number: int = 1,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Timing:
        """Run a program, or one step of it, `number` times."""
        greeting = self.greeting
        try:
            reply = self._ask(
                Kind.RUN, program, _WHOLE_PROGRAM if step is None else step, number, seconds=timeout
            )
        except NoReplyError:
            whereabouts = self._transport.whereabouts()
            self.restart()
            raise ProgramTimeoutError(
                f"The program timed out after {timeout:g} s. {whereabouts}".rstrip(),
                "If it is only slow, raise --timeout.",
            ) from None
        except DeviceStoppedError as error:
            self.restart()
            raise ProgramFaultError(f"The program crashed. {error.problem}") from None
        except ProgramFaultError:
            self._greet()  # The firmware restarts itself after a fault.
            raise
        ticks, slow_ticks, stack_bytes, status = struct.unpack("<3Ii", reply)
        if status:
            raise ProgramFaultError(f"The program returned status {status}.")
        roughly = slow_ticks * greeting.tick_hz / greeting.slow_tick_hz
        ticks += 2**32 * max(round((roughly - ticks) / 2**32), 0)
        if not ticks and greeting.flash_banks:  # Only a chip with a cycle counter reports those.
            raise DeviceError("The board's cycle counter is stopped.", "Power it off and on.")
        return Timing(ticks / number, ticks / number / greeting.tick_hz, stack_bytes)

    def _ask(self, kind: Kind, *words: int, seconds: float | None = None) -> bytes:
        arguments = _ARGUMENTS.pack(*words, *[0] * (4 - len(words)))
        return self._link.ask(kind, arguments, seconds or self._timeouts.start)

    def restart(self) -> None:
        """Reset the device, and greet it again."""
        self._transport.reset()
        self._greet()

    def _greet(self) -> None:
        strangers: list[int] = []

        def is_ours(reply: bytes) -> bool:
            if len(reply) != _GREETING.size:
                return False
            version, build_id, *_ = _GREETING.unpack(reply)
            strangers.append(build_id)
            return version == PROTOCOL_VERSION and self._transport.build_id in (None, build_id)

        try:
            reply = self._link.ask(Kind.HELLO, b"", self._timeouts.start, is_ours)
        except DeviceStoppedError:
            if self._greeting is None:
                raise
            self._greeting = None  # A process restarts by ending.
            return self.restart()
        except NoReplyError:
            if not strangers:
                raise
            raise DeviceError(
                f"The device runs other firmware (build {strangers[-1]:08x}).",
                "Flash this project, and check that the port and the probe belong to one board.",
            ) from None
        _, build_id, payload_bytes, clock_hz, tick_hz, slow_tick_hz, *flash = _GREETING.unpack(
            reply
        )
        wait_states, prefetch, banks = (None if value == _UNKNOWN else value for value in flash)
        self._greeting = Greeting(
            build_id,
            payload_bytes,
            clock_hz or None,
            tick_hz,
            slow_tick_hz,
            wait_states,
            None if prefetch is None else bool(prefetch),
            banks,
        )
        return None
