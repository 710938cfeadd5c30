"""The probe, and the chip's debug port and access ports, as Arm's ADIv5 describes them."""

from collections.abc import Callable, Sequence
from typing import Any

from pyocd.core.exceptions import TransferFaultError
from pyocd.probe.debug_probe import DebugProbe

from microtune.boards.profile import Board
from microtune.emulator.stand_in.chip import DebuggedChip
from microtune.emulator.stand_in.identity import ROM_TABLE

_DPIDR, _CTRL_STAT, _SW_DP = 0x0, 0x4, 0x2BA0_1477
_POWER_REQUESTS = 0x5000_0000  # The bit above each acknowledges it.
_CSW, _TAR, _DRW, _BASE, _IDR = 0x00, 0x04, 0x0C, 0xF8, 0xFC
_AHB_AP, _DEVICE_IS_ENABLED, _INCREMENTS = 0x2477_0011, 1 << 6, 1 << 4
_INCREMENT_WRAP = 4096
# The ports through which vendors' chips say whether they are locked: when open, and when locked.
# They go by pyOCD's class for the family.
_VENDOR_PORTS = {
    "Kinetis": ({_IDR: 0x001C_0020, 0x0: 0b010}, {0x0: 0b110}),
    "NRF52": ({_IDR: 0x0288_0000, 0xC: 1}, {0xC: 0}),
}


class StandInProbe(DebugProbe):
    """It takes the chip's memory map from the session that opens it."""

    vendor_name, product_name = "microtune", "stand-in probe"
    supported_wire_protocols = (DebugProbe.Protocol.DEFAULT, DebugProbe.Protocol.SWD)
    wire_protocol = DebugProbe.Protocol.SWD
    capabilities = frozenset(
        DebugProbe.Capability[name] for name in ("SWJ_SEQUENCE", "SWD_SEQUENCE")
    )
    is_open, unique_id = False, ""

    def __init__(self, board: Board, unique_id: str) -> None:
        super().__init__()
        self.unique_id, self.chip = unique_id, DebuggedChip(board)
        self.transfers = 0  # Words that would have crossed the wires.
        self.round_trips = 0  # Times that pyOCD waited for an answer.
        self._power = 0
        self._control, self._address, self._is_reset_asserted = 2, 0, False

    def open(self) -> None:
        self.chip.describe(self.session.target)
        kinds = [kind.__name__ for kind in type(self.session.target).__mro__]
        self._vendor_port = next(filter(None, map(_VENDOR_PORTS.get, kinds)), None)
        self.is_open = True

    def close(self) -> None:
        self.is_open = False

    def _needs_no_wires(self, *arguments: object) -> None:
        """These set up a wire protocol, and there is none."""

    connect = disconnect = set_clock = swj_sequence = swd_sequence = _needs_no_wires

    def flush(self) -> None:
        self.round_trips += 1

    def reset(self) -> None:
        self.chip.reset()

    def assert_reset(self, asserted: bool) -> None:
        if self._is_reset_asserted and not asserted:
            self.chip.reset()
        self._is_reset_asserted = asserted

    def is_reset_asserted(self) -> bool:
        return self._is_reset_asserted

    def read_dp(self, addr: int, now: bool = True) -> Any:
        self.transfers += 1
        registers = {_DPIDR: _SW_DP, _CTRL_STAT: self._power | self._power << 1}
        return self._answer(lambda: registers.get(addr & 0xF, 0), now)

    def write_dp(self, addr: int, data: int) -> None:
        self.transfers += 1
        if addr & 0xF == _CTRL_STAT:
            self._power = data & _POWER_REQUESTS

    def read_ap(self, addr: int, now: bool = True) -> Any:
        return self._answer(lambda: self._read(addr), now)

    def read_ap_multiple(self, addr: int, count: int = 1, now: bool = True) -> Any:
        return self._answer(lambda: [self._read(addr) for _ in range(count)], now)

    def write_ap_multiple(self, addr: int, values: Sequence[int]) -> None:
        for value in values:
            self.write_ap(addr, value)

    def _answer(self, read: Callable[[], Any], now: bool) -> Any:
        self.round_trips += 1
        value = read()
        return value if now else lambda: value

    def _read(self, addr: int) -> int:
        self.transfers += 1
        port, register = addr >> 24, addr & 0xFF
        if port == 1:
            usual, locked = self._vendor_port or ({}, {})
            return (usual | locked if self.chip.is_locked else usual).get(register, 0)
        if port:
            return 0
        if register == _DRW:
            return self.chip.read_word(self._next_address() & ~3)
        registers = {
            _CSW: self._control | _DEVICE_IS_ENABLED,
            _TAR: self._address,
            _BASE: ROM_TABLE | 3,
            _IDR: _AHB_AP,
        }
        return registers.get(register, 0)

    def write_ap(self, addr: int, data: int) -> None:
        self.transfers += 1
        if addr == _CSW:
            self._control = data
        elif addr == _TAR:
            self._address = data
        elif addr == _DRW:
            address = self._next_address()
            lanes = data.to_bytes(4, "little")[address & 3 :]
            self.chip.write(address, lanes[: self._size])

    @property
    def _size(self) -> int:
        return 1 << (self._control & 7)

    def _next_address(self) -> int:
        address = self._address
        if self.chip.is_locked and self._vendor_port:
            raise TransferFaultError(fault_address=address)
        if self._control & _INCREMENTS:
            page = address - address % _INCREMENT_WRAP
            self._address = page + (address + self._size) % _INCREMENT_WRAP
        return address
