"""A core on Unicorn, with flash, RAM and modelled time. Interrupts come only from `interrupt`."""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import unicorn
from unicorn import arm_const
from unicorn.unicorn_py3.unicorn import Uc, UcError, uclib

from microtune.emulator import native_code
from microtune.emulator.architectures import ARCHITECTURES, THUMB, Cause
from microtune.emulator.cores.catalog import CoreModel, Pipeline
from microtune.emulator.cores.rules import RECORD
from microtune.emulator.native_code import Machine, native_library
from microtune.targets.target import Target
from microtune.toolchain.binaries import FlashImage

PAGE = 4096

_SCOREBOARD = Pipeline("scoreboard.h", ("cortex_m4_decoder.c",))
_STOPS = {native_code.UNALIGNED: Cause.UNALIGNED, native_code.FPU_OFF: Cause.FPU_OFF}
_HANDLER_RETURN = 0x3FFF_FFF0  # Nothing is there, so a jump to it ends the run.
_SLICE_CYCLES = 4_000_000  # Short enough to notice a deadline or Ctrl-C.


@dataclass(frozen=True)
class MemoryModel:
    """A chip's part of the C. machine.h has the interface."""

    header: str
    settings: Mapping[str, object]
    has_waits: bool = True
    sources: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fault:
    status: int  # Its cause.
    pc: int
    sp: int
    address: int = 0


@dataclass(frozen=True)
class HostCall(Fault):
    """BKPT or ECALL. It is a fault, unless the chip goes on with `Processor.answer`."""

    operation: int = 0
    argument: int = 0


class Processor:
    def __init__(
        self, cpu: Target, core: CoreModel, memory: MemoryModel, flash: FlashImage, ram: range
    ) -> None:
        self._architecture = ARCHITECTURES[cpu.isa.system.architecture]
        self._cpu = Uc(*self._architecture.unicorn)
        self._cpu.ctl_set_cpu_model(core.unicorn_cpu)
        self._cpu.ctl_set_tcg_buffer_size(32 * 2**20)
        flash_bytes = _whole_pages(len(flash.contents) + 4)
        code = flash.contents.ljust(flash_bytes + 4, b"\xff")
        self._cpu.mem_map(flash.start, flash_bytes, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        self.write(flash.start, code[:flash_bytes])
        for start, data in flash.external.items():
            self._cpu.mem_map(start, _whole_pages(len(data) + 4), unicorn.UC_PROT_READ)
            self.write(start, data)
        writable = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE
        self._cpu.mem_map(ram.start, _whole_pages(len(ram)), writable)
        self.write(ram.start, b"\xa5" * len(ram))
        self._fresh_context = self._cpu.context_save()
        self._pc = 0

        self.native = _load(cpu, core, memory, flash.start, ram.start)
        self._state = ctypes.create_string_buffer(self.native.state_bytes())
        timings = core.model(cpu.core.costs).table(flash.code) if callable(core.model) else b""
        decoded_bytes = flash_bytes // 2 * self.native.decoded_bytes()
        self._tables = [*map(ctypes.create_string_buffer, (timings, code, decoded_bytes))]
        self.machine = machine = Machine.from_buffer(self._state)
        machine.timings, machine.code, machine.decoded = map(_pointer, self._tables)
        machine.timing_count = len(timings) // RECORD.size
        machine.unicorn, machine.stop_unicorn = self._cpu._uch, _pointer(uclib.uc_emu_stop)
        machine.read_register = _pointer(uclib.uc_reg_read)
        self._add_hooks(core, memory)

    def _add_hooks(self, core: CoreModel, memory: MemoryModel) -> None:
        # These lists keep the callbacks from holding on to `self`.
        self._bad_addresses = bad = list[int]()
        self._exceptions = raised = list[int]()

        def on_exception(cpu: Uc, number: int, _data: object) -> None:
            raised.append(number)
            cpu.emu_stop()

        self._cpu.hook_add(unicorn.UC_HOOK_INTR, on_exception)
        self._cpu.hook_add(
            unicorn.UC_HOOK_MEM_INVALID, lambda _cpu, _access, address, *_: bad.append(address)
        )
        if isinstance(core.model, Pipeline):
            self._hook(unicorn.UC_HOOK_CODE, self.native.on_code)
            return
        self._hook(unicorn.UC_HOOK_BLOCK, self.native.on_code)
        # The Cortex-M0 is the only core whose alignment Unicorn checks by itself.
        is_m0 = self._architecture is THUMB and core.unicorn_cpu == arm_const.UC_CPU_ARM_CORTEX_M0
        if memory.has_waits or not is_m0:
            self._hook(unicorn.UC_HOOK_CODE, self.native.on_instruction)

    def _hook(self, kind: int, function: object) -> None:
        """Unicorn's Python binding takes only Python callbacks, so this uses its C interface."""
        everywhere = ctypes.c_uint64(1), ctypes.c_uint64(0)
        hook = kind, _pointer(function), self._state, *everywhere
        _check(uclib.uc_hook_add(self._cpu._uch, ctypes.byref(ctypes.c_size_t()), *hook))

    @property
    def cycles(self) -> int:
        return self.machine.time

    def skip(self, cycles: int) -> None:
        """Let time pass in which nothing runs."""
        self.machine.time += cycles

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._cpu.mem_read(address, size))

    def write(self, address: int, data: bytes) -> None:
        self._cpu.mem_write(address, data)

    def map_registers(
        self,
        page: int,
        read: Callable[[int], int],
        write: Callable[[int, int], None],
        size: int = PAGE,
    ) -> None:
        self._cpu.mmio_map(
            page,
            size,
            lambda _cpu, offset, _size, _data: read(page + offset),
            None,
            lambda _cpu, offset, _size, value, _data: write(page + offset, value),
            None,
        )

    def map_native(self, page: int, read: object, write: object, state: ctypes.Structure) -> None:
        """Like `map_registers`, with functions of `native`, which are passed `state`."""
        data = ctypes.byref(state)
        callbacks = _pointer(read), data, _pointer(write), data
        _check(uclib.uc_mmio_map(self._cpu._uch, page, PAGE, *callbacks))

    def configure_memory(self, settings: int = 0) -> None:
        self.native.configure_memory(self._state, settings)

    def pause(self) -> None:
        """End the current `run`, after the next branch."""
        self.machine.pause_at = 0

    def enter(self, function: int, stack: int, *arguments: int) -> None:
        """Start afresh in a function, as a reset or a fault does."""
        self._cpu.context_restore(self._fresh_context)  # Also ends any IT block.
        self._cpu.reg_write(self._architecture.sp, stack)
        for register, value in zip(self._architecture.arguments, arguments, strict=False):
            self._cpu.reg_write(register, value)
        self._pc = function
        self.native.flush_pipeline(self._state)

    def answer(self, result: int) -> None:
        self._cpu.reg_write(self._architecture.arguments[0], result)

    @property
    def registers(self) -> list[int]:
        """By their numbers in instructions. The PC is where `run` would go on."""
        pc, read = self._architecture.pc, self._cpu.reg_read
        return [self._pc if each == pc else read(each) for each in self._architecture.registers]

    def jump(self, address: int) -> None:
        """Go on from there, as a debugger can make a halted core do."""
        self._pc = address
        self.native.flush_pipeline(self._state)

    def interrupt(self, handler: int) -> Fault | None:
        """Run an exception's handler, between two calls of `run`, and restore the registers."""
        context, resume_at = self._cpu.context_save(), self._pc
        self._cpu.reg_write(arm_const.UC_ARM_REG_LR, _HANDLER_RETURN | 1)
        self.jump(handler)
        fault = self.run()
        if self._cpu.reg_read(self._architecture.pc) != _HANDLER_RETURN:
            return fault
        self._cpu.context_restore(context)
        self.jump(resume_at)
        return None

    def run(self, cycles: int = _SLICE_CYCLES) -> Fault | None:
        """Run for a moment. After a fault, the caller has to `enter` some other code."""
        machine, architecture, register = self.machine, self._architecture, self._cpu.reg_read
        machine.pause_at, machine.stop = machine.time + cycles, native_code.RUNNING
        self._bad_addresses.clear()
        self._exceptions.clear()
        try:
            self._cpu.emu_start(self._pc | architecture.state_bit, 0xFFFF_FFFF)
        except UcError as error:
            if error.errno in (unicorn.UC_ERR_FETCH_UNMAPPED, unicorn.UC_ERR_FETCH_PROT):
                return self._fault(Cause.BAD_FETCH, machine.pc)
            cause = Cause.BAD_ACCESS if self._bad_addresses else Cause.UNDEFINED
            return self._fault(cause, register(architecture.pc))
        if machine.stop in _STOPS:
            return self._fault(_STOPS[machine.stop], machine.pc)
        if self._exceptions == [architecture.host_call]:
            pc, sp = register(architecture.pc), register(architecture.sp)
            self._pc = pc + architecture.host_call_rest
            return HostCall(Cause.UNDEFINED, pc, sp, 0, *map(register, architecture.arguments[:2]))
        if machine.stop != native_code.PAUSED:
            cause = architecture.causes.get(next(iter(self._exceptions), 0), Cause.UNDEFINED)
            return self._fault(cause, register(architecture.pc))
        self._pc = machine.resume_at
        return None

    def _fault(self, cause: int, pc: int) -> Fault:
        stack = self._cpu.reg_read(self._architecture.sp)
        return Fault(cause, pc, stack, next(iter(self._bad_addresses), 0))

    def close(self) -> None:
        """Free Unicorn's memory now. Python's collector cannot see its size, and would be too
        late."""
        self._cpu._Uc__finalizer()


def _load(
    cpu: Target, core: CoreModel, memory: MemoryModel, flash_start: int, ram_start: int
) -> ctypes.CDLL:
    architecture = ARCHITECTURES[cpu.isa.system.architecture]
    pipeline = core.model if isinstance(core.model, Pipeline) else _SCOREBOARD
    settings = {
        **cpu.core.costs,
        **memory.settings,
        "chip_header": f'"{memory.header}"',
        "core_header": f'"{pipeline.header}"',
        "flash_start": flash_start,
        "ram_start": ram_start,
        "always_aligns": int("unaligned" not in cpu.features),
        "unicorn_registers": "{" + ", ".join(map(str, architecture.registers)) + "}",
        "is_thumb": int(architecture is THUMB),
    }
    sources = ["machine.c", *pipeline.sources, *memory.sources]
    return ctypes.CDLL(str(native_library(sources, settings)))


def _whole_pages(size: int) -> int:
    return -(-size // PAGE) * PAGE


def _pointer(function: object) -> ctypes.c_void_p:
    return ctypes.cast(function, ctypes.c_void_p)  # type: ignore[arg-type]


def _check(status: int) -> None:
    if status:
        raise UcError(status)
