"""How real values are held in int8 or int16."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from microtune.model.graph import Quantization, Tensor, constant

# Unsigned values are kept in the signed type of their width, less half of its range.
SIGNED_FORMS = {"uint8": "int8", "uint16": "int16"}
INTEGER_TYPES = tuple(SIGNED_FORMS.values())


class Storage(NamedTuple):
    dtype: str
    quantization: Quantization

    @classmethod
    def of(cls, tensor: Tensor) -> "Storage":
        assert tensor.quantization
        return cls(tensor.dtype, tensor.quantization)

    @property
    def signed(self) -> "Storage":
        """It holds the same real values."""
        if self.dtype not in SIGNED_FORMS:
            return self
        dtype = SIGNED_FORMS[self.dtype]
        zero_points = tuple(zero + np.iinfo(dtype).min for zero in self.quantization.zero_points)
        return Storage(dtype, replace(self.quantization, zero_points=zero_points))

    def holding(self, tensor: Tensor) -> Tensor:
        """A new tensor of the same name and shape. A constant's values are rounded."""
        if tensor.data is None:
            return replace(tensor, dtype=self.dtype, quantization=self.quantization)
        scale, limits = self.quantization, np.iinfo(self.dtype)
        steps = np.rint(tensor.data / np.float32(scale.scales[0])) + scale.zero_points[0]
        stored = np.clip(steps, limits.min, limits.max).astype(self.dtype)
        return constant(tensor.name, np.asarray(stored), scale)


def step_range(tensor: Tensor) -> tuple[int, int]:
    """The lowest and the highest stored value, less the zero point."""
    limits = np.iinfo(tensor.dtype)
    return limits.min - tensor.zero_point, limits.max - tensor.zero_point


def most_steps(tensor: Tensor) -> int:
    """How far from the zero point a stored value can be."""
    return max(map(abs, step_range(tensor)))


def whole_steps(tensor: Tensor) -> np.ndarray | None:
    """A float constant in steps of its scales, along its first axis, if it is made of them."""
    if tensor.data is None or not tensor.quantization:
        return None
    scales = np.array(tensor.quantization.scales)
    if len(scales) not in (1, *tensor.shape[:1]) or not np.all(scales > 0):
        return None
    steps = (tensor.data.T / scales).T.reshape(tensor.shape)
    whole = np.rint(steps)
    is_whole = np.allclose(steps, whole, rtol=3e-7, atol=1e-3) and np.abs(whole).max() < 2**16
    return whole.astype(np.int32) if is_whole else None
