"""Time short probes on a board, and correct its profile by them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from microtune.boards.catalog import list_boards
from microtune.boards.profile import Board
from microtune.calibration.fitting import Fitting
from microtune.calibration.probes import probes_for
from microtune.calibration.settings import Corrections, as_sections, value_of
from microtune.calibration.timing import probe_module, time_probes
from microtune.errors import InputError
from microtune.files import write_together
from microtune.jobs.device import Device
from microtune.jobs.progress import Progress
from microtune.project.generated import AnyPath
from microtune.report.calibration import Calibration, Correction, ProbeTime
from microtune.version import __version__


def output_paths(board: Board, out: AnyPath | None) -> tuple[Path, Path]:
    """Of the results, and of the corrected profile."""
    folder = Path("microtune-out", f"calibration-{board.name}") if out is None else Path(out)
    return folder / "calibration.json", folder / f"{board.name}_calibrated.yaml"


def calibrate(
    device: Device, *, out: AnyPath | None = None, progress: Progress | None = None
) -> Calibration:
    board, progress = _without_coupled_memory(device.profile), progress or Progress()
    if board.cpu.isa.system.os != "none" or board.cpu.name == "generic":
        raise InputError(
            f"{board.name} has no timing model to calibrate.",
            "Give a microcontroller that `microtune boards` lists with cycles or instructions.",
        )
    results, profile = output_paths(board, out)
    _keep_real_results(results, device)
    probes = probes_for(board)
    module = probe_module(probes, board.target)

    def emulate(variant: Board) -> list[float]:
        with Device(variant, hardware=False).loader() as loader, loader(module) as connection:
            return time_probes(connection, probes)

    progress.stage(f"Timing {len(probes)} probes")
    with replace(device, board=board).loader() as loader:
        loader.check()
        with loader(module) as connection:
            measured, conditions = time_probes(connection, probes), connection.conditions
    progress.stage("Fitting the model to them")
    fitting = Fitting(board, probes, measured, emulate)
    corrections = fitting.corrections()
    times = zip(probes, fitting.modelled({}), measured, fitting.modelled(corrections), strict=True)
    found = Calibration(
        version=__version__,
        board=board.name,
        measured_on=conditions.measured_on,
        conditions=conditions,
        probes=[
            ProbeTime(
                name=probe.name,
                instructions=probe.body.strip("; "),
                modelled=round(before, 3),
                measured=round(real, 3),
                corrected=round(after, 3),
            )
            for probe, before, real, after in times
        ],
        corrections=[
            Correction(setting=name, modelled=value_of(board, name) or 0, found=value)
            for name, value in corrections.items()
        ],
    )
    text = _profile_text(device, found, corrections)
    write_together({results: found.model_dump_json(indent=1).encode(), profile: text.encode()})
    return found


def _without_coupled_memory(board: Board) -> Board:
    """Probes in tightly coupled memory would bypass the caches that they measure."""
    memory = board.memory and board.memory.model_copy(update={"code_tcm": None, "data_tcm": None})
    return board.model_copy(update={"memory": memory})


def _keep_real_results(results: Path, device: Device) -> None:
    if not device.uses_hardware and results.is_file() and b'"hardware"' in results.read_bytes():
        raise InputError(
            f"{results} holds results from a real board, which emulated ones would replace.",
            "Give --hardware, or another folder with --out.",
        )


def _profile_text(device: Device, found: Calibration, corrections: Corrections) -> str:
    board = device.profile
    settings: dict[str, Any]
    if board in list_boards():
        settings = {"extends": board.name}
    elif isinstance(device.board, Board):  # It has no file to extend.
        settings = board.model_dump(mode="json", by_alias=True, exclude_none=True)
    else:
        settings = {"extends": str(Path(device.board).expanduser().resolve())}
    is_real = found.measured_on == "hardware"
    settings |= {
        "name": f"{board.name}_calibrated",
        "verified": "calibrated on one real board" if is_real else "not verified",
    }
    for section, values in as_sections(board, corrections).items():
        settings[section] = settings.get(section, {}) | values
    return yaml.safe_dump({"format": board.format, **settings}, sort_keys=False)
