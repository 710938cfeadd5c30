"""Finding board profiles, and reading them."""

import functools
import operator
import os
import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from microtune.boards.bare_cores import BARE_CORES
from microtune.boards.profile import FORMAT, Board, arduino_core, is_same_family
from microtune.boards.section import explain, suggestion
from microtune.errors import BoardError
from microtune.files import decode_text, read_at_most
from microtune.resources import data_folder

_MAX_PROFILE_BYTES = 2**20
_SUFFIXES = (".yaml", ".yml")
# These describe one board, and would be false of a board that extends it.
_NOT_INHERITED = ("name", "aliases", "description", "verified")
_PATHS = (("zephyr", "board_root"), ("probe", "pack"), ("probe", "setup_file"))
# These would write to the wrong registers of another chip.
_FOR_ONE_CHIP = ("pack", "setup", "before_run", "setup_file", "ram_start", "code_in_ram")


def list_boards() -> list[Board]:
    """The built-in boards by name, and then the bare cores."""
    boards = [_load_built_in(path) for path in sorted(set(_built_in_paths().values()))]
    return boards + [load_board(name) for name in BARE_CORES]


def load_board(board: str | os.PathLike[str] | Board) -> Board:
    """A built-in board by its name, in any letter case, or the profile at a path."""
    if isinstance(board, Board):
        return board
    if core := BARE_CORES.get(_normalised(os.fspath(board))):
        return Board.model_validate(core)
    path = _locate(os.fspath(board), Path())
    return _load_built_in(path) if path in _built_in_paths().values() else _load(path)


@functools.cache
def _built_in_paths() -> dict[str, Path]:
    return {
        name: path
        for path in data_folder("boards").glob("*.yaml")
        for name in (path.stem, *_read(path).get("aliases", ()))
    }


def _normalised(reference: str) -> str:
    return reference.strip().lower().replace("-", "_")


def _locate(reference: str, folder: Path) -> Path:
    built_in = _built_in_paths()
    name = _normalised(reference)
    if name in built_in:
        return built_in[name]
    path = folder / os.path.expanduser(reference)  # noqa: PTH111 (Path's raises on an unknown user)
    if os.path.isfile(path) or path.suffix.lower() in _SUFFIXES:  # noqa: PTH113 (never raises)
        return path
    known = [*built_in, *(core["name"] for core in BARE_CORES.values())]
    raise BoardError(
        f"There is no board called {reference!r}. {suggestion(name, known)}",
        "`microtune boards` lists the built-in boards. For your own, give a YAML profile's path.",
    )


def _load(path: Path) -> Board:
    try:
        return Board.model_validate(_resolve(path, ()))
    except ValidationError as error:
        raise BoardError(f"The board profile {path} is invalid:\n{explain(error)}") from None


_load_built_in = functools.cache(_load)


def _resolve(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    """The profile's settings, laid over those of the profile that it extends."""
    if path.resolve() in children:
        raise BoardError(f"The board profile {path} extends itself.", "Remove one `extends`.")
    settings = _read(path)
    for name, key in _PATHS:
        section = settings.get(name)
        if isinstance(section, dict) and isinstance(section.get(key), str):
            section[key] = str((path.parent / section[key]).resolve())
    if "extends" not in settings:
        return settings
    extended = str(settings.pop("extends"))
    parent = BARE_CORES.get(_normalised(extended)) or _resolve(
        _locate(extended, path.parent), (*children, path.resolve())
    )
    inherited = {key: value for key, value in parent.items() if key not in _NOT_INHERITED}
    if "probe" in parent and _is_another_chip(settings, parent):
        inherited["probe"] = _without(parent["probe"], _FOR_ONE_CHIP)
    if parent.get("cpu") == "rv32imc" != settings.get("cpu", "rv32imc"):
        inherited.pop("core", None)  # No other table shares its costs.
    if "arduino" in parent and _setting(settings, "arduino", "fqbn"):  # It may choose partitions.
        inherited["arduino"] = _without(parent["arduino"], ("flash",))
    return _merge(inherited, {"name": name_from(path)} | settings)


def _is_another_chip(settings: dict[str, Any], parent: dict[str, Any]) -> bool:
    """By the first name of a chip, or of its maker's software, that both profiles give."""
    for section, key, is_same in (
        ("probe", "pyocd", is_same_family),
        ("zephyr", "hal", operator.eq),
        ("arduino", "fqbn", lambda ours, theirs: arduino_core(ours) == arduino_core(theirs)),
    ):
        ours, theirs = _setting(settings, section, key), _setting(parent, section, key)
        if ours and theirs:
            return not is_same(ours, theirs)
    return False


def _setting(settings: dict[str, Any], section: str, key: str) -> str:
    found = settings.get(section)
    return str(found.get(key) or "") if isinstance(found, dict) else ""


def _without(section: Any, keys: tuple[str, ...]) -> Any:
    if not isinstance(section, dict):  # Validation reports that.
        return section
    return {key: value for key, value in section.items() if key not in keys}


def name_from(path: Path) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", path.stem).strip("_") or "board"


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_sections else value
    return merged


def _read(path: Path) -> dict[str, Any]:
    try:
        if (data := read_at_most(path, _MAX_PROFILE_BYTES)) is None:
            raise BoardError(
                f"{path} is over the limit of {_MAX_PROFILE_BYTES:,} bytes for a board profile.",
                "Give the profile's YAML file.",
            )
    except OSError as error:
        raise BoardError(f"Cannot read the board profile {path}: {error.strerror}.") from None
    text = decode_text(data)
    try:
        settings = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise BoardError(
            f"The board profile {path} is not valid YAML: {error}",
            "It has tabs or no-break spaces: use plain spaces." * bool(re.search("[\t\xa0]", text)),
        ) from None
    if not isinstance(settings, dict):
        raise BoardError(
            f"The board profile {path} holds no settings.",
            "Start from a built-in board, with a line such as `extends: nucleo_l4r5zi`.",
        )
    settings = {str(key).lower(): value for key, value in settings.items()}
    if str(settings.get("format", FORMAT)) != str(FORMAT):
        raise BoardError(
            f"The board profile {path} has format {settings['format']!r}, not {FORMAT}.",
            "Upgrade microtune to read it.",
        )
    return settings
