"""Everything that microtune raises on purpose, split by what failed."""


class MicrotuneError(Exception):
    """A failure that a user can act on: what failed and why, then what to do."""

    exit_status = 1

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.problem}\n{self.remedy}" if self.remedy else self.problem


class InputError(MicrotuneError, ValueError):
    """Something that the user gave cannot be used."""

    exit_status = 2


class ModelError(InputError):
    """The model cannot be read, or holds something unsupported."""


class BoardError(InputError):
    """The board is unknown, or its profile is invalid."""


class LogError(InputError):
    """The tuning log cannot be read, or does not apply."""


class DoesNotFitError(InputError):
    """The model needs more RAM or flash than the board or the user's limit allows."""

    ram_bytes: int | None = None  # What it needs at the least, where that is known.
    flash_bytes: int | None = None


class BuildError(MicrotuneError):
    """A compiler or build tool is missing or failed."""


class ImageTooLargeError(BuildError):
    """The linker ran out of the board's flash or RAM."""


class DeviceError(MicrotuneError):
    """The device is missing, or the link to it failed. The code on it is not to blame."""


class InterruptedWorkError(MicrotuneError):
    """A thread's work was given up, because the job that it belongs to is ending."""


class FlashError(DeviceError):
    """The image could not be written to the board."""


class ProgramError(MicrotuneError):
    """The code on the device failed. The device has been reset, and can be used again."""


class ProgramFaultError(ProgramError):
    """It crashed, or overflowed its stack."""


class ProgramTimeoutError(ProgramError):
    """It did not finish in time."""


class VerificationError(MicrotuneError):
    """The device's outputs differ from the reference."""


class TuningError(MicrotuneError):
    """Tuning produced nothing usable."""
