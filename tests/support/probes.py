"""Stand-in probes that pyOCD lists as attached, so that `--hardware` reaches them."""

import random
import time

from pyocd.core.exceptions import ProbeDisconnected

from microtune.boards.profile import Board
from microtune.emulator.stand_in.chip import DebuggedChip
from microtune.emulator.stand_in.probe import StandInProbe

CPUS = {
    "kl46z": "cortex-m0plus",
    "stm32f412xg": "cortex-m4f",
    "nrf52840": "cortex-m4f",
    "rp2350": "cortex-m33",
    "stm32f767zi": "cortex-m7",
}


def board_with(target, probe=None, **settings):
    probe = {"pyocd": target, **(probe or {})}
    usual = {"name": "product", "cpu": CPUS.get(target), "clock": "48 MHz", "probe": probe}
    return Board.model_validate(usual | settings)


class _PacedChip(DebuggedChip):
    """Its core keeps to a clock, as far as the host can see."""

    def __init__(self, board, hertz):
        super().__init__(board)
        self._hertz = hertz

    def _resume(self):
        super()._resume()
        self._resumed = time.monotonic(), self.core.cycles if self.core else 0

    def _run(self, core):
        then, cycles = self._resumed
        self.slice_cycles = int(cycles + (time.monotonic() - then) * self._hertz) - core.cycles
        if self.slice_cycles > 0:
            super()._run(core)


class BenchProbe(StandInProbe):
    attached = []  # noqa: RUF012 (it stands for the USB bus)
    associated_board_info = None

    def __init__(self, board, unique_id="BENCH1", hertz=None):
        super().__init__(board, unique_id)
        if hertz:
            self.chip = _PacedChip(board, hertz)
        self.vendor_port_writes = 0  # A mass erase takes some.
        self.on_write = lambda: None

    @classmethod
    def get_all_connected_probes(cls, unique_id=None, is_explicit=False):
        return list(cls.attached)

    @classmethod
    def get_probe_with_id(cls, unique_id, is_explicit=False):
        return next((probe for probe in cls.attached if probe.unique_id == unique_id), None)

    def install_firmware(self, start, size, seed=0):
        self.chip.flash.store(start, random.Random(seed).randbytes(size))

    def _require_cable(self):
        if self not in self.attached:
            raise ProbeDisconnected("no such device")

    def open(self):
        self._require_cable()
        super().open()

    def _read(self, addr):
        self._require_cable()
        return super()._read(addr)

    def write_ap(self, addr, data):
        self.on_write()
        self._require_cable()
        self.vendor_port_writes += addr >> 24 == 1
        super().write_ap(addr, data)
