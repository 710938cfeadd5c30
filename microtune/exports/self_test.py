"""A test that firmware can run on its own target: a seeded input, and the reference's answer."""

import itertools
import zlib
from dataclasses import dataclass

import numpy as np

from microtune.c_text import render
from microtune.device.samples import FLOAT_TOLERANCE, SEEDED_TYPES, seeded_values
from microtune.model.graph import Graph
from microtune.program.library import Library
from microtune.program.packing import aligned
from microtune.verify.reference import reference_outputs
from microtune.version import __version__

_FLOATS_KEPT = 64


@dataclass(frozen=True)
class _Answer:
    """All of an integer output, as a checksum, or some elements of a float one."""

    checksum: int
    positions: np.ndarray
    values: np.ndarray
    tolerance: float


def _answer(output: np.ndarray) -> _Answer:
    flat = output.reshape(-1)
    if output.dtype.kind != "f":
        return _Answer(zlib.crc32(flat.tobytes()), flat[:0], flat[:0], 0)
    finite = np.flatnonzero(np.isfinite(flat))
    positions = finite[:: -(-len(finite) // _FLOATS_KEPT) or 1]
    return _Answer(
        0,
        positions.astype(np.int32),
        flat[positions],
        FLOAT_TOLERANCE * np.abs(flat[finite]).max(initial=0),
    )


def self_test_source(library: Library, imported: Graph) -> str:
    inputs, outputs = library.graph.inputs, library.graph.outputs
    sample = [
        seeded_values(seed, tensor.shape, tensor.dtype)
        if tensor.dtype in SEEDED_TYPES
        else np.zeros(tensor.shape)
        for seed, tensor in enumerate(inputs)
    ]
    return render(
        __package__,
        "self_test.c",
        name=library.name,
        version=__version__,
        inputs=inputs,
        outputs=outputs,
        seeded_types=SEEDED_TYPES,
        offsets=list(
            itertools.accumulate(
                (aligned(tensor.nbytes) for tensor in (*inputs, *outputs)), initial=0
            )
        ),
        answers=[_answer(output) for output in reference_outputs(imported, [sample])[0]],
    )
