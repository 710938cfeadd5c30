"""The main job: tune a model, verify and time its three builds, and write the results."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Unpack

import filelock

from microtune.boards.section import suggestion
from microtune.device.session import DEFAULT_TIMEOUT
from microtune.errors import DoesNotFitError, InputError, MicrotuneError
from microtune.exports.folder import OutputFolder
from microtune.exports.formats import FORMATS
from microtune.frontend.load import ModelSource
from microtune.frontend.options import ModelOptions
from microtune.jobs.bench import Result, bench
from microtune.jobs.builds import library_name, name_source
from microtune.jobs.device import Device
from microtune.jobs.loading import load_for
from microtune.jobs.progress import Progress
from microtune.jobs.summary import BestTimes, common_fields, emulator_error
from microtune.jobs.tradeoffs import estimated_tradeoffs
from microtune.planning.chain_task import config_in
from microtune.planning.limits import Limits
from microtune.planning.planner import Plan, prepare, untuned_build
from microtune.planning.problem import Build
from microtune.planning.task import Task
from microtune.program.library import Placement
from microtune.project.generated import AnyPath
from microtune.project.loader import AutoTvmModuleLoader
from microtune.report.html import report_page
from microtune.report.schema import Budget, Report, Trials
from microtune.tuning.applying import warn_of_other_lines
from microtune.tuning.costs import build_id, tuned_build
from microtune.tuning.history import History, trust
from microtune.tuning.log import (
    Record,
    append_records,
    prepare_for_appending,
    set_rejected,
)
from microtune.tuning.measure import Runner
from microtune.tuning.trial import Trial
from microtune.tuning.tuners import TUNERS, TrialBudget, adaptive_budgets, tune
from microtune.verify.cases import References

_TRIALS_WHERE_TIME_MEANS_NOTHING = 2
_LOG = "tuning.jsonl"


@dataclass(frozen=True)
class Search:
    trials: int | None = None  # For each task, counting those in the log. None adapts.
    seed: int = 0
    tuner: str = "evolutionary"
    batch: int | None = None  # Candidates in each image.
    timeout: float = DEFAULT_TIMEOUT  # Seconds, for one candidate.

    def __post_init__(self) -> None:
        if self.tuner not in TUNERS:
            raise InputError(f"There is no tuner {self.tuner!r}. {suggestion(self.tuner, TUNERS)}")


def output_folder(name: str, board: str, out: AnyPath | None) -> Path:
    return Path(out) if out is not None else Path("microtune-out", f"{name}-{board}")


def run(
    model: ModelSource,
    device: Device,
    *,
    out: AnyPath | None = None,
    name: str | None = None,
    search: Search | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
    **model_options: Unpack[ModelOptions],
) -> Report:
    """Leaves the log, the reports and library/ in `out`. A log that is there is resumed."""
    source = name_source(model, name)
    name, progress, board = library_name(model, name), progress or Progress(), device.profile
    folder = output_folder(name, board.name, out)
    graph, search = load_for(model, board, **model_options), search or Search()
    with device.loader() as loader:
        if device.uses_hardware:
            loader.check()
        progress.stage("Choosing a first guess")
        plan = prepare(graph, board, limits, name)
        loader.template.check_external_flash(plan.first_guess.library.places.external_bytes)
        loader.check()
        with _exclusively(folder):
            reports, library = (
                OutputFolder(folder, "report"),
                OutputFolder(folder / "library", name, source),
            )
            reports.check(dict.fromkeys(("report.json", "report.html")))
            generated = FORMATS["c"](plan.first_guess.library, graph, Placement())
            library.check(dict.fromkeys(generated))
            job = _Run(plan, loader, search, progress)
            report, tuned = job.carry_out(folder / _LOG)
            library.write(FORMATS["c"](tuned.library, graph, Placement()))
            reports.write(
                {
                    "report.json": report.model_dump_json(indent=1) + "\n",
                    "report.html": report_page(report),
                }
            )
    return report


@contextmanager
def _exclusively(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".microtune.lock")
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(
            f"Another run is using {folder}.", "Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot use {folder} as the output folder: {error.strerror}.", "Choose another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()


class _Run:
    def __init__(
        self, plan: Plan, loader: AutoTvmModuleLoader, search: Search, progress: Progress
    ) -> None:
        self._plan, self._loader, self._search, self._progress = plan, loader, search, progress
        self._board, self._name = plan.problem.room.board, plan.problem.name
        self._runner = Runner(loader, timeout=search.timeout, batch=search.batch)
        self._notes: list[str] = []

    def carry_out(self, log_path: Path) -> tuple[Report, Build]:
        plan, stored = self._plan, prepare_for_appending(log_path)
        references = References(plan.imported)
        self._progress.stage("Building the runtime, and starting the device")
        conditions = self._runner.conditions
        history = History(stored.records, self._board.name, conditions)
        warn_of_other_lines(stored)
        trials = self._tune(history, log_path, stored.records)

        self._progress.stage("Verifying and timing the three builds")
        history = History(stored.records, self._board.name, conditions)
        tuned = tuned_build(plan, history)
        if not self._can_load(tuned):
            self._notes.append(
                "The log's winners need the external flash, so the library is the first guess."
            )
            tuned = plan.first_guess
        untuned, first, best = self._bench_all(tuned, references)
        is_slower = trust(conditions) > 0 and best.report.time_us > first.report.time_us
        if ((name := build_id(plan, tuned, history)) in stored.rejected) != is_slower:
            set_rejected(log_path, stored.rejected ^ {name})
        if is_slower:
            self._notes.append(
                "The log's winners were no faster as a whole, so the library is the first guess."
            )
            tuned, best = plan.first_guess, first
        self._check_limits(best)
        report = Report(
            untuned=untuned.report if untuned else None,
            first_guess=first.report,
            tuned=best.report,
            trials=trials.model_copy(update={"images": self._loader.flashes}),
            emulator_error=emulator_error([*stored.records, *self._emulated_twins(tuned)]),
            budget=Budget(**asdict(plan.problem.room.limits)),
            estimated_tradeoffs=estimated_tradeoffs(plan, first.report.time_us),
            **common_fields(self._name, self._board, best, references, self._notes),
        )
        return report, best.build

    def _can_load(self, build: Build) -> bool:
        return self._loader.template.maps_external_flash or not build.library.places.external_bytes

    def _tune(self, history: History, log_path: Path, records: list[Record]) -> Trials:
        """New records are added to the log and to `records`."""
        start, tasks, search = time.monotonic(), self._plan.tasks, self._search
        count = search.trials
        if count is None and self._runner.conditions.timing == "meaningless":
            count = _TRIALS_WHERE_TIME_MEANS_NOTHING
        budgets = adaptive_budgets(tasks)
        if count is not None:
            budgets = dict.fromkeys(tasks, TrialBudget(count, count))
        tuners = {
            TUNERS[search.tuner](task, search.seed): budget for task, budget in budgets.items()
        }
        best, new = BestTimes(tasks), list[Record]()
        for tuner in tuners:
            tuner.resume(history, self._runner.conditions)
        reused = [record for tuner in tuners for record in tuner.records.values()]
        for record in reused:
            best.add(record)
        limits = self._plan.problem.room.limits
        held_to = {"max_ram": limits.max_ram, "max_flash": limits.max_flash}

        def left() -> int:
            return sum(tuner.trials_left(budget) for tuner, budget in tuners.items())

        def keep(task: Task, record: Record) -> None:
            record = record.model_copy(update={k: v for k, v in held_to.items() if v})
            append_records(log_path, [record])
            new.append(record)
            best.add(record)
            self._progress.trials(len(new), len(new) + left(), best.total_us)

        resumed = f", after {len(reused)} from the log" if reused else ""
        planned = f"at least {left()}" if count is None else left()
        self._progress.stage(
            f"Tuning {len(tasks)} task{'s' * (len(tasks) != 1)}: {planned} trials{resumed}"
        )
        append_records(log_path, [])
        tune(tuners, self._runner, [keep])
        records += new
        if failures := [record.error for record in new if record.error]:
            self._notes.append(
                f"{len(failures)} trials failed, and are in the log. The first: {failures[0]}"
            )
        seconds = round(time.monotonic() - start, 2)
        return Trials(
            measured=len(new),
            reused=len(reused),
            failed=len(failures),
            seconds=seconds,
            images=0,
            best_us=best.curve,
        )

    def _bench_all(
        self, tuned: Build, references: References
    ) -> tuple[Result | None, Result, Result]:
        plan, timeout = self._plan, self._search.timeout

        def plain() -> Result | None:
            with suppress(DoesNotFitError):
                build = untuned_build(plan.imported, self._board, Limits(), self._name)
                if self._can_load(build):
                    return bench(build, self._loader, references, timeout, cases=1)  # It is slow.
            self._notes.append("The untuned build does not fit the board.")
            return None

        pool = ThreadPoolExecutor(self._loader.capacity)
        try:
            untuned = pool.submit(plain)
            first = best = pool.submit(bench, plan.first_guess, self._loader, references, timeout)
            if tuned.configs != plan.first_guess.configs:
                best = pool.submit(bench, tuned, self._loader, references, timeout)
            return untuned.result(), first.result(), best.result()
        except BaseException:
            self._loader.interrupt()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _check_limits(self, result: Result) -> None:
        """The planner used estimated sizes. This checks the measured ones against the limits."""
        limits, report = self._plan.problem.room.limits, result.report
        for kind, size, limit in (
            ("RAM", report.ram_bytes, limits.max_ram),
            ("flash", report.flash_bytes, limits.max_flash),
        ):
            if limit and size > limit:
                raise DoesNotFitError(
                    f"With this compiler the library needs {size:,} bytes of {kind}, and the"
                    f" limit is {limit:,}.",
                    f"Give a limit {size - limit:,} bytes lower to get a smaller build, or raise"
                    " it.",
                )

    def _emulated_twins(self, tuned: Build) -> list[Record]:
        """After a hardware run, the winners on the emulator, to show how far off it is."""
        board, twins = self._board, list[Record]()
        if self._runner.conditions.timing == "cycles" and board.emulator and self._plan.tasks:
            toolchain = {"toolchain": self._loader.template.options.toolchain}
            trials = [Trial.of(task, config_in(tuned, task.nodes[0])) for task in self._plan.tasks]
            try:
                with Device(
                    board, "baremetal", hardware=False, options=toolchain
                ).loader() as emulator:
                    Runner(emulator).run(trials, twins.append)
            except MicrotuneError as error:
                self._notes.append(
                    f"The emulator could not be compared with the board: {error.problem}"
                )
        return twins
