"""C code as a shared library in this process."""

import _ctypes
import ctypes
import sys
from collections.abc import Sequence
from pathlib import Path

from microtune.targets.catalog import HOST
from microtune.targets.target import Target
from microtune.toolchain.compilers import find_toolchain
from microtune.toolchain.objects import MEMORY_FUNCTIONS, compile_objects


def build_shared_library(
    sources: Sequence[Path], folder: Path, cpu: Target = HOST, flags: Sequence[str] = ()
) -> Path:
    """The bundled compiler builds it, so that floats round alike on every computer."""
    toolchain = find_toolchain(cpu, "zig")
    objects = compile_objects(toolchain, sources, folder, ["-ffp-contract=off", *flags])
    objects += compile_objects(toolchain, [MEMORY_FUNCTIONS], folder, cache=True)
    library = folder / ("native.dll" if toolchain.system.os == "windows" else "native.so")
    toolchain.link(objects, library, shared=True)
    return library


def unload(library: ctypes.CDLL) -> None:
    """Windows cannot delete a library's file until this is done."""
    if sys.platform == "win32":
        _ctypes.FreeLibrary(library._handle)
    else:
        _ctypes.dlclose(library._handle)
