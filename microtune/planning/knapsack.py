"""The most valuable set of items that fits."""

import math
from collections.abc import Sequence

import numpy as np

_MOST_COLUMNS = 8192
_UNIT = 32  # Constants are padded to this, so up to 256 KiB the answer is exact.


def knapsack(sizes: Sequence[int], values: Sequence[float], capacity: float) -> list[int]:
    """Their positions. A greedy choice would not do: with more room, it can find less value."""
    worthy = [i for i, size in enumerate(sizes) if values[i] > 0 and size <= capacity]
    if sum(sizes[i] for i in worthy) <= capacity or not worthy:
        return worthy
    unit = _UNIT * max(math.ceil(capacity / _UNIT / _MOST_COLUMNS), 1)
    best, steps = np.zeros(int(capacity // unit) + 1), []
    for i in worthy:
        width = math.ceil(sizes[i] / unit)
        with_it = best[: max(len(best) - width, 0)] + values[i]
        steps.append((i, width, with_it > best[width:]))
        best[width:] = np.maximum(best[width:], with_it)
    left, taken = len(best) - 1, []
    for i, width, is_taken in reversed(steps):
        if left >= width and is_taken[left - width]:
            taken.append(i)
            left -= width
    return taken[::-1]
