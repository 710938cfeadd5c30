"""The commands about boards and this computer's tools."""

from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from microtune.boards.catalog import list_boards
from microtune.boards.profile import Board
from microtune.cli import groups
from microtune.cli import options as shared
from microtune.cli.options import device_from, value
from microtune.cli.output import show, show_json
from microtune.errors import MicrotuneError
from microtune.report.tables import table

_KEYS = "name aliases description clock_hz ram_bytes flash_bytes templates verified".split()
_TIMES = {"wall": "wall time", "meaningless": "no timing"}


def _timing(board: Board) -> str:
    """What a time is worth when no board is attached."""
    from microtune.jobs.device import Device

    return Device(board, hardware=False).loader().template.timing


def _size(size: int | None) -> str:
    if not size:
        return ""
    return f"{size // 1024}K" if size % 2**20 else f"{size // 2**20}M"


def boards(as_json: shared.Json = False) -> None:
    """List the built-in boards and cores, and how far each has been verified."""
    if as_json:
        return show_json(
            [
                {key: getattr(board, key) for key in _KEYS}
                | {"cpu": board.cpu.name, "timing": _timing(board)}
                for board in list_boards()
            ]
        )
    listings: dict[str, Table] = {}
    for board in list_boards():
        if board.verified not in listings:
            columns = "Board", "CPU", "Without hardware", "MHz", "RAM", "Flash"
            listings[board.verified] = table(*columns, text_columns=3)
        timing = _timing(board)
        listings[board.verified].add_row(
            board.name,
            board.cpu.name,
            _TIMES.get(timing, timing),
            f"{board.clock_hz / 1e6:g}" if board.clock_hz else "",
            _size(board.ram_bytes),
            _size(board.flash_bytes),
        )
    for verified, listing in listings.items():
        show([f"Verified: {verified}", listing, ""])
    return show(["Nothing has been run on a real board."])


@groups.takes(groups.FIRMWARE)
def doctor(
    context: typer.Context,
    board: Annotated[
        str, value("BOARD", "By default, nucleo_l4r5zi.", envvar="TVM_MICRO_BOARD")
    ] = "nucleo_l4r5zi",
    hardware: Annotated[
        bool, shared.flag("--hardware", "Look for a real board and a flasher. Nothing is flashed.")
    ] = False,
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
        and bool(device.profile.probe.usb_ids or device.profile.probe.pyocd)
    )
    show([f"Ready to run.{hint}"])


@groups.takes(groups.FIRMWARE, groups.TRACKER)
def calibrate(
    context: typer.Context,
    board: shared.BoardName,
    out: Annotated[
        Path | None, value("DIR", "By default, microtune-out/calibration-BOARD.")
    ] = None,
    as_json: shared.Json = False,
    hardware: shared.Hardware = False,
) -> None:
    """Check a board's timing model against the board, and write a corrected profile."""
    device = device_from(context.params)
    from microtune.cli.progress import TerminalProgress
    from microtune.jobs.calibrate import calibrate as job
    from microtune.jobs.calibrate import output_paths
    from microtune.report.calibration import calibration_summary

    with TerminalProgress() as progress:
        found = job(device, out=out, progress=progress)
    paths = map(str, output_paths(device.profile, out))
    show_json(found) if as_json else show(calibration_summary(found, *paths))
