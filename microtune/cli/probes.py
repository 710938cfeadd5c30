"""The commands that need only a debug probe."""

from pathlib import Path
from typing import Annotated

from microtune.cli import options as shared
from microtune.cli.options import value
from microtune.cli.output import show, show_json

SerialNumber = Annotated[
    str | None, value("SERIAL", "The probe's, if there are several. Or set TVM_MICRO_SERIAL.")
]


def detect(
    out: Annotated[Path, value("FILE.yaml", "The profile to write.")],
    target: Annotated[
        str | None, value("NAME", "pyOCD's name for the chip, unless the probe knows its board.")
    ] = None,
    pack: shared.Pack = None,
    serial_number: SerialNumber = None,
    as_json: shared.Json = False,
) -> None:
    """Write a profile for the Cortex-M on a debug probe. The chip is only read."""
    from microtune.jobs.detect import detect as job

    found = job(out, target=target, pack=pack, serial_number=serial_number)
    if as_json:
        return show_json(found)
    sizes = (("Flash", found.flash_bytes), ("RAM", found.ram_bytes))
    return show(
        [
            f"{found.target or 'An unknown chip'}, on the probe {found.serial_number}",
            f"  Core: {found.core}, which gets code for {found.cpu}",
            f"  FPU: {found.fpu or 'none'}",
            f"  Vector unit: {found.vector_unit or 'none'}",
            *(f"  {kind}: {size / 1024:g} KiB" for kind, size in sizes if size),
            "It could not know:",
            *(f"- {point}" for point in found.unknown),
            f"\nWrote {out}. Next: microtune run MODEL --board {out}"
            + " --hardware" * bool(found.flash_bytes),
        ]
    )


def restore(serial_number: SerialNumber = None) -> None:
    """Put back a board's flash, after a run through a debug probe has crashed."""
    from microtune.jobs.restore import restore as job

    show([f"Put back {job(serial_number):,} bytes of flash, and started the board's own firmware."])
