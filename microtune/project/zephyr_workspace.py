"""Finding a Zephyr tree that is new enough."""

import os
import re
from contextlib import suppress
from pathlib import Path

from microtune.errors import BuildError
from microtune.resources import data_folder


def locate_zephyr(given: Path | None = None) -> Path | None:
    """From the option, ZEPHYR_BASE, or the west workspace around the current folder."""
    if named := given or os.environ.get("ZEPHYR_BASE"):
        return Path(named).expanduser().resolve()
    from west.util import WestNotFound, west_topdir

    with suppress(WestNotFound):
        tree = Path(west_topdir(fall_back=False), "zephyr")
        return tree if tree.is_dir() else None
    return None


def find_zephyr(given: Path | None = None, oldest: str = "4.0") -> Path:
    tree = locate_zephyr(given)
    remedy = (
        f"To get one, copy {data_folder('zephyr_app')} into an empty folder, and there run"
        " `west init -l zephyr_app`, `west update` and `west packages pip --install`."
        " Then set ZEPHYR_BASE to its `zephyr` folder."
    )
    if not tree:
        raise BuildError("No Zephyr workspace was found.", remedy)
    try:
        text = (tree / "VERSION").read_text(errors="replace")
    except OSError:
        text = ""
    version = tuple(map(int, re.findall(r"VERSION_M(?:AJ|IN)OR\s*=\s*(\d+)", text)))
    if len(version) != 2:
        raise BuildError(f"{tree} is not a Zephyr tree.", remedy)
    if version < tuple(map(int, oldest.split("."))):
        raise BuildError(
            f"{tree} is Zephyr {version[0]}.{version[1]}, and {oldest} or later is needed.", remedy
        )
    return tree
