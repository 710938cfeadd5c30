"""The one way that code gets onto a device: generate, build, flash, and open a session."""

import logging
import queue
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from microtune.device.link import NoReplyError
from microtune.device.session import Session, Timing
from microtune.errors import DeviceError, InputError, MicrotuneError
from microtune.processes import core_count
from microtune.program.module import Module
from microtune.project.conditions import ChipSetup, Conditions
from microtune.project.generated import AnyPath, GeneratedProject, generate_project, open_template
from microtune.project.linux_status import ProcessorStatus, processor_status
from microtune.project.template import Template
from microtune.toolchain.processor import processor_name

_log = logging.getLogger(__name__)
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Connection:
    """A module that is on a device and ready to run."""

    session: Session
    conditions: Conditions
    project: GeneratedProject
    tick_scale: float = 1.0
    chip_setup: ChipSetup | None = None

    def time(self, program: int, step: int | None, number: int, timeout: float) -> Timing:
        timing = self.session.run(program, step, number, timeout)
        seconds = timing.seconds * self.tick_scale
        return replace(timing, ticks=self.cycles(timing.ticks), seconds=seconds)

    def cycles(self, ticks: float) -> float:
        """From the device's own ticks, where it counts cycles or instructions."""
        ticks, greeting = ticks * self.tick_scale, self.session.greeting
        if self.conditions.timing == "cycles" and greeting.clock_hz:
            ticks *= greeting.clock_hz / greeting.tick_hz  # Its timer may be slower than its core.
        return ticks


class AutoTvmModuleLoader:
    """Called with a module, it is a context manager that yields a `Connection`.

    As many threads as `capacity` may call it at once. The option `serial_number` can list several
    boards, with commas between. `project_dir` keeps the project, and `use_existing` takes over one
    that is already there.
    """

    reconnections = 0  # How often work should be tried again after its device is lost.

    def __init__(
        self,
        template_project_dir: AnyPath,
        project_options: Mapping[str, Any] | None = None,
        project_dir: AnyPath | None = None,
        use_existing: bool = False,
    ) -> None:
        self._template_folder = template_project_dir
        options = dict(project_options or {})
        self._device_options = [
            options | {"serial_number": number} for number in serial_numbers(options)
        ] or [options]
        self._templates = [
            open_template(template_project_dir, each) for each in self._device_options
        ]
        self.template: Template[Any] = self._templates[0]
        self.board = self.template.board
        self.flashes = 0
        self._project_dir, self._use_existing = project_dir, use_existing
        self._projects: dict[int, GeneratedProject] = {}
        self._free: queue.LifoQueue[int] | None = None
        self._resources = ExitStack()
        self._starting = threading.Lock()
        self._quiet = _QuietTimes()
        self._has_warned = False
        self._interrupted = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the boards, and delete the temporary projects."""
        self._resources.close()
        self._projects.clear()
        self._free = None

    def interrupt(self) -> None:
        """Make the threads that are using a device give up. The loader is then of no more use."""
        self._interrupted.set()

    @property
    def capacity(self) -> int:
        if self._project_dir:
            return 1
        if self.template.is_attached:
            return len(self._templates)
        return 1 if self.template.has_slow_builds else core_count()

    @property
    def prefers_full_images(self) -> bool:
        """Whether each load is costly: flashing wears the chip, and Zephyr links slowly."""
        return self.template.timing == "cycles" or self.template.has_slow_builds

    def check(self) -> None:
        """Raise one error that lists all that is missing."""
        problems = list(
            {str(found): found for each in self._templates for found in each.problems()}.values()
        )
        # If it cannot be done at all, do not also list the missing tools.
        if hopeless := [problem for problem in problems if isinstance(problem, InputError)]:
            raise hopeless[0]
        if len(problems) > 1:
            listed = "\n".join("- " + str(problem).replace("\n", "\n  ") for problem in problems)
            raise MicrotuneError(f"{len(problems)} things are missing:\n{listed}")
        if problems:
            raise problems[0]

    @contextmanager
    def __call__(self, module: Module) -> Iterator[Connection]:
        with self.project_for(module) as project:
            with self._quiet.building():
                project.build()
            with (
                self._quiet.timing(project.template.timing == "wall"),
                self._connect(project) as connection,
            ):
                yield connection

    def persist(self, work: Callable[[], _Result]) -> _Result:
        """Do work that uses a device, and again for as long as a lost device may come back."""
        for _ in range(self.reconnections):
            with suppress(DeviceError):
                return work()
        return work()

    @contextmanager
    def project_for(self, module: Module) -> Iterator[GeneratedProject]:
        """A project that holds the module, not yet built, which no other thread is using."""
        free = self._start()
        slot = free.get()
        try:
            options = self._device_options[slot % len(self._device_options)]
            if slot not in self._projects and self._project_dir and self._use_existing:
                self._projects[slot] = GeneratedProject.from_directory(self._project_dir, options)
            if slot in self._projects:
                self._projects[slot].replace_model(module)
            else:
                folder = self._project_dir or self._folder / str(slot)
                self._projects[slot] = generate_project(
                    self._template_folder, module, folder, options
                )
            yield self._projects[slot]
        finally:
            free.put(slot)

    def _start(self) -> queue.LifoQueue[int]:
        with self._starting:
            if self._free is None:
                self.check()
                for template in self._templates:
                    self._resources.enter_context(template.reserve())
                temporary = tempfile.TemporaryDirectory(prefix="mt", ignore_cleanup_errors=True)
                self._folder = Path(self._resources.enter_context(temporary))
                self._free = queue.LifoQueue()
                for slot in reversed(range(self.capacity)):
                    self._free.put(slot)
            return self._free

    @contextmanager
    def _connect(self, project: GeneratedProject) -> Iterator[Connection]:
        template = project.template
        with ExitStack() as resources:
            session = self._flash_and_greet(project, resources)
            connection = self._connection(project, session, describe(template), template.tick_scale)
            yield replace(connection, chip_setup=template.chip_setup())
        if template.timing == "wall":
            self._warn_of_throttling(processor_status())

    def _flash_and_greet(self, project: GeneratedProject, resources: ExitStack) -> Session:
        """A blank STM32L4 may stay in its ROM bootloader after its first flash, so it gets two."""
        is_flashed = project.template.timing == "cycles"
        for _ in range(2):
            project.flash()
            self.flashes += 1
            try:
                session = Session(project.transport(), interrupted=self._interrupted)
                return resources.enter_context(session)
            except NoReplyError:
                if not is_flashed:
                    raise
        raise NoReplyError(
            f"The {self.board.name} timed out: it gives no answer, though it was flashed twice.",
            "Power it off and on, since a chip that was blank may stay in its bootloader until"
            " then. If it is still silent, check --port and --baud.",
        )

    def _connection(
        self, project: GeneratedProject, session: Session, known: Conditions, tick_scale: float
    ) -> Connection:
        greeting, expected = session.greeting, self.board.clock_hz
        if expected and greeting.clock_hz and abs(greeting.clock_hz / expected - 1) > 0.001:
            raise DeviceError(
                f"The board runs at {greeting.clock_hz / 1e6:g} MHz, and its profile says"
                f" {expected / 1e6:g} MHz.",
                "Make the profile's `clock` agree with the PLL settings in its Zephyr overlay, or"
                " with its Arduino menu options.",
            )
        reported = {
            name: getattr(greeting, name)
            for name in ("clock_hz", "wait_states", "prefetch", "flash_banks")
        }
        return Connection(session, known.model_copy(update=reported), project, tick_scale)

    def _warn_of_throttling(self, status: ProcessorStatus) -> None:
        if status.is_throttled and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "The Pi has been throttled, so its times are unreliable. Check its supply and"
                " cooling."
            )


def serial_numbers(options: Mapping[str, Any]) -> list[str]:
    return list(dict.fromkeys(str(options.get("serial_number") or "").replace(",", " ").split()))


def describe(template: Template[Any]) -> Conditions:
    """The conditions that are known before the firmware's greeting."""
    is_wall = template.timing == "wall"
    return Conditions(
        board=template.board.name,
        cpu=template.board.cpu.name,
        processor=processor_name() if is_wall else None,
        measured_on=template.measured_on,
        timing=template.timing,
        timing_revision=template.timing_revision,
        setup=template.setup_digest,
        takes_interrupts=template.takes_interrupts,
        compiler=template.compiler,
        governor=processor_status().governor if is_wall else None,
    )


class _QuietTimes:
    """Builds may overlap each other, but a wall-clock timing has the computer to itself."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._builds = 0

    @contextmanager
    def building(self) -> Iterator[None]:
        with self._changed:
            self._builds += 1
        try:
            yield
        finally:
            with self._changed:
                self._builds -= 1
                self._changed.notify_all()

    @contextmanager
    def timing(self, is_sensitive: bool) -> Iterator[None]:
        with ExitStack() as held:
            if is_sensitive:
                held.enter_context(self._changed)
                self._changed.wait_for(lambda: not self._builds)
            yield
