"""The `emulated` template: firmware for a board's core and memories alone, with no peripherals."""

from collections.abc import Callable
from pathlib import Path

from microtune.boards.profile import Board
from microtune.device.transport import Transport
from microtune.emulator import helium
from microtune.emulator.chips import bare
from microtune.emulator.chips.external_flash import EXTERNAL_START
from microtune.emulator.cores.catalog import CHECKED_BOARDS, CORE_MODELS, CoreModel
from microtune.emulator.transport import EmulatorTransport
from microtune.errors import InputError
from microtune.project.image_layout import write_layout
from microtune.project.options import Options
from microtune.project.template import MeasuredOn, Template, TimingKind
from microtune.toolchain.binaries import FlashImage

_MOST_REPORTED_WAITS = 254  # The greeting has a byte for them, and 255 means unknown.


def reported_flash_settings(board: Board) -> tuple[int, int]:
    """The wait states and prefetch that emulated firmware gives in its greeting."""
    flash = bare.modelled_flash(board)
    return min(flash.flash_wait_states, _MOST_REPORTED_WAITS), int(flash.prefetch)


def emulated_timing(board: Board) -> TimingKind:
    """Waits make it an estimate, unless they were held to published times."""
    has_waits = bare.memory_model(board).has_waits
    is_unchecked = has_waits and board.name not in CHECKED_BOARDS
    return "estimated cycles" if is_unchecked else bare.core_timing(board)


class EmulatedTemplate(Template[Options]):
    @property
    def _core(self) -> CoreModel:
        if self.board.cpu.name not in CORE_MODELS:
            raise InputError(
                f"The emulated template cannot run on {self.board.name}.", "Leave out --template."
            )
        return CORE_MODELS[self.board.cpu.name]

    @property
    def _is_under_qemu(self) -> bool:
        return self._core.unicorn_cpu is None

    def checks(self) -> dict[str, Callable[[], object]]:
        return super().checks() | {"emulator": self._find_emulator}

    def _find_emulator(self) -> str:
        if self.options.hardware:
            raise InputError(
                f"Hardware was asked for, but this firmware runs only on an emulated"
                f" {self.board.name}.",
                "Give a profile that names its chip, as `microtune detect` writes, or leave out"
                " --hardware and unset TVM_MICRO_USE_HW.",
            )
        return helium.find_qemu() if self._is_under_qemu else "built in"

    @property
    def maps_external_flash(self) -> bool:
        return True

    def generate(self) -> None:
        board, (wait_states, prefetch) = self.board, reported_flash_settings(self.board)
        flash_bytes, ram_bytes = bare.flash_bytes(board), bare.ram_bytes(board)
        settings = {
            "MT_CLOCK_HZ": board.clock_hz or bare.NOMINAL_HZ,
            "MT_CLOCK_FILE": f'"{bare.CLOCK_FILE}"',
            "MT_WAIT_STATES": wait_states,
            "MT_PREFETCH": prefetch,
            "MT_UNDER_QEMU": int(self._is_under_qemu),
            "MT_FLASH_START": hex(bare.FLASH_START),
            "MT_FLASH_BYTES": bare.LARGEST_MEMORY if board.external_flash else flash_bytes,
            "MT_RAM_START": hex(bare.RAM_START),
            "MT_RAM_BYTES": ram_bytes,
        }
        write_layout(self, settings, (bare.FLASH_START, flash_bytes), (bare.RAM_START, ram_bytes))

    @property
    def image(self) -> Path:
        return self.build_folder / "firmware.elf"

    def build(self) -> None:
        self.build_image(sorted(self.folder.glob("*.c")), Path("..", "firmware.ld"))

    def flash(self) -> None:
        self._find_emulator()

    def transport(self) -> Transport:
        flash = FlashImage.read(self.image, bare.FLASH_START, EXTERNAL_START)
        if self._is_under_qemu:
            return helium.HeliumTransport(self.board, flash)
        return EmulatorTransport(lambda: bare.BareChip(self.board, flash))

    @property
    def measured_on(self) -> MeasuredOn:
        return "emulator"

    @property
    def timing(self) -> TimingKind:
        return emulated_timing(self.board)

    @property
    def timing_revision(self) -> int:
        return self.board.cpu.core.revision
