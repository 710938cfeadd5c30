"""A Linux computer that runs TVM's stock RPC server, with nothing of ours installed."""

import functools
import re
import tempfile
from pathlib import Path

from microtune.boards.profile import Board
from microtune.device.transport import Timeouts
from microtune.errors import InputError
from microtune.remote.rpc import READ_FILE, RemoteCallError, RemoteSession, RemoteTransport
from microtune.targets.catalog import linux_host
from microtune.toolchain.native import build_shared_library

_ELF_MACHINES = {3: "32-bit x86", 40: "32-bit Arm", 62: "x86_64", 183: "aarch64", 243: "RISC-V"}
# Compiler flags, by the names that Linux gives the CPU's features.
_FEATURE_FLAGS = {
    "x86_64": {
        "avx2": "-mavx2",
        "fma": "-mfma",
        "avx512vl": "-mavx512vl",
        "avx512_vnni": "-mavx512vnni",
        "avx_vnni": "-mavxvnni",
    },
    "aarch64": {"asimddp": "-march=armv8.2-a+dotprod"},
}


@functools.cache
def _launcher(architecture: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="mt") as folder:
        cpu = linux_host(architecture)
        return build_shared_library(
            [Path(__file__).with_name("launcher.c")], Path(folder), cpu
        ).read_bytes()


class StockServer:
    def __init__(self, session: RemoteSession, board: Board) -> None:
        self._session = session
        if "crt" not in board.templates:
            raise InputError(
                f"The device at {session.address} is a stock TVM server, which cannot flash a"
                f" {board.name}.",
                f"Run `microtune serve --board {board.name}` where the board is.",
            )
        self.architecture = self._architecture()
        wanted = list(_FEATURE_FLAGS) if board.cpu.is_host else ["aarch64"]
        if self.architecture not in wanted:
            raise InputError(
                f"Wrong architecture: {board.name} needs Linux on {' or '.join(wanted)}, and the"
                f" device at {session.address} is {self.architecture}.",
                "Check --board and --key. A Raspberry Pi needs a 64-bit OS.",
            )
        self.upload("launcher.so", _launcher(self.architecture))
        answer = session.call(lambda remote: remote.load_module("launcher.so")["answer"])
        self.transport = RemoteTransport(session, answer, Timeouts(start=30.0))
        self.cpu_facts = self.read_file("/proc/cpuinfo")
        if "dotprod" in board.cpu.features and "asimddp" not in self.cpu_facts:
            raise InputError(
                f"{board.name} needs the dot product instructions, which the device at"
                f" {session.address} lacks.",
                "Try --board rpi4.",
            )

    @property
    def linux_target(self) -> tuple[str, ...]:
        features = set(re.findall(r"\w+", self.cpu_facts))
        return (
            self.architecture,
            *(flag for name, flag in _FEATURE_FLAGS[self.architecture].items() if name in features),
        )

    def upload(self, name: str, data: bytes) -> None:
        self._session.call(lambda remote: remote.upload(bytearray(data), name), 300.0)

    def read_file(self, path: str) -> str:
        return self.transport.request(READ_FILE, data=path.encode() + b"\0").decode(
            "utf-8", "replace"
        )

    def _architecture(self) -> str:
        """From the header of a small program that every Linux has: TVM's server does not report
        it."""
        try:
            header = self._session.call(lambda remote: bytes(remote.download("/usr/bin/env"))[:20])
        except RemoteCallError:
            header = b""
        if not header.startswith(b"\x7fELF"):
            return "not running Linux"
        return _ELF_MACHINES.get(int.from_bytes(header[18:20], "little"), "of another architecture")
