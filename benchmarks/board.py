"""Tune models for a board or a bare core from an empty log, and compare with its baselines."""

import json
import tempfile
import time
from pathlib import Path

from common import model_files, model_parser, print_table

import microtune
from microtune.report.schema import BuildReport, Report
from microtune.tuning.log import read_log

BASELINES = json.loads(Path(__file__).with_name("baselines.json").read_text())["boards"]


def _count(build: BuildReport | None) -> int | None:
    """Cycles, or instructions where the core has no timing model."""
    return build and (build.cycles or build.instructions)


def _layers_without_the_first_guess(log: Path) -> float:
    """The sum of each task's best time, without the first trial, which every tuner is given."""
    by_task: dict[str, list[float | None]] = {}
    for record in read_log(log).records:
        by_task.setdefault(record.task, []).append(record.seconds)
    return sum(min(filter(None, times[1:] or times)) for times in by_task.values())


def _against_random_search(model: Path, device: microtune.Device, log: Path) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as drawn:
        random = microtune.run(model, device, out=drawn, search=microtune.Search(tuner="random"))
        ours, theirs = map(_layers_without_the_first_guess, (log, Path(drawn, "tuning.jsonl")))
    return {
        "Tuned by random search": f"{_count(random.tuned) or 0:,}",
        "Random search's own best, over ours": f"{theirs / ours - 1:+.1%}" if ours else "",
    }


def _rows(model: Path, board: str, report: Report, seconds: float) -> dict[str, str]:
    tuned, macs = _count(report.tuned), microtune.inspect_model(model, board).macs
    graph = microtune.load_model(model)
    buffers = (
        0 if report.budget.io_in_arena else sum(t.nbytes for t in graph.inputs + graph.outputs)
    )
    elsewhere = {
        "Weights in RAM, bytes": report.tuned.ram_weight_bytes,
        "Weights in external flash, bytes": report.tuned.external_flash_bytes,
    }
    moved = {name: size for name, size in elsewhere.items() if size}
    counts = {
        "Untuned": _count(report.untuned),
        "First guess": _count(report.first_guess),
        "**Tuned**": tuned,
        "RAM, bytes": report.tuned.ram_bytes,
        "RAM with the inputs and outputs, bytes": report.tuned.ram_bytes + buffers,
        "Flash, bytes": report.tuned.flash_bytes,
        # The peers read their weights from the chip's flash, so no other build stands beside them.
        **(moved or BASELINES.get(report.board, {}).get(model.stem, {})),
        "Trials": report.trials.measured,
    }
    return {name: f"{count:,}" if count else "" for name, count in counts.items()} | {
        "Per multiply-accumulate": f"{tuned / macs:.2f}" if tuned and macs else "",
        "Seconds per trial": f"{report.trials.seconds / max(report.trials.measured, 1):.2f}",
        "Whole run, seconds": f"{seconds:.0f}",
    }


def main() -> None:
    parser = model_parser(__doc__)
    parser.add_argument("--board", default="nucleo_l4r5zi", help="a board, a core or a profile")
    parser.add_argument("--toolchain", default="auto", help="auto, gcc or zig")
    parser.add_argument("--hardware", action="store_true", help="flash and time a real board")
    parser.add_argument("--random", action="store_true", help="compare with random search too")
    parser.add_argument("--max-ram", type=int, help="in bytes")
    parser.add_argument("--io-in-arena", action="store_true", help="as for `microtune run`")
    given = parser.parse_args()
    limits = microtune.Limits(max_ram=given.max_ram, io_in_arena=given.io_in_arena)
    options = {"toolchain": given.toolchain}
    device = microtune.Device(given.board, hardware=given.hardware, options=options)
    columns, labels = {}, set()
    for model in model_files(given):
        with tempfile.TemporaryDirectory() as out:
            start = time.monotonic()
            report = microtune.run(model, device, out=out, limits=limits)
            rows = _rows(model, given.board, report, time.monotonic() - start)
            if given.random:
                rows |= _against_random_search(model, device, Path(out, "tuning.jsonl"))
        columns[model.stem] = rows
        labels.add(f"Times: {report.timing}. Compiler: {report.conditions.compiler}.")
    print_table(columns)
    print("", *labels, sep="\n")


if __name__ == "__main__":
    main()
