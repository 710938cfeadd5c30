"""A device that is a child process, reached through its standard input and output."""

import os
import queue
import signal
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

from microtune.device.transport import DeviceStoppedError, Timeouts, Transport
from microtune.errors import DeviceError
from microtune.processes import Command, end_process


class ProcessTransport(Transport):
    def __init__(self, command: Command, timeouts: Timeouts | None = None) -> None:
        self._command = [os.fspath(word) for word in command]
        self._timeouts = timeouts or Timeouts(start=30.0)
        self.folder: Path | None = None  # Where it runs, if not here.
        self._process: subprocess.Popen[bytes] | None = None

    def timeouts(self) -> Timeouts:
        return self._timeouts

    def open(self) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `close`)
        try:
            self._process = subprocess.Popen(
                self._command,
                cwd=self.folder,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
            )
        except OSError as error:
            self._errors.close()
            raise DeviceError(f"Cannot start {self._command[0]}: {error.strerror}.") from None
        # Windows cannot wait on a pipe with a deadline, so a thread does the waiting.
        self._chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._rest = b""
        threading.Thread(
            target=_pump, args=(self._process.stdout, self._chunks), daemon=True
        ).start()

    def close(self) -> None:
        if self._process:
            end_process(self._process)
            self._errors.close()
            self._process = None

    def read(self, n: int, timeout_sec: float) -> bytes:
        if not self._rest:
            try:
                self._rest = self._chunks.get(timeout=timeout_sec)
            except queue.Empty:
                return b""
            if not self._rest:
                self._chunks.put(b"")
                raise self._stopped()
        data, self._rest = self._rest[:n], self._rest[n:]
        return data

    def write(self, data: bytes, timeout_sec: float) -> None:
        assert self._process and self._process.stdin
        # The next read returns the process's remaining output, and then why it ended.
        with suppress(OSError):
            while data:
                data = data[self._process.stdin.write(data) :]

    def _stopped(self) -> DeviceStoppedError:
        assert self._process
        status = self._process.wait()
        self._errors.seek(0)
        said = self._errors.read(500).decode("utf-8", "replace").strip()
        how = signal.strsignal(-status) if status < 0 else f"status {status:#x}"
        return DeviceStoppedError(f"Its process ended with {how}. {said}".strip())


def _pump(pipe: IO[bytes], chunks: queue.SimpleQueue[bytes]) -> None:
    with suppress(OSError, ValueError):
        while data := pipe.read(65536):
            chunks.put(data)
    chunks.put(b"")
