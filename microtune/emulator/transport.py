"""microtune's own emulator as a device. It runs only while the host waits for it."""

import time
from pathlib import Path

from microtune.boards import stm32l4
from microtune.boards.profile import Board
from microtune.device.transport import Timeouts, Transport
from microtune.emulator.stm32l4r5 import Stm32l4r5
from microtune.errors import DeviceError
from microtune.toolchain.binaries import flash_contents


def boot(board: Board, image: Path, baud: int) -> Stm32l4r5:
    assert board.emulator
    flash = flash_contents(image, stm32l4.FLASH_START)
    return Stm32l4r5(board.emulator, flash, board.ram_bytes or stm32l4.RAM_BYTES, baud)


class EmulatorTransport(Transport):
    def __init__(self, board: Board, image: Path, baud: int) -> None:
        self._settings = board, image, baud
        self._received = b""
        self.chip: Stm32l4r5 | None = None

    def timeouts(self) -> Timeouts:
        # It is known when the firmware is waiting, so a request never needs repeating on a timer.
        return Timeouts(start=30.0, reply=3600.0)

    def open(self) -> None:
        self.chip = boot(*self._settings)

    def close(self) -> None:
        if self.chip:
            self.chip.core.close()
        self.chip, self._received = None, b""

    def write(self, data: bytes, timeout_sec: float) -> None:
        assert self.chip
        self.chip.send(data)

    def read(self, n: int, timeout_sec: float) -> bytes:
        assert self.chip
        deadline = time.monotonic() + timeout_sec
        while not self._received and not self.chip.is_waiting and time.monotonic() < deadline:
            self._received = self.chip.run()
        if not self._received and self.chip.is_waiting and (problem := self.chip.link_problem()):
            raise DeviceError(
                f"The emulated board gives no answer: {problem}.",
                "Check the firmware's start-up code.",
            )
        data, self._received = self._received[:n], self._received[n:]
        return data
