"""`microtune project`: the steps that a run takes, one at a time."""

from pathlib import Path
from typing import Annotated

import typer

from microtune.cli import groups
from microtune.cli import options as shared
from microtune.cli.options import device_from, limits_from, template_options, value
from microtune.cli.output import show
from microtune.errors import InputError

app = typer.Typer(
    help="Create, build and flash a firmware project.", no_args_is_help=True, rich_markup_mode=None
)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder.")]


@app.command()
@groups.takes(groups.MODEL, groups.STREAM, groups.FIRMWARE)
def create(
    context: typer.Context,
    model: shared.Model,
    board: shared.BoardName,
    out: Annotated[Path, value("DIR", "A new or empty folder.")],
    log: shared.Log = None,
    untuned: shared.Untuned = False,
    require_tuned: shared.RequireTuned = False,
    name: shared.Name = None,
    max_ram: shared.MaxRam = None,
    max_flash: shared.MaxFlash = None,
    io_in_arena: shared.IoInArena = False,
    yield_every: shared.YieldEvery = None,
) -> None:
    """Generate a project around a model."""
    device, limits = device_from(context.params), limits_from(context.params)
    from microtune.jobs.builds import choose_build
    from microtune.program.harness import model_module
    from microtune.project.generated import generate_project

    chosen = choose_build(
        model,
        device.profile,
        log=log,
        untuned=untuned,
        name=name,
        limits=limits,
        require_tuned=require_tuned,
        **shared.model_options_from(context.params),
    )
    generate_project(
        device.template_folder, model_module(chosen.build.library), out, device.project_options
    )
    show([f"Created {out}. Next: microtune project build {out}"])


@app.command()
def build(
    context: typer.Context,
    folder: Folder,
    toolchain: shared.Toolchain = None,
    project_option: shared.ProjectOptions = None,
) -> None:
    """Compile a project's firmware."""
    from microtune.project.generated import GeneratedProject

    project = GeneratedProject.from_directory(folder, template_options(context.params))
    project.build()
    show([f"Built {project.template.image}"])


@app.command()
def flash(
    context: typer.Context,
    folder: Folder,
    hardware: shared.Hardware = False,
    serial_number: shared.SerialNumbers = None,
    port: shared.Port = None,
    flasher: shared.Flasher = None,
    pack: shared.Pack = None,
    project_option: shared.ProjectOptions = None,
) -> None:
    """Write a project's firmware to a real board."""
    from microtune.jobs.device import hardware_is_requested, requested_serial_number
    from microtune.project.generated import GeneratedProject

    options = {
        "hardware": hardware or hardware_is_requested(),
        **requested_serial_number(),
        **template_options(context.params),
    }
    if "," in options.get("serial_number", ""):
        raise InputError(
            "A project is flashed to one board at a time.", "Give one --serial-number."
        )
    project = GeneratedProject.from_directory(folder, options)
    project.flash()
    if project.template.timing == "cycles":
        show([f"Flashed {project.template.image}"])
    else:
        show(
            [
                "Nothing was flashed: a process or an emulator needs no flashing. For a real"
                " board, give --hardware."
            ]
        )
