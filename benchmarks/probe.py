"""What a default run asks of a debug probe, and its cycles beside the emulated template's.

It uses the stand-in probe, so it counts traffic, and says nothing of a real probe's speed.
"""

import tempfile
from pathlib import Path

from common import model_files, model_parser, print_table

import microtune
from microtune.boards.profile import Board

_F412_FLASH = {"flash_wait_states": 3, "flash_row_bytes": 16, "code_cache": 1024, "data_cache": 128}
CHIPS = {
    "kl46z": {"cpu": "cortex-m0plus", "flash": "256K", "ram": "32K"},
    "stm32f412xg": {"cpu": "cortex-m4f", "flash": "1M", "ram": "256K", "memory": _F412_FLASH},
}
TUNED, PROFILED = ("stm32f412xg", "nrf52840dk"), ("kl46z", "rpi_pico2", "nucleo_h7a3zi_q")


def board_for(name: str) -> Board:
    if name not in CHIPS:
        return microtune.load_board(name)
    return Board.model_validate({"name": name, "probe": {"pyocd": name}, **CHIPS[name]})


def beside_emulated(cycles: int, model: Path, board: Board, log: Path | None) -> dict[str, str]:
    plain = microtune.profile(model, microtune.Device(board, "emulated", False), log=log).cycles
    return {"Cycles": f"{cycles:,}", "Against `emulated`": f"{cycles / plain - 1:+.2%}"}


def tuned(model: Path, board: Board, out: Path) -> dict[str, str]:
    device = microtune.Device(board, "probe", hardware=False)
    with device.loader().template.reserve() as borrowed:  # The run then shares this stand-in.
        report = microtune.run(model, device, out=out)
    probe, flash = borrowed.probe, borrowed.probe.chip.flash
    return beside_emulated(report.tuned.cycles, model, board, out / "tuning.jsonl") | {
        "Trials": f"{report.trials.measured:,}",
        "Images": f"{report.trials.images:,}",
        "Words on the wire": f"{probe.transfers:,}",
        "Round trips": f"{probe.round_trips:,}",
        "Bytes erased": f"{flash.bytes_erased:,}",
        "Bytes programmed": f"{flash.bytes_programmed:,}",
    }


def first_guess(model: Path, board: Board) -> dict[str, str]:
    cycles = microtune.profile(model, microtune.Device(board, "probe", hardware=False)).cycles
    return beside_emulated(cycles, model, board, None)


if __name__ == "__main__":
    for file in model_files(model_parser(__doc__).parse_args()):
        with tempfile.TemporaryDirectory() as folder:
            print_table({name: first_guess(file, board_for(name)) for name in PROFILED})
            print_table({name: tuned(file, board_for(name), Path(folder, name)) for name in TUNED})
