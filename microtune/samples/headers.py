"""Telling a header of numbers, such as wavelengths or 1,2,3, from a first sample.

Such a header rises or falls all the way. So may a sample, but then the other rows are like it.
"""

import numpy as np

_LONG_RAMP = 8  # So many values are in order by chance once in 20,000 rows.
_LONG_EVEN_RAMP = 5
_FEW_ROWS, _MANY_ROWS = 5, 20
_WIDE_SPREAD = 200  # Three whole numbers that vary this much are seldom evenly spaced.
_FAR_COUNT = 20


def is_like_a_header(first: np.ndarray, rest: np.ndarray, is_below_names: bool = False) -> bool:
    """`rest` has some of the rows below `first`. A second header needs more evidence."""
    rest, width = rest[(rest != first).any(axis=1)], len(first)  # Joined files repeat the header.
    if not len(rest) or not mostly_ramps(first) or (is_below_names and width < _LONG_RAMP):
        return False
    if not is_ramp(first):
        return _is_far(first, rest) and not any(map(mostly_ramps, rest))
    if width == 1:  # pandas calls a lone column 0.
        return first[0] == 0 and len(rest) >= _MANY_ROWS and _is_far(first, rest)
    if _is_far(first, rest):
        return True
    rising = np.mean(_trend(rest) * np.sign(first[1] - first[0]) > 0.9)
    if width >= _LONG_RAMP and not rising:
        return True
    # Otherwise it takes a regularity that the other rows lack: whole numbers, or even steps.
    is_whole, is_even = bool((first % 1 == 0).all()), bool(_is_even(first))
    is_count = first[0] in (0, 1) and bool((np.diff(first) == 1).all())
    same_steps = np.isclose(np.diff(rest), np.diff(first)).all(axis=1)
    if same_steps.mean() > 0.5:
        return False
    if is_whole and np.mean(rest % 1 != 0) > 0.5:
        return is_count or (width > 2 and is_even and rising <= 0.5) or width >= _LONG_RAMP
    if width == 2:  # A signal may start at 0,1, but then its next row is near.
        is_apart = bool((np.abs(np.median(rest[:3], axis=0) - first) > _FAR_COUNT).all())
        return is_count and len(rest) >= _MANY_ROWS and is_apart and not is_ramp(rest[:, 0])
    if not is_even:
        return False
    if is_count:
        return bool(rising <= 0.5 or (width >= _LONG_EVEN_RAMP and not _is_even(rest).any()))
    is_round = first[0] == first[1] - first[0] and len(rest) >= _MANY_ROWS  # As in 10,20,30.
    is_wide = np.median(np.ptp(rest, axis=0)) > _WIDE_SPREAD
    is_unlikely = (is_whole and is_wide) or (is_round and (is_whole or width > 3))
    return bool(
        (width >= _LONG_EVEN_RAMP and not rising)
        or (is_unlikely and rising <= 0.5 and not _is_even(rest).any())
    )


def is_ramp(row: np.ndarray) -> bool:
    steps = np.diff(row)
    return bool((steps > 0).all() or (steps < 0).all())


def mostly_ramps(row: np.ndarray) -> bool:
    """A long header may repeat a rounded number, or start again for another sensor."""
    if len(row) < _LONG_RAMP:
        return is_ramp(row)
    steps = np.diff(row)
    return bool(max(np.mean(steps > 0), np.mean(steps < 0)) > 0.85)


def _is_even(rows: np.ndarray) -> np.ndarray:
    """Whether each row's steps are equal, but for the rounding of printed numbers."""
    steps = np.diff(rows)
    return np.ptp(steps, axis=-1) < 0.02 * np.abs(steps.mean(axis=-1))


def _trend(rows: np.ndarray) -> np.ndarray:
    """Each row's rank correlation with the column numbers: 1 if it rises, and -1 if it falls."""
    places = np.arange(rows.shape[1]) - (rows.shape[1] - 1) / 2
    rising, falling = (places[np.argsort(x, kind="stable")] @ places for x in (rows, -rows))
    return (rising - falling) / (2 * places @ places)  # The two break ties in opposite ways.


def _is_far(first: np.ndarray, rest: np.ndarray) -> bool:
    """Whether most of its values lie well outside their columns."""
    if len(rest) < _FEW_ROWS:  # Too few to show a range, so only their size counts.
        small, large = sorted((np.abs(first).mean(), np.abs(rest).mean()))
        return bool(large > 10 * small > 0)
    low, high = rest.min(axis=0), rest.max(axis=0)
    # A signal that drifts starts one step outside the range of what follows.
    margin = (high - low) * (1 if len(rest) >= _MANY_ROWS else 3)
    is_outside = (first < low - margin) | (first > high + margin)
    return bool(is_outside.mean() > 0.5)
