"""The `probe` template: any Cortex-M through pyOCD, with no UART, vendor HAL or SDK."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from microtune.boards.registers import RegisterStep, as_c
from microtune.boards.units import Frequency
from microtune.device.transport import Transport
from microtune.emulator.chips import bare
from microtune.emulator.stand_in.board import StandInBoard, emulated_chip
from microtune.emulator.stand_in.identity import CORES
from microtune.errors import BoardError, DeviceError, ImageTooLargeError, InputError
from microtune.files import digest, write_atomically
from microtune.probe.board import ProbedBoard, all_probes, borrow, is_borrowed, locked
from microtune.probe.connection import ChipName, MissingPackError
from microtune.probe.discovery import DebugProbe, built_in_target, choose_probe, may_reach
from microtune.probe.families import family_of
from microtune.probe.firmware import Firmware
from microtune.probe.identify import identify
from microtune.probe.memory_map import Layout, layout_for
from microtune.probe.transport import ProbeTransport
from microtune.project.conditions import ChipSetup
from microtune.project.emulated import emulated_timing, reported_flash_settings
from microtune.project.image_layout import write_layout
from microtune.project.options import Options
from microtune.project.template import MeasuredOn, Template, TimingKind
from microtune.toolchain.objects import compile_objects

_log = logging.getLogger(__name__)
_VECTORS_BYTES = 80  # mt_vectors, in startup.c.
_ITCM_START, _DTCM_START = 0, 0x2000_0000  # On every core that has them.
_ROOMY_RAM_BYTES = 128 * 1024  # From here on, frames are long, which saves halts.
_UNKNOWN = 0xFF


class ProbeOptions(Options):
    pack: Annotated[Path, AfterValidator(Path.resolve)] | None = None  # In place of the profile's.
    swd_clock: Frequency = 1_000_000


class ProbeTemplate(Template[ProbeOptions]):
    options_type = ProbeOptions
    has_slow_builds = True  # Not its builds, but its loads. And only a server knows its chip's map.
    runtime_flash_bytes = 8192

    @cached_property
    def chip(self) -> ChipName:
        board, pack = self.board, self.options.pack or self.board.probe.pack
        if board.cpu.isa.system.architecture != "thumb":
            raise InputError(
                f"The probe template is for Cortex-M cores, and {board.name} has {board.cpu.name}.",
                "Leave out --template.",
            )
        named = (
            ChipName(board.probe.pyocd.lower(), pack and str(pack)) if board.probe.pyocd else None
        )
        if not self.options.hardware:
            return emulated_chip(board, named)
        if not named:
            raise BoardError(
                f"The profile of {board.name} does not name its chip for pyOCD.",
                "Add `probe: {pyocd: NAME}`, or let `microtune detect` write a profile.",
            )
        return named

    @cached_property
    def layout(self) -> Layout:
        return layout_for(self.board, self.chip)

    @cached_property
    def probe(self) -> DebugProbe:
        """The real one."""
        probe = choose_probe(all_probes(), self.options.serial_number)
        if not self.options.serial_number and not may_reach(probe, self.chip.target):
            own = built_in_target(probe)
            raise DeviceError(
                f"The only debug probe is part of a board with {own}, and the profile of"
                f" {self.board.name} has {self.chip.target}.",
                f"If it is wired to that chip, give --serial-number {probe.unique_id}.",
            )
        return probe

    def checks(self) -> dict[str, Callable[[], object]]:
        found = super().checks() | {"target": self._check_target}
        if not self.options.hardware:
            return found | {"emulator": self._check_emulator}
        return found | {
            "probe": lambda: f"{self.probe.description}, serial number {self.probe.unique_id}",
            "chip": lambda: self._core_name,
        }

    def _check_target(self) -> str:
        flash, ram = self.layout.flash_end - self.layout.vectors, len(self.layout.ram)
        return (
            f"{self.chip.target}, using {flash // 1024} KiB of flash and {ram // 1024} KiB of RAM"
        )

    def _check_emulator(self) -> str:
        if self.board.cpu.name not in CORES:
            raise InputError(
                f"The stand-in probe cannot run a {self.board.cpu.name}.",
                "Leave out --template, or attach a board and give --hardware.",
            )
        return "a stand-in probe, built in"

    @cached_property
    def _core_name(self) -> str:
        if is_borrowed(self.probe):
            return "in use by this process"
        with locked(self.probe):
            core = identify(self.probe, self.chip, frequency=self.options.swd_clock)
        if core.is_baseline and "thumb2" in self.board.cpu.features:
            raise BoardError(
                f"The chip has a {core.name}, which cannot run code for {self.board.cpu.name}.",
                "Check --board, or let `microtune detect` write a profile.",
            )
        return core.name

    def generate(self) -> None:
        with suppress(MissingPackError):  # `check` and `build` say so.
            self._lay_out(self._coupled_memories())

    def _coupled_memories(self) -> dict[str, range]:
        """The emulator needs none, since it takes the start of flash and of RAM to be coupled."""
        memory = self.board.target.memory
        regions = {
            "ITCM": range(_ITCM_START, _ITCM_START + memory.code_tcm_bytes),
            "DTCM": range(_DTCM_START, _DTCM_START + memory.data_tcm_bytes),
        }
        taken = self.layout.vectors, self.layout.ram.start
        return {
            name: region
            for name, region in regions.items()
            if region and self.options.hardware and not any(start in region for start in taken)
        }

    def _lay_out(self, coupled: dict[str, range]) -> None:
        board, layout, is_real = self.board, self.layout, self.options.hardware
        family = family_of(self.chip.target)
        wait_states, prefetch = (_UNKNOWN, _UNKNOWN) if is_real else reported_flash_settings(board)
        macros = {
            "MT_CLOCK_HZ": board.clock_hz or 0,
            "MT_TICK_HZ": board.clock_hz or bare.NOMINAL_HZ,
            "MT_WAIT_STATES": wait_states,
            "MT_PREFETCH": prefetch,
            "MT_MAILBOX_BYTES": self._payload_bytes + 64 if self._payload_bytes > 256 else 160,
            "MT_HAS_PERIPHERALS": int(is_real),
            "MT_USES_ITCM": int("ITCM" in coupled),
            "MT_BEFORE_RUN": as_c(self._usable(board.probe.before_run)),
            "MT_STOP_WATCHDOG": as_c(family.stop_watchdog),
            "MT_KEEP_DEBUG_OPEN": as_c(family.keep_debug_open),
        }
        gap = layout.code_start - layout.vectors - _VECTORS_BYTES if layout.code_start else 0
        write_layout(
            self,
            macros,
            (layout.vectors, layout.flash_end - layout.vectors),
            (layout.ram.start, len(layout.ram)),
            {name: (region.start, len(region)) for name, region in coupled.items()},
            f'REGION_ALIAS("HOT_CODE", {"ITCM" if "ITCM" in coupled else "FLASH"});\n'
            f'REGION_ALIAS("HOT_DATA", {"DTCM" if "DTCM" in coupled else "RAM"});\n'
            f"mt_gap_size = {gap};\n",
        )
        if board.probe.setup_file:
            write_atomically(self._setup_copy, self._setup_source)

    @property
    def _payload_bytes(self) -> int:
        return 1024 if len(self.layout.ram) >= _ROOMY_RAM_BYTES else 256

    def _usable(self, steps: Iterable[RegisterStep]) -> list[RegisterStep]:
        """The emulated chip has no peripherals, so there is nothing to wait for."""
        return [step for step in steps if self.options.hardware or step.until is None]

    @property
    def _setup_copy(self) -> Path:
        return self.folder / "setup" / "board_setup.c"

    @property
    def _setup_source(self) -> bytes:
        """The profile's C file. A project that has moved away from it has a copy."""
        if not (name := self.board.probe.setup_file):
            return b""
        for path in (Path(name), self._setup_copy):
            if path.is_file():
                return path.read_bytes()
        raise BoardError(
            f"The profile's setup_file, {name}, does not exist.", "Give its path from the profile."
        )

    @property
    def image(self) -> Path:
        return self.build_folder / "firmware.elf"

    def build(self) -> None:
        own = []
        if name := self.board.probe.setup_file:  # Not cached, since its headers may change.
            flags = [f"-I{Path(name).parent}", *self.definition_flags]
            own = compile_objects(self.toolchain, [self._setup_copy], self.build_folder, flags)
        self._build_using(self._coupled_memories(), own)
        write_atomically(self.build_folder / "purpose", self._purpose)

    @property
    def _purpose(self) -> str:
        return f"{self.chip.target}, on {self.measured_on}"

    def _firmware(self) -> Firmware:
        """A project does not remember --hardware, so it may have been built for the emulator."""
        stamp = self.build_folder / "purpose"
        if not stamp.exists() or stamp.read_text() != self._purpose:
            self.build()
        return Firmware.read(self.image)

    def _build_using(self, coupled: dict[str, range], objects: Sequence[str]) -> None:
        """A tightly coupled memory that proves too small is left out."""
        self._lay_out(coupled)
        sources, flags = (
            sorted(self.folder.glob("*.c")),
            [f"-DMT_PAYLOAD_BYTES={self._payload_bytes}"],
        )
        try:
            self.build_image(sources, Path("..", "firmware.ld"), flags, objects)
        except ImageTooLargeError as error:
            roomy = {name: region for name, region in coupled.items() if name not in error.problem}
            if roomy == coupled:
                raise
            self._build_using(roomy, objects)

    @property
    def is_attached(self) -> bool:
        return self.options.hardware

    def reserve(self) -> AbstractContextManager[ProbedBoard]:
        memory, probe = self.board.memory, self.board.probe
        has_waits, is_set_up = memory and memory.flash_wait_states, probe.setup or probe.setup_file
        if self.options.hardware and has_waits and not is_set_up:
            _log.warning(
                "The profile has wait states but no `setup` under `probe`, so the chip is timed"
                " with the flash settings that it has after a reset."
            )
        return self._borrow()

    def _borrow(self, gives_back: bool = True) -> AbstractContextManager[ProbedBoard]:
        if self.options.hardware:
            probe, speed = self.probe, self.options.swd_clock
            return borrow(
                probe.unique_id, lambda: ProbedBoard(probe, self.chip, frequency=speed), gives_back
            )
        self._check_emulator()
        name = digest(self.board.model_dump_json(), self.options.serial_number or "")
        return borrow(name, lambda: StandInBoard(self.board, self.chip, name), gives_back)

    def flash(self) -> None:
        firmware = self._firmware()
        with self._borrow(gives_back=False) as board:
            board.load(firmware.pieces)

    def transport(self) -> Transport:
        has_cfsr = "thumb2" in self.board.cpu.features
        steps = self._usable(self.board.probe.setup)
        return ProbeTransport(self._borrow, self._firmware(), steps, has_cfsr)

    @property
    def setup_digest(self) -> str | None:
        probe = self.board.probe
        steps = (
            step.model_dump_json(exclude={"name"}) for step in (*probe.setup, *probe.before_run)
        )
        return digest(*steps, self._setup_source) if self.options.hardware else None

    def chip_setup(self) -> ChipSetup:
        probe, family = self.board.probe, family_of(self.chip.target)
        with self._borrow() as board:
            measured_hz = board.clock_hz
        calls = [f"mt_board_setup() of {Path(probe.setup_file).name}"] if probe.setup_file else []
        steps = [*family.calm_watchdog, *self._usable(probe.setup), *family.stop_watchdog]
        return ChipSetup(
            target=self.chip.target,
            after_reset=[*map(str, steps)] + calls * self.options.hardware,
            before_run=[*map(str, self._usable([*family.feed_watchdog, *probe.before_run]))],
            measured_clock_hz=measured_hz,
            reported_clock_hz=self.board.clock_hz or bare.NOMINAL_HZ,
            has_profile_clock=bool(self.board.clock_hz),
        )

    @property
    def measured_on(self) -> MeasuredOn:
        return "hardware" if self.options.hardware else "emulator"

    @property
    def timing(self) -> TimingKind:
        return "cycles" if self.options.hardware else emulated_timing(self.board)

    @property
    def timing_revision(self) -> int:
        return 0 if self.options.hardware else self.board.cpu.core.revision
