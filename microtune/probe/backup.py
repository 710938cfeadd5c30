"""The flash that microtune has overwritten, kept on disk until it has been put back.

NAME.hex has the sectors as they were, for any tool to write back. NAME.json has what microtune last
wrote to them, which tells its own leftovers from firmware that someone has flashed since.
"""

import io
import json
import os
import re
import time
from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path

import platformdirs
from intelhex import IntelHex, IntelHexError

from microtune.errors import FlashError
from microtune.files import digest, write_atomically
from microtune.probe.connection import ChipName

Sectors = dict[int, bytes]  # By address.


def backup_folder() -> Path:
    """Not a cache, since after a crash it has the only copy."""
    named = os.environ.get("MICROTUNE_BACKUPS")
    return Path(named or platformdirs.user_data_path("microtune", False) / "flash").absolute()


class Backup:
    def __init__(self, folder: Path, probe_id: str) -> None:
        name = re.sub(r"[^\w-]", "_", probe_id)
        self.path, self._journal_path = folder / f"{name}.hex", folder / f"{name}.json"
        self.originals: Sectors = {}
        self.chip: ChipName | None = None
        # For each sector, a digest of what it held before the last write, and what was written.
        self._writes: dict[int, tuple[str, bytes]] = {}
        if self._journal_path.exists():
            self._load()

    def _load(self) -> None:
        try:
            journal = json.loads(self._journal_path.read_bytes())
            saved, self.chip = IntelHex(str(self.path)), ChipName(*journal["chip"])
            for start, before, after in journal["writes"]:
                self._writes[start] = before, bytes.fromhex(after)
                self.originals[start] = saved.gets(start, len(after) // 2)
        except (OSError, ValueError, KeyError, TypeError, IntelHexError) as error:
            raise FlashError(
                f"The flash that an earlier run saved in {self.path} cannot be read: {error}",
                f"If you still need it, write it back with `pyocd load`. Then move it and"
                f" {self._journal_path.name} away.",
            ) from None

    def record(self, chip: ChipName, before: Sectors, after: Sectors) -> None:
        """Call this before `after` is written. When it returns, the copy is on the disk."""
        originals = before | self.originals
        writes = self._writes | {at: (digest(before[at]), data) for at, data in after.items()}
        journal = {
            "chip": astuple(chip),
            "writes": [(at, was, now.hex()) for at, (was, now) in writes.items()],
        }
        try:
            if not self.originals and self.path.exists():
                self._keep_under_another_name()
            if originals.keys() != self.originals.keys():
                _write_durably(self.path, _as_hex(originals))
            _write_durably(self._journal_path, json.dumps(journal))
        except OSError as error:
            raise FlashError(
                f"The chip's flash cannot be saved in {self.path}: {error.strerror}.",
                "So it was not overwritten. Make room, or name a folder in MICROTUNE_BACKUPS.",
            ) from None
        self.originals, self._writes, self.chip = originals, writes, chip

    def explains(self, sectors: Sectors, erased: int) -> bool:
        """Whether each sector is as it was before our last write, or some way through that."""

        def is_ours(data: bytes, before: str, after: bytes) -> bool:
            return digest(data) == before or (
                len(data) == len(after)
                and all(now in (erased, meant) for now, meant in zip(data, after, strict=True))
            )

        return all(is_ours(sectors[start], *write) for start, write in self._writes.items())

    def is_traced_in(self, sectors: Sectors, erased: int) -> bool:
        """Whether any sector holds what microtune wrote. Without that, this may be another
        board."""
        return any(
            digest(sectors[start]) != before and sectors[start].strip(bytes([erased]))
            for start, (before, _) in self._writes.items()
        )

    def set_aside(self) -> Path:
        """For a copy that no longer belongs on the chip. It is kept all the same."""
        kept = self._keep_under_another_name()
        self.discard()
        return kept

    def _keep_under_another_name(self) -> Path:
        return self.path.rename(self.path.with_stem(f"{self.path.stem}-{time.time_ns()}"))

    def discard(self) -> None:
        self._journal_path.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)
        self.originals, self._writes = {}, {}


def _as_hex(sectors: Mapping[int, bytes]) -> str:
    image, text = IntelHex(), io.StringIO()
    for start, data in sectors.items():
        image.puts(start, data)
    image.write_hex_file(text)
    return text.getvalue()


def _write_durably(path: Path, text: str) -> None:
    partial = path.with_name(f"{path.name}.new")
    write_atomically(partial, text)
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    partial.replace(path)
