"""Writing a library into a folder, whole or not at all, and harming nothing that is there.

Each library has a hidden list in the folder, with a digest of each file that was generated for it.
It may replace only the files on its own list that still have their digest.

Some names, such as CMakeLists.txt, are the same for every library. The first library keeps them,
and a later one puts its name in front: b.CMakeLists.txt. The first's build files include those.
"""

import json
import logging
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from microtune.errors import InputError
from microtune.files import digest, write_together

_log = logging.getLogger(__name__)
_SUFFIX = ".microtune"
# It starts the last part of a build file, which only the first library's has.
_OTHERS = b"\n# Other libraries that were exported into this folder.\n"


class OutputFolder:
    """`name` is the library's, followed by a dot and the format if that is not plain C.

    `source` is the stem of the model's file, if the name was made from that.
    """

    def __init__(self, folder: Path, name: str, source: str | None = None) -> None:
        self.folder = folder
        self._source = source and unicodedata.normalize("NFC", source)
        self._library = name.partition(".")[0]
        self._list = folder / f".{name}{_SUFFIX}"

    def check(self, files: Mapping[str, str | bytes | None]) -> dict[str, str]:
        """Each file's name in this folder. It refuses if writing them would lose something.

        None stands for contents that are not yet known.
        """
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file, not a folder.", "Choose another --out.")
        self._check_source()
        ours, owners = self._listed()
        names = {}
        for wanted, contents in files.items():
            path = PurePosixPath(wanted)
            if not self._is_own(wanted) and wanted in owners:
                path = path.with_name(f"{self._library}.{path.name}")
            name = names[wanted] = str(path)
            if name in owners:
                raise InputError(
                    f"{self.folder / name} belongs to the library {owners[name]}, and would be"
                    " replaced.",
                    "Choose another --name or --out.",
                )
            found = self._digest(name)
            is_same = contents is not None and found == _digest_of(contents)
            if found and (name, found) not in ours and not is_same:
                raise InputError(
                    f"{self.folder / name} was edited, or was not written by microtune, and would"
                    " be replaced.",
                    "Move it away, or choose another --out.",
                )
        return names

    def write(self, files: Mapping[str, str | bytes]) -> list[Path]:
        """Returns the paths that were written. What an earlier export no longer needs goes."""
        given = {name: x.encode() if isinstance(x, str) else x for name, x in files.items()}
        names = self.check(given)
        contents = {
            name: given[wanted] if name == wanted else given[wanted].partition(_OTHERS)[0]
            for wanted, name in names.items()
        }
        entries = sorted((name, _digest_of(data)) for name, data in contents.items())
        listing = json.dumps({"format": 1, "source": self._source, "files": entries}) + "\n"
        # The list comes first, so that an export which is killed half way can be repeated.
        changes: dict[Path, bytes | None] = {self._list: listing.encode()}
        superseded = self._superseded(contents)
        changes |= dict.fromkeys(superseded)
        for name, expected in (e for path in (self._list, *superseded) for e in _entries(path)):
            is_inside = (self.folder / name).resolve().is_relative_to(self.folder.resolve())
            if is_inside and self._digest(name) == expected:
                changes[self.folder / name] = None
        changes |= {self.folder / name: data for name, data in contents.items()}
        write_together(changes)
        self._explain_sharing({old: new for old, new in names.items() if old != new}, given)
        return [self.folder / name for name in contents]

    def _check_source(self) -> None:
        """Two files' names may give one C name, as a-b and a_b do."""
        for path in self.folder.glob(f".{self._library}.*"):
            other = _listing(path).get("source")
            has_files = any(self._digest(name) for name, _ in _entries(path))
            if has_files and self._source and other not in (None, self._source):
                raise InputError(
                    f"{self.folder} has a library named {self._library}, from the model {other!r}."
                    f" {self._source!r} would get the same name, and replace it.",
                    f"Choose another --name or --out, or replace it with --name {self._library}.",
                )

    def _superseded(self, contents: Mapping[str, bytes]) -> list[Path]:
        """The lists of this library's other formats, if this export changes a source of theirs."""
        return [
            path
            for path in self.folder.glob(f".{self._library}*{_SUFFIX}")
            if path != self._list
            and path.name.split(".")[1] == self._library
            and any(
                name in contents and self._is_own(name) and _digest_of(contents[name]) != expected
                for name, expected in _entries(path)
            )
        ]

    def _is_own(self, name: str) -> bool:
        """Whether it is named after the library."""
        return PurePosixPath(name).name.startswith((f"{self._library}.", f"{self._library}_"))

    def _explain_sharing(self, renamed: Mapping[str, str], given: Mapping[str, bytes]) -> None:
        if renamed:
            _log.warning(
                "%s holds another library, which keeps its files. This one has %s.",
                self.folder,
                " and ".join(sorted(renamed.values())),
            )
        for first, own in renamed.items():
            text = (self.folder / first).read_bytes()
            if _OTHERS in given[first] and _OTHERS.strip() not in text:
                _log.warning("Export that library again, so that %s includes %s.", first, own)

    def _listed(self) -> tuple[set[tuple[str, str]], dict[str, str]]:
        """This library's entries in any format, and the owner of each other file that is there."""
        listed = [
            (path.name.split(".")[1], entry)
            for path in self.folder.glob(f".*{_SUFFIX}")
            for entry in _entries(path)
        ]
        ours = {entry for library, entry in listed if library == self._library}
        owners = {
            name: library
            for library, (name, _) in listed
            if library != self._library
            and (found := self._digest(name))
            and (name, found) not in ours
        }
        return ours, owners

    def _digest(self, name: str) -> str | None:
        path = self.folder / name
        if path.is_dir():
            return "a folder"
        return _digest_of(path.read_bytes()) if path.exists() else None


def _digest_of(contents: str | bytes) -> str:
    data = contents.encode() if isinstance(contents, str) else contents
    return digest(data.replace(b"\r\n", b"\n"))  # Git on Windows changes line ends.


def _listing(path: Path) -> dict[str, Any]:
    with suppress(OSError, TypeError, ValueError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _entries(path: Path) -> list[tuple[str, str]]:
    with suppress(KeyError, TypeError, ValueError):
        return [(str(name), str(expected)) for name, expected in _listing(path)["files"]]
    return []
