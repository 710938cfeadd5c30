"""What the vector kernels share: the widths of vectors, and their templates."""

import re
from typing import Any

from microtune.c_text import render
from microtune.targets.target import Target
from microtune.tir.kernel import Routine

LANES, WIDE_LANES = 8, 16


def lane_counts(target: Target, channels: int) -> list[int]:
    """The `lanes` knob's values. Where there is no AVX-512, a wide vector is two narrow ones."""
    can_widen = target.isa.system.architecture == "x86_64" and channels >= WIDE_LANES
    return [LANES, WIDE_LANES] if can_widen else [LANES]


def routine(name: str, **values: Any) -> Routine:
    """Templates are written with the names in vector.h, each of which has a twin in wide.h."""
    source = render(__package__, f"{name}.c", **values)
    if values.get("lanes") == WIDE_LANES:
        source = re.sub(r"\bmt_(?!clamp)", "mt_wide_", source)
    return Routine(name, source, stack_bytes=1024)
