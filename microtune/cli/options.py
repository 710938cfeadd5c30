"""The options that several commands share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from microtune.boards.units import parse_seconds, parse_size
from microtune.errors import InputError

if TYPE_CHECKING:
    from microtune.frontend.options import ModelOptions
    from microtune.jobs.device import Device
    from microtune.planning.limits import Limits
    from microtune.samples.source import InputOptions


def flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def value(metavar: str, help: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False, **more)


Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A .tflite file, a C array of one, or an ONNX file.")
]
HopTime = Annotated[
    str | None, value("TIME", "How long a hop lasts, such as 20ms, to show the share of the CPU.")
]
BoardName = Annotated[
    str, value("BOARD", "A built-in board, or a YAML profile.", envvar="TVM_MICRO_BOARD")
]
Json = Annotated[bool, flag("--json", "Print JSON, and nothing else.")]
Name = Annotated[
    str | None, value("WORD", "The prefix of the C symbols. By default, the file's stem.")
]
Log = Annotated[
    Path | None, value("FILE", "Use this log's best records. Without it, the first guess.")
]
Untuned = Annotated[bool, flag("--untuned", "Use TVM's plain loop nests.")]
RequireTuned = Annotated[
    bool, flag("--require-tuned", "Fail if the log has no record for some task.")
]
MaxRam = Annotated[
    str | None, value("SIZE", "The most static RAM and stack for the library, such as 32K.")
]
MaxFlash = Annotated[str | None, value("SIZE", "The most flash for the library.")]
IoInArena = Annotated[
    bool, flag("--io-in-arena", "Keep inputs and outputs in the arena, and count them as its RAM.")
]
YieldEvery = Annotated[
    int | None, value("CYCLES", "Call your NAME_yield() at least this often during a run.", min=1)
]
Timeout = Annotated[
    float, value("SECONDS", "How long one run on the device may take; 60 by default.", min=0.01)
]

INPUTS_HELP = "Samples: .npy, .npz, CSV, WAV, images, a folder, or .bin. Repeat it for each input."

Hardware = Annotated[
    bool, flag("--hardware", "Use a real board, and write to its flash. Or set TVM_MICRO_USE_HW.")
]
Toolchain = Annotated[str | None, value("WORD", "auto, zig (bundled), gcc or cc.")]
SerialNumbers = Annotated[
    list[str] | None,
    value("SERIAL", "The probe's; repeat it to use several boards. Or set TVM_MICRO_SERIAL."),
]
Port = Annotated[str | None, value("DEVICE", "The serial port, or a pyserial URL.")]
Flasher = Annotated[str | None, value("TOOL", "stm32cubeprogrammer, openocd, jlink or pyocd.")]
Pack = Annotated[Path | None, value("FILE", "A CMSIS pack that describes the chip to pyOCD.")]
ProjectOptions = Annotated[
    list[str] | None, value("KEY=VALUE", "Any other option of the template; repeatable.")
]

_TEMPLATE_OPTIONS = ("toolchain", "port", "baud", "flasher", "pack")


def template_options(given: dict[str, Any]) -> dict[str, Any]:
    """From a command's parameters, whichever of them it has."""
    options = {name: given[name] for name in _TEMPLATE_OPTIONS if given.get(name) is not None}
    if given.get("serial_number"):
        options["serial_number"] = ",".join(given["serial_number"])
    for pair in given.get("project_option") or ():
        key, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"--project-option takes KEY=VALUE, not {pair!r}.")
        options[key] = [*options.get(key, ()), text] if key == "compile_definitions" else text
    return options


def device_from(given: dict[str, Any]) -> "Device":
    from microtune.boards.catalog import load_board

    board = load_board(given["board"])  # A misspelt board is reported before the wait for TVM.
    from microtune.jobs.device import Device

    remote = given.get("tracker"), given.get("key")
    return Device(
        board,
        given.get("template"),
        given.get("hardware") or None,
        *remote,
        template_options(given),
    )


def input_options_from(given: dict[str, Any]) -> "InputOptions":
    from microtune.samples.source import InputOptions

    return InputOptions(
        values=given["input_values"],
        range=_two_numbers("--input-range", given["input_range"]),
        resize=bool(given["resize"]),
        label_column=given["label_column"],
        first_row=given.get("first_row"),
        skip_columns=given.get("skip_column") or (),
        column_axis=given.get("column_axis"),
        labels_by=given.get("labels_by"),
        file_range=_two_numbers("--file-range", given.get("file_range")),
        sample_rate=given.get("sample_rate"),
    )


def _two_numbers(option: str, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.replace("..", ",").split(","))
    except ValueError:
        raise InputError(f"{option} takes LOW,HIGH, such as 0,1, not {text!r}.") from None
    return low, high


def model_options_from(given: dict[str, Any]) -> "ModelOptions":
    return {
        "input_shapes": input_shapes_from(given["input_shape"]),
        "signature": given["signature"],
        "cut": given["cut"],
        "state": _state_from(given["state"]),
        "stream": given.get("stream"),
        "stream_axis": given.get("stream_axis"),
        "hop_seconds": parse_seconds(given["hop_time"]) if given.get("hop_time") else None,
    }


def _state_from(given: list[str] | None) -> dict[str, str]:
    pairs = {}
    for text in given or ():
        output, equals, fed = text.partition("=")
        if not equals:
            raise InputError(f"--state takes OUTPUT=INPUT, such as h_out=h_in, not {text!r}.")
        if output in pairs:
            raise InputError(f"--state is given twice for output {output!r}.")
        pairs[output] = fed
    return pairs


def input_shapes_from(given: list[str] | None) -> dict[str, tuple[int, ...]]:
    """Without a name, the shape is kept under "", for the model to find its only input."""
    shapes = {}
    for text in given or ():
        found = re.fullmatch(r"(?:(.*)[=:])?\s*[\[(]?(\d{1,9}(?:(?:, ?|x)\d{1,9})*)[\])]?", text)
        if not found:
            raise InputError(
                f"--input-shape takes an input's name and its sizes, not {text!r}.",
                "Write it like x=1,3,96,96. With only one input, 1,3,96,96 will do.",
            )
        if (name := found[1] or "") in shapes:
            raise InputError(f"--input-shape is given twice for input {name!r}.")
        shapes[name] = tuple(map(int, re.findall(r"\d+", found[2])))
    return shapes


def limits_from(params: dict[str, Any]) -> "Limits":
    from microtune.planning.limits import Limits

    sizes = params["max_ram"], params["max_flash"]
    ram, flash = (None if size is None else parse_size(size) for size in sizes)
    return Limits(ram, flash, params["io_in_arena"], params["yield_every"])
