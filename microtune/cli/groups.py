"""Options that several commands take together. A command reads them from `context.params`."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from microtune.cli import options as shared
from microtune.cli.options import flag, value

Command = Callable[..., None]
Group = dict[str, Any]  # Each option's annotation. Its default is None.

MODEL: Group = {
    "input_shape": Annotated[
        list[str] | None,
        value("[NAME=]SIZES", "Fix an input's open sizes, such as x=1,3,96,96; repeatable."),
    ],
    "signature": Annotated[
        str | None,
        value("NAME", "Which of a TFLite file's signatures; serving_default by default."),
    ],
    "cut": Annotated[
        list[str] | None, value("TENSOR", "End the model at this tensor; repeat it for several.")
    ],
    "state": Annotated[
        list[str] | None,
        value("OUTPUT=INPUT", "That output is that input's next value, kept inside; repeatable."),
    ],
}
STREAM: Group = {
    "stream": Annotated[
        int | None,
        value("HOP", "Take only the newest HOP elements of a window that slides.", min=1),
    ],
    "stream_axis": Annotated[
        int | None, value("AXIS", "The input's time axis, counted from 0.", min=0)
    ],
}
SAMPLES: Group = {
    "input_values": Annotated[
        str | None, value("WORD", "real or stored: what the samples' whole numbers stand for.")
    ],
    "input_range": Annotated[
        str | None, value("LOW,HIGH", "The real values of black and white, or of full-scale sound.")
    ],
    "resize": Annotated[bool, flag("--resize", "Stretch images to the model's size.")],
    "label_column": Annotated[
        str | None,
        value("NAME", "The column or array that holds labels. A column may go by number."),
    ],
    "skip_column": Annotated[
        list[str] | None, value("NAME", "A column that is no input, by name or number; repeatable.")
    ],
    "first_row": Annotated[
        str | None, value("WORD", "header or sample: what a table's first row of numbers is.")
    ],
    "column_axis": Annotated[
        str | None,
        value("WORD", "first or last: the input's axis that a table's columns run along."),
    ],
    "file_range": Annotated[
        str | None,
        value("LOW,HIGH", "The files' numbers for --input-range's ends, such as 0,4095."),
    ],
    "sample_rate": Annotated[
        int | None, value("HZ", "The model's sample rate. Sound at another is resampled.", min=1)
    ],
}
FIRMWARE: Group = {
    "template": Annotated[
        str | None, value("WORD", "probe, zephyr, arduino, baremetal, crt, or a template's folder.")
    ],
    "toolchain": shared.Toolchain,
    "serial_number": shared.SerialNumbers,
    "port": shared.Port,
    "baud": Annotated[int | None, value("RATE", "The serial link's speed.", min=1)],
    "flasher": shared.Flasher,
    "pack": shared.Pack,
    "project_option": shared.ProjectOptions,
}
TRACKER: Group = {
    "tracker": Annotated[
        str | None, value("HOST:PORT", "Measure on devices behind this TVM RPC tracker.")
    ],
    "key": Annotated[str | None, value("WORD", "The devices' key on the tracker.")],
}


def takes(*groups: Group) -> Callable[[Command], Command]:
    """Adds the groups' options to a command's signature, which is where Typer finds them."""

    def decorate(command: Command) -> Command:
        own = inspect.signature(command)
        added = (
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
            for group in groups
            for name, option in group.items()
        )

        @functools.wraps(command)
        def with_groups(**given: Any) -> None:
            command(**{name: given[name] for name in own.parameters})

        parameters = [*own.parameters.values(), *added]
        with_groups.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
        return with_groups

    return decorate
