"""The `zephyr` template: `zephyr_app`, set up for a board, built and flashed with west."""

import logging
import os
import shlex
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import yaml
from pydantic import Field, field_validator

from microtune.boards.profile import Zephyr
from microtune.device.transport import Transport
from microtune.emulator import qemu
from microtune.emulator.renode import RenodeTransport, find_renode
from microtune.errors import BoardError, BuildError, InputError, MicrotuneError
from microtune.files import decode_text, write_atomically
from microtune.hardware.flashers import FLASHERS, NORDIC_FLASHERS, Flasher, choose_flasher
from microtune.processes import Command, run_tool
from microtune.project.image_layout import cache_digest, definitions_header
from microtune.project.microcontroller import MicrocontrollerTemplate
from microtune.project.options import Options
from microtune.project.template import overflows, too_large
from microtune.project.zephyr_tools import (
    compiler_environment,
    find_gcc,
    find_hal,
    find_program,
    find_python,
    has_sdk,
)
from microtune.project.zephyr_workspace import find_zephyr
from microtune.resources import data_folder
from microtune.toolchain.binaries import compiler_of

_log = logging.getLogger(__name__)
_KERNEL_STACK_BYTES = 1024  # For start-up code and an interrupt's frame.


def _words(command: str | None) -> list[str]:
    return [word.strip('"') for word in shlex.split(command or "", posix=os.name != "nt")]


class ZephyrOptions(Options):
    project_type: Literal["host_driven", "aot_standalone_demo"] = "host_driven"
    config_main_stack_size: int | None = Field(None, ge=512)
    zephyr_base: Path | None = None
    west_cmd: str | None = None

    @field_validator("west_cmd")
    @classmethod
    def _has_balanced_quotes(cls, command: str | None) -> str | None:
        _words(command)
        return command


class ZephyrTemplate(MicrocontrollerTemplate[ZephyrOptions]):
    options_type = ZephyrOptions
    has_slow_builds = True
    runtime_flash_bytes = 32 * 1024

    @property
    def settings(self) -> Zephyr:
        if not self.board.zephyr:
            raise BoardError(
                f"The profile of {self.board.name} has no `zephyr` section.",
                "Use another --template.",
            )
        return self.board.zephyr

    def checks(self) -> dict[str, Callable[[], object]]:
        checks: dict[str, Callable[[], object]] = {
            "compiler": self._find_compiler,
            "cmake": lambda: find_program("cmake"),
            "ninja": lambda: find_program("ninja"),
            "zephyr": lambda: self._tree,
            "west": self._find_west,
        }
        if hal := self.board.zephyr and self.board.zephyr.hal:
            checks["HAL"] = lambda: find_hal(self._tree, hal)
        return super().checks() | checks

    @property
    def _tree(self) -> Path:
        return find_zephyr(self.options.zephyr_base, self.settings.oldest)

    def _find_west(self) -> str:
        if not shutil.which(self._west[0]):
            raise BuildError(
                f"west_cmd starts with {self._west[0]}, which was not found.",
                "Correct it, or leave it out to use the workspace's Python.",
            )
        return " ".join(self._west)

    def _find_compiler(self) -> str:
        if self.settings.needs_sdk and not has_sdk():
            raise BuildError(
                f"Zephyr needs its SDK for {self.board.name}, and that was not found.",
                "Run `west sdk install`, or set ZEPHYR_TOOLCHAIN_VARIANT to use another compiler.",
            )
        return find_gcc(self.board.cpu) or "the Zephyr SDK"

    def generate(self) -> None:
        application = data_folder("zephyr_app")
        for source in filter(Path.is_file, application.rglob("*")):
            target = self.folder / source.relative_to(application)
            if not target.exists():  # The user may have edited it.
                write_atomically(target, source.read_bytes())
        # Changing any of these rebuilds everything, so they are the same from trial to trial.
        _write_generated_part(self.folder / "prj.conf", "# {}", self._configuration())
        _write_generated_part(self.folder / "app.overlay", "/* {} */", self._overlay())
        write_atomically(
            self.folder / "definitions.h", definitions_header(self.options, self.board)
        )
        if not (self.folder / "coupled.ld").exists():  # For whoever builds with west alone.
            self._choose_coupled([])

    def _configuration(self) -> list[str]:
        needed = self.stack_bytes + _KERNEL_STACK_BYTES
        stack = self.options.config_main_stack_size or max(4096, 1 << (needed - 1).bit_length())
        lines = [f"CONFIG_MAIN_STACK_SIZE={stack}"]
        if "mve" in self.board.cpu.features:
            lines += ["CONFIG_MICROTUNE_HELIUM=y"]
        elif "fpu" in self.board.cpu.features and not self.board.qemu:
            lines += ["CONFIG_FPU=y"]
        lines += (
            ["CONFIG_MICROTUNE_DEMO=y"]
            if self.options.project_type == "aot_standalone_demo"
            else []
        )
        return [*lines, *self.settings.config]

    def _overlay(self) -> list[str]:
        lines, uart = self.settings.overlay.splitlines(), self.settings.uart
        if uart:
            lines += [
                f"/ {{ chosen {{ microtune,uart = &{uart}; }}; }};",
                f'&{uart} {{ status = "okay"; }};',
            ]
        return lines

    @property
    def image(self) -> Path:
        return self.build_folder / "zephyr" / "zephyr.elf"

    @property
    def environment(self) -> dict[str, str]:
        """West finds its helpers on PATH, so the folders in which we found them come first."""
        environment = {"ZEPHYR_BASE": str(self._tree)}
        with suppress(BuildError):  # `checks` reports this, and flashing needs no compiler.
            environment |= compiler_environment(self.board.cpu)
        programs = [self._west[0]]
        with suppress(MicrotuneError):
            programs += filter(None, [self.flasher.find()] if self.options.hardware else [])
        folders = [str(Path(each).parent) for each in programs if Path(each).is_absolute()]
        return environment | {"PATH": os.pathsep.join([*folders, os.environ.get("PATH", "")])}

    def build_command(self) -> Command:
        command = [
            *self._west,
            "build",
            "--board",
            self.settings.board,
            "--build-dir",
            str(self.build_folder),
            str(self.folder),
        ]
        is_configured = self._is_configured_here()
        if (self.build_folder / "CMakeCache.txt").exists() and not is_configured:
            command += ["--pristine=always"]  # The project was moved, or configuring it failed.
        # Any CMake argument makes west configure again, and the cache keeps this one.
        if self.settings.board_root and not is_configured:
            command += ["--", f"-DBOARD_ROOT={Path(self.settings.board_root).as_posix()}"]
        return command

    def _is_configured_here(self) -> bool:
        with suppress(OSError):
            cache = (self.build_folder / "CMakeCache.txt").read_text("utf-8", "replace")
            is_here = f"CMAKE_HOME_DIRECTORY:INTERNAL={self.folder.as_posix()}\n" in cache
            return is_here and (self.build_folder / "build.ninja").exists()
        return False

    def build(self) -> None:
        if not self.image.exists():
            _log.info("Building Zephyr. The first build takes about a minute.")
        memory = self.board.target.memory
        sizes = {"ITCM": memory.code_tcm_bytes, "DTCM": memory.data_tcm_bytes}
        self._build_using([region for region, size in sizes.items() if size])

    def _build_using(self, coupled: list[str]) -> None:
        """A tightly coupled memory that proves too small is left out, which only links again."""
        self._choose_coupled(coupled)
        try:
            run_tool(self.build_command(), cwd=self.folder, environment=self.environment)
        except BuildError as error:
            roomy = [region for region in coupled if region not in overflows(error)]
            if roomy == coupled:
                raise too_large(error) or error from None
            self._build_using(roomy)

    def _choose_coupled(self, regions: list[str]) -> None:
        lines = (f"#define MT_USES_{region}\n" for region in regions)
        write_atomically(self.folder / "coupled.ld", "".join(lines))

    @property
    def compiler(self) -> str:
        return compiler_of(self.image) if self.image.exists() else "Zephyr's compiler"

    @property
    def flasher(self) -> Flasher:
        # A flasher that pip installs, such as esptool, may be in the workspace's Python only.
        folders = []
        with suppress(BuildError):
            folders.append(str(Path(self._west[0]).parent))
        known = NORDIC_FLASHERS if self.settings.hal == "hal_nordic" else FLASHERS
        return choose_flasher(self._runners, self.options.flasher, folders, known)

    @property
    def _runners(self) -> list[str]:
        """The profile's, less any that a build shows this version of Zephyr to lack."""
        with suppress(FileNotFoundError):
            built = yaml.safe_load(self.image.with_name("runners.yaml").read_bytes())["runners"]
            return [name for name in self.settings.runners if name in built]
        return list(self.settings.runners)

    @property
    def setup_digest(self) -> str | None:
        return cache_digest(self.board) if self.options.hardware else None

    def flash_command(self, serial_number: str | None) -> Command:
        usb_id = next(iter(self.board.probe.usb_ids), "")
        selection = self.flasher.west_selection(serial_number, self.attachment.port, usb_id)
        return [
            *self._west,
            "flash",
            "--build-dir",
            str(self.build_folder),
            "--runner",
            self.flasher.name,
            *self.flasher.west_program(),
            *selection,
        ]

    def find_emulator(self) -> str | Path:
        if self.board.qemu:
            return qemu.find_system_qemu(self.board.cpu)
        if not self.board.chip:
            raise self.needs_hardware()
        return find_renode()

    def emulated_transport(self) -> Transport:
        self.find_emulator()
        if self.board.qemu:
            return qemu.board_transport(self.board.cpu, self.board.qemu, self.image)
        return RenodeTransport(self.board, self.image)

    @property
    def tick_scale(self) -> float:
        if self.board.qemu and self.board.clock_hz and not self.options.hardware:
            return qemu.INSTRUCTIONS_PER_SECOND / self.board.clock_hz
        return 1.0

    @property
    def _west(self) -> list[str]:
        words = _words(self.options.west_cmd)
        return [
            *(words or [find_python(self._tree), "-m", "west"]),
            *(["--verbose"] if self.options.verbose else []),
        ]


def _write_generated_part(path: Path, comment: str, lines: list[str]) -> None:
    """Replace the part of a file between two marks, and keep what the user wrote around it."""
    marks = [comment.format(f"{mark} of what microtune generates") for mark in ("Start", "End")]
    data = path.read_bytes() if path.exists() else b""
    old = decode_text(data, "surrogateescape").splitlines()
    found = [number for number, line in enumerate(old) if line.strip() in marks]
    if [old[number].strip() for number in found] not in ([], marks):
        raise InputError(
            f"{path} should have one line `{marks[0]}`, and then one `{marks[1]}`.",
            "Restore them, or delete both.",
        )
    before, after = (old[: found[0]], old[found[1] + 1 :]) if found else (old, [])
    text = "".join(f"{line}\n" for line in (*before, marks[0], *lines, marks[1], *after))
    write_atomically(path, text.encode("utf-8", "surrogateescape"))
