"""How a template folder plugs in.

A template is a folder with a `template.py` that defines one subclass of `Template`. Generating a
project copies the whole folder, and adds `runtime/`, `model/` and `microtune.json` to the copy.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

from microtune.device.transport import Transport
from microtune.errors import MicrotuneError
from microtune.project.options import Options
from microtune.toolchain.compilers import Toolchain, find_toolchain

MeasuredOn = Literal["hardware", "emulator", "host"]
TimingKind = Literal["cycles", "modelled cycles", "instructions", "wall", "meaningless"]

OptionsT = TypeVar("OptionsT", bound=Options)


class Template(ABC, Generic[OptionsT]):
    """One generated project, as its template sees it. It keeps no state but its folder."""

    name: ClassVar[str]
    options_type: ClassVar[type[Any]] = Options

    def __init__(self, folder: Path, options: OptionsT, stack_bytes: int) -> None:
        self.folder = folder
        self.build_folder = folder / "build"
        self.options = options
        self.board = options.board
        self.stack_bytes = stack_bytes  # What the programs and the runtime need together.

    @classmethod
    def problems(cls, options: OptionsT) -> list[MicrotuneError]:
        """Everything missing that building, flashing or running needs. It changes nothing."""
        return []

    def generate(self) -> None:  # noqa: B027 (optional)
        """Write the files that depend on the board, options or stack. Called before each build."""

    @property
    @abstractmethod
    def image(self) -> Path:
        """The executable that `build` makes."""

    @abstractmethod
    def build(self) -> None: ...

    def flash(self) -> None:  # noqa: B027 (optional)
        """Put the image on the board. A process or an emulator needs nothing."""

    @abstractmethod
    def transport(self) -> Transport:
        """A new, unopened channel to the firmware."""

    @property
    @abstractmethod
    def measured_on(self) -> MeasuredOn: ...

    @property
    @abstractmethod
    def timing(self) -> TimingKind:
        """What a time measured on it is worth."""

    @property
    def toolchain(self) -> Toolchain:
        return find_toolchain(self.board.cpu, self.options.toolchain)

    @property
    def compiler(self) -> str:
        """The compiler's name and version."""
        return self.toolchain.description

    def build_image(self, sources: Sequence[Path], linker_script: Path | None = None) -> None:
        """Link the template's `sources` with the runtime and the model, into `image`."""
        raise NotImplementedError
