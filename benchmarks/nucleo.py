"""Tune models for the emulated NUCLEO-L4R5ZI from an empty log, and compare with the baselines."""

import json
import tempfile
import time
from pathlib import Path

from common import model_files, print_table

import microtune
from microtune.tuning.log import read_log

BASELINES = json.loads(Path(__file__).with_name("baselines.json").read_text())["models"]
DEVICE = microtune.Device("nucleo_l4r5zi", hardware=False)


def _layers_without_the_first_guess(log: Path) -> float:
    """The sum of each task's best cycles, without the first trial, which every tuner is given."""
    by_task: dict[str, list[int | None]] = {}
    for record in read_log(log).records:
        by_task.setdefault(record.task, []).append(record.cycles)
    return sum(min(filter(None, cycles[1:] or cycles)) for cycles in by_task.values())


def measure(model: Path) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as searched, tempfile.TemporaryDirectory() as drawn:
        start = time.monotonic()
        report = microtune.run(model, DEVICE, out=searched)
        seconds = time.monotonic() - start
        random = microtune.run(model, DEVICE, out=drawn, search=microtune.Search(tuner="random"))
        ours, theirs = (
            _layers_without_the_first_guess(Path(out, "tuning.jsonl")) for out in (searched, drawn)
        )
    tuned, baselines = report.tuned, BASELINES.get(model.stem, {})
    macs = microtune.inspect_model(model, DEVICE.board).macs
    counts = {
        "Untuned": report.untuned and report.untuned.cycles,
        "First guess": report.first_guess.cycles,
        "**Tuned**": tuned.cycles,
        "Tuned by random search": random.tuned.cycles,
        **{name: baselines.get(name) for name in ("microTVM", "CMSIS-NN", "ST", "best published")},
        "RAM, bytes": tuned.ram_bytes,
        "ST RAM": baselines.get("ST RAM"),
        "Flash, bytes": tuned.flash_bytes,
        "ST flash": baselines.get("ST flash"),
        "Trials": report.trials.measured,
    }
    return {name: f"{count:,}" if count else "" for name, count in counts.items()} | {
        "Cycles per multiply-accumulate": f"{tuned.cycles / macs:.2f}" if macs else "",
        "Random search's own best, over ours": f"{theirs / ours - 1:+.1%}" if ours else "",
        "Seconds per trial": f"{report.trials.seconds / max(report.trials.measured, 1):.2f}",
        "Whole run, seconds": f"{seconds:.0f}",
    }


if __name__ == "__main__":
    print_table({model.stem: measure(model) for model in model_files(__doc__)})
    print("\nmicrotune's cycles are emulated, not measured on silicon.")
