"""The `baremetal` template: start-up code for the STM32L4R5, and nothing else to install."""

from pathlib import Path

from microtune.boards import stm32l4
from microtune.cores.cortex_m4 import CORTEX_M4
from microtune.device.transport import Transport
from microtune.emulator.chips.stm32l4r5 import Stm32l4r5
from microtune.emulator.renode import RenodeTransport, find_renode
from microtune.emulator.transport import EmulatorTransport
from microtune.errors import BoardError
from microtune.hardware.flashers import Flasher, choose_flasher, direct_command
from microtune.processes import Command
from microtune.project.image_layout import write_layout
from microtune.project.microcontroller import MicrocontrollerTemplate
from microtune.project.options import Options
from microtune.project.template import TimingKind


class BaremetalTemplate(MicrocontrollerTemplate[Options]):
    @property
    def maps_external_flash(self) -> bool:
        """Its start-up code does not set up the OCTOSPI, which our own emulator does not need."""
        return not self.options.hardware and self.options.emulator != "renode"

    def generate(self) -> None:
        board = self.board
        flash, ram = board.flash_bytes or stm32l4.FLASH_BYTES, board.ram_bytes or stm32l4.RAM_BYTES
        if board.chip != "stm32l4r5" or flash > stm32l4.FLASH_BYTES or ram > stm32l4.RAM_BYTES:
            raise BoardError(
                "The baremetal template is for the STM32L4R5, with at most 2 MiB of flash and"
                f" 640 KiB of RAM, and {board.name} is not one.",
                "Use --template zephyr, or correct the profile.",
            )
        if board.cpu.isa.system.architecture != "thumb" or "mve" in board.cpu.features:
            raise BoardError(
                f"The STM32L4R5 cannot run code for {board.cpu.name}.",
                f"Use --board {board.cpu.name}, or make the profile extend that.",
            )
        hertz = board.clock_hz or stm32l4.FASTEST_HZ
        pll = stm32l4.pll_for(hertz)
        prescaler, divisor = stm32l4.uart_settings(hertz, self.options.baud_rate)
        settings = {
            "CLOCK_HZ": hertz,
            "WAIT_STATES": stm32l4.wait_states_for(hertz),
            "PLL_M": pll.m,
            "PLL_N": pll.n,
            "PLL_R": pll.r,
            "UART_PRESCALER": prescaler,
            "UART_DIVISOR": divisor,
        }
        macros = {f"BOARD_{name}": value for name, value in settings.items()}
        write_layout(self, macros, (stm32l4.FLASH_START, flash), (stm32l4.RAM_START, ram))

    @property
    def image(self) -> Path:
        return self.build_folder / "firmware.elf"

    def build(self) -> None:
        self.build_image(sorted(self.folder.glob("*.c")), Path("..", "firmware.ld"))

    @property
    def flasher(self) -> Flasher:
        usable = [name for name in ("openocd", "pyocd") if getattr(self.board.probe, name)]
        return choose_flasher(usable, self.options.flasher)

    def flash_command(self, serial_number: str | None) -> Command:
        return direct_command(self.flasher, self.board.probe, serial_number, self.image.name)

    def reset_command(self, serial_number: str | None) -> Command:
        return direct_command(self.flasher, self.board.probe, serial_number, None)

    def find_emulator(self) -> str | Path:
        if self.options.emulator == "renode":
            return find_renode()
        if not self.board.emulator:
            raise self.needs_hardware()
        return "built in"

    def emulated_transport(self) -> Transport:
        if self.options.emulator == "renode":
            return RenodeTransport(self.board, self.image)
        return EmulatorTransport(lambda: Stm32l4r5(self.board, self.image, self.options.baud_rate))

    @property
    def emulated_timing(self) -> TimingKind:
        return "instructions" if self.options.emulator == "renode" else "modelled cycles"

    @property
    def timing_revision(self) -> int:
        return CORTEX_M4.revision if self.timing == "modelled cycles" else 0
