"""Writing files so that a failure loses nothing, and reading text however it was saved."""

import codecs
import hashlib
import os
import uuid
from pathlib import Path


def write_atomically(path: Path, contents: str | bytes) -> None:
    """Replace the file whole or not at all. An unchanged one keeps its time, for build tools."""
    data = contents.encode() if isinstance(contents, str) else contents
    if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}.tmp")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def text_encoding(data: bytes) -> str:
    """The encoding that a byte order mark announces, or that the zeros of UTF-16 give away."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    for encoding, zeros, letters in (("utf-16-le", 1, 0), ("utf-16-be", 0, 1)):
        if len(data) >= 8 and not any(data[zeros:8:2]) and all(data[letters:8:2]):
            return encoding
    return "utf-8-sig"


def decode_text(data: bytes) -> str:
    return data.decode(text_encoding(data), "replace")


def digest(*parts: str | bytes) -> str:
    """A short name that changes whenever any part does."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part.encode() if isinstance(part, str) else part)
        hashed.update(b"\0")
    return hashed.hexdigest()[:16]
