"""The scalar arithmetic that operators share. The `mt_` functions are in `helpers/`."""

import math
from collections.abc import Sequence

import numpy as np
from tvm import te, tirx

from microtune.model.graph import Node, Tensor
from microtune.model.quantization import (
    ACTIVATION_BOUNDS,
    CLAMP,
    activation_range,
    quantize_multiplier,
)
from microtune.ops.operator import require
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Expr

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def int_call(helper: str, *arguments: Expr) -> Expr:
    return tirx.call_pure_extern("int32", helper, *arguments)


def float_call(helper: str, *arguments: Expr) -> Expr:
    return tirx.call_pure_extern("float32", helper, *arguments)


def real(value: float) -> Expr:
    return tirx.const(float(value), "float32")


def cast(value: Expr, dtype: str) -> Expr:
    return tirx.convert(value).astype(dtype)


def address(table: te.Tensor) -> Expr:
    return tirx.call_pure_extern("handle", "mt_address", table[0])


def is_quantized(tensor: Tensor) -> bool:
    """Whether the tensor has a narrow integer type, in which case it needs a scale."""
    is_narrow = tensor.dtype in ("int8", "uint8", "int16")
    has_scale = tensor.scale > 0 or (tensor.is_constant and tensor.quantization)  # It is all zeros.
    require(has_scale or not is_narrow, f"tensor {tensor.name!r} has no scale")
    return is_narrow


def centred(value: Expr, tensor: Tensor) -> Expr:
    """A stored value of the tensor, less its zero point."""
    return cast(value, "int32") - tensor.zero_point


def scaled(value: Expr, factor: float) -> Expr:
    multiplier, shift = quantize_multiplier(factor)
    require(shift <= 30, "its scales are too far apart")
    return int_call("mt_rescale", value, multiplier, shift)


def stored(value: Expr, output: Tensor, activation: str = "NONE") -> Expr:
    """A result, with the output's zero point added, after the activation, in the output's type."""
    is_known = activation in ACTIVATION_BOUNDS or activation.startswith(CLAMP)
    require(is_known, f"the fused activation {activation} is not supported")
    low, high = ACTIVATION_BOUNDS.get(activation, ACTIVATION_BOUNDS["NONE"])
    if output.dtype == "float32":
        if activation == "NONE":
            return value
        return float_call("mt_clampf", value, real(low), real(min(high, _LARGEST_FLOAT)))
    if output.dtype == "int64":
        require(activation == "NONE", "it cannot have a fused activation in int64")
        return value
    if output.quantization:
        low, high = activation_range(activation, output)
    else:
        limits = np.iinfo(output.dtype)
        low, high = int(max(low, limits.min)), int(min(high, limits.max))
    return cast(int_call("mt_clamp", value + output.zero_point, low, high), output.dtype)


def fused_activation(node: Node) -> str:
    return str(node.options.get("fused_activation_function", "NONE"))


def by_channel(code: ComputeBuilder, values: np.ndarray, name: str) -> Expr:
    """Something to index by channel. It takes no memory if all the values are equal."""
    if np.all(values == values[0]):
        return _Uniform(int(values[0]))
    return code.constant(values, name)


class _Uniform:
    def __init__(self, value: int) -> None:
        self._value = value

    def __getitem__(self, index: Expr) -> int:
        return self._value


def element(tensor: te.Tensor, index: Sequence[Expr]) -> Expr:
    """The element that an index into a larger, broadcast shape refers to."""
    padded = [0] * len(tensor.shape) + list(index)
    last = padded[-len(tensor.shape) :]
    return tensor(*(0 if extent == 1 else i for i, extent in zip(last, tensor.shape, strict=True)))


def rows_of(tensor: Tensor) -> tuple[int, int]:
    """The tensor's shape as a matrix, with the last axis as its columns."""
    return math.prod(tensor.shape[:-1]), math.prod(tensor.shape[-1:])
