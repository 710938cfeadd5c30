"""From trials to records: many candidates go in one image, and each is tried on a device."""

import math
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from microtune.errors import (
    BuildError,
    DeviceError,
    ProgramError,
    ProgramTimeoutError,
    VerificationError,
)
from microtune.model.graph import Node, Tensor
from microtune.planning.task import Task
from microtune.program.call import Call
from microtune.program.harness import trial_module
from microtune.program.module import Program
from microtune.project.conditions import Conditions
from microtune.project.loader import AutoTvmModuleLoader, Connection
from microtune.tuning.log import Record
from microtune.tuning.trial import Measured, Repeats, Trial, expected_outputs, run_trial

Report = Callable[[Record], None]

_BATCH, _FULL_BATCH = 16, 64
_SILENCES = 3


class Runner:
    """Gets candidates onto the loader's devices, `batch` to an image, and checks and times each."""

    def __init__(
        self,
        module_loader: AutoTvmModuleLoader,
        number: int = Repeats.number,
        repeat: int = Repeats.repeat,
        timeout: float = Repeats.timeout,
        batch: int | None = None,
    ) -> None:
        self.module_loader = module_loader
        self.repeats = Repeats(number, repeat, timeout)
        self._batch = batch or (_FULL_BATCH if module_loader.prefers_full_images else _BATCH)
        self._expected: dict[Task, np.ndarray] = {}
        self._conditions: Conditions | None = None

    @property
    def conditions(self) -> Conditions:
        """The device is asked once, which also shows that an image builds and boots."""
        if not self._conditions:
            copy = Node(
                "RESHAPE", (Tensor("input", (4,), "int8"),), (Tensor("output", (4,), "int8"),)
            )
            with self.module_loader(
                trial_module([Call.of(copy)], self.module_loader.board.target)
            ) as connection:
                self._conditions = connection.conditions
        return self._conditions

    def run(self, trials: Sequence[Trial], report: Report) -> None:
        """Report a record for each trial, from this thread and in order, as soon as it ends."""
        self.conditions  # noqa: B018 (a broken set-up must not be blamed on the candidates)
        if new := [
            task
            for task in dict.fromkeys(trial.task for trial in trials)
            if task not in self._expected
        ]:
            self._expected |= expected_outputs(new)
        stop = threading.Event()
        images = [_Image(batch, stop) for batch in self._batches(trials)]
        pool = ThreadPoolExecutor(self.module_loader.capacity)
        try:
            for image in images:
                pool.submit(self._work_on, image)
            for image in images:
                for record in image.records():
                    report(record)
        except KeyboardInterrupt:
            self.module_loader.interrupt()
            # Ctrl-C also reaches compilers and devices, so a failure now is not the candidate's.
            for record in (
                record for image in images for record in image.waiting() if not record.error
            ):
                report(record)
            raise
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)

    @property
    def _flash_bytes(self) -> int:
        loader = self.module_loader
        return (loader.board.flash_bytes or 2**25) - loader.template.runtime_flash_bytes

    def _batches(self, trials: Sequence[Trial]) -> Iterator[list[Trial]]:
        loader = self.module_loader
        images = loader.capacity * math.ceil(len(trials) / self._batch / loader.capacity)
        room = self._flash_bytes
        # Code that will ship in tightly coupled memory has to be measured there.
        code_room = 0.9 * (loader.board.target.memory.code_tcm_bytes or math.inf)
        batch: list[Trial] = []
        for trial in trials:
            code_bytes = sum(
                part.code_bytes for each in (*batch, trial) for part in each.call.parts
            )
            is_full = len(batch) >= len(trials) / images or code_bytes > code_room
            if batch and (is_full or sum(each.call.flash_bytes for each in (*batch, trial)) > room):
                yield batch
                batch = []
            batch.append(trial)
        if batch:
            yield batch

    def _work_on(self, image: "_Image") -> None:
        pending = list(image.trials)
        try:
            self.module_loader.persist(lambda: self._measure(pending, len(pending), image))
        except BaseException as error:
            image.results.put(error)

    def _measure(self, pending: list[Trial], count: int, image: "_Image") -> None:
        """Try the first `count`. Each leaves `pending` as it ends, so a retry repeats none."""
        if not count or image.stop.is_set():
            return
        loader = self.module_loader
        calls = [trial.call for trial in pending[:count]]
        spills = calls[0].flash_bytes > self._flash_bytes and loader.template.maps_external_flash
        external = loader.board.external_flash if spills else None
        module = trial_module(calls, loader.board.target, external)
        try:
            with loader(module) as connection:
                for number, program in enumerate(module.programs):
                    if image.stop.is_set():
                        return
                    outcome = self._try(connection, number, program, pending[0])
                    image.results.put(pending.pop(0).record(connection.conditions, outcome))
        except BuildError as error:
            if count == 1:
                image.results.put(pending.pop(0).record(self.conditions, error.problem))
            else:  # Halve the image until the candidate at fault is alone in it.
                self._measure(pending, count // 2, image)
                self._measure(pending, count - count // 2, image)

    def _try(
        self, connection: Connection, number: int, program: Program, trial: Trial
    ) -> Measured | str:
        """A failure counts only after a reset, since an earlier candidate may have corrupted
        memory."""
        is_fresh, silences = number == 0, 0
        while True:
            try:
                return run_trial(
                    connection, number, program, self._expected[trial.task], self.repeats
                )
            except ProgramTimeoutError as error:
                return f"{error.problem} {error.remedy}"
            except (DeviceError, ProgramError, VerificationError) as error:
                connection.session.restart()  # If this fails too, the device is at fault.
                # A timeout may be the link's fault, unless it happens every time.
                silences += isinstance(error, DeviceError)
                if is_fresh and (silences >= _SILENCES or not isinstance(error, DeviceError)):
                    return error.problem
                is_fresh = True


@dataclass
class _Image:
    trials: list[Trial]
    stop: threading.Event
    results: queue.SimpleQueue[Record | BaseException] = field(default_factory=queue.SimpleQueue)

    def records(self) -> Iterator[Record]:
        for _ in self.trials:
            while True:
                try:  # On Windows, only a wait with a deadline lets Ctrl-C through.
                    result = self.results.get(timeout=0.2)
                    break
                except queue.Empty:
                    continue
            if isinstance(result, BaseException):
                raise result
            yield result

    def waiting(self) -> Iterator[Record]:
        while not self.results.empty():
            if isinstance(result := self.results.get(), Record):
                yield result
