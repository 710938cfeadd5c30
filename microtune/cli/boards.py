"""The commands about boards and this computer's tools."""

from typing import Annotated

import typer

from microtune.boards.catalog import list_boards
from microtune.cli import options as shared
from microtune.cli.options import device_from, value
from microtune.cli.output import show, show_json
from microtune.errors import MicrotuneError
from microtune.report.tables import table


def boards(as_json: shared.Json = False) -> None:
    """List the built-in boards, and how far each has been verified."""
    if as_json:
        keys = (
            "name",
            "aliases",
            "description",
            "clock_hz",
            "ram_bytes",
            "flash_bytes",
            "templates",
            "verified",
        )
        return show_json(
            [
                {key: getattr(board, key) for key in keys} | {"cpu": board.cpu.name}
                for board in list_boards()
            ]
        )
    listing = table("Board", "CPU", "Verified", "MHz", "RAM", "Flash", text_columns=3)
    for board in list_boards():
        sizes = (
            f"{size // 1024}K" if size else "" for size in (board.ram_bytes, board.flash_bytes)
        )
        listing.add_row(
            board.name,
            board.cpu.name,
            board.verified,
            f"{board.clock_hz / 1e6:g}" if board.clock_hz else "",
            *sizes,
        )
    return show([listing])


def doctor(
    context: typer.Context,
    board: Annotated[
        str, value("BOARD", "By default, nucleo_l4r5zi.", envvar="TVM_MICRO_BOARD")
    ] = "nucleo_l4r5zi",
    hardware: Annotated[
        bool, shared.flag("--hardware", "Look for a real board and a flasher. Nothing is flashed.")
    ] = False,
    template: shared.Template = None,
    toolchain: shared.Toolchain = None,
    serial_number: shared.SerialNumbers = None,
    port: shared.Port = None,
    baud: shared.Baud = None,
    flasher: shared.Flasher = None,
    project_option: shared.ProjectOptions = None,
) -> None:
    """Look for everything that a run on the board needs."""
    device = device_from(context.params)
    with device.loader() as loader:
        chosen = loader.template
        show(
            [
                f"{device.profile.name}, with the {chosen.name} template, measured on:"
                f" {chosen.measured_on}"
            ]
        )
        for name, check in chosen.checks().items():
            try:
                show([f"  ok       {name}: {check()}"])
            except MicrotuneError:
                show([f"  missing  {name}"])
        loader.check()
    hint = " `microtune doctor --hardware` checks for a real board." * (
        chosen.measured_on == "emulator"
    )
    show([f"Ready to run.{hint}"])
