"""The STM32L4R5 around the core, as strict as the chip about what firmware has to set up."""

import ctypes
from collections import defaultdict
from dataclasses import replace
from enum import IntEnum
from pathlib import Path

from microtune.boards import stm32l4
from microtune.boards.profile import Board, TimingModel
from microtune.cores.cortex_m4 import CORTEX_M4
from microtune.device.transport import DeviceStoppedError
from microtune.emulator.chips.external_flash import EXTERNAL_START, external_settings
from microtune.emulator.cores.catalog import CORE_MODELS
from microtune.emulator.processor import PAGE, Fault, MemoryModel, Processor
from microtune.targets.target import Target
from microtune.toolchain.binaries import FlashImage


class Register(IntEnum):
    TIM2_CR1, TIM2_CNT, TIM2_PSC = 0x4000_0000, 0x4000_0024, 0x4000_0028
    PWR_CR2, PWR_CR5 = 0x4000_7004, 0x4000_7080
    RCC_CR, RCC_CFGR, RCC_PLLCFGR = 0x4002_1000, 0x4002_1008, 0x4002_100C
    RCC_AHB2ENR, RCC_APB1ENR1, RCC_APB1ENR2 = 0x4002_104C, 0x4002_1058, 0x4002_105C
    FLASH_ACR, FLASH_OPTR = 0x4002_2000, 0x4002_2020
    GPIOG_MODER, GPIOG_AFRL, GPIOG_AFRH = 0x4800_1800, 0x4800_1820, 0x4800_1824
    DWT_CTRL, DWT_CYCCNT = 0xE000_1000, 0xE000_1004
    AIRCR, CFSR, BFAR, CPACR, DEMCR = (
        0xE000_ED0C,
        0xE000_ED28,
        0xE000_ED38,
        0xE000_ED88,
        0xE000_EDFC,
    )


_LPUART = 0x4000_8000
_UART_CR1, _UART_BRR, _UART_PRESC = 0, 3, 11  # In words.
_RESET_VALUES: dict[int, int] = {
    Register.RCC_CR: 0x63,
    Register.RCC_PLLCFGR: 0x1000,
    Register.PWR_CR5: 0x100,
    Register.FLASH_ACR: 0x600,
    Register.GPIOG_MODER: 0xFFFF_FFFF,
}
# A peripheral ignores the bus until this bit gives it a clock.
_GATES = {
    0x4000_0000: (Register.RCC_APB1ENR1, 0),
    0x4000_7000: (Register.RCC_APB1ENR1, 28),
    0x4800_1000: (Register.RCC_AHB2ENR, 6),
}
_MSI_HZ = 4_000_000
_BAUD_TOLERANCE = 0.03
_UART_BUFFER_BYTES, _IDLE_POLLS = 4096, 16
_CACHE_RESETS = 0x1800  # In FLASH_ACR.
_RESET_VECTOR, _HARD_FAULT_VECTOR = 1, 3
_FRAME_BYTES, _FRAME_PC = 32, 24
_BAD_STACKING = 1 << 12  # In CFSR.


class _Uart(ctypes.Structure):
    """As in stm32l4r5_uart.c."""

    _fields_ = (
        ("machine", ctypes.c_void_p),
        ("empty_polls", ctypes.c_uint32),
        ("received_next", ctypes.c_uint32),
        ("received_end", ctypes.c_uint32),
        ("sent_end", ctypes.c_uint32),
        ("registers", ctypes.c_uint32 * 16),
        ("received", ctypes.c_uint8 * _UART_BUFFER_BYTES),
        ("sent", ctypes.c_uint8 * _UART_BUFFER_BYTES),
    )


def _memory_model(board: Board, model: TimingModel) -> MemoryModel:
    settings = model.model_dump(exclude={"slow_ram_starts"}) | external_settings(board)
    settings |= {f"slow_ram_start_{i}": start for i, start in enumerate(model.slow_ram_starts)}
    settings |= {"uart_buffer_bytes": _UART_BUFFER_BYTES, "idle_polls": _IDLE_POLLS}
    settings["ram_bytes"] = stm32l4.RAM_BYTES
    return MemoryModel("stm32l4r5_memory.h", settings, sources=("stm32l4r5_uart.c",))


def _timed_as_m4(board: Board) -> Target:
    costs = {name: board.core.get(name, usual) for name, usual in CORTEX_M4.costs.items()}
    return replace(board.cpu, core=replace(CORTEX_M4, costs=costs))


class Stm32l4r5:
    """The chip, and a serial adapter on its LPUART1."""

    def __init__(self, board: Board, image: Path, baud: int) -> None:
        assert board.emulator
        self._ram = range(
            stm32l4.RAM_START, stm32l4.RAM_START + (board.ram_bytes or stm32l4.RAM_BYTES)
        )
        flash = FlashImage.read(image, stm32l4.FLASH_START, EXTERNAL_START)
        model, memory = CORE_MODELS["cortex-m4"], _memory_model(board, board.emulator)
        self.core = Processor(_timed_as_m4(board), model, memory, flash, self._ram)
        self._is_dual_bank, self._baud = board.emulator.flash_row_bytes == 8, baud
        self._to_chip = bytearray()
        for page in {address // PAGE * PAGE for address in Register}:
            self.core.map_registers(page, self._read, self._write)
        self._uart, native = _Uart(ctypes.addressof(self.core.machine)), self.core.native
        self.core.map_native(_LPUART, native.read_uart, native.write_uart, self._uart)
        self.reset()

    def reset(self) -> None:
        self._registers: dict[int, int] = defaultdict(int, _RESET_VALUES)
        self._registers[Register.FLASH_OPTR] = self._is_dual_bank << 22
        self._hang: str | None = None
        self._wants_reset = False
        uart = self._uart
        self.core.machine.fpu_is_on = uart.empty_polls = uart.received_next = uart.received_end = 0
        ctypes.memset(uart.registers, 0, ctypes.sizeof(uart.registers))
        self.core.configure_memory(_CACHE_RESETS)
        self.core.configure_memory(self._registers[Register.FLASH_ACR])
        self.core.enter(self._vector(_RESET_VECTOR), stack=self._vector(0))

    @property
    def is_waiting(self) -> bool:
        """Whether the firmware is polling for input that has not been sent."""
        return self._uart.empty_polls >= _IDLE_POLLS and not self._to_chip

    def send(self, data: bytes) -> None:
        self._to_chip += data

    def run(self) -> bytes:
        """Run for a moment, and return what came out of the serial port."""
        if self._hang:
            raise DeviceStoppedError(f"The emulated chip has hung: {self._hang}.")
        uart = self._uart
        if uart.empty_polls >= _IDLE_POLLS and self._to_chip:
            piece = bytes(self._to_chip[:_UART_BUFFER_BYTES])
            del self._to_chip[:_UART_BUFFER_BYTES]
            if not self.link_problem():
                ctypes.memmove(uart.received, piece, len(piece))
                uart.received_next, uart.received_end, uart.empty_polls = 0, len(piece), 0
        if fault := self.core.run():
            self._enter_fault_handler(fault)
        sent = ctypes.string_at(uart.sent, uart.sent_end)
        uart.sent_end = 0
        if sent and self.link_problem():
            sent = b""
        if self._wants_reset:
            self.reset()
        return sent

    def _enter_fault_handler(self, fault: Fault) -> None:
        if self._registers[Register.CFSR]:
            raise DeviceStoppedError(
                f"The CPU locked up: its fault handler faulted at {fault.pc:#010x}."
            )
        frame, status = (fault.sp - _FRAME_BYTES) % 2**32 & ~7, fault.status
        if frame in self._ram and frame + _FRAME_BYTES - 1 in self._ram:
            self.core.write(frame + _FRAME_PC, fault.pc.to_bytes(4, "little"))
        else:
            status |= _BAD_STACKING
        self._registers[Register.CFSR], self._registers[Register.BFAR] = status, fault.address
        self.core.enter(self._vector(_HARD_FAULT_VECTOR), frame)

    def _vector(self, number: int) -> int:
        return int.from_bytes(self.core.read(stm32l4.FLASH_START + 4 * number, 4), "little")

    def link_problem(self) -> str | None:
        """Why no byte can pass between the adapter and the firmware, if none can."""
        uart, bits = self._uart.registers, self._bits
        modes = bits(Register.GPIOG_MODER, 14, 2), bits(Register.GPIOG_MODER, 16, 2)
        functions = bits(Register.GPIOG_AFRL, 28, 4), bits(Register.GPIOG_AFRH, 0, 4)
        if not bits(Register.PWR_CR2, 9):
            return "VddIO2 is not marked valid (PWR_CR2.IOSV), so port G is dead"
        if modes != (2, 2) or functions != (8, 8):
            return "pins PG7 and PG8 are not set to alternate function 8"
        if not bits(Register.RCC_APB1ENR2, 0):
            return "LPUART1 has no clock"
        if uart[_UART_CR1] & 0x1000_140D != 0xD:
            return "LPUART1 is not enabled to send and receive 8 bits without parity"
        bus = self._core_hertz() / 2 ** max(bits(Register.RCC_CFGR, 8, 3) - 3, 0)
        prescaler = stm32l4.UART_PRESCALERS[min(uart[_UART_PRESC] & 15, 11)]
        baud = 256 * bus / prescaler / max(uart[_UART_BRR], 1)
        if (
            uart[_UART_BRR] not in stm32l4.UART_DIVISORS
            or abs(baud / self._baud - 1) > _BAUD_TOLERANCE
        ):
            return f"LPUART1 runs at {baud:.0f} baud, and the host at {self._baud}"
        return None

    def _bits(self, register: int, lowest: int, count: int = 1) -> int:
        return self._registers[register] >> lowest & (1 << count) - 1

    def _is_gated(self, address: int) -> bool:
        gate = _GATES.get(address // PAGE * PAGE)
        return gate is not None and not self._bits(*gate)

    def _read(self, address: int) -> int:
        if self._is_gated(address):
            return 0
        value, bits = self._registers[address], self._bits
        match address:
            case Register.DWT_CYCCNT if bits(Register.DEMCR, 24) and bits(Register.DWT_CTRL, 0):
                return (value + self.core.cycles) % 2**32
            case Register.TIM2_CNT if bits(Register.TIM2_CR1, 0):
                return self.core.cycles // (bits(Register.TIM2_PSC, 0, 16) + 1) % 2**32
            case Register.RCC_CR:
                return value | bits(address, 8) << 10 | bool(self._pll_hertz()) << 25
            case Register.RCC_CFGR:
                return value & ~0xC | self._clock_source() << 2
        return value

    def _write(self, address: int, value: int) -> None:
        if self._is_gated(address) or address == Register.FLASH_OPTR:
            return
        before = self._core_hertz()
        self._registers[address] = (
            value - self.core.cycles if address == Register.DWT_CYCCNT else value
        )
        if address == Register.FLASH_ACR:
            self.core.configure_memory(value)
        self.core.machine.fpu_is_on = self._bits(Register.CPACR, 20, 4) == 15
        self._wants_reset |= (address, value) == (Register.AIRCR, 0x05FA_0004)
        self._hang = self._hang or self._clock_problem(before)
        if self._hang or self._wants_reset:
            self.core.pause()

    def _clock_problem(self, hertz_before: float) -> str | None:
        hertz, wait_states = self._core_hertz(), self._bits(Register.FLASH_ACR, 0, 4)
        if hertz > stm32l4.FASTEST_HZ:
            return f"its clock is {hertz / 1e6:g} MHz, which is too fast"
        if wait_states < stm32l4.wait_states_for(hertz):
            return f"flash cannot be read at {hertz / 1e6:g} MHz with {wait_states} wait states"
        if hertz > stm32l4.FASTEST_WITHOUT_BOOST_HZ and self._bits(Register.PWR_CR5, 8):
            return f"{hertz / 1e6:g} MHz needs the regulator's boost mode"
        if hertz > max(stm32l4.FASTEST_WITHOUT_BOOST_HZ, 2 * hertz_before):
            return f"its clock jumped to {hertz / 1e6:g} MHz without the step at half speed"
        return None

    def _pll_hertz(self) -> float:
        """Zero unless the PLL is locked to HSI16, which is the only source modelled."""
        bits, settings = self._bits, Register.RCC_PLLCFGR
        pll = stm32l4.Pll(
            bits(settings, 4, 4) + 1, bits(settings, 8, 7), 2 * bits(settings, 25, 2) + 2
        )
        is_on = bits(Register.RCC_CR, 24) and bits(Register.RCC_CR, 8) and bits(settings, 0, 2) == 2
        return pll.hertz if is_on and pll.locks else 0

    def _clock_source(self) -> int:
        """A switch to a source that is not ready does not happen."""
        wanted = self._bits(Register.RCC_CFGR, 0, 2)
        has_pll = self._pll_hertz() and self._bits(Register.RCC_PLLCFGR, 24)
        return (
            wanted
            if (wanted == 1 and self._bits(Register.RCC_CR, 8)) or (wanted == 3 and has_pll)
            else 0
        )

    def _core_hertz(self) -> float:
        source = {0: _MSI_HZ, 1: stm32l4.HSI_HZ, 3: self._pll_hertz()}[self._clock_source()]
        dividers = (1,) * 8 + (2, 4, 8, 16, 64, 128, 256, 512)
        return source / dividers[self._bits(Register.RCC_CFGR, 4, 4)]
