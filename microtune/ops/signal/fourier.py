"""Fourier transforms of real signals, which round as Kiss FFT does in TFLite Micro.

    samples   x0 x1 x2 x3 ...            are read as complex numbers (x0, x1), (x2, x3), ...
    spectrum  re0 im0 re1 im1 ... reN imN    for N = fft_length / 2

The N complex numbers are put in digit-reversed order, and pass through a stage for each factor of
N, in place. In integers each stage divides by its radix, so that nothing overflows.
"""

import math

import numpy as np

from microtune.model.graph import Node
from microtune.ops.operator import Operator, require
from microtune.ops.routines import routine_kernel
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Kernel

_LONGEST = 2**16


def _radices(count: int) -> list[int]:
    """From the last stage to the first."""
    radices = []
    for radix in (4, 2, 3, 5):
        while count % radix == 0:
            radices.append(radix)
            count //= radix
    require(count == 1, "its length has a prime factor above 5")
    return radices


def _turns(phases: np.ndarray, dtype: str) -> np.ndarray:
    """The cosine and the sine of each phase."""
    pairs = np.stack([np.cos(phases), np.sin(phases)], axis=1)
    return (pairs if dtype == "float32" else np.floor(0.5 + np.iinfo(dtype).max * pairs)).astype(
        dtype
    )


def _transform(node: Node, builder: ComputeBuilder) -> Kernel:
    source, length, is_inverse = node.inputs[0], node.options["fft_length"], "IRFFT" in node.kind
    require(
        4 <= length <= _LONGEST and length % 2 == 0, "its length must be even, from 4 to 65,536"
    )
    given, count, dtype = source.shape[-1], length // 2, source.dtype
    require(
        given == length + 2 if is_inverse else given <= length, "its input does not fit its length"
    )
    radices, sign = _radices(count), 1 if is_inverse else -1
    places = np.arange(count).reshape(radices).T.ravel()
    tables = {
        "places": places.astype(np.uint16),
        "twiddles": _turns(sign * 2 * math.pi * np.arange(count) / count, dtype),
        "splits": _turns(sign * math.pi * (np.arange(1, count // 2 + 1) / count + 0.5), dtype),
    }
    return routine_kernel(
        node,
        "fourier",
        tables,
        dtype=dtype,
        is_inverse=is_inverse,
        rows=source.size // given,
        given=given,
        count=count,
        stages=[(radix, math.prod(radices[i + 1 :])) for i, radix in enumerate(radices)][::-1],
    )


OPERATORS = (
    Operator("SIGNAL_RFFT", ("int16", "int32", "float32"), _transform),
    Operator("SIGNAL_IRFFT", ("int16", "int32", "float32"), _transform),
)
