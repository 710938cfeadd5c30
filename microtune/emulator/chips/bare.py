"""A chip that is only a core, flash and RAM. It stands in for any board that has no model.

It runs the `emulated` template, whose firmware reaches the host by Arm's semihosting calls. QEMU
answers those itself, and this answers the few that are used under Unicorn.
"""

import struct
from enum import IntEnum

from microtune.boards.profile import Board, Memory
from microtune.device.transport import DeviceStoppedError
from microtune.emulator.chips.external_flash import EXTERNAL_START, external_settings
from microtune.emulator.cores.catalog import CORE_MODELS, TimingKind
from microtune.emulator.processor import Fault, HostCall, MemoryModel, Processor
from microtune.toolchain.binaries import FlashImage

# QEMU's machine has plain memory here.
FLASH_START, RAM_START, LARGEST_MEMORY = 0x6000_0000, 0x6800_0000, 128 * 2**20
NOMINAL_HZ, NOMINAL_BYTES = 100_000_000, 4 * 2**20  # For a profile that does not say.
CLOCK_FILE = "clock"  # It holds the count of cycles, in eight bytes.
_FAULT_STACK_BYTES = 256
_TCM_UNIT = 32
_NO_WAITS = Memory(flash_wait_states=0)


class _Call(IntEnum):
    OPEN, WRITE, READ, SEEK, EXIT = 0x01, 0x05, 0x06, 0x0A, 0x18


class _Handle(IntEnum):
    CONSOLE, CLOCK = 1, 2


def flash_bytes(board: Board) -> int:
    return min(board.flash_bytes or NOMINAL_BYTES, EXTERNAL_START - FLASH_START)


def ram_bytes(board: Board) -> int:
    return min(board.ram_bytes or NOMINAL_BYTES, LARGEST_MEMORY)


def core_timing(board: Board) -> TimingKind:
    """A count of instructions becomes an estimate once the profile gives their costs."""
    timing = CORE_MODELS[board.cpu.name].timing
    return "estimated cycles" if timing == "instructions" and board.core else timing


def _can_wait(board: Board) -> bool:
    """Flash waits are added to cycles, and never to a count of instructions."""
    return core_timing(board).endswith("cycles")


def modelled_flash(board: Board) -> Memory:
    return board.memory if board.memory and _can_wait(board) else _NO_WAITS


def memory_model(board: Board) -> MemoryModel:
    flash = modelled_flash(board)
    fill_bytes = flash.cache_line_bytes if flash.fills_lines else 0
    fill_bytes = max(fill_bytes // flash.flash_row_bytes, 1) * flash.flash_row_bytes
    settings = {
        "wait_states": flash.flash_wait_states,
        "flash_row_bytes": flash.flash_row_bytes,
        "fill_bytes": fill_bytes,
        "miss_cycles": flash.miss_cycles,
        "code_cache_lines": (flash.code_cache or 0) // fill_bytes,
        "data_cache_lines": (flash.data_cache or 0) // fill_bytes,
        "data_cache_ways": flash.data_cache_ways,
        "ram_miss_cycles": flash.ram_miss_cycles,
        "prefetches_data": int(flash.prefetches_data),
        "shares_cache": int(flash.shares_cache),
        "prefetch": int(flash.prefetch),
        "caches_the_bus": int(flash.caches_the_bus),
        **external_settings(board),
    }
    settings["external_wait_states"] *= _can_wait(board)
    has_waits = bool(flash.flash_wait_states or settings["external_wait_states"])
    return MemoryModel("bare_memory.h", settings, has_waits)


def entry_points(flash: FlashImage) -> tuple[int, int, int]:
    """The top of the stack, and the handlers for a reset and a fault, as the image starts."""
    return struct.unpack_from("<3I", flash.contents)


def coupled_memory(board: Board, code_bytes: int, data_bytes: int) -> int:
    """As `memory_configure` takes it. Each memory holds all that is meant for it, or nothing."""
    memory = board.target.memory
    code, data = (
        min(-(-used // _TCM_UNIT), 0xFFFF) if used <= size else 0
        for used, size in ((code_bytes, memory.code_tcm_bytes), (data_bytes, memory.data_tcm_bytes))
    )
    return code << 16 | data


def coupled_memory_of(board: Board, flash: FlashImage) -> int:
    """After its entry points, an image has the ends of the code and data that are meant for TCM."""
    code_end, data_end = struct.unpack_from("<2I", flash.contents, 12)
    return coupled_memory(board, code_end - FLASH_START, data_end - RAM_START)


class BareChip:
    def __init__(self, board: Board, flash: FlashImage) -> None:
        ram = range(RAM_START, RAM_START + ram_bytes(board))
        model = CORE_MODELS[board.cpu.name]
        self.core = Processor(board.target, model, memory_model(board), flash, ram)
        self.core.machine.fpu_is_on = "fpu" in board.cpu.features
        self._stack, self._on_reset, self._on_fault = entry_points(flash)
        self._coupled = coupled_memory_of(board, flash)
        self._to_chip = bytearray()
        self._reset()

    def _reset(self) -> None:
        self._waiting_read: HostCall | None = None
        self._has_faulted = False
        self.core.enter(self._on_reset, self._stack)

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting_read and not self._to_chip)

    def link_problem(self) -> None:
        """There is nothing that firmware could set up wrongly."""

    def send(self, data: bytes) -> None:
        self._to_chip += data

    def run(self) -> bytes:
        """Run for a moment, and return what the firmware sent."""
        event, self._waiting_read = self._waiting_read or self.core.run(), None
        if isinstance(event, HostCall) and event.operation in list(_Call):
            return self._serve(event)
        if event:
            self._enter_fault_handler(event)
        return b""

    def _enter_fault_handler(self, fault: Fault) -> None:
        if self._has_faulted:
            raise DeviceStoppedError(f"Its fault handler faulted too, at {fault.pc:#010x}.")
        self._has_faulted = True
        details = fault.sp, fault.pc, fault.status, fault.address
        self.core.enter(self._on_fault, RAM_START + _FAULT_STACK_BYTES, *details)

    def _serve(self, call: HostCall) -> bytes:
        core = self.core
        if call.operation == _Call.EXIT:
            self._reset()
            return b""
        first, address, size = struct.unpack("<3I", core.read(call.argument, 12))
        core.answer(0)  # From a read or a write, this is how many bytes are left.
        if call.operation == _Call.OPEN:
            is_clock = core.read(first, size) == CLOCK_FILE.encode()
            core.answer(_Handle.CLOCK if is_clock else _Handle.CONSOLE)
        elif call.operation == _Call.WRITE:
            return core.read(address, size)
        elif call.operation == _Call.READ and first == _Handle.CLOCK:
            core.write(address, core.cycles.to_bytes(size, "little"))
            # This empties the caches, which makes a time independent of what ran before.
            core.configure_memory(self._coupled)
        elif call.operation == _Call.READ:
            data = bytes(self._to_chip[:size])
            del self._to_chip[:size]
            core.write(address, data)
            core.answer(size - len(data))
            self._waiting_read = None if data else call
        return b""
