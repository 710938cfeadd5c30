"""The files of each export format."""

import logging
from collections.abc import Callable
from typing import Any

from microtune.c_text import optimised_for_speed, render, shortened
from microtune.exports.cmsis_pack import cmsis_core, pack_archive
from microtune.exports.mlf import mlf_archive
from microtune.exports.self_test import self_test_source
from microtune.files import digest
from microtune.model.graph import Graph
from microtune.program.library import Library, Placement
from microtune.targets.target import Target
from microtune.version import __version__

_log = logging.getLogger(__name__)
_LONGEST_SKETCH_NAME = 63

Files = dict[str, str | bytes]


def _sources(library: Library, imported: Graph, placement: Placement) -> dict[str, str]:
    return library.files(placement) | {
        f"{library.name}_self_test.c": self_test_source(library, imported)
    }


def _cpu_flags(target: Target) -> tuple[str, ...]:
    if target.is_generic:
        return ()
    return ("-march=native",) if target.is_host else target.isa.flags


def _values(
    library: Library, placement: Placement, sources: dict[str, str], kind: str
) -> dict[str, Any]:
    """What the templates of every format may use."""
    return {
        "name": library.name,
        "library": library,
        "placement": placement,
        "version": __version__,
        "package_version": _package_version(sources),
        "format": kind,
        "sources": sorted(name for name in sources if not name.endswith(".h")),
        "flags": " ".join(["-O2", *_cpu_flags(library.target)]),
    }


def _package_version(sources: dict[str, str]) -> str:
    """Package managers keep one copy of each version, so other contents need another number."""
    number = int(digest(*sources.values())[:8], 16)
    return f"1.{number >> 16}.{number & 0xFFFF}"


def _described(values: dict[str, Any], templates: dict[str, str]) -> dict[str, str]:
    """The README, and each other file from its template."""
    return {
        path: render(__package__, template, **values)
        for path, template in {"README.md": "README.md", **templates}.items()
    }


def _warn_unless(is_suitable: bool, library: Library, needed: str) -> None:
    if not is_suitable and not library.target.is_generic:
        _log.warning("%s, and this library is for %s. Check --board.", needed, library.target.name)


def _c(library: Library, imported: Graph, placement: Placement) -> Files:
    sources = _sources(library, imported, placement)
    values = _values(library, placement, sources, "c")
    return {**sources, **_described(values, {"CMakeLists.txt": "CMakeLists.txt"})}


def _zephyr(library: Library, imported: Graph, placement: Placement) -> Files:
    sources = _sources(library, imported, placement)
    module = {
        f"zephyr/{file}": f"zephyr_{file}" for file in ("module.yml", "Kconfig", "CMakeLists.txt")
    }
    return {**sources, **_described(_values(library, placement, sources, "zephyr"), module)}


def _mlf(library: Library, imported: Graph, placement: Placement) -> Files:
    sources = _sources(library, imported, placement)
    readme = _described(_values(library, placement, sources, "mlf"), {})
    return {f"{library.name}.tar": mlf_archive(library, sources, readme), **readme}


def _arduino(library: Library, imported: Graph, placement: Placement) -> Files:
    sources = _sources(library, imported, placement)
    sketch = shortened(f"{library.name}_example", _LONGEST_SKETCH_NAME)
    values = _values(library, placement, sources, "arduino") | {"sketch": sketch}
    templates = {
        "library.properties": "arduino_library.properties",
        "library.json": "arduino_library.json",
        f"examples/{sketch}/{sketch}.ino": "arduino_example.ino",
    }
    return {
        **{f"src/{name}": optimised_for_speed(name, text) for name, text in sources.items()},
        **_described(values, templates),
    }


def _esp_idf(library: Library, imported: Graph, placement: Placement) -> Files:
    is_suitable = "riscv" in library.target.features or library.target.is_host
    _warn_unless(is_suitable, library, "ESP-IDF builds for RISC-V and Xtensa")
    sources = _sources(library, imported, placement)
    templates = {
        "CMakeLists.txt": "esp_idf_CMakeLists.txt",
        "idf_component.yml": "esp_idf_component.yml",
    }
    return {**sources, **_described(_values(library, placement, sources, "esp-idf"), templates)}


def _cmsis_pack(library: Library, imported: Graph, placement: Placement) -> Files:
    core, pack = cmsis_core(library.target), f"microtune.{library.name}"
    _warn_unless(core is not None, library, "A CMSIS pack is for a Cortex-M")
    sources = _sources(library, imported, placement)
    values = _values(library, placement, sources, "cmsis-pack") | {"core": core}
    files = sources | _described(values, {f"{pack}.pdsc": "cmsis_pack.pdsc"})
    return {**files, f"{pack}.{values['package_version']}.pack": pack_archive(files)}


# Each takes the library, and the graph as imported, which gives the self-test its answers.
FORMATS: dict[str, Callable[[Library, Graph, Placement], Files]] = {
    "c": _c,
    "zephyr": _zephyr,
    "mlf": _mlf,
    "arduino": _arduino,
    "esp-idf": _esp_idf,
    "cmsis-pack": _cmsis_pack,
}
