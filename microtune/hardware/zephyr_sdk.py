"""Finding the Zephyr SDK, which brings a compiler and its own OpenOCD."""

import os
from pathlib import Path

_PARENTS = ("~", "~/.local", "~/.local/opt", "~/bin", "/opt", "/usr/local", "/usr")
_TOOL_FOLDERS = ("sysroots/*/usr/bin", "hosttools/**/bin")


def sdk_folders() -> list[Path]:
    """Where Zephyr itself looks, with the one that the user named first."""
    named = os.environ.get("ZEPHYR_SDK_INSTALL_DIR")
    parents = [Path(parent).expanduser() for parent in filter(None, (named, *_PARENTS))]
    found = [sdk for parent in parents for sdk in sorted(parent.glob("zephyr-sdk-*"), reverse=True)]
    # Its set-up script registers the folder `cmake` inside it, wherever that is.
    entries = filter(Path.is_file, Path.home().glob(".cmake/packages/Zephyr-sdk/*"))
    registered = [Path(entry.read_text(errors="replace").strip()).parent for entry in entries]
    return [*parents[: bool(named)], *filter(Path.is_dir, found + registered)]


def sdk_tool_folders() -> list[Path]:
    return [tools for sdk in sdk_folders() for place in _TOOL_FOLDERS for tools in sdk.glob(place)]
