"""The tuning log: a line of JSON for each trial. docs/formats.md describes it."""

import codecs
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from microtune.errors import LogError, MicrotuneError
from microtune.files import decode_text, text_encoding, write_atomically
from microtune.project.conditions import Conditions

FORMAT = 1
_LINE_START = f'{{"format":{FORMAT},"task":"'.encode()
_HEADER_START = f'{{"format":{FORMAT},"rejected":'.encode()

Scalar = bool | int | str
TensorType = tuple[str, list[int]]


class Workload(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    kind: str
    inputs: Annotated[list[TensorType], Field(min_length=1)]
    output: TensorType
    options: dict[str, Scalar | list[int]]
    facts: dict[str, Scalar]


class Record(BaseModel):
    """One trial. It has either a time or an error."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)

    format: Literal[1] = 1
    task: str
    schedule: str
    knobs: dict[str, Scalar]
    seconds: float | None = Field(None, ge=0)
    cycles: int | None = None
    spread: float | None = None  # Of repeated timings: how far their median is above their least.
    error: str | None = None
    scratch_bytes: int
    flash_bytes: int
    conditions: Conditions
    workload: Workload

    @model_validator(mode="after")
    def _has_one_outcome(self) -> "Record":
        if (self.seconds is None) == (self.error is None):
            raise ValueError("a record has either a time or an error")
        return self

    def line(self) -> str:
        return self.model_dump_json() + "\n"


class Header(BaseModel):
    """The first line, in a log that needs one."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    rejected: list[str]


@dataclass
class Log:
    records: list[Record] = field(default_factory=list)
    other_lines: list[str] = field(default_factory=list)  # Damaged, or from a later version.
    rejected: set[str] = field(default_factory=set)  # Builds that lost to their first guess.

    def lines(self) -> list[str]:
        header = [Header(rejected=sorted(self.rejected)).model_dump_json()] * bool(self.rejected)
        records = [record.line().rstrip() for record in self.records]
        return list(dict.fromkeys(header + records + self.other_lines))

    def add_line(self, line: str) -> None:
        try:
            entry = _ENTRY.validate_json(line)
        except ValidationError:
            self.other_lines.append(line)
            return
        if isinstance(entry, Header):
            self.rejected.update(entry.rejected)
        else:
            self.records.append(entry)


_ENTRY = TypeAdapter[Record | Header](Record | Header)


def read_log(path: str | os.PathLike[str]) -> Log:
    try:
        text = decode_text(Path(path).read_bytes())
    except OSError as error:
        raise LogError(
            f"Cannot read the log {path}: {error.strerror}.",
            "`microtune run` writes one, as tuning.jsonl.",
        ) from None
    log = Log()
    for line in filter(None, (line.strip("\ufeff \t\0") for line in re.split(r"[\r\n]", text))):
        log.add_line(line)
    if not log.records and not all(_is_torn(line.encode()) for line in log.other_lines):
        raise _not_a_log(path, log.other_lines)
    return log


def _not_a_log(path: str | os.PathLike[str], lines: list[str]) -> LogError:
    if any('"config"' in line and '"tvm_version"' in line for line in lines[:20]):
        return LogError(
            f"{path} is an AutoTVM log. Its records are for AutoTVM's schedules, which TVM has"
            " deleted.",
            "Tune the model again with `microtune run`.",
        )
    if re.match(r'{\s*"format":\s*([2-9]|\d\d)', lines[0]):
        return LogError(
            f"{path} was written by a later microtune.", "Upgrade microtune to read it."
        )
    return LogError(
        f"{path} is not a tuning log.", "Give the tuning.jsonl that `microtune run` wrote."
    )


def _is_torn(line: bytes) -> bool:
    """Whether it is the start of a record, and not the whole."""
    if not (line.startswith(_LINE_START) or _LINE_START.startswith(line)):
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False


def append_records(path: str | os.PathLike[str], records: Iterable[Record]) -> None:
    """Add whole lines or nothing."""
    data = "".join(record.line() for record in records).encode()
    try:
        with Path(path).open("ab", buffering=0) as file:
            size = file.tell()
            try:
                while data:
                    data = data[file.write(data) :]
            except BaseException:
                if Path(path).is_file():
                    file.truncate(size)
                raise
    except OSError as error:
        raise MicrotuneError(
            f"Cannot write to the log {path}: {error.strerror}.",
            "Its earlier records are safe. Make room, and run the same command to resume.",
        ) from None


def set_rejected(path: Path, rejected: set[str]) -> None:
    """Give the log a header with these builds, or none. Every other line stays as it is."""
    header = "".join(f"{line}\n" for line in Log(rejected=rejected).lines()).encode()
    lines = path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
    write_atomically(path, header + b"".join(x for x in lines if not x.startswith(_HEADER_START)))


def prepare_for_appending(path: str | os.PathLike[str]) -> Log:
    """Read a log, if there is one, and leave it in UTF-8, ending in a whole line."""
    file = Path(path)
    if not file.is_file():
        return Log()
    read_log(file)  # Refuses a file that is something else.
    data = file.read_bytes()
    if text_encoding(data) != "utf-8-sig":
        data = decode_text(data).encode()
    whole, newline, last = data.rstrip(b"\0").rpartition(b"\n")
    write_atomically(file, whole + newline + (b"" if _is_torn(last) else last + b"\n"))
    return read_log(file)
