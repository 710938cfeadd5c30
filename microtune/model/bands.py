"""Matrices such as a mel filter bank, in which each row is zero outside one short band."""

import numpy as np

from microtune.model.graph import Tensor

_FEWEST_COLUMNS = 32
_LARGEST_SHARE = 1 / 4  # Of the matrix. Beyond it, a tiled product of all of it may be as fast.


def bands_of(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The column at which each row's band starts, and its width. An empty row has a width of 1."""
    is_used = matrix != 0
    starts, ends = is_used.argmax(1), matrix.shape[1] - is_used[:, ::-1].argmax(1)
    return starts, np.where(is_used.any(1), ends - starts, 1)


def is_banded(weights: Tensor) -> bool:
    """Of constant floats, with a row along the last axis."""
    if not weights.is_constant or weights.dtype != "float32" or not weights.size:
        return False
    matrix = np.atleast_1d(np.asarray(weights.data))
    matrix = matrix.reshape(-1, matrix.shape[-1])
    is_wide = matrix.shape[1] >= _FEWEST_COLUMNS
    return is_wide and bool(bands_of(matrix)[1].sum() <= _LARGEST_SHARE * matrix.size)
