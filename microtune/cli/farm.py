"""The commands for a farm of devices."""

import signal
import sys
import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Annotated, NoReturn

import typer

from microtune.cli import groups
from microtune.cli import options as shared
from microtune.cli.options import device_from, value
from microtune.cli.output import show, show_json
from microtune.remote.address import LOOPBACK, TRACKER_PORT, Address, parse_address
from microtune.report.tables import table

Host = Annotated[
    str, value("ADDRESS", f"Where to listen; {LOOPBACK} by default. TVM RPC has no authentication.")
]


def _wait_for_ever() -> NoReturn:
    sys.stdout.flush()
    signal.signal(
        signal.SIGTERM, lambda *_: sys.exit(0)
    )  # So that boards and folders are released.
    while True:
        time.sleep(1)


@groups.takes(groups.FIRMWARE)
def serve(
    context: typer.Context,
    board: shared.BoardName,
    tracker: Annotated[str, value("HOST:PORT", "The tracker to register with.")],
    key: Annotated[str, value("WORD", "The key that clients ask for.")],
    host: Host = LOOPBACK,
    listen_port: Annotated[
        int | None,
        value("N", "The first board's port. By default, a free one from 9091.", min=1, max=65000),
    ] = None,
    hardware: shared.Hardware = False,
) -> None:
    """Offer this computer's boards, attached or emulated, through a tracker."""
    address, device = (
        parse_address(tracker),
        replace(device_from(context.params), tracker=None, key=None),
    )
    from microtune.remote.listeners import start_server
    from microtune.remote.serve import ServedBoard
    from microtune.remote.tracker import Tracker

    Tracker(address).pools()
    with ExitStack() as loaders:
        for number, each in enumerate(device.each_board()):
            loader = loaders.enter_context(each.loader())
            loader.check()
            served = start_server(
                ServedBoard(loader), host, listen_port and listen_port + number, address, key
            )
            show(
                [
                    f"Serving {loader.board.name} ({loader.template.measured_on}) on {served}, as"
                    f" {key} at {address}."
                ]
            )
        _wait_for_ever()


def tracker(
    host: Host = LOOPBACK,
    port: Annotated[
        int, value("N", f"By default, {TRACKER_PORT}.", min=1, max=65535)
    ] = TRACKER_PORT,
) -> None:
    """Start a TVM RPC tracker."""
    from microtune.remote.listeners import start_tracker

    start_tracker(Address(host, port))
    show([f"The tracker is listening on {Address(host, port)}. Ctrl-C stops it."])
    _wait_for_ever()


def devices(
    tracker: Annotated[
        str, value("HOST:PORT", f"By default, {LOOPBACK}:{TRACKER_PORT}.")
    ] = f"{LOOPBACK}:{TRACKER_PORT}",
    as_json: shared.Json = False,
) -> None:
    """List a tracker's keys, and how many devices are free."""
    from microtune.remote.tracker import Tracker

    pools = Tracker(parse_address(tracker)).pools()
    listing = table("Key", "Devices", "Free", "Clients waiting")
    for pool in pools:
        listing.add_row(pool.key, *map(str, (pool.total, pool.free, pool.waiting)))
    show_json(list(map(asdict, pools))) if as_json else show(
        [listing if pools else "No device is registered."]
    )
