"""The `arduino` template: a sketch that `arduino-cli` builds and uploads."""

import re
from collections.abc import Callable
from pathlib import Path

from microtune.boards.profile import Board, Fqbn, arduino_core
from microtune.c_text import optimised_for_speed
from microtune.device.transport import Transport
from microtune.errors import BoardError, BuildError, DeviceError, ImageTooLargeError, InputError
from microtune.files import decode_text, write_atomically
from microtune.hardware.discovery import attached_serial_numbers
from microtune.hardware.flashers import ARDUINO_CLI, Flasher
from microtune.processes import Command, run_tool
from microtune.project.image_layout import cache_digest, definitions_header
from microtune.project.microcontroller import MicrocontrollerTemplate
from microtune.project.options import Options
from microtune.project.template import too_large
from microtune.toolchain.binaries import compiler_of

_SKETCH = "sketch"
_STM32 = "STMicroelectronics:stm32"
# Cores that Arduino's own index may not list, and their makers' indexes.
_INDEXES = {
    "rp2040:rp2040": (
        "https://github.com/earlephilhower/arduino-pico/releases/download/global/"
        "package_rp2040_index.json"
    ),
    _STM32: (
        "https://github.com/stm32duino/BoardManagerFiles/raw/main/"
        "package_stmicroelectronics_index.json"
    ),
    "esp32:esp32": "https://espressif.github.io/arduino-esp32/package_esp32_index.json",
}


class ArduinoOptions(Options):
    fqbn: Fqbn | None = None  # In place of the profile's.
    arduino_cli_cmd: str | None = None  # The program's path.


class ArduinoTemplate(MicrocontrollerTemplate[ArduinoOptions]):
    options_type = ArduinoOptions
    has_slow_builds = True
    runtime_flash_bytes = 96 * 1024  # The Mbed cores bring an operating system and USB.
    takes_interrupts = True

    def __init__(self, folder: Path, options: ArduinoOptions, stack_bytes: int) -> None:
        super().__init__(folder, options, stack_bytes)
        self.board = self.board.under_arduino(options.fqbn)

    @property
    def fqbn(self) -> str:
        if not (fqbn := self.options.fqbn or (self.board.arduino and self.board.arduino.fqbn)):
            raise BoardError(
                f"The profile of {self.board.name} has no `arduino` section.",
                "Give --project-option fqbn=NAME. `arduino-cli board listall` shows the names.",
            )
        return fqbn

    @property
    def usb_identity(self) -> Board:
        """Where the board has USB of its own, the sketch's Serial is that, and not a probe's."""
        if not (own := self.board.arduino) or not own.usb_ids:
            return self.board
        probe = self.board.probe.model_copy(update={"usb_ids": own.usb_ids, "wiring": own.wiring})
        serial = self.board.serial.model_copy(update={"usb_ids": (), "interface": 0})
        return self.board.model_copy(update={"probe": probe, "serial": serial})

    @property
    def flasher(self) -> Flasher:
        flasher = (
            Flasher(ARDUINO_CLI.name, cmd) if (cmd := self.options.arduino_cli_cmd) else ARDUINO_CLI
        )
        if not flasher.find():
            raise BuildError(
                f"{flasher.program} was not found.",
                "Install Arduino's command-line tool and put it on PATH, or give"
                " --project-option arduino_cli_cmd=PATH.",
            )
        return flasher

    def checks(self) -> dict[str, Callable[[], object]]:
        return super().checks() | {"compiler": self._find_core}

    def _find_core(self) -> str:
        """It brings the compiler. Installing it reaches the network, so that is left to users."""
        core = arduino_core(self.fqbn)
        if core not in run_tool(self._cli("core", "list")).split():
            steps = ["core update-index", f"core install {core}"]
            if core in _INDEXES:
                steps.insert(0, f"config add board_manager.additional_urls {_INDEXES[core]}")
            raise BuildError(
                f"The Arduino core {core} is not installed.",
                "Run:" + "".join(f"\n  arduino-cli {step}" for step in steps),
            )
        return f"that of {core}"

    def generate(self) -> None:
        """Arduino compiles src/ with no include path, so all the sources go there side by side."""
        folder = self.folder / _SKETCH / "src"
        sources = [*self.folder.glob("runtime/*.[ch]"), *self.folder.glob("model/*.[chS]")]
        files = {source.name: decode_text(source.read_bytes()) for source in sources}
        files = {name: optimised_for_speed(name, text) for name, text in files.items()}
        files["definitions.h"] = definitions_header(self.options, self.board)
        for old in folder.glob("*.[chS]"):
            if old.name not in files:
                old.unlink()
        for name, contents in files.items():
            write_atomically(folder / name, contents)

    @property
    def image(self) -> Path:
        return self.build_folder / f"{_SKETCH}.ino.elf"

    @property
    def environment(self) -> dict[str, str]:
        return {"ARDUINO_LOCALE": "en"}  # `build` reads its messages.

    @property
    def setup_digest(self) -> str:
        return cache_digest(self.board)

    def build(self) -> None:
        command = self._on_sketch("compile", "--build-path", str(self.build_folder))
        try:
            run_tool(command, cwd=self.folder, environment=self.environment)
        except BuildError as error:
            if re.search("Sketch too big|Not enough memory", error.problem):
                raise ImageTooLargeError(
                    "The sketch is too large for the board.",
                    "Lower --max-ram or --max-flash, or use a smaller model.",
                ) from None
            raise too_large(error) or error from None

    @property
    def compiler(self) -> str:
        return compiler_of(self.image) if self.image.exists() else "Arduino's compiler"

    def flash_command(self, serial_number: str | None) -> Command:
        port = self.locate(serial_number).port
        words = ["--input-dir", str(self.build_folder), "--port", port]
        return self._on_sketch("upload", *words, *self._probe_selection(serial_number))

    def _probe_selection(self, serial_number: str | None) -> list[str]:
        """Most of STM32duino's upload methods ignore the port, and take any board they find."""
        if arduino_core(self.fqbn) != _STM32 or re.search("=(serial|bmp)Method", self.fqbn):
            return []
        if serial_number and "upload_method=OpenOCD" in self.fqbn:
            # Its recipe has no place for a probe, so that goes where the verbosity does.
            probe = f'-c "adapter serial {serial_number}"'
            return [
                *("--upload-property", f"upload.params.quiet=-d0 {probe}"),
                *("--upload-property", f"upload.params.verbose=-d2 {probe}"),
            ]
        if len(attached_serial_numbers(self.board)) > 1:
            raise DeviceError(
                f"Several boards are attached, and {self.fqbn} might flash the wrong one.",
                "Add `upload_method=OpenOCDSTLink` to its options, or unplug the others.",
            )
        return []

    def find_emulator(self) -> str | Path:
        raise InputError(
            "The arduino template runs only on hardware.",
            "Attach the board and give --hardware, or leave out --template to use the emulator.",
        )

    def emulated_transport(self) -> Transport:
        raise self.needs_hardware()

    def _cli(self, *words: str) -> Command:
        return [self.flasher.find() or self.flasher.program, *words]

    def _on_sketch(self, action: str, *words: str) -> Command:
        verbose = ["--verbose"] * self.options.verbose
        return self._cli(action, "--fqbn", self.fqbn, *words, *verbose, str(self.folder / _SKETCH))
