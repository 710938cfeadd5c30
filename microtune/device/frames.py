"""Frames on a byte stream. `runtime/mt_link.c` is the other end.

A frame is a sequence number, a kind, a 16-bit length, the payload, and a CRC-32 of all that, in
little-endian order. It stands between two boundary bytes, which are escaped inside it, so one
damaged byte costs one frame and no more.
"""

import struct
import zlib
from dataclasses import dataclass

_BOUNDARY, _ESCAPE = b"\x7e", b"\x7d"
_HEADER, _CRC = struct.Struct("<BBH"), struct.Struct("<I")
_LONGEST = 2 * (_HEADER.size + 0xFFFF + _CRC.size)


@dataclass(frozen=True)
class Frame:
    sequence: int
    kind: int
    payload: bytes = b""

    def encode(self) -> bytes:
        body = _HEADER.pack(self.sequence, self.kind, len(self.payload)) + self.payload
        body += _CRC.pack(zlib.crc32(body))
        return (
            _BOUNDARY
            + body.replace(_ESCAPE, b"\x7d\x5d").replace(_BOUNDARY, b"\x7d\x5e")
            + _BOUNDARY
        )


class Decoder:
    def __init__(self) -> None:
        self._pending = b""

    def feed(self, data: bytes) -> list[Frame | None]:
        """The frames that these bytes complete. None stands for one that is damaged."""
        *whole, pending = (self._pending + data).split(_BOUNDARY)
        self._pending = pending[-_LONGEST:]
        return [_decode(escaped) for escaped in whole if escaped]


def _decode(escaped: bytes) -> Frame | None:
    data = escaped.replace(b"\x7d\x5e", _BOUNDARY).replace(b"\x7d\x5d", _ESCAPE)
    body, crc = data[: -_CRC.size], data[-_CRC.size :]
    if len(body) < _HEADER.size or crc != _CRC.pack(zlib.crc32(body)):
        return None
    sequence, kind, length = _HEADER.unpack_from(body)
    return (
        Frame(sequence, kind, body[_HEADER.size :]) if len(body) == _HEADER.size + length else None
    )
