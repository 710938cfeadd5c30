"""The nest of the families whose micro-kernel makes one row of outputs, or part of one."""

from collections.abc import Iterator
from contextlib import contextmanager

from microtune.kernels.schedule import Bands
from microtune.tir.kernel import Expr
from microtune.tir.loops import LoopBuilder


@contextmanager
def each_row(
    code: LoopBuilder, batch: int, rows: int, bands: Bands | None
) -> Iterator[tuple[Expr, Expr]]:
    """Repeat the body for each image of the batch, and each row of it or of the band."""
    first, count = code.band() if bands else (0, rows)
    with code.loop(batch, "n") as n, code.loop(count, "y") as y:
        yield n, first + y
