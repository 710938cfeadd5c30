"""Write a model as a library, once its code has given the reference's outputs."""

import logging
from pathlib import Path
from typing import Unpack

from microtune.boards.catalog import load_board
from microtune.boards.profile import Board
from microtune.boards.section import suggestion
from microtune.device.session import DEFAULT_TIMEOUT
from microtune.errors import DoesNotFitError, InputError, MicrotuneError
from microtune.exports.folder import OutputFolder
from microtune.exports.formats import FORMATS
from microtune.frontend.load import ModelSource
from microtune.frontend.options import ModelOptions
from microtune.jobs.bench import Result, bench
from microtune.jobs.builds import BoardSource, choose_build, library_name, name_source
from microtune.jobs.device import Device
from microtune.jobs.loading import load_for
from microtune.long_steps import long_step
from microtune.planning.limits import Limits
from microtune.planning.problem import Build
from microtune.program.library import Placement
from microtune.project.generated import AnyPath
from microtune.report.schema import Export
from microtune.verify.cases import References

_log = logging.getLogger(__name__)


class ExportedFiles(list[Path]):
    """The files that were written. `report` has what `export --json` prints."""

    report: Export


class _NotRunError(Exception):
    """Why this computer cannot run the library."""


def export(
    model: ModelSource,
    board: BoardSource,
    out: AnyPath,
    *,
    log: AnyPath | None = None,
    untuned: bool = False,
    name: str | None = None,
    format: str = "c",
    limits: Limits | None = None,
    placement: Placement | None = None,
    require_tuned: bool = False,
    verify: bool = True,
    **model_options: Unpack[ModelOptions],
) -> ExportedFiles:
    """With no log, it is the first guess. Nothing is written if the code's outputs are wrong."""
    if format not in FORMATS:
        raise InputError(f"There is no format {format!r}. {suggestion(format, FORMATS)}")
    source, name = name_source(model, name), library_name(model, name)
    profile, placement = load_board(board), placement or Placement()
    graph = load_for(model, profile, **model_options)
    build = choose_build(
        graph,
        profile,
        log=log,
        untuned=untuned,
        name=name,
        limits=limits,
        require_tuned=require_tuned,
    ).build
    folder = OutputFolder(Path(out), name if format == "c" else f"{name}.{format}", source)
    with long_step("Generating the library, and its self-test"):
        files = FORMATS[format](build.library, graph, placement)
    folder.check(files)

    references, result = References(graph), None
    for note in references.notes:
        _log.warning("%s", note)
    try:
        if not verify:
            raise _NotRunError("Verifying was switched off.")
        result = _run(build, profile, references, placement)
        verdict = (
            f"Verified on {len(references.cases)} inputs against {references.held_to},"
            f" on {_place(profile, result)}."
        )
    except _NotRunError as reason:
        verdict = (
            f"The library has not been run, so its code for {profile.cpu.name} is unchecked."
            f" {reason} Call its self-test on your board."
        )
    _log.log(logging.INFO if result else logging.WARNING, "%s", verdict)
    yields = result.report.yields if result else None
    if result and yields:
        _log.info("%s", yields.sentence)
        if result.build is not build:
            files = FORMATS[format](result.build.library, graph, placement)

    notes, places = list(references.notes), build.library.places
    if places.external and places.external_bytes:
        notes.append(
            f"{places.external_bytes:,} bytes of weights are in the section"
            f" {places.external.section}. Map it to the external flash at"
            f" {places.external.start:#010x}, as the README shows."
        )
        _log.warning("%s", notes[-1])

    written = ExportedFiles(folder.write(files))
    sizes = result.report if result else build.library
    written.report = Export(
        name=name,
        board=profile.name,
        verified=result is not None,
        verdict=verdict,
        ram_bytes=sizes.ram_bytes,
        flash_bytes=sizes.flash_bytes,
        yields=yields,
        external_flash_bytes=places.external_bytes,
        files=list(map(str, written)),
        notes=notes,
    )
    return written


@long_step("Compiling the library, and running it")
def _run(build: Build, board: Board, references: References, placement: Placement) -> Result:
    """Runs on the emulator or the host. On an attached board it would replace the firmware."""
    template = "emulated" if board.cpu.is_microcontroller else "crt"
    with Device(board, template, hardware=False).loader() as loader:
        try:
            loader.check()
        except MicrotuneError as missing:
            raise _NotRunError(" ".join(str(missing).split())) from None
        try:
            return bench(
                build, loader, references, DEFAULT_TIMEOUT, caller_arena=placement.caller_arena
            )
        except DoesNotFitError:
            raise _NotRunError("It leaves no room for the test firmware.") from None


def _place(board: Board, result: Result) -> str:
    if result.conditions.measured_on != "emulator":
        return "this computer"
    return "an emulated stand-in core" if board.cpu.is_generic else f"an emulated {board.cpu.name}"
