"""The commands that take a model."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from microtune.boards.units import parse_seconds
from microtune.cli import groups
from microtune.cli import options as shared
from microtune.cli.options import device_from, flag, input_options_from, limits_from, value
from microtune.cli.output import show, show_json
from microtune.errors import MicrotuneError, ModelError

_TUTORIAL_NAME = "conv2d"


@groups.takes(groups.MODEL, groups.STREAM, groups.FIRMWARE, groups.TRACKER)
def run(
    context: typer.Context,
    board: shared.BoardName,
    model: Annotated[
        Path | None,
        typer.Argument(
            metavar="[MODEL]", help="Without one, the convolution of microTVM's tutorial."
        ),
    ] = None,
    trials: Annotated[
        int | None,
        value("N", "For each task, counting those in the log. By default it adapts.", min=0),
    ] = None,
    seed: Annotated[
        int, value("N", "Makes an emulated run repeat exactly; 0 by default.", min=0)
    ] = 0,
    out: Annotated[
        Path | None, value("DIR", "By default, microtune-out/NAME-BOARD. A log there is resumed.")
    ] = None,
    name: shared.Name = None,
    as_json: shared.Json = False,
    tuner: Annotated[
        str, value("WORD", "evolutionary (the default), random or grid.")
    ] = "evolutionary",
    batch: Annotated[
        int | None, value("N", "Candidates in each image; 1 flashes each alone.", min=1)
    ] = None,
    timeout: shared.Timeout = 60.0,
    hop_time: shared.HopTime = None,
    max_ram: shared.MaxRam = None,
    max_flash: shared.MaxFlash = None,
    io_in_arena: shared.IoInArena = False,
    yield_every: shared.YieldEvery = None,
    hardware: shared.Hardware = False,
) -> None:
    """Tune a model, verify it, time it, and leave a C library."""
    device, limits = device_from(context.params), limits_from(context.params)
    from microtune.cli.progress import TerminalProgress
    from microtune.jobs import run as job
    from microtune.jobs.builds import library_name
    from microtune.report.terminal import run_summary

    name = name if model or name is not None else _TUTORIAL_NAME
    folder, search = (
        job.output_folder(library_name(model, name), device.profile.name, out),
        job.Search(trials, seed, tuner, batch, timeout),
    )
    try:
        with TerminalProgress() as progress:
            report = job.run(
                model or _tutorial(),
                device,
                out=folder,
                name=name,
                search=search,
                limits=limits,
                progress=progress,
                **shared.model_options_from(context.params),
            )
    except KeyboardInterrupt:
        print(
            f"Interrupted. The finished trials are in {folder / 'tuning.jsonl'}.\n"
            "Run the same command to resume.",
            file=sys.stderr,
        )
        raise typer.Exit(130) from None
    show_json(report) if as_json else show(["", *run_summary(report, folder)])


def _tutorial() -> object:
    from microtune.frontend.tutorial import tutorial_convolution

    return tutorial_convolution()


@groups.takes(groups.MODEL, groups.STREAM, groups.SAMPLES, groups.FIRMWARE, groups.TRACKER)
def profile(
    context: typer.Context,
    model: shared.Model,
    board: shared.BoardName,
    log: shared.Log = None,
    untuned: shared.Untuned = False,
    require_tuned: shared.RequireTuned = False,
    inputs: Annotated[list[Path] | None, value("FILE", shared.INPUTS_HELP)] = None,
    outputs: Annotated[
        Path | None, value("FILE", "Save the device's outputs: .npy, .npz, .csv or raw.")
    ] = None,
    max_time: Annotated[
        str | None, value("TIME", "Exit with status 1 if a run takes longer, such as 30ms.")
    ] = None,
    as_json: shared.Json = False,
    timeout: shared.Timeout = 60.0,
    hop_time: shared.HopTime = None,
    max_ram: shared.MaxRam = None,
    max_flash: shared.MaxFlash = None,
    io_in_arena: shared.IoInArena = False,
    yield_every: shared.YieldEvery = None,
    hardware: shared.Hardware = False,
) -> None:
    """Verify and time one build, without tuning."""
    allowed = None if max_time is None else parse_seconds(max_time)
    device, limits = device_from(context.params), limits_from(context.params)
    from microtune.jobs.profile import profile as job
    from microtune.report.rows import duration
    from microtune.report.terminal import profile_summary

    result = job(
        model,
        device,
        log=log,
        untuned=untuned,
        inputs=inputs or (),
        input_options=input_options_from(context.params),
        outputs=outputs,
        limits=limits,
        require_tuned=require_tuned,
        **shared.model_options_from(context.params),
        timeout=timeout,
    )
    show_json(result) if as_json else show(profile_summary(result))
    if allowed is not None and result.conditions.timing == "meaningless":
        raise MicrotuneError(
            f"--max-time cannot be checked on the {result.timing}.",
            "Profile on the board.",
        )
    if allowed is not None and result.time_us > 1e6 * allowed:
        raise MicrotuneError(
            f"A run takes {duration(result.time_us)}, and --max-time allows"
            f" {duration(1e6 * allowed)}."
        )


@groups.takes(groups.MODEL, groups.STREAM)
def tradeoffs(
    context: typer.Context,
    model: shared.Model,
    board: shared.BoardName,
    log: shared.Log = None,
    io_in_arena: shared.IoInArena = False,
    yield_every: shared.YieldEvery = None,
    as_json: shared.Json = False,
    timeout: shared.Timeout = 60.0,
    toolchain: shared.Toolchain = None,
) -> None:
    """Show what each amount of RAM buys in time, and the --max-ram that selects it."""
    device = device_from(context.params)
    from microtune.cli.progress import TerminalProgress
    from microtune.jobs.tradeoffs import tradeoffs as job
    from microtune.report.terminal import tradeoffs_summary

    with TerminalProgress() as progress:
        found = job(
            model,
            device,
            log=log,
            io_in_arena=io_in_arena,
            yield_every=yield_every,
            timeout=timeout,
            progress=progress,
            **shared.model_options_from(context.params),
        )
    show_json(found) if as_json else show(tradeoffs_summary(found))


@groups.takes(groups.MODEL, groups.STREAM)
def export(
    context: typer.Context,
    model: shared.Model,
    board: shared.BoardName,
    out: Annotated[Path, value("DIR", "Where the files go.")],
    log: shared.Log = None,
    untuned: shared.Untuned = False,
    require_tuned: shared.RequireTuned = False,
    name: shared.Name = None,
    format: Annotated[
        str, value("WORD", "c (the default), zephyr, mlf, arduino, esp-idf or cmsis-pack.")
    ] = "c",
    max_ram: shared.MaxRam = None,
    max_flash: shared.MaxFlash = None,
    io_in_arena: shared.IoInArena = False,
    yield_every: shared.YieldEvery = None,
    caller_arena: Annotated[
        bool, flag("--caller-arena", "Take the arena from NAME_set_arena().")
    ] = False,
    arena_section: Annotated[
        str | None, value("SECTION", "The linker section for the arena.")
    ] = None,
    weights_section: Annotated[
        str | None, value("SECTION", "The linker section for the weights.")
    ] = None,
    no_verify: Annotated[
        bool, flag("--no-verify", "Do not run the code before writing it.")
    ] = False,
    as_json: shared.Json = False,
) -> None:
    """Verify a model's code on the emulator, and write it as a library for your firmware."""
    from microtune.jobs.export import export as job
    from microtune.program.library import Placement

    files = job(
        model,
        board,
        out,
        log=log,
        untuned=untuned,
        name=name,
        format=format,
        limits=limits_from(context.params),
        placement=Placement(caller_arena, arena_section, weights_section),
        verify=not no_verify,
        require_tuned=require_tuned,
        **shared.model_options_from(context.params),
    )
    readme = next(file.name for file in files if file.name.endswith("README.md"))
    wrote = f"Wrote {len(files)} files to {out}. Its {readme} shows how to use them."
    show_json(files.report) if as_json else show([wrote])


@groups.takes(groups.MODEL, groups.STREAM)
def inspect(
    context: typer.Context,
    model: shared.Model,
    board: Annotated[
        str | None, value("BOARD", "A board's name or profile. By default, every built-in board.")
    ] = None,
    yield_every: shared.YieldEvery = None,
    as_json: shared.Json = False,
) -> None:
    """Show a model's tensors and operators, and the boards that it fits."""
    from microtune.jobs.inspection import inspect_model
    from microtune.report.terminal import inspection_summary

    found = inspect_model(
        model, board, yield_every=yield_every, **shared.model_options_from(context.params)
    )
    show_json(found) if as_json else show(inspection_summary(found))
    if found.problem:
        raise ModelError(found.problem)


def compare(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="The output folders of runs.")
    ],
    html: Annotated[Path | None, value("FILE", "Write the comparison as a page too.")] = None,
    as_json: shared.Json = False,
) -> None:
    """Set runs side by side, across models, boards and limits."""
    from microtune.jobs.compare import compare as job
    from microtune.report.terminal import comparison_summary

    found = job(folders, html=html)
    page = f"Page: {html}" if html else "For a page with charts, add --html FILE."
    show_json(found) if as_json else show([*comparison_summary(found), page])
