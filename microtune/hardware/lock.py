"""One run at a time on each board."""

import tempfile
from pathlib import Path

import filelock

from microtune.errors import DeviceError
from microtune.files import digest
from microtune.hardware.discovery import Attachment


def lock_board(attachment: Attachment) -> filelock.BaseFileLock:
    """Take the board, to be released by the caller. This process may take it again meanwhile."""
    name = (attachment.serial_number or attachment.port).upper().lstrip("0")
    path = Path(tempfile.gettempdir(), f"microtune-{digest(name)}.lock")
    lock = filelock.FileLock(path, mode=0o666, thread_local=False, is_singleton=True)
    try:
        lock.acquire(timeout=0)
    except (filelock.Timeout, PermissionError):
        raise DeviceError(
            f"Another microtune is using the board on {attachment}.",
            "Wait for it, or choose another board with --serial-number.",
        ) from None
    return lock
