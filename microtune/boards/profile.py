"""The board profile: the one place where facts about a board are kept."""

import re
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    StringConstraints,
    model_validator,
)

from microtune.boards import stm32l4
from microtune.boards.registers import RegisterStep, Word
from microtune.boards.section import Section, spelt, suggestion
from microtune.boards.units import Frequency, Size
from microtune.targets.catalog import TARGETS
from microtune.targets.memory import NO_WAITS, MemoryCosts
from microtune.targets.target import Target

FORMAT = 1


def _find_cpu(value: object) -> Target:
    if isinstance(value, Target):
        return value
    name = str(value).lower().replace("_", "-")
    if name not in TARGETS:
        raise ValueError(f"Unknown CPU {value!r}. {suggestion(name, TARGETS)}")
    return TARGETS[name]


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


# A name goes into folder names and generated files.
Name = Annotated[str, spelt(r"[A-Za-z0-9][\w.+-]*", "ASCII letters, digits and _ . + -")]
NamedCpu = Annotated[Target, PlainValidator(_find_cpu), PlainSerializer(lambda cpu: cpu.name)]
Words = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
UsbId = Annotated[
    str, StringConstraints(to_upper=True), spelt(r"[0-9A-F]{4}:[0-9A-F]{4}", "the form 0483:374B")
]
NodeLabel = Annotated[str, spelt(r"[a-z_][a-z0-9_]*", "a devicetree label, such as usart2")]
Fqbn = Annotated[
    str, spelt(r"\w[\w.-]*(:[\w.-]+){2}(:[\w.,=-]+)?", "the form arduino:mbed_nano:nano33ble")
]
Cycles = Annotated[int, Field(ge=0, le=100)]
UsbIds = Annotated[tuple[UsbId, ...], BeforeValidator(_as_list)]


class Probe(Section):
    """The debug probe that flashes and resets the board."""

    usb_ids: UsbIds = ()
    openocd: Words = ()  # OpenOCD's configuration files.
    pyocd: str | None = None  # pyOCD's name for the chip.
    wiring: str = ""  # What to connect, where that is more than one cable.
    # Before each timing, also with Zephyr and Arduino: empty caches, feed watchdogs.
    before_run: tuple[RegisterStep, ...] = ()

    # The rest is for the probe template.
    pack: str | None = None  # A CMSIS pack that describes the chip; relative to the profile.
    setup: tuple[RegisterStep, ...] = ()  # After each reset: wait states, caches and clocks.
    setup_file: str | None = None  # C that defines mt_board_setup; relative to the profile.
    ram_start: Word | None = None  # Where `ram` starts, in place of pyOCD's memory map.
    code_in_ram: bool = False  # Whether `flash` is really RAM at address 0, as on an FPGA.


def is_same_family(target: str, other: str) -> bool:
    """Whether two of pyOCD's names differ only in their ends, which give sizes and packages."""
    return target[:7].lower() == other[:7].lower()


class Serial(Section):
    """The serial link. It is the probe's own port, unless `usb_ids` names an adapter."""

    baud: int = Field(default=115200, gt=0)
    usb_ids: UsbIds = ()
    interface: int = Field(default=0, ge=0)  # Among a device's ports, or else its last.


class Zephyr(Section):
    """How Zephyr builds for the board, and flashes it."""

    board: Annotated[str, spelt(r"[A-Za-z0-9][\w.@/-]*", "a Zephyr board, such as mps2/an386")]
    hal: Name | None = None  # The west project that it needs, which `doctor` looks for.
    needs_sdk: bool = False  # Whether the usual gcc for its core cannot build it.
    oldest: Annotated[str, spelt(r"\d+\.\d+", 'a version in quotes, such as "4.3"')] = "4.0"
    board_root: str | None = None  # For an out-of-tree board; relative to the profile.
    overlay: str = ""  # Devicetree source.
    config: Words = ()  # Lines for prj.conf.
    uart: NodeLabel | None = None
    runners: Words = ()  # West's names for the flashers that work, the preferred one first.


class Arduino(Section):
    """How `arduino-cli` names the board."""

    fqbn: Fqbn
    usb_ids: UsbIds = ()  # Of the sketch's Serial, where that is not the probe's port.
    flash_bytes: Size | None = Field(None, alias="flash")  # For a sketch, if not all of it.
    wiring: str = ""  # What to do when that port is missing.


def arduino_core(fqbn: str) -> str:
    return ":".join(fqbn.split(":")[:2])


class TimingModel(Section):
    """The memory system, for microtune's own emulator. Wait states come from the firmware."""

    flash_row_bytes: Literal[8, 16]  # What one read returns: 8 from dual-bank flash, else 16.
    cache_line_bytes: Literal[16, 32, 64]
    code_cache_lines: int = Field(ge=1, le=256)
    data_cache_lines: int = Field(ge=1, le=256)
    fetch_ahead_words: int = Field(ge=1, le=4)
    slow_ram_starts: tuple[Size, Size]  # Two blocks, in each of which an isolated access waits.
    slow_ram_waits: Cycles = 1
    bus_change_waits: Cycles = 1  # For a pipelined access that changes between flash and RAM.
    straddling_waits: Cycles = 1  # For the fourth 32-bit instruction in a row across two words.


class Memory(Section):
    """What flash costs at the board's clock. The first guess fits its loops to this."""

    flash_wait_states: int = Field(ge=0, le=1000)  # For each row that is not cached.
    flash_row_bytes: int = Field(default=8, ge=1, le=256)
    cache_line_bytes: int = Field(default=32, ge=4, le=256)
    code_cache: Size | None = None
    data_cache: Size | None = None
    shares_cache: bool = False  # Whether data goes through the code cache.
    prefetch: bool = False  # Whether code that runs straight on never waits.
    prefetches_data: bool = False  # Whether the row after any miss is read ahead.
    fills_lines: bool = False  # Whether a miss reads a whole line, and not one row.
    data_cache_ways: Literal[2, 4, 8] = 2
    miss_cycles: Cycles = 0  # What the bus adds to each miss in flash.
    ram_miss_cycles: Cycles = 0  # Where RAM is behind the data cache too.
    code_tcm: Size | None = None  # Tightly coupled memories, which never wait.
    data_tcm: Size | None = None

    @property
    def caches_the_bus(self) -> bool:
        """Whether its data cache is in front of all memories, and not of the flash alone."""
        return bool(self.shares_cache or self.ram_miss_cycles)


class ExternalFlash(Section):
    """A second flash, which is mapped into memory. It takes the weights that do not fit inside."""

    size: Size
    start: Word
    wait_states: int = Field(ge=0, le=10_000)  # The core's cycles, for each row.
    row_bytes: int = Field(default=16, ge=1, le=256)
    section: Annotated[str, spelt(r"[A-Za-z_.][\w.]*", "a name such as .ext_flash")] = ".ext_flash"

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.start % 32 or self.start + self.size > 2**32:
            raise ValueError("It must start at a multiple of 32, and end within 4 GiB.")
        if re.fullmatch(r"\.s?(text|rodata|data|bss)(\..*)?", self.section):
            raise ValueError(f"Linkers put {self.section} inside the chip. Use .ext_flash.")
        return self


class Board(Section):
    """A board. Its clock and memory sizes are None where there is no fixed figure."""

    format: Literal[1] = 1
    name: Name
    aliases: Words = ()
    description: str = ""
    cpu: NamedCpu
    clock_hz: Frequency | None = Field(None, alias="clock")
    flash_bytes: Size | None = Field(None, alias="flash")
    ram_bytes: Size | None = Field(None, alias="ram")
    core: dict[str, Cycles] = Field(default={})  # Corrections to its table in cores/.
    memory: Memory | None = None
    external_flash: ExternalFlash | None = None
    templates: Words = ()  # The built-in templates that support it.
    verified: str = "not verified"
    probe: Probe = Probe()
    serial: Serial = Serial()
    chip: Literal["stm32l4r5"] | None = None  # For the baremetal template and the emulators.
    emulator: TimingModel | None = None
    qemu: Name | None = None  # QEMU's name for the machine.
    zephyr: Zephyr | None = None
    arduino: Arduino | None = None
    device_model: str | None = None  # How a Linux board's device tree names it.

    @model_validator(mode="after")
    def _has_known_costs(self) -> Self:
        known = self.cpu.core.costs
        if name := next((name for name in self.core if name not in known), None):
            hint = suggestion(name, known) if known else "It has none to correct."
            raise ValueError(f"The timing of {self.cpu.name} has no cost {name!r}. {hint}")
        return self

    @model_validator(mode="after")
    def _can_map_flash(self) -> Self:
        if self.external_flash and not self.cpu.is_microcontroller:
            raise ValueError("Only a microcontroller can have `external_flash`.")
        return self

    def under_arduino(self, fqbn: str | None) -> Self:
        """The board as a sketch finds it. `fqbn` is given in place of the profile's."""
        own = self.arduino
        if own and fqbn and arduino_core(fqbn) != arduino_core(own.fqbn):  # It is another chip.
            probe = self.probe.model_copy(update={"before_run": ()})
            return self.model_copy(update={"probe": probe})
        if own and own.flash_bytes and fqbn in (None, own.fqbn):
            flash_bytes = min(own.flash_bytes, self.flash_bytes or own.flash_bytes)
            return self.model_copy(update={"flash_bytes": flash_bytes})
        return self

    @property
    def target(self) -> Target:
        """The CPU, with this board's costs."""
        core = replace(self.cpu.core, costs={**self.cpu.core.costs, **self.core})
        if self.memory and not self.memory.flash_wait_states:
            costs = NO_WAITS
        elif memory := self.memory:
            data_cache = memory.code_cache if memory.shares_cache else memory.data_cache
            sizes = memory.cache_line_bytes, memory.code_cache or 0, data_cache or 0
            coupled = memory.code_tcm or 0, memory.data_tcm or 0
            # Flash that reads whole lines, or reads ahead, hides most of what the bus adds.
            is_hidden = memory.fills_lines or memory.prefetches_data
            waits = memory.flash_wait_states + (0 if is_hidden else memory.miss_cycles)
            costs = MemoryCosts(waits, memory.flash_row_bytes, *sizes, *coupled, memory.prefetch)
        elif model := self.emulator:
            line, hertz = model.cache_line_bytes, self.clock_hz or stm32l4.FASTEST_HZ
            sizes = line, line * model.code_cache_lines, line * model.data_cache_lines
            costs = MemoryCosts(stm32l4.wait_states_for(hertz), model.flash_row_bytes, *sizes)
        else:
            costs = self.cpu.memory
        costs = costs if "thumb2" in self.cpu.features else replace(costs, instruction_bytes=2)
        return replace(self.cpu, core=core, memory=costs)

    @property
    def ram_costs(self) -> MemoryCosts:
        """Of reading weights from RAM, as if it were a flash."""
        flash, waits = self.target.memory, self.memory.ram_miss_cycles if self.memory else 0
        return replace(flash, flash_wait_states=waits, flash_row_bytes=flash.cache_line_bytes)

    @property
    def external_costs(self) -> MemoryCosts:
        """Of reading weights from the external flash, or from the only one."""
        flash, external = self.target.memory, self.external_flash
        if not external:
            return flash
        is_cached = self.memory and self.memory.caches_the_bus
        return replace(
            flash,
            flash_wait_states=external.wait_states,
            flash_row_bytes=external.row_bytes,
            data_cache_bytes=flash.data_cache_bytes if is_cached else 0,
        )
