"""Opens pyOCD sessions that never erase or unlock a chip, and translates pyOCD's errors."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyocd.core import exceptions
from pyocd.core.session import Session
from pyocd.probe.debug_probe import DebugProbe

from microtune.errors import BoardError, DeviceError, MicrotuneError
from microtune.files import process_folder, write_atomically

logging.getLogger("pyocd").addHandler(logging.NullHandler())  # Its failures are raised as well.

# USB libraries raise OSError. pyOCD asserts, or finds a port missing, if a chip is not as it
# expects.
FAILURES = (
    exceptions.Error,
    OSError,
    AssertionError,
    KeyError,
    AttributeError,
    NotImplementedError,
)
_CHECK_THE_WIRES = "Check the cable, the board's power, and the SWDIO, SWCLK and ground wires."


class MissingPackError(BoardError):
    """pyOCD does not know the chip."""


class ProtectedChipError(DeviceError):
    def __init__(self, evidence: str) -> None:
        super().__init__(
            f"The chip is locked, or its flash is read-protected: {evidence}.",
            "Nothing was changed. Unlocking a chip erases it, so microtune never does. Use another"
            " board, or unlock this one with its vendor's tool.",
        )


@dataclass(frozen=True)
class ChipName:
    target: str  # pyOCD's.
    pack: str | None = None  # The file that describes it, unless it is built in or installed.


def safe_options() -> dict[str, Any]:
    no_script = process_folder() / "pyocd_user.py"
    write_atomically(no_script, "")
    return {
        # pyOCD would mass-erase a protected chip, and a pack's own sequence may too.
        "auto_unlock": False,
        "pack.debug_sequences.disabled_sequences": ["DebugDeviceUnlock"],
        "chip_erase": "sector",
        # It would also take settings and run a script from the working folder, or move elsewhere.
        "no_config": True,
        "user_script": str(no_script),
        "project_dir": str(Path.cwd()),
        "hide_programming_progress": True,
    }


@contextmanager
def reporting(
    problem: str, remedy: str = _CHECK_THE_WIRES, kind: type[DeviceError] = DeviceError
) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        raise kind(f"{problem}: {_words(error)}.", remedy) from error


def _words(error: Exception) -> str:
    is_plain = isinstance(error, exceptions.Error | OSError) and str(error)
    return str(error).rstrip(".!") if is_plain else repr(error)


class _WithoutRegisterNames:
    """A delegate. Parsing a chip's SVD file takes seconds, and nothing here needs it."""

    def will_init_target(self, target: Any, init_sequence: Any) -> None:
        if init_sequence.has_task("load_svd"):
            init_sequence.remove_task("load_svd")


def new_session(chip: ChipName, probe: DebugProbe | None = None, **options: Any) -> Session:
    """Not yet open. Without a probe, it can only describe the chip."""
    if chip.pack and not Path(chip.pack).exists():
        raise BoardError(f"The pack {chip.pack} does not exist.", "Check --pack, or the profile.")
    options = safe_options() | {"target_override": chip.target, "pack": chip.pack} | options
    try:
        session = Session(probe or DebugProbe(), options=options)
    except Exception as error:  # Several libraries read a pack, and each has its own errors.
        if isinstance(error, exceptions.TargetSupportError) and "not recognized" in str(error):
            raise MissingPackError(
                f"pyOCD has no built-in target {chip.target!r}, and no "
                + (
                    f"such chip is in {chip.pack}." if chip.pack else "installed pack describes it."
                ),
                f"Run `pyocd pack install {chip.target}`, which downloads the pack, or give its"
                " file with --pack. `pyocd list --targets` shows the names.",
            ) from None
        if chip.pack:
            raise BoardError(
                f"{chip.pack} is not a usable CMSIS pack: {_words(error)}.", "Download it again."
            ) from error
        raise DeviceError(f"pyOCD cannot use the target {chip.target}: {_words(error)}.") from error
    session.delegate = _WithoutRegisterNames()
    return session


def connect(chip: ChipName, probe: DebugProbe, mode: str, **options: Any) -> Session:
    """An open session. `mode` is pyOCD's: `halt`, or `attach`, which leaves the core running."""
    try:
        return _open(new_session(chip, probe, connect_mode=mode, **options))
    except (ProtectedChipError, BoardError):
        raise
    except MicrotuneError as first:
        # Firmware that sleeps, or has taken the SWD pins, lets a probe in only during a reset.
        try:
            return _open(new_session(chip, probe, connect_mode="under-reset", **options))
        except ProtectedChipError:
            raise
        except MicrotuneError:
            raise first from first.__cause__


def _open(session: Session) -> Session:
    try:
        with reporting(
            f"The debug probe {session.probe.unique_id} could not connect to the chip"
            f" as {session.board.target_type}",
            f"{_CHECK_THE_WIRES} Close any debugger that has the probe. A locked chip may be just"
            " as silent, and microtune never unlocks one.",
        ):
            try:
                session.open()
            finally:
                if _is_locked(session.target):
                    raise ProtectedChipError("its debug port says so")
    except BaseException:
        with suppress(*FAILURES):
            session.probe.assert_reset(False)  # pyOCD may have left the chip held in reset.
        disconnect(session)
        raise
    return session


def _is_locked(target: Any) -> bool:
    """An STM32 is not asked: a protected one lets a probe in, and then refuses to be read."""
    with suppress(*FAILURES):  # Connecting may not have got as far as that port.
        return not target.vendor.startswith("STM") and bool(target.is_locked())
    return False


def disconnect(session: Session) -> None:
    """The probe may have gone."""
    with suppress(*FAILURES):
        session.close()
    with suppress(*FAILURES):
        if session.probe.is_open:
            session.probe.close()
