"""Building a graph from a framework that may keep its axes in any order.

Convolutions and pools need their channels last, so each is wrapped in transposes. The builder
remembers what every transpose was made from. A node that can work in any order reads that source,
and is followed by a transpose of its own. Those that nothing reads are pruned at the end:

    TRANSPOSE CONV TRANSPOSE RELU TRANSPOSE CONV TRANSPOSE  ->  TRANSPOSE CONV RELU CONV TRANSPOSE

A tuning log names a layer by its shapes, its window and the activation that was fused into it. So
a float model has to keep giving the same layers. Comments that say "for logs" mark what that needs.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from microtune.model import limits
from microtune.model.graph import Node, Quantization, Tensor, constant

Order = tuple[int, ...]

_ARITHMETIC: dict[str, Any] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
}
_MOST_NODES = 4 * limits.MAX_OPERATORS  # Most are transposes that will be pruned.


def ints(values: Any) -> Tensor:
    return constant("integers", np.array(values, np.int32))


def inverse(order: Sequence[int]) -> Order:
    return tuple(np.argsort(order).tolist())


@dataclass(frozen=True)
class _Transposed:
    """Axis `i` of the tensor is axis `order[i]` of `source`."""

    source: Tensor
    order: Order
    is_image: bool  # It comes from a convolution, pool or resize, by elementwise nodes at most.


class GraphBuilder:
    def __init__(self, is_quantized: bool = False) -> None:
        self.is_quantized = is_quantized
        self.nodes: list[Node] = []
        self.index = 0  # Of the user's operator that is being converted.
        self.name = ""  # Of its result.
        self._transposed: dict[Tensor, _Transposed] = {}
        self._transposes: dict[tuple[Tensor, Order], Tensor] = {}
        self._flattened: dict[Tensor, tuple[Tensor, np.ndarray]] = {}

    def add(
        self,
        kind: str,
        operands: Sequence[Tensor],
        shape: Iterable[int],
        dtype: str | None = None,
        quantization: Quantization | None = None,
        **options: Any,
    ) -> Tensor:
        """Without a `dtype`, the output has the type and the scale of the first operand."""
        if dtype is None:
            dtype = operands[0].dtype
            quantization = None if dtype == "float32" else operands[0].quantization
        output = Tensor(self.name, tuple(map(int, shape)), dtype, quantization)
        limits.check_shape(output.name, output.shape)
        self.append(Node(kind, tuple(operands), (output,), options))
        return output

    def append(self, node: Node) -> None:
        self.nodes.append(replace(node, indices=(self.index,)))
        if len(self.nodes) > _MOST_NODES:
            limits.check_limit(limits.UNROLLED, len(self.nodes), limits.MAX_OPERATORS)

    def elementwise(self, kind: str, *values: Tensor | float, **options: Any) -> Tensor:
        """Operands broadcast, and a number stands for a float32 constant."""
        operands = [
            value if isinstance(value, Tensor) else constant("scalar", np.array(value, np.float32))
            for value in values
        ]
        shape = np.broadcast_shapes(*(tensor.shape for tensor in operands))
        limits.check_shape(self.name, shape)
        if kind in _ARITHMETIC and all(t.is_constant and t.dtype == "float32" for t in operands):
            return constant(self.name, _ARITHMETIC[kind](*(tensor.data for tensor in operands)))
        if kind in ("ADD", "MUL") and operands[0].is_constant:
            operands.reverse()
        if leader := self._leader(operands, len(shape)):
            inner = [self._in_order(tensor, leader.order) for tensor in operands]
            result = self.add(kind, inner, [shape[i] for i in inverse(leader.order)], **options)
            return self.restored(result, leader.order, leader.is_image)
        result = self.add(kind, operands, shape, **options)
        if operands[0] in self._flattened and all(tensor.size == 1 for tensor in operands[1:]):
            source, columns = self._flattened[operands[0]]
            unordered = self.add(kind, [source, *operands[1:]], shape, **options)
            self._flattened[result] = unordered, columns
        return result

    def aligned(self, *operands: Tensor) -> tuple[list[Tensor], Order]:
        """Tensors of one rank, in the order of axes that is cheapest to have them in.

        Axis `i` has become axis `order[i]`. `restored` takes a result back.
        """
        rank = len(operands[0].shape)
        if leader := self._leader(operands, rank):
            return [self._in_order(tensor, leader.order) for tensor in operands], leader.order
        return list(operands), tuple(range(rank))

    def restored(self, source: Tensor, order: Order, is_image: bool = False) -> Tensor:
        if list(order) == sorted(order):
            return source
        shape = [source.shape[axis] for axis in order]
        if _is_free(source, order):
            result = self.add("RESHAPE", [source], shape)
        else:
            result = self.add("TRANSPOSE", [source, ints(order)], shape)
        self._transposed[result] = _Transposed(source, order, is_image)
        return result

    def transpose(self, tensor: Tensor, axes: Iterable[int]) -> Tensor:
        order = tuple(axes)
        if list(order) == sorted(order):
            return tensor
        if (tensor, order) not in self._transposes:
            self._transposes[tensor, order] = self._new_transpose(tensor, order)
        return self._transposes[tensor, order]

    def is_image(self, tensor: Tensor) -> bool:
        return tensor in self._transposed and self._transposed[tensor].is_image

    def channels_last(self, tensor: Tensor) -> Tensor:
        if self.is_image(tensor):
            return self._transposed[tensor].source
        return self.transpose(tensor, [0, *range(2, len(tensor.shape)), 1])

    def channels_first(self, tensor: Tensor) -> Tensor:
        rank = len(tensor.shape)
        return self.restored(tensor, (0, rank - 1, *range(1, rank - 1)), is_image=True)

    def reshape(self, tensor: Tensor, sizes: Iterable[int]) -> Tensor:
        shape = tuple(sizes)
        if shape == tensor.shape:
            return tensor
        if tensor.data is not None:
            return constant(tensor.name, tensor.data.reshape(shape), tensor.quantization)
        if math.prod(shape) != tensor.size:
            raise ValueError(f"{tensor.shape} cannot be reshaped to {shape}")
        known = self._transposed.get(tensor)
        if known and (order := _reshaped_order(tensor.shape, known.order, shape)) is not None:
            inner = self.add("RESHAPE", [known.source], [shape[i] for i in inverse(order)])
            return self.restored(inner, order)
        result = self.add("RESHAPE", [tensor], shape)
        if known and (columns := _flattened_columns(tensor.shape, known.order, shape)) is not None:
            self._flattened[result] = self.add("RESHAPE", [known.source], shape), columns
        return result

    def shuffled_columns(self, tensor: Tensor) -> tuple[Tensor, np.ndarray] | None:
        """For a flattened image: it in the order that it was made in, and which columns those are.

        A dense layer can read that, if it shuffles its weights in the same way.
        """
        return self._flattened.get(tensor)

    def _new_transpose(self, tensor: Tensor, order: Order) -> Tensor:
        if tensor.data is not None:
            return constant(tensor.name, tensor.data.transpose(order), tensor.quantization)
        if known := self._transposed.get(tensor):
            tensor, order = known.source, tuple(known.order[axis] for axis in order)
        return self.restored(tensor, order)

    def _leader(self, operands: Sequence[Tensor], rank: int) -> _Transposed | None:
        """The operand whose order the others should take."""
        known = [self._transposed[t] for t in operands if t in self._transposed]
        known = [each for each in known if len(each.order) == rank]
        if images := [each for each in known if each.is_image]:
            return images[0]
        costly = [each for each in known if not _is_free(each.source, each.order)]
        plain = [t.size for t in operands if t not in self._transposed and not t.is_constant]
        largest = max(costly, key=lambda each: each.source.size, default=None)
        return largest if largest and largest.source.size >= sum(plain) else None

    def _in_order(self, tensor: Tensor, order: Order) -> Tensor:
        known = self._transposed.get(tensor)
        if known and known.order == order:
            return known.source
        widened = self.reshape(tensor, (1,) * (len(order) - len(tensor.shape)) + tensor.shape)
        return self.transpose(widened, inverse(order))


def _is_free(source: Tensor, order: Order) -> bool:
    """A transpose that moves only axes of length 1 leaves the bytes as they are."""
    moved = [axis for axis in order if source.shape[axis] > 1]
    return moved == sorted(moved)


def _ranks(shape: Sequence[int], order: Order) -> list[tuple[int, int]]:
    """For each axis that is longer than 1: its place among those in the source, and its length."""
    long = [(axis, size) for axis, size in zip(order, shape, strict=True) if size > 1]
    places = sorted(axis for axis, _ in long)
    return [(places.index(axis), size) for axis, size in long]


def _reshaped_order(old: Sequence[int], order: Order, new: Sequence[int]) -> Order | None:
    """The order after a reshape that joins only axes which are neighbours in the source too."""
    runs: list[tuple[int, int]] = []
    for place, size in _ranks(old, order):
        joins = runs and runs[-1][0] + 1 == place
        runs.append((place, size * runs.pop()[1] if joins else size))
    places, place, left = [], -1, 1
    for size in new:
        if size > 1 and left == 1:
            place, left = runs.pop(0)
        if left % size:
            return None
        places.append(place)
        left //= size
    return inverse(np.argsort(places, kind="stable").tolist())


def _flattened_columns(old: Sequence[int], order: Order, new: Sequence[int]) -> np.ndarray | None:
    """If a reshape joins all the axes that are out of order into the last: their source's order."""
    ranks = _ranks(old, order)
    while ranks and math.prod(size for _, size in ranks) > new[-1]:
        if ranks[0] != min(ranks):
            return None
        del ranks[0]
    places, sizes = zip(*ranks, strict=True) if ranks else ((), ())
    if math.prod(sizes) != new[-1] or new[-1] > limits.MAX_TABLE_ENTRIES:
        return None
    return np.arange(new[-1]).reshape(sizes).transpose(inverse(places)).ravel()
