"""A test that firmware can run on its own target: a seeded input, and the reference's answer."""

import itertools
import zlib
from dataclasses import dataclass

import numpy as np

from microtune.c_text import render
from microtune.device.samples import SEEDED_TYPES, seeded_values
from microtune.model.graph import Graph
from microtune.program.library import Library
from microtune.program.packing import aligned
from microtune.verify.noise import after_jumps, allowances
from microtune.verify.reference import Reference
from microtune.version import __version__

_FLOATS_KEPT = 64


@dataclass(frozen=True)
class _Answer:
    """All of an integer output, as a checksum, or some elements of a float one."""

    checksum: int
    positions: np.ndarray
    values: np.ndarray
    tolerance: np.float32


def _answer(output: np.ndarray, allowance: float) -> _Answer:
    flat = output.reshape(-1)
    if output.dtype.kind != "f":
        return _Answer(zlib.crc32(flat.tobytes()), flat[:0], flat[:0], np.float32(0))
    finite = np.flatnonzero(np.abs(flat) < np.finfo(np.float32).max)
    positions = finite[:: -(-len(finite) // _FLOATS_KEPT) or 1]
    return _Answer(0, positions.astype(np.int32), flat[positions], np.float32(allowance))


def self_test_source(library: Library, imported: Graph) -> str:
    inputs, outputs = library.graph.inputs, library.graph.outputs
    sample = [
        seeded_values(seed, tensor.shape, tensor.dtype)
        if tensor.dtype in SEEDED_TYPES
        else np.zeros(tensor.shape)
        for seed, tensor in enumerate(inputs)
    ]
    with Reference(imported, imported.outputs) as reference:
        (expected,) = reference.values([sample])
        (allowed,) = allowances(reference.values, [sample], after_jumps(imported))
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
        answers=[_answer(expected[t], allowed.get(t, 0)) for t in imported.outputs],
    )
