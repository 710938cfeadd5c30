"""Fourier transforms of real signals, which round as Kiss FFT does in TFLite Micro.

    samples   x0 x1 x2 x3 ...            are read as complex numbers (x0, x1), (x2, x3), ...
    spectrum  re0 im0 re1 im1 ... reN imN    for N = fft_length / 2

The N complex numbers are put in digit-reversed order, and pass through a stage for each factor of
N, in place. In integers each stage divides by its radix, so that nothing overflows.

SPECTRUM is the float transform with its neighbours, as `rewrites/spectra.py` joins them. It cuts
frames from the last axis, multiplies each by the window if it has one, and gives the `result`:
complex numbers, their power or their magnitude. Its arithmetic is that of the separate operators.
"""

import math

import numpy as np

from microtune.model.graph import Node
from microtune.ops.operator import Operator, require
from microtune.ops.routines import routine_kernel
from microtune.targets.work import TURN, Work, flash_reads, ops
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Kernel

_LONGEST = 2**16
_BUTTERFLY_FLOATS = {2: 4, 3: 16, 4: 16, 5: 48}  # Additions and products, by radix.


def is_fast_length(length: int) -> bool:
    """Whether there is a transform of so many real numbers."""
    return 4 <= length <= _LONGEST and 2 * math.prod(_radices(length // 2)) == length


def _radices(count: int) -> list[int]:
    """From the last stage to the first."""
    radices = []
    for radix in (4, 2, 3, 5):
        while count % radix == 0:
            radices.append(radix)
            count //= radix
    return radices


def _stages(count: int) -> list[tuple[int, int]]:
    """In running order: each stage's radix, and how far apart a butterfly's numbers are."""
    radices = _radices(count)
    return [(radix, math.prod(radices[i + 1 :])) for i, radix in enumerate(radices)][::-1]


def _turns(phases: np.ndarray, dtype: str) -> np.ndarray:
    """The cosine and the sine of each phase."""
    pairs = np.stack([np.cos(phases), np.sin(phases)], axis=1)
    return (pairs if dtype == "float32" else np.floor(0.5 + np.iinfo(dtype).max * pairs)).astype(
        dtype
    )


def _tables(count: int, dtype: str, sign: int = -1) -> dict[str, np.ndarray]:
    return {
        "places": np.arange(count, dtype=np.uint16).reshape(_radices(count)).T.ravel(),
        "twiddles": _turns(sign * 2 * math.pi * np.arange(count) / count, dtype),
        "splits": _turns(sign * math.pi * (np.arange(1, count // 2 + 1) / count + 0.5), dtype),
    }


def _transform(node: Node, builder: ComputeBuilder) -> Kernel:
    source, length, is_inverse = node.inputs[0], node.options["fft_length"], "IRFFT" in node.kind
    require(
        is_fast_length(length),
        "its length must be even, from 4 to 65,536, with no prime factor above 5",
    )
    given, count, dtype = source.shape[-1], length // 2, source.dtype
    require(
        given == length + 2 if is_inverse else given <= length, "its input does not fit its length"
    )
    return routine_kernel(
        node,
        "fourier",
        _tables(count, dtype, 1 if is_inverse else -1),
        dtype=dtype,
        is_inverse=is_inverse,
        rows=source.size // given,
        given=given,
        count=count,
        stages=_stages(count),
    )


def _spectrum(node: Node, builder: ComputeBuilder) -> Kernel:
    signal, count = node.inputs[0], node.options["fft_length"] // 2
    stages, tables = _stages(count), _tables(count, "float32")
    # The first stage fetches its own samples, so it needs only where each butterfly's start.
    tables["places"] = 2 * np.argsort(tables["places"])[:: stages[0][0]].astype(np.uint16)
    tables["twiddles"] = tables["twiddles"][: count - count // max(_radices(count)) + 1]
    is_complex = node.options["result"] == "complex"
    return routine_kernel(
        node,
        "spectrum",
        tables,
        None if is_complex else {"z": (2 * count, "float32")},
        _spectrum_work(node),
        dtype="float32",
        is_inverse=False,
        has_window=len(node.inputs) > 1,
        signals=signal.size // signal.shape[-1],
        samples=signal.shape[-1],
        frames=node.output.shape[-2],
        width=node.output.shape[-1],
        count=count,
        stages=stages,
    )


def _frames(node: Node) -> int:
    return node.output.size // node.output.shape[-1]


def _spectrum_work(node: Node) -> Work:
    count, result = node.options["fft_length"] // 2, node.options["result"]
    window = node.options["frame_size"] * (len(node.inputs) > 1)
    work = window * ops(load=1, load_run=1, floating=1) + flash_reads(4 * window + 12 * count)
    for radix, span in _stages(count):
        floats = _BUTTERFLY_FLOATS[radix] + 6 * (radix - 1) * (span > 1)
        accesses = ops(load=2 * radix, load_run=2 * radix, store=2 * radix, alu=2 * radix)
        work += count // radix * (ops(floating=floats) + accesses + TURN)
    each_bin = ops(load=3, load_run=3, store=2, floating=9 if result == "complex" else 12)
    each_bin += (result == "magnitude") * ops(float_divide=1)
    return _frames(node) * (work + count * each_bin)


def _spectrum_macs(node: Node) -> int:
    length = node.options["fft_length"]
    return _frames(node) * round(length * math.log2(length))


OPERATORS = (
    Operator("SIGNAL_RFFT", ("int16", "int32", "float32"), _transform),
    Operator("SIGNAL_IRFFT", ("int16", "int32", "float32"), _transform),
    Operator("SPECTRUM", ("float32",), _spectrum, macs=_spectrum_macs, is_internal=True),
)
