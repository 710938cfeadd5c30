"""The tools that write an image to a board, and how each is told which probe to use."""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from microtune.boards.profile import Probe
from microtune.boards.section import suggestion
from microtune.errors import DeviceError, InputError, MicrotuneError
from microtune.hardware.jlink import find_windows_jlink
from microtune.hardware.zephyr_sdk import sdk_tool_folders
from microtune.processes import run_tool

_CUBE_FOLDERS = (
    "~/STMicroelectronics/STM32Cube/STM32CubeProgrammer/bin",
    "$PROGRAMFILES/STMicroelectronics/STM32Cube/STM32CubeProgrammer/bin",
    "/Applications/STMicroelectronics/STM32Cube/STM32CubeProgrammer/STM32CubeProgrammer.app/Contents/MacOs/bin",
)
_ARDUINO_BOSSAC_FOLDERS = tuple(
    f"{data}/packages/arduino/tools/bossac/1.9.1-arduino2"
    for data in ("~/.arduino15", "~/Library/Arduino15", "$LOCALAPPDATA/Arduino15")
)
# Left to itself, pyOCD mass-erases a protected chip, drops the rest of each sector that it writes,
# and waits for ever for a probe that it cannot find.
_PYOCD_OPTIONS = (
    "--no-wait",
    "-Oauto_unlock=false",
    "-Opack.debug_sequences.disabled_sequences=DebugDeviceUnlock",
    "-Okeep_unwritten=true",
    "-Ochip_erase=sector",
)


@dataclass(frozen=True)
class Flasher:
    name: str  # West's name for it.
    program: str
    # What follows `west flash --runner NAME` to select a board, by {serial} or by {port}. OpenOCD's
    # runner accepts `--serial` and then ignores it, and only some runners take `--dev-id`.
    selection: tuple[str, ...] = ("--dev-id", "{serial}")
    folders: tuple[str, ...] = ()  # Where its installer puts it.
    chip: str = ""  # If only some builds of it work: a string that is found in those.
    advice: str = "Install it, and put it on PATH."

    def find(self) -> str | None:
        if self.name == "jlink" and sys.platform == "win32":
            return find_windows_jlink()
        folders = [os.path.expandvars(Path(folder).expanduser()) for folder in self.folders]
        folders = [*os.get_exec_path(), *folders, *map(str, sdk_tool_folders())]
        for found in filter(None, (shutil.which(self.program, path=each) for each in folders)):
            if not self.chip or self.chip.encode() in Path(found).read_bytes():
                return found
        return None

    def west_program(self) -> list[str]:
        """Options that make west run the program that was found, and not one that CMake chose."""
        if self.name not in ("openocd", "bossac") or not (program := self.find()):
            return []
        options = [f"--{self.name}", program]
        # The SDK's scripts would otherwise come first. A build in its source tree has `tcl`.
        home = Path(program).resolve().parent.parent
        places = ("share/openocd/scripts", "openocd/scripts", "scripts", "bin/scripts", "tcl")
        scripts = [home / place for place in places if (home / place / "target").is_dir()]
        if self.name == "openocd" and scripts:
            options += ["--openocd-search", str(scripts[0])]
        return options

    def west_selection(self, serial_number: str | None, port: str, usb_id: str) -> list[str]:
        options = []
        if self.name == "pyocd":
            options = [f"--tool-opt={option}" for option in _PYOCD_OPTIONS]
            serial_number = serial_number and _as_pyocd_lists_it(serial_number)
        if not serial_number and "{port}" not in self.selection:
            return options
        values = {"serial": serial_number, "port": port, "usb_id": usb_id}
        return [*options, *(word.format_map(values) for word in self.selection)]


def _as_pyocd_lists_it(serial_number: str) -> str:
    """USB pads a J-Link's number to 12 digits with zeros, and pyOCD does not."""
    return serial_number.lstrip("0") if re.fullmatch(r"\d{12}", serial_number) else serial_number


FLASHERS = {
    flasher.name: flasher
    for flasher in (
        Flasher(
            "stm32cubeprogrammer",
            "STM32_Programmer_CLI",
            ("--conn-modifiers", "sn={serial}"),
            _CUBE_FOLDERS,
        ),
        Flasher("openocd", "openocd", ("--cmd-pre-init", "adapter serial {serial}")),
        Flasher("jlink", "JLink" if sys.platform == "win32" else "JLinkExe"),
        Flasher("pyocd", "pyocd"),
        Flasher("nrfutil", "nrfutil"),
        Flasher("nrfjprog", "nrfjprog"),
        Flasher("probe-rs", "probe-rs", ("--dev-id", "{usb_id}:{serial}"), ("~/.cargo/bin",)),
        Flasher("esp32", "esptool", ("--esp-device", "{port}")),
        Flasher("bossac", "bossac", ("--bossac-port", "{port}")),
    )
}
NORDIC_FLASHERS = FLASHERS | {
    "bossac": replace(
        FLASHERS["bossac"],
        folders=_ARDUINO_BOSSAC_FOLDERS,
        chip="nRF52840",
        advice="Only Arduino's own bossac knows this chip. It comes with `arduino-cli core install"
        " arduino:mbed_nano`.",
    )
}
ARDUINO_CLI = Flasher("arduino-cli", "arduino-cli", folders=("~/bin", "~/.local/bin"))


def check_version(flasher: Flasher) -> str:
    """Returns the program. An older OpenOCD lacks the command that selects a probe."""
    program = flasher.find() or flasher.program
    banner = ""
    if flasher.name == "openocd":
        with suppress(MicrotuneError):
            banner = run_tool([program, "--version"], timeout=20)
    if re.search(r"Debugger 0\.(\d|10|11)\.\d+\s", banner):
        raise DeviceError(
            "This OpenOCD is too old: 0.12 or later is needed.",
            "Upgrade it, or choose another --flasher.",
        )
    return program


def choose_flasher(
    usable: Sequence[str],
    wanted: str | None,
    folders: Sequence[str] = (),
    known: Mapping[str, Flasher] = FLASHERS,
) -> Flasher:
    """The one that is wanted, or else the first of the usable ones that is installed.

    `folders` are more places to look.
    """
    for name in (*usable, *filter(None, [wanted])):
        if name not in FLASHERS:
            raise InputError(f"There is no flasher {name!r}. {suggestion(name, FLASHERS)}")
    if not usable or (wanted and wanted not in usable):
        raise InputError(
            f"{wanted or 'No flasher'} can{'not' * bool(wanted)} flash this board with this"
            " template.",
            f"Use one of: {', '.join(usable)}." if usable else "Name one in the board's profile.",
        )
    candidates = [known[name] for name in ([wanted] if wanted else usable)]
    for candidate in candidates:
        flasher = replace(candidate, folders=(*candidate.folders, *folders))
        if flasher.find():
            return flasher
    programs = " or ".join(flasher.program for flasher in candidates)
    advice = " ".join(dict.fromkeys(flasher.advice for flasher in candidates))
    raise DeviceError(f"No flasher was found: {programs} is needed.", advice)


def direct_command(
    flasher: Flasher, probe: Probe, serial_number: str | None, image: str | None
) -> list[str]:
    """Without west: write the image and run it, or with none, only reset the board."""
    program = flasher.find() or flasher.program
    if flasher.name == "pyocd":
        selection = ["--uid", _as_pyocd_lists_it(serial_number)] if serial_number else []
        action = ["flash", image] if image else ["reset"]
        return [program, *action, *_PYOCD_OPTIONS, "--target", str(probe.pyocd), *selection]
    commands = [f"adapter serial {serial_number}"] if serial_number else []
    commands += [f"{service}_port disabled" for service in ("gdb", "tcl", "telnet")]
    commands += (
        [f"program {image} verify reset exit"] if image else ["init", "reset run", "shutdown"]
    )
    files = [word for file in probe.openocd for word in ("-f", file)]
    return [program, *files, *(word for command in commands for word in ("-c", command))]
