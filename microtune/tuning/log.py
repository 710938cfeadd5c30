"""The tuning log: a line of JSON for each trial. docs/formats.md describes it."""

import logging
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import pydantic_core
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from microtune.boards.section import explain
from microtune.errors import LogError, MicrotuneError
from microtune.files import decode_text, write_atomically
from microtune.project.conditions import Conditions

_log = logging.getLogger(__name__)

FORMAT = 1
MAX_LOG_BYTES = 2**30
_HEAD_BYTES = 2**20  # A file with no record in this much is not a log.
_LINE_START = f'{{"format":{FORMAT},"task":"'
# Lines also part where two logs were joined, and the first had no line end after its last record.
_LINE_BREAK = re.compile(r'[\r\n]|(?<=\})[\s\ufeff\0]*(?=\{"format":)')

Scalar = bool | int | str
TensorType = tuple[str, list[int]]


class Workload(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    kind: str
    inputs: Annotated[list[TensorType], Field(min_length=1)]
    output: TensorType
    options: dict[str, Scalar | list[int]]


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
    code: str | None = None  # A digest of the code that was timed.
    max_ram: int | None = None  # The limits that the search was held to, if any.
    max_flash: int | None = None

    @model_validator(mode="after")
    def _has_one_outcome(self) -> "Record":
        if (self.seconds is None) == (self.error is None):
            raise ValueError("a record has either a time or an error")
        return self

    def line(self) -> str:
        absent = {"code", "max_ram", "max_flash"} - self.model_fields_set
        return self.model_dump_json(exclude=absent) + "\n"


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
    """Lines that cannot be used are kept, and a warning says what is wrong with the first."""
    log = _parsed(_contents(path), path)
    if log.other_lines:
        _log.warning("%s has a line that cannot be used. %s", path, _fault_in(log.other_lines[0]))
    return log


def _fault_in(line: str) -> str:
    shown = f"It starts {line[:40]!a}"
    try:
        Record.model_validate_json(line)
    except ValidationError as error:
        return f"{shown}, and is no record: {explain(error).splitlines()[0].strip()}."
    return f"{shown}."


def _contents(path: str | os.PathLike[str]) -> bytes:
    """The log's bytes. A large file that is something else is refused by its start."""
    try:
        with Path(path).open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > MAX_LOG_BYTES:
                raise LogError(
                    f"{path} has {size:,} bytes, and the limit for a log is {MAX_LOG_BYTES:,}.",
                    "If it is a log, split it between lines, and trim each part with `log best`.",
                )
            head = file.read(_HEAD_BYTES)
            if len(head) == _HEAD_BYTES and not _parsed(_past_zeros(head), path).records:
                raise _not_a_log(path, [decode_text(head[:40])])
            return _past_zeros(head + file.read())
    except OSError as error:
        raise LogError(
            f"Cannot read the log {path}: {error.strerror}.",
            "`microtune run` writes one, as tuning.jsonl.",
        ) from None


def _past_zeros(data: bytes) -> bytes:
    """After a power cut, a file may hold zeros in place of data that was never written."""
    return re.sub(rb'\A\0+(?=\{"|\Z)', b"", data)


def _in_utf8(path: Path) -> bytes:
    """The log as it is to be written again. Damaged lines keep their bytes."""
    data = _contents(path)
    data += bytes(-len(data) % 4)  # The last character may have been cut short.
    try:
        return decode_text(data, "surrogateescape").rstrip("\0").encode(errors="surrogateescape")
    except UnicodeError:
        raise LogError(f"{path} has a damaged character.", "Save it as UTF-8.") from None


def _parsed(data: bytes, path: str | os.PathLike[str]) -> Log:
    log = Log()
    for line in _LINE_BREAK.split(decode_text(data)):
        if line := line.strip("\ufeff \t\0"):
            log.add_line(line)
    if not log.records and not all(map(_starts_a_record, log.other_lines)):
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
        f"{path} is not a tuning log. {_fault_in(lines[0])}",
        "Give the tuning.jsonl that `microtune run` wrote, with one JSON object on each line.",
    )


def _starts_a_record(line: str) -> bool:
    return line.startswith(_LINE_START) or _LINE_START.startswith(line)


def _is_torn(line: str) -> bool:
    """Whether it is the start of one record, and nothing else."""
    try:
        pydantic_core.from_json(line)
    except ValueError as error:
        return _starts_a_record(line) and str(error).startswith("EOF while parsing")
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
    lines = _in_utf8(path).splitlines(keepends=True)
    write_atomically(path, header + b"".join(line for line in lines if not _is_header(line)))


def _is_header(line: bytes) -> bool:
    try:
        Header.model_validate_json(line)
    except ValidationError:
        return False
    return True


def prepare_for_appending(path: str | os.PathLike[str]) -> Log:
    """Read a log, if there is one, and leave it in UTF-8, ending in a whole line."""
    file = Path(path)
    if not file.is_file():
        return Log()
    data = _in_utf8(file)
    if last := data[max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 :]:
        is_torn = _is_torn(decode_text(last))
        data = data.removesuffix(last) if is_torn else data + b"\n"
    _parsed(data, file)  # It refuses a file that is something else, before any change.
    write_atomically(file, data)
    return read_log(file)
