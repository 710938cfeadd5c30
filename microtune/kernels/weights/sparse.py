"""Rows of weights without their zeros, as the sparse kernels read them. Rows differ in length.

For several pixels at once, a row is pairs of bytes, and ends with a weight of 0:

    [gap from the input before][weight] ... [0][0]

For one pixel, a byte gives an input's place within a segment of 256, and a row is words:

    [start] ([groups] ([four places][four weights]) * groups) * segments [scaling]
"""

from collections.abc import Sequence

import numpy as np

SEGMENT, GROUP = 256, 4
_LONGEST_GAP = 255
# A weight of 0 would end the row, so a long gap is crossed by weights that cancel.
_CANCELLING = ((_LONGEST_GAP, 1), (0, -1))


def _fillers(gaps: np.ndarray) -> np.ndarray:
    return np.maximum(gaps - 1, 0) // _LONGEST_GAP


def with_short_gaps(
    places: np.ndarray, values: np.ndarray, filler: Sequence[tuple[int, int]]
) -> np.ndarray:
    """Rows of a gap and a value. Each `filler` that is put in moves on by the longest gap."""
    gaps = np.diff(places, prepend=0)
    fillers = _fillers(gaps)
    entries = np.column_stack([gaps - fillers * _LONGEST_GAP, values])
    before = np.repeat(np.arange(len(gaps)), fillers * len(filler))
    return np.insert(entries, before, np.tile(filler, (fillers.sum(), 1)), 0)


def gap_rows(matrix: np.ndarray) -> list[np.ndarray]:
    """Each row's gaps and weights, with its end."""
    rows = (with_short_gaps(np.flatnonzero(row), row[row != 0], _CANCELLING) for row in matrix)
    return [np.pad(entries, ((0, 1), (0, 0))) for entries in rows]


def gap_entries(matrix: np.ndarray) -> int:
    """How many `gap_rows` gives in all. It is far quicker."""
    rows, places = np.nonzero(matrix)
    gaps = np.where(np.diff(rows, prepend=-1), places, np.diff(places, prepend=0))
    return len(matrix) + len(gaps) + len(_CANCELLING) * int(_fillers(gaps).sum())


def group_counts(matrix: np.ndarray) -> np.ndarray:
    """As [row][segment]."""
    starts = np.arange(0, matrix.shape[1], SEGMENT)
    return -(-np.add.reduceat(matrix != 0, starts, 1, dtype=np.int32) // GROUP)


def grouped_rows(matrix: np.ndarray, starts: np.ndarray, scalings: np.ndarray) -> np.ndarray:
    """As int32 words. A single row of `scalings` serves every channel, and comes first of all."""
    is_shared = len(scalings) == 1
    words = [scalings[0]] * is_shared
    for number, row in enumerate(matrix):
        words.append(starts[number : number + 1])
        for first in range(0, len(row), SEGMENT):
            places = np.flatnonzero(segment := row[first : first + SEGMENT])
            both = np.pad([places, segment[places]], ((0, 0), (0, -len(places) % GROUP)))
            groups = both.reshape(2, -1, GROUP).transpose(1, 0, 2).astype(np.uint8, order="C")
            words += [np.array([len(groups)]), groups.ravel().view("<i4")]
        words += [] if is_shared else [scalings[number]]
    return np.concatenate(words).astype(np.int32)
