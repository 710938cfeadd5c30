"""The commands that take a model and its data."""

from pathlib import Path
from typing import Annotated

import typer

from microtune.boards.units import parse_size
from microtune.cli import groups
from microtune.cli import options as shared
from microtune.cli.options import device_from, flag, input_options_from, value
from microtune.cli.output import show, show_json
from microtune.errors import InputError

Inputs = Annotated[list[Path], value("FILE", shared.INPUTS_HELP)]


@groups.takes(groups.MODEL, groups.SAMPLES)
def quantize(
    context: typer.Context,
    model: shared.Model,
    inputs: Inputs,
    out: Annotated[Path, value("FILE", "The .tflite file to write.")],
    activations: Annotated[
        str, value("WORD", "int8 (the default), or int16, which is finer and slower.")
    ] = "int8",
    weights: Annotated[
        str | None, value("WORD", "int8 (the default), or int4, which halves them.")
    ] = None,
    max_flash: Annotated[
        str | None, value("SIZE", "Take 4 bits where they lose least, until the library fits.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        value("LAYER=TYPE", "Give a layer the type int8, int16 or float, as in 3=float."),
    ] = None,
    allow_loss: Annotated[
        bool, flag("--allow-loss", "Write the file even if it has lost the model's answer.")
    ] = False,
    as_json: shared.Json = False,
) -> None:
    """Turn a float model into an int8 one that keeps its answers."""
    options = input_options_from(context.params)
    from microtune.cli.progress import TerminalProgress
    from microtune.jobs.quantize import quantize as job
    from microtune.report.quantization import quantization_summary

    with TerminalProgress() as progress:
        found = job(
            model,
            inputs,
            out,
            activations=activations,
            weights=weights,
            max_flash=None if max_flash is None else parse_size(max_flash),
            keep=_layer_types(keep or []),
            allow_loss=allow_loss,
            input_options=options,
            **shared.model_options_from(context.params),
            progress=progress,
        )
    show_json(found) if as_json else show(quantization_summary(found))


def _layer_types(given: list[str]) -> dict[str | int, str]:
    if wrong := [text for text in given if "=" not in text]:
        raise InputError(f"--keep takes LAYER=TYPE, such as 3=float, not {wrong[0]!r}.")
    return {layer: word for layer, _, word in (text.rpartition("=") for text in given)}


@groups.takes(groups.MODEL, groups.SAMPLES, groups.FIRMWARE, groups.TRACKER)
def evaluate(
    context: typer.Context,
    model: shared.Model,
    inputs: Inputs,
    labels: Annotated[
        Path | None,
        value("FILE", ".npy, .npz, CSV or text. By default, the samples' own column or folders."),
    ] = None,
    against: Annotated[
        Path | None, value("MODEL", "Compare with this model, such as the float one, by layer.")
    ] = None,
    board: Annotated[str, value("BOARD", "Where the model runs; host by default.")] = "host",
    classes: Annotated[
        str | None, value("A,B,...", "The classes' names, in the order of the model's scores.")
    ] = None,
    labels_by: Annotated[
        str | None, value("WORD", "id or order: how the rows of --labels go to the samples.")
    ] = None,
    output: Annotated[int, value("N", "Which output is scored; 0 by default.", min=0)] = 0,
    keep_state: Annotated[
        bool, flag("--keep-state", "Carry a model's state from each sample to the next.")
    ] = False,
    as_json: shared.Json = False,
    log: shared.Log = None,
    timeout: shared.Timeout = 60.0,
    hardware: shared.Hardware = False,
) -> None:
    """Show a compiled model's accuracy on your data."""
    device = device_from(context.params)
    from microtune.cli.progress import TerminalProgress
    from microtune.jobs.evaluate import evaluate as job
    from microtune.report.accuracy import evaluation_summary

    with TerminalProgress() as progress:
        found = job(
            model,
            inputs,
            labels,
            against=against,
            device=device,
            input_options=input_options_from(context.params),
            classes=[name.strip() for name in classes.split(",")] if classes else (),
            output=output,
            keep_state=keep_state,
            log=log,
            timeout=timeout,
            progress=progress,
            **shared.model_options_from(context.params),
        )
    show_json(found) if as_json else show(evaluation_summary(found))
