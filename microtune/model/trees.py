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

    def chances(self) -> tuple[np.ndarray, np.ndarray]:
        """Of reaching each split and each leaf, if a split's two sides are equally likely."""
        splits, leaves = np.eye(1, len(self.splits))[0], np.zeros(len(self.leaves))
        for position, split in enumerate(self.splits):
            for child in (split.below, split.above):
                chances, place = (leaves, ~child) if child < 0 else (splits, child)
                chances[place] += splits[position] / 2
        return splits, leaves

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
