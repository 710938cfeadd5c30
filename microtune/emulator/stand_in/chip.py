"""A chip as a debugger sees it: memory, the core's debug registers, and a core that halts.

Its core runs while the host looks at DHCSR, and only the probe template's firmware, which says
after its vector table how it is laid out. A peripheral's registers hold what is written to them.
"""

import struct
from collections import defaultdict
from typing import Any

from pyocd.core.exceptions import TransferFaultError

from microtune.boards.profile import Board
from microtune.emulator.chips import bare
from microtune.emulator.cores.catalog import CORE_MODELS
from microtune.emulator.processor import PAGE, Fault, HostCall, Processor
from microtune.emulator.stand_in import systick
from microtune.emulator.stand_in.flash import StandInFlash
from microtune.emulator.stand_in.identity import identification
from microtune.probe.connection import ChipName
from microtune.probe.memory_map import layout_for
from microtune.toolchain.binaries import FlashImage

_VTOR, _AIRCR, _CFSR, _BFAR, _CPACR = (0xE000_ED00 + at for at in (0x08, 0x0C, 0x28, 0x38, 0x88))
_DHCSR, _DCRSR, _DCRDR, _DEMCR = range(0xE000_EDF0, 0xE000_EE00, 4)
_CYCCNT = 0xE000_1004
_HALT, _REGISTER_IS_READY, _HALTED, _WAS_RESET = 1 << 1, 1 << 16, 1 << 17, 1 << 25  # In DHCSR.
_WRITES_REGISTER, _CATCHES_RESET, _RESET_REQUEST = 1 << 16, 1, 0x05FA_0004
_SP, _LR, _PC, _XPSR = 13, 14, 15, 16
_THUMB_STATE, _HARD_FAULT, _SYSTICK = 1 << 24, 3, 15
_FRAME_BYTES, _FRAME_PC = 32, 24
_PERIPHERALS, _SYSTEM = range(0x4000_0000, 0x6000_0000), range(0xE000_0000, 0xE010_0000)
_SLICE_CYCLES = 4_000_000


class DebuggedChip:
    def __init__(self, board: Board) -> None:
        self.flash = StandInFlash()
        self.is_locked = False
        self.slice_cycles = _SLICE_CYCLES  # How far it runs each time that the host looks.
        self.core: Processor | None = None  # Made when firmware first runs after a reset.
        self.is_halted = False
        self._board = board
        self._words: dict[int, int] = defaultdict(int)  # All but flash and the firmware's RAM.
        self._identity: dict[int, int] = {}

    def describe(self, target: Any) -> None:
        """Become the chip that pyOCD expects."""
        options, is_new = target.session.options, not self._identity
        self.flash.describe(target)
        self._identity = identification(self._board.cpu, options["target_override"])
        flashes = [range(each.start, each.end + 1) for each in target.memory_map if each.is_flash]
        code_ram = range((self._board.flash_bytes or 0) * self._board.probe.code_in_ram)
        self._code_memories = [*flashes, code_ram]
        self._name = ChipName(options["target_override"], options["pack"])
        if is_new:
            self.reset()

    def reset(self) -> None:
        self.close()
        debug = {address: self._words[address] for address in (_DHCSR, _DEMCR)}
        self._words = defaultdict(int, debug)
        self._registers: dict[int, int] = defaultdict(int, {_XPSR: _THUMB_STATE})
        self._systick, self._was_reset = systick.SysTick(), True
        self.is_halted = bool(debug[_DEMCR] & _CATCHES_RESET)

    def close(self) -> None:
        if self.core:
            self.core.close()
        self.core = None

    def _is_code(self, address: int) -> bool:
        return any(address in memory for memory in self._code_memories)

    def read_word(self, address: int) -> int:
        """For the probe."""
        if address == _DHCSR:
            return self._status()
        if self.core and address in self._ram:
            return int.from_bytes(self.core.read(address, 4), "little")
        if self._is_code(address):
            if self.is_locked:
                raise TransferFaultError(fault_address=address)
            return int.from_bytes(self.flash.read(address, 4), "little")
        return self._read_register(address)

    def write(self, address: int, data: bytes) -> None:
        """For the probe."""
        if self.core and address in self._ram:
            self.core.write(address, data)
        elif address in self._code_memories[-1]:
            self.flash.store(address, data)
        elif self._is_code(address):
            raise TransferFaultError(fault_address=address)
        else:
            word = bytearray(self._words[address & ~3].to_bytes(4, "little"))
            word[address & 3 : (address & 3) + len(data)] = data
            self._write_register(address & ~3, int.from_bytes(word, "little"))

    def _read_register(self, address: int) -> int:
        if self.core and address == _CYCCNT:
            return self.core.cycles % 2**32
        if self.core and address == systick.CURRENT:
            return self._systick.current(self.core.cycles)
        return self._identity.get(address, self._words.get(address, 0))

    def _write_register(self, address: int, value: int) -> None:
        self._words[address] = value
        if address == _DHCSR:
            self._halt() if value & _HALT else self._resume()
        elif address == _DCRSR and value & _WRITES_REGISTER:
            self._registers[value & 0x7F] = self._words[_DCRDR]
        elif address == _DCRSR:
            self._words[_DCRDR] = self._registers[value & 0x7F]
        elif (address, value) == (_AIRCR, _RESET_REQUEST):
            self.reset()
        elif self.core and address == _CPACR:
            self.core.machine.fpu_is_on = value >> 20 & 15 == 15
        elif self.core and address in (systick.CONTROL, systick.RELOAD):
            self._systick.write(address, value, self.core.cycles)
            # A timing starts or ends, and the profile's writes have emptied the caches for it.
            self.core.configure_memory(self._coupled)

    def _status(self) -> int:
        if self.core and not self.is_halted:
            self._run(self.core)
        was_reset, self._was_reset = self._was_reset, False
        controls = self._words[_DHCSR] & 0xD | _HALT * self.is_halted
        return controls | _REGISTER_IS_READY | _HALTED * self.is_halted | _WAS_RESET * was_reset

    def _halt(self) -> None:
        if self.core and not self.is_halted:
            self._registers |= dict(enumerate(self.core.registers))
        self.is_halted = True

    def _resume(self) -> None:
        """After a reset that is not caught, the chip's own firmware is taken to be running."""
        if not self.is_halted:
            return
        registers, pc = self._registers, self._registers[_PC] & ~1
        result = self.flash.call(pc, [registers[n] for n in range(3)], self._read_buffer)
        if result is not None:
            registers |= {0: result, _PC: registers[_LR] & ~1}
            return
        self.is_halted = False
        if self.core:
            self.core.jump(pc)
        elif pc and self._is_code(pc):
            self.core = self._new_core()
            self.core.enter(pc, registers[_SP])

    def _read_buffer(self, address: int, size: int) -> bytes:
        words = [self.read_word(at) for at in range(address, address + size, 4)]
        return struct.pack(f"<{len(words)}I", *words)[:size]

    def _vector(self, number: int) -> int:
        return self.read_word(self._words[_VTOR] + 4 * number)

    def _new_core(self) -> Processor:
        board, start = self._board, self._words[_VTOR]
        ram = layout_for(board, self._name).ram
        self._ram = range(ram.start // PAGE * PAGE, ram.stop)
        code_end, hot_code_end, hot_data_end, image_end = map(self._vector, range(16, 20))
        contents = self.flash.read(start, image_end - start)
        image = FlashImage(start, contents, contents[: code_end - start])
        model, memory = CORE_MODELS[board.cpu.name], bare.memory_model(board)
        core = Processor(board.target, model, memory, image, self._ram)
        self._coupled = bare.coupled_memory(board, hot_code_end - start, hot_data_end - ram.start)
        named = {at // PAGE * PAGE for step in board.probe.before_run for at in step.addresses}
        pages = [
            range(at, at + PAGE) for at in named if at not in _PERIPHERALS and at not in _SYSTEM
        ]
        for area in (_PERIPHERALS, _SYSTEM, *pages):
            core.map_registers(area.start, self._read_register, self._write_register, len(area))
        return core

    def _run(self, core: Processor) -> None:
        wrap = self._systick.next_wrap
        event = core.run(min(self.slice_cycles, wrap - core.cycles if wrap else self.slice_cycles))
        if not event and self._systick.take_interrupt(core.cycles):
            event = core.interrupt(self._vector(_SYSTICK) & ~1)
        if event:
            self._halt()
            self._registers[_PC] = event.pc
        if event and not isinstance(event, HostCall):
            self._enter_fault_handler(core, event)

    def _enter_fault_handler(self, core: Processor, fault: Fault) -> None:
        frame = (fault.sp - _FRAME_BYTES) % 2**32 & ~7
        if frame in self._ram and frame + _FRAME_BYTES - 1 in self._ram:
            core.write(frame + _FRAME_PC, fault.pc.to_bytes(4, "little"))
        if "thumb2" in self._board.cpu.features:
            self._words |= {_CFSR: fault.status, _BFAR: fault.address}
        handler = self._vector(_HARD_FAULT) & ~1
        self._registers |= {_SP: frame, _PC: handler, _XPSR: _THUMB_STATE | _HARD_FAULT}
