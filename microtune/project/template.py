"""How a template folder plugs in.

A template is a folder with a `template.py` that defines one subclass of `Template`. Generating a
project copies the whole folder, and adds `runtime/`, `model/` and `microtune.json` to the copy.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from microtune.device.transport import Transport
from microtune.emulator.cores.catalog import TimingKind
from microtune.errors import BuildError, ImageTooLargeError, InputError, MicrotuneError
from microtune.project.conditions import ChipSetup, MeasuredOn
from microtune.project.options import Options
from microtune.toolchain.compilers import Toolchain, find_toolchain
from microtune.toolchain.objects import MEMORY_FUNCTIONS, compile_objects

OptionsT = TypeVar("OptionsT", bound=Options)


class Template(ABC, Generic[OptionsT]):
    """One generated project, as its template sees it. It keeps no state but its folder."""

    name: ClassVar[str]
    options_type: ClassVar[type[Any]] = Options
    has_slow_builds: ClassVar[bool] = False  # Then one build folder is kept, and images are full.
    takes_interrupts: ClassVar[bool] = False  # Then the best of several timings is kept.
    runtime_flash_bytes: ClassVar[int] = 4096  # What the firmware needs beside the model.

    def __init__(self, folder: Path, options: OptionsT, stack_bytes: int) -> None:
        self.folder = folder
        self.build_folder = folder / "build"
        self.options = options
        self.board = options.board
        self.stack_bytes = stack_bytes  # What the programs and the runtime need together.

    def checks(self) -> dict[str, Callable[[], object]]:
        """For each thing that building and running need, a function that finds it or raises."""
        return {"compiler": lambda: self.compiler}

    def problems(self) -> list[MicrotuneError]:
        """All that is missing. This changes nothing, and the folder need not exist."""
        found = []
        for check in self.checks().values():
            try:
                check()
            except MicrotuneError as problem:
                found.append(problem)
        return found

    @property
    def maps_external_flash(self) -> bool:
        """Whether it links and writes what the profile's `external_flash` section holds."""
        return False

    def check_external_flash(self, size: int) -> None:
        """Refuse a build that has so many bytes there, unless they can be written."""
        if size and not self.maps_external_flash:
            raise InputError(
                f"This build keeps {size:,} bytes of weights in external flash, which the"
                f" {self.name} template cannot write"
                + (f" on a real {self.board.name}." if self.options.hardware else " here."),
                "Time it on microtune's own emulator, without --hardware, --template or --emulator."
                " `microtune export` gives the section to map in your firmware.",
            )

    def generate(self) -> None:
        """Write the files that depend on the board, options or stack. Called before each build."""

    @property
    @abstractmethod
    def image(self) -> Path:
        """The executable that `build` makes."""

    @abstractmethod
    def build(self) -> None: ...

    @property
    def is_attached(self) -> bool:
        """Whether it uses a real board, which takes one image at a time."""
        return False

    def reserve(self) -> AbstractContextManager[object]:
        """Keep the board for one job, however many images that takes."""
        return nullcontext()

    def flash(self) -> None:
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
    def timing_revision(self) -> int:
        """Of the rules behind a modelled time. Records of a later revision are trusted more."""
        return 0

    @property
    def setup_digest(self) -> str | None:
        """Of whatever the profile has set on a real chip that can change its times."""
        return None

    def chip_setup(self) -> ChipSetup | None:
        """Asked while a transport is open."""
        return None

    @property
    def tick_scale(self) -> float:
        """What the device's ticks are multiplied by, to give the unit of `timing`."""
        return 1.0

    @property
    def toolchain(self) -> Toolchain:
        return find_toolchain(self.board.cpu, self.options.toolchain)

    @property
    def compiler(self) -> str:
        """The compiler's name and version."""
        return self.toolchain.description

    @property
    def definition_flags(self) -> list[str]:
        return [f"-D{word.removeprefix('-D')}" for word in self.options.compile_definitions]

    def build_image(
        self,
        sources: Sequence[Path],
        linker_script: Path | None = None,
        flags: Sequence[str] = (),
        more_objects: Sequence[str] = (),
    ) -> None:
        """Link the template's `sources` with the runtime and the model, into `image`."""
        toolchain, folder = self.toolchain, self.build_folder
        flags = [*flags, "-I../runtime", *self.definition_flags]
        steady = [*sources, *sorted(self.folder.glob("runtime/*.c")), MEMORY_FUNCTIONS]
        headers = [*self.folder.glob("*.h"), *self.folder.glob("runtime/*.h")]
        objects = compile_objects(toolchain, steady, folder, flags, cache=True, headers=headers)
        objects += compile_objects(
            toolchain, sorted(self.folder.glob("model/*.[cS]")), folder, flags
        )
        try:
            toolchain.link([*objects, *more_objects], self.image, linker_script)
        except BuildError as error:
            raise too_large(error) or error from None


def overflows(error: BuildError) -> dict[str, int]:
    """The regions that a linker found too small, and by how many bytes."""
    found = re.findall(r"region [`'](\w+)':? overflowed by (\d+) bytes", error.problem)
    return {region: int(excess) for region, excess in found}


def too_large(error: BuildError) -> ImageTooLargeError | None:
    """The error in plain words, if it is a linker's complaint about space."""
    if not (found := overflows(error)):
        return None
    region, excess = max(found.items(), key=lambda item: item[1])
    return ImageTooLargeError(
        f"The firmware is {excess:,} bytes too large for the board's {region}.",
        "Lower --max-ram or --max-flash, or use a smaller model.",
    )
