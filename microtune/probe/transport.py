"""The link to the probe template's firmware: a mailbox in RAM, used only while the core is halted.

The firmware halts at a breakpoint whenever it needs the host. While it runs, the host reads nothing
but the debug status register, which is not on the bus that code and data use.
project_templates/probe/platform.c is the other end.
"""

import struct
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from enum import IntEnum
from typing import Any

from pyocd.core.exceptions import TransferFaultError
from pyocd.core.target import Target

from microtune.boards.registers import RegisterStep
from microtune.device.transport import DeviceStoppedError, Timeouts, Transport
from microtune.errors import BoardError, DeviceError
from microtune.probe.board import ProbedBoard
from microtune.probe.firmware import Firmware
from microtune.probe.setup import carry_out
from microtune.probe.stops import WAS_RESET, explain_stop, place

_VTOR, _DHCSR = 0xE000_ED08, 0xE000_EDF0
_HALTED, _LOCKED_UP, _WAS_RESET = 1 << 17, 1 << 19, 1 << 25
_THUMB_STATE, _BREAKPOINT_BYTES = 1 << 24, 2
# No byte is ever lost, so a request never needs repeating on a timer.
_TIMEOUTS = Timeouts(start=30.0, reply=3600.0)
_LONGEST_PAUSE = 0.002  # Seconds between two looks at a running core.
_CLOCK_SECONDS = 0.2  # The clock is measured over at least this long.


class _Wish(IntEnum):
    """Why the firmware has halted."""

    INPUT, ROOM, RESTART = range(3)


class ProbeTransport(Transport):
    def __init__(
        self,
        borrow: Callable[[], AbstractContextManager[ProbedBoard]],
        firmware: Firmware,
        setup: Sequence[RegisterStep],
        has_cfsr: bool,
    ) -> None:
        self._borrow, self._firmware = borrow, firmware
        self._setup, self._has_cfsr = setup, has_cfsr
        self._inbox, self._outbox = firmware.symbols["mt_inbox"], firmware.symbols["mt_outbox"]
        self._resources = ExitStack()
        self._to_chip = self._received = b""
        self._wish: int | None = None  # None while the core runs.
        self._resumed_at = self._ran_for = 0.0

    def timeouts(self) -> Timeouts:
        return _TIMEOUTS

    def open(self) -> None:
        with ExitStack() as resources:
            self.board = resources.enter_context(self._borrow())
            self.reset()
            if self.board.is_real and self.board.clock_hz is None:
                self.board.clock_hz = self._measure_clock()
            self._resources = resources.pop_all()

    def close(self) -> None:
        self._resources.close()

    def reset(self) -> None:
        self._to_chip = self._received = b""
        self._start()

    def _start(self) -> None:
        """The core is pointed at the firmware, so it does not matter how the chip would boot."""
        firmware = self._firmware
        # The image is already in flash, unless another job has replaced it.
        self.board.load(firmware.pieces)
        self.board.reset()
        with self.board.using() as target:
            carry_out(target, self._setup)
            vectors = firmware.address("mt_vectors")
            if bytes(target.read_memory_block8(vectors, 8)) != firmware.pieces[vectors][:8]:
                raise BoardError(
                    "The flash cannot be read once the chip has been set up.",
                    "Correct `setup` under `probe` in the board's profile.",
                )
            with suppress(TransferFaultError):  # The smallest cores have no such register.
                target.write32(_VTOR, vectors)
                target.flush()
            target.set_vector_catch(Target.VectorCatch.HARD_FAULT | Target.VectorCatch.CORE_RESET)
            values = firmware.address("mt_stack_top"), firmware.address("mt_start"), _THUMB_STATE
            target.write_core_registers_raw(["sp", "pc", "xpsr"], list(values))
            self._resume(target)
        self._finish("start")

    def _finish(self, what: str) -> None:
        """Wait for a step of the runtime's own, in which no candidate's code runs."""
        try:
            if self._await_halt(time.monotonic() + _TIMEOUTS.start):
                return
            problem = f"It hung. {self.whereabouts()}"
        except DeviceStoppedError as error:
            problem = error.problem
        raise DeviceError(
            f"The firmware did not {what}. {problem}",
            "Check the profile's `cpu` and `ram`, and its set-up under `probe`.",
        )

    def write(self, data: bytes, timeout_sec: float) -> None:
        self._to_chip += data

    def read(self, n: int, timeout_sec: float) -> bytes:
        deadline = time.monotonic() + timeout_sec
        while not self._received:
            if self._wish == _Wish.RESTART:
                self._start()
            elif self._wish == _Wish.INPUT and not self._to_chip:
                break
            elif self._wish is not None:
                self._serve()
            elif not self._await_halt(deadline):
                break
        data, self._received = self._received[:n], self._received[n:]
        return data

    def _serve(self, spins: int = 0) -> None:
        """Give the halted firmware what it wants, and let it go on."""
        with self.board.using() as target:
            was_reset = target.read32(_DHCSR) & _WAS_RESET
            if not was_reset and self._wish == _Wish.INPUT:
                room = len(self._inbox) - 8
                data, self._to_chip = self._to_chip[:room], self._to_chip[room:]
                words = struct.unpack(f"<{-(-len(data) // 4)}I", data + bytes(-len(data) % 4))
                target.write_memory_block32(self._inbox.start, [len(data), spins, *words])
            if not was_reset:
                # If a watchdog does reset the chip, that error names it.
                with suppress(BoardError):
                    carry_out(target, self.board.family.feed_watchdog)
                pc = self._firmware.address("mt_halt") + _BREAKPOINT_BYTES
                target.write_core_register_raw("pc", pc)
                self._resume(target)
        if was_reset:
            raise DeviceStoppedError(WAS_RESET)

    def _resume(self, target: Any) -> None:
        self._wish, self._resumed_at = None, time.monotonic()
        target.resume()

    def _await_halt(self, deadline: float) -> bool:
        """Take the firmware's output once it halts. False means that it is still running."""
        with self.board.using() as target:
            while not (status := target.read32(_DHCSR)) & (_HALTED | _LOCKED_UP | _WAS_RESET):
                if (now := time.monotonic()) > deadline:
                    return False
                time.sleep(min((now - self._resumed_at) / 100, _LONGEST_PAUSE))
            self._ran_for = time.monotonic() - self._resumed_at
            problem = self._problem(target, status)
            if not problem:
                self._wish, size = target.read_memory_block32(self._outbox.start, 2)
                if self._wish not in list(_Wish) or size > len(self._outbox) - 12:
                    problem = "It wrote over the mailbox."
                elif size:
                    words = target.read_memory_block32(self._outbox.start + 12, -(-size // 4))
                    self._received += struct.pack(f"<{len(words)}I", *words)[:size]
        if problem:
            self._wish = _Wish.RESTART
            raise DeviceStoppedError(problem)
        return True

    def _problem(self, target: Any, status: int) -> str | None:
        if status & _WAS_RESET:
            return WAS_RESET
        if status & _LOCKED_UP:
            target.halt()
        elif target.read_core_register_raw("pc") in self._firmware.symbols["mt_halt"]:
            return None
        return explain_stop(target, self._firmware, bool(status & _LOCKED_UP), self._has_cfsr)

    def whereabouts(self) -> str:
        with self.board.using() as target:
            target.halt()
            pc = target.read_core_register_raw("pc")
        if self._firmware.function_at(pc) == "mt_reset":
            return WAS_RESET
        return f"The core was halted at {place(self._firmware, pc)}."

    def _measure_clock(self) -> int:
        """Count the cycles of ever longer loops against this computer's clock."""
        spins, self._ran_for = 1024, 0.0
        while self._ran_for < _CLOCK_SECONDS and spins < 2**28:
            spins *= 4
            self._serve(spins)
            self._finish("count its cycles")
        with self.board.using() as target:
            cycles = target.read32(self._outbox.start + 8)
        if not cycles:
            raise DeviceError(
                "This core has neither a cycle counter nor a SysTick that runs.",
                "Use another template, whose firmware has a timer for this chip.",
            )
        return int(float(f"{cycles / self._ran_for:.3g}"))
