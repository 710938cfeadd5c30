"""Which formats a layer's weights allow, found from their values alone.

4-bit     Every weight is from -8 to 7.
palette   The layer, or each of its channels, has few distinct values.
sparse    Each weight that is not zero is listed with its place.
bitmap    Sparse too: a bit for each weight says whether it is zero.
"""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np

from microtune.model.convolution import Convolution
from microtune.model.graph import Node

KNOB = "format"  # Only the families that pack weights have it.
DENSE, FOUR_BIT, PALETTE, SPARSE, BITMAP = "dense", "4-bit", "palette", "sparse", "bitmap"

_LARGEST_SHARE = 0.75  # Of the dense size. Ordinary weights never get below it.
_LEAST_SAVING = 512  # Bytes. The code that unpacks them takes some back.
_of_node: "WeakKeyDictionary[Node, dict[str, int]]" = WeakKeyDictionary()


def formats_of(node: Node) -> Mapping[str, int]:
    """Those that are clearly smaller than dense, each with the weights' least size in it."""
    if node not in _of_node:
        conv = Convolution.matching(node, "int8", "int16")
        is_matrix = conv and conv.weights.dtype == "int8" and node.kind != "DEPTHWISE_CONV_2D"
        _of_node[node] = _worth_having(conv) if conv and is_matrix else {}
    return _of_node[node]


def shrinks_in_four_bits(node: Node) -> bool:
    """Whether a convolution or a dense layer would be stored smaller, if its weights had 4 bits."""
    return node.kind != "DEPTHWISE_CONV_2D" and node.inputs[1].size >= 2 * _LEAST_SAVING


def format_in(knobs: Mapping[str, object]) -> str:
    return str(knobs.get(KNOB, DENSE))


def _worth_having(conv: Convolution) -> dict[str, int]:
    rows = conv.weights.reshape(conv.out_channels, -1)
    kept, used = int(np.count_nonzero(rows)), values_used(rows)
    sizes = {SPARSE: 2 * kept, BITMAP: rows.size // 8 + kept}
    if rows.min() >= -8 and rows.max() <= 7:
        sizes[FOUR_BIT] = rows.size // 2
    palette = min(palette_bytes(each, rows.size) for each in (used, used.max(0, keepdims=True)))
    if palette < sizes.get(FOUR_BIT, rows.size):
        sizes[PALETTE] = palette
    # The bitmap and the palette are slow to unpack, so they count only where they are the smallest.
    least = min(sizes.values())
    share = 1 if conv.node.inputs[1].was_compressed else _LARGEST_SHARE
    most = min(share * rows.size, rows.size - _LEAST_SAVING)
    return {
        name: size
        for name, size in sizes.items()
        if size <= most and (size == least or name in (SPARSE, FOUR_BIT))
    }


def values_used(rows: np.ndarray) -> np.ndarray:
    """For each row of bytes, which of the 256 values it holds."""
    used = np.zeros((len(rows), 256), bool)
    used[np.arange(len(rows))[:, None], rows.view(np.uint8)] = True
    return used


def index_bits(used: np.ndarray) -> int:
    return max(int(used.sum(1).max()) - 1, 1).bit_length()


def palette_bytes(used: np.ndarray, weights: int) -> int:
    """With a palette for each row of `used`, all as long as the longest."""
    return weights * index_bits(used) // 8 + len(used) * int(used.sum(1).max())
