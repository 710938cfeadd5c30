"""Building a graph from a framework whose images have their channels first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from microtune.model import limits
from microtune.model.graph import Node, Tensor, constant


def ints(values: Any) -> Tensor:
    return constant("integers", np.array(values, np.int32))


class GraphBuilder:
    """Convolutions and pools need their channels last, so each is wrapped in transposes.

    Elementwise nodes then stay on the inner side, and the transposes that nothing reads are pruned.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.index = 0  # Of the user's operator that is being converted.
        self._channels_last: dict[Tensor, Tensor] = {}

    def add(
        self,
        kind: str,
        operands: Sequence[Tensor],
        shape: Sequence[int],
        dtype: str | None = None,
        **options: Any,
    ) -> Tensor:
        output = Tensor(f"{kind.lower()}_{self.index}", tuple(shape), dtype or operands[0].dtype)
        limits.check_shape(output.name, output.shape)
        self.nodes.append(Node(kind, tuple(operands), (output,), options, (self.index,)))
        return output

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tensor.data is not None:
            return constant(tensor.name, tensor.data.reshape(shape))
        return tensor if tensor.shape == tuple(shape) else self.add("RESHAPE", [tensor], shape)

    def transpose(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        if tensor.data is not None:
            return constant(tensor.name, tensor.data.transpose(order))
        if list(order) == sorted(order):
            return tensor
        return self.add("TRANSPOSE", [tensor, ints(order)], [tensor.shape[axis] for axis in order])

    def has_channels_last(self, tensor: Tensor) -> bool:
        return tensor in self._channels_last

    def channels_last(self, tensor: Tensor) -> Tensor:
        return self._channels_last.get(tensor) or self.transpose(
            tensor, [0, *range(2, len(tensor.shape)), 1]
        )

    def channels_first(self, tensor: Tensor) -> Tensor:
        rank = len(tensor.shape)
        outer = self.transpose(tensor, [0, rank - 1, *range(1, rank - 1)])
        self._channels_last[outer] = tensor
        return outer

    def elementwise(self, kind: str, *operands: Tensor, **options: Any) -> Tensor:
        shape = np.broadcast_shapes(*(tensor.shape for tensor in operands))
        if kind in ("ADD", "MUL") and operands[0].is_constant:
            operands = operands[::-1]
        if not any(
            self.has_channels_last(tensor) and len(tensor.shape) == len(shape)
            for tensor in operands
        ):
            return self.add(kind, operands, shape, **options)
        widened = (
            self.reshape(tensor, (1,) * (len(shape) - len(tensor.shape)) + tensor.shape)
            for tensor in operands
        )
        inner = [self.channels_last(tensor) for tensor in widened]
        return self.channels_first(
            self.add(kind, inner, (shape[0], *shape[2:], shape[1]), **options)
        )
