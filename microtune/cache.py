"""The cache of compiled support code. A damaged or read-only cache only costs time.

An entry is the file KIND/KEY/DIGEST.cached, named after its own contents, so damage always shows.
"""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from microtune.files import digest, process_folder, write_atomically

_log = logging.getLogger(__name__)


def cached_file(kind: str, key: str, build: Callable[[], bytes]) -> Path:
    """A file that holds what `build` returns, now or in an earlier call with this key."""
    root = os.environ.get("MICROTUNE_CACHE") or platformdirs.user_cache_dir("microtune", False)
    shared, private = (Path(base, kind, key).absolute() for base in (root, process_folder()))
    if found := _sound_entry(shared) or _sound_entry(private):
        return found
    data = build()
    name = f"{digest(data)}.cached"
    try:
        write_atomically(shared / name, data)
        return shared / name
    except OSError as error:
        _log.debug("Cannot write to the cache in %s: %s.", root, error.strerror)
        write_atomically(private / name, data)
        return private / name


def _sound_entry(folder: Path) -> Path | None:
    with suppress(OSError):
        for path in folder.glob("*.cached"):
            if digest(path.read_bytes()) == path.stem:
                return path
            path.unlink()
    return None
