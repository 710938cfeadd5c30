"""Running other programs: argument lists, no shell, and a deadline."""

import logging
import os
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from microtune.errors import BuildError, MicrotuneError

Command = Sequence[str | os.PathLike[str]]

_log = logging.getLogger(__name__)
_SHOWN_LINES = 25


def show_commands() -> None:
    """From now on, print each tool's command and output, unless something already does."""
    if not _log.hasHandlers():
        _log.addHandler(logging.StreamHandler())
    _log.setLevel(logging.DEBUG)


def run_tool(
    command: Command,
    *,
    cwd: Path | None = None,
    environment: Mapping[str, str] | None = None,
    timeout: float = 900.0,
    error: type[MicrotuneError] = BuildError,
) -> str:
    """Return what the tool printed. If it fails or hangs, raise `error` with the end of that."""
    words = [os.fspath(word) for word in command]
    tool = Path(words[0]).name
    _log.debug("%s", shlex.join(words))
    try:
        process = subprocess.Popen(
            words,
            cwd=cwd,
            # A GNU tool would translate the messages that callers read.
            env={**os.environ, "LANGUAGE": "en", **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as failure:
        raise error(
            f"Cannot start {words[0]}: {failure.strerror}.", "Install it, and put it on PATH."
        ) from None
    try:
        output, _ = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        end_process(process)
        raise error(f"{tool} timed out after {timeout:g} s, and was ended.") from None
    except BaseException:
        end_process(process)
        raise
    if output.strip():
        _log.debug("%s", output.rstrip())
    if process.returncode:
        ending = "\n".join(output.strip().splitlines()[-_SHOWN_LINES:])
        raise error(f"{tool} failed with status {process.returncode}:\n{ending}")
    return output


def end_process(process: subprocess.Popen[bytes] | subprocess.Popen[str]) -> None:
    """End a process that we started, with all that it started, and close its pipes."""
    if process.poll() is None:
        children: list[psutil.Process] = []
        with suppress(psutil.Error):
            children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for child in children:
            with suppress(psutil.Error):
                child.kill()
        deadline = time.monotonic() + 2
        while any(map(_is_alive, children)) and time.monotonic() < deadline:
            time.sleep(0.01)  # They may hold a port or a file that is about to be used again.
    process.wait()
    for pipe in (process.stdin, process.stdout, process.stderr):
        if pipe:
            with suppress(OSError):
                pipe.close()


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def core_count() -> int:
    """How many cores this process may use."""
    with suppress(AttributeError, psutil.Error):  # macOS has no affinity.
        return len(psutil.Process().cpu_affinity()) or 1
    return os.cpu_count() or 1
