"""DECODE: constants that TFLite Micro's compressor has packed. They are unpacked when read.

Each comes as a stream of bits, the highest of each byte first, and as a header of 16 bytes with
tables after it. The header's first byte names the method.
"""

import numpy as np

from microtune.model.graph import Node, Tensor
from microtune.ops.operator import ALL_TYPES, Operator, require

_HEADER_BYTES = 16
_LONGEST_CHAIN = 32  # Of Huffman tables, for one value.


def _entries(table: np.ndarray, dtype: str) -> np.ndarray:
    return np.frombuffer(table, dtype, table.size // np.dtype(dtype).itemsize)


def _by_channel(output: Tensor, values: np.ndarray) -> np.ndarray:
    """One value for each channel, or for all, shaped to broadcast over the output."""
    axis = output.quantization.axis if output.quantization else 0
    return values.reshape([-1 if each == axis else 1 for each in range(len(output.shape))])


def _looked_up(
    output: Tensor, bits: np.ndarray, header: list[int], table: np.ndarray
) -> np.ndarray:
    """Each value is an index into its channel's table."""
    width, stride = header[5] & 7, header[6]
    require(width, "its indices have no bits")
    digits = bits[: output.size * width].reshape(*output.shape, width)
    indices = np.packbits(digits, axis=-1)[..., 0] >> (8 - width)
    channels = len(output.quantization.scales) if output.quantization else 1
    starts = _by_channel(output, stride * np.arange(channels, dtype=np.int32))
    return _entries(table, output.dtype)[starts + indices]


def _unpruned(output: Tensor, bits: np.ndarray, header: list[int], table: np.ndarray) -> np.ndarray:
    """A bit for each value says whether it is the next in the table, or the zero point."""
    zero_points = output.quantization.zero_points if output.quantization else (0,)
    values = np.full(output.shape, _by_channel(output, np.array(zero_points)), output.dtype)
    is_kept = bits[: output.size].reshape(output.shape) == 1
    values[is_kept] = _entries(table, output.dtype)[: np.count_nonzero(is_kept)]
    return values


def _huffman(output: Tensor, bits: np.ndarray, header: list[int], table: np.ndarray) -> np.ndarray:
    """An entry has a flag and a count of 4 bits, then a value or the way to a further table."""
    rest = 27 if header[5] & 1 else 11
    require(output.dtype in ("int8", "int16"), f"it cannot decode {output.dtype}")
    entries = _entries(table, "<u4" if header[5] & 1 else "<u2").tolist()
    digits, position, values = (bits + ord("0")).tobytes() + b"0" * 32, 0, []
    for _ in range(output.size):
        width, place = (header[5] >> 4) + 1, 0
        for _ in range(_LONGEST_CHAIN):
            place += int(digits[position : position + width], 2)
            entry = entries[place]
            count, value = entry >> rest & 15, entry & (1 << rest) - 1
            if entry >> rest + 4:
                break
            position, width, place = position + width, count + 1, place + value
        require(entry >> rest + 4, "its Huffman tables do not end")
        position += min(count, width)
        values.append(value)
    return np.array(values).astype(output.dtype)


def _decode(node: Node, *arrays: np.ndarray) -> list[np.ndarray]:
    raw, results = [np.frombuffer(array.tobytes(), np.uint8) for array in arrays], []
    for output, packed, tables in zip(node.outputs, raw[::2], raw[1::2], strict=True):
        header = tables[:_HEADER_BYTES].tolist()
        method = {0: _looked_up, 1: _huffman, 2: _unpruned}.get(header[0])
        require(method and header[1] == header[4] == 1, "its method or its version is unknown")
        assert method
        results.append(method(output, np.unpackbits(packed), header, tables[_HEADER_BYTES:]))
    return results


OPERATORS = (
    Operator("DECODE", ALL_TYPES, fold=_decode),
    # The reader has already filled in its input's zeros.
    Operator("DENSIFY", (*ALL_TYPES, "float16"), fold=lambda node, values: values),
)
