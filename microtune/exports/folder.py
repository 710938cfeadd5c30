"""Writing into a folder without ever replacing or deleting a file of the user's.

A hidden list in the folder holds a digest of each file that was generated. Only a file that still
has its digest may be replaced.
"""

import json
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from microtune.errors import InputError
from microtune.files import digest, write_atomically

_log = logging.getLogger(__name__)
_SUFFIX = ".microtune"


class OutputFolder:
    """Several libraries can share a folder, so each has its own list, by `name`."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self._list = folder / f".{name}{_SUFFIX}"

    def check(self, files: Mapping[str, bytes | None]) -> None:
        """Refuse if writing these would lose something. None stands for contents not yet known."""
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file, not a folder.", "Choose another --out.")
        known = [entry for path in self.folder.glob(f".*{_SUFFIX}") for entry in _entries(path)]
        for name, contents in files.items():
            found = self._digest(name)
            if (
                found
                and (name, found) not in known
                and (contents is None or found != _digest_of(contents))
            ):
                raise InputError(
                    f"{self.folder / name} was edited, or was not written by microtune, and would"
                    " be replaced.",
                    "Move it away, or choose another --out.",
                )

    def write(self, files: Mapping[str, str | bytes]) -> None:
        contents = {
            name: text.encode() if isinstance(text, str) else text for name, text in files.items()
        }
        self.check(contents)
        others = (path for path in self.folder.glob(f".*{_SUFFIX}") if path != self._list)
        if shared := {name for path in others for name, _ in _entries(path)} & contents.keys():
            _log.warning(
                "%s holds another export. Its sources stay, but %s now describe only this one.",
                self.folder,
                " and ".join(sorted(shared)),
            )
        old, new = (
            _entries(self._list),
            [(name, _digest_of(data)) for name, data in contents.items()],
        )
        self._record([*old, *new])  # So that a run that is cut short can be repeated.
        for name, data in contents.items():
            write_atomically(self.folder / name, data)
        for name, expected in old:
            if name not in contents and Path(name).name == name and self._digest(name) == expected:
                (self.folder / name).unlink()
        self._record(new)

    def _record(self, entries: Iterable[tuple[str, str]]) -> None:
        write_atomically(
            self._list, json.dumps({"format": 1, "files": sorted(set(entries))}) + "\n"
        )

    def _digest(self, name: str) -> str | None:
        path = self.folder / name
        return (
            "a folder"
            if path.is_dir()
            else _digest_of(path.read_bytes())
            if path.exists()
            else None
        )


def _digest_of(data: bytes) -> str:
    return digest(data.replace(b"\r\n", b"\n"))  # Git on Windows changes line ends.


def _entries(path: Path) -> list[tuple[str, str]]:
    with suppress(OSError, KeyError, TypeError, ValueError):
        return [
            (str(name), str(expected)) for name, expected in json.loads(path.read_bytes())["files"]
        ]
    return []
