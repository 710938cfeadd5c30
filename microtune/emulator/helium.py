"""The bare chip under QEMU, for cores with Helium, which Unicorn lacks. A plugin keeps the time."""

import functools
import re
import struct
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from microtune.boards.profile import Board
from microtune.device.process import ProcessTransport
from microtune.emulator import qemu
from microtune.emulator.chips import bare
from microtune.emulator.cores.catalog import CORE_MODELS
from microtune.emulator.native_code import native_library
from microtune.emulator.transport import TIMEOUTS
from microtune.errors import DeviceError
from microtune.processes import run_tool
from microtune.toolchain.binaries import FlashImage

_MACHINE = "mps3-an547"
_OLDEST = (7, 0)
_TABLE_FILE = "table"
_WITHOUT_IT = "`microtune export` works without it."


def find_qemu() -> str:
    if sys.platform == "win32":
        raise DeviceError(
            "Helium is emulated with a plugin for QEMU, which microtune cannot build on Windows.",
            f"Run microtune in WSL, with qemu-system-arm. {_WITHOUT_IT}",
        )
    try:
        program = qemu.find_qemu("qemu-system-arm")
    except DeviceError as error:
        raise DeviceError(error.problem, f"{error.remedy} {_WITHOUT_IT}") from None
    if _version(program) < _OLDEST:
        raise DeviceError(f"Helium needs QEMU 7.0 or later, and {program} is older.", _WITHOUT_IT)
    return program


@functools.cache
def _version(program: str) -> tuple[int, ...]:
    found = re.search(r"version (\d+)\.(\d+)", run_tool([program, "--version"], error=DeviceError))
    return tuple(map(int, found.groups())) if found else ()


class HeliumTransport(ProcessTransport):
    def __init__(self, board: Board, flash: FlashImage) -> None:
        self._board, self._flash = board, flash
        self._files = ExitStack()
        program = find_qemu()
        settings = {
            **bare.memory_model(board).settings,
            "flash_start": bare.FLASH_START,
            "ram_start": bare.RAM_START,
            "clock_file": f'"{bare.CLOCK_FILE}"',
            "table_file": f'"{_TABLE_FILE}"',
            "plugin_version": 1 if _version(program) < (9, 0) else 2,
        }
        plugin = str(native_library(["helium_plugin.c"], settings)).replace(",", ",,")
        command = [program, "-machine", _MACHINE, *qemu.QUIET, "-serial", "none", "-semihosting"]
        command += ["-plugin", f"file={plugin}"]
        external = ((hex(start), start) for start in flash.external)
        for name, address in (("vectors", 0), ("flash", bare.FLASH_START), *external):
            command += ["-device", f"loader,file={name},addr={address:#x},force-raw=on"]
        super().__init__(command, TIMEOUTS)

    def open(self) -> None:
        model = CORE_MODELS[self._board.cpu.name].model
        assert callable(model)
        rules = model(self._board.target.core.costs)
        stack, on_reset, on_fault = bare.entry_points(self._flash)
        code, coupled = self._flash.code, bare.coupled_memory_of(self._board, self._flash)
        self.folder = Path(self._files.enter_context(tempfile.TemporaryDirectory(prefix="mt")))
        for name, contents in {
            "vectors": struct.pack("<16I", stack, on_reset, *[on_fault] * 14),
            "flash": self._flash.contents,
            **{hex(start): data for start, data in self._flash.external.items()},
            _TABLE_FILE: struct.pack("<2I", coupled, len(code) // 2) + rules.table(code),
        }.items():
            (self.folder / name).write_bytes(contents)
        super().open()

    def close(self) -> None:
        super().close()
        self._files.close()
