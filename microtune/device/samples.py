"""The host's side of `runtime/mt_samples.h`: seeded inputs, and digests of float outputs."""

import math
from collections.abc import Sequence

import numpy as np

DIGEST_WORDS = 32
FLOAT_TOLERANCE = 1e-4  # Of the tensor's largest magnitude.
SEEDED_TYPES = (
    "int8",
    "uint8",
    "int16",
    "float32",
)  # Any value that a seed gives is fair for these.


def _scrambled(seed: int, count: int) -> np.ndarray:
    words = (np.arange(count, dtype=np.uint32) + np.uint32(seed)) * np.uint32(0x9E3779B9)
    words = (words ^ words >> 16) * np.uint32(0x85EBCA6B)
    return words ^ words >> 13


def seeded_values(seed: int, shape: Sequence[int], dtype: str) -> np.ndarray:
    """What `Session.fill` puts in a buffer."""
    count = math.prod(shape)
    words = _scrambled(seed, -(-count * np.dtype(dtype).itemsize // 4))
    if dtype == "float32":
        words = (words & 0x81FFFFFF) + (123 << 23)
    return words.view(dtype)[:count].reshape(shape)


def top_exponent(expected: np.ndarray) -> int:
    """A float's exponent field that leaves room above everything expected."""
    largest = np.abs(expected).max().astype(np.float32)
    return min(int(largest.view(np.uint32) >> 23) + 1, 254)


def digest_matches(sums: Sequence[int], expected: np.ndarray) -> bool:
    """Whether the device's sums are those of `expected`, give or take rounding."""
    unit = 2.0 ** (top_exponent(expected) - 150)
    signs = np.where(_scrambled(0, expected.size) >> 31, -1, 1)
    terms = np.trunc(expected.reshape(-1).astype(np.float64) / unit) * signs
    wanted = np.bincount(np.arange(expected.size) % DIGEST_WORDS, terms, DIGEST_WORDS)
    errors = (np.array(sums) - wanted + 2**31) % 2**32 - 2**31
    # Rounding errors have random signs, so they grow with the root of the count.
    growth = max(1.0, math.sqrt(expected.size / DIGEST_WORDS) / 16)
    return bool(np.abs(errors).max() <= growth * FLOAT_TOLERANCE * np.abs(expected).max() / unit)
