"""Arranging weights in the order that a micro-kernel reads them."""

import numpy as np


def channel_blocks(channels: int, size: int, groups: int = 1) -> np.ndarray:
    """The output channels of each block of `size`, as [block][lane].

    A group's last block is moved back to end where the group does, so some channels are made twice.
    With too few for even one block, the last channel is repeated, and the repeats are not stored.
    """
    each = channels // groups
    starts = np.minimum(np.arange(0, each, size), max(each - size, 0))
    blocks = np.minimum(starts[:, None] + np.arange(size), each - 1)
    return np.concatenate([blocks + group * each for group in range(groups)])


def records(*parts: np.ndarray) -> np.ndarray:
    """A row of int32 words for each row of the parts, with those parts one after another.

    Each part starts on a word, and keeps its type, except that int64 wraps to int32.
    """
    words = []
    for part in parts:
        rows = part.astype(np.int32) if part.dtype == np.int64 else part
        data = np.ascontiguousarray(rows.reshape(len(rows), -1)).view(np.uint8)
        words.append(np.pad(data, ((0, 0), (0, -data.shape[1] % 4))).view("<i4"))
    return np.hstack(words)


def even_bytes_first(depth: int) -> list[int]:
    """The order of int8 channels that are widened a word at a time: 0, 2, 1, 3 for each word."""
    whole = depth // 4 * 4
    words = [start + byte for start in range(0, whole, 4) for byte in (0, 2, 1, 3)]
    return words + list(range(whole, depth))
