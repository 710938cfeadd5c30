"""Results as tables that fit 80 columns."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import RenderableType

from microtune.kernels.weights.formats import DENSE
from microtune.model.graph import tensor_label
from microtune.report.rows import budget_words, duration, lined_up, shared_rows, speed_up
from microtune.report.schema import (
    BoardFit,
    BoardMemory,
    BuildReport,
    Comparison,
    Inspection,
    Profile,
    Report,
    Tradeoffs,
)
from microtune.report.tables import table

_ESTIMATED_TIMES = (
    "Estimated times are usually within 10% of the emulator's, which `microtune profile` gives."
)


def _spread(value: float | None) -> list[str]:
    return [] if value is None else [f"+{value:.0%}"]


def _weights(build: BuildReport, cell: str) -> list[str]:
    """A column that appears only where some layer's weights are not dense and in flash."""
    is_packed = any(each.weight_format not in (None, DENSE) for each in build.operators)
    return [cell] * bool(is_packed or build.ram_weight_bytes or build.external_flash_bytes)


def _memory(ram: int, flash: int, board: BoardMemory) -> str:
    def share(used: int, room: int | None) -> str:
        return f" ({used / room:.0%} of the board's)" if room else ""

    return (
        f"RAM {ram:,} bytes{share(ram, board.ram_bytes)}, flash {flash:,}"
        f" bytes{share(flash, board.flash_bytes)}."
    )


def _external(size: int) -> list[str]:
    return [f"External flash holds {size:,} bytes more."] * bool(size)


def _total(build: BuildReport) -> str:
    counted = (
        f"{build.cycles:,} cycles"
        if build.cycles
        else f"{build.instructions:,} instructions"
        if build.instructions
        else ""
    )
    return duration(build.time_us) + (f" ({counted})" if counted else "")


def _closing(result: Report | Profile, build: BuildReport) -> Iterator[str]:
    yield _memory(build.ram_bytes, build.flash_bytes, result.board_memory)
    if build.ram_weight_bytes:
        yield f"Both include {build.ram_weight_bytes:,} bytes of weights that are kept in RAM."
    yield from _external(build.external_flash_bytes)
    if build.yields:
        yield build.yields.sentence
    yield from _worth(result)


def _worth(result: Report | Profile | Tradeoffs) -> Iterator[str]:
    checked = result.verification
    yield f"Times: {result.timing}."
    inputs = "1 input" if checked.inputs == 1 else f"{checked.inputs} inputs"
    yield f"Verified on {inputs} against {checked.held_to}."
    yield "That shows that the code follows the model, not that the model is accurate."
    yield from result.notes


def _three_builds(report: Report) -> Iterator[RenderableType]:
    builds, tuned = list(report.builds.values()), report.tuned
    times = table(
        "Operator",
        "Untuned",
        "First guess",
        "Tuned",
        "Speed-up",
        *["Spread"] * (tuned.spread is not None),
        *_weights(tuned, "Weights"),
    )
    for row in lined_up(builds):
        times.add_row(
            row.name,
            *map(duration, row.times_us),
            speed_up(row.times_us[0], row.times_us[2]),
            *_spread(row.first.spread),
            *_weights(tuned, row.weights),
        )
    totals = [build.time_us if build else None for build in builds]
    times.add_section()
    times.add_row(
        "Whole model",
        *map(duration, totals),
        speed_up(totals[0], totals[2]),
        *_spread(tuned.spread),
        style="bold",
    )
    yield times
    over_untuned = f"{speed_up(totals[0], totals[2])} untuned, and " if report.untuned else ""
    yield (
        f"\nTuned: {_total(tuned)}, {over_untuned}{speed_up(totals[1], totals[2])} the first guess."
    )


def run_summary(report: Report, folder: Path) -> Iterator[RenderableType]:
    if report.conditions.has_timing:
        yield from _three_builds(report)
    yield from _closing(report, report.tuned)
    if error := report.emulator_error:
        yield (
            f"The emulator was {error.mean:+.1%} from the board on average, and"
            f" {error.largest:+.1%} at worst."
        )
    yield (
        f"\nReport:  {folder / 'report.html'}\nLog:     {folder / 'tuning.jsonl'}\n"
        f"Library: {folder / 'library'}"
    )
    yield (
        f"Next: add the library to your firmware and call {report.name}_run(). Its README shows"
        " how."
    )


def _shares(profile: Profile) -> Iterator[RenderableType]:
    spread = ["Spread"] * (profile.spread is not None)
    times = table("Operator", "Time", "Share", *spread, *_weights(profile, "Weights"))
    whole = sum(operator.time_us for operator in profile.operators) or 1
    for row in lined_up([profile]):
        time_us = row.times_us[0] or 0
        more = *_spread(row.first.spread), *_weights(profile, row.weights)
        times.add_row(row.name, duration(time_us), f"{time_us / whole:.1%}", *more)
    yield times
    yield f"\n{profile.build.replace('_', ' ').capitalize()}: {_total(profile)}."


def profile_summary(profile: Profile) -> Iterator[RenderableType]:
    if profile.conditions.has_timing:
        yield from _shares(profile)
    yield from _closing(profile, profile)


def tradeoffs_summary(found: Tradeoffs) -> Iterator[RenderableType]:
    fastest = found.builds[-1]
    count = "Cycles" if fastest.cycles else "Instructions" if fastest.instructions else ""
    builds = table("--max-ram", "RAM", "Flash", "Time", count, "Slower", "Chains", text_columns=0)
    for build in found.builds:
        ticks = build.cycles or build.instructions
        time_us = build.time_us if found.conditions.has_timing else None
        builds.add_row(
            str(build.max_ram),
            f"{build.ram_bytes:,}",
            f"{build.flash_bytes:,}",
            duration(time_us),
            f"{ticks:,}" if ticks else "",
            speed_up(time_us, fastest.time_us),
            str(build.chains or ""),
        )
    yield builds
    if least := next((each for each in found.builds if each.ram_weight_bytes), None):
        yield f"\nFrom --max-ram {least.max_ram}, a build may keep some of its weights in RAM."
    if found.io_in_arena:
        yield "\nRAM is in bytes, with the inputs and outputs. Give --io-in-arena with the limit."
    else:
        yield "\nRAM is in bytes, without your input and output buffers: see --io-in-arena."
    yield from _worth(found)


def inspection_summary(found: Inspection) -> Iterator[RenderableType]:
    for side, tensors in (("Input", found.inputs), ("Output", found.outputs)):
        for number, tensor in enumerate(tensors):
            scale = (
                f", scale {tensor.scale:.6g}, zero point {tensor.zero_point}"
                if tensor.scale
                else ""
            )
            label = tensor_label(tensor.name, tensor.signature_name)
            yield f"{side} {number}: {label}, {tensor.dtype} {tensor.shape}{scale}"
    operators = table("Operator", "Output", "MACs", "Supported", "Tunable", text_columns=2)
    for entry in found.operators:
        shape, answers = (
            "x".join(map(str, entry.output_shape)),
            ("yes" if flag else "no" for flag in (entry.supported, entry.tunable)),
        )
        operators.add_row(
            f"{entry.index} {entry.kind}", shape, f"{entry.macs:,}" if entry.macs else "", *answers
        )
    operators.add_section()
    operators.add_row("Whole model", "", f"{found.macs:,}", style="bold")
    yield from ("", operators, "")
    if found.ram_bytes is not None and found.flash_bytes is not None:
        yield (
            f"On {found.board}, estimated:"
            f" {_memory(found.ram_bytes, found.flash_bytes, found.board_memory)}"
        )
    yield from _external(found.external_flash_bytes)
    if found.time_us:
        yield f"Its first guess should take {duration(found.time_us)}. {_ESTIMATED_TIMES}"
    if found.boards:
        yield from (_fits(found.boards), "")
        yield f"Sizes are estimates, in bytes. {_ESTIMATED_TIMES}"
    yield from found.notes


def _fits(boards: list[BoardFit]) -> RenderableType:
    listing = table("Board", "CPU", "Fits", "RAM", "Flash", "Time", text_columns=3)
    for fit in boards:
        sizes = (f"{size:,}" if size else "" for size in (fit.ram_bytes, fit.flash_bytes))
        listing.add_row(
            fit.board, fit.cpu, "yes" if fit.fits else "no", *sizes, duration(fit.time_us)
        )
    return listing


def comparison_summary(comparison: Comparison) -> Iterator[RenderableType]:
    runs = comparison.runs
    totals = table("", "Model", "Board", "Time", "Cycles", "RAM", "Flash", text_columns=3)
    for number, run in enumerate(runs, 1):
        sizes = (
            f"{run.cycles:,}" if run.cycles else "",
            f"{run.ram_bytes:,}",
            f"{run.flash_bytes:,}",
        )
        time = duration(run.time_us if run.has_timing else None)
        totals.add_row(str(number), run.name, run.board, time, *sizes)
    yield from (totals, "")
    if rows := shared_rows(runs):
        times = table("Operator", *(str(number + 1) for number in range(len(runs))))
        for row in rows:
            times.add_row(row.name, *map(duration, row.times_us))
        yield from (times, "")
    for number, run in enumerate(runs, 1):
        yield f"{number}: {run.folder}, with {budget_words(run.budget)}. Times: {run.timing}."
