"""Restore the flash that a run saved before it crashed."""

import os

from microtune.errors import InputError
from microtune.jobs.device import requested_serial_number
from microtune.probe.backup import Backup, backup_folder
from microtune.probe.board import ProbedBoard, all_probes, borrow
from microtune.probe.discovery import choose_probe


def restore(serial_number: str | None = None) -> int:
    """Returns how many bytes of flash are now as they were saved."""
    wanted = serial_number or requested_serial_number().get("serial_number")
    probe = choose_probe(all_probes(), wanted)
    if not (chip := Backup(backup_folder(), probe.unique_id).chip):
        others = sorted(backup_folder().glob("*.hex"), key=os.path.getmtime, reverse=True)
        raise InputError(
            f"No flash is saved for the probe {probe.unique_id} in {backup_folder()}.",
            "There are copies that were set aside, or made through other probes, newest first:"
            f" {', '.join(path.name for path in others[:8])}. `pyocd load` writes one back."
            if others
            else "A run that ends puts the flash back itself, and deletes its copy.",
        )
    with borrow(probe.unique_id, lambda: ProbedBoard(probe, chip), gives_back=False) as board:
        return board.restore()
