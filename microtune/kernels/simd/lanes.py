"""What the vector kernels share: channels in blocks, and the tables for each block."""

import re
from typing import Any

import numpy as np

from microtune.c_text import literal, render
from microtune.model.convolution import Convolution
from microtune.model.graph import Node
from microtune.model.quantization import ACTIVATION_BOUNDS
from microtune.targets.target import Target
from microtune.tir.kernel import Routine

LANES, WIDE_LANES = 8, 16
NARROW = {"lanes": LANES}  # For records that lack the knob.


def lane_counts(target: Target, channels: int) -> list[int]:
    """The `lanes` knob's values. Where there is no AVX-512, a wide vector is two narrow ones."""
    can_widen = target.isa.system.architecture == "x86_64" and channels >= WIDE_LANES
    return [LANES, WIDE_LANES] if can_widen else [LANES]


def vector_layer(node: Node) -> Convolution | None:
    conv = Convolution.matching(node, "int8", "float32")
    return conv if conv and conv.output.dtype == conv.input.dtype else None


def routine(name: str, **values: Any) -> Routine:
    """Templates are written with the names in vector.h, each of which has a twin in wide.h."""
    source = render(__package__, f"{name}.c", **values)
    if values.get("lanes") == WIDE_LANES:
        source = re.sub(r"\bmt_(?!clamp)", "mt_wide_", source)
    return Routine(name, source, stack_bytes=1024)


def block_channels(channels: int, size: int) -> np.ndarray:
    """The channels of each block. The last is moved back to end at the last channel.

    With too few for even one block, the last channel is repeated, and the repeats are not stored.
    """
    starts = np.minimum(np.arange(0, channels, size), max(channels - size, 0))
    return np.minimum(starts[:, None] + np.arange(size), channels - 1)


def scaling_rows(multipliers: np.ndarray, shifts: np.ndarray) -> list[np.ndarray]:
    """As `mt_rescale_ints` takes them."""
    return [multipliers, np.maximum(shifts, 0), np.maximum(-shifts, 0)]


def rescaling_steps(conv: Convolution) -> str:
    """The last arguments of `mt_rescale_ints`, which leave out what the layer does not need."""
    if conv.output.dtype == "float32":
        return ""
    shifts_left = (conv.requantization[1] > 0).any()
    return f"{int(shifts_left)}, {int(conv.output_range[0] < conv.output.zero_point)}"


def output_limits(conv: Convolution) -> str:
    """The last arguments of `mt_store_bytes` or `mt_store_floats`."""
    if conv.output.dtype == "float32":
        return ", ".join(map(literal, ACTIVATION_BOUNDS[conv.activation]))
    return ", ".join(map(str, (conv.output.zero_point, *conv.output_range)))
