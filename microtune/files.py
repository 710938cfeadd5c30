"""Reading users' files, and writing files so that a failure loses nothing."""

import atexit
import functools
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO


def decode_text(data: bytes, errors: str = "replace") -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    return data.decode(json.detect_encoding(data), errors)


def open_text(path: Path) -> TextIO:
    """As `decode_text`, for a file that may be larger than memory."""
    with path.open("rb") as file:
        return path.open(encoding=json.detect_encoding(file.read(4)), errors="replace")


def read_at_most(path: Path, limit: int) -> bytes | None:
    """The file's contents, or None if it has more than `limit` bytes."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > limit:
            return None
        data = file.read(limit + 1)  # A pipe or a device does not tell its size.
    return data if len(data) <= limit else None


def write_atomically(path: Path, contents: str | bytes) -> None:
    """Replace the file whole or not at all. An unchanged one keeps its time, for build tools."""
    data = contents.encode() if isinstance(contents, str) else contents
    if not _holds(path, data):
        target = Path(os.path.realpath(path))  # A link stays a link.
        with _reported_as(path), ExitStack() as cleanup:
            _staged(target, data, cleanup).replace(target)


def write_together(files: Mapping[Path, bytes | None]) -> None:
    """Change all of these files or none. None deletes a file.

    Every new file is written beside its place first, so a full disk stops the change before it
    starts. Then all the old files leave, last first, before any new one arrives. A process that is
    killed half way leaves files missing, but never old and new ones mixed.
    """
    changes = {path: data for path, data in files.items() if data is None or not _holds(path, data)}
    with ExitStack() as cleanup, ExitStack() as undo:
        staged, replaced = {}, []
        for path, data in changes.items():
            if data is not None:
                with _reported_as(path):
                    staged[path] = _staged(path, data, cleanup)
        for path in filter(Path.exists, reversed(changes)):
            with _reported_as(path):
                replaced.append(path.replace(_hidden_beside(path)))
            undo.callback(replaced[-1].replace, path)
        for path, partial in staged.items():
            with _reported_as(path):
                partial.replace(path)
            undo.callback(path.unlink)
        undo.pop_all()
        for old in replaced:
            old.unlink()


def _holds(path: Path, data: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex[:12]}.tmp")


def _staged(path: Path, data: bytes, cleanup: ExitStack) -> Path:
    """A hidden file with the data, ready to take the place of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _hidden_beside(path)
    cleanup.callback(partial.unlink, missing_ok=True)
    partial.write_bytes(data)
    with suppress(OSError):  # There may be no old file, or no permissions on this file system.
        shutil.copymode(path, partial)
    return partial


@contextmanager
def _reported_as(path: Path) -> Iterator[None]:
    """An error names the user's file, and not the hidden one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@functools.cache
def process_folder() -> Path:
    """A private folder that lasts until this process ends."""
    folder = tempfile.mkdtemp(prefix="mt")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def digest(*parts: str | bytes) -> str:
    """A short name that changes whenever any part does."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part.encode() if isinstance(part, str) else part)
        hashed.update(b"\0")
    return hashed.hexdigest()[:16]
