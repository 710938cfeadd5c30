"""Measure every point of some made-up layers' spaces on the emulator, for `search.py`.

The chip is a Nucleo with half the instruction cache. Each point is stored with two estimates:
that for this chip, and that for the real Nucleo, which is wrong about the cache.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np

import microtune
from microtune.boards.catalog import load_board
from microtune.frontend.load import load_model
from microtune.frontend.tutorial import tutorial_convolution
from microtune.planning.task import LayerTask, tasks_of
from microtune.rewrites.pipeline import rewrite
from microtune.tuning.log import Record
from microtune.tuning.measure import Runner
from microtune.tuning.trial import Trial
from tests.support import layers

FOLDER = Path(__file__).with_name("spaces")
NUCLEO = "nucleo_l4r5zi"
PROFILE = f"format: 1\nname: half_cache\nextends: {NUCLEO}\nemulator: {{code_cache_lines: 16}}\n"
LAYERS = {
    "pointwise": lambda rng: layers.conv(rng, (1, 6, 6, 24), 16, kernel=1),
    "depthwise": lambda rng: layers.depthwise(rng, (1, 12, 12, 16)),
    "float": lambda rng: tutorial_convolution(),
    "dense": lambda rng: layers.dense(rng, (1, 256), 48),
    "convolution": lambda rng: layers.conv(rng, (1, 6, 6, 8), 8),
    "strided": lambda rng: layers.depthwise(rng, (1, 16, 16, 8), stride=2),
}


def measure(name: str, device: microtune.Device) -> None:
    graph = rewrite(load_model(LAYERS[name](np.random.default_rng(0))))
    (task,) = tasks_of(graph, device.profile.target)
    mistaken = LayerTask(task.nodes[0], load_board(NUCLEO).target)
    records: list[Record] = []
    with device.loader() as loader:
        trials = [Trial.of(task, config) for config in task.candidates]
        Runner(loader, batch=64).run(trials, records.append)
    rows = [
        {
            "cycles": record.cycles,
            "estimate": round(task.estimate(config).cycles),
            "mistaken": round(mistaken.estimate(config).cycles),
            "scratch_bytes": task.estimate(config).scratch_bytes,
            "flash_bytes": task.estimate(config).flash_bytes,
            "schedule": config.schedule,
            **{knob: repr(value) for knob, value in config.knobs.items()},
        }
        for config, record in zip(task.candidates, records, strict=True)
    ]
    with (FOLDER / f"{name}.csv").open("w", newline="") as file:
        columns = dict.fromkeys(column for row in rows for column in row)
        writer = csv.DictWriter(file, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    print(f"{name}: {len(rows)} points", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", nargs="*", help=f"any of {', '.join(LAYERS)}; all by default")
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "half_cache.yaml")
        profile.write_text(PROFILE)
        for layer in parser.parse_args().layers or LAYERS:
            measure(layer, microtune.Device(profile, hardware=False))
