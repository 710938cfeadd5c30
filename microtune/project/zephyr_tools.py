"""What a Zephyr build needs beside the tree: a Python for west, a compiler and the chip's HAL."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from microtune.errors import BuildError
from microtune.hardware.zephyr_sdk import sdk_folders
from microtune.processes import run_tool
from microtune.targets.target import Target

# Those of Zephyr's requirements that every build imports, with their modules.
_BUILD_PACKAGES = {
    "jsonschema": "jsonschema",
    "packaging": "packaging",
    "pyelftools": "elftools",
    "pykwalify": "pykwalify",
    "pyyaml": "yaml",
}
_PROBE = (
    "import importlib.util, sys; print('%d.%d' % sys.version_info[:2],"
    " *[name for name in sys.argv[1:] if not importlib.util.find_spec(name)])"
)


def find_python(tree: Path) -> str:
    """The first Python that has west and what this Zephyr needs, from the workspace's own on."""
    requirements = _text(tree / "scripts" / "requirements-base.txt").lower()
    listed = re.findall(r"(?m)^[\w-]+", requirements)
    modules = ("west", *(_BUILD_PACKAGES[name] for name in listed if name in _BUILD_PACKAGES))
    found = re.search(
        r"PYTHON_MINIMUM_REQUIRED (\d+\.\d+)", _text(tree / "cmake" / "modules" / "python.cmake")
    )
    oldest, problems = found[1] if found else "3.0", []
    for python in dict.fromkeys(_pythons(tree)):
        if not (problem := _python_problem(python, oldest, modules)):
            return python
        problems.append(f"  {python} {problem}")
    raise BuildError(
        "\n".join([f"No Python was found that can build {tree}:", *problems]),
        f"With Python {oldest} or later, make a virtual environment in {tree.parent / '.venv'},"
        " and in it run `pip install west` and `west packages pip --install`. Or give"
        " --project-option west_cmd=COMMAND.",
    )


def _pythons(tree: Path) -> Iterator[str]:
    environments = [tree.parent / ".venv", tree.parent / "venv"]
    environments += map(Path, filter(None, [os.environ.get("VIRTUAL_ENV")]))
    folders = [each / scripts for each in environments for scripts in ("bin", "Scripts")]
    if west := shutil.which("west"):
        folders += [Path(west).resolve().parent, Path(west).resolve().parents[1]]
    yield from filter(None, (shutil.which("python", path=folder) for folder in folders))
    yield from filter(None, (sys.executable, shutil.which("python3")))


@functools.cache
def _python_problem(python: str, oldest: str, modules: tuple[str, ...]) -> str | None:
    try:
        version, *missing = run_tool([python, "-c", _PROBE, *modules]).splitlines()[-1].split()
    except BuildError:
        return "does not start"
    if [*map(int, version.split("."))] < [*map(int, oldest.split("."))]:
        return f"is Python {version}, and {oldest} or later is needed"
    return f"lacks {', '.join(missing)}" if missing else None


def has_sdk() -> bool:
    """Whether Zephyr will find a toolchain unaided."""
    return bool(os.environ.get("ZEPHYR_TOOLCHAIN_VARIANT") or sdk_folders())


def find_gcc(cpu: Target) -> str | None:
    """A compiler on PATH, or None where Zephyr has its own."""
    if has_sdk():
        return None
    names = () if cpu.is_generic else cpu.isa.gcc
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    alternative = "".join(f", or put {name} on PATH" for name in names[:1])
    raise BuildError("Zephyr has no compiler.", f"Run `west sdk install`{alternative}.")


def compiler_environment(cpu: Target) -> dict[str, str]:
    if not (gcc := find_gcc(cpu)):
        return {}
    if cpu.isa.system.architecture == "thumb":
        home = Path(gcc).resolve().parents[1]
        return {"ZEPHYR_TOOLCHAIN_VARIANT": "gnuarmemb", "GNUARMEMB_TOOLCHAIN_PATH": str(home)}
    prefix = Path(gcc).with_suffix("").as_posix().removesuffix("gcc")
    return {"ZEPHYR_TOOLCHAIN_VARIANT": "cross-compile", "CROSS_COMPILE": prefix}


def find_hal(tree: Path, name: str) -> str:
    """Only a west workspace with Zephyr's own layout is checked. Any other is assumed to have
    it."""
    if (tree.parent / ".west").is_dir() and not os.environ.get("ZEPHYR_MODULES"):
        with suppress(yaml.YAMLError, KeyError, TypeError):
            for project in yaml.safe_load(_text(tree / "west.yml"))["manifest"]["projects"]:
                if project["name"] == name and not (tree.parent / project["path"]).is_dir():
                    raise BuildError(
                        f"The Zephyr workspace {tree.parent} lacks {name}, which this board needs.",
                        f"Allow it in the workspace's manifest, and run `west update {name}`.",
                    )
    return name


def find_program(program: str) -> str:
    if found := shutil.which(program):
        return found
    raise BuildError(
        f"Zephyr needs {program}, which is not on PATH.", f"Run `pip install {program}`."
    )


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text("utf-8", "replace")
    return ""
