"""Decision trees with one kind of split, which compares integers.

A float's `key` is an integer that sorts as the float does. So `x < t` is `key(x) <= key(t) - 1`,
`x > t` is `x <= t` with the children exchanged, and `x == t` is two splits.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


def key(value: float) -> int:
    """Of a float32 that is not NaN. Both zeros give 0."""
    bits = int(np.float32(value).view(np.int32))
    return -(bits & 0x7FFF_FFFF) if bits < 0 else bits


class Split(NamedTuple):
    """A child is the position of a later split, or else `~position` of a leaf."""

    feature: int
    threshold: int  # The largest key that goes to `below`.
    below: int
    above: int
    missing_goes_below: bool  # Where NaN goes.


@dataclass(frozen=True, eq=False)
class Tree:
    splits: tuple[Split, ...]  # At least one, and the first is the root.
    leaves: np.ndarray  # float32, with a row for each leaf and a column for each output.

    @property
    def depth(self) -> int:
        """The most splits on the way to a leaf."""
        depths = [0] * len(self.splits)
        for position, split in reversed(list(enumerate(self.splits))):
            children = (depths[child] for child in (split.below, split.above) if child >= 0)
            depths[position] = 1 + max(children, default=0)
        return depths[0]

    def leaf_for(self, features: np.ndarray) -> np.ndarray:
        position = 0
        while position >= 0:
            split = self.splits[position]
            value = features[split.feature]
            is_below = (
                split.missing_goes_below if np.isnan(value) else key(value) <= split.threshold
            )
            position = split.below if is_below else split.above
        return np.asarray(self.leaves[~position])
