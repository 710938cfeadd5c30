"""The commands put together, and how a failure ends the program."""

import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

from microtune.cli import accuracy, boards, farm, logs, models, probes, projects
from microtune.cli.output import complain, set_up_output
from microtune.errors import MicrotuneError
from microtune.version import __version__

app = typer.Typer(
    help="Tune a neural network for a microcontroller, and ship it as an exact C library.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    models.run,
    models.profile,
    models.tradeoffs,
    models.export,
    models.inspect,
    models.compare,
    accuracy.quantize,
    accuracy.evaluate,
    boards.boards,
    probes.detect,
    probes.restore,
    boards.doctor,
    boards.calibrate,
):
    app.command()(command)
for service in (farm.serve, farm.tracker, farm.devices):
    app.command()(service)
app.add_typer(projects.app, name="project")
app.add_typer(logs.app, name="log")

_VERBOSE = ("--verbose", "-v")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"microtune {__version__}")
        raise typer.Exit


def _show_cmake_file(asked: bool) -> None:
    if asked:
        print(Path(__file__).parents[1].joinpath("exports", "cmake", "microtune.cmake").as_posix())
        raise typer.Exit


@app.callback()
def _common(
    verbose: Annotated[
        bool,
        typer.Option(*_VERBOSE, help="Show tools' commands, and tracebacks. It can go anywhere."),
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
    cmake_file: Annotated[
        bool,
        typer.Option(
            "--cmake-file", callback=_show_cmake_file, help="Show the path of the CMake build rule."
        ),
    ] = False,
) -> None:
    """`main` has already taken --verbose out."""


def main() -> None:
    arguments = [word for word in sys.argv[1:] if word not in _VERBOSE]
    is_verbose = len(arguments) < len(sys.argv[1:])
    set_up_output(is_verbose)
    try:
        app(arguments, prog_name="microtune")
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if is_verbose:
            traceback.print_exc()
        complain(_explained(error))
        sys.exit(error.exit_status if isinstance(error, MicrotuneError) else 1)


def _explained(error: Exception) -> str:
    if isinstance(error, MicrotuneError):
        return str(error)
    if isinstance(error, OSError):
        return (
            f"{error.filename or 'A file'}: {error.strerror or error}.\n"
            "Check the path, its permissions, and the free space."
        )
    return (
        f"{type(error).__name__}: {error}\n"
        "This is a fault in microtune. Please report it, with the output of --verbose."
    )
