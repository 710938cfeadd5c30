"""Where the shipped data folders and the user's cache are."""

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parent


def data_folder(name: str) -> Path:
    """Find `boards`, `project_templates` or `zephyr_app`, in a wheel or in a checkout."""
    installed = _PACKAGE / "data" / name
    return installed if installed.is_dir() else _PACKAGE.parent / name


def cache_folder(name: str) -> Path:
    """A folder for what can be rebuilt. MICROTUNE_CACHE moves them all."""
    root = os.environ.get("MICROTUNE_CACHE") or platformdirs.user_cache_dir("microtune", False)
    folder = Path(root, name).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder
