"""The table of cases, and the random choices that they share."""

import numpy as np

from microtune.model.graph import Tensor
from tests.support.layers import quantization

CASES = {}


def case(*kinds):
    def register(function):
        CASES.update(dict.fromkeys(kinds, function))
        return function

    return register


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_shape(rng, rank=None, largest=5):
    return tuple(rng.integers(1, largest + 1, rank or rng.integers(1, 5)).tolist())


def fused(rng):
    return pick(rng, "NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")


def fixed(shape, dtype, scale, zero_point=0):
    """An output whose quantisation TFLite prescribes."""
    return Tensor(
        "output", shape, dtype, None if dtype == "float32" else quantization(scale, zero_point)
    )


def random_window(rng):
    """An image's rows and columns, and the window options that fit it."""
    kernel, stride = random_shape(rng, 2, 4), random_shape(rng, 2, 3)
    dilation = pick(rng, (1, 1), (1, 1), random_shape(rng, 2, 3))
    padding = pick(rng, "SAME", "VALID")
    least = (np.array(kernel) - 1) * dilation + 1 if padding == "VALID" else np.ones(2, int)
    sizes = tuple((least + rng.integers(0, 7, 2)).tolist())
    return sizes, {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": padding}
