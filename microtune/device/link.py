"""Requests and replies that survive a noisy line: a request is sent until it is answered."""

import struct
import threading
import time
from collections.abc import Callable
from enum import IntEnum

from microtune.device.frames import Decoder, Frame
from microtune.device.transport import Timeouts, Transport
from microtune.errors import DeviceError, InterruptedWorkError, ProgramFaultError

_MOST_ATTEMPTS = 60
# Some USB serial bridges, such as older J-Links, lose whatever is longer than one packet.
_PACKET_BYTES = 64
_ATTEMPTS_WHILE_LONG = 4
_LONGEST_WAIT = 0.2  # Seconds, before looking whether to give up.
_FAULT_CAUSES = {
    1 << 0 | 1 << 8: "a jump to an address with no code",
    1 << 1 | 1 << 9 | 1 << 10: "an access to a bad address",
    1 << 16 | 1 << 17: "an undefined instruction",
    1 << 19: "an FPU instruction, with the FPU off",
    1 << 24: "an unaligned access",
}


class Kind(IntEnum):
    """As in `runtime/mt_server.c`."""

    HELLO = 1
    WRITE = 2
    READ = 3
    FILL = 4
    CHECKSUM = 5
    DIGEST = 6
    RUN = 7
    RESET = 8
    DONE = 0x80
    DAMAGED = 0x81
    REFUSED = 0x82
    NOT_GREETED = 0x83
    FAULT = 0x84


class NoReplyError(DeviceError):
    """The deadline passed."""


class LongFrameError(DeviceError):
    """An exchange keeps failing, and a shorter one may not."""


class Link:
    def __init__(
        self, transport: Transport, timeouts: Timeouts, interrupted: threading.Event
    ) -> None:
        self._interrupted = interrupted
        self._transport = transport
        self._timeouts = timeouts
        self._decoder = Decoder()
        self._sequence = 0

    def ask(
        self,
        kind: Kind,
        payload: bytes,
        seconds: float,
        accept: Callable[[bytes], bool] | None = None,
        transfer_bytes: int | None = None,
    ) -> bytes:
        """The reply's payload. The device carries a request out once, however often it is sent.

        `transfer_bytes` is the size of a read or a write that the caller is able to split.
        """
        self._sequence = (self._sequence + 1) % 256
        request = Frame(self._sequence, kind, payload).encode()
        deadline, failures = time.monotonic() + seconds, 0
        # A reply is longest when every byte of it has to be escaped.
        reply_bytes = 2 * (8 + transfer_bytes) + 2 if kind == Kind.READ and transfer_bytes else 0
        is_long = bool(transfer_bytes) and max(len(request), reply_bytes) > _PACKET_BYTES
        attempts = 0
        while (start := time.monotonic()) < deadline:
            if is_long and attempts == _ATTEMPTS_WHILE_LONG:
                raise LongFrameError(f"A transfer of {transfer_bytes} bytes keeps failing.")
            attempts += 1
            self._transport.write(request, seconds)
            patience = min(start + self._timeouts.reply, deadline)
            reply = self._await_reply(kind, patience)
            if reply is not None and (accept is None or accept(reply)):
                return reply
            # No reply yet may mean a long run or a slow boot. A wait that ends early means a
            # damaged frame, or an idle device.
            failures += time.monotonic() < patience
            if failures >= _MOST_ATTEMPTS and kind != Kind.HELLO:
                raise DeviceError(
                    f"The link to the device failed {failures} times in a row.",
                    "Check the cable, or try a lower --baud.",
                )
            if failures >= _MOST_ATTEMPTS:
                time.sleep(0.05)
        raise NoReplyError(
            f"The device timed out: it gave no answer in {seconds:g} s.",
            "Check the cable and the port.",
        )

    def _await_reply(self, asked: Kind, until: float) -> bytes | None:
        """None means that the request should be sent again."""
        while (remaining := until - time.monotonic()) > 0:
            if self._interrupted.is_set():
                raise InterruptedWorkError("The job was stopped.")
            wait = min(remaining, _LONGEST_WAIT)
            started, data = time.monotonic(), self._transport.read(65536, wait)
            # A transport that gives up early knows that the device is waiting for a request.
            is_damaged = (
                not data and time.monotonic() - started < wait / 2 and wait == _LONGEST_WAIT
            )
            for frame in self._decoder.feed(data):
                if frame is None or frame.kind == Kind.DAMAGED:
                    is_damaged = True
                elif frame.kind == Kind.FAULT and asked != Kind.HELLO:
                    raise _fault(frame.payload)
                elif frame.sequence != self._sequence:
                    continue
                elif frame.kind == Kind.DONE:
                    return frame.payload
                elif frame.kind == Kind.NOT_GREETED and asked != Kind.HELLO:
                    raise ProgramFaultError("The device restarted unexpectedly.")
                elif frame.kind == Kind.REFUSED and asked != Kind.HELLO:
                    raise DeviceError(
                        f"The device refused a {asked.name} request.", "Flash it with this module."
                    )
            if is_damaged:
                break
        return None


def _fault(payload: bytes) -> ProgramFaultError:
    kind, pc, status, address = struct.unpack_from("<4I", payload.ljust(16, b"\0"))
    if kind == 2:
        return ProgramFaultError("The program overflowed its stack.")
    return ProgramFaultError(
        f"The program crashed at pc {pc:#010x}, on {fault_cause(status, address)}."
    )


def fault_cause(status: int, address: int) -> str:
    """In words, from a Cortex-M's CFSR and the address that it blames. 0 means unknown."""
    cause = next((text for bits, text in _FAULT_CAUSES.items() if status & bits), "a fault")
    return f"{cause} ({address:#010x})" if address else cause
