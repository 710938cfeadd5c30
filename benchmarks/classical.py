"""Classical models' first guesses. A tree's time depends on its input, so every sample is timed."""

import argparse
from pathlib import Path
from statistics import median_low

import numpy as np
from common import print_table

import microtune
from microtune.device.executor import Executor
from microtune.jobs.builds import choose_build
from microtune.program.harness import model_module


def measure(model: Path, device: microtune.Device, samples: np.ndarray) -> dict[str, str]:
    found = microtune.profile(model, device)
    library = choose_build(microtune.load_model(model), device.profile).build.library
    module, cycles = model_module(library, compact=True), []
    with device.loader() as loader, loader(module) as connection:
        executor = Executor(module.programs[0], connection.session)
        for sample in samples:
            executor.set_input(0, sample[None])
            cycles.append(round(executor.time().seconds * device.profile.clock_hz))
    figures = {
        "Flash, bytes": found.flash_bytes,
        "RAM, bytes": found.ram_bytes,
        "Cycles in `profile`": found.cycles,
        "Median of the samples": median_low(cycles),
        "Slowest": max(cycles),
    }
    return {name: f"{value:,}" for name, value in figures.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help=".onnx files")
    parser.add_argument("--inputs", required=True, help="a .npy file with a row for each sample")
    parser.add_argument("--board", default="nucleo_g0b1re")
    given = parser.parse_args()
    board, inputs = microtune.Device(given.board, hardware=False), np.load(given.inputs)
    rows = {f"`{model.stem}`": measure(model, board, inputs) for model in given.models}
    columns = next(iter(rows.values()))
    print_table({column: {name: row[column] for name, row in rows.items()} for column in columns})
