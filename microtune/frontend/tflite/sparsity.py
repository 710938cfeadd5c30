"""Where the stored values of a sparse tensor belong.

The tensor's axes may be cut into blocks, which adds an axis for each. Those axes are then walked in
some order, as the levels of a tree. A level lists every index, or only some, as a CSR matrix does.
"""

import math
from typing import Any

import numpy as np
import tflite

from microtune.frontend.tflite import schema
from microtune.frontend.tflite.fields import check_fields

_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


class BadIndexError(Exception):
    """The index does not describe a tensor of that shape."""


def positions(index: tflite.SparsityParameters, shape: tuple[int, ...], owner: str) -> np.ndarray:
    """Of each stored value, in the flattened tensor."""
    check_fields(index, owner)
    order = schema.vector(index, "TraversalOrder")[: 2 * len(shape) + 1].tolist()
    blocked = schema.vector(index, "BlockMap")[: len(shape) + 1].tolist()
    rank, depth = len(shape), len(shape) + len(blocked)
    _demand(sorted(order) == list(range(depth)) and sorted(order[:rank]) == list(range(rank)))
    _demand(sorted(set(blocked)) == blocked and all(0 <= axis < rank for axis in blocked))
    _demand(index.DimMetadataLength() == depth)
    levels = {axis: index.DimMetadata(number) for number, axis in enumerate(order)}

    extents, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, outer in enumerate(blocked, rank):
        size = levels[inner].DenseSize()
        _demand(size > 0 and shape[outer] % size == 0)
        extents.append(size)
        strides.append(strides[outer])
        extents[outer], strides[outer] = shape[outer] // size, strides[outer] * size

    found = np.zeros(1, np.int32)
    for axis, level in levels.items():
        check_fields(level, owner)
        counts, indices = _children(level, len(found), extents[axis])
        found = np.repeat(found, counts) + strides[axis] * indices
    return found


def _children(level: tflite.DimensionMetadata, parents: int, extent: int) -> tuple[Any, np.ndarray]:
    """How many each entry of the level above has, and the index of each."""
    if level.Format() == tflite.DimensionType.DENSE:
        _demand(level.DenseSize() == extent)
        return extent, np.tile(np.arange(extent, dtype=np.int32), parents)
    _demand(level.Format() == tflite.DimensionType.SPARSE_CSR)
    bounds, indices = _numbers(level, "ArraySegments"), _numbers(level, "ArrayIndices")
    counts = np.diff(bounds)
    _demand(len(bounds) == parents + 1 and bounds[0] == 0 and bounds[-1] == len(indices))
    _demand(np.all((counts >= 0) & (counts <= extent)))
    _demand(np.all((indices >= 0) & (indices < extent)))
    return counts, indices.astype(np.int32)


def _numbers(level: tflite.DimensionMetadata, field: str) -> np.ndarray:
    kind, table = getattr(level, f"{field}Type")(), getattr(level, field)()
    _demand(kind in _VECTORS and table is not None)
    vector = _VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return schema.vector(vector, "Values").astype(np.int64)


def _demand(condition: object) -> None:
    if not condition:
        raise BadIndexError
