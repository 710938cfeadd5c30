"""Computing the ONNX nodes whose operands are all known, in bounded memory."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from microtune.frontend.onnx import standard
from microtune.model import limits
from microtune.model.graph import Tensor, constant

Shapes = Sequence[tuple[int, ...] | None]

# ONNX's reference copies out every window of these, or visits each in Python.
_FILTERS_AT = {"ConvInteger": 1, "ConvTranspose": 1, "DeformConv": 1, "QLinearConv": 3}
_POOLS = ("AveragePool", "LpPool", "MaxPool")
_MOST_SPARE_ELEMENTS = 2**22
_MOST_PRODUCTS = 2**32
_MOST_TAPS = 2**14
# Their outputs can be of any size, whatever that of their inputs.
_GROWING = ("Col2Im", "ConstantOfShape", "Expand", "MaxUnpool", "OneHot", "Pad", "Range", "Tile")


def is_affordable(node: Any, inputs: Sequence[Tensor | None], shapes: Shapes) -> bool:
    """Whether computing it takes little more memory than its operands and its result."""
    kind, shape, sizes = node.op_type, shapes[0], [t.shape if t else () for t in inputs]
    if kind == "Attention":  # Its definition is computed a node at a time.
        return False
    if shape is None:
        return kind not in (*_GROWING, *_FILTERS_AT, *_POOLS, "Conv")
    if kind == "Conv":
        products = math.prod(shape) * math.prod(sizes[1][1:])
        return products <= _MOST_PRODUCTS and math.prod(sizes[1][2:]) <= _MOST_TAPS
    if kind in ("Resize", "Upsample"):  # One axis may grow before another shrinks.
        between = math.prod(map(max, sizes[0], shape))
        return between <= max(_MOST_SPARE_ELEMENTS, math.prod(shape), math.prod(sizes[0]))
    if kind in _FILTERS_AT or kind in _POOLS:
        settings = standard.attributes_of(node)
        window = settings["kernel_shape"] if kind in _POOLS else sizes[_FILTERS_AT[kind]][1:]
        steps = (*settings.get("strides", ()), *settings.get("dilations", ()))
        return math.prod((*shape, *window, *steps)) <= _MOST_SPARE_ELEMENTS
    return True


class Constants:
    """Counts the memory of all the constants that reading a model makes."""

    def __init__(self, model: Any) -> None:
        self._owners: dict[int, np.ndarray] = {}
        self._bytes = -2 * model.ByteSize()  # The file's own weights, and a rearranged copy.

    def count(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            owner = tensor.data
            while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
                owner = owner.base
            if owner is not None and id(owner) not in self._owners:
                self._owners[id(owner)] = owner
                self._bytes += owner.nbytes
        self._check(0)

    def expect(self, inputs: Sequence[Tensor | None], shapes: Shapes) -> None:
        """Refuse results that are too large before they are made."""
        width = max(4, inputs[0].item_bytes if inputs and inputs[0] else 0)
        self._check(sum(width * math.prod(shape or ()) for shape in shapes))

    def folded(
        self, node: Any, inputs: Sequence[Tensor | None], shapes: Shapes, opset: int, name: str
    ) -> list[Tensor]:
        self.expect(inputs, shapes)
        values = [tensor.data if tensor else None for tensor in inputs]
        if node.op_type == "Conv" and shapes[0]:
            arrays = [_convolved(standard.attributes_of(node), shapes[0], *values)]
        else:
            arrays = standard.evaluated(node, opset, values)
        # Weights that were dequantised are still made of the same steps after a transpose.
        scale = inputs[0].quantization if inputs and inputs[0] else None
        results = [constant(name, np.asarray(array)) for array in arrays]
        self.count(results)
        return [replace(t, quantization=scale) if t.dtype == "float32" else t for t in results]

    def _check(self, more: int) -> None:
        size = self._bytes + more
        limits.check_limit("The size of computed constants", size, limits.MAX_FOLDED_BYTES)


def _convolved(
    settings: dict[str, Any], shape: tuple[int, ...], data: Any, filters: Any, bias: Any = None
) -> np.ndarray:
    """One tap at a time, so that no window is copied."""
    groups, rank = settings.get("group", 1), len(shape) - 2
    strides, dilations = (settings.get(name, [1] * rank) for name in ("strides", "dilations"))
    before = settings.get("pads", [0] * rank)[:rank]
    if (mode := settings.get("auto_pad", "")).startswith("SAME"):
        spans = (np.array(shape[2:]) - 1) * strides + (np.array(filters.shape[2:]) - 1) * dilations
        before = (np.maximum(spans + 1 - data.shape[2:], 0) + (mode == "SAME_LOWER")) // 2
    data = data.reshape(shape[0], groups, -1, *data.shape[2:])
    filters = filters.reshape(groups, -1, *filters.shape[1:])
    total: Any = np.zeros((shape[0], groups, filters.shape[1], *shape[2:]), data.dtype)
    for tap in np.ndindex(filters.shape[3:]):
        read, written = [], []
        for axis, stride in enumerate(strides):
            start = tap[axis] * dilations[axis] - before[axis]
            first = max(-(start // stride), 0)
            end = max(min(-((start - data.shape[3 + axis]) // stride), shape[2 + axis]), first)
            read.append(slice(start + first * stride, start + end * stride, stride))
            written.append(slice(first, end))
        total[..., *written] += np.einsum(
            "ngc...,goc->ngo...", data[..., *read], filters[..., *tap]
        )
    return total.reshape(shape) + (0 if bias is None else bias.reshape(-1, *[1] * rank))
