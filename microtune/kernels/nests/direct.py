"""Windows that are read straight from the input, with no scratch.

    for each row of outputs, and each strip of it:
        micro_kernel(input, constants, output)

It suits layers that use each input too few times to repay a copy, and CPUs whose vectors load
neighbouring channels as they lie.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tvm import tirx

from microtune.kernels.nests.image import Image
from microtune.kernels.schedule import Bands
from microtune.model.graph import Node
from microtune.tir.kernel import Expr
from microtune.tir.loops import LoopBuilder


class Strip(NamedTuple):
    source: Expr  # The address of its first window, if the image has no padding.
    output: Expr
    # For a micro-kernel that looks after the padding itself:
    image: Expr  # The address of the input's first pixel.
    top: Expr  # The row at which the strip's windows start.


@contextmanager
def each_row(
    code: LoopBuilder, batch: int, rows: int, bands: Bands | None
) -> Iterator[tuple[Expr, Expr]]:
    """Repeat the body for each image of the batch, and each row of it or of the band."""
    first, count = code.band() if bands else (0, rows)
    with code.loop(batch, "n") as n, code.loop(count, "y") as y:
        yield n, first + y


@contextmanager
def each_strip(code: LoopBuilder, node: Node, image: Image, width: int) -> Iterator[Strip]:
    """Repeat the body for every `width` pixels. A row's last strip is moved back to fit."""
    data, output = code.tensor(node.inputs[0]), code.tensor(node.output)
    rows, columns = image.rows, image.columns
    with (
        each_row(code, image.batch, rows.output, image.bands) as (n, y),
        code.loop(-(-columns.output // width), "x") as strip,
    ):
        x, top = tirx.min(strip * width, columns.output - width), y * rows.stride - rows.before
        source = top * image.input_steps[0] + x * columns.stride * image.input_steps[1]
        target = y * image.output_steps[0] + x * image.output_steps[1]
        first = n * image.input_size
        yield Strip(
            data.at(first + source), output.at(n * image.output_size + target), data.at(first), top
        )
