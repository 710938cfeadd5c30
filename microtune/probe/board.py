"""A board that microtune has borrowed through a probe, and gives back as it found it."""

import atexit
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from microtune.boards.profile import is_same_family
from microtune.errors import BoardError, DeviceError, FlashError, MicrotuneError
from microtune.hardware.discovery import Attachment
from microtune.hardware.lock import lock_board
from microtune.long_steps import long_step
from microtune.probe.backup import Backup, Sectors, backup_folder
from microtune.probe.connection import ChipName, connect, disconnect, reporting
from microtune.probe.discovery import DebugProbe, attached_probes, choose_probe
from microtune.probe.families import family_of
from microtune.probe.flash import ChipFlash
from microtune.probe.setup import carry_out

_log = logging.getLogger(__name__)
_FLASH_REMEDY = (
    "Check the board's supply, that no sector is write-protected, and the target's name."
)
# From `kill`, and from a terminal that is closed. Windows has only the first.
_ENDING_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]

# A probe can be opened only once, so all of this process's jobs share it. By the probe's id.
_borrowed: dict[str, "ProbedBoard"] = {}
_borrowing = threading.RLock()


def all_probes() -> list[DebugProbe]:
    """A probe that is open may be missing from pyOCD's list."""
    with _borrowing:
        in_use = {name: board.probe for name, board in _borrowed.items() if board.is_real}
        return list(({each.unique_id: each for each in attached_probes()} | in_use).values())


def is_borrowed(probe: DebugProbe) -> bool:
    return probe.unique_id in _borrowed


@contextmanager
def locked(probe: DebugProbe) -> Iterator[None]:
    """Against other processes."""
    lock = lock_board(Attachment(probe.description, probe.unique_id))
    try:
        yield
    finally:
        lock.release()


@contextmanager
def borrow(
    probe_id: str, make: Callable[[], "ProbedBoard"], gives_back: bool = True
) -> Iterator["ProbedBoard"]:
    """When the last borrower is done, the flash is put back, unless that one says otherwise."""
    with _borrowing:
        board = _borrowed[probe_id] = _borrowed.get(probe_id) or make()
        board.borrowers += 1
    try:
        yield board
    finally:
        with _borrowing:
            board.borrowers -= 1
            if not board.borrowers:
                del _borrowed[probe_id]
                board.close(gives_back)


class ProbedBoard:
    """It connects when it is first used, and again after any failure."""

    is_real = True

    def __init__(self, probe: DebugProbe, chip: ChipName, **options: Any) -> None:
        self.probe, self.chip, self.family = probe, chip, family_of(chip.target)
        self.borrowers = 0
        self.clock_hz: int | None = None  # Once it has been measured.
        self._options = options
        self._session: Any = None
        self._has_connected = self._has_lost_probe = self._has_written = self._is_closed = False
        self._known: Sectors = {}  # What these sectors hold now.
        # A server's thread may still be using the board when the process ends.
        self._busy = threading.RLock()
        with ExitStack() as resources:
            self.backup = Backup(self._reserve(resources), probe.unique_id)
            self._resources = resources.pop_all()
        self._trusts_backup = not self.backup.originals
        self._may_be_another_board = False  # Than the one that the backup came from.

    def _reserve(self, resources: ExitStack) -> Path:
        """Keep other processes off the board, and return the folder for its backup."""
        resources.enter_context(locked(self.probe))
        atexit.register(self.close)  # A script need not close its loader.
        resources.callback(atexit.unregister, self.close)
        fatal = [each for each in _ENDING_SIGNALS if signal.getsignal(each) == signal.SIG_DFL]
        resources.enter_context(_handling(fatal, lambda number, _: sys.exit(128 + number)))
        return backup_folder()

    @contextmanager
    def using(self) -> Iterator[Any]:
        """Yields pyOCD's target. After a failure or Ctrl-C, its session is of no more use."""
        with self._busy:
            if self._is_closed:
                raise DeviceError("The board has been given back.")
            if not self._session:
                self._connect()
            try:
                with reporting(
                    f"The debug probe {self.probe.unique_id} lost the chip, or is unplugged"
                ):
                    yield self._session.target
            except BaseException as error:
                self._has_lost_probe |= type(error) is DeviceError
                self._disconnect(resume=False)
                raise

    def _connect(self) -> None:
        if self._has_lost_probe and self.is_real:  # It may be back, and even on another board.
            self.probe = choose_probe(attached_probes(), self.probe.unique_id)
            self._known, self._trusts_backup = {}, not self.backup.originals
        self._session = connect(self.chip, self.probe, "halt", **self._options)
        self._has_connected, self._has_lost_probe = True, False

    def _disconnect(self, resume: bool) -> None:
        if session := self._session:
            self._session = None
            session.options["resume_on_disconnect"] = resume
            disconnect(session)

    def reset(self) -> ChipFlash:
        """Leave the core halted before its first instruction, with its flash readable."""
        with self.using() as target:
            target.reset_and_halt()
            target.halt()  # A chip that cannot catch a reset is running by now.
            with suppress(BoardError):  # If a watchdog does reset the chip, that error names it.
                carry_out(target, self.family.calm_watchdog)
            flash = ChipFlash(target.session, self.family)
            flash.wake()
            return flash

    def load(self, pieces: Mapping[int, bytes]) -> None:
        """Write the sectors that do not hold these bytes already, after saving them."""
        with self.using() as target:
            flash, changes = ChipFlash(target.session, self.family), Sectors()
            sectors = flash.sectors_under(pieces)
            if unread := [each for each in sectors if each.start not in self._known]:
                self.reset().check_readable()
                self._check_backup(flash)
                with self._slow_step("Saving the board's flash"):
                    self._read(flash, unread)
            for sector, parts in sectors.items():
                held = self._known[sector.start]
                if _laid_over(held, sector.start, parts) != held:
                    blank = bytes([flash.erased]) * len(sector)
                    changes[sector.start] = _laid_over(blank, sector.start, parts)
            if changes:
                self._write(changes, is_restoring=False)

    def _read(self, flash: ChipFlash, sectors: list[range]) -> None:
        for sector in sectors:
            if sector.start not in self._known:
                self._known[sector.start] = flash.read(sector.start, len(sector))

    def _check_backup(self, flash: ChipFlash) -> Path | None:
        """Take over a crashed run's copy, unless the chip has had other firmware since."""
        if self._trusts_backup:
            return None
        saved, theirs = self.backup.originals, self.backup.chip
        is_same_chip = theirs and is_same_family(theirs.target, self.chip.target)
        if is_same_chip:
            self._read(flash, [range(at, at + len(data)) for at, data in saved.items()])
        self._trusts_backup = True
        if is_same_chip and self.backup.explains(self._known, flash.erased):
            self._may_be_another_board |= not self.backup.is_traced_in(self._known, flash.erased)
            if not self._has_written:
                _log.warning("An earlier run did not put this board's flash back. This one will.")
            return None
        kept = self.backup.set_aside()
        _log.warning(
            "The board has been flashed or changed since a run saved its flash, so that copy will"
            " not be put back. It is kept as %s.",
            kept,
        )
        return kept

    def _write(self, sectors: Sectors, is_restoring: bool) -> None:
        before = {start: self._known[start] for start in sectors}
        self.backup.record(self.chip, before, sectors)
        if not self._has_written and self.is_real and not is_restoring:
            _log.info(
                "The board's flash is saved in %s, and will be put back at the end. After a crash,"
                " run `%s`.",
                self.backup.path,
                self._restore_command,
            )
        self._has_written = True
        for start in sectors:
            del self._known[start]
        # The second try does not count on an erase to have made blank pages blank.
        for skips_blank_pages in (True, False):
            flash = self.reset()
            with reporting("The flash could not be written", _FLASH_REMEDY, FlashError):
                flash.write(sectors, skips_blank_pages)
            self.reset()  # The flash's caches may hold what it held before.
            if (wrong := flash.first_difference(sectors, is_restoring)) is None:
                self._known |= sectors
                return
        raise FlashError(
            f"The flash at {wrong:#010x} does not hold what was written to it.", _FLASH_REMEDY
        )

    def _slow_step(self, description: str) -> AbstractContextManager[None]:
        return long_step(description) if self.is_real else nullcontext()

    @property
    def _restore_command(self) -> str:
        return f"microtune restore --serial-number {self.probe.unique_id}"

    def restore(self) -> int:
        """Put the saved flash back and start its firmware. Returns how many bytes were saved."""
        with self.using() as target:
            flash = self.reset()
            if kept := self._check_backup(flash):
                raise FlashError(
                    "The saved flash was not put back, since it would replace newer firmware.",
                    f"If you do want it, run `pyocd load --target {self.chip.target} {kept}`.",
                )
            saved = self.backup.originals
            self._read(flash, [range(at, at + len(data)) for at, data in saved.items()])
            if changed := {at: data for at, data in saved.items() if self._known[at] != data}:
                with self._slow_step("Putting the board's flash back"):
                    self._write(changed, is_restoring=True)
            if saved and self._may_be_another_board:
                _log.warning(
                    "This board had none of microtune's firmware, so the saved flash may be"
                    " another's. It is kept as %s.",
                    self.backup.set_aside(),
                )
            self.backup.discard()
            self._start_firmware(target)
        return sum(map(len, saved.values()))

    def _start_firmware(self, target: Any) -> None:
        target.set_vector_catch(0)
        target.reset()
        self._has_connected = False
        self._disconnect(resume=True)

    def close(self, gives_back: bool = True) -> None:
        uninterrupted = _handling([signal.SIGINT, *_ENDING_SIGNALS], signal.SIG_IGN)
        with self._busy, self._resources, uninterrupted:
            is_changed = self.backup.originals and (self._has_written or self._trusts_backup)
            try:
                if self._is_closed:
                    return
                if is_changed and gives_back:
                    self._give_back()
                elif is_changed and self.is_real:
                    _log.warning(
                        "The board now holds microtune's firmware. `%s` puts back what it held.",
                        self._restore_command,
                    )
                elif self._has_connected:
                    with suppress(MicrotuneError), self.using() as target:
                        self._start_firmware(target)
            finally:
                self._is_closed = True
                self._disconnect(resume=True)

    def _give_back(self) -> None:
        """This does not raise, which would hide whatever ended the job."""
        try:
            self.restore()
        except MicrotuneError as error:
            _log.warning(
                "The board's flash has NOT been put back. %s\nIt is saved in %s. With the board"
                " attached, run `%s`.",
                error.problem,
                self.backup.path,
                self._restore_command,
            )
        else:
            _log.log(logging.INFO if self.is_real else logging.DEBUG, "The board's flash is back.")


def _laid_over(sector: bytes, start: int, parts: Mapping[int, bytes]) -> bytes:
    contents = bytearray(sector)
    for address, part in parts.items():
        contents[address - start : address - start + len(part)] = part
    return bytes(contents)


@contextmanager
def _handling(numbers: list[signal.Signals], handler: Any) -> Iterator[None]:
    """Only the main thread gets signals, or may say how they are handled."""

    def install(number: signal.Signals, handler: Any) -> Any:
        is_main = threading.current_thread() is threading.main_thread()
        return signal.signal(number, handler) if is_main and handler is not None else None

    before = {number: install(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            install(number, earlier)
