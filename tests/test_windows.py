"""Real Windows Python, under Wine, from a path with spaces and accents."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import needs
from tests.support.cli import command, microtune
from tests.support.devices import NUCLEO
from tests.support.farm import Farm

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("wine")]


def _supply_missing_library(system):
    """Rust extensions, such as pydantic's, need this of Windows 10, and Wine 8 lacks it."""
    if not (system / "bcryptprimitives.dll").exists():
        zig = sys.executable, "-m", "ziglang"
        (system / "empty.c").touch()
        command(*zig, "clang", "--target=x86_64-windows-gnu", "-c", "empty.c", cwd=system)
        link = (*zig, "lld-link", "-dll", "-noentry", "-nodefaultlib", "empty.o")
        (system / "forward.def").write_text("EXPORTS\nProcessPrng=advapi32.SystemFunction036\n")
        command(*link, "-def:forward.def", "-out:bcryptprimitives.dll", cwd=system)


@pytest.fixture(scope="module")
def windows(tmp_path_factory, model_file):
    """The folder that it works in, and a function that runs microtune there."""
    wine = needs.tool("wine")
    python = os.environ.get("MICROTUNE_WINDOWS_PYTHON") or needs.missing(
        "MICROTUNE_WINDOWS_PYTHON is not set: see .ci/windows-python"
    )
    root = tmp_path_factory.mktemp("wine")
    folder = root / "Mes mod\u00e8les"
    folder.mkdir()
    shutil.copy(model_file, folder / "r\u00e9seau 1.tflite")
    environment = {
        "WINEPREFIX": str(root / "prefix"),
        "WINEDEBUG": "-all",
        # Wine's own C runtime lacks what numpy needs.
        "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",
        "LC_ALL": "C.UTF-8",
        "MICROTUNE_CACHE": "cach\u00e9 dir",
    }
    # Wine's services inherit the first command's output, and would keep a pipe open for ever.
    quiet = {
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
        "env": os.environ | environment,
        "check": True,
    }
    (root / "prefix").mkdir()
    subprocess.run([needs.tool("wineserver"), "--persistent=120"], **quiet)
    subprocess.run([wine, "winecfg", "-v", "win10"], **quiet)
    _supply_missing_library(root / "prefix" / "drive_c" / "windows" / "system32")

    def run(verb, *words):
        return command(
            wine,
            python,
            "-m",
            "microtune",
            verb,
            "r\u00e9seau 1.tflite",
            *words,
            cwd=folder,
            environment=environment,
            input="",
        ).stdout

    yield folder, run
    subprocess.run(["wineserver", "--kill"], **quiet | {"check": False})


@pytest.mark.parametrize("board", [NUCLEO, "host"])
def test_tuning(windows, board):
    folder, run = windows
    assert "Library:" in run(
        "run", "--board", board, "--trials", 12, "--out", f"r\u00e9sultats {board}"
    )
    report = json.loads((folder / f"r\u00e9sultats {board}" / "report.json").read_text())
    assert (
        report["verified"] and report["trials"]["failed"] == 0 and report["trials"]["measured"] > 30
    )


def test_cross_compiling_for_a_pi_and_tuning_it_through_a_tracker(windows):
    needs.tool("qemu-aarch64")
    with Farm() as farm:
        farm.serve("rpi4", "pi")
        farm.await_free(pi=1)
        report = json.loads(windows[1]("run", "--board", "rpi4", *farm.options("pi"), "--json"))
    assert report["verified"] and report["trials"]["failed"] == 0


def test_a_log_from_linux_gives_the_same_library(windows, model_file):
    folder, run = windows
    options = "--board", NUCLEO, "--name", "small", "--trials", 8
    microtune("run", model_file, *options, "--out", folder / "linux")
    run(
        "export",
        "--board",
        NUCLEO,
        "--log",
        r"linux\tuning.jsonl",
        "--name",
        "small",
        "--require-tuned",
        "--out",
        "exported",
    )
    theirs, ours = (
        {path.name: path.read_bytes() for path in root.iterdir()}
        for root in (folder / "exported", folder / "linux" / "library")
    )
    assert theirs == ours
